//! How soon a client should poll again. Every node gives the same advice.

use taskraft_core::TaskId;

const SHORTEST_MS: u64 = 250;
const LONGEST_MS: u64 = 30_000;
/// How many times slower polls become under full pressure.
const SLOWDOWN: f64 = 8.0;

/// The interval is about a tenth of the task's age, so that the delay in seeing its end stays in proportion. It is
/// longer where polling all of the tenant's live tasks would otherwise take over four fifths of its `poll_rate`.
pub(crate) fn interval_ms(id: TaskId, age_ms: u64, live_tasks: u64, poll_rate: u64, pressure: f64) -> u64 {
    // The jitter comes from the id, and the age counts in whole seconds, so that all nodes give the same advice.
    let jitter_percent = u64::from(id.as_bytes()[TaskId::LEN - 1]) % 21;
    let by_age = SHORTEST_MS + age_ms / 1000 * (90 + jitter_percent);
    let by_rate = (live_tasks * 1250).checked_div(poll_rate).unwrap_or(0) * (100 + jitter_percent) / 100;
    let under_pressure = by_age.max(by_rate) as f64 * (1.0 + (SLOWDOWN - 1.0) * pressure);
    (under_pressure as u64).min(LONGEST_MS).max(by_rate)
}

/// Nothing happens to a sleeping task, so the next poll can wait for the end of the sleep.
pub(crate) fn while_asleep(interval_ms: u64, sleep_ms: u64) -> u64 {
    interval_ms.max(sleep_ms.min(LONGEST_MS))
}

#[cfg(test)]
mod tests {
    use taskraft_core::LogTime;

    use super::*;

    #[test]
    fn advice_grows_with_age_live_tasks_and_pressure() {
        let id = TaskId::new(LogTime(0), 10);
        assert_eq!(
            [0, 999, 1000, 60_000, 3_600_000].map(|age| interval_ms(id, age, 1, 0, 0.0)),
            [250, 250, 350, 6250, 30_000]
        );
        assert_eq!([10, 1000, 10_000].map(|live| interval_ms(id, 0, live, 200, 0.0)), [250, 6875, 68_750]);
        assert_eq!([0, 60_000].map(|age| interval_ms(id, age, 1, 0, 1.0)), [2000, 30_000]);
    }
}
