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

#[cfg(test)]
mod tests {
    use taskraft_proto::peer::Greeting;
    use taskraft_proto::storage::{Applied, LogId};
    use tonic::Code;

    use super::*;

    fn ready_at(id: u64, index: u64) -> MemberStatus {
        let applied = Applied { last: Some(LogId { term: 1, leader: 1, index }), ..Applied::default() };
        MemberStatus::answering(id, Greeting { ready: true, applied: Some(applied), ..Greeting::default() })
    }

    fn ready(id: u64) -> MemberStatus {
        ready_at(id, 0)
    }

    fn refusal<T: std::fmt::Debug>(result: Result<T, Status>) -> String {
        let status = result.unwrap_err();
        assert_eq!(status.code(), Code::FailedPrecondition);
        status.message().to_owned()
    }

    #[test]
    fn with_one_of_three_voters_down_only_that_one_may_be_removed() {
        let members = [ready(1), ready(2), MemberStatus::silent(3)];
        assert!(check_quorum(&[1, 2].into(), &members, None).is_ok());
        assert_eq!(
            refusal(check_quorum(&[1, 3].into(), &members, None)),
            "that would lose the quorum: 2 voters need 2, and only 1 would be ready. Bring back or remove node-3 first"
        );
    }

    #[test]
    fn the_only_voter_may_not_be_removed() {
        assert_eq!(refusal(check_quorum(&BTreeSet::new(), &[ready(1)], None)), "it is the cluster's only voter");
    }

    #[test]
    fn the_learner_that_is_being_promoted_counts_as_ready() {
        let members = [ready(1), MemberStatus { voter: false, ..MemberStatus::answering(2, Greeting::default()) }];
        assert!(check_quorum(&[1, 2].into(), &members, Some(NodeId(2))).is_ok());
        assert!(check_quorum(&[1, 2].into(), &members, None).is_err());
    }

    #[test]
    fn a_joiner_replaces_the_other_members_at_its_address() {
        let learner = |id| MemberStatus { address: "node-2".to_owned(), voter: false, ..MemberStatus::silent(id) };
        let members = [ready(1), MemberStatus::silent(2), learner(8), learner(9)];
        let joiner = Member { id: 9, address: "node-2".to_owned() };
        assert_eq!(replaced_by(&joiner, &members), Replaced { voters: [2].into(), learners: [8].into() });
    }

    #[test]
    fn the_next_leader_is_the_wanted_voter_or_the_one_that_has_applied_most() {
        let members = [ready_at(1, 30), ready_at(2, 20), ready_at(3, 10)];
        assert_eq!(pick_next_leader(NodeId(1), None, &members).unwrap(), NodeId(2));
        assert_eq!(pick_next_leader(NodeId(1), Some(NodeId(3)), &members).unwrap(), NodeId(3));
    }

    #[test]
    fn the_leadership_never_goes_to_a_voter_that_is_not_ready() {
        let members = [ready(1), MemberStatus::silent(2)];
        assert_eq!(refusal(pick_next_leader(NodeId(1), None, &members)), "no other voter is ready");
        assert_eq!(refusal(pick_next_leader(NodeId(1), Some(NodeId(2)), &members)), "it is not a voter that is ready");
    }
}
