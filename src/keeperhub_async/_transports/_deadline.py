"""The time limits of one exchange."""

import time
from collections.abc import Callable

from ._exchange import ExchangeError

TIMED_OUT = "timed out"

# The operating system's waits overflow on a huge or infinite time-out.
_LONGEST_TIMEOUT = 7 * 24 * 3600.0


class Stopwatch:
    """Measures with both clocks, because the monotonic clock stops while a laptop sleeps."""

    def __init__(self) -> None:
        self._wall = time.time()
        self._monotonic = time.monotonic()

    def elapsed(self) -> float:
        return max(time.time() - self._wall, time.monotonic() - self._monotonic)


class Deadline:
    """When an exchange must end, and whether its first byte may still be written."""

    def __init__(
        self, timeout: float, write_within: float | None, is_withdrawn: Callable[[], bool]
    ) -> None:
        self._end = time.monotonic() + min(timeout, _LONGEST_TIMEOUT)
        self._write_within = write_within
        self._is_withdrawn = is_withdrawn
        self._age = Stopwatch()

    def time_left(self) -> float:
        """Return the seconds that remain, or raise ``ExchangeError`` if none do."""
        left = self._end - time.monotonic()
        if left <= 0:
            raise ExchangeError(TIMED_OUT)
        return left

    def check_write(self) -> None:
        """Raise if it is too late to write. A resend that outlived its key would pay again."""
        self.time_left()
        if self._write_within is not None and self._age.elapsed() > self._write_within:
            raise ExchangeError("it became too late to send")
        if self._is_withdrawn():
            raise ExchangeError("the call was stopped before the request was written")
