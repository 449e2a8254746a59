//! How far this node has applied the log.

use tokio::sync::watch;

use crate::adapter::types::LogId;

/// Watches the last entry whose changes can be read from this node's replica.
#[derive(Clone)]
pub(crate) struct AppliedWatch(watch::Receiver<Option<LogId>>);

impl AppliedWatch {
    pub(crate) fn new(last_applied: watch::Receiver<Option<LogId>>) -> Self {
        Self(last_applied)
    }

    pub(crate) fn index(&self) -> u64 {
        self.0.borrow().map_or(0, |id| id.index)
    }

    /// Waits until `entry` has been applied. If the state machine stops first, it waits for ever.
    ///
    /// It compares whole log ids, because an entry of a deposed leader could reach the index alone.
    pub(crate) async fn wait_for(&self, entry: LogId) {
        if self.0.clone().wait_for(|applied| *applied >= Some(entry)).await.is_err() {
            std::future::pending().await
        }
    }
}
