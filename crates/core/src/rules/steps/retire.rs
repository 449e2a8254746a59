//! How an ended task leaves the state, whether its retention has passed or an operator deletes it.

use std::sync::Arc;

use super::end::{put_ended, update_ended_bytes};
use crate::children_scope;
use crate::effects::{EndedEntry, Event, IndexChange, Payload, Retirement, ScopeEntry};
use crate::rules::transaction::Transaction;
use crate::task::{History, Phase, Task};

/// Past this many journal and output entries, one deletion of a range is cheaper than one for each.
const MAX_ENTRIES_DELETED_SINGLY: u64 = 64;
const MIN_EXTENSION_MS: u64 = 60_000;

/// Keeps a child for another retention if its parent is live, and so may still need its result. Returns whether it did.
pub(in crate::rules) fn keep_for_parent(tx: &mut Transaction<'_>, task: &Task) -> bool {
    let has_live_parent = task.parent().is_some_and(|parent| tx.state.task(parent.id).is_some());
    let Some(due) = task.retires_at().filter(|_| has_live_parent) else { return false };
    tx.changes.retirements.push(IndexChange::Remove(Retirement { due, task: task.id }));
    let until = tx.now.plus_ms(task.policy.retention_ms.max(MIN_EXTENSION_MS));
    let mut kept = task.clone();
    kept.update_rare(|rare| rare.kept_until = until);
    put_ended(tx, Arc::new(kept));
    true
}

/// Expires an ended task. Its record is deleted too, unless a create could still repeat it.
pub(in crate::rules) fn retire(tx: &mut Transaction<'_>, task: Arc<Task>) {
    let Phase::Ended { end, at, expired } = task.phase else { return };
    if let Some(due) = task.retires_at() {
        tx.changes.retirements.push(IndexChange::Remove(Retirement { due, task: task.id }));
    }
    if !expired {
        expire(tx, &task);
    }
    if task.remember_until <= tx.now {
        return delete_record(tx, &task);
    }
    let mut remains = Task { phase: Phase::Ended { end, at, expired: true }, ..Arc::unwrap_or_clone(task) };
    if tx.state.is_past_format_1() {
        blank(&mut remains);
    }
    put_ended(tx, Arc::new(remains));
}

/// Drops all that a caller or a tool has written. No purge could find it, since an expired task is in no index.
fn blank(task: &mut Task) {
    let spec = Arc::make_mut(&mut task.spec);
    spec.owner.subject.clear();
    spec.session = None;
    task.progress = None;
    task.note = Box::default();
    task.questions = Box::default();
    task.origin = None;
    task.history = History::default();
    task.journal = None;
    let retry_of = task.rare.take().and_then(|rare| rare.retry_of);
    task.update_rare(|rare| rare.retry_of = retry_of);
}

/// Deletes the task's payloads, and removes it from the indexes through which it is listed.
fn expire(tx: &mut Transaction<'_>, task: &Arc<Task>) {
    update_ended_bytes(tx, &task.owner.tenant, |bytes| bytes.saturating_sub(task.stored_bytes()));

    let mut delete = |payload| tx.changes.payloads.insert((task.id, payload), None);
    delete(Payload::Call);
    delete(Payload::Outcome);
    if task.has_checkpoint {
        delete(Payload::Checkpoint);
    }
    for position in 0..task.questions.len() as u32 {
        delete(Payload::Question(position));
        delete(Payload::Answer(position));
    }

    let journal_entries = task.journal().map_or(0, |journal| journal.entries);
    let output = task.output();
    if u64::from(journal_entries) + output.last - output.dropped > MAX_ENTRIES_DELETED_SINGLY {
        tx.changes.cleared_payloads.push(task.id);
    } else {
        for payload in
            (0..journal_entries).map(Payload::Journal).chain((output.dropped + 1..=output.last).map(Payload::output))
        {
            delete(payload);
        }
    }
    if let Some(parent) = task.parent() {
        tx.changes.scopes.push(IndexChange::Remove(ScopeEntry { scope: children_scope(parent.id), task: task.id }));
    }
    if let Some(origin) = &task.origin {
        tx.changes.scopes.push(IndexChange::Remove(ScopeEntry { scope: origin.scope.clone(), task: task.id }));
    }
    tx.changes.scopes.extend(task.links().map(|scope| IndexChange::Remove(ScopeEntry { scope, task: task.id })));
    tx.changes.ended_index.push(IndexChange::Remove(EndedEntry { task: task.clone(), has_summary: false }));
    tx.emit(Event::Task(task.id));
    tx.emit(Event::Expired);
}

fn delete_record(tx: &mut Transaction<'_>, task: &Task) {
    if let Some(idempotency) = &task.idempotency {
        tx.changes.keys.insert(idempotency.key.clone(), None);
    }
    tx.changes.ended.insert(task.id, None);
}
