//! Holds a request open while its task runs.
//!
//! This serves a `tools/call` from a client without tasks, the fallback tools, and the 2025 method `tasks/result`.
//! The response stays plain JSON for `inline_wait`. After that, or as soon as there is a question to ask, it becomes a
//! stream. The hold ends with the first of these:
//!
//! | Event | The client gets |
//! |---|---|
//! | The task ends | Its result |
//! | The task has a question for a 2026 client | `input_required`, and repeats the call with its answers |
//! | The wait is over, or the host cannot answer the task's questions | A task handle, or the error "not ready" |
//! | The client cancels | An error. The task is cancelled too if [`HeldCall::cancels_task`] says so |
//! | A 2025 client disconnects | Nothing. The task runs on |
//! | The node shuts down, or the access token expires | A task handle, an event id to resume with, or an error |
//!
//! A task handle is a tool result that tells the model to go on with the fallback tools.

mod hold;
mod notifier;

use std::time::Duration;

use taskraft_coordinator::{Detail, Refusal, TaskView};
use taskraft_core::TaskId;
use taskraft_proto::codes;
use taskraft_proto::worker::Question;
use tokio::time::{Instant, sleep_until};

pub(crate) use hold::{HeldCall, Hold, HoldKind};

use super::fallback_tools;
use super::rounds::{self, Round};
use crate::dialect::fallback_tools::task_handle;
use crate::dialect::output::with_output_as_text;
use crate::dialect::{capabilities, results, tasks};
use crate::error::Error;
use crate::request::{Caller, Cancellation, Reply, Request};
use notifier::{Notifier, Trigger};
use taskraft_coordinator::{OutputPage, output_bytes_after};

/// Progress is sent this often even if nothing has changed, because some clients time out without it.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);

/// Holds the `tools/call` of a client without tasks. The wait counts from `started`.
pub(crate) async fn hold_call(
    request: &Request<'_>,
    id: TaskId,
    call: HeldCall,
    started: Instant,
    cancellation: Cancellation<'_>,
) -> Result<Reply, Error> {
    // Without the fallback tools a task handle would be of no use, so the call is held to its end.
    let settings = request.settings;
    let wait = settings.helper_tools.then(|| settings.blocking_wait.saturating_sub(started.elapsed()));
    run(request, &Hold::new(request, id, HoldKind::Call(call), wait), cancellation).await
}

/// Cancels the task of a call that its client has cancelled.
pub(crate) async fn cancel_task(request: &Request<'_>, id: TaskId) -> Result<Reply, Error> {
    request.coordinator.task_writer.cancel(&request.caller.owner, id).await?;
    Err(Error::task_cancelled())
}

pub(crate) async fn run(
    request: &Request<'_>,
    hold: &Hold,
    mut cancellation: Cancellation<'_>,
) -> Result<Reply, Error> {
    let Request { coordinator, caller, responder, .. } = request;
    let id = hold.task_id()?;
    let watch = coordinator.tasks.watch(vec![id]);
    let remaining = Duration::from_millis(hold.until_ms.saturating_sub(coordinator.clock.now().0));
    let deadline = Instant::now() + remaining;
    let open_stream_at = Instant::now() + request.settings.inline_wait;
    let stream_permit = coordinator.limits.acquire_stream(&caller.owner.tenant);
    // If the node can hold no more streams, the request waits only as long as it needs none.
    let give_up_at = if stream_permit.is_ok() { deadline } else { open_stream_at };
    let can_ask = caller.is_modern() || responder.can_stream();
    let mut notifier = Notifier::new(request, hold, id);
    let mut next_heartbeat = open_stream_at;
    loop {
        let view = coordinator.tasks.get_local(&caller.owner, id)?.ok_or(Refusal::UnknownTask)?;

        notifier.notify_withdrawn(&view).await;
        if view.task.end().is_some() {
            notifier.notify_status(&view).await;
            let output = read_output(request, &view, hold.output_after).await?;
            let reply = || reply_ended(caller, hold.kind, id, &coordinator.tasks.detail(&view)?, &output);
            return request.build_reply(view.detail_bytes(), reply).await?;
        }
        let detail = request.build_reply(view.detail_bytes(), || coordinator.tasks.detail(&view)).await??;
        let _questions_permit = coordinator.limits.count_bytes(&caller.owner.tenant, view.detail_bytes());

        let questions: &[Question] = if let Detail::InputRequired(questions) = &detail { questions } else { &[] };
        let askable: Vec<&Question> =
            questions.iter().filter(|question| can_ask && capabilities::can_answer(caller, question)).collect();
        if caller.is_modern() && !askable.is_empty() {
            let round = Round { task: Some(id), ..Round::default() };
            return rounds::input_required(request, None, askable, &round).await;
        }
        let model_must_answer = !questions.is_empty() && askable.is_empty() && can_give_handle(request, hold.kind);
        if model_must_answer || Instant::now() >= give_up_at {
            return reply_unfinished(request, hold, &view, questions).await;
        }

        let trigger = if Instant::now() >= next_heartbeat { Trigger::Heartbeat } else { Trigger::Change };
        if trigger == Trigger::Heartbeat || notifier.is_open() || !askable.is_empty() {
            notifier.notify(&view, &askable, trigger).await?;
            next_heartbeat = Instant::now() + HEARTBEAT_INTERVAL;
        }

        tokio::select! {
            biased;
            () = cancellation.requested() => {
                return match hold.kind {
                    HoldKind::Call(call) if call.cancels_task => cancel_task(request, id).await,
                    _ => Err(Error::request_cancelled()),
                };
            }
            () = responder.disconnected() => return Ok(Reply::NoResponse),
            cause = interruption(request) => {
                if can_give_handle(request, hold.kind) {
                    return reply_unfinished(request, hold, &view, questions).await;
                }
                if !notifier.is_resumable() {
                    return Err(cause.into_error(id));
                }
                // Opening the stream gives the client the event id with which it resumes.
                notifier.open().await?;
                return Ok(Reply::NoResponse);
            }
            _ = watch.changed() => {}
            () = sleep_until(deadline.min(next_heartbeat)) => {
                // A node that is cut off hears of no change. This read then fails, so the hold does not last for ever.
                if notifier.is_open() && Instant::now() < deadline && !coordinator.readiness.is_ready() {
                    coordinator.tasks.get(&caller.owner, id).await?;
                }
            }
        }
    }
}

