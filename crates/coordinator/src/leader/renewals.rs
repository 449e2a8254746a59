//! Carries workers' lease renewals to the leader. They are not logged.

use std::collections::HashSet;
use std::time::Duration;

use parking_lot::Mutex;
use taskraft_core::WorkerId;
use taskraft_proto::worker::RenewRequest;
use taskraft_raft::{Lane, Leadership, Members};
use tonic::Status;

use crate::log::StateReader;
use crate::relay_client;

const RELAY_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) struct Renewals {
    state: StateReader,
    leadership: Leadership,
    members: Members,
    /// The workers that have renewed since the lease monitor last looked.
    renewed: Mutex<HashSet<WorkerId>>,
}

impl Renewals {
    pub(crate) fn new(state: StateReader, leadership: Leadership, members: Members) -> Self {
        Self { state, leadership, members, renewed: Mutex::default() }
    }

    /// Succeeds only once a leader with a quorum has the renewal, so that a worker on a cut-off node moves to another.
    pub(crate) async fn renew(&self, worker: WorkerId) -> Result<(), Status> {
        if self.record_if_leader(worker) {
            return Ok(());
        }
        let leader = self.leadership.leader().ok_or_else(|| Status::unavailable("the cluster has no leader"))?;
        let mut relay = relay_client::connect(&self.members, leader, Lane::Control)?;
        let renewed = tokio::time::timeout(RELAY_TIMEOUT, relay.renew(RenewRequest { worker_id: worker.0 })).await;
        renewed.map_err(|_| Status::unavailable("the leader does not answer"))??;
        Ok(())
    }

    /// Returns false unless this node leads a quorum.
    pub(crate) fn record_if_leader(&self, worker: WorkerId) -> bool {
        let leads = self.leadership.leading_term().is_some();
        if leads && self.state.read(|state| state.worker(worker).is_some()) {
            self.renewed.lock().insert(worker);
        }
        leads
    }

    pub(super) fn take(&self) -> HashSet<WorkerId> {
        std::mem::take(&mut self.renewed.lock())
    }
}
