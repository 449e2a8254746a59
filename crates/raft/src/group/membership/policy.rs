//! The leader's decisions about a change, as plain functions. Each error is a refusal.

use std::collections::BTreeSet;

use taskraft_core::NodeId;
use taskraft_proto::storage::Member;
use tonic::Status;

use crate::node::peer_status::MemberStatus;

/// Refuses a set of voters of which too few are ready for a quorum. A learner never reports that it is ready, so the
/// one that is being `promoted` counts as ready.
pub(super) fn check_quorum(
    voters: &BTreeSet<u64>,
    members: &[MemberStatus],
    promoted: Option<NodeId>,
) -> Result<(), Status> {
    if voters.is_empty() {
        return Err(Status::failed_precondition("it is the cluster's only voter"));
    }
    let unready: Vec<_> = members
        .iter()
        .filter(|member| voters.contains(&member.id.0) && !member.is_ready() && Some(member.id) != promoted)
        .map(|member| member.address.as_str())
        .collect();
    let ready = voters.len() - unready.len();
    let needed = voters.len() / 2 + 1;
    if ready < needed {
        return Err(Status::failed_precondition(format!(
            "that would lose the quorum: {} voters need {needed}, and only {ready} would be ready. \
             Bring back or remove {} first",
            voters.len(),
            unready.join(" and ")
        )));
    }
    Ok(())
}

/// The members that a joining node replaces, because it has taken over their address.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Replaced {
    pub(super) voters: BTreeSet<u64>,
    pub(super) learners: BTreeSet<u64>,
}

pub(super) fn replaced_by(joiner: &Member, members: &[MemberStatus]) -> Replaced {
    let mut replaced = Replaced::default();
    for old in members.iter().filter(|old| old.address == joiner.address && old.id.0 != joiner.id) {
        let ids = if old.voter { &mut replaced.voters } else { &mut replaced.learners };
        ids.insert(old.id.0);
    }
    replaced
}

/// Picks the `wanted` member, or with `None`, the one that has applied the most. It must be ready, and not the leader.
pub(super) fn pick_next_leader(
    leader: NodeId,
    wanted: Option<NodeId>,
    members: &[MemberStatus],
) -> Result<NodeId, Status> {
    let best = members
        .iter()
        .filter(|member| member.is_ready() && member.id != leader && wanted.is_none_or(|wanted| wanted == member.id))
        .max_by_key(|member| member.applied_index());
    match (best, wanted) {
        (Some(member), _) => Ok(member.id),
        (None, None) => Err(Status::failed_precondition("no other voter is ready")),
        (None, Some(_)) => Err(Status::failed_precondition("it is not a voter that is ready")),
    }
}
