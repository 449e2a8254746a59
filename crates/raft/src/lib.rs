//! Replication. This is the only crate that names openraft; the rest of Taskraft sees one [`Group`].
//!
//! A write goes `Group::propose` → `forwarder` (batches to the leader) → `sequencer` (one stamped entry
//! for many commands) → `log_store` (one fsync for many entries) → `state_machine`.
//! A linearizable read waits in `read_barrier`. `window` paces what is in flight.

mod adapter;
mod group;
mod group_wiring;
mod hooks;
mod node;
mod peer_service;
mod tick;
mod transport;

pub use group::membership::ChangeError;
pub use group_wiring::{Committed, Group, Unavailable};
pub use hooks::{Observer, Planner};
pub use node::bootstrap::{Node, Settings, StartError};
pub use node::clock::wall_time;
pub use node::peer_status::{MemberStatus, Status};
pub use node::supervisor::{LoopFailure, Supervisor};
pub use tick::next_tick;
pub use transport::peers::{Lane, PeerAuth, PeerChannel};
