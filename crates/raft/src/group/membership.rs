//! Changes of the membership and of the leader. Any node asks; the leader checks each, and makes one at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering;
use std::time::Duration;

use openraft::{BasicNode, ChangeMembers};
use taskraft_core::NodeId;
use taskraft_proto::peer::change_request::{Join, Kind};
use taskraft_proto::peer::{ChangeRequest, DismissRequest};
use tokio_util::sync::CancellationToken;
use tonic::{Code, Status};

use crate::transport::peers::raft_client;
use crate::{Group, Lane, MemberStatus};

const CHANGE_TIMEOUT: Duration = Duration::from_secs(20);
const STEP_TIMEOUT: Duration = Duration::from_secs(5);
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(2);
const DRAIN_TIMEOUT: Duration = Duration::from_secs(45);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);

#[derive(Debug, thiserror::Error)]
pub enum ChangeError {
    #[error("{0}")]
    Refused(String),
    #[error("no leader with a quorum answered within {CHANGE_TIMEOUT:?}, so the change may or may not be made")]
    Unavailable,
}

/// A removed node gets no more of the log, and so could finish no request. It therefore drains first.
#[derive(Default)]
pub(crate) struct Dismissal {
    asked: CancellationToken,
    drained: CancellationToken,
}

impl Dismissal {
    pub(crate) async fn drain(&self) {
        self.asked.cancel();
        let _ = tokio::time::timeout(DRAIN_TIMEOUT, self.drained.cancelled()).await;
    }
}

fn again(why: impl ToString) -> Status {
    Status::unavailable(why.to_string())
}

/// Refuses voters of which too few are ready, besides one that is `joining`.
fn check_quorum(voters: &BTreeSet<u64>, members: &[MemberStatus], joining: Option<u64>) -> Result<(), Status> {
    let is_away =
        |member: &&MemberStatus| voters.contains(&member.id.0) && !member.is_ready() && Some(member.id.0) != joining;
    let away: Vec<_> = members.iter().filter(is_away).map(|member| member.address.as_str()).collect();
    let (ready, needed) = (voters.len() - away.len(), voters.len() / 2 + 1);
    if voters.is_empty() {
        return Err(Status::failed_precondition("it is the cluster's only voter"));
    }
    if ready < needed {
        return Err(Status::failed_precondition(format!(
            "that would lose the quorum: {} voters need {needed}, and only {ready} would be ready. \
             Bring back or remove {} first",
            voters.len(),
            away.join(" and ")
        )));
    }
    Ok(())
}

impl Group {
    pub async fn remove_member(&self, id: NodeId) -> Result<(), ChangeError> {
        self.ask_leader(Kind::MayRemove(id.0)).await?;
        if id == self.id() {
            self.dismissal.drain().await;
        } else if self.status().await.members.iter().any(|member| member.id == id && member.is_ready())
            && let Ok(channel) = self.channel(id, Lane::Control)
        {
            let _ = tokio::time::timeout(DRAIN_TIMEOUT, raft_client(channel).dismiss(DismissRequest {})).await;
        }
        self.ask_leader(Kind::Remove(id.0)).await
    }

    /// Waits until this node is about to be removed. The removal goes on when the guard is dropped.
    pub async fn dismissed(&self) -> impl Send + use<> {
        self.dismissal.asked.cancelled().await;
        self.dismissal.drained.clone().drop_guard()
    }

    /// To `id`, or to any other voter.
    pub async fn transfer_leader(&self, id: Option<NodeId>) -> Result<(), ChangeError> {
        self.ask_leader(Kind::Lead(id.map_or(0, |id| id.0))).await
    }

    /// Tells the others not to count on this node, and gives up the lead if it has it and another can take it.
    pub async fn stand_down(&self) {
        self.is_leaving.store(true, Ordering::Relaxed);
        if self.leader() == Some(self.id())
            && let Err(why) = self.hand_lead_to(0, &self.status().await.members).await
        {
            tracing::debug!("kept the lead: {}", why.message());
        }
    }

    async fn ask_leader(&self, kind: Kind) -> Result<(), ChangeError> {
        let ask = async {
            loop {
                let leader = self.await_leader().await;
                let asked = async {
                    if leader == self.id() {
                        return self.change_as_leader(kind.clone()).await.map(drop);
                    }
                    let request = ChangeRequest { kind: Some(kind.clone()) };
                    raft_client(self.channel(leader, Lane::Control)?).change(request).await.map(drop)
                };
                match tokio::time::timeout(2 * STEP_TIMEOUT, asked).await {
                    // The caller goes on to look at the members, and should see its change.
                    Ok(Ok(())) => break self.read_barrier(TRANSFER_TIMEOUT).await.or(Ok(())),
                    Ok(Err(status)) if status.code() == Code::FailedPrecondition => {
                        break Err(ChangeError::Refused(status.message().to_owned()));
                    }
                    _ => tokio::time::sleep(PAUSE_AFTER_FAILURE).await,
                }
            }
        };
        tokio::time::timeout(CHANGE_TIMEOUT, ask).await.unwrap_or(Err(ChangeError::Unavailable))
    }

