//! What becomes of a copy of the state when a new cluster is started from it. This is not a command in the log.
//!
//! The old cluster may have gone on after the copy was made, so any live task may have run, even a queued one. Only
//! retry-safe tasks can therefore go on. All workers are forgotten, since they belong to the old cluster.

use taskraft_proto::admin::task_event::Kind as HistoryKind;
use taskraft_proto::codes;
use taskraft_proto::worker::Failure;

use super::steps::{fail, lose_homes_on};
use super::transaction::Transaction;
use crate::ids::{Fence, TaskId};
use crate::task::{Phase, Task};
use crate::time::LogTime;

/// More assignments than one task can have in a millisecond.
const FENCES_PER_MS: u64 = 1 << 10;
/// More records than the feeds can get in a millisecond.
const SEQUENCES_PER_MS: u64 = 1 << 10;

/// Returns how many tasks were failed.
pub(super) fn restore(tx: &mut Transaction<'_>) -> usize {
    // The old cluster may have gone on, and the cursors that it gave out must not pass over the new cluster's events.
    if tx.state.is_past_format_1() {
        let feeds = &mut tx.state.feeds;
        feeds.last_sequence = feeds.last_sequence.max(tx.now.0 * SEQUENCES_PER_MS);
    }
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
    for id in Vec::from_iter(tx.state.workers.keys().copied()) {
        tx.state.remove_worker(id);
        lose_homes_on(tx, id);
        tx.mark_offer_changed(id);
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
    task.update_rare(|rare| rare.given_back = None);
    task.phase = match task.phase {
        Phase::Queued { resumes, .. } => Phase::Queued { ready_at: now, resumes },
        Phase::Running { .. } => Phase::Queued { ready_at: now, resumes: true },
        other => other,
    };
}

#[cfg(test)]
mod tests {
    use crate::rules::fixture::*;

    #[test]
    fn every_live_task_that_is_not_retry_safe_fails_even_a_queued_one() {
        let mut f = Fixture::with_running(create(TASK));
        f.apply(create(OTHER_TASK));
        assert_eq!(f.at(5000).restore(), 2);
        let message = "Outcome unknown: the cluster was restored from a copy. The tool may have run since, and is not \
                       marked safe to retry";
        assert_eq!(f.failure(TASK), Failure::new(7013, message));
        assert_eq!(f.failure(OTHER_TASK), Failure::new(7013, message));
        assert_eq!(f.history(OTHER_TASK), [(HistoryKind::Restored, ""), (HistoryKind::Failed, "")]);
    }

    #[test]
    fn a_running_retry_safe_task_resumes_under_a_fence_that_the_old_cluster_never_reached() {
        let mut f = Fixture::with_running(create_retry_safe(TASK));
        assert_eq!(f.at(5000).restore(), 0);
        assert_eq!(f.task(TASK).phase, Phase::Queued { ready_at: LogTime(5000), resumes: true });
        assert_eq!(f.task(TASK).fence, Fence(5_120_000));
        assert_eq!(f.task(TASK).attempts, 1);
    }

    #[test]
    fn the_queue_and_input_clocks_start_again() {
        let mut f = Fixture::with_running(create_retry_safe(TASK));
        f.apply(suspend_asking(TASK, 1, &["sure"]));
        f.apply(create_retry_safe(OTHER_TASK));
        f.at(500_000).restore();
        assert_eq!(f.task(TASK).phase, Phase::Suspended { wake_at: None });
        assert_eq!(f.task(TASK).deadline(), Some((LogTime(530_000), Clock::Input)));
        assert_eq!(f.task(OTHER_TASK).phase, Phase::Queued { ready_at: LogTime(500_000), resumes: false });
    }

    #[test]
    fn workers_are_forgotten_while_listings_and_ended_tasks_stay() {
        let mut f = Fixture::with_running(create(TASK));
        f.apply(complete(TASK, 1));
        let completed = f.task(TASK).clone();
        assert_eq!(f.at(5000).restore(), 0);
        assert_eq!(f.state.workers().count(), 0);
        assert_eq!(f.listed(), [("", TOOL)]);
        assert_eq!(*f.task(TASK), completed);
    }
}
