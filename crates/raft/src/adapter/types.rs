//! openraft's type parameters, and the settings that we run it with.

use std::fmt;

use bytes::Bytes;
use openraft::metrics::{RaftMetrics, RaftServerMetrics};
use openraft::{BasicNode, Config, SnapshotPolicy, alias};
use taskraft_proto::storage::Outcome;

/// A batch of commands, encoded once by the leader and shared from there on.
#[derive(Clone)]
pub(crate) struct EncodedBatch(pub(crate) Bytes);

// A task's arguments must not reach a log line, so `Display` and `Debug` give only the size.
impl fmt::Display for EncodedBatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.0.len())
    }
}

impl fmt::Debug for EncodedBatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

openraft::declare_raft_types!(pub(crate) Types: D = EncodedBatch, R = Vec<Outcome>, Node = BasicNode);

pub(crate) type MetricsWatch = alias::WatchReceiverOf<Types, RaftMetrics<Types>>;
pub(crate) type ServerMetricsWatch = alias::WatchReceiverOf<Types, RaftServerMetrics<Types>>;
pub(crate) type Entry = alias::EntryOf<Types>;
pub(crate) type LogId = alias::LogIdOf<Types>;
pub(crate) type Vote = alias::VoteOf<Types>;
pub(crate) type Membership = openraft::Membership<u64, BasicNode>;
pub(crate) type StoredMembership = alias::StoredMembershipOf<Types>;
pub(crate) type SnapshotData = std::sync::Arc<taskraft_store::Snapshot>;
pub(crate) type Snapshot = alias::SnapshotOf<Types, SnapshotData>;

/// A silent leader is noticed after `election_timeout_max` plus a random election timeout.
pub(crate) fn config(heartbeat_ms: u64) -> Config {
    Config {
        cluster_name: "taskraft".to_owned(),
        heartbeat_interval: heartbeat_ms,
        election_timeout_min: 3 * heartbeat_ms,
        election_timeout_max: 5 * heartbeat_ms,
        enable_pre_vote: Some(true),
        // A leader that resumed its term after a restart could reuse a log id that it had sent but not synced.
        enable_leader_restore: Some(false),
        // Without this, a leader that can send but not receive blocks every election.
        quorum_loss_probe_interval: Some(15 * heartbeat_ms),
        broadcast_submitted_on_append: Some(true),
        backoff: "20ms 40ms ...200ms".to_owned(),
        install_snapshot_timeout: 3_600_000,
        // `compaction` decides when to take a snapshot and what to purge, since openraft counts entries and not bytes.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        ..Config::default()
    }
}
