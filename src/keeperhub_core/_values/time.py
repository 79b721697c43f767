"""Ages, from three clocks that can each be wrong."""

import math
from datetime import UTC, datetime

import attrs

MINUTE = 60.0
HOUR = 3600.0
DAY = 86400.0


@attrs.frozen(kw_only=True)
class Instant:
    """The driver's two clocks, read together: ``time.time()`` and ``time.monotonic()``."""

    wall: float
    monotonic: float


def elapsed(start: Instant, end: Instant) -> float:
    """The monotonic clock stops while a laptop sleeps, and the wall clock can be set back."""
    return max(end.wall - start.wall, end.monotonic - start.monotonic)


@attrs.frozen
class Stamp:
    """A moment, as the journal keeps it."""

    wall: float
    monotonic: float
    clock: str
    """Names the client, since only its own monotonic readings can be compared."""
    server: float | None = None
    """The service's clock: the one that all machines share, and that the key expires by."""


def greatest_age(then: Stamp, now: Stamp) -> float:
    """For asking whether a key still protects, where an age too small would pay twice."""
    wall = now.wall - then.wall
    steady = now.monotonic - then.monotonic if now.clock == then.clock else 0.0
    if wall < steady - MINUTE:
        return math.inf
    if then.server is None or now.server is None:
        return max(wall, steady)
    return max(wall, steady, now.server - then.server)


def least_age(then: Stamp, now: Stamp) -> float:
    """For asking whether a send is over, where an age too great would pay twice."""
    if then.server is not None and now.server is not None:
        return now.server - then.server - 1  # The Date header counts whole seconds.
    if now.clock == then.clock:
        return now.monotonic - then.monotonic
    return now.wall - then.wall - MINUTE


def as_datetime(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
