//! Runs one assignment, and sends its writes, one at a time.

use std::sync::Arc;
use std::time::Duration;

use taskraft_proto::worker::{
    Assignment, Attached, AttemptId, Failure, Stopped, Suspend, Write, listing::Kind, write::End,
};
use tokio::time::Instant;

use crate::api::context::Start;
use crate::api::error::Cause;
use crate::runtime::handler;
use crate::runtime::link::Link;
use crate::{Context, Output};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(500);

pub(crate) fn start(link: &Arc<Link>, assignment: Assignment, limits: Attached) {
    let Some(id) = assignment.id else { return };
    let start = Start {
        task_id: Some(id.task_id.clone()),
        attempt: assignment.attempt,
        call: assignment.call.unwrap_or_default(),
        checkpoint: assignment.checkpoint,
        max_checkpoint_bytes: limits.max_checkpoint_bytes as usize,
        ..Start::default()
    };
    let context = Context::new(start, assignment.answers, link.abandon.child_token());
    if let std::collections::hash_map::Entry::Vacant(vacant) = link.held.lock().entry(id.clone()) {
        vacant.insert(context.clone());
        link.work.spawn(run(link.clone(), id, assignment.tool, context, limits));
    }
}

/// Keeps what the cluster would refuse off the stream that all attempts share.
pub(crate) fn check_size(what: &str, size: usize, limits: Attached) -> Result<(), Failure> {
    let limit = limits.max_result_bytes as usize;
    if size > limit { Err(Failure::over_limit(what, size, "max_result_bytes", limit)) } else { Ok(()) }
}

fn next_write(id: &AttemptId, context: &Context, end: Option<End>, limits: Attached) -> Write {
    let mut unsent = context.0.unsent.lock();
    (unsent.sequence, unsent.is_awaited) = (unsent.sequence + 1, false);
    let mut write = Write {
        id: Some(id.clone()),
        sequence: unsent.sequence,
        progress: unsent.progress.take(),
        checkpoint: unsent.checkpoint.take(),
        questions: std::mem::take(&mut unsent.questions),
        end,
        retry_safe: unsent.retry_safe,
    };
    let asked = write.questions.iter().map(|question| question.request.len()).sum();
    let checked = check_size("The tool's questions", asked, limits).and_then(|()| match &write.end {
        Some(End::Result(result)) => check_size("The tool's result", result.len(), limits),
        Some(End::Failure(failure)) => {
            check_size("The tool's error", failure.message.len() + failure.data.len(), limits)
        }
        _ => Ok(()),
    });
    if let Err(failure) = checked {
        write = write.into_failure(failure);
        context.0.stop.cancel();
    }
    write
}

async fn run(link: Arc<Link>, id: AttemptId, tool: String, context: Context, limits: Attached) {
    let end = match link.catalog.get(Kind::Tool, &tool) {
        // The tool was withdrawn a moment ago. Nothing ran, so the task goes back to its queue.
        None => End::Suspend(Suspend {}),
        Some(tool) => {
            let running = handler::run(&link.runtime, tool.handler.clone(), context.clone(), tool.stop_grace);
            match write_until(&link, &id, &context, limits, running).await {
                Ok(output) => End::Result(output.0),
                Err(Cause::Tool(message)) => End::Result(Output::tool_error(&message).0),
                Err(Cause::Failure(failure)) => End::Failure(failure),
                Err(Cause::Suspend) => End::Suspend(Suspend {}),
                // A rollout should not use up a task's attempts.
                Err(Cause::Stopped)
                    if link.abandon.is_cancelled()
                        && (tool.options.retry_safe || context.0.unsent.lock().retry_safe) =>
                {
                    End::Suspend(Suspend {})
                }
                Err(Cause::Stopped) => End::Stopped(Stopped {}),
            }
        }
    };
    link.commit(&context, next_write(&id, &context, Some(end), limits)).await;
    // Whatever the handler left running learns that the attempt is over.
    context.0.stop.cancel();
    link.held.lock().remove(&id);
}

/// Sends what the handler reports, until it returns.
async fn write_until<T>(
    link: &Link,
    id: &AttemptId,
    context: &Context,
    limits: Attached,
    running: impl Future<Output = T>,
) -> T {
    let mut running = std::pin::pin!(running);
    let (mut progress_due, mut has_progress) = (Instant::now(), false);
    loop {
        tokio::select! {
            biased;
            returned = &mut running => return returned,
            () = context.0.has_unsent.notified() => {}
            () = async { tokio::time::sleep_until(progress_due).await }, if has_progress => {}
        }
        let is_awaited;
        (is_awaited, has_progress) = {
            let unsent = context.0.unsent.lock();
            (unsent.is_awaited, unsent.progress.is_some())
        };
        if context.is_cancelled() {
            return running.await;
        }
        if is_awaited || has_progress && Instant::now() >= progress_due {
            (progress_due, has_progress) = (Instant::now() + PROGRESS_INTERVAL, false);
            link.commit(context, next_write(id, context, None, limits)).await;
        }
    }
}
