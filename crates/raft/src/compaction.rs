//! Bounds the log. Each snapshot purges up to the one before, so a follower that lags a little needs none.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use openraft::async_runtime::WatchReceiver;

use crate::types::Raft;

/// A quiet cluster takes snapshots too, since the last one keeps purged tasks on disk.
const LONGEST_INTERVAL: Duration = Duration::from_secs(600);

pub(crate) async fn run(raft: Raft, bytes_appended: Arc<AtomicU64>, snapshot_after_bytes: u64) {
    let mut last_at = Instant::now();
    loop {
        tokio::time::sleep(Duration::from_millis(250)).await;
        let (snapshot, applied) = {
            let metrics = raft.data_metrics();
            let metrics = metrics.borrow_watched();
            (metrics.snapshot, metrics.last_applied)
        };
        let is_due =
            bytes_appended.load(Ordering::Relaxed) >= snapshot_after_bytes || last_at.elapsed() >= LONGEST_INTERVAL;
        if !is_due || applied <= snapshot {
            continue;
        }
        bytes_appended.store(0, Ordering::Relaxed);
        last_at = Instant::now();
        // Both fail only once Raft has stopped, which the group reports.
        let _ = raft.trigger().snapshot().await;
        if let Some(previous) = snapshot {
            let _ = raft.trigger().purge_log(previous.index).await;
        }
    }
}
