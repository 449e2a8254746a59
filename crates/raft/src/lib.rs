//! Replication. This is the only crate that names openraft.
//!
//! A process opens one [`Node`], which joins a cluster and starts a [`Group`]. The rest of Taskraft takes the parts of
//! that group that it needs, such as the [`Proposer`] for writes and the [`ReadBarrier`] for reads. It takes part in
//! replication through a [`Planner`] and an [`Observer`].
//!
//! Each layer imports only those above it in this table:
//!
//! | Layer | Job |
//! |---|---|
//! | `transport/` | Connections between nodes, and their authentication |
//! | `node/` | What a process has once: identity, disk, clock and supervisor; bootstrap and joining |
//! | `adapter/` | openraft's log, state machine and network |
//! | `group/` | The parts of one Raft group |
//! | `peer_service`, `group_wiring`, `node_wiring` | Route peers' calls to the parts, and build the parts |
//!
//! A write goes from `group/proposer` to `group/forwarder` (one message to the leader for many commands), then to
//! `group/sequencer` (one entry for many commands), `adapter/log_writer` (one fsync for many entries) and
//! `adapter/state_machine`.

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