    /// Gives the index of a committed membership that shows the change.
    pub(crate) async fn change_as_leader(&self, kind: Kind) -> Result<u64, Status> {
        let _changing = tokio::time::timeout(STEP_TIMEOUT, self.changing.lock()).await.map_err(again)?;
        self.read_barrier(STEP_TIMEOUT).await.map_err(again)?;
        let (stored, applied) = (self.membership(), self.replica().applied().membership_id.map(|id| id.index));
        let is_settled =
            stored.log_id().map(|id| id.index) == applied && stored.membership().get_joint_config().len() == 1;
        if self.leading_term().is_none() || !is_settled {
            return Err(again("this node does not lead, or another change is under way"));
        }
        match kind {
            Kind::Join(join) => self.admit(join).await?,
            Kind::Remove(id) => self.remove(id).await?,
            Kind::MayRemove(id) => drop(self.voters_without(id, &self.status().await.members)?),
            Kind::Lead(id) if id == self.id().0 => {}
            Kind::Lead(id) => self.hand_lead_to(id, &self.status().await.members).await?,
        }
        Ok(self.replica().applied().membership_id.unwrap_or_default().index)
    }

    pub(crate) async fn commit_members(&self, change: ChangeMembers<u64, BasicNode>) -> Result<(), Status> {
        let changed = self.while_leader_is(self.id(), STEP_TIMEOUT, self.raft.change_membership(change, false)).await;
        changed.ok_or_else(|| again("the change was not committed in time"))?.map(drop).map_err(again)
    }

    async fn admit(&self, Join { member, was_admitted, is_caught_up }: Join) -> Result<(), Status> {
        let (new, members) = (member.unwrap_or_default(), self.members());
        let predecessors = |voter: bool| -> BTreeSet<u64> {
            let is_one = |old: &&MemberStatus| old.address == new.address && old.id.0 != new.id && old.voter == voter;
            members.iter().filter(is_one).map(|old| old.id.0).collect()
        };
        match members.iter().find(|member| member.id.0 == new.id) {
            None if was_admitted => Err(Status::failed_precondition("it has been removed")),
            None => {
                let greeting = self.peers.greet_member(new.id, &new.address).await.ok_or_else(|| {
                    Status::failed_precondition(format!(
                        "the leader cannot reach it at {}; check --advertise",
                        new.address
                    ))
                })?;
                let format = self.replica().read(|state| state.format());
                if greeting.format < format {
                    return Err(Status::failed_precondition(format!(
                        "the cluster has format {format}; upgrade this node"
                    )));
                }
                let learner = BTreeMap::from([(new.id, BasicNode::new(&new.address))]);
                let changes = vec![ChangeMembers::RemoveNodes(predecessors(false)), ChangeMembers::AddNodes(learner)];
                self.commit_members(ChangeMembers::Batch(changes)).await?;
                tracing::info!(node = %NodeId(new.id), address = new.address, "a node joined as a learner");
                Ok(())
            }
            Some(learner) if !learner.voter && is_caught_up => {
                let replaced = predecessors(true);
                let voters =
                    self.membership().voter_ids().filter(|id| !replaced.contains(id)).chain([new.id]).collect();
                check_quorum(&voters, &self.status().await.members, Some(new.id))?;
                self.commit_members(ChangeMembers::ReplaceAllVoters(voters)).await?;
                tracing::info!(node = %learner.id, address = new.address, replaced = replaced.len(), "a node became a voter");
                Ok(())
            }
            Some(_) => Ok(()),
        }
    }

    /// Refuses if they would have no quorum.
    fn voters_without(&self, id: u64, members: &[MemberStatus]) -> Result<BTreeSet<u64>, Status> {
        let voters = self.membership().voter_ids().filter(|voter| *voter != id).collect();
        check_quorum(&voters, members, None).map(|()| voters)
    }

    async fn remove(&self, id: u64) -> Result<(), Status> {
        let members = self.status().await.members;
        match members.iter().find(|member| member.id.0 == id) {
            None => Ok(()),
            Some(learner) if !learner.voter => self.commit_members(ChangeMembers::RemoveNodes([id].into())).await,
            Some(_) => {
                let voters = self.voters_without(id, &members)?;
                if id == self.id().0 {
                    self.hand_lead_to(0, &members).await?;
                    return Err(again("the next leader removes this one"));
                }
                self.commit_members(ChangeMembers::ReplaceAllVoters(voters)).await
            }
        }
    }

    async fn hand_lead_to(&self, wanted: u64, members: &[MemberStatus]) -> Result<(), Status> {
        let is_fit =
            |member: &&MemberStatus| member.is_ready() && member.id != self.id() && [0, member.id.0].contains(&wanted);
        let Some(heir) = members.iter().filter(is_fit).max_by_key(|member| member.applied_index()) else {
            let why = if wanted == 0 { "no other voter is ready" } else { "it is not a voter that is ready" };
            return Err(Status::failed_precondition(why));
        };
        self.raft.trigger().transfer_leader(heir.id.0).await.map_err(again)?;
        let handed = async {
            while self.leader() != Some(heir.id) {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        tokio::time::timeout(TRANSFER_TIMEOUT, handed).await.map_err(|_| again("the other node did not take the lead"))
    }
}
