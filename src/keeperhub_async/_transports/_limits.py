"""The time that an exchange is allowed."""

import time

from ._exchange import ExchangeError

TIMED_OUT = "timed out"

# The system's waits overflow on a huge or endless time-out.
_LONGEST = 7 * 24 * 3600.0


class Stopwatch:
    """Counts by both clocks, because the monotonic one stands still while a laptop sleeps."""

    def __init__(self) -> None:
        self._wall = time.time()
        self._monotonic = time.monotonic()

    def elapsed(self) -> float:
        return max(time.time() - self._wall, time.monotonic() - self._monotonic)


class Limits:
    """When an exchange must end, and how late its first byte may leave."""

    def __init__(self, timeout: float, write_within: float | None) -> None:
        self._deadline = time.monotonic() + min(timeout, _LONGEST)
        self._write_within = write_within
        self._age = Stopwatch()

    def left(self) -> float:
        """The seconds that remain. Raises when there are none."""
        left = self._deadline - time.monotonic()
        if left <= 0:
            raise ExchangeError(TIMED_OUT)
        return left

    def check_write(self) -> None:
        """Raise if it is too late to write: a resend that outlives its key would pay again."""
        self.left()
        if self._write_within is not None and self._age.elapsed() > self._write_within:
            raise ExchangeError("it became too late to send")
