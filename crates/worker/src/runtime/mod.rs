//! The connection to the cluster, and the running of handlers.

pub(crate) mod attempt;
pub(crate) mod connection;
pub(crate) mod direct;
pub(crate) mod handler;
pub(crate) mod link;
