//! Appends to a task's journal, which starts its timers and makes its children.
//!
//! A child and its entry are made by one write, and a write is applied once. So no retry can make a second child: the
//! next run of the handler finds the first in the journal.

use prost::Message;
use taskraft_proto::codes;
use taskraft_proto::limits::{MAX_CHILDREN, MAX_DEPTH, MAX_DESCENDANTS, MAX_JOURNAL_ENTRIES, MAX_STEP_BYTES};
use taskraft_proto::storage::{Create, outcome::Code};
use taskraft_proto::worker::{Child, Failure, JournalEntry, Timer, journal_entry::Kind};

use crate::rules::steps::{check_limits, due_after, new_task};
use crate::rules::transaction::Transaction;
use crate::{IndexChange, Parent, Payload, ScopeEntry, Task, TaskId, children_scope};

/// If the entries pass a limit, returns the failure that the task must end with. A worker checks those limits first.
pub(super) fn append(
    tx: &mut Transaction<'_>,
    task: &mut Task,
    entries: Vec<JournalEntry>,
    children: Vec<Create>,
) -> Result<(), Failure> {
    let mut children = children.into_iter();
    for mut entry in entries {
        task.idle_suspensions = 0;
        let journal = task.journal_mut();
        let position = journal.entries;
        let bytes = journal.bytes + entry.value_bytes() as u64;
        if position as usize >= MAX_JOURNAL_ENTRIES || bytes > MAX_STEP_BYTES as u64 {
            let message = format!(
                "A task may have {MAX_JOURNAL_ENTRIES} steps, sleeps and calls, and {MAX_STEP_BYTES} bytes of steps' results"
            );
            return Err(Failure::new(codes::OVER_LIMIT, message));
        }
        journal.entries += 1;
        journal.bytes = bytes;
        journal.awaited = Vec::new();

        entry.kind = match entry.kind {
            Some(Kind::Timer(timer)) => {
                Some(Kind::Timer(Timer { due_at_ms: due_after(tx.now, timer.delay_ms).0, ..Timer::default() }))
            }
            Some(Kind::Call(_)) => Some(match make_child(tx, task, position, children.next().unwrap_or_default()) {
                Ok(id) => Kind::Child(Child { task_id: id.to_string(), ..Child::default() }),
                Err(refusal) => Kind::Refusal(refusal),
            }),
            other => other,
        };
        tx.put_payload(task.id, Payload::Journal(position), entry.encode_to_vec().into());
    }
    Ok(())
}

/// A suspended tenant's running tasks go on, so its children are made, and wait in its queue.
fn make_child(tx: &mut Transaction<'_>, parent: &mut Task, position: u32, create: Create) -> Result<TaskId, Failure> {
    let id = TaskId::from_bytes(&create.task_id).filter(|id| tx.state.task(*id).is_none() && *id != parent.id);
    let (id, policy) =
        id.zip(create.policy).ok_or_else(|| Failure::new(codes::INTERNAL_ERROR, "The call is malformed"))?;
    let (root, depth) = parent.parent().map_or((parent.id, 1), |above| (above.root, above.depth + 1));
    check_tree(tx, parent, root, depth)?;
    check_limits(&create, &parent.owner, &tx.state.tenancy, 1).map_err(|code| over_quota(code, &create))?;

    parent.journal_mut().children += 1;
    if root == parent.id {
        parent.journal_mut().descendants += 1;
    } else if let Some(mut root) = tx.take(root) {
        root.journal_mut().descendants += 1;
        tx.put_unchanged(root);
    }
    let mut child = new_task(tx, id, parent.owner.clone(), policy, create);
    child.update_rare(|rare| rare.parent = Some(Box::new(Parent { id: parent.id, position, root, depth })));
    tx.changes.scopes.push(IndexChange::Insert(ScopeEntry { scope: children_scope(parent.id), task: id }));
    tx.put(child);
    Ok(id)
}

fn check_tree(tx: &Transaction<'_>, parent: &Task, root: TaskId, depth: u32) -> Result<(), Failure> {
    // A root that is the parent itself is out of the state.
    let root = tx.state.task(root).map_or(parent, |root| root);
    let limit = if parent.journal().is_some_and(|journal| journal.children >= MAX_CHILDREN) {
        format!("a task may have {MAX_CHILDREN} children")
    } else if depth > MAX_DEPTH {
        format!("children may be nested to a depth of {MAX_DEPTH}")
    } else if root.journal().is_some_and(|journal| journal.descendants >= MAX_DESCENDANTS) {
        format!("a tree of tasks may have {MAX_DESCENDANTS} children in all")
    } else {
        return Ok(());
    };
    Err(Failure::new(codes::OVER_LIMIT, format!("The call is over a limit: {limit}")))
}

