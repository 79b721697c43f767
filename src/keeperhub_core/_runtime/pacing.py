"""Keeps a client under KeeperHub's rate limit. All times here are on the monotonic clock."""

import enum
import math
from collections import deque

import attrs

from .._wire.replies import Allowance

WINDOW = 60.0
"""KeeperHub counts requests over a sliding minute. Its headers give the limit, but not this."""
_MAX_TRAVEL_TIME = 2.0  # The server counts a request when it arrives, which is within this time.
_MARGIN = 0.05
_MAX_FOREIGN_REQUESTS = 10_000  # This bounds the memory that a wrong header can use.


class Priority(enum.IntEnum):
    """Lower values go first, so open work is settled before new work is started."""

    SETTLE = 0
    SEND = 1
    SIMULATE = 2


@attrs.define(eq=False)
class Slot:
    """One request's entry in the window."""

    frees_at: float
    serial: int = 0
    """How many slots had ever been taken when this one was."""
    logged: int = 0
    """How many slots were in the window then, including this one."""
    in_flight: int = 0
    """How many other requests were unanswered then."""


class Pacer:
    """A local copy of the server's log of recent requests, corrected by each reply's headers."""

    def __init__(self) -> None:
        self.limit: int | None = None
        """Requests allowed in one window. It is None until a reply has given it."""
        self._log: deque[Slot] = deque()
        self._serial = 0
        self._in_flight = 0
        self._held_off_until = -math.inf
        self._corrected_at = -math.inf

    def time_until_room(self, requests: int, now: float) -> float:
        """Return the seconds until the last of so many more requests could be made."""
        while self._log and self._log[0].frees_at <= now:
            self._log.popleft()
        room_at = max(now, self._held_off_until)
        if self.limit:
            # With a tiny limit, later requests must also wait for the earlier ones to expire.
            windows, rest = divmod(requests - 1, self.limit)
            if (surplus := len(self._log) + rest - self.limit) >= 0:
                room_at = max(room_at, self._log[surplus].frees_at)
            room_at += windows * WINDOW
        return room_at - now

    def take(self, now: float) -> Slot:
        """Log one request, for which the caller has made sure that there is room."""
        self._serial += 1
        frees_at = now + _MAX_TRAVEL_TIME + WINDOW
        slot = Slot(frees_at, self._serial, len(self._log) + 1, self._in_flight)
        self._log.append(slot)
        self._in_flight += 1
        return slot

    def give_back(self, slot: Slot) -> None:
        """The request was never made, or the server refused it without counting it."""
        self._in_flight -= 1
        if slot in self._log:
            self._log.remove(slot)

    def used(self, slot: Slot, allowance: Allowance | None, now: float) -> None:
        """The request has ended, and the server may have counted it."""
        self._in_flight -= 1
        slot.frees_at = min(slot.frees_at, now + WINDOW + _MARGIN)
        if allowance:
            self._correct_log(slot, allowance, now)

    def hold_off(self, seconds: float, now: float) -> None:
        """The server answered 429, so no call makes a request for this long."""
        self._held_off_until = max(self._held_off_until, now + min(seconds, WINDOW))

    def _correct_log(self, slot: Slot, allowance: Allowance, now: float) -> None:
        self.limit = allowance.limit
        counted = allowance.limit - allowance.remaining
        # Our requests that overlapped this one may or may not be in the server's count.
        later = self._serial - slot.serial
        oldest_is_unchanged = len(self._log) == slot.logged + later
        foreign = min(counted - slot.logged - later, _MAX_FOREIGN_REQUESTS)
        if foreign > 0:  # Another process uses the same API key.
            self._add_foreign_requests(foreign, allowance, now)
        self._corrected_at = now
        while len(self._log) > counted + later + slot.in_flight:
            self._log.popleft()
        # The header describes the oldest request when this one arrived, which may have expired.
        if self._log and allowance.frees_in is not None and oldest_is_unchanged:
            self._log[0].frees_at = min(self._log[0].frees_at, now + allowance.frees_in + _MARGIN)

    def _add_foreign_requests(self, count: int, allowance: Allowance, now: float) -> None:
        """Log other processes' requests, as if they came evenly since the last correction.

        A guess that is too early costs one 429, which the server does not count. A guess that is
        too late can leave this process idle while it holds the lease, and so stall a whole fleet.
        """
        last = now + WINDOW
        oldest = now + min(WINDOW if allowance.frees_in is None else allowance.frees_in, WINDOW)
        first = max(oldest, self._corrected_at + WINDOW)
        slots = [Slot(first + (last - first) * n / count + _MARGIN) for n in range(count)]
        self._log = deque(sorted([*self._log, *slots], key=lambda slot: slot.frees_at))
        self._serial += count
