//! One call, from its request to its result. Nothing is retried, so that every failure counts.

use std::time::Duration;

use http::HeaderValue;
use http::header::AUTHORIZATION;
use taskraft_client::task::{Follower, PollSchedule, Questions, Snapshot, Status};
use taskraft_client::{ClientMeta, Era, HttpClient, Request, Transport, Url};
use taskraft_wire::Object;
use tokio::time::Instant;

const POLL_SCHEDULE: PollSchedule = PollSchedule {
    default: Duration::from_millis(250),
    min: Duration::from_millis(5),
    max: Duration::MAX,
    ramp_up_from: Some(Duration::from_millis(5)),
};

/// A tool to call, and its share of the calls.
#[derive(Clone)]
pub(super) struct WeightedTool {
    name: String,
    arguments: String,
    pub(super) weight: u64,
}

impl WeightedTool {
    /// Reads `[WEIGHT*]NAME[=JSON]`.
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let (head, arguments) = text.split_once('=').unwrap_or((text, "{}"));
        let (weight, name) = head.split_once('*').unwrap_or(("1", head));
        match weight.trim().parse::<u32>() {
            Ok(weight) if weight > 0 && Object::parse(arguments).is_some() => {
                Ok(Self { name: name.trim().to_owned(), arguments: arguments.to_owned(), weight: weight.into() })
            }
            _ => Err(r#"expected a tool such as noop or 3*sleep={"seconds": 1}"#.to_owned()),
        }
    }
}

/// Both times count from when the call was due.
pub(super) struct Latency {
    /// The time until the reply to `tools/call`, which may be only a task's handle.
    pub(super) reply: Duration,
    pub(super) result: Duration,
}

/// Sends all the requests of one call to one node.
pub(super) struct Caller {
    pub(super) client: HttpClient,
    pub(super) url: Url,
    /// A tenant's `Authorization` header, to send in place of the client's own.
    pub(super) token: Option<HeaderValue>,
}

impl Transport for Caller {
    type Error = String;

    async fn request(&self, method: &str, params: Object<'_>) -> Result<String, String> {
        let mut request = Request::modern("1", method, params, ClientMeta::TASKS_ONLY, None);
        if let Some(token) = &self.token {
            request.headers.insert(AUTHORIZATION, token.clone());
        }
        let outcome = self.client.round_trip(&self.url, request).await.map_err(|error| error.to_string())?;
        outcome.map_err(|error| error.to_string())
    }
}

impl Caller {
    pub(super) async fn call(&self, tool: &WeightedTool, due: Instant) -> Result<Latency, String> {
        let params = Object::new().with("name", &tool.name).with_raw("arguments", &tool.arguments);
        let reply = self.request("tools/call", params).await?;
        let reply_latency = due.elapsed();
        let handle = Snapshot::parse(&reply);
        let succeeded = match handle.id() {
            None => is_success(&handle.0),
            Some(id) => {
                let follower = Follower {
                    transport: self,
                    task_id: &id,
                    era: Era::Modern,
                    schedule: POLL_SCHEDULE,
                    questions: Questions::Ignore,
                };
                let result = follower.run_from(&handle, |task| outcome(task, &tool.name)).await?;
                is_success(&Object::parse(&result).unwrap_or_default())
            }
        };
        if !succeeded {
            return Err(format!("{} gave an error", tool.name));
        }
        Ok(Latency { reply: reply_latency, result: due.elapsed() })
    }
}

/// The task's result or error, if it has one. A handle can say that its task has ended and still hold neither.
fn outcome(task: &Snapshot<'_>, tool: &str) -> Result<Option<String>, String> {
    match task.status() {
        Status::Completed => Ok(task.result().map(str::to_owned)),
        Status::Failed if task.has_error() => Err(task.error().to_string()),
        Status::Cancelled => Err(format!("a task of {tool} is cancelled")),
        Status::InputRequired => Err(format!("a task of {tool} is input_required")),
        Status::Working | Status::Failed => Ok(None),
    }
}

fn is_success(result: &Object<'_>) -> bool {
    result.raw("content").is_some() && result.get("isError") != Some(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tool_may_have_a_weight_and_arguments() {
        let tool = WeightedTool::parse(r#"3*echo={"a":"=*"}"#).unwrap();
        assert_eq!((tool.weight, tool.name.as_str(), tool.arguments.as_str()), (3, "echo", r#"{"a":"=*"}"#));
        assert_eq!(WeightedTool::parse("noop").unwrap().weight, 1);
        assert!(WeightedTool::parse("0*noop").is_err() && WeightedTool::parse("noop=[]").is_err());
    }

    #[test]
    fn a_handle_of_an_ended_task_is_polled_for_its_outcome() {
        for handle in [r#"{"status":"completed"}"#, r#"{"status":"failed"}"#] {
            assert_eq!(outcome(&Snapshot::parse(handle), "noop"), Ok(None));
        }
    }
}
