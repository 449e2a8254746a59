//! `Cancel` ends a live task at once. If the task is running, its worker is told to stop afterwards.

use taskraft_proto::storage::{Cancel, outcome::Code};

use super::steps::{Lookup, find_owned, finish, stop_attempt};
use super::transaction::Transaction;
use crate::effects::Archive;
use crate::task::End;

pub(super) fn cancel<A: Archive>(tx: &mut Transaction<'_>, archive: &A, cancel: Cancel) -> Result<Code, A::Error> {
    let id = match find_owned(tx, archive, &cancel.task_id, cancel.owner)? {
        Lookup::Live(task) => task.id,
        Lookup::Refused(code) => return Ok(code),
    };
    if let Some(mut task) = tx.take(id) {
        stop_attempt(tx, &task);
        let note = if cancel.by_operator { "Cancelled by an operator" } else { "Cancelled by request" };
        task.note = note.into();
        finish(tx, task, End::Cancelled);
    }
    Ok(Code::Done)
}

#[cfg(test)]
mod tests {
    use crate::rules::fixture::*;

    #[test]
    fn a_cancel_ends_a_queued_task() {
        let mut f = Fixture::default();
        f.apply(create(TASK));
        assert_eq!(f.at(30).apply(cancel(TASK)), Code::Done);
        assert_eq!(f.task(TASK).phase, Phase::Ended { end: End::Cancelled, at: LogTime(30), expired: false });
        assert_eq!(&*f.task(TASK).note, "Cancelled by request");
        assert_eq!(f.history(TASK), [(HistoryKind::Cancelled, "")]);
        assert!(f.state.queues().is_empty());
    }

    #[test]
    fn an_operators_cancel_says_so() {
        let mut f = Fixture::default();
        f.apply(create(TASK));
        f.apply(Cancel { by_operator: true, ..cancel(TASK) });
        assert_eq!(&*f.task(TASK).note, "Cancelled by an operator");
    }

    #[test]
    fn a_running_task_ends_at_once_and_its_worker_is_told_to_stop() {
        let mut f = Fixture::with_running(create(TASK));
        f.apply(cancel(TASK));
        assert_eq!(f.task(TASK).end(), Some(End::Cancelled));
        assert_eq!(f.stopping(WORKER), [attempt(TASK, 1)]);
        assert!(f.events.contains(&Event::Attempt(WorkerId(WORKER), id(TASK))));
    }

    #[test]
    fn a_cancel_closes_a_suspended_tasks_questions() {
        let mut f = Fixture::with_running(create(TASK));
        f.apply(suspend_asking(TASK, 1, &["sure"]));
        f.apply(cancel(TASK));
        assert_eq!(f.open_questions(TASK), [""; 0]);
        assert_eq!(f.stopping(WORKER), []);
    }

    #[test]
    fn a_task_that_has_ended_keeps_its_end() {
        let mut f = Fixture::with_running(create(TASK));
        f.apply(complete(TASK, 1));
        assert_eq!(f.apply_noop(cancel(TASK)), Code::AlreadyEnded);
    }

    #[test]
    fn another_owners_task_is_unknown_whether_live_or_ended() {
        let mut f = Fixture::default();
        f.apply(Create { owner: owner("acme", "alice"), ..create(TASK) });
        let by = |tenant, subject| Cancel { owner: owner(tenant, subject), ..cancel(TASK) };
        assert_eq!(f.apply_noop(by("acme", "bob")), Code::UnknownTask);
        assert_eq!(f.apply_noop(by("globex", "alice")), Code::UnknownTask);
        assert_eq!(f.apply(by("acme", "alice")), Code::Done);
        assert_eq!(f.apply_noop(by("acme", "bob")), Code::UnknownTask);
    }

    #[test]
    fn a_missing_or_expired_task_is_unknown() {
        let mut f = Fixture::default();
        assert_eq!(f.apply_noop(cancel(TASK)), Code::UnknownTask);
        assert_eq!(f.apply_noop(Cancel { task_id: "short".into(), ..cancel(TASK) }), Code::UnknownTask);

        f.apply(Create { policy: Some(Policy { retention_ms: 1000, ..POLICY }), ..create(TASK) });
        f.apply(cancel(TASK));
        f.at(1000).apply(sweep_retired(TASK));
        assert!(f.task(TASK).is_expired());
        assert_eq!(f.apply_noop(cancel(TASK)), Code::UnknownTask);
    }
}
