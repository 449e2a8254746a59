//! One call, from its request to its result. Nothing is tried again, so that every failure counts.

use std::time::Duration;

use http::HeaderValue;
use taskraft_wire::client::{Client, Url};
use taskraft_wire::{Object, RpcError};
use tokio::time::Instant;

use crate::cli::mcp::frame;

const CAPABILITIES: &str = r#"{"extensions":{"io.modelcontextprotocol/tasks":{}}}"#;
const FIRST_PAUSE: Duration = Duration::from_millis(5);

#[derive(Clone)]
pub(super) struct Tool {
    name: String,
    arguments: String,
    pub(super) weight: u64,
}

impl Tool {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let (head, arguments) = text.split_once('=').unwrap_or((text, "{}"));
        let (weight, name) = head.split_once('*').unwrap_or(("1", head));
        let weight =
            weight.trim().parse::<u32>().ok().filter(|weight| *weight > 0 && Object::parse(arguments).is_some());
        let weight = weight.ok_or(r#"expected a tool such as noop or 3*sleep={"seconds": 1}"#)?.into();
        Ok(Self { name: name.trim().to_owned(), arguments: arguments.to_owned(), weight })
    }
}

/// Both since the call was due.
pub(super) struct Latency {
    pub(super) reply: Duration,
    pub(super) result: Duration,
}

pub(super) struct Caller {
    pub(super) client: Client,
    pub(super) url: Url,
    pub(super) token: Option<HeaderValue>,
}

impl Caller {
    async fn send(&self, method: &str, params: Object<'_>) -> Result<String, String> {
        let (mut headers, body) = frame(method, params, CAPABILITIES, None);
        headers.extend(self.token.clone().map(|token| (http::header::AUTHORIZATION, token)));
        let sent = async { self.client.post(&self.url, headers, body).await?.response().await };
        sent.await.map_err(|error| error.to_string())?.map_err(|error| error.to_string())
    }

    pub(super) async fn call(&self, tool: &Tool, due: Instant) -> Result<Latency, String> {
        let call = Object::new().with("name", &tool.name).with_raw("arguments", tool.arguments.as_str());
        let (mut last, mut pause) = (self.send("tools/call", call).await?, FIRST_PAUSE);
        let reply = due.elapsed();
        loop {
            let seen = Object::parse(&last).unwrap_or_default();
            let result = match (seen.string("taskId"), seen.string("status").as_deref()) {
                (None, _) => seen,
                (_, Some("completed")) if seen.raw("result").is_some() => seen.get("result").unwrap_or_default(),
                (_, Some("failed")) if seen.raw("error").is_some() => {
                    return Err(RpcError::parse(seen.raw("error").unwrap_or("{}")).to_string());
                }
                (_, Some(status @ ("cancelled" | "input_required"))) => {
                    return Err(format!("a task of {} is {status}", tool.name));
                }
                (Some(id), _) => {
                    tokio::time::sleep(pause).await;
                    pause = (2 * pause)
                        .min(Duration::from_millis(seen.get("pollIntervalMs").unwrap_or(250)).max(FIRST_PAUSE));
                    last = self.send("tasks/get", Object::new().with("taskId", id)).await?;
                    continue;
                }
            };
            let is_good = result.raw("content").is_some() && result.get("isError") != Some(true);
            return if is_good {
                Ok(Latency { reply, result: due.elapsed() })
            } else {
                Err(format!("{} gave an error", tool.name))
            };
        }
    }
}
