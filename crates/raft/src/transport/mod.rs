//! Connections between nodes: dialling ([`peers`]), authentication ([`auth`]) and the transfer of a snapshot's files
//! ([`snapshot_stream`]). This layer knows addresses and ids, and nothing of Raft.

pub(crate) mod auth;
pub(crate) mod peers;
pub(crate) mod snapshot_stream;
