//! How a task ends, whichever command ends it.

use std::sync::Arc;

use prost::Message;
use taskraft_proto::admin::task_event::Kind as HistoryKind;
use taskraft_proto::worker::Failure;

use super::announce::announce_end;
use super::wait::tell_parent;
use crate::TaskId;
use crate::effects::{EndedEntry, Ending, Event, IndexChange, Payload, Retirement};
use crate::ids::TenantId;
use crate::rules::transaction::Transaction;
use crate::task::{End, Phase, Task};

const MAX_NOTE_BYTES: usize = 4096;

/// Ends a task. Every end comes through here, with a task that was taken from the live ones, so a task ends only once.
pub(in crate::rules) fn finish(tx: &mut Transaction<'_>, mut task: Task, end: End) {
    announce_end(tx, &task, end);
    let ending = Ending {
        spec: task.spec.clone(),
        outcome: task.outcome_of(end),
        at: tx.now,
        took_ms: tx.now.ms_since(task.created_at),
        running_ms: task.running_ms(tx.now),
    };
    task.phase = Phase::Ended { end, at: tx.now, expired: false };
    task.updated_at = tx.now;
    task.update_rare(|rare| {
        rare.queued_since = None;
        rare.given_back = None;
    });
    task.earlier_running_ms = 0;
    if let Some(journal) = &mut task.journal {
        journal.awaited = Vec::new();
    }
    let kind = match end {
        End::Completed => HistoryKind::Completed,
        End::Failed => HistoryKind::Failed,
        End::Cancelled => HistoryKind::Cancelled,
    };
    task.add_history(tx.now, kind, "");
    tx.announce_change(&task);
    tx.emit(Event::Ended(ending));

    // A task that was created within these changes has no live record on disk, so it needs no tombstone.
    let may_be_on_disk = tx.changes.started_at >= Some(task.created_at);
    if may_be_on_disk {
        tx.changes.live.insert(task.id, None);
    }
    update_ended_bytes(tx, &task.owner.tenant, |bytes| bytes.saturating_add(task.stored_bytes()));
    let task = Arc::new(task);
    index_ended(tx, task.clone());
    put_ended(tx, task.clone());

    if let Some(parent) = task.parent() {
        tell_parent(tx, parent);
    }
    if task.journal().is_some() {
        cancel_children(tx, task.id);
    }
}

/// Puts an ended task in the index that operators search, or brings its entry up to date.
pub(in crate::rules) fn index_ended(tx: &mut Transaction<'_>, task: Arc<Task>) {
    let has_summary = tx.state.is_past_format_1();
    tx.changes.ended_index.push(IndexChange::Insert(EndedEntry { task, has_summary }));
}

fn cancel_children(tx: &mut Transaction<'_>, parent: TaskId) {
    for (_, id) in Vec::from_iter(tx.state.live_children(parent)) {
        if let Some(mut child) = tx.take(id) {
            stop_attempt(tx, &child);
            child.note = "Cancelled because its parent ended".into();
            finish(tx, child, End::Cancelled);
        }
    }
}

/// Ends a task with `failure` as its outcome.
pub(in crate::rules) fn fail(tx: &mut Transaction<'_>, mut task: Task, failure: &Failure) {
    task.note = to_note(&failure.message);
    task.payload_bytes += failure.encoded_len() as u64;
    tx.put_payload(task.id, Payload::Outcome, failure.encode_to_vec().into());
    finish(tx, task, End::Failed);
}

/// If the task is running, has its worker told to stop. The slot stays taken until the worker confirms.
pub(in crate::rules) fn stop_attempt(tx: &mut Transaction<'_>, task: &Task) {
    let Some(id) = task.worker() else { return };
    let Some(worker) = tx.state.workers.get_mut(&id) else { return };
    worker.stopping.insert(task.attempt_id());
    tx.mark_worker_changed(id);
    tx.emit(Event::Attempt(id, task.id));
}

/// Stores an ended task's record, and schedules its next sweep.
pub(super) fn put_ended(tx: &mut Transaction<'_>, task: Arc<Task>) {
    if let Some(due) = task.retires_at() {
        tx.changes.retirements.push(IndexChange::Insert(Retirement { due, task: task.id }));
    }
    tx.changes.ended.insert(task.id, Some(task));
}

/// Changes the count of bytes that a tenant's ended tasks hold.
pub(super) fn update_ended_bytes(tx: &mut Transaction<'_>, tenant: &TenantId, update: impl FnOnce(u64) -> u64) {
    let usage = tx.state.tenancy.update_usage(tenant, |usage| usage.ended_bytes = update(usage.ended_bytes));
    if let Some(bytes) = tx.changes.ended_bytes.get_mut(tenant) {
        *bytes = usage.ended_bytes;
    } else {
        tx.changes.ended_bytes.insert(tenant.clone(), usage.ended_bytes);
    }
}

/// Cuts a message down to what a task's record may hold.
pub(in crate::rules) fn to_note(message: &str) -> Box<str> {
    message[..message.floor_char_boundary(MAX_NOTE_BYTES)].into()
}

#[cfg(test)]
mod tests {
    use crate::rules::fixture::*;

    #[test]
    fn an_ended_task_moves_from_the_live_tasks_to_the_archive_and_its_indexes() {
        let mut f = Fixture::with_running(create(TASK));
        f.at(250).apply(complete(TASK, 1));
        assert!(f.state.task(id(TASK)).is_none() && f.disk.live.is_empty());
        assert_eq!(Vec::from_iter(f.disk.ended_index.clone()), [id(TASK)]);
        assert_eq!(Vec::from_iter(f.disk.retirements.clone()), [Retirement { due: LogTime(100_250), task: id(TASK) }]);
    }

    #[test]
    fn an_ended_task_counts_against_stored_bytes_but_is_not_open() {
        let mut f = Fixture::with_running(create(TASK));
        f.apply(complete(TASK, 1));
        // The overhead, "call" and "result".
        assert_eq!(f.usage(""), Usage { open: 0, running: 0, live_bytes: 0, ended_bytes: 256 + 4 + 6 });
    }

    #[test]
    fn a_long_failure_is_stored_whole_and_its_note_is_cut_between_characters() {
        let mut f = Fixture::with_running(create(TASK));
        let failure = Failure::new(1, "€".repeat(2000));
        f.apply(end_with(TASK, 1, WriteEnd::Failure(failure.clone())));
        assert_eq!(f.failure(TASK), failure);
        assert_eq!(*f.task(TASK).note, "€".repeat(1365));
    }
}
