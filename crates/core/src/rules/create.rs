//! `Create` makes a queued task, unless it repeats an earlier create.
//!
//! There are two kinds of repeat. A node sends the same command again, with the same task id. Or a client calls again
//! with the same idempotency key, which gives a command with a new id. Both are answered with the first task's id.
//! So is an operator's second retry of one task, from format 2 on.
//!
//! A repeat can be recognised only while the first task's record exists. So a create is accepted only within a window
//! after its id was minted, and the record is kept at least until that window has closed.

use std::sync::Arc;

use taskraft_proto::storage::{Create, Outcome, outcome::Code};

use super::steps::{check_limits, index_ended, new_task, outcome};
use super::transaction::Transaction;
use crate::effects::Archive;
use crate::ids::{Owner, TaskId};
use crate::task::Task;
use crate::time::LogTime;

const CREATE_WINDOW_MS: u64 = 60_000;

pub(super) fn create<A: Archive>(
    tx: &mut Transaction<'_>,
    archive: &A,
    mut create: Create,
) -> Result<Outcome, A::Error> {
    let Some(id) = TaskId::from_bytes(&create.task_id) else { return Ok(outcome(Code::Malformed)) };
    let Some(policy) = create.policy else { return Ok(outcome(Code::Malformed)) };
    if tx.find(archive, id)?.is_some() {
        return Ok(exists(id));
    }
    if window_end(id) <= tx.now {
        return Ok(outcome(Code::TooOld));
    }
    if let Some(idempotency) = &create.idempotency
        && let Some(first) = find_by_key(tx, archive, &idempotency.key)?
    {
        if first.idempotency.as_deref() != Some(idempotency) {
            return Ok(outcome(Code::Conflict));
        }
        let first_id = first.id;
        remember_until(tx, first, window_end(id));
        return Ok(exists(first_id));
    }
    let retried = find_retried(tx, archive, &create)?;
    if let Some(first) = retried.as_ref().and_then(|old| old.retried_as()) {
        return Ok(exists(first));
    }
    let owner = Owner::from_record(create.owner.take().unwrap_or_default());
    if tx.state.tenancy.is_closed(&owner.tenant) {
        return Ok(outcome(Code::TenantClosed));
    }
    if let Err(code) = check_limits(&create, &owner, &tx.state.tenancy, 0) {
        return Ok(outcome(code));
    }
    let task = new_task(tx, id, owner, policy, create);
    tx.put(Task { remember_until: window_end(id), ..task });
    if let Some(old) = retried {
        remember_retry(tx, old, id);
    }
    Ok(outcome(Code::Done))
}

/// The ended task of which this create is a retry. Format 1 does not remember retries.
fn find_retried<A: Archive>(tx: &Transaction<'_>, archive: &A, create: &Create) -> Result<Option<Arc<Task>>, A::Error> {
    let Some(id) = TaskId::from_bytes(&create.retry_of).filter(|_| tx.state.is_past_format_1()) else {
        return Ok(None);
    };
    Ok(tx.find(archive, id)?.filter(|old| old.end().is_some() && !old.is_expired()))
}

fn remember_retry(tx: &mut Transaction<'_>, old: Arc<Task>, new: TaskId) {
    let mut old = Arc::unwrap_or_clone(old);
    old.update_rare(|rare| rare.retried_as = Some(Box::new(new)));
    index_ended(tx, Arc::new(old.clone()));
    tx.amend(old);
}

/// The time from which a create with this id is refused.
fn window_end(id: TaskId) -> LogTime {
    id.minted_at().plus_ms(CREATE_WINDOW_MS)
}

fn exists(id: TaskId) -> Outcome {
    Outcome { code: Code::Exists.into(), task_id: id.into() }
}

fn find_by_key<A: Archive>(tx: &Transaction<'_>, archive: &A, key: &[u8]) -> Result<Option<Arc<Task>>, A::Error> {
    let id = match tx.changes.keys.get(key) {
        Some(changed) => *changed,
        None => archive.task_with_key(key)?,
    };
    let Some(id) = id else { return Ok(None) };
    tx.find(archive, id)
}

/// Keeps the task's record for longer. A create that was answered with this task may itself be repeated, and must
/// then find the idempotency key again.
fn remember_until(tx: &mut Transaction<'_>, task: Arc<Task>, until: LogTime) {
    if until > task.remember_until && !task.is_expired() {
        tx.amend(Task { remember_until: until, ..Arc::unwrap_or_clone(task) });
    }
}

#[cfg(test)]
mod tests {
    use taskraft_proto::storage::{Idempotency, Origin};

    use crate::rules::fixture::*;

