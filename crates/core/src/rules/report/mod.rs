//! `Report` applies one write from a worker: progress, a checkpoint, questions, and perhaps the end of the attempt.
//!
//! A write names its attempt by task and fence, and has a sequence number that rises within the attempt. A write from
//! any attempt but the task's current one is stale. One whose sequence number has been reached already is a repeat.

mod questions;

use std::sync::Arc;

use taskraft_proto::admin::task_event::Kind as HistoryKind;
use taskraft_proto::storage::{Report, outcome::Code};
use taskraft_proto::worker::{Write, write};

use super::steps::{fail, finish, lose, retry_or_fail, stop_attempt, to_note};
use super::transaction::Transaction;
use crate::effects::{Archive, Event, Payload};
use crate::ids::{AttemptId, WorkerId};
use crate::task::{End, Phase, Task};

pub(super) fn report<A: Archive>(tx: &mut Transaction<'_>, archive: &A, report: Report) -> Result<Code, A::Error> {
    let worker = WorkerId(report.worker);
    let Some(write) = report.write else { return Ok(Code::Malformed) };
    let Some(attempt) = write.id.as_ref().and_then(AttemptId::from_wire) else { return Ok(Code::Malformed) };

    let phase = tx.state.task(attempt.task).filter(|task| task.fence == attempt.fence).map(|task| task.phase);
    let (since, last_applied) = match phase {
        Some(Phase::Running { worker: assignee, since, sequence }) if assignee == worker => (since, sequence),
        _ => {
            if write.end.is_some() {
                confirm_stop(tx, archive, worker, attempt)?;
            }
            return Ok(Code::Stale);
        }
    };
    // A worker awaits each acknowledgement before its next write, so an old sequence number can only be a repeat.
    if write.sequence <= last_applied {
        return Ok(Code::Done);
    }
    let Some(mut task) = tx.take(attempt.task) else { return Ok(Code::Stale) };
    task.phase = Phase::Running { worker, since, sequence: write.sequence };
    Ok(apply_write(tx, task, worker, write, &report.tool_error))
}

/// Applies a new write of the task's current attempt. `tool_error` is the note for a result that has `isError`.
fn apply_write(tx: &mut Transaction<'_>, mut task: Task, worker: WorkerId, write: Write, tool_error: &str) -> Code {
    if let Some(progress) = write.progress {
        task.progress = Some(Box::new(progress));
    }
    if let Some(checkpoint) = write.checkpoint {
        task.has_checkpoint = true;
        task.checkpoint_bytes = checkpoint.len() as u64;
        if write.retry_safe {
            task.set_retry_safe(true);
            task.checkpoint_is_retry_safe = true;
        }
        tx.put_payload(task.id, Payload::Checkpoint, checkpoint);
    }
    if let Err(failure) = questions::ask(tx, &mut task, write.questions) {
        if write.end.is_none() {
            stop_attempt(tx, &task);
        }
        fail(tx, task, &failure);
        return Code::OverLimit;
    }

    let Some(end) = write.end else {
        tx.put(task);
        return Code::Done;
    };
    tx.emit(Event::Attempt(worker, task.id));
    match end {
        write::End::Result(result) => {
            task.note = to_note(tool_error);
            task.payload_bytes += result.len() as u64;
            tx.put_payload(task.id, Payload::Outcome, result);
            finish(tx, task, End::Completed);
        }
        write::End::Failure(failure) => retry_or_fail(tx, task, &failure),
        write::End::Suspend(_) => questions::suspend(tx, task),
        // Nobody told this attempt to stop, or it would not be the current one.
        write::End::Stopped(_) => lose(tx, task),
    }
    Code::Done
}

/// Frees the slot of an attempt that was told to stop. Any write that ends the attempt confirms the stop.
fn confirm_stop<A: Archive>(
    tx: &mut Transaction<'_>,
    archive: &A,
    worker_id: WorkerId,
    attempt: AttemptId,
) -> Result<(), A::Error> {
    let Some(worker) = tx.state.workers.get_mut(&worker_id) else { return Ok(()) };
    let was_stopping = worker.stopping.remove(&attempt);
    if !was_stopping {
        return Ok(());
    }
    tx.mark_worker_changed(worker_id);
    tx.emit(Event::Attempt(worker_id, attempt.task));
    if let Some(mut task) = tx.find(archive, attempt.task)?.map(Arc::unwrap_or_clone) {
        let worker_name = tx.state.worker(worker_id).map_or("", |worker| &worker.name);
        task.add_history(tx.now, HistoryKind::Stopped, worker_name);
        tx.amend(task);
    }
    Ok(())
}
