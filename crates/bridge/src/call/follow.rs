//! Follows a task that the server made for a call, in either dialect.

use std::collections::HashSet;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use futures::stream::{FuturesUnordered, StreamExt};
use serde_json::value::RawValue;
use taskraft_proto::codes;
use taskraft_wire::{Object, RpcError, names};
use taskraft_worker::Error;

use crate::call::checkpoint::{ServerTask, question_key};
use crate::call::handler::Stop;
use crate::call::relay::{Relay, question};
use crate::upstream::connection::{Era, Sender};
use crate::upstream::error::Fault;
use crate::upstream::transport::Transport;

/// How long a server at a URL may be away before the attempt ends. The task is still followed by the next.
const AWAY_FOR: Duration = Duration::from_secs(30);
const POLL_TIMEOUT: Duration = Duration::from_secs(30);
const POLL_INTERVAL_MS: std::ops::RangeInclusive<u64> = 50..=30_000;

/// Checkpoints the task's id. From then on another worker can take over without running anything again.
pub(crate) async fn adopt(relay: &Relay<'_>, id: String) -> Result<ServerTask, Error> {
    let mut task = ServerTask { id, session: Default::default() };
    if let Transport::Http(http) = &relay.lease.transport {
        let session = http.session.lock();
        task.session = session
            .iter()
            .filter_map(|(name, value)| Some((name.to_string(), value.to_str().ok()?.to_owned())))
            .collect();
    }
    relay.saved.lock().task = Some(task.clone());
    let saved = relay.saved.lock().clone();
    relay.context.save_retry_safe_checkpoint(&saved).await?;
    Ok(task)
}

/// Cancels the server's task if ours has ended, and otherwise leaves it for the next attempt.
pub(crate) async fn leave(relay: &Relay<'_>, sender: Sender<'_>, task: &ServerTask) {
    // The task may yet ask something, so the connection must not serve another call.
    relay.lease.has_abandoned.store(true, Ordering::Relaxed);
    if tokio::time::timeout(Duration::from_millis(250), relay.context.task_ended()).await.is_err() {
        return relay.lease.keeps_session.store(true, Ordering::Relaxed);
    }
    let cancel = relay.lease.request("tasks/cancel", Object::new().with("taskId", &task.id), sender);
    let _ = tokio::time::timeout(Duration::from_secs(3), cancel).await;
    relay.lease.keeps_session.store(!relay.lease.is_sole(), Ordering::Relaxed);
}

/// Asks about the task, through the short absences of a server at a URL.
async fn ask(relay: &Relay<'_>, sender: Sender<'_>, method: &str, params: Object<'_>) -> Result<String, Stop> {
    let mut away_since = None;
    loop {
        let patience = if method == "tasks/result" { Duration::MAX } else { POLL_TIMEOUT };
        let (started, asked) =
            (Instant::now(), tokio::time::timeout(patience, relay.lease.request(method, params.clone(), sender)).await);
        let fault = match asked.unwrap_or_else(|_| Err(Fault::Lost(format!("it did not answer {method}")))) {
            Ok(result) => return Ok(result),
            Err(Fault::Rpc(error)) if method == "tasks/get" && error.code == codes::INVALID_PARAMS => {
                return Err(Stop::TaskGone);
            }
            Err(fault @ (Fault::Rpc(_) | Fault::TooLarge(_))) => return Err(fault.into()),
            Err(Fault::SessionEnded) => return Err(Stop::TaskGone),
            Err(fault) => fault,
        };
        // A blocked request that a proxy cut after a long while had a working server until just now.
        away_since = away_since.filter(|_| started.elapsed() < AWAY_FOR || method != "tasks/result");
        if !relay.lease.is_open() || away_since.get_or_insert_with(Instant::now).elapsed() > AWAY_FOR {
            relay.lease.keeps_session.store(true, Ordering::Relaxed);
            return Err(Fault::Lost(fault.to_string()).into());
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

/// Shows the task's status, and says when to poll again.
fn show(relay: &Relay<'_>, task: &Object<'_>, shown: &mut String) -> Duration {
    let (message, meta) = (task.string("statusMessage").unwrap_or_default(), task.object("_meta").unwrap_or_default());
    if !relay.has_progress() && *shown != message {
        let numbers = meta.object(names::PROGRESS).unwrap_or_default();
        relay.context.progress(numbers.get("progress").unwrap_or(0.0), numbers.get("total"), &message);
        *shown = message;
    }
    let advised = task.get::<f64>("pollIntervalMs").or(task.get("pollInterval")).unwrap_or(1000.0) as u64;
    Duration::from_millis(advised.clamp(*POLL_INTERVAL_MS.start(), *POLL_INTERVAL_MS.end()))
}

pub(crate) async fn follow(relay: &Relay<'_>, sender: Sender<'_>, task: &ServerTask) -> Result<String, Stop> {
    let by_id = || Object::new().with("taskId", &task.id);
    let (mut shown, mut asked, mut answering) = (String::new(), HashSet::new(), FuturesUnordered::new());
    // An old server's questions, and its result, come with this one request.
    let mut old_result = std::pin::pin!(ask(relay, sender, "tasks/result", by_id()));
    loop {
        let polled = ask(relay, sender, "tasks/get", by_id()).await?;
        let polled = Object::parse(&polled).unwrap_or_default();
        let pause = show(relay, &polled, &mut shown);
        match (relay.lease.era(), polled.string("status").as_deref()) {
            (Era::Modern, Some("completed")) => return Ok(polled.raw("result").unwrap_or("null").to_owned()),
            (Era::Modern, Some("failed")) => {
                return Err(Fault::Rpc(RpcError::parse(polled.raw("error").unwrap_or("{}"))).into());
            }
            (_, Some("cancelled")) => {
                return Err(Error::rpc(codes::CANCELLED, "The MCP server cancelled the task", None).into());
            }
            _ => {}
        }
        for (key, request) in
            polled.object("inputRequests").unwrap_or_default().iter().filter(|(key, _)| asked.insert((*key).to_owned()))
        {
            let (key, question) = (key.to_owned(), question(&Object::parse(request).unwrap_or_default())?);
            answering.push(async move {
                let answer = relay.context.ask(&question_key(&key, &[&task.id]), question).await?;
                let responses = Object::new().with_raw(key, answer.result::<&RawValue>()?.get());
                ask(relay, sender, "tasks/update", by_id().with_object("inputResponses", &responses)).await
            });
        }
        tokio::select! {
            result = &mut old_result, if relay.lease.era() == Era::Old => return result,
            Some(updated) = answering.next() => drop(updated?),
            () = tokio::time::sleep(pause) => {}
        }
    }
}
