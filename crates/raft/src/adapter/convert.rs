//! openraft's types to and from our protobuf, which is all that disks and peers ever see.

use openraft::impls::leader_id_adv::LeaderId;
use openraft::{BasicNode, EntryPayload, SnapshotMeta};
use taskraft_proto::storage::{self, entry, membership::Voters};

use crate::adapter::types::{EncodedBatch, Entry, LogId, Membership, Snapshot, SnapshotData, StoredMembership, Vote};

pub(crate) fn log_id_out(id: LogId) -> storage::LogId {
    storage::LogId { term: id.leader_id.term, leader: id.leader_id.node_id, index: id.index }
}

pub(crate) fn log_id_in(id: storage::LogId) -> LogId {
    LogId::new(LeaderId { term: id.term, node_id: id.leader }, id.index)
}

pub(crate) fn vote_out(vote: Vote) -> storage::Vote {
    storage::Vote { term: vote.leader_id.term, leader: vote.leader_id.node_id, committed: vote.committed }
}

pub(crate) fn vote_in(vote: Option<storage::Vote>) -> Vote {
    let vote = vote.unwrap_or_default();
    Vote { leader_id: LeaderId { term: vote.term, node_id: vote.leader }, committed: vote.committed }
}

fn membership_out(membership: &Membership) -> storage::Membership {
    let configs = membership.get_joint_config().iter().map(|ids| Voters { ids: ids.iter().copied().collect() });
    let members = membership.nodes().map(|(id, node)| storage::Member { id: *id, address: node.addr.clone() });
    storage::Membership { configs: configs.collect(), members: members.collect() }
}

pub(crate) fn nodes_in(members: &[storage::Member]) -> std::collections::BTreeMap<u64, BasicNode> {
    members.iter().map(|member| (member.id, BasicNode::new(&member.address))).collect()
}

fn membership_in(membership: &storage::Membership) -> Membership {
    let configs: Vec<_> = membership.configs.iter().map(|voters| voters.ids.iter().copied().collect()).collect();
    // Only the membership of an empty state has no configuration, and it is the default.
    Membership::new(configs, nodes_in(&membership.members)).unwrap_or_default()
}

pub(crate) fn entry_out(entry: Entry) -> storage::Entry {
    let payload = match entry.payload {
        EntryPayload::Blank => None,
        EntryPayload::Normal(batch) => Some(entry::Payload::Batch(batch.0)),
        EntryPayload::Membership(membership) => Some(entry::Payload::Membership(membership_out(&membership))),
    };
    storage::Entry { id: Some(log_id_out(entry.log_id)), payload }
}

pub(crate) fn entry_in(entry: storage::Entry) -> Entry {
    let payload = match entry.payload {
        None => EntryPayload::Blank,
        Some(entry::Payload::Batch(batch)) => EntryPayload::Normal(EncodedBatch(batch)),
        Some(entry::Payload::Membership(membership)) => EntryPayload::Membership(membership_in(&membership)),
    };
    Entry { log_id: log_id_in(entry.id.unwrap_or_default()), payload }
}

pub(crate) fn applied_in(applied: &storage::Applied) -> (Option<LogId>, StoredMembership) {
    let membership = applied.membership.as_ref().map(membership_in).unwrap_or_default();
    (applied.last.map(log_id_in), StoredMembership::new(applied.membership_id.map(log_id_in), membership))
}

pub(crate) fn snapshot_in(snapshot: SnapshotData) -> Snapshot {
    let (last_log_id, last_membership) = applied_in(snapshot.applied());
    Snapshot { meta: SnapshotMeta { last_log_id, last_membership }, snapshot }
}
