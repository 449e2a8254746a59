//! Replication. This is the only crate that names openraft; the rest of Taskraft sees one [`Group`].
//!
//! A write goes `Group::propose` → `forwarder` (batches to the leader) → `sequencer` (one stamped entry
//! for many commands) → `log_store` (one fsync for many entries) → `state_machine`.
//! A linearizable read waits in `read_barrier`. `window` paces what is in flight.

mod belonging;
mod clock;
mod compaction;
mod convert;
mod forwarder;
mod founding;
mod greetings;
mod group;
mod hooks;
mod log_store;
mod membership;
mod network;
mod peers;
mod read_barrier;
mod sequencer;
mod service;
mod snapshot_stream;
mod state_machine;
mod succession;
mod supervisor;
mod tick;
mod types;
mod upkeep;
mod window;

pub use clock::wall_time;
pub use founding::{Node, Settings, StartError};
pub use greetings::{MemberStatus, Status};
pub use group::{Committed, Group, Unavailable};
pub use hooks::{Observer, Planner};
pub use membership::ChangeError;
pub use peers::{Lane, PeerAuth, PeerChannel};
pub use supervisor::{LoopFailure, Supervisor};
pub use tick::next_tick;
