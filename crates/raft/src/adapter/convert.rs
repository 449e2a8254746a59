//! Converts openraft's types to and from our protobuf. Disks and peers see only the protobuf, so a new openraft
//! changes no stored or sent byte.

use std::collections::BTreeMap;

use openraft::impls::leader_id_adv::LeaderId;
use openraft::raft::{AppendEntriesRequest, StreamAppendError, StreamAppendResult, VoteRequest};
use openraft::{BasicNode, EntryPayload, SnapshotMeta};
use taskraft_proto::peer::{self, append_response};
use taskraft_proto::storage::{self, entry, membership::Voters};

use super::types::{EncodedBatch, Entry, LogId, Membership, Snapshot, SnapshotData, StoredMembership, Types, Vote};

pub(crate) fn log_id_to_proto(id: LogId) -> storage::LogId {
    storage::LogId { term: id.leader_id.term, leader: id.leader_id.node_id, index: id.index }
}

pub(crate) fn log_id_from_proto(id: storage::LogId) -> LogId {
    LogId::new(LeaderId { term: id.term, node_id: id.leader }, id.index)
}

pub(crate) fn vote_to_proto(vote: Vote) -> storage::Vote {
    storage::Vote { term: vote.leader_id.term, leader: vote.leader_id.node_id, committed: vote.committed }
}

pub(crate) fn vote_from_proto(vote: Option<storage::Vote>) -> Vote {
    let vote = vote.unwrap_or_default();
    Vote { leader_id: LeaderId { term: vote.term, node_id: vote.leader }, committed: vote.committed }
}

fn membership_to_proto(membership: &Membership) -> storage::Membership {
    let configs = membership.get_joint_config().iter().map(|ids| Voters { ids: ids.iter().copied().collect() });
    let members = membership.nodes().map(|(id, node)| storage::Member { id: *id, address: node.addr.clone() });
    storage::Membership { configs: configs.collect(), members: members.collect() }
}

pub(crate) fn nodes_from_proto(members: &[storage::Member]) -> BTreeMap<u64, BasicNode> {
    members.iter().map(|member| (member.id, BasicNode::new(&member.address))).collect()
}

fn membership_from_proto(membership: &storage::Membership) -> Membership {
    let configs: Vec<_> = membership.configs.iter().map(|voters| voters.ids.iter().copied().collect()).collect();
    // Only the membership of an empty state has no configuration, and it is the default.
    Membership::new(configs, nodes_from_proto(&membership.members)).unwrap_or_default()
}

pub(crate) fn entry_to_proto(entry: Entry) -> storage::Entry {
    let payload = match entry.payload {
        EntryPayload::Blank => None,
        EntryPayload::Normal(batch) => Some(entry::Payload::Batch(batch.0)),
        EntryPayload::Membership(membership) => Some(entry::Payload::Membership(membership_to_proto(&membership))),
    };
    storage::Entry { id: Some(log_id_to_proto(entry.log_id)), payload }
}

pub(crate) fn entry_from_proto(entry: storage::Entry) -> Entry {
    let payload = match entry.payload {
        None => EntryPayload::Blank,
        Some(entry::Payload::Batch(batch)) => EntryPayload::Normal(EncodedBatch(batch)),
        Some(entry::Payload::Membership(membership)) => EntryPayload::Membership(membership_from_proto(&membership)),
    };
    Entry { log_id: log_id_from_proto(entry.id.unwrap_or_default()), payload }
}

pub(crate) fn applied_from_proto(applied: &storage::Applied) -> (Option<LogId>, StoredMembership) {
    let membership = applied.membership.as_ref().map(membership_from_proto).unwrap_or_default();
    (
        applied.last.map(log_id_from_proto),
        StoredMembership::new(applied.membership_id.map(log_id_from_proto), membership),
    )
}

pub(crate) fn snapshot_with_meta(snapshot: SnapshotData) -> Snapshot {
    let (last_log_id, last_membership) = applied_from_proto(snapshot.applied());
    Snapshot { meta: SnapshotMeta { last_log_id, last_membership }, snapshot }
}

/// The caller sets `acknowledged` on the first request of a stream.
pub(crate) fn append_request_to_proto(request: AppendEntriesRequest<Types>) -> peer::AppendRequest {
    peer::AppendRequest {
        vote: Some(vote_to_proto(request.vote)),
        previous: request.prev_log_id.map(log_id_to_proto),
        entries: request.entries.into_iter().map(entry_to_proto).collect(),
        committed: request.leader_commit.map(log_id_to_proto),
        acknowledged: 0,
    }
}

pub(crate) fn append_request_from_proto(request: peer::AppendRequest) -> AppendEntriesRequest<Types> {
    AppendEntriesRequest {
        vote: vote_from_proto(request.vote),
        prev_log_id: request.previous.map(log_id_from_proto),
        entries: request.entries.into_iter().map(entry_from_proto).collect(),
        leader_commit: request.committed.map(log_id_from_proto),
    }
}

pub(crate) fn append_response_to_proto(result: StreamAppendResult<Types>) -> peer::AppendResponse {
    let result = match result {
        Ok(matched) => matched.map(|id| append_response::Result::Matched(log_id_to_proto(id))),
        Err(StreamAppendError::Conflict(id)) => Some(append_response::Result::Conflict(log_id_to_proto(id))),
        Err(StreamAppendError::HigherVote(vote)) => Some(append_response::Result::HigherVote(vote_to_proto(vote))),
    };
    peer::AppendResponse { result }
}

pub(crate) fn append_response_from_proto(response: peer::AppendResponse) -> StreamAppendResult<Types> {
    match response.result {
        None => Ok(None),
        Some(append_response::Result::Matched(id)) => Ok(Some(log_id_from_proto(id))),
        Some(append_response::Result::Conflict(id)) => Err(StreamAppendError::Conflict(log_id_from_proto(id))),
        Some(append_response::Result::HigherVote(vote)) => {
            Err(StreamAppendError::HigherVote(vote_from_proto(Some(vote))))
        }
    }
}

pub(crate) fn vote_request_to_proto(request: VoteRequest<Types>) -> peer::VoteRequest {
    peer::VoteRequest {
        vote: Some(vote_to_proto(request.vote)),
        last: request.last_log_id.map(log_id_to_proto),
        pre_vote: false,
        leadership_transfer: request.leadership_transfer,
    }
}

pub(crate) fn vote_request_from_proto(request: &peer::VoteRequest) -> VoteRequest<Types> {
    VoteRequest {
        vote: vote_from_proto(request.vote),
        last_log_id: request.last.map(log_id_from_proto),
        leadership_transfer: request.leadership_transfer,
    }
}
