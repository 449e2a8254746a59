//! Works out a new task's timeouts and attempts. They are stored with it, so no node's settings affect it later.

use std::time::Duration;

use taskraft_proto::storage::Policy;
use taskraft_proto::worker::ToolOptions;

const FIRST_BACKOFF_MS: u64 = 500;
/// A hundred years. It keeps every deadline far from overflow, and every lifetime exact in a JavaScript number.
const MAX_DURATION: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
const MIN_REQUESTED_RETENTION: Duration = Duration::from_secs(1);

/// What applies where a tool sets nothing of its own.
#[derive(Clone, Copy)]
pub(crate) struct PolicyDefaults {
    pub(crate) queue_timeout: Duration,
    pub(crate) run_timeout: Duration,
    pub(crate) input_timeout: Duration,
    pub(crate) retention: Duration,
    pub(crate) max_attempts: u32,
    /// The longest retention that a client may ask for.
    pub(crate) max_retention: Duration,
}

fn capped_ms(duration: Duration) -> u64 {
    duration.min(MAX_DURATION).as_millis() as u64
}

/// In a tool's options, zero means that it is not set.
fn own_or(own_ms: u64, default: Duration) -> u64 {
    capped_ms(if own_ms == 0 { default } else { Duration::from_millis(own_ms) })
}

impl PolicyDefaults {
    pub(crate) fn policy(&self, options: &ToolOptions, requested_retention: Option<Duration>) -> Policy {
        Policy {
            retry_safe: options.retry_safe,
            max_attempts: if options.max_attempts == 0 { self.max_attempts } else { options.max_attempts },
            queue_timeout_ms: own_or(options.queue_timeout_ms, self.queue_timeout),
            run_timeout_ms: own_or(options.run_timeout_ms, self.run_timeout),
            input_timeout_ms: own_or(options.input_timeout_ms, self.input_timeout),
            retention_ms: match requested_retention {
                Some(requested) => capped_ms(requested.min(self.max_retention).max(MIN_REQUESTED_RETENTION)),
                None => own_or(options.retention_ms, self.retention),
            },
            backoff_ms: FIRST_BACKOFF_MS,
        }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub(in crate::tasks) const DEFAULTS: PolicyDefaults = PolicyDefaults {
        queue_timeout: Duration::from_secs(10),
        run_timeout: Duration::from_secs(20),
        input_timeout: Duration::from_secs(30),
        retention: Duration::from_secs(40),
        max_attempts: 3,
        max_retention: Duration::from_secs(50),
    };

    #[test]
    fn a_tools_own_options_win_up_to_a_hundred_years() {
        let options = ToolOptions { run_timeout_ms: 5, input_timeout_ms: u64::MAX, ..ToolOptions::default() };
        let policy = DEFAULTS.policy(&options, None);
        assert_eq!([policy.queue_timeout_ms, policy.run_timeout_ms], [10_000, 5]);
        assert_eq!(policy.input_timeout_ms, 3_153_600_000_000);
    }

    #[test]
    fn a_requested_retention_wins_within_its_bounds() {
        let options = ToolOptions { retention_ms: 7000, ..ToolOptions::default() };
        let retention_ms =
            |asked: Option<u64>| DEFAULTS.policy(&options, asked.map(Duration::from_millis)).retention_ms;
        assert_eq!([None, Some(0), Some(2000), Some(99_000)].map(retention_ms), [7000, 1000, 2000, 50_000]);
    }
}
