//! The audit log: administrative acts, and refusals. No token and no argument goes into it.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// Whoever is refused must not be able to fill the disk.
const REFUSALS_A_SECOND: u32 = 50;

/// When the current second began, and how many refusals it has had.
static RECENT: Mutex<Option<(Instant, u32)>> = Mutex::new(None);

pub(crate) fn act(by: &str, act: &str, on: &str, details: &str) {
    tracing::info!(target: "audit", by, act, on, details, "done");
}

pub(crate) fn refusal(by: &str, wanted: &str, why: &str) {
    let (count, unlogged) = {
        let mut recent = RECENT.lock();
        let before = recent.take_if(|(since, _)| since.elapsed() >= Duration::from_secs(1));
        let (_, count) = recent.get_or_insert_with(|| (Instant::now(), 0));
        *count += 1;
        (*count, before.map(|(_, count)| count.saturating_sub(REFUSALS_A_SECOND)).filter(|over| *over > 0))
    };
    metrics::counter!("taskraft_refusals_total", "wanted" => wanted.to_owned()).increment(1);
    if count <= REFUSALS_A_SECOND {
        tracing::info!(target: "audit", by, wanted, why, unlogged, "refused");
    }
}
