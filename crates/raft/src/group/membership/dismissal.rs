//! Has a node drain before it is removed. A removed node gets no more of the log, so it could finish no request.

use std::time::Duration;

use tokio_util::sync::{CancellationToken, DropGuard};

pub(super) const DRAIN_TIMEOUT: Duration = Duration::from_secs(45);

#[derive(Clone, Default)]
pub(crate) struct Dismissal {
    requested: CancellationToken,
    drained: CancellationToken,
}

impl Dismissal {
    /// Asks this node to drain, and waits until it has, or until the timeout.
    pub(crate) async fn drain(&self) {
        self.requested.cancel();
        let _ = tokio::time::timeout(DRAIN_TIMEOUT, self.drained.cancelled()).await;
    }

    /// Waits until this node is asked to drain. Dropping the guard says that it has.
    pub(super) async fn requested(&self) -> DropGuard {
        self.requested.cancelled().await;
        self.drained.clone().drop_guard()
    }
}
