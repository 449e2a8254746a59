//! The indexes of what live tasks wait for: timers, children, and answers to their descendants' questions.

use std::collections::btree_set::Range;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::State;
use crate::ids::{TaskId, TaskRange, TenantId};
use crate::task::Task;
use crate::time::LogTime;

#[derive(Debug, Default, PartialEq)]
pub(super) struct WaitIndex {
    /// Each task's earliest timer. They are kept by tenant, so that one tenant's need not wait behind another's.
    timers: BTreeMap<TenantId, BTreeSet<(LogTime, TaskId)>>,
    /// The earliest timer of each tenant that has any.
    earliest: BTreeSet<(LogTime, TenantId)>,
    /// The live children, by their parent and their position in its journal.
    children: BTreeMap<(TaskId, u32), TaskId>,
    /// A root, and a descendant of it that has an open question.
    asking: BTreeSet<(TaskId, TaskId)>,
}

impl WaitIndex {
    pub(super) fn insert(&mut self, task: &Task) {
        if let Some(due) = task.next_timer() {
            self.change_timers(&task.owner.tenant, |timers| timers.insert((due, task.id)));
        }
        if let Some(parent) = task.parent() {
            self.children.insert((parent.id, parent.position), task.id);
            if task.open_questions().next().is_some() {
                self.asking.insert((parent.root, task.id));
            }
        }
    }

    /// Undoes [`Self::insert`]. The task must not have changed since then.
    pub(super) fn remove(&mut self, task: &Task) {
        if let Some(due) = task.next_timer() {
            self.change_timers(&task.owner.tenant, |timers| timers.remove(&(due, task.id)));
        }
        if let Some(parent) = task.parent() {
            self.children.remove(&(parent.id, parent.position));
            self.asking.remove(&(parent.root, task.id));
        }
    }

    fn change_timers(&mut self, tenant: &TenantId, change: impl FnOnce(&mut BTreeSet<(LogTime, TaskId)>) -> bool) {
        let timers = self.timers.entry(tenant.clone()).or_default();
        if let Some((due, _)) = timers.first() {
            self.earliest.remove(&(*due, tenant.clone()));
        }
        change(timers);
        if let Some((due, _)) = timers.first() {
            self.earliest.insert((*due, tenant.clone()));
        } else {
            self.timers.remove(tenant);
        }
    }
}

impl State {
    /// Each tenant's earliest timer, in the order in which they fall due.
    pub fn earliest_timers(&self) -> impl Iterator<Item = (LogTime, &TenantId)> {
        self.waits.earliest.iter().map(|(due, tenant)| (*due, tenant))
    }

    /// For each tenant that has any, the timers that are due by `time`. The longest overdue come first.
    pub fn due_timers(&self, time: LogTime) -> impl Iterator<Item = (&TenantId, Range<'_, (LogTime, TaskId)>)> {
        let end = (time.plus_ms(1), TaskId::new(LogTime(0), 0));
        self.earliest_timers()
            .take_while(move |(due, _)| *due <= time)
            .map(move |(_, tenant)| (tenant, self.waits.timers[tenant].range(..end)))
    }

    /// A task's live children, each with its position in the task's journal.
    pub fn live_children(&self, parent: TaskId) -> impl Iterator<Item = (u32, TaskId)> {
        self.waits.children.range((parent, 0)..=(parent, u32::MAX)).map(|((_, position), child)| (*position, *child))
    }

    pub(crate) fn has_live_child_at(&self, parent: TaskId, position: u32) -> bool {
        self.waits.children.contains_key(&(parent, position))
    }

    /// The live children that a suspended task waits for.
    pub fn awaited_children(&self, parent: &Task) -> impl Iterator<Item = TaskId> {
        let awaited = parent.journal().map_or(&[][..], |journal| &journal.awaited);
        self.live_children(parent.id).filter(|(position, _)| awaited.binary_search(position).is_ok()).map(|(_, id)| id)
    }

    /// The tasks below `root` that have an open question, oldest first.
    pub fn asking_descendants(&self, root: TaskId) -> impl Iterator<Item = &Arc<Task>> {
        let asking = self.waits.asking.range((root, TaskRange::ALL.first)..=(root, TaskId::END));
        asking.filter_map(|(_, id)| self.task(*id))
    }
}
