use std::collections::{BTreeMap, BTreeSet, btree_map::Entry};
use std::sync::Arc;

use bytes::Bytes;
use taskraft_proto::storage::{CatalogEntry, Globals};
use taskraft_proto::worker::Listing;

use crate::task::SpecInterner;
use crate::{
    Audience, Catalog, ListingKey, LogTime, Phase, QuickMap, Task, TaskId, Tenancy, TenantId, Worker, WorkerId,
};

/// Everything that is alive, with the indexes that dispatch and sweeps need. Only the rules change it.
#[derive(Debug, Default, PartialEq)]
pub struct State {
    pub(crate) now: LogTime,
    pub(crate) last_removal: LogTime,
    pub(crate) verified_at: LogTime,
    pub(crate) format: u32,
    pub(crate) seal_key: Bytes,
    pub(crate) workers: BTreeMap<WorkerId, Worker>,
    pub(crate) catalog: Catalog,
    tasks: BTreeMap<TaskId, Arc<Task>>,
    pub(crate) tenancy: Tenancy,
    /// By tenant. Nothing in it is empty.
    queues: BTreeMap<TenantId, Queues>,
    running_by_tool: QuickMap<ListingKey, u64>,
    pub(crate) specs: SpecInterner,
    deadlines: BTreeSet<(LogTime, TaskId)>,
    /// How many live tasks have each retention.
    retentions: BTreeMap<u64, usize>,
}

/// One tenant's queued tasks, by tool.
pub type Queues = BTreeMap<ListingKey, BTreeSet<QueuePosition>>;

/// A task's place in its queue: by priority, and then by when it may run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueuePosition {
    priority: std::cmp::Reverse<i32>,
    pub ready_at: LogTime,
    pub task: TaskId,
}

