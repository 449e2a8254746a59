//! How soon a client should poll again. Every node gives the same advice.

use taskraft_core::TaskId;

const FIRST_MS: u64 = 250;
const LONGEST_MS: u64 = 30_000;
/// How many times slower polls become under full pressure.
const SLOWDOWN: f64 = 8.0;

/// The longer of two: about a tenth of the task's age, so that the delay in seeing its end stays in proportion,
/// and what lets all of the tenant's live tasks be polled within four fifths of its budget.
pub(crate) fn interval_ms(id: TaskId, age_ms: u64, live_tasks: u64, poll_rate: u64, pressure: f64) -> u64 {
    // From the id, and with age in whole seconds, so that nodes agree.
    let jitter = u64::from(id.as_bytes()[TaskId::LEN - 1]) % 21;
    let by_age = FIRST_MS + age_ms / 1000 * (90 + jitter);
    let by_budget = (live_tasks * 1250).checked_div(poll_rate).unwrap_or(0) * (100 + jitter) / 100;
    let pressed = by_age.max(by_budget) as f64 * (1.0 + (SLOWDOWN - 1.0) * pressure);
    (pressed as u64).min(LONGEST_MS).max(by_budget)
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
