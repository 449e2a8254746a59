//! Bounds the log. Each snapshot purges up to the one before, so a follower that lags a little needs none.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use openraft::async_runtime::WatchReceiver;
use parking_lot::Mutex;
use taskraft_core::NodeId;

use crate::{Group, next_tick};

/// A quiet cluster takes snapshots too, since the last one keeps purged tasks on disk.
const LONGEST_INTERVAL: Duration = Duration::from_secs(600);
const INTERVAL_WHEN_SHORT_OF_DISK: Duration = Duration::from_secs(5);
/// How long the entries after a snapshot are kept for the follower that has taken it.
const CATCH_UP: Duration = Duration::from_secs(300);

/// Keeps the entries that follow a snapshot being sent. Otherwise a slow one would only lead to the next.
#[derive(Clone, Default)]
pub(crate) struct Pins(Arc<Mutex<HashMap<NodeId, Pinned>>>);

/// The index after which entries are kept, and when the snapshot arrived.
type Pinned = (u64, Option<Instant>);

/// Released when it is dropped, unless the snapshot has arrived.
pub(crate) struct Pin(Pins, NodeId);

impl Pins {
    pub(crate) fn pin(&self, follower: NodeId, index: u64) -> Pin {
        self.0.lock().insert(follower, (index, None));
        Pin(self.clone(), follower)
    }

    /// How far the log may be purged, short of `wanted`. `matched` gives how far a follower has come.
    fn limit(&self, wanted: u64, matched: impl Fn(NodeId) -> Option<u64>) -> u64 {
        let mut pins = self.0.lock();
        pins.retain(|follower, (index, arrived)| {
            *index = matched(*follower).unwrap_or(0).max(*index);
            arrived.is_none_or(|arrived| arrived.elapsed() < CATCH_UP && matched(*follower).is_some())
        });
        pins.values().map(|(index, _)| *index).fold(wanted, u64::min)
    }
}

impl Pin {
    pub(crate) fn arrived(self) {
        self.0.0.lock().entry(self.1).and_modify(|(_, arrived)| *arrived = Some(Instant::now()));
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        self.0.0.lock().retain(|follower, (_, arrived)| *follower != self.1 || arrived.is_some());
    }
}

pub(crate) async fn run(group: Group, pins: Pins, bytes_appended: Arc<AtomicU64>, snapshot_after_bytes: u64) {
    let (raft, mut last_at) = (&group.raft, Instant::now());
    loop {
        next_tick(Duration::from_millis(250)).await;
        let metrics = raft.data_metrics().borrow_watched().clone();
        let is_pressed = group.is_short_of_disk() && last_at.elapsed() >= INTERVAL_WHEN_SHORT_OF_DISK;
        let is_due =
            bytes_appended.load(Ordering::Relaxed) >= snapshot_after_bytes || last_at.elapsed() >= LONGEST_INTERVAL;
        if !(is_due && metrics.last_applied > metrics.snapshot || is_pressed && metrics.last_applied.is_some()) {
            continue;
        }
        bytes_appended.store(0, Ordering::Relaxed);
        last_at = Instant::now();
        // Both fail only once Raft has stopped, which the group reports.
        let _ = raft.trigger().snapshot().await;
        if let Some(previous) = metrics.snapshot {
            let matched =
                |follower: NodeId| Some(metrics.replication.as_ref()?.get(&follower.0)?.map_or(0, |id| id.index));
            let through = if is_pressed { previous.index } else { pins.limit(previous.index, matched) };
            let _ = raft.trigger().purge_log(through).await;
        }
        if is_pressed {
            let log = group.log.clone();
            let _ = tokio::task::spawn_blocking(move || log.reclaim()).await;
        }
    }
}