impl QueuePosition {
    fn of(task: &Task) -> Option<Self> {
        let Phase::Queued { ready_at, .. } = task.phase else { return None };
        Some(Self { priority: std::cmp::Reverse(task.priority), ready_at, task: task.id })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TaskCounts {
    pub queued: usize,
    pub running: usize,
    pub suspended: usize,
}

impl State {
    /// Starts to rebuild the state from disk. The live tasks follow, through [`State::restore_task`].
    pub fn restore(globals: Globals, workers: Vec<Worker>, catalog: Vec<CatalogEntry>, tenancy: Tenancy) -> Self {
        let keyed = |entry: CatalogEntry| {
            Some((ListingKey::of(&Audience::from_name(&entry.tenant), entry.listing.as_ref()?), Arc::new(entry)))
        };
        Self {
            last_removal: LogTime(globals.last_removal),
            now: LogTime(globals.now),
            verified_at: LogTime(globals.verified_at),
            format: globals.format,
            seal_key: globals.seal_key,
            tenancy,
            workers: workers.into_iter().map(|worker| (worker.id, worker)).collect(),
            catalog: catalog.into_iter().filter_map(keyed).collect(),
            ..Self::default()
        }
    }

    pub fn restore_task(&mut self, task: Task) {
        let spec = self.specs.share(Arc::unwrap_or_clone(task.spec));
        self.insert(Arc::new(Task { spec, ..task }));
    }

    /// The last stamp applied.
    pub fn now(&self) -> LogTime {
        self.now
    }

    /// The format that every member knows.
    pub fn format(&self) -> u32 {
        self.format.max(1)
    }

    /// When the replicas were last told to compare their states.
    pub fn verified_at(&self) -> LogTime {
        self.verified_at
    }

    pub(crate) fn globals(&self) -> Globals {
        Globals {
            now: self.now.0,
            seal_key: self.seal_key.clone(),
            last_removal: self.last_removal.0,
            format: self.format,
            verified_at: self.verified_at.0,
        }
    }

    /// Empty until the first leader has set it.
    pub fn seal_key(&self) -> &Bytes {
        &self.seal_key
    }

    pub fn task(&self, id: TaskId) -> Option<&Arc<Task>> {
        self.tasks.get(&id)
    }

    /// The live tasks with ids below `before`, newest first.
    pub fn tasks_before(&self, before: TaskId) -> impl Iterator<Item = &Arc<Task>> {
        self.tasks.range(..before).rev().map(|(_, task)| task)
    }

    pub fn worker(&self, id: WorkerId) -> Option<&Worker> {
        self.workers.get(&id)
    }

    pub fn workers(&self) -> impl Iterator<Item = &Worker> {
        self.workers.values()
    }

    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    pub fn tenancy(&self) -> &Tenancy {
        &self.tenancy
    }

    pub fn running_with(&self, tool: &ListingKey) -> u64 {
        self.running_by_tool.get(tool).copied().unwrap_or(0)
    }

    /// How many of a tool's tasks may run at once. Zero is no limit.
    pub fn concurrency_of(&self, tool: &ListingKey) -> u64 {
        let options = self.catalog.get(tool).and_then(|entry| entry.listing.as_ref()?.options.as_ref());
        options.map_or(0, |options| options.concurrency.into())
    }

    /// The workers that offer a listing and can take work.
    pub fn offering<'a>(&'a self, key: &'a ListingKey) -> impl Iterator<Item = &'a Worker> {
        self.workers().filter(|worker| worker.is_active() && worker.offers.contains(key))
    }

    /// By tenant.
    pub fn queues(&self) -> &BTreeMap<TenantId, Queues> {
        &self.queues
    }

    /// Live tasks with a clock that has run out by `time`, the longest overdue first.
    pub fn overdue(&self, time: LogTime) -> impl Iterator<Item = TaskId> {
        self.deadlines.iter().take_while(move |(due, _)| *due <= time).map(|(_, id)| *id)
    }

    pub fn shortest_live_retention_ms(&self) -> Option<u64> {
        self.retentions.keys().next().copied()
    }

    pub fn counts(&self) -> TaskCounts {
        let queued = self.queues.values().flat_map(Queues::values).map(BTreeSet::len).sum();
        let running = self.workers.values().map(|worker| worker.running.len()).sum();
        TaskCounts { queued, running, suspended: self.tasks.len() - queued - running }
    }

    /// The listing, and the worker, that keep `offerer` from offering `listing` under its name.
    pub fn rival_of(&self, offerer: WorkerId, audience: &Audience, listing: &Listing) -> Option<(&Listing, &Worker)> {
        let key = ListingKey::of(audience, listing);
        let listed = self.catalog.get(&key)?.listing.as_ref()?;
        if listed.provider == listing.provider || listed.provider.is_empty() || listing.provider.is_empty() {
            return None;
        }
        let rival =
            self.workers().find(|other| other.id != offerer && other.is_active() && other.offers.contains(&key));
        Some((listed, rival?))
    }

    /// Adds a live task to the state and its indexes.
    pub(crate) fn insert(&mut self, task: Arc<Task>) {
        if let Some(turn) = QueuePosition::of(&task) {
            match self.queues.get_mut(&task.owner.tenant).and_then(|queues| queues.get_mut(&task.tool)) {
                Some(queue) => queue.insert(turn),
                None => self
                    .queues
                    .entry(task.owner.tenant.clone())
                    .or_default()
                    .entry(task.tool.clone())
                    .or_default()
                    .insert(turn),
            };
        }
        if let Some(worker) = task.worker().and_then(|worker| self.workers.get_mut(&worker)) {
            worker.running.insert(task.id);
            match self.running_by_tool.get_mut(&task.tool) {
                Some(count) => *count += 1,
                None => drop(self.running_by_tool.insert(task.tool.clone(), 1)),
            }
        }
        self.tenancy.account(&task.owner.tenant, |usage| {
            usage.open += 1;
            usage.running += u64::from(task.worker().is_some());
            usage.live_bytes += task.stored_bytes();
        });
        self.deadlines.extend(task.deadline().map(|(due, _)| (due, task.id)));
        *self.retentions.entry(task.policy.retention_ms).or_default() += 1;
        self.tasks.insert(task.id, task);
    }

    /// Takes a live task out for a change, if it passes `check`.
    pub(crate) fn take_if(&mut self, id: TaskId, check: impl FnOnce(&Task) -> bool) -> Option<Arc<Task>> {
        let task = match self.tasks.entry(id) {
            Entry::Occupied(found) if check(found.get()) => found.remove(),
            _ => return None,
        };
        if let Some(turn) = QueuePosition::of(&task)
            && let Some(queues) = self.queues.get_mut(&task.owner.tenant)
        {
            if queues.get_mut(&task.tool).is_some_and(|queue| queue.remove(&turn) && queue.is_empty()) {
                queues.remove(&task.tool);
            }
            if queues.is_empty() {
                self.queues.remove(&task.owner.tenant);
            }
        }
        if let Some(worker) = task.worker().and_then(|worker| self.workers.get_mut(&worker)) {
            worker.running.remove(&id);
            match self.running_by_tool.get_mut(&task.tool) {
                Some(count) if *count > 1 => *count -= 1,
                _ => drop(self.running_by_tool.remove(&task.tool)),
            }
        }
        self.tenancy.account(&task.owner.tenant, |usage| {
            usage.open -= 1;
            usage.running -= u64::from(task.worker().is_some());
            usage.live_bytes -= task.stored_bytes();
        });
        if let Some((due, _)) = task.deadline() {
            self.deadlines.remove(&(due, id));
        }
        match self.retentions.get_mut(&task.policy.retention_ms) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(self.retentions.remove(&task.policy.retention_ms)),
        }
        Some(task)
    }
}
