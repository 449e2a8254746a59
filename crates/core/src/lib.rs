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
//! catalog, tenants    what workers offer; tenants, their keys and their usage
//! ids, format
//! time
//! ```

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
pub use rules::{ApplyError, MAX_INPUT_BYTES, MAX_QUESTIONS};
pub use state::{State, TaskCounts};
pub use task::{Clock, End, Phase, Question, Task, TaskSpec};
pub use tenants::{Tenancy, Usage};
pub use time::LogTime;
pub use workers::Worker;

/// A map with a fast hash, for the maps that every task passes through. It does not resist collisions that are made on
/// purpose, so use it only for keys that clients cannot choose.
pub type FastMap<K, V> = std::collections::HashMap<K, V, foldhash::fast::RandomState>;
