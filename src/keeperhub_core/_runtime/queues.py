"""The queues that all the calls of one client share. ``turns.py`` explains what each is for."""

import bisect
import itertools
from collections import deque
from collections.abc import Hashable
from typing import NamedTuple

from .._task.storage import Lease
from .pacing import Pacer, Priority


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


class ChainQueues:
    """The calls that want to send on one chain."""

    def __init__(self, woken: list[Hashable], sends_at_once: int) -> None:
        self.reading: list[Ticket] = []
        """The calls that are reading the journal or checking the wallet, oldest first."""
        # One spare place lets the next call finish its dry run while the others are sending.
        self.admission = Semaphore(woken, sends_at_once + 1)
        self.send_turns = Semaphore(woken, sends_at_once)
        self.recent_send_times: deque[float] = deque(maxlen=5)

    @property
    def expected_send_time(self) -> float:
        return max(self.recent_send_times, default=0.0)


class ClientQueues:
    """Every queue of one client, and the measurements that say how fast they move."""

    def __init__(self, sends_per_chain: int) -> None:
        self.woken: list[Hashable] = []
        """The owners of the calls whose turn may have come, until the driver takes them."""
        self.pacer = Pacer()
        self.rate_slots = Queue(self.woken)
        self.wallet_check = Semaphore(self.woken, 1)
        self.chains: dict[int, ChainQueues] = {}
        self.requests_due: dict[Ticket, int] = {}
        """How many more requests each admitted call needs, if nothing goes wrong."""
        self.leases_to_release: deque[Lease] = deque(maxlen=16)
        """Each is released by the client's next use of the journal, or else it expires."""
        self.last_read_time = 0.0
        """How many seconds the latest answered request took, other than a send."""
        self._sends_per_chain = sends_per_chain
        self._numbers = itertools.count()

    def new_ticket(self, owner: Hashable) -> Ticket:
        return Ticket(next(self._numbers), owner)

    def chain(self, chain_id: int) -> ChainQueues:
        if chain_id not in self.chains:
            self.chains[chain_id] = ChainQueues(self.woken, self._sends_per_chain)
        return self.chains[chain_id]

    @property
    def is_congested(self) -> bool:
        """Whether there is a rate limit, and calls are waiting to be admitted under it."""
        return self.pacer.limit is not None and any(
            chain.admission.waiting for chain in self.chains.values()
        )
