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
mod node_wiring;
mod peer_service;
mod tick;
mod transport;

pub use group::leadership::Leadership;
pub use group::members::{Ids, Members};
pub use group::membership::requests::{ChangeError, MembershipChanges};
pub use group::proposer::{Committed, Proposer, Unavailable};
pub use group::read_barrier::ReadBarrier;
pub use group::readiness::Readiness;
pub use group::sequencer::Sequencer;
pub use group::status::{Status, StatusMonitor};
pub use group_wiring::Group;
pub use hooks::{Observer, Planner};
pub use node::clock::{LogClock, wall_time};
pub use node::error::StartError;
pub use node::peer_status::MemberStatus;
pub use node::settings::Settings;
pub use node::supervisor::{LoopFailure, Supervisor};
pub use node_wiring::Node;
pub use tick::next_tick;
pub use transport::auth::PeerAuth;
pub use transport::peers::{Lane, PeerChannel};
