"""The deadline of one call to a client's method."""

from typing import NoReturn

from .._values.reasons import Problem, Reason
from .._values.time import Instant

MIN_WAIT = 1e-3
_RESERVE = 0.15
"""How many seconds of the deadline are kept for the last read of the journal."""
_CLOSING = Problem(Reason.CLIENT_CLOSED, "The client was closed before this call could send.")


class GaveUp(Exception):
    """The call tries nothing more, because of its deadline or of its ``last_problem``."""


class CallDeadline:
    """Methods that need time raise ``GaveUp`` when none is left."""

    now: Instant
    """The driver's clocks, updated each time that it advances the machine."""

    def __init__(self, seconds: float, excludes_queueing: bool) -> None:
        self.last_problem: Problem | None = None
        """The latest thing that went wrong. It explains a call that gives up."""
        self.started_at = 0.0
        self.ends_at = 0.0
        """The deadline, on the monotonic clock."""
        self.is_draining = False
        """The call may finish what it has sent, but it may not send or wait any more."""
        self.seconds = seconds
        self._reserve = min(_RESERVE, seconds / 5)
        self.excludes_queueing = excludes_queueing
        """Whether waiting for a turn extends the deadline, as it does in a batch."""

    def begin(self, now: Instant) -> None:
        self.now, self.started_at = now, now.monotonic
        self.ends_at = now.monotonic + self.seconds

    def expire(self) -> None:
        """Bring the deadline forward to now, leaving only the time to read the journal."""
        self.excludes_queueing = False
        self.ends_at = min(self.ends_at, self.now.monotonic + self._reserve)

    @property
    def time_left(self) -> float:
        """The seconds that remain for requests and waits."""
        return self.ends_at - self._reserve - self.now.monotonic

    def check_deadline(self) -> None:
        if self.time_left <= MIN_WAIT:
            raise GaveUp

    def check_not_draining(self) -> None:
        if self.is_draining:
            self.give_up(_CLOSING)

    def give_up(self, problem: Problem) -> NoReturn:
        """End the call now. The journal then decides whether it is ``Failed`` or ``Unknown``."""
        self.last_problem = problem
        raise GaveUp

    def timeout(self, longest: float) -> float:
        """Return ``longest``, or the time that is left if that is shorter."""
        self.check_deadline()
        return min(longest, self.time_left)
