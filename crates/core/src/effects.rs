use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use taskraft_proto::storage::{self, CatalogEntry};
use taskraft_proto::worker::listing;

use crate::{Audience, End, ListingKey, LogTime, QuickMap, Task, TaskId, TenantId, WorkerId};

/// What the rules read from disk: the state before the current [`Changes`].
pub trait Archive {
    type Error;

    fn ended_task(&self, id: TaskId) -> Result<Option<Task>, Self::Error>;
    fn task_with_key(&self, key: &[u8]) -> Result<Option<TaskId>, Self::Error>;
}

/// A task's bulky parts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Payload {
    /// An encoded `Call`.
    Call,
    Checkpoint,
    /// The result's JSON, or an encoded `Failure`.
    Outcome,
    /// The request's JSON, by the question's position.
    Question(u32),
    /// An encoded `Answer`, by the question's position.
    Answer(u32),
}

#[derive(Default)]
pub struct Effects {
    pub changes: Changes,
    pub events: Vec<Event>,
}

/// What must be written to disk, all or nothing. `None` deletes.
#[derive(Default)]
pub struct Changes {
    /// The log time before the first of them. A task that was created later is not on disk yet.
    pub since: Option<LogTime>,
    pub live: QuickMap<TaskId, Option<Arc<Task>>>,
    pub ended: QuickMap<TaskId, Option<Arc<Task>>>,
    pub payloads: QuickMap<(TaskId, Payload), Option<Bytes>>,
    pub keys: HashMap<Bytes, Option<TaskId>>,
    /// Ended tasks by when they next need a sweep. `true` adds, `false` deletes; the order matters.
    pub retirements: Vec<(LogTime, TaskId, bool)>,
    /// Tasks by who may list them, likewise.
    pub scopes: Vec<(Bytes, TaskId, bool)>,
    /// Ended tasks by their end, tenant and tool, likewise.
    pub groups: Vec<(Arc<Task>, bool)>,
    pub workers: QuickMap<WorkerId, Option<storage::Worker>>,
    pub catalog: QuickMap<ListingKey, Option<Arc<CatalogEntry>>>,
    pub tenants: QuickMap<TenantId, Option<storage::Tenant>>,
    pub api_keys: QuickMap<String, storage::ApiKey>,
    /// By tenant: the bytes of its ended tasks. Zero deletes.
    pub ended_bytes: QuickMap<TenantId, u64>,
    pub globals: Option<storage::Globals>,
    /// The state is to be hashed as these changes leave it, so no later entry may join them.
    pub verify: bool,
}

/// A hint that something is worth reading again. The state is the truth.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    Created,
    /// With the milliseconds since its creation.
    Ended(End, u64),
    Retried,
    TimedOut,
    Expired,
    Task(TaskId),
    /// The worker may be owed an assignment, an answer or a stop for this task.
    Attempt(WorkerId, TaskId),
    Worker(WorkerId),
    /// A list has changed for these tenants.
    Catalog(Audience, listing::Kind),
}
