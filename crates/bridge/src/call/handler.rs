//! One request from the cluster, passed to the server.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::Value;
use serde_json::value::RawValue;
use taskraft_proto::codes;
use taskraft_wire::trace::{Span, SpanKind, TRACEPARENT};
use taskraft_wire::{Object, names};
use taskraft_worker::{Context, Error, Output};

use crate::call::checkpoint::{CHECKPOINT, Round, Saved, question_key};
use crate::call::follow;
use crate::call::relay::{Relay, question};
use crate::upstream::connection::{Era, Sender};
use crate::upstream::error::Fault;
use crate::upstream::pool::Pool;

/// How long a call waits for a server that is down, or for a child when all are busy.
const REACH_WITHIN: Duration = Duration::from_secs(30);
const MAX_ROUNDS: u32 = 1000;

/// What a handler calls.
pub(crate) struct Target {
    pub(crate) pool: Arc<Pool>,
    pub(crate) method: &'static str,
    /// A tool's or a prompt's name, without the prefix.
    pub(crate) name: Option<String>,
    pub(crate) input_schema: Option<Value>,
    /// An old server offers to run it as a task.
    pub(crate) as_task: bool,
    pub(crate) is_retry_safe: bool,
}

/// How an exchange with the server can end, short of a result.
pub(crate) enum Stop {
    Fault(Fault),
    Error(Error),
    /// The server does not know the task that it had made.
    TaskGone,
}

impl From<Fault> for Stop {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

impl Target {
    pub(crate) async fn run(self: Arc<Self>, context: Context) -> Result<Output, Error> {
        let saved = Mutex::new(context.checkpoint::<Saved>()?.unwrap_or_default());
        let (mut give_up_at, mut has_restarted) = (Instant::now() + REACH_WITHIN, false);
        loop {
            match self.attempt(&context, &saved, give_up_at).await {
                Ok(result) => return Output::raw(&RawValue::from_string(passed_on(&result))?),
                // Nothing has run, so even a tool that is not retry-safe can wait for its server to come back.
                Err(Stop::Fault(Fault::Unsent(_) | Fault::SessionEnded)) if Instant::now() < give_up_at => {
                    tokio::time::sleep(Duration::from_millis(100)).await
                }
                Err(Stop::TaskGone) if self.is_retry_safe && !has_restarted => {
                    (saved.lock().task, give_up_at, has_restarted) = (None, Instant::now() + REACH_WITHIN, true);
                }
                Err(Stop::TaskGone) => {
                    return Err(Error::rpc(
                        codes::WORKER_LOST,
                        "The MCP server has lost the task that it made for this call",
                        None,
                    ));
                }
                Err(Stop::Fault(fault)) => return Err(fault.into_error()),
                Err(Stop::Error(error)) => return Err(error),
            }
        }
    }

    async fn attempt(&self, context: &Context, saved: &Mutex<Saved>, give_up_at: Instant) -> Result<String, Stop> {
        let cancelled = || Stop::Error(Error::tool("cancelled"));
        let session = saved.lock().task.as_ref().map(|task| task.session.clone()).unwrap_or_default();
        let patience = give_up_at.max(Instant::now() + self.pool.start_timeout());
        let lease = tokio::select! {
            leased = tokio::time::timeout_at(patience.into(), self.pool.lease_session(&session)) => {
                leased.unwrap_or_else(|_| Err(Fault::Unsent("all of its slots are busy".to_owned())))?
            }
            () = context.cancelled() => return Err(cancelled()),
        };
        let (relay, requests) = Relay::new(context, &lease, saved);
        let capabilities = capabilities(context);
        let sender = Sender {
            call: Some(relay.token),
            capabilities: Some(&capabilities),
            input_schema: self.input_schema.as_ref(),
        };
        let mut span = Span::start(self.method, SpanKind::Client, context.traceparent());
        span.set("gen_ai.tool.name", || self.name.clone().filter(|_| self.method == "tools/call"));
        span.set("taskraft.task.id", || context.task_id().map(str::to_owned));
        span.set("taskraft.attempt", || Some(context.attempt().to_string()));
        let ended = tokio::select! {
            ended = self.converse(&relay, sender, span.traceparent()) => ended,
            () = context.cancelled() => Err(cancelled()),
            never = relay.run(requests) => match never {},
        };
        if matches!(ended, Err(Stop::Fault(_) | Stop::TaskGone)) {
            span.fail();
        }
        let task = saved.lock().task.clone();
        // The server may still be working, and its next question must not reach another caller.
        if matches!(ended, Err(Stop::Fault(Fault::Lost(_) | Fault::TooLarge(_)))) || ended.is_err() && task.is_some() {
            lease.has_abandoned.fetch_or(lease.is_sole(), Ordering::Relaxed);
        }
        if ended.is_ok() && !session.is_empty() && lease.is_sole() {
            // A session that was joined for this task has served its purpose.
            lease.keeps_session.store(false, Ordering::Relaxed);
        }
        match (&ended, task) {
            (_, Some(task)) if context.is_cancelled() => follow::leave(&relay, sender, &task).await,
            // The next attempt should start from the last thing that the server said.
            (Err(Stop::Fault(Fault::Lost(_))), _) => relay.save_checkpoint().await,
            _ => relay.show_progress(),
        }
        ended
    }

