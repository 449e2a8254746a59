//! The index of queued tasks, from which the scheduler picks: a queue for each tenant and tool.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crate::catalog::ListingKey;
use crate::ids::{TaskId, TenantId};
use crate::task::{Phase, Task};
use crate::time::LogTime;

/// One tenant's queued tasks, by tool.
pub type Queues = BTreeMap<ListingKey, BTreeSet<QueuePosition>>;

/// A task's place in its queue. Tasks sort by priority, highest first, and then by when they may run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueuePosition {
    priority: Reverse<i32>,
    pub ready_at: LogTime,
    pub task: TaskId,
}

impl QueuePosition {
    /// Returns `None` if the task is not queued.
    fn of(task: &Task) -> Option<Self> {
        let Phase::Queued { ready_at, .. } = task.phase else { return None };
        Some(Self { priority: Reverse(task.priority), ready_at, task: task.id })
    }
}

/// Every tenant's queues. It keeps no empty queue and no tenant without one, so the scheduler never visits those.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct QueueIndex {
    by_tenant: BTreeMap<TenantId, Queues>,
}

impl QueueIndex {
    pub(crate) fn by_tenant(&self) -> &BTreeMap<TenantId, Queues> {
        &self.by_tenant
    }

    pub(crate) fn task_count(&self) -> usize {
        self.by_tenant.values().flat_map(Queues::values).map(BTreeSet::len).sum()
    }

    /// Adds the task to its queue. A task that is not queued is ignored.
    pub(crate) fn insert(&mut self, task: &Task) {
        let Some(position) = QueuePosition::of(task) else { return };
        let tenant = &task.owner.tenant;
        // `entry` takes its key by value, so a plain lookup comes first and usually spares cloning the keys.
        if let Some(queue) = self.by_tenant.get_mut(tenant).and_then(|queues| queues.get_mut(&task.tool)) {
            queue.insert(position);
        } else {
            let queues = self.by_tenant.entry(tenant.clone()).or_default();
            queues.entry(task.tool.clone()).or_default().insert(position);
        }
    }

    /// Undoes [`Self::insert`]. The task must not have changed since then.
    pub(crate) fn remove(&mut self, task: &Task) {
        let Some(position) = QueuePosition::of(task) else { return };
        let Some(queues) = self.by_tenant.get_mut(&task.owner.tenant) else { return };
        let Some(queue) = queues.get_mut(&task.tool) else { return };
        queue.remove(&position);
        if queue.is_empty() {
            queues.remove(&task.tool);
        }
        if queues.is_empty() {
            self.by_tenant.remove(&task.owner.tenant);
        }
    }
}

#[cfg(test)]
mod tests {
    use taskraft_proto::storage;

    use super::*;

    fn queued(serial: u128, tenant: &str, tool: &str) -> Task {
        let record = storage::Task {
            owner: Some(storage::Owner { tenant: tenant.to_owned(), subject: String::new() }),
            tool: tool.to_owned(),
            policy: Some(storage::Policy::default()),
            phase: Some(storage::task::Phase::Queued(storage::task::Queued::default())),
            ..storage::Task::default()
        };
        Task::from_record(TaskId::new(LogTime(0), serial), record).unwrap()
    }

    /// Each queue's tenant, tool and length.
    fn lengths(index: &QueueIndex) -> Vec<(&str, &str, usize)> {
        let mut lengths = Vec::new();
        for (tenant, queues) in index.by_tenant() {
            lengths.extend(queues.iter().map(|(tool, queue)| (tenant.name(), tool.name.as_str(), queue.len())));
        }
        lengths
    }

    #[test]
    fn a_queue_is_ordered_by_priority_then_readiness_then_id() {
        let ready_later = Phase::Queued { ready_at: LogTime(5), resumes: false };
        let in_order = [
            Task { priority: 1, phase: ready_later, ..queued(5, "acme", "search") },
            queued(3, "acme", "search"),
            queued(4, "acme", "search"),
            Task { phase: ready_later, ..queued(2, "acme", "search") },
            Task { priority: -1, ..queued(1, "acme", "search") },
        ];
        let mut index = QueueIndex::default();
        for task in in_order.iter().rev() {
            index.insert(task);
        }
        let queue = &index.by_tenant()[&TenantId::from_name("acme")][&in_order[0].tool];
        assert_eq!(Vec::from_iter(queue.iter().map(|position| position.task)), in_order.map(|task| task.id));
    }

    #[test]
    fn a_queue_and_a_tenant_go_with_their_last_task() {
        let tasks = [queued(1, "acme", "search"), queued(2, "acme", "send"), queued(3, "globex", "search")];
        let mut index = QueueIndex::default();
        for task in &tasks {
            index.insert(task);
        }
        assert_eq!(lengths(&index), [("acme", "search", 1), ("acme", "send", 1), ("globex", "search", 1)]);
        assert_eq!(index.task_count(), 3);

        index.remove(&tasks[0]);
        index.remove(&tasks[2]);
        assert_eq!(lengths(&index), [("acme", "send", 1)]);
        index.remove(&tasks[1]);
        assert_eq!(index, QueueIndex::default());
    }

    #[test]
    fn a_task_that_is_not_queued_is_ignored() {
        let mut index = QueueIndex::default();
        index.insert(&Task { phase: Phase::Suspended, ..queued(1, "acme", "search") });
        assert_eq!(index, QueueIndex::default());
    }
}