    fn with_key(id: TaskId, fingerprint: &'static str) -> Create {
        let idempotency = Idempotency { key: "key".into(), fingerprint: fingerprint.into() };
        Create { task_id: id.into(), idempotency: Some(idempotency), ..create(TASK) }
    }

    fn assert_exists(outcome: &Outcome, first: TaskId) {
        assert_eq!(outcome.code(), Code::Exists);
        assert_eq!(TaskId::from_bytes(&outcome.task_id), Some(first));
    }

    #[test]
    fn a_create_queues_a_task_and_stores_its_call() {
        let mut f = Fixture::default();
        assert_eq!(f.at(10).apply(create(TASK)), Code::Done);
        assert_eq!(f.task(TASK).phase, Phase::Queued { ready_at: LogTime(10), resumes: false });
        assert_eq!(f.task(TASK).remember_until, LogTime(60_000));
        assert_eq!(f.payload(TASK, Payload::Call), Some("call"));
        assert_eq!(f.usage(""), Usage { open: 1, running: 0, live_bytes: 256 + 4, ended_bytes: 0 });
        assert_eq!(f.events, [Event::Created, Event::Task(id(TASK))]);
    }

    #[test]
    fn a_task_keeps_its_owner_tool_priority_origin_and_predecessor() {
        let mut f = Fixture::default();
        f.apply(Create {
            owner: owner("acme", "alice"),
            own_tool: true,
            priority: 5,
            origin: Some(Origin { scope: "scope".into(), request_id: "1".to_owned() }),
            retry_of: id(OTHER_TASK).into(),
            ..create(TASK)
        });
        let task = f.task(TASK);
        assert_eq!(Some(task.owner.to_record()), owner("acme", "alice"));
        assert_eq!(task.tool, tool_key("acme", TOOL));
        assert_eq!(task.priority, 5);
        assert_eq!(task.retry_of(), Some(id(OTHER_TASK)));
        assert_eq!(Vec::from_iter(f.disk.scopes.clone()), [ScopeEntry { scope: "scope".into(), task: id(TASK) }]);
    }

    #[test]
    fn a_create_without_a_valid_id_or_a_policy_is_malformed() {
        let mut f = Fixture::default();
        assert_eq!(f.apply_noop(Create { task_id: "short".into(), ..create(TASK) }), Code::Malformed);
        assert_eq!(f.apply_noop(Create { policy: None, ..create(TASK) }), Code::Malformed);
    }

    #[test]
    fn a_repeat_finds_its_task_whether_live_or_ended_and_even_after_the_window() {
        let mut f = Fixture::default();
        f.apply(create(TASK));
        assert_exists(&f.apply_entry([create(TASK).kind()])[0], id(TASK));
        f.apply(cancel(TASK));
        assert_eq!(f.at(70_000).apply_noop(create(TASK)), Code::Exists);
    }

    #[test]
    fn a_create_is_too_old_a_minute_after_its_id_was_minted() {
        let mut f = Fixture::default();
        assert_eq!(f.at(59_999).apply(create(TASK)), Code::Done);
        assert_eq!(f.at(60_000).apply_noop(create(OTHER_TASK)), Code::TooOld);
    }

    #[test]
    fn a_known_idempotency_key_gives_the_first_task() {
        let mut f = Fixture::default();
        let again = with_key(id(OTHER_TASK), "same");
        let in_the_same_entry = f.apply_entry([with_key(id(TASK), "same").kind(), again.clone().kind()]);
        assert_exists(&in_the_same_entry[1], id(TASK));
        assert_exists(&f.apply_entry([again.kind()])[0], id(TASK));
        assert_eq!(f.usage("").open, 1);
    }

    #[test]
    fn a_known_idempotency_key_with_other_arguments_is_a_conflict() {
        let mut f = Fixture::default();
        f.apply(with_key(id(TASK), "these"));
        assert_eq!(f.apply_noop(with_key(id(OTHER_TASK), "those")), Code::Conflict);
    }

    #[test]
    fn a_repeat_by_key_keeps_the_first_task_for_its_own_window_without_announcing_a_change() {
        let mut f = Fixture::default();
        f.apply(with_key(id(TASK), "same"));
        f.at(5000).apply(with_key(TaskId::new(LogTime(5000), 9), "same"));
        assert_eq!(f.task(TASK).remember_until, LogTime(65_000));
        assert_eq!(f.task(TASK).updated_at, LogTime(0));
        assert_eq!(f.events, []);

        f.apply(cancel(TASK));
        f.at(8000).apply(with_key(TaskId::new(LogTime(8000), 9), "same"));
        assert_eq!(f.task(TASK).remember_until, LogTime(68_000));
    }