/// Waiting could not cure these, since the tasks that fill the quota may be the ones that wait.
fn over_quota(code: Code, create: &Create) -> Failure {
    let (quota, limit) = match code {
        Code::OverMaxOpenPerSubject => ("max_open_per_subject", create.max_open_per_subject),
        Code::OverMaxOpen => ("max_open", create.max_open),
        _ => ("max_stored_bytes", create.max_stored_bytes),
    };
    Failure::new(codes::OVER_QUOTA, format!("The call is over the quota {quota} = {limit}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::fixture::*;

    fn is_queued(f: &Fixture, task: u128) -> bool {
        matches!(f.task(task).phase, Phase::Queued { .. })
    }

    fn entry_at(f: &Fixture, task: u128, position: u32) -> Option<Kind> {
        JournalEntry::decode(&f.disk.payloads[&(id(task), Payload::Journal(position))][..]).unwrap().kind
    }

    #[test]
    fn a_repeated_write_makes_no_second_child_even_with_new_ids() {
        let mut f = Fixture::with_journals(create(TASK));
        f.apply(with_children(write(TASK, 1), [10, 11]));
        f.apply_noop(with_children(write(TASK, 1), [12, 13]));
        assert_eq!(Vec::from_iter(f.state.live_children(id(TASK))), [(0, id(10)), (1, id(11))]);
    }

    #[test]
    fn a_parent_is_not_written_until_its_last_child_has_ended_unless_it_wants_the_first() {
        let mut f = Fixture::with_journals(create(TASK));
        f.apply(with_children(wait_for(TASK, 1, &[0, 1, 2], true), [10, 11, 12]));
        f.apply(cancel(11));
        assert!(is_queued(&f, TASK));

        f.apply(assign(TASK, 2));
        f.apply(wait_for(TASK, 2, &[0, 1, 2], false));
        let before = f.task(TASK).clone();
        f.at(5).apply(cancel(12));
        assert_eq!(*f.task(TASK), before);
        f.apply(cancel(10));
        assert!(is_queued(&f, TASK));
    }

    #[test]
    fn a_child_that_ends_before_its_parent_suspends_is_not_waited_for() {
        let mut f = Fixture::with_journals(create(TASK));
        f.apply(with_children(write(TASK, 1), [10]));
        f.apply(cancel(10));
        f.apply(Write { sequence: 2, ..wait_for(TASK, 1, &[0], false) });
        assert_eq!(f.wait_until_ready(TASK), 0);
    }

    #[test]
    fn a_parents_end_cancels_all_below_it_and_their_expiry_leaves_nothing() {
        let mut f = Fixture::with_journals(create(TASK));
        f.apply(with_children(wait_for(TASK, 1, &[0], false), [10]));
        f.apply(assign(10, 1));
        f.apply(with_children(write(10, 1), 100..170));
        f.apply(cancel(TASK));
        assert!(f.disk.live.is_empty());
        assert_eq!(f.stopping(WORKER), [attempt(10, 1)]);

        let retired = f.disk.ended.keys().map(|id| (*id).into()).collect();
        f.at(100_000).apply(Sweep { overdue: Vec::new(), retired });
        assert!(f.disk.ended.is_empty() && f.disk.payloads.is_empty() && f.disk.scopes.is_empty());
        assert_eq!(f.usage(""), Usage::default());
    }

    #[test]
    fn a_child_is_kept_while_its_parent_lives() {
        let mut f = Fixture::with_journals(create(TASK));
        f.apply(with_children(write(TASK, 1), [10]));
        f.apply(cancel(10));
        f.at(100_000).apply(sweep_retired(10));
        assert_eq!(f.task(10).retires_at(), Some(LogTime(200_000)));
        f.apply(cancel(TASK));
        f.at(200_000).apply(sweep_retired(10));
        assert!(!f.disk.ended.contains_key(&id(10)));
    }

    #[test]
    fn a_call_past_the_trees_limit_is_refused_and_its_task_goes_on() {
        let mut f = Fixture::with_journals(create(TASK));
        f.apply(with_children(wait_for(TASK, 1, &[0], false), [10]));
        let mut root = Task::clone(&f.state.take(id(TASK)).unwrap());
        root.journal_mut().descendants = MAX_DESCENDANTS - 1;
        f.disk.live.insert(id(TASK), root.clone().into());
        f.state.insert(root.into());

        f.apply(assign(10, 1));
        assert_eq!(f.apply(with_children(write(10, 1), [20, 21])), Code::Done);
        assert!(matches!(entry_at(&f, 10, 0), Some(Kind::Child(_))));
        assert!(
            matches!(entry_at(&f, 10, 1), Some(Kind::Refusal(refusal)) if refusal.message.contains("10000 children in all"))
        );
    }
}