/// Whether the request can be answered with a task handle.
fn can_give_handle(request: &Request<'_>, kind: HoldKind) -> bool {
    kind != HoldKind::Result && request.settings.helper_tools
}

async fn read_output(request: &Request<'_>, view: &TaskView, after: Option<u64>) -> Result<OutputPage, Refusal> {
    let Some(after) = after else { return Ok(OutputPage::default()) };
    request.build_reply(output_bytes_after(&view.task, after), || request.coordinator.tasks.output(view, after)).await?
}

fn reply_ended(
    caller: &Caller,
    kind: HoldKind,
    id: TaskId,
    detail: &Detail,
    output: &OutputPage,
) -> Result<Reply, Error> {
    let result = results::from_task(caller, detail);
    let result = match kind {
        HoldKind::Call(_) => result?,
        HoldKind::Result => tasks::with_related_task(result?, id),
        // The wait itself succeeded, so a failed task is a tool error, which the model gets to read.
        HoldKind::Wait => {
            result.unwrap_or_else(|error| results::from_node(caller, results::error_text(&error.rpc.to_string())))
        }
    };
    Ok(with_output_as_text(result, output).into())
}

async fn reply_unfinished(
    request: &Request<'_>,
    hold: &Hold,
    view: &TaskView,
    questions: &[Question],
) -> Result<Reply, Error> {
    let kind = hold.kind;
    if !can_give_handle(request, kind) {
        return Err(tasks::not_ready(request.caller, view));
    }
    // A client checks a result against the tool's output schema, unless the result is an error.
    let is_error = matches!(kind, HoldKind::Call(call) if call.has_output_schema);
    let handle = task_handle(view, questions, is_error, |tool| fallback_tools::name(request, tool));
    let output = read_output(request, view, Some(hold.output_after.unwrap_or(0))).await?;
    Ok(results::from_node(request.caller, with_output_as_text(handle, &output)).into())
}

/// Why a request can be held no longer, although its task runs on.
enum Interruption {
    Shutdown,
    TokenExpired,
}

async fn interruption(request: &Request<'_>) -> Interruption {
    tokio::select! {
        () = request.closing.cancelled() => Interruption::Shutdown,
        _ = request.identity.expired() => Interruption::TokenExpired,
    }
}

impl Interruption {
    fn into_error(self, id: TaskId) -> Error {
        match self {
            Self::Shutdown => {
                let message = format!(
                    "This node is shutting down, and the task {id} runs on. Repeat the request on another node"
                );
                Error::new(codes::UNAVAILABLE, message)
            }
            // It is no HTTP 401, after which a client would get a new token and call the tool again.
            Self::TokenExpired => {
                let message =
                    format!("The token has expired, and the task {id} runs on. Fetch its result with a new token");
                Error::new(codes::UNAUTHORIZED, message)
            }
        }
    }
}
