"""Limits how many of a client's calls use the journal at once.

Without this, a burst of calls would all wait on the journal's lock, and its time-outs would report
a healthy journal as unavailable. The oldest call goes first, so a call that is recording a send
never waits behind the first reads of a thousand newer calls.
"""

import bisect
import time
from typing import Protocol

import attrs

from keeperhub_core import ClientBusy, JournalError, JournalTimeout
from keeperhub_core.machine import Stored, UseJournal

PLACES = 4
_MIN_TIMEOUT = 0.05


class Waiter(Protocol):
    number: int
    """Calls are numbered in the order that they were made."""

    def wake(self) -> None: ...


class JournalQueue:
    """It is not thread-safe, so the caller holds the scheduler's lock."""

    def __init__(self) -> None:
        self._waiting: list[Waiter] = []
        self._using: set[Waiter] = set()
        self.last_answer_at = 0.0
        """When the journal last answered any call, on the monotonic clock."""

    def enter(self, call: Waiter) -> bool:
        """Join the queue if the call is not in it yet, and return whether its turn has come."""
        index, is_waiting = self._find(call)
        if not is_waiting and call not in self._using:
            self._waiting.insert(index, call)
            self._fill_places()
        return call in self._using

    def leave(self, call: Waiter) -> None:
        index, is_waiting = self._find(call)
        if is_waiting:
            del self._waiting[index]
        self._using.discard(call)
        self._fill_places()

    def _find(self, call: Waiter) -> tuple[int, bool]:
        index = bisect.bisect_left(self._waiting, call.number, key=lambda each: each.number)
        return index, self._waiting[index : index + 1] == [call]

    def _fill_places(self) -> None:
        while self._waiting and len(self._using) < PLACES:
            call = self._waiting[0]
            call.wake()
            self._using.add(call)
            del self._waiting[0]


class JournalUse:
    """Keeps the time of one ``UseJournal`` command, whose time-out includes the queue."""

    def __init__(self, queue: JournalQueue, command: UseJournal) -> None:
        self._queue, self._command = queue, command
        self._ends_at = time.monotonic() + command.timeout
        self._halfway = self._ends_at - command.timeout / 2
        self._had_its_time = False

    @property
    def time_left(self) -> float:
        return self._ends_at - time.monotonic()

    def begin(self) -> UseJournal:
        """Return the command with the time that it has left, now that its turn has come."""
        self._had_its_time = time.monotonic() < self._halfway
        timeout = max(self.time_left, min(self._command.timeout, _MIN_TIMEOUT))
        return attrs.evolve(self._command, timeout=timeout)

    def end(self, answer: Stored | JournalError | None) -> Stored | JournalError:
        """Return the event for the core. ``answer`` is None if the journal gave none in time."""
        if isinstance(answer, Stored):
            self._queue.last_answer_at = time.monotonic()
            return answer
        answer = answer or JournalTimeout("The journal did not answer in time.")
        was_answering_others = self._queue.last_answer_at > self._halfway
        if isinstance(answer, JournalTimeout) and was_answering_others and not self._had_its_time:
            return ClientBusy("This client had too many other calls to serve before the deadline.")
        return answer
