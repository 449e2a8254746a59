//! What becomes of a copy of the state when a new cluster is founded on it.

use taskraft_proto::admin::task_event::Kind as Happened;
use taskraft_proto::codes;
use taskraft_proto::worker::Failure;

use crate::{Archive, Effects, Fence, LogTime, Phase, State, TaskId};

impl State {
    /// The old cluster may have gone on after the copy, so any live task may have run, even a queued one.
    /// Returns how many tasks were failed for that.
    pub fn adapt_to_new_cluster<A: Archive>(&mut self, time: LogTime, archive: &A, effects: &mut Effects) -> usize {
        self.step(time, archive, effects, |step| {
            let (now, mut failed) = (step.now, 0);
            let ids: Vec<TaskId> = step.state.tasks_before(TaskId::END).map(|task| task.id).collect();
            for id in ids {
                let Some(mut task) = step.take_if(id, |_| true) else { continue };
                task.add_history(now, Happened::Restored, "");
                if !task.policy.retry_safe {
                    let message = "Outcome unknown: the cluster was restored from a copy. \
                                   The tool may have run since, and is not marked safe to retry";
                    step.fail(task, &Failure::new(codes::OUTCOME_UNKNOWN, message));
                    failed += 1;
                    continue;
                }
                // Beyond any fence of the old cluster, or of an earlier restore, so workers drop what they hold.
                task.fence = task.fence.max(Fence(now.0.saturating_mul(1 << 10)));
                // The outage uses up neither an attempt nor the time allowed in the queue or for an answer.
                task.questions.iter_mut().filter(|question| !question.answered).for_each(|open| open.asked_at = now);
                task.phase = match task.phase {
                    Phase::Queued { resumes, .. } => Phase::Queued { ready_at: now, resumes },
                    Phase::Running { .. } => Phase::Queued { ready_at: now, resumes: true },
                    other => other,
                };
                step.keep(task);
            }
            step.changed_workers.extend(std::mem::take(&mut step.state.workers).into_keys());
            failed
        })
    }
}
