//! Keeps the log entries that follow a snapshot which is being sent.
//!
//! If those entries were purged during a slow transfer, the follower would need another snapshot as soon as it had
//! installed this one. The network pins them, and compaction asks how far it may purge.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use taskraft_core::NodeId;

/// How long entries stay pinned after the snapshot has arrived, while the follower catches up.
const CATCH_UP: Duration = Duration::from_secs(300);

#[derive(Clone, Default)]
pub(crate) struct Pins(Arc<Mutex<HashMap<NodeId, Pin>>>);

struct Pin {
    /// The entries after this index are kept.
    index: u64,
    /// `None` while the snapshot is being sent.
    arrived_at: Option<Instant>,
}

/// Dropping the guard releases the pin, unless the snapshot has arrived.
pub(crate) struct PinGuard {
    pins: Pins,
    follower: NodeId,
}

impl Pins {
    pub(crate) fn pin(&self, follower: NodeId, index: u64) -> PinGuard {
        self.0.lock().insert(follower, Pin { index, arrived_at: None });
        PinGuard { pins: self.clone(), follower }
    }

    /// How far the log may be purged, up to `wanted`. It also moves each pin up to its follower's progress, and drops
    /// the pins that have expired.
    ///
    /// `matched` gives the index that a follower has reached, or `None` if this node does not replicate to it.
    pub(crate) fn purge_limit(&self, wanted: u64, now: Instant, matched: impl Fn(NodeId) -> Option<u64>) -> u64 {
        let mut pins = self.0.lock();
        pins.retain(|follower, pin| {
            pin.arrived_at.is_none_or(|at| now.duration_since(at) < CATCH_UP && matched(*follower).is_some())
        });
        for (follower, pin) in pins.iter_mut() {
            pin.index = pin.index.max(matched(*follower).unwrap_or(0));
        }
        pins.values().map(|pin| pin.index).fold(wanted, u64::min)
    }
}

impl PinGuard {
    pub(crate) fn snapshot_arrived(self) {
        if let Some(pin) = self.pins.0.lock().get_mut(&self.follower) {
            pin.arrived_at = Some(Instant::now());
        }
    }
}

impl Drop for PinGuard {
    fn drop(&mut self) {
        self.pins.0.lock().retain(|follower, pin| *follower != self.follower || pin.arrived_at.is_some());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FOLLOWER: NodeId = NodeId(2);

    #[test]
    fn entries_are_kept_for_as_long_as_a_snapshot_is_being_sent() {
        let pins = Pins::default();
        let transfer = pins.pin(FOLLOWER, 10);
        assert_eq!(pins.purge_limit(50, Instant::now() + 2 * CATCH_UP, |_| None), 10);
        drop(transfer);
        assert_eq!(pins.purge_limit(50, Instant::now(), |_| Some(0)), 50);
    }

    #[test]
    fn after_the_snapshot_arrives_the_pin_follows_the_follower() {
        let pins = Pins::default();
        pins.pin(FOLLOWER, 10).snapshot_arrived();
        assert_eq!(pins.purge_limit(50, Instant::now(), |_| Some(0)), 10);
        assert_eq!(pins.purge_limit(50, Instant::now(), |_| Some(30)), 30);
        assert_eq!(pins.purge_limit(50, Instant::now(), |_| Some(70)), 50);
    }

    #[test]
    fn a_pin_ends_if_its_follower_is_too_slow_or_is_no_longer_replicated_to() {
        let pins = Pins::default();
        pins.pin(FOLLOWER, 10).snapshot_arrived();
        assert_eq!(pins.purge_limit(50, Instant::now() + CATCH_UP, |_| Some(10)), 50);
        pins.pin(FOLLOWER, 10).snapshot_arrived();
        assert_eq!(pins.purge_limit(50, Instant::now(), |_| None), 50);
    }
}
