"""Durations, which are given as seconds or as a `timedelta`."""

import math
from datetime import timedelta
from typing import TypeAlias

Duration: TypeAlias = float | timedelta

# A century. The protocol cannot carry an infinite duration.
_MAX_SECONDS = 100 * 365 * 86400


def to_seconds(duration: Duration) -> float:
    """A negative duration counts as zero, as it does for a sleep until a time that has passed."""
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else float(duration)
    if math.isnan(seconds):
        raise ValueError("A duration cannot be NaN")
    return min(max(seconds, 0), _MAX_SECONDS)


def to_millis(duration: Duration) -> int:
    return round(to_seconds(duration) * 1000)
