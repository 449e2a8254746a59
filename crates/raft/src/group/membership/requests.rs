//! Any node's side of a change: it asks whoever leads, until the change is made or refused.

use std::sync::Arc;
use std::time::Duration;

use taskraft_core::NodeId;
use taskraft_proto::peer::change_request::Kind;
use taskraft_proto::peer::{ChangeRequest, DismissRequest};
use tonic::{Code, Status};

use super::dismissal::{DRAIN_TIMEOUT, Dismissal};
use super::leader::{ANY_VOTER, MembershipLeader, STEP_TIMEOUT};
use crate::group::leadership::LeaderWatch;
use crate::group::members::Members;
use crate::group::read_barrier::ReadBarrier;
use crate::group::readiness::Readiness;
use crate::group::status::StatusMonitor;
use crate::transport::peers::Lane;

const CHANGE_TIMEOUT: Duration = Duration::from_secs(20);
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(2);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);

#[derive(Debug, thiserror::Error)]
pub enum ChangeError {
    #[error("{0}")]
    Refused(String),
    #[error("no leader with a quorum answered within {CHANGE_TIMEOUT:?}, so the change may or may not be made")]
    Unavailable,
}

/// Removes members and moves the leadership, from any node.
#[derive(Clone)]
pub struct MembershipChanges(Arc<Requester>);

pub(crate) struct Requester {
    pub(crate) members: Members,
    pub(crate) leader: LeaderWatch,
    pub(crate) barrier: ReadBarrier,
    pub(crate) readiness: Readiness,
    pub(crate) monitor: StatusMonitor,
    pub(crate) dismissal: Dismissal,
    /// Takes this node's own requests while it leads.
    pub(crate) local_leader: Arc<MembershipLeader>,
}

impl MembershipChanges {
    pub(crate) fn new(requester: Requester) -> Self {
        Self(Arc::new(requester))
    }

    /// Lets the member drain, if it can be reached, and then removes it.
    pub async fn remove_member(&self, id: NodeId) -> Result<(), ChangeError> {
        self.0.request(Kind::MayRemove(id.0)).await?;
        self.0.drain_member(id).await;
        self.0.request(Kind::Remove(id.0)).await
    }

    /// Waits until this node is about to be removed. The removal goes on when the guard is dropped.
    pub async fn dismissed(&self) -> impl Send + use<> {
        self.0.dismissal.requested().await
    }

    /// Moves the leadership to `id`, or with `None`, to any other voter.
    pub async fn transfer_leader(&self, id: Option<NodeId>) -> Result<(), ChangeError> {
        self.0.request(Kind::Lead(id.map_or(ANY_VOTER, |id| id.0))).await
    }

    /// Tells the others not to count on this node. If it leads and another voter is ready, that voter takes over.
    pub async fn stand_down(&self) {
        self.0.readiness.mark_leaving();
        if self.0.leader.is_this_node()
            && let Err(why) = self.0.local_leader.transfer_leadership(None).await
        {
            tracing::debug!("kept the lead: {}", why.message());
        }
    }
}

impl Requester {
    /// The removal goes on whether or not the member drains, so a failure is ignored.
    async fn drain_member(&self, id: NodeId) {
        if id == self.members.own_id() {
            return self.dismissal.drain().await;
        }
        let is_ready = self.monitor.status().await.members.iter().any(|member| member.id == id && member.is_ready());
        if is_ready && let Ok(mut client) = self.members.client(id, Lane::Control) {
            let _ = tokio::time::timeout(DRAIN_TIMEOUT, client.dismiss(DismissRequest {})).await;
        }
    }

    async fn request(&self, kind: Kind) -> Result<(), ChangeError> {
        let answered = tokio::time::timeout(CHANGE_TIMEOUT, self.ask_until_answered(kind)).await;
        answered.unwrap_or(Err(ChangeError::Unavailable))
    }

    async fn ask_until_answered(&self, kind: Kind) -> Result<(), ChangeError> {
        loop {
            let leader = self.leader.wait().await;
            match tokio::time::timeout(2 * STEP_TIMEOUT, self.ask(leader, kind.clone())).await {
                Ok(Ok(())) => {
                    // The caller goes on to look at the members, and should see its change. The change is made even
                    // if this node fails to catch up.
                    let _ = self.barrier.pass(CATCH_UP_TIMEOUT).await;
                    return Ok(());
                }
                Ok(Err(status)) if status.code() == Code::FailedPrecondition => {
                    return Err(ChangeError::Refused(status.message().to_owned()));
                }
                _ => tokio::time::sleep(PAUSE_AFTER_FAILURE).await,
            }
        }
    }

    async fn ask(&self, leader: NodeId, kind: Kind) -> Result<(), Status> {
        if leader == self.members.own_id() {
            self.local_leader.change(kind).await?;
        } else {
            self.members.client(leader, Lane::Control)?.change(ChangeRequest { kind: Some(kind) }).await?;
        }
        Ok(())
    }
}
