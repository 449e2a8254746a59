//! Aligns periodic loops, so that they wake together. Waking up is most of what an idle node costs.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

/// Sleeps for about `period`, until a multiple of it since a moment that all callers share.
pub async fn next_tick(period: Duration) {
    tokio::time::sleep_until((*ORIGIN + due(ORIGIN.elapsed(), period)).into()).await;
}

/// The next tick is at least half a period ahead, so that a loop which ran late still has a span to measure rates over.
fn due(now: Duration, period: Duration) -> Duration {
    let latest = now + period + period / 2;
    latest - Duration::from_nanos(latest.as_nanos().checked_rem(period.as_nanos()).unwrap_or(0) as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_fall_on_multiples_and_never_in_quick_succession() {
        let due_ms = |now, period| due(Duration::from_millis(now), Duration::from_millis(period)).as_millis();
        assert_eq!([due_ms(402, 100), due_ms(251, 250), due_ms(3, 500)], [500; 3]);
        assert_eq!([due_ms(749, 500), due_ms(751, 500), due_ms(999, 500)], [1000, 1500, 1500]);
        assert_eq!(due_ms(7, 0), 7);
    }
}
