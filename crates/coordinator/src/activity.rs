//! The last quarter of an hour, for the dashboard's charts. Every node applies every task, so each sees it all.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use parking_lot::Mutex;
use taskraft_core::End;
use taskraft_proto::admin;

use crate::Coordinator;

const INTERVAL: Duration = Duration::from_secs(2);
const KEPT: usize = 450;

/// Since the last sample.
pub(crate) struct Tally {
    pub(crate) created: u64,
    failed: u64,
    took_ms: Histogram<u64>,
}

impl Default for Tally {
    fn default() -> Self {
        Self { created: 0, failed: 0, took_ms: Histogram::new(2).expect("two digits are a valid precision") }
    }
}

impl Tally {
    pub(crate) fn count_end(&mut self, end: End, took_ms: u64) {
        self.failed += u64::from(end == End::Failed);
        // The histogram grows to fit, so this cannot fail.
        let _ = self.took_ms.record(took_ms);
    }
}

pub(crate) type Samples = Mutex<VecDeque<admin::Activity>>;

pub(crate) async fn run(coordinator: Arc<Coordinator>) {
    let (mut since, mut was_ready) = (Instant::now(), false);
    loop {
        tokio::time::sleep(INTERVAL).await;
        let tally = std::mem::take(&mut *coordinator.signals.tally.lock());
        let seconds = std::mem::replace(&mut since, Instant::now()).elapsed().as_secs_f64();
        // A node that is catching up applies the past, which is not what is happening now.
        if !std::mem::replace(&mut was_ready, coordinator.group.is_ready()) {
            continue;
        }
        let quantile = |share| (!tally.took_ms.is_empty()).then(|| tally.took_ms.value_at_quantile(share));
        let sample = admin::Activity {
            at_ms: coordinator.group.now().0,
            created: tally.created as f64 / seconds,
            ended: tally.took_ms.len() as f64 / seconds,
            failed: tally.failed as f64 / seconds,
            tasks: Some(coordinator.group.replica().read(crate::admin::task_counts)),
            p50_ms: quantile(0.5),
            p99_ms: quantile(0.99),
            pressure: coordinator.cluster_load.pressure(),
        };
        let mut samples = coordinator.activity.lock();
        if samples.len() >= KEPT {
            samples.pop_front();
        }
        samples.push_back(sample);
    }
}
