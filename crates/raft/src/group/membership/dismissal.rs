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

#[cfg(test)]
mod tests {
    use tokio::time::{Instant, sleep};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_removal_waits_until_the_node_has_drained() {
        let dismissal = Dismissal::default();
        let node = dismissal.clone();
        tokio::spawn(async move {
            let _draining = node.requested().await;
            sleep(Duration::from_secs(3)).await;
        });
        let started = Instant::now();
        dismissal.drain().await;
        assert_eq!(started.elapsed().as_secs(), 3);
    }

    #[tokio::test(start_paused = true)]
    async fn a_removal_goes_on_after_the_timeout_if_the_node_never_drains() {
        let started = Instant::now();
        Dismissal::default().drain().await;
        assert_eq!(started.elapsed().as_secs(), DRAIN_TIMEOUT.as_secs());
    }
}
