//! What a rule works on: the state, together with the changes and events that must follow from changing it.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use prost::Message;

use crate::effects::{Archive, Changes, Effects, Event, Payload};
use crate::ids::{TaskId, WorkerId};
use crate::state::State;
use crate::task::Task;
use crate::time::LogTime;
use crate::workers::Worker;

/// Applies one entry. Whatever a rule changes in `state` it must also put in `changes`, or the change is lost at the
/// next start. The methods here do both for tasks, and [`Self::end`] does it for workers and for the globals.
///
/// There is no rollback, so a rule makes all of its checks before its first change.
pub(super) struct Transaction<'a> {
    pub(super) now: LogTime,
    pub(super) state: &'a mut State,
    pub(super) changes: &'a mut Changes,
    events: &'a mut Vec<Event>,
    /// A worker's records are encoded once for each entry, however often they change.
    changed_workers: BTreeSet<WorkerId>,
    changed_offers: BTreeSet<WorkerId>,
}

impl<'a> Transaction<'a> {
    /// Advances log time to `time`, unless it is already later.
    pub(super) fn begin(state: &'a mut State, time: LogTime, effects: &'a mut Effects) -> Self {
        let Effects { changes, events } = effects;
        changes.started_at.get_or_insert(state.now);
        if time.hour() > state.now.hour() {
            state.hours_usage.clear();
        }
        state.now = state.now.max(time);
        Self {
            now: state.now,
            state,
            changes,
            events,
            changed_workers: BTreeSet::new(),
            changed_offers: BTreeSet::new(),
        }
    }

    pub(super) fn end(self) {
        for id in self.changed_workers {
            self.changes.workers.insert(id, self.state.worker(id).map(Worker::to_record));
            self.events.push(Event::Worker(id));
        }
        for id in self.changed_offers {
            self.changes.offers.insert(id, self.state.worker(id).map(Worker::to_offer_record));
        }
        self.changes.globals = Some(self.state.globals());
    }

    pub(super) fn emit(&mut self, event: Event) {
        self.events.push(event);
    }

    /// Has the worker's record written, or deleted if the worker is gone, when the transaction ends.
    pub(super) fn mark_worker_changed(&mut self, id: WorkerId) {
        self.changed_workers.insert(id);
    }

    /// Like [`Self::mark_worker_changed`], for a worker whose offer has changed or that has been removed.
    pub(super) fn mark_offer_changed(&mut self, id: WorkerId) {
        self.mark_worker_changed(id);
        if self.state.is_past_format_1() {
            self.changed_offers.insert(id);
            if let Some(worker) = self.state.workers.get_mut(&id) {
                worker.offer_is_apart = true;
            }
        }
    }

    /// Finds a task, whether it is live, ended or expired.
    pub(super) fn find<A: Archive>(&self, archive: &A, id: TaskId) -> Result<Option<Arc<Task>>, A::Error> {
        if let Some(task) = self.state.task(id) {
            return Ok(Some(task.clone()));
        }
        match self.changes.ended.get(&id) {
            Some(changed) => Ok(changed.clone()),
            None => Ok(archive.ended_task(id)?.map(Arc::new)),
        }
    }

    /// Takes a live task out of the state in order to change it. The caller must then put it back or end it.
    pub(super) fn take(&mut self, id: TaskId) -> Option<Task> {
        let task = self.state.take(id)?;
        // The pending change holds the other reference to the task. Without it, the task need not be cloned.
        self.changes.live.remove(&id);
        Some(Arc::unwrap_or_clone(task))
    }

    /// Puts a new or changed live task into the state, and announces the change.
    pub(super) fn put(&mut self, mut task: Task) {
        task.updated_at = self.now;
        self.announce_change(&task);
        if task.next_timer().is_some() {
            self.emit(Event::Timer);
        }
        self.insert_live(Arc::new(task));
    }

    /// A child's questions show on its root, whose watchers must therefore hear of them too.
    pub(super) fn announce_change(&mut self, task: &Task) {
        self.emit(Event::Task(task.id));
        if let Some(parent) = task.parent().filter(|_| !task.questions.is_empty()) {
            self.emit(Event::Task(parent.root));
        }
    }

    /// Replaces the record of a live or ended task, without a new `updated_at` or an event. It is for bookkeeping that
    /// the task's owner cannot see.
    pub(super) fn amend(&mut self, task: Task) {
        let task = Arc::new(task);
        let was_live = self.state.take(task.id).is_some();
        if was_live {
            self.insert_live(task);
        } else {
            self.changes.ended.insert(task.id, Some(task));
        }
    }

    /// Puts back a task that was taken for bookkeeping which its owner cannot see.
    pub(super) fn put_unchanged(&mut self, task: Task) {
        self.insert_live(Arc::new(task));
    }

    fn insert_live(&mut self, task: Arc<Task>) {
        self.changes.live.insert(task.id, Some(task.clone()));
        self.state.insert(task);
    }

    /// Reads a payload that is an encoded message, of a task that has not expired.
    pub(super) fn message<M: Message + Default, A: Archive>(
        &self,
        archive: &A,
        id: TaskId,
        payload: Payload,
    ) -> Result<Option<M>, A::Error> {
        let bytes = match self.changes.payloads.get(&(id, payload)) {
            Some(changed) => changed.clone(),
            None => archive.payload(id, payload)?,
        };
        Ok(bytes.and_then(|bytes| M::decode(bytes).ok()))
    }

    pub(super) fn put_payload(&mut self, id: TaskId, payload: Payload, bytes: Bytes) {
        self.changes.payloads.insert((id, payload), Some(bytes));
    }
}
