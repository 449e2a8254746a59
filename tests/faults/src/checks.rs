//! Checks one task's history, and its runs on the workers, against the promises in the README.

use std::time::Duration;

use taskraft_proto::codes;

use crate::history::Operation;
use crate::history::{Action, End, Run, Status, TaskHistory};
use crate::model::is_linearizable;
use crate::workers::Harm;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Violation {
    /// An acknowledged task was unknown when it was last polled.
    Lost,
    /// No order of the task's operations fits the model.
    NotLinearizable,
    /// A stale reply showed a status that the task never had.
    ImpossibleStaleReply,
    /// Two replies showed different ends.
    TwoEnds,
    /// The result belongs to another task, or the task failed for a reason other than a lost worker.
    WrongEnd,
    NeverEnded,
    /// An attempt ran twice, a tool that is not retry-safe was retried, or one call made two tasks.
    RanAgain,
    /// The result came from an attempt that had been replaced.
    ResultOfAnOldAttempt,
    HashesDiffer,
    /// A node exited although no fault called for it.
    NodeDied,
    /// The cluster did not serve again soon after the faults were healed.
    NoRecovery,
    /// A task failed as "worker lost", although nothing had happened to its worker.
    LostWithoutCause,
    /// A request failed on a node of the majority, while only a minority had a fault.
    RequestFailed,
    ExpiredEarly,
    /// A stateful server showed one owner what another had left there.
    StateOfAnother,
    StateLostSilently,
    /// A call made two children, or a parent's end left a child live.
    WrongChildren,
    WokeEarly,
    /// A task's output has a hole, a repeat, or entries out of order.
    WrongOutput,
}

/// A leader with a quorum stops assigning to a dead worker within this time.
const NOTICED_WITHIN: Duration = Duration::from_secs(2);

/// A violation of the cluster as a whole.
pub(crate) struct Finding {
    pub(crate) violation: Violation,
    pub(crate) evidence: String,
}

/// Whether the task's last worker came to harm while the task lived. A task that never ran may have had any worker.
pub(crate) fn was_harmed(history: &TaskHistory, runs: &[Run], harms: &[Harm]) -> bool {
    let Some(created) = history.operations.first().map(|create| create.called) else { return false };
    let shows_end = |operation: &&Operation| matches!(operation.action, Action::Poll(Status::Ended(..)));
    let ended = history.operations.iter().filter(shows_end).filter_map(|poll| poll.returned).min();
    // After a suspension or in a retry, the task may have gone to a worker on which it did not begin.
    let worker = runs.last().filter(|_| !history.spec.asks && !history.spec.retry_safe).map(|run| run.worker);
    harms.iter().any(|harm| {
        worker.is_none_or(|worker| worker == harm.process)
            && ended.is_none_or(|ended| harm.from <= ended)
            && harm.until.is_none_or(|until| created <= until + NOTICED_WITHIN)
    })
}

pub(crate) fn violations(history: &TaskHistory, runs: &[Run], harms: &[Harm]) -> Vec<Violation> {
    let spec = history.spec;
    let actions = || history.operations.iter().map(|operation| &operation.action);
    let end = history.ends().next();
    let last_attempt = runs.iter().map(|run| run.attempt).max();
    let is_lost = actions().next_back() == Some(&Action::Poll(Status::Unknown));
    // A stale reply is old, but was true once. An end is never marked stale.
    let was_never_true = |action: &Action| match action {
        Action::StalePoll(Status::InputRequired) => !spec.asks,
        Action::StalePoll(status) => *status != Status::Working,
        _ => false,
    };
    let is_same_run = |a: &Run, b: &Run| a.resumes == b.resumes && a.attempt == b.attempt;
    let ran_again = runs.iter().enumerate().any(|(index, run)| {
        let is_other_task = run.task != *history.id.as_ref().unwrap_or(&runs[0].task);
        is_other_task
            || !spec.retry_safe && run.attempt > 1
            || runs[..index].iter().any(|earlier| is_same_run(earlier, run))
    });
    let is_wrong = |end: &End| match end {
        End::Completed { number, word, .. } => *number != spec.number || word.is_some() != spec.asks,
        End::Failed(code) => *code != codes::WORKER_LOST,
        End::Cancelled => false,
    };
    let all = [
        (Violation::Lost, is_lost),
        (Violation::NotLinearizable, !is_linearizable(history)),
        (Violation::ImpossibleStaleReply, actions().any(was_never_true)),
        (Violation::TwoEnds, history.ends().any(|other| Some(other) != end)),
        (Violation::WrongEnd, end.is_some_and(|(end, _)| is_wrong(end))),
        (Violation::NeverEnded, history.id.is_some() && end.is_none() && !is_lost),
        (Violation::RanAgain, ran_again),
        (Violation::LostWithoutCause, matches!(end, Some((End::Failed(_), _))) && !was_harmed(history, runs, harms)),
        (
            Violation::ResultOfAnOldAttempt,
            matches!(end, Some((End::Completed { attempt, .. }, _)) if Some(*attempt) != last_attempt),
        ),
    ];
    all.into_iter().filter_map(|(violation, is_found)| is_found.then_some(violation)).collect()
}
