//! The rules of a task's life: state + command → changes + events.
//!
//! Nothing here reads a clock, draws a random number or does I/O, so every replica that applies the same
//! batches holds the same state. The leader decides what to propose; these rules only check that a
//! decision still holds. Live tasks are in [`State`]. Ended ones are on disk, behind [`Archive`].

mod catalog;
mod effects;
mod format;
mod ids;
mod queues;
mod rules;
mod state;
mod task;
mod tenants;
mod time;
mod workers;

pub use catalog::{Catalog, ListingKey};
pub use effects::{Archive, Changes, Effects, Event, IndexChange, Payload, Retirement, ScopeEntry};
pub use format::{FORMAT, format_of};
pub use ids::{AttemptId, Audience, ClusterId, Fence, NodeId, Owner, TaskId, TenantId, WorkerId};
pub use queues::{QueuePosition, Queues};
pub use rules::{Fault, MAX_INPUT_BYTES, MAX_QUESTIONS};
pub use state::{State, TaskCounts};
pub use task::{Clock, End, Phase, Question, Task, TaskSpec};
pub use tenants::{Tenancy, Usage};
pub use time::LogTime;
pub use workers::Worker;

/// For the maps that every task passes through. Clients choose none of their keys, so the hash may be a quick one.
pub type QuickMap<K, V> = std::collections::HashMap<K, V, foldhash::fast::RandomState>;
