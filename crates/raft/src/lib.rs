//! Replication. This is the only crate that names openraft; the rest of Taskraft sees one [`Group`].
//!
//! A write goes `Group::propose` → `forwarder` (batches to the leader) → `sequencer` (one stamped entry
//! for many commands) → `log_store` (one fsync for many entries) → `state_machine`.
//! A linearizable read waits in `read_barrier`.

mod clock;
mod compaction;
mod convert;
mod forwarder;
mod founding;
mod group;
mod hooks;
mod log_store;
mod network;
mod peers;
mod read_barrier;
mod sequencer;
mod service;
mod snapshot_stream;
mod state_machine;
mod types;

pub use founding::{Node, Settings, StartError};
pub use group::{Committed, Group, MemberStatus, Status, Unavailable};
pub use hooks::{Observer, Planner};
pub use peers::{Gate, Lane, PeerChannel};