    #[test]
    fn a_repeat_by_key_does_not_keep_an_expired_task_for_longer() {
        let mut f = Fixture::default();
        f.apply(Create { policy: Some(Policy { retention_ms: 1000, ..POLICY }), ..with_key(id(TASK), "same") });
        f.apply(cancel(TASK));
        f.at(1000).apply(sweep_retired(TASK));
        assert_eq!(f.apply_noop(with_key(TaskId::new(LogTime(1000), 9), "same")), Code::Exists);
    }

    #[test]
    fn max_open_counts_only_the_tenants_own_live_tasks() {
        let mut f = Fixture::default();
        f.apply(Create { owner: owner("globex", ""), ..create(3) });
        assert_eq!(f.apply(Create { max_open: 1, ..create(TASK) }), Code::Done);
        assert_eq!(f.apply_noop(Create { max_open: 1, ..create(OTHER_TASK) }), Code::OverMaxOpen);
        f.apply(cancel(TASK));
        assert_eq!(f.apply(Create { max_open: 1, ..create(OTHER_TASK) }), Code::Done);
    }

    #[test]
    fn a_repeat_is_answered_even_when_the_tenant_is_at_its_quota() {
        let mut f = Fixture::default();
        f.apply(Create { max_open: 1, ..with_key(id(TASK), "same") });
        assert_eq!(f.apply_noop(Create { max_open: 1, ..with_key(id(TASK), "same") }), Code::Exists);
        assert_eq!(f.apply_noop(Create { max_open: 1, ..with_key(id(OTHER_TASK), "same") }), Code::Exists);
    }

    #[test]
    fn max_stored_bytes_counts_ended_tasks_and_the_new_one_with_its_answers() {
        let mut f = Fixture::default();
        f.apply(create(TASK));
        f.apply(cancel(TASK));
        let second = Create { answers: vec![answer("sure", "yes")], ..create(OTHER_TASK) };
        // Each task takes 260 bytes, and the answer takes 3.
        assert_eq!(f.apply_noop(Create { max_stored_bytes: 522, ..second.clone() }), Code::OverMaxStoredBytes);
        assert_eq!(f.apply(Create { max_stored_bytes: 523, ..second }), Code::Done);
    }

    #[test]
    fn answers_that_come_with_a_create_are_stored_as_answered_questions() {
        let mut f = Fixture::default();
        f.apply(Create { answers: vec![answer("sure", "yes"), answer("name", "Ada")], ..create(TASK) });
        assert_eq!(f.task(TASK).questions.len(), 2);
        assert_eq!(f.open_questions(TASK), [""; 0]);
        assert_eq!(f.task(TASK).input_bytes, 6);
        assert_eq!(f.answer(TASK, 1), Some(answer("name", "Ada")));
    }

    #[test]
    fn too_many_or_too_large_answers_are_refused() {
        let mut f = Fixture::default();
        let many = |task, count| Create { answers: vec![answer("key", ""); count], ..create(task) };
        assert_eq!(f.apply_noop(many(TASK, 1001)), Code::OverLimit);
        assert_eq!(f.apply(many(TASK, 1000)), Code::Done);

        let large = |task, bytes| Create { answers: vec![answer("key", &"x".repeat(bytes))], ..create(task) };
        assert_eq!(f.apply_noop(large(OTHER_TASK, (16 << 20) + 1)), Code::OverLimit);
        assert_eq!(f.apply(large(OTHER_TASK, 16 << 20)), Code::Done);
    }

    #[test]
    fn a_subject_at_its_own_limit_leaves_room_for_the_others() {
        let of = |subject, task| Create { owner: owner("acme", subject), max_open_per_subject: 1, ..create(task) };
        let mut f = Fixture::with_servers();
        assert_eq!(f.apply(of("ada", 1)), Code::Done);
        assert_eq!(f.apply_noop(of("ada", 2)), Code::OverMaxOpenPerSubject);
        assert_eq!(f.apply(of("bob", 3)), Code::Done);
        f.apply(Cancel { owner: owner("acme", "ada"), ..cancel(1) });
        assert_eq!(f.apply(of("ada", 2)), Code::Done);
    }

    #[test]
    fn a_task_is_retried_once_and_the_two_name_each_other() {
        let mut f = Fixture::with_journals(create(TASK));
        f.apply(complete(TASK, 1));
        let retry = |task| Create { retry_of: id(TASK).into(), ..create(task) };
        let outcomes =
            f.apply_entry([retry(OTHER_TASK), retry(77)].map(taskraft_proto::storage::command::Kind::Create));
        assert_eq!(codes(&outcomes), [Code::Done, Code::Exists]);
        assert_eq!(&outcomes[1].task_id[..], id(OTHER_TASK).as_bytes());
        assert_eq!(f.task(TASK).retried_as(), Some(id(OTHER_TASK)));
        assert_eq!(f.task(OTHER_TASK).retry_of(), Some(id(TASK)));
    }
}
