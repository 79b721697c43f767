"""The queues that all the calls of one client share. ``turns.py`` explains how a call uses them."""

import itertools
from collections import deque
from collections.abc import Hashable

from .._values.policy import Policy
from .leases import Lease
from .pacing import Pacer
from .queues import Semaphore, Ticket


class ChainTraffic:
    """The calls that want to send on one chain."""

    def __init__(self, woken: list[Hashable], sends_at_once: int) -> None:
        self.reading: list[Ticket] = []
        """The calls that are making their first read of the journal, oldest first."""
        # One spare place lets the next call finish its dry run while the others are sending.
        self.admission = Semaphore(woken, sends_at_once + 1)
        self.sending = Semaphore(woken, sends_at_once)
        self.recent_send_times: deque[float] = deque(maxlen=5)

    @property
    def expected_send_time(self) -> float:
        return max(self.recent_send_times, default=0.0)


class Traffic:
    def __init__(self, policy: Policy) -> None:
        self.woken: list[Hashable] = []
        """The owners of the calls whose turn may have come, until the driver takes them."""
        self.pacer = Pacer(self.woken)
        self.chains: dict[int, ChainTraffic] = {}
        self.requests_due: dict[Ticket, int] = {}
        """How many more requests each admitted call needs, if nothing goes wrong."""
        self.leases_to_release: deque[Lease] = deque(maxlen=16)
        """Each is released by the client's next use of the journal, or else it expires."""
        self.last_read_time = 0.0
        """How many seconds the latest answered request took, other than a send."""
        self._policy = policy
        self._numbers = itertools.count()

    def new_ticket(self, owner: Hashable) -> Ticket:
        return Ticket(next(self._numbers), owner)

    def chain(self, chain_id: int) -> ChainTraffic:
        if chain_id not in self.chains:
            self.chains[chain_id] = ChainTraffic(self.woken, self._policy.sends_per_chain)
        return self.chains[chain_id]

    @property
    def is_congested(self) -> bool:
        """Whether there is a rate limit, and calls are waiting to be admitted under it."""
        return self.pacer.limit is not None and any(
            chain.admission.waiting for chain in self.chains.values()
        )
