"""Whose turn it is, among all the calls of one client. Times here are monotonic."""

import enum
from collections import OrderedDict, deque
from collections.abc import Hashable

import attrs

WINDOW = 60.0
"""KeeperHub counts requests over a sliding minute. Its headers give the limit, but not this."""
RECHECK = 5.0
"""How long a call waits if it is not woken."""
_ARRIVAL = 2.0  # A request is counted when it arrives: before its reply, and surely by now.
_MARGIN = 0.05
_MOST_UNSEEN = 10_000


class Priority(enum.IntEnum):
    """Open work is settled before new work is started."""

    SETTLE = 0
    SEND = 1
    SIMULATE = 2


class _Line:
    def __init__(self, woken: list[Hashable]) -> None:
        self._waiting: list[OrderedDict[Hashable, None]] = [OrderedDict() for _ in Priority]
        self._woken = woken

    def _head(self) -> Hashable | None:
        for queue in self._waiting:
            if queue:
                return next(iter(queue))
        return None

    def _join(self, who: Hashable, priority: Priority) -> bool:
        """Whether ``who`` is now first."""
        self._waiting[priority][who] = None
        return self._head() is who

    def _wake_head(self) -> None:
        if (head := self._head()) is not None:
            self._woken.append(head)

    def leave(self, who: Hashable) -> None:
        for queue in self._waiting:
            if who in queue:
                del queue[who]
                self._wake_head()


class Lane(_Line):
    """The sends in flight on one chain."""

    def __init__(self, woken: list[Hashable], width: int) -> None:
        super().__init__(woken)
        self._width = width
        self._holders: set[Hashable] = set()

    def enter(self, who: Hashable, priority: Priority) -> bool:
        if who not in self._holders:
            if not self._join(who, priority) or len(self._holders) >= self._width:
                return False
            self._holders.add(who)
            super().leave(who)
        return True

    def leave(self, who: Hashable) -> None:
        super().leave(who)
        if who in self._holders:
            self._holders.remove(who)
            self._wake_head()


@attrs.define(eq=False)
class Slot:
    """One request's place in the window."""

    frees_at: float
    serial: int = 0
    logged: int = 0
    """How many slots were taken when this one was, itself included."""
    in_flight: int = 0
    """How many of the others were still unanswered."""


@attrs.frozen
class Allowance:
    """What a reply's headers said of the limit."""

    limit: int
    remaining: int
    frees_in: float | None


class Pacer(_Line):
    """A copy of the service's sliding log, corrected by each reply that describes it."""

    def __init__(self, woken: list[Hashable]) -> None:
        super().__init__(woken)
        self._limit: int | None = None
        self._log: deque[Slot] = deque()
        self._serial = 0
        self._in_flight = 0
        self._closed_until = float("-inf")

    def take(self, who: Hashable, priority: Priority, now: float) -> Slot | float:
        """A slot, or how long to wait before asking again."""
        if not self._join(who, priority):
            return RECHECK
        while self._log and self._log[0].frees_at <= now:
            self._log.popleft()
        if now < self._closed_until:
            return self._closed_until - now
        if self._limit is not None and len(self._log) >= self._limit:
            return self._log[0].frees_at - now
        self.leave(who)
        self._serial += 1
        slot = Slot(now + _ARRIVAL + WINDOW, self._serial, len(self._log) + 1, self._in_flight)
        self._log.append(slot)
        self._in_flight += 1
        return slot

    def give_back(self, slot: Slot) -> None:
        """The request was never made, or was refused without being counted."""
        self._in_flight -= 1
        if slot in self._log:
            self._log.remove(slot)
        self._wake_head()

    def used(self, slot: Slot, allowance: Allowance | None, now: float) -> None:
        self._in_flight -= 1
        slot.frees_at = min(slot.frees_at, now + WINDOW + _MARGIN)
        if allowance:
            self._learn(slot, allowance, now)
        self._wake_head()

    def close(self, seconds: float, now: float) -> None:
        """The service said to stay away, and that holds for every call."""
        self._closed_until = max(self._closed_until, now + min(seconds, WINDOW))

    def _learn(self, slot: Slot, allowance: Allowance, now: float) -> None:
        self._limit = allowance.limit
        counted = allowance.limit - allowance.remaining
        # Requests that overlapped this one may or may not be in the service's count.
        since = self._serial - slot.serial
        unseen = min(counted - slot.logged - since, _MOST_UNSEEN)
        if unseen > 0:  # Another process shares the key.
            self._log.appendleft(Slot(now + min(allowance.frees_in or WINDOW, WINDOW) + _MARGIN))
            self._log.extend(Slot(now + WINDOW) for _ in range(unseen - 1))
            self._serial += unseen
        while len(self._log) > counted + since + slot.in_flight:
            self._log.popleft()
        if self._log and allowance.frees_in is not None and not (since or slot.in_flight):
            self._log[0].frees_at = min(self._log[0].frees_at, now + allowance.frees_in + _MARGIN)


class Traffic:
    """What the calls of one client share."""

    def __init__(self, sends_per_chain: int) -> None:
        self.woken: list[Hashable] = []
        self.pacer = Pacer(self.woken)
        self._width = sends_per_chain
        self._lanes: dict[int, Lane] = {}

    def lane(self, chain_id: int) -> Lane:
        if chain_id not in self._lanes:
            self._lanes[chain_id] = Lane(self.woken, self._width)
        return self._lanes[chain_id]

    def leave_lanes(self, who: Hashable) -> None:
        for lane in self._lanes.values():
            lane.leave(who)
