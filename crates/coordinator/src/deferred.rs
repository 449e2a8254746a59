//! A node's ports are open while it still waits for its cluster, so their services get their parts later.

use std::sync::Arc;

use tokio::sync::SetOnce;

use crate::error::Refusal;
use crate::log::QUORUM_TIMEOUT;

/// A value that is set once, when the node has joined its cluster.
pub(crate) struct Deferred<T>(Arc<SetOnce<T>>);

impl<T> Default for Deferred<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T> Clone for Deferred<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Deferred<T> {
    /// The first value stands.
    pub(crate) fn set(&self, value: T) {
        let _ = self.0.set(value);
    }

    pub(crate) fn get(&self) -> Option<&T> {
        self.0.get()
    }

    /// MCP clients give up on an error, so their requests wait for the value.
    pub(crate) async fn wait(&self) -> Result<&T, Refusal> {
        match self.get() {
            Some(value) => Ok(value),
            None => tokio::time::timeout(QUORUM_TIMEOUT, self.0.wait()).await.map_err(|_| Refusal::NoQuorum),
        }
    }

    /// gRPC callers try another node, so their calls fail at once.
    pub(crate) fn get_or_unavailable(&self) -> Result<&T, tonic::Status> {
        self.get().ok_or_else(|| tonic::Status::unavailable("this node is waiting for its peers to form a cluster"))
    }
}
