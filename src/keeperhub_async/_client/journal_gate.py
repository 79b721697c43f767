"""Lets a few of a client's calls use the journal at once, the oldest first.

Without this, a burst of calls would all wait on the journal's lock, and its time-outs would report
a healthy journal as unavailable. Because the oldest call goes first, one that is recording a send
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

_MIN_TIMEOUT = 0.05
"""The seconds that the journal gets even for a use whose turn came late."""
_MIN_SILENCE = 1.0
"""In a burst, a healthy journal can go this many seconds without giving an answer."""


class JournalUse:
    """One ``UseJournal`` command of one call. Its time-out includes its wait at the gate."""

    def __init__(self, command: UseJournal, call_number: int, wake: Callable[[], None]) -> None:
        self.command = command
        self.call_number = call_number
        self.wake = wake
        self.ends_at = time.monotonic() + command.timeout
        self.asked_at = math.inf
        self.answer: Stored | JournalError | None = None

    @property
    def time_left(self) -> float:
        return self.ends_at - time.monotonic()

    @property
    def timeout(self) -> float:
        return max(self.time_left, min(self.command.timeout, _MIN_TIMEOUT))


class JournalGate:
    """A call joins, waits for one of the places, runs its use, and leaves. It is thread-safe."""

    def __init__(self, journal: JournalClient) -> None:
        self._journal = journal
        self._lock = threading.Lock()
        self._waiting: list[JournalUse] = []
        self._placed: set[JournalUse] = set()
        self._busy_at = -math.inf
        """When the journal last answered one call while another was using it."""
        self._asked_at = math.inf
        """When the journal was first given a use since it last answered one."""

    def __len__(self) -> int:
        return len(self._waiting)

    def join(self, use: JournalUse) -> None:
        with self._lock:
            bisect.insort(self._waiting, use, key=_age)
            self._fill_places(joining=use)

    def must_wait(self, use: JournalUse) -> bool:
        return use.answer is None and use not in self._placed

    def may_run(self, use: JournalUse) -> bool:
        return use.answer is None and use in self._placed

    def run(self, use: JournalUse) -> None:
        """Give a use to the journal. This blocks."""
        use.asked_at = time.monotonic()
        self._asked_at = min(self._asked_at, use.asked_at)
        use.answer = self._journal.use(attrs.evolve(use.command, timeout=use.timeout))
        if isinstance(use.answer, Stored):
            self._asked_at = math.inf
            if len(self._placed) > 1:
                self._busy_at = time.monotonic()

    def leave(self, use: JournalUse) -> None:
        """Give up the use's place, or its position in the queue. It is safe to call this again."""
        with self._lock:
            index = bisect.bisect_left(self._waiting, use.call_number, key=_age)
            if self._waiting[index : index + 1] == [use]:
                del self._waiting[index]
            self._placed.discard(use)
            if isinstance(use.answer, NeverReached):
                # Each waiting call would spend seconds to find the same wrong host or port.
                for other in self._waiting:
                    other.answer = JournalError(str(use.answer))
                    other.wake()
            self._fill_places()

    def result(self, use: JournalUse) -> Stored | JournalError:
        """Return the event for the core."""
        answer = use.answer or JournalTimeout("The journal did not answer in time.")
        if isinstance(answer, NeverReached):
            return JournalError(str(answer))  # Traces and Temporal report the name of the class.
        if isinstance(answer, JournalTimeout) and not self._is_journal_to_blame(use):
            return ClientBusy("This client had too many other calls to serve before the deadline.")
        return answer

    def _is_journal_to_blame(self, use: JournalUse) -> bool:
        """It is if it was asked in the first half of the wait, and then answered no other call."""
        half = use.command.timeout / 2
        was_silent = use.ends_at - self._busy_at >= max(half, _MIN_SILENCE)
        return was_silent and min(use.asked_at, self._asked_at) < use.ends_at - half

    def _fill_places(self, joining: JournalUse | None = None) -> None:
        while self._waiting and len(self._placed) < PLACES:
            # In this order, a Ctrl-C between any two statements loses no call.
            use = self._waiting[0]
            self._placed.add(use)
            if use is not joining:  # It is awake, and a wake-up would cut its next wait short.
                use.wake()
            del self._waiting[0]


def _age(use: JournalUse) -> int:
    return use.call_number
