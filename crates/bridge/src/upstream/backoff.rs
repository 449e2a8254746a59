//! Spaces out the attempts to start or reach a server that keeps failing.

use std::time::Duration;

use tokio::time::Instant;

const FIRST_DELAY: Duration = Duration::from_millis(250);
const MAX_DELAY: Duration = Duration::from_secs(15);

pub(super) struct Backoff {
    failures_in_a_row: u32,
    next_attempt: Instant,
}

impl Backoff {
    pub(super) fn new() -> Self {
        Self { failures_in_a_row: 0, next_attempt: Instant::now() }
    }

    pub(super) fn next_attempt(&self) -> Instant {
        self.next_attempt
    }

    pub(super) fn record_success(&mut self) {
        self.failures_in_a_row = 0;
    }

    /// Returns the delay until the next attempt.
    pub(super) fn record_failure(&mut self) -> Duration {
        let delay = (FIRST_DELAY * (1 << self.failures_in_a_row.min(8))).min(MAX_DELAY);
        self.failures_in_a_row += 1;
        self.next_attempt = Instant::now() + delay;
        delay
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_delay_doubles_up_to_its_limit_and_starts_again_after_a_success() {
        let mut backoff = Backoff::new();
        let delays: Vec<_> = (0..40).map(|_| backoff.record_failure().as_millis()).collect();
        assert_eq!(delays[..7], [250, 500, 1000, 2000, 4000, 8000, 15_000]);
        assert_eq!(delays[39], 15_000);
        backoff.record_success();
        assert_eq!(backoff.record_failure(), FIRST_DELAY);
    }
}
