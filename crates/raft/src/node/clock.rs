//! Log time, which the leader stamps on each entry.
//!
//! It advances by the monotonic clock. It jumps only forward, to a stamp in the log or to a wall time that a majority
//! of the voters has reached. So one wrong wall clock can neither expire every task nor turn time back.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Instant, SystemTime};

use parking_lot::Mutex;
use taskraft_core::LogTime;

/// This machine's wall clock, which may be wrong.
pub fn wall_time() -> LogTime {
    let ms = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64);
    LogTime(ms.saturating_add_signed(taskraft_store::faults::injected("clock_offset_ms").unwrap_or(0)))
}

/// This node's estimate of log time.
#[derive(Clone, Default)]
pub struct LogClock(Arc<Inner>);

#[derive(Default)]
struct Inner {
    reading: Mutex<Option<Reading>>,
    is_synchronized: AtomicBool,
}

/// A clock's time at one instant, from which its later times are estimated.
#[derive(Clone, Copy)]
pub(crate) struct Reading {
    time: LogTime,
    at: Instant,
}

impl Reading {
    pub(crate) fn new(time: LogTime) -> Self {
        Self { time, at: Instant::now() }
    }

    pub(crate) fn now(self) -> LogTime {
        self.time.plus_ms(self.at.elapsed().as_millis() as u64)
    }
}

impl LogClock {
    /// The time is zero until the clock has observed one.
    pub fn now(&self) -> LogTime {
        self.0.reading.lock().map(Reading::now).unwrap_or_default()
    }

    /// Moves the clock forward to `time`, if it is behind that.
    pub(crate) fn observe(&self, time: LogTime) {
        let mut reading = self.0.reading.lock();
        if reading.is_none_or(|reading| reading.now() < time) {
            *reading = Some(Reading::new(time));
        }
    }

    /// Observes a wall time that a majority of the voters has reached.
    pub(crate) fn synchronize(&self, majority_time: LogTime) {
        self.observe(majority_time);
        self.0.is_synchronized.store(true, Ordering::Relaxed);
    }

    /// Whether this node has read a majority's wall clocks since it started.
    pub(crate) fn is_synchronized(&self) -> bool {
        self.0.is_synchronized.load(Ordering::Relaxed)
    }
}

/// The latest time that a majority of the voters has reached. It is `None` unless a majority was heard.
pub(crate) fn majority_time(mut heard: Vec<LogTime>, voter_count: usize) -> Option<LogTime> {
    heard.sort_unstable_by(|a, b| b.cmp(a));
    heard.get(voter_count / 2).copied()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_wrong_clock_does_not_move_time_forward() {
        let time = |heard: &[u64], voters| majority_time(heard.iter().copied().map(LogTime).collect(), voters);
        assert_eq!(time(&[100, 3_600_100, 101], 3), Some(LogTime(101)));
        assert_eq!(time(&[100, 3_600_100], 3), Some(LogTime(100)));
        assert_eq!(time(&[3_600_100], 3), None);
        assert_eq!(time(&[7], 1), Some(LogTime(7)));
    }

    #[test]
    fn time_never_runs_backwards() {
        let clock = LogClock::default();
        clock.observe(LogTime(5000));
        clock.observe(LogTime(10));
        assert!(clock.now() >= LogTime(5000));
    }
}
