"""The queues in which the calls of one client wait for their turn."""

import bisect
import enum
from collections.abc import Hashable
from typing import NamedTuple


class Priority(enum.IntEnum):
    """Lower values go first, so open work is settled before new work is started."""

    SETTLE = 0
    SEND = 1
    SIMULATE = 2


class Ticket(NamedTuple):
    """Identifies a call in every queue. Calls of equal priority go in the order they were made."""

    number: int
    owner: Hashable


class Queue:
    """A priority queue of calls. It appends to ``woken`` the owner of each call to be woken."""

    def __init__(self, woken: list[Hashable]) -> None:
        self._entries: list[tuple[Priority, Ticket]] = []
        self._woken = woken

    @property
    def waiting(self) -> int:
        return len(self._entries)

    def join(self, ticket: Ticket, priority: Priority) -> int:
        """Add the call unless it is in the queue already, and return how many are ahead of it."""
        index, is_present = self._find(ticket, priority)
        if not is_present:
            self._entries.insert(index, (priority, ticket))
        return index

    def leave(self, ticket: Ticket) -> None:
        for priority in Priority:
            index, is_present = self._find(ticket, priority)
            if is_present:
                del self._entries[index]
                if index == 0:
                    self.wake_first()

    def wake_first(self) -> None:
        if self._entries:
            self._woken.append(self._entries[0][1].owner)

    def _find(self, ticket: Ticket, priority: Priority) -> tuple[int, bool]:
        index = bisect.bisect_left(self._entries, (priority, ticket))
        return index, self._entries[index : index + 1] == [(priority, ticket)]


class Semaphore(Queue):
    """A queue for one of a fixed number of places."""

    def __init__(self, woken: list[Hashable], places: int) -> None:
        super().__init__(woken)
        self._places = places
        self.holders: set[Ticket] = set()

    @property
    def has_room(self) -> bool:
        return len(self.holders) < self._places

    def take(self, ticket: Ticket) -> None:
        """Give the call a place, even if there is no room."""
        self.holders.add(ticket)
        self.leave(ticket)

    def release(self, ticket: Ticket) -> None:
        """Give up the call's place, or its position in the queue."""
        self.leave(ticket)
        if ticket in self.holders:
            self.holders.remove(ticket)
            self.wake_first()
