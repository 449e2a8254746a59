//! The rules of a task's life: state + command → changes + events.
//!
//! Nothing here reads a clock, draws a random number or does I/O, so every replica that applies the same entries holds
//! the same state. The leader decides what to propose; these rules only check that a decision still holds. Live tasks
//! are in [`State`]. Ended ones are on disk, behind [`Archive`]. Start reading at [`State::apply`].
//!
//! Each module imports only from those that are listed after it:
//!
//! ```text
//! rules               what each command does
//! state, effects      what the rules change, and what they give back to be written and announced
//! queues              the index of queued tasks
//! task, workers       a task and a worker, and their stored forms
//! homes               where callers have their state on a stateful server
//! worker_status       what a worker cannot take at the moment
//! pauses              the tools and servers that operators hold
//! catalog, tenants    what workers offer; tenants, their keys and their usage
//! feeds, metering     what outlives the tasks: events, the audit trail and hourly sums
//! bounds              what a command must be to enter the log
//! ids, format, reason
//! time
//! ```

mod bounds;
mod catalog;
mod effects;
mod feeds;
mod format;
mod homes;
mod ids;
mod metering;
mod pauses;
mod queues;
mod reason;
mod rules;
mod state;
mod task;
mod tenants;
mod time;
mod worker_status;
mod workers;

pub use bounds::{
    MAX_BLANKED_EVENTS, MAX_DELETED_TASKS, MAX_INPUT_BYTES, MAX_LISTINGS, MAX_QUESTIONS, MAX_STATUS_ITEMS,
    check_proposal,
};
pub use catalog::{Catalog, ListingKey};
pub use effects::{Archive, Changes, Effects, EndedEntry, Ending, Event, IndexChange, Payload, Retirement, ScopeEntry};
pub use feeds::Feeds;
pub use format::{FORMAT, SERVERS_FORMAT, format_of};
pub use homes::{Caller, Home, HomeKey, MAX_HOMES_PER_WORKER};
pub use ids::{
    AttemptId, Audience, ClusterId, Fence, NodeId, Owner, ServerName, TaskId, TaskRange, TenantId, WorkerId,
};
pub use metering::UsageKey;
pub use pauses::{PauseKey, Pauses, describe_pause};
pub use queues::{OwnerKey, OwnerRotation, Queue, QueueCursor, QueuePosition, Queues};
pub use reason::describe_reason;
pub use rules::ApplyError;
pub use state::{State, TaskCounts};
pub use task::{Clock, End, History, LINK_BYTES, Parent, Phase, Question, RareFields, Task, TaskSpec, children_scope};
pub use taskraft_proto::limits::MAX_KEY_BYTES;
pub use tenants::{OwnerUsage, Tenancy, Usage};
pub use time::LogTime;
pub use worker_status::WorkerStatus;
pub use workers::Worker;

/// A map with a fast hash, for the maps that every task passes through. It does not resist collisions that are made on
/// purpose, so use it only for keys that clients cannot choose.
pub type FastMap<K, V> = std::collections::HashMap<K, V, foldhash::fast::RandomState>;
