//! What becomes of a copy of the state when a new cluster is started from it. This is not a command in the log.
//!
//! The old cluster may have gone on after the copy was made, so any live task may have run, even a queued one. Only
//! retry-safe tasks can therefore go on. All workers are forgotten, since they belong to the old cluster.

use taskraft_proto::admin::task_event::Kind as HistoryKind;
use taskraft_proto::codes;
use taskraft_proto::worker::Failure;

use super::steps::fail;
use super::transaction::Transaction;
use crate::ids::{Fence, TaskId};
use crate::task::{Phase, Task};
use crate::time::LogTime;

/// More assignments than one task can have in a millisecond.
const FENCES_PER_MS: u64 = 1 << 10;

/// Returns how many tasks were failed.
pub(super) fn restore(tx: &mut Transaction<'_>) -> usize {
    let mut failed = 0;
    let live: Vec<TaskId> = tx.state.tasks_before(TaskId::END).map(|task| task.id).collect();
    for id in live {
        let Some(mut task) = tx.take(id) else { continue };
        task.add_history(tx.now, HistoryKind::Restored, "");
        if task.policy.retry_safe {
            prepare_to_continue(&mut task, tx.now);
            tx.put(task);
        } else {
            let message = "Outcome unknown: the cluster was restored from a copy. \
                           The tool may have run since, and is not marked safe to retry";
            fail(tx, task, &Failure::new(codes::OUTCOME_UNKNOWN, message));
            failed += 1;
        }
    }
    for id in std::mem::take(&mut tx.state.workers).into_keys() {
        tx.mark_worker_changed(id);
    }
    failed
}

fn prepare_to_continue(task: &mut Task, now: LogTime) {
    // A fence that is made from the time lies beyond every fence of the old cluster, and of any earlier restore. So an
    // attempt that a worker still holds can never pass for a new one.
    task.fence = task.fence.max(Fence(now.0.saturating_mul(FENCES_PER_MS)));

    // The outage uses up neither an attempt, nor the time that is allowed in the queue or for an answer.
    for question in task.questions.iter_mut().filter(|question| !question.answered) {
        question.asked_at = now;
    }
    task.phase = match task.phase {
        Phase::Queued { resumes, .. } => Phase::Queued { ready_at: now, resumes },
        Phase::Running { .. } => Phase::Queued { ready_at: now, resumes: true },
        other => other,
    };
}
