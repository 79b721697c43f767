"""Measuring how old something is, with three clocks that can each be wrong.

The wall clock can be set, the monotonic clock stops while a laptop sleeps, and the server's clock
is known only from the ``Date`` header of its replies.
"""

import math
from datetime import UTC, date, datetime, time

import attrs

from .errors import ConfigurationError
from .text import quote_value

MINUTE = 60.0
HOUR = 3600.0
DAY = 86400.0


@attrs.frozen(kw_only=True)
class Instant:
    """The driver's two clocks, read together: ``time.time()`` and ``time.monotonic()``."""

    wall: float
    monotonic: float


def elapsed(start: Instant, end: Instant) -> float:
    """Return the seconds between two instants, by whichever local clock shows more."""
    return max(end.wall - start.wall, end.monotonic - start.monotonic)


@attrs.frozen
class Stamp:
    """A moment by all three clocks, as the journal stores it."""

    wall: float
    monotonic: float
    clock: str
    """Identifies the client, since monotonic readings of different clients cannot be compared."""
    server: float | None = None
    """The server's clock, if it was known. Idempotency keys expire by it."""

    @property
    def clock_offset(self) -> float:
        """How far the server's clock is ahead of the wall clock, or 0 if that is not known."""
        return 0 if self.server is None else self.server - self.wall

    @property
    def earliest(self) -> float:
        """The earlier of the wall clock and the server's, whose ``Date`` is rounded down."""
        return self.wall if self.server is None else min(self.wall, self.server + 1)

    @property
    def latest(self) -> float:
        """The later of the wall clock and the server's."""
        return self.wall if self.server is None else max(self.wall, self.server)


def greatest_age(then: Stamp, now: Stamp) -> float:
    """Return an upper bound on an age. Use it to ask whether a key can still be relied on."""
    wall = now.wall - then.wall
    monotonic = now.monotonic - then.monotonic if now.clock == then.clock else 0.0
    if wall < monotonic - MINUTE:
        return math.inf  # The wall clock was set back, so the true age is unknown.
    if then.server is None or now.server is None:
        return max(wall, monotonic)
    return max(wall, monotonic, now.server - then.server)


def least_age(then: Stamp, now: Stamp) -> float:
    """Return a lower bound on an age. Use it to ask whether a send can no longer arrive."""
    if then.server is not None and now.server is not None:
        return now.server - then.server - 1  # The Date header counts whole seconds.
    if now.clock == then.clock:
        return now.monotonic - then.monotonic
    return now.wall - then.wall - MINUTE


def as_datetime(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def describe_time(seconds: float) -> str:
    return f"{as_datetime(seconds):%Y-%m-%d at %H:%M} UTC"


def parse_period(
    since: date | datetime | None, until: date | datetime | None
) -> tuple[datetime, datetime]:
    """Return the first and last moment of a period. A day, or a time with no zone, is in UTC."""
    first = _as_moment("since", date.min if since is None else since, time.min)
    last = _as_moment("until", date.max if until is None else until, time.max)
    if first > last:
        raise ConfigurationError("since must not be later than until.")
    return first, last


def _as_moment(name: str, value: object, time_of_day: time) -> datetime:
    if isinstance(value, datetime):
        return value if value.tzinfo else value.replace(tzinfo=UTC)
    if isinstance(value, date):
        return datetime.combine(value, time_of_day, UTC)
    raise ConfigurationError(f"{name} must be a date or a datetime, not {quote_value(value)}")