    async fn converse(
        &self,
        relay: &Relay<'_>,
        sender: Sender<'_>,
        traceparent: Option<String>,
    ) -> Result<String, Stop> {
        let known = relay.saved.lock().task.clone();
        if let Some(task) = known {
            return follow::follow(relay, sender, &task).await;
        }
        let params = self.params(relay, traceparent)?;
        let result = relay.lease.request(self.method, Object::parse(&params).unwrap_or_default(), sender).await?;
        let members = Object::parse(&result).unwrap_or_default();
        let task = match (relay.lease.era(), members.string("resultType").as_deref()) {
            (Era::Modern, Some("input_required")) => return Err(suspend(relay, &members).await?.into()),
            (Era::Modern, Some("task")) => members.string("taskId"),
            (Era::Old, _) if self.as_task => members.object("task").and_then(|task| task.string("taskId")),
            _ => None,
        };
        match task {
            Some(id) => follow::follow(relay, sender, &follow::adopt(relay, id).await?).await,
            None => Ok(result),
        }
    }

    /// The client's params, less what was meant for the cluster, with what the server may want to know.
    fn params(&self, relay: &Relay<'_>, traceparent: Option<String>) -> Result<String, Error> {
        let (context, saved) = (relay.context, relay.saved.lock().clone());
        let given = Object::parse(context.params().get()).unwrap_or_default();
        // A template that is offered may match a URI that is denied.
        if self.method == "resources/read" && given.string("uri").is_some_and(|uri| self.pool.server.denies(&uri)) {
            return Err(Error::rpc(codes::INVALID_PARAMS, "Resource not found", None));
        }
        let given_meta = given.object("_meta").unwrap_or_default();
        // A caller must not be able to pose as another task or tenant.
        let is_passed_on = |key: &str| !key.starts_with("taskraft/") && !key.starts_with("io.modelcontextprotocol/");
        let mut meta: Object<'_> = given_meta.iter().filter(|(key, _)| is_passed_on(key)).collect();
        meta = meta
            .with("progressToken", relay.token)
            .with("taskraft/tenant", context.tenant())
            .with_some(TRACEPARENT, traceparent);
        if let Some(task) = context.task_id() {
            meta = meta
                .with(names::TASK_ID, task)
                .with("taskraft/attempt", context.attempt())
                .with_some(CHECKPOINT, saved.server);
        }
        let mut params =
            given.clone().without("task").without("inputResponses").without("requestState").with_object("_meta", &meta);
        params = match (&self.name, given.object("ref")) {
            (Some(name), Some(reference)) if self.method == "completion/complete" => {
                params.with_object("ref", &reference.with("name", name))
            }
            (name, _) => params.with_some("name", name.as_ref()),
        };
        if self.as_task {
            params = params.with_raw("task", "{}");
        }
        if let Some(round) = saved.round {
            let answers = round.keys.into_iter().filter_map(|(theirs, ours)| Some((theirs, context.answer(&ours)?)));
            let answers = answers.map(|(key, answer)| Ok((key, answer.result::<&RawValue>()?.get().to_owned())));
            params = params
                .with_object("inputResponses", &answers.collect::<Result<_, Error>>()?)
                .with_some("requestState", round.request_state);
        }
        Ok(params.to_json())
    }
}

/// The caller's own, except that the bridge takes a task whenever it has one to keep it in.
fn capabilities(context: &Context) -> String {
    let declared = Object::parse(context.client_capabilities().get()).unwrap_or_default();
    let extensions = declared.object("extensions").unwrap_or_default().without(names::TASKS_EXTENSION);
    let extensions =
        if context.task_id().is_some() { extensions.with_raw(names::TASKS_EXTENSION, "{}") } else { extensions };
    declared.clone().without("tasks").with_object("extensions", &extensions).to_json()
}

/// Turns an `InputRequiredResult` into a suspension, which holds no slot and outlives this worker.
async fn suspend(relay: &Relay<'_>, result: &Object<'_>) -> Result<Error, Error> {
    relay.save_checkpoint().await;
    let mut saved = relay.saved.lock().clone();
    let number = saved.round.as_ref().map_or(1, |round| round.number + 1);
    if number > MAX_ROUNDS {
        return Err(Error::rpc(
            codes::OVER_LIMIT,
            format!("The MCP server asked for more than {MAX_ROUNDS} rounds of input"),
            None,
        ));
    }
    let (mut round, mut questions) =
        (Round { number, request_state: result.string("requestState"), keys: Default::default() }, Vec::new());
    for (theirs, request) in result.object("inputRequests").unwrap_or_default().iter() {
        let is_usable = number == 1 && (1..=64).contains(&theirs.len());
        let ours = if is_usable { theirs.to_owned() } else { question_key(theirs, &[&number.to_string()]) };
        questions.push((ours.clone(), question(&Object::parse(request).unwrap_or_default())?));
        round.keys.insert(theirs.to_owned(), ours);
    }
    if questions.is_empty() {
        // The server only wants to be called again.
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
    saved.round = Some(round);
    Ok(relay.context.suspend(&saved, questions))
}

/// A result without what ties it to the bridge's own exchange with the server.
fn passed_on(result: &str) -> String {
    Object::parse(result).map_or_else(|| result.to_owned(), |result| result.without_meta(names::RELATED_TASK).to_json())
}
