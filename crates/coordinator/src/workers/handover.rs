//! At shutdown: sends this node's workers to other nodes.

use std::sync::Arc;
use std::time::Duration;

use taskraft_core::NodeId;
use taskraft_raft::Readiness;
use tokio_util::sync::CancellationToken;

use super::registry::SessionRegistry;
use super::session::CLOSING_STEP;
use crate::log::StateReader;

const POLL_INTERVAL: Duration = Duration::from_millis(10);
const DETACH_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Handover {
    pub(crate) node: NodeId,
    pub(crate) state: StateReader,
    pub(crate) readiness: Readiness,
    pub(crate) sessions: Arc<SessionRegistry>,
    /// Tells every session to close.
    pub(crate) closing: CancellationToken,
}

async fn wait_until(condition: impl Fn() -> bool) {
    while !condition() {
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

impl Handover {
    /// Closes each session once its direct calls have ended. A worker that loses its stream dials another node.
    pub async fn run(&self) {
        self.closing.cancel();
        let handed_over = async {
            wait_until(|| self.sessions.is_empty()).await;
            // Until the log shows that the workers have gone, other nodes pass direct calls to this one.
            let detached = wait_until(|| !self.readiness.is_ready() || !self.log_shows_workers_here());
            let _ = tokio::time::timeout(DETACH_TIMEOUT, detached).await;
        };
        let _ = tokio::time::timeout(3 * CLOSING_STEP, handed_over).await;
    }

    fn log_shows_workers_here(&self) -> bool {
        self.state.read(|state| state.workers().any(|worker| worker.attached && worker.node == self.node))
    }
}
