//! What follows an attempt that failed or was lost: another attempt, or the task's failure.

use taskraft_proto::admin::task_event::Kind as HistoryKind;
use taskraft_proto::codes;
use taskraft_proto::worker::Failure;

use super::end::{fail, to_note};
use crate::effects::Event;
use crate::rules::transaction::Transaction;
use crate::task::{Phase, Task};

const MAX_BACKOFF_DOUBLINGS: u32 = 6;

/// Queues the task for another attempt if that is allowed, and fails it otherwise.
///
/// This is the only way to a second attempt, so it keeps the promise that only a retry-safe tool runs twice.
pub(in crate::rules) fn retry_or_fail(tx: &mut Transaction<'_>, mut task: Task, failure: &Failure) {
    let may_retry = failure.retryable && task.policy.retry_safe && task.attempts < task.policy.max_attempts;
    if !may_retry {
        return fail(tx, task, failure);
    }
    task.phase = Phase::Queued { ready_at: tx.now.plus_ms(backoff_ms(&task, task.attempts)), resumes: false };
    task.note = to_note(&failure.message);
    task.add_history(tx.now, HistoryKind::Retried, &failure.message);
    tx.emit(Event::Retried);
    tx.put(task);
}

/// Ends an attempt whose outcome nobody will learn.
pub(in crate::rules) fn lose(tx: &mut Transaction<'_>, mut task: Task) {
    task.workers_lost += 1;
    let message = if task.policy.retry_safe {
        format!("Worker lost in attempt {} of {}", task.attempts, task.policy.max_attempts)
    } else {
        "Worker lost. The tool may have run, and is not marked safe to retry".to_owned()
    };
    retry_or_fail(tx, task, &Failure { retryable: true, ..Failure::new(codes::WORKER_LOST, message) });
}

/// How long to wait after this many tries: the policy's backoff after the first, and twice as long after each further
/// one, up to a limit.
pub(in crate::rules) fn backoff_ms(task: &Task, tries: u32) -> u64 {
    let doublings = tries.saturating_sub(1).min(MAX_BACKOFF_DOUBLINGS);
    task.policy.backoff_ms.saturating_mul(1 << doublings)
}
