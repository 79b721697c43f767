"""Limits how many of a client's calls use the journal at once.

Without this, a burst of calls would all wait on the journal's lock, and its time-outs would report
a healthy journal as unavailable. The oldest call goes first, so a call that is recording a send
never waits behind the first reads of a thousand newer calls.
"""

import bisect
import math
import threading
import time
from collections.abc import Callable

import attrs

from keeperhub_core import ClientBusy, JournalError, JournalTimeout
from keeperhub_core.machine import Stored, UseJournal

from .._journals.base import NeverReached
from .journal_client import JournalClient

PLACES = 4

# These three are in seconds.
_MIN_TIMEOUT = 0.05
_MAX_TIME_FOR_OTHERS = 0.005
"""How long a call's own answer may be held back while its thread serves other calls' reads."""
_CONTENTION_TIME = 1.0
"""The client's other calls can delay a use by this long even after it has left the queue."""


class JournalUse:
    """One ``UseJournal`` command of one call. Its time-out includes its wait in the queue."""

    def __init__(self, command: UseJournal, call_number: int, wake: Callable[[], None]) -> None:
        self.command = command
        self.call_number = call_number
        self.wake = wake
        self.ends_at = time.monotonic() + command.timeout
        self.started_at = math.inf
        self.is_read = command.change is None and command.lease is None
        self.is_claimed = False
        self.answer: Stored | JournalError | None = None

    @property
    def time_left(self) -> float:
        return self.ends_at - time.monotonic()

    @property
    def timeout(self) -> float:
        """The time that the journal gets. A use whose turn comes late still gets a fair try."""
        return max(self.time_left, min(self.command.timeout, _MIN_TIMEOUT))


class JournalQueue:
    """A call joins, waits for one of the places, runs its use, and leaves. It is thread-safe."""

    def __init__(self, journal: JournalClient) -> None:
        self._journal = journal
        self._lock = threading.Lock()
        self._waiting: list[JournalUse] = []
        self._placed: set[JournalUse] = set()
        self._silent_since = math.inf
        """When the journal was first asked for something since it last gave an answer."""
        self._contended_at = -math.inf
        """When the journal last answered one call while another was using it."""

    def __len__(self) -> int:
        return len(self._waiting)

    def join(self, use: JournalUse) -> None:
        with self._lock:
            bisect.insort(self._waiting, use, key=_age)
            self._fill_places()

    def must_wait(self, use: JournalUse) -> bool:
        return use.answer is None and use not in self._placed

    def leave(self, use: JournalUse) -> None:
        """Give up the use's place, or its position in the queue. It is safe to call this again."""
        with self._lock:
            index = bisect.bisect_left(self._waiting, use.call_number, key=_age)
            if self._waiting[index : index + 1] == [use]:
                del self._waiting[index]
            self._placed.discard(use)
            if isinstance(use.answer, NeverReached):
                self._fail_waiting_uses(str(use.answer))
            self._fill_places()

    def claim_reads(self, limit: int) -> list[JournalUse]:
        """Return some waiting reads for another call to run. Running one twice does no harm."""
        with self._lock:
            waiting = self._waiting[: PLACES * limit]
            reads = [use for use in waiting if use.is_read and not use.is_claimed][:limit]
            for use in reads:
                use.is_claimed = True
            return reads

    def run(self, own: JournalUse, *claimed: JournalUse) -> None:
        """Give a use to the journal, and then any claimed reads for a short time. This blocks."""
        self._run(own)
        until = time.monotonic() + _MAX_TIME_FOR_OTHERS
        for use in claimed:
            if isinstance(own.answer, Stored) and time.monotonic() < until:
                self._run(use)
            use.is_claimed = False

    def _run(self, use: JournalUse) -> None:
        if use.answer is not None:
            return
        use.started_at = time.monotonic()
        self._silent_since = min(self._silent_since, use.started_at)
        use.answer = self._journal.use(attrs.evolve(use.command, timeout=use.timeout))
        if isinstance(use.answer, Stored):
            self._silent_since = math.inf
            if len(self._placed) > 1:
                self._contended_at = time.monotonic()

    def result(self, use: JournalUse) -> Stored | JournalError:
        """Return the event for the core. A time-out is blamed on whatever took most of the time."""
        answer = use.answer or JournalTimeout("The journal did not answer in time.")
        if isinstance(answer, NeverReached):
            return JournalError(str(answer))  # Traces and Temporal report the name of the class.
        if isinstance(answer, JournalTimeout) and self._was_delayed_by_other_calls(use):
            return ClientBusy("This client had too many other calls to serve before the deadline.")
        return answer

    def _was_delayed_by_other_calls(self, use: JournalUse) -> bool:
        stalled_since = min(use.started_at, self._silent_since)
        halfway = use.ends_at - use.command.timeout / 2
        recently = use.ends_at - _CONTENTION_TIME
        return stalled_since > halfway or min(stalled_since, self._contended_at) > recently

    def _fail_waiting_uses(self, message: str) -> None:
        """Spare each waiting call from spending seconds to find the same wrong host or port."""
        for use in self._waiting:
            if use.answer is None:
                use.answer = JournalError(message)
                use.wake()

    def _fill_places(self) -> None:
        while self._waiting and len(self._placed) < PLACES:
            # In this order, a Ctrl-C between any two statements loses no call.
            use = self._waiting[0]
            self._placed.add(use)
            use.wake()
            del self._waiting[0]


def _age(use: JournalUse) -> int:
    return use.call_number
