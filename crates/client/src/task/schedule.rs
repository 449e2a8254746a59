//! Decides how long to wait between polls.

use std::time::Duration;

#[derive(Clone, Copy)]
pub struct PollSchedule {
    /// The interval to assume when the server advises none.
    pub default: Duration,
    pub min: Duration,
    pub max: Duration,
    /// With this, the delays start here and double until they reach the advice, so a short task is seen to end soon.
    /// Without it, every delay is the advice.
    pub ramp_up_from: Option<Duration>,
}

impl PollSchedule {
    /// The delay before the next poll. `previous` is the delay before this one, or `None` to start the ramp again.
    pub(super) fn delay(&self, previous: Option<Duration>, advised: Option<Duration>) -> Duration {
        let mut delay = advised.unwrap_or(self.default);
        if let Some(first) = self.ramp_up_from {
            delay = delay.min(previous.map_or(first, |previous| previous.saturating_mul(2)));
        }
        delay.clamp(self.min, self.max)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ADVISED: PollSchedule = PollSchedule {
        default: Duration::from_millis(250),
        min: Duration::from_millis(20),
        max: Duration::from_millis(500),
        ramp_up_from: None,
    };

    /// The delay after each piece of advice, all in milliseconds.
    fn delays<const N: usize>(schedule: PollSchedule, advice: [Option<u64>; N]) -> [u128; N] {
        let mut previous = None;
        advice.map(|advised| {
            let delay = schedule.delay(previous, advised.map(Duration::from_millis));
            previous = Some(delay);
            delay.as_millis()
        })
    }

    #[test]
    fn advice_is_taken_within_bounds() {
        assert_eq!(delays(ADVISED, [Some(100), Some(0), Some(u64::MAX), None]), [100, 20, 500, 250]);
    }

    #[test]
    fn a_ramp_doubles_until_it_reaches_the_advice() {
        let schedule = PollSchedule { ramp_up_from: Some(Duration::from_millis(40)), ..ADVISED };
        assert_eq!(delays(schedule, [None, None, None, None, Some(9000), Some(30)]), [40, 80, 160, 250, 500, 30]);
    }
}
