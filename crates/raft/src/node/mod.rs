//! What a process has once, whether or not it belongs to a group: its identity, its disk, its clock and its loops.
//!
//! A data directory comes to belong to a cluster in [`bootstrap`], and its node to be a voter in [`join`].
//! [`foreign_cluster`] stops a node that has another cluster's directory. Nothing here names openraft or the group's
//! types: where a module needs facts about the group, its caller supplies them.

pub(crate) mod bootstrap;
pub(crate) mod clock;
pub(crate) mod disk;
pub(crate) mod error;
pub(crate) mod foreign_cluster;
pub(crate) mod identity;
pub(crate) mod join;
pub(crate) mod peer_list;
pub(crate) mod peer_status;
pub(crate) mod settings;
pub(crate) mod supervisor;
