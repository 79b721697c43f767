"""How one call waits for its turn. A new payment passes four queues, in this order:

1. **Admission.** Only a few calls per chain may be between their dry run and their send. Otherwise
   a burst would spend the whole rate limit on dry runs, and pay nobody.
2. **The send turn.** Only ``sends_per_chain`` of the client's calls send on a chain at once.
3. **A rate slot**, for each request that KeeperHub counts.
4. **The lease**, which is the send turn between the processes that share a journal. The write
   that records the send asks for it, and the write that records the reply releases it, so a
   process that is alone makes no extra writes.

A paid task needs none of these. Recovery skips admission, goes first in the next two queues, and
does not wait for the lease. Turns only save time and requests: no rule about money depends on them.
"""

import bisect
import contextlib
import math
from collections.abc import Hashable, Iterator

from attrs import evolve

from .._values.policy import Policy
from .._values.reasons import Problem, Reason
from .commands import Flow, Wait
from .deadline import MIN_WAIT, CallDeadline
from .journal import Stored, UseJournal
from .leases import Lease
from .pacing import RECHECK, Slot
from .queues import Priority
from .traffic import ChainTraffic, Traffic

LEASE_SECONDS = 3.0
"""A process that dies holds up the others for at most this long."""
RENEW_EVERY = 1.0
"""How often a lease is renewed, in seconds."""

_RELEASE_TIMEOUT = 0.25
_MAX_WAIT_FOR_OLDER_CALLS = 1.0
_REQUESTS_PER_ATTEMPT = 3  # The dry run, the send and one read of the status.
_GIVE_UP_SPACING = 0.002
"""A waiting call gives up this many seconds earlier for each call that is ahead of it.

Its turn could not come in less time than that. Each call must read the journal before it gives up,
and this spreads those reads out, so that thousands of calls do not all make theirs at the deadline.
"""

_NO_TURN = Problem(Reason.DEADLINE, "Other sends on this chain took up the time.")
_NO_RATE_ROOM = Problem(Reason.RATE_LIMITED, "KeeperHub's rate limit left no room in time.")
_NO_LEASE = Problem(Reason.DEADLINE, "Other processes' sends from this wallet took up the time.")


class CallTurns(CallDeadline):
    def __init__(
        self, traffic: Traffic, policy: Policy, owner: Hashable, deadline: float, queued: bool
    ) -> None:
        super().__init__(deadline, queued)
        self._lease: Lease | None = None
        """The lease that this call holds or is waiting for."""
        self._traffic = traffic
        self._policy = policy
        self._ticket = traffic.new_ticket(owner)
        self._chain: ChainTraffic | None = None
        """The chain that this call wants to send on, once it has asked for any turn there."""
        self._has_waited = self._was_admitted = False
        self._ahead_in_lease = 0
        self._slot: Slot | None = None

    def close(self) -> None:
        """Leave every queue, and release every turn that this call holds."""
        if self._slot:
            self._traffic.pacer.used(self._slot, None, self._slot.frees_at)
            self._slot = None
        self._traffic.pacer.leave(self._ticket)
        self.let_others_go_first()
        self.release_send_turn()

    # Admission

    @contextlib.contextmanager
    def keeping_place(self, chain_id: int) -> Iterator[None]:
        """Make newer calls wait briefly for this one, while it first reads the journal."""
        chain = self._traffic.chain(chain_id)
        bisect.insort(chain.reading, self._ticket)
        try:
            yield
        finally:
            del chain.reading[bisect.bisect_left(chain.reading, self._ticket)]
            if chain.admission.has_room:
                chain.admission.wake_first()

    def acquire_admission(self, chain_id: int) -> Flow[bool]:
        """Wait until this call may begin a new attempt, and return whether it had to wait."""
        self._chain = self._traffic.chain(chain_id)
        return self._acquire_admission(self._chain)

    def _acquire_admission(self, chain: ChainTraffic) -> Flow[bool]:
        admission, due, waited = chain.admission, self._traffic.requests_due, False
        self.check_not_draining()
        if self._ticket in admission.holders:
            return False
        while True:
            ahead = admission.join(self._ticket, Priority.SIMULATE)
            if ahead >= self._policy.max_waiting and not (self._queued or self._has_waited):
                message = (
                    f"{self._policy.max_waiting:,} calls are already waiting to send on this "
                    "chain, which is the limit (Policy.max_waiting). Try again later."
                )
                self.give_up(Problem(Reason.CLIENT_BUSY, message))
            wait, problem = RECHECK, _NO_TURN
            if ahead == 0 and admission.has_room:
                self.check_time_to_send()
                wait, problem = self._time_until_rate_room(), _NO_RATE_ROOM
                if wait <= 0:
                    wait, problem = self._time_to_wait_for_older_calls(chain), _NO_TURN
                if wait <= 0:
                    break
            waited = True
            yield from self._wait_in_queue(min(wait, RECHECK), problem, ahead * _GIVE_UP_SPACING)
        admission.take(self._ticket)
        due[self._ticket], self._was_admitted = _REQUESTS_PER_ATTEMPT, True
        return waited

    def _time_to_wait_for_older_calls(self, chain: ChainTraffic) -> float:
        """Reads can finish out of order. One that hangs must not hold up the other calls."""
        if not chain.reading or chain.reading[0] > self._ticket:
            return 0
        patience = min(_MAX_WAIT_FOR_OLDER_CALLS, self._deadline / 4)
        return self.started_at + patience - self.now.monotonic

    def _time_until_rate_room(self) -> float:
        """Return how long a new dry run must wait, so that every admitted call can finish."""
        pacer, now = self._traffic.pacer, self.now.monotonic
        due = sum(self._traffic.requests_due.values())
        time_left = math.inf if self._queued else max(self.time_left, 0)
        if pacer.time_until_room(_REQUESTS_PER_ATTEMPT, now) > time_left:
            self.give_up(_NO_RATE_ROOM)
        if pacer.time_until_room(due + _REQUESTS_PER_ATTEMPT, now) > time_left:
            return RECHECK  # There is room for this call only if another one gives up.
        # With nothing due, the dry run waits for its slot in the pacer's queue.
        return pacer.time_until_room(due + 1, now) if due else 0

    def check_time_to_send(self) -> None:
        """Give up if waiting has left too little time to see a send through.

        A send that the deadline cuts short would end as ``Unknown``, and one that is never made
        ends as ``Failed``. A call that did not wait always tries, whatever its deadline.
        """
        if self._chain and self._has_waited and not self._queued:
            needed = self._chain.expected_send_time * 1.1 + self._traffic.last_read_time
            if self.time_left < needed:
                self.give_up(_NO_TURN)

    @property
    def was_never_admitted(self) -> bool:
        """Whether the call gave up before its first turn, and so made no dry run and no send."""
        return self._chain is not None and not self._was_admitted

    def release_admission(self) -> None:
        if self._chain:
            self._chain.admission.release(self._ticket)

    def let_others_go_first(self) -> None:
        """Let other calls go ahead, because this one is about to wait for something slow."""
        self.release_admission()
        if self._traffic.requests_due.pop(self._ticket, None) is not None:
            for chain in self._traffic.chains.values():
                chain.admission.wake_first()

    # The send turn

    def acquire_send_turn(self, chain_id: int, priority: Priority) -> Flow[None]:
        """Wait until fewer than ``sends_per_chain`` other calls are sending on this chain."""
        self.check_not_draining()
        chain = self._chain = self._traffic.chain(chain_id)
        self._was_admitted = True
        if priority is Priority.SEND:
            # A call that stepped aside after its dry run counts again, and does not queue again.
            chain.admission.take(self._ticket)
            self._traffic.requests_due[self._ticket] = _REQUESTS_PER_ATTEMPT - 1
        else:
            self.let_others_go_first()
        while self._ticket not in chain.sending.holders:
            if chain.sending.join(self._ticket, priority) == 0 and chain.sending.has_room:
                chain.sending.take(self._ticket)
            else:
                yield from self._wait_in_queue(RECHECK, _NO_TURN)

    def record_send_time(self, seconds: float) -> None:
        assert self._chain
        self._chain.recent_send_times.append(seconds)

    def release_send_turn(self) -> None:
        if self._chain:
            self._chain.sending.release(self._ticket)
        self.release_lease()

    # Rate slots

    def _wait_for_rate_slot(self, priority: Priority) -> Flow[None]:
        if priority is Priority.SETTLE:
            self.release_admission()
        elif priority is Priority.SIMULATE and self._chain:
            yield from self._acquire_admission(self._chain)  # It stepped aside before this retry.
        pacer, due = self._traffic.pacer, self._traffic.requests_due
        while not isinstance(turn := pacer.take(self._ticket, priority, self.now.monotonic), Slot):
            yield from self._wait_in_queue(turn, _NO_RATE_ROOM)
        self._slot = turn
        if due.get(self._ticket):
            due[self._ticket] -= 1

    def release_rate_slot(self) -> None:
        """Give back a slot whose request the server did not count."""
        if self._slot:
            self._traffic.pacer.give_back(self._slot)
            self._slot = None

    # The lease

    def request_lease(self, name: str, holder: str) -> None:
        """Ask for the lease in each of this call's uses of the journal, until it is released."""
        slots = self._policy.sends_per_chain
        self._lease = Lease(name=name, holder=holder, seconds=LEASE_SECONDS, slots=slots)

    def release_lease(self) -> None:
        """Release the lease in the client's next use of the journal, which saves a write."""
        if self._lease:
            self._traffic.leases_to_release.append(evolve(self._lease, seconds=0))
        self._lease = None

    def forget_lease(self) -> None:
        """The journal failed or has no leases. If it did store the request, that will expire."""
        self._lease = None

    def next_lease_request(self) -> Lease | None:
        """Return the lease request for the call's next ``UseJournal`` to carry."""
        releases = self._traffic.leases_to_release
        return self._lease or (releases.pop() if releases else None)

    def flush_lease_release(self) -> Flow[None]:
        """Make a release that no other use of the journal has carried."""
        if self.time_left > _RELEASE_TIMEOUT and (release := self.next_lease_request()):
            yield UseJournal(task_id=None, timeout=_RELEASE_TIMEOUT, lease=release)

    def lease_renewal(self) -> UseJournal | None:
        if self._lease is None:
            return None
        timeout = max(min(RENEW_EVERY, self.time_left), MIN_WAIT)
        return UseJournal(task_id=None, timeout=timeout, lease=self._lease)

    def wait_for_lease(self, ahead: int) -> Flow[None]:
        """Poll the journal until this call holds the lease, or the journal cannot tell."""
        assert self._chain
        started, send_time = self.now.monotonic, self._chain.expected_send_time
        while ahead:
            # The wallet is idle until the next poll, so the interval is a small part of the wait.
            interval = max(send_time, self.now.monotonic - started, 0.5) / 50
            interval = max(interval * ahead, send_time / 2 * (ahead - 1))
            yield from self._wait_in_queue(interval, _NO_LEASE)
            ahead = self._ahead_in_lease

    # Waiting

    def _wait_in_queue(
        self, seconds: float, if_out_of_time: Problem, margin: float = 0.0
    ) -> Flow[None]:
        """Wait for a turn, but give up ``margin`` seconds before the deadline."""
        self.check_not_draining()
        self._has_waited, started = True, self.now.monotonic
        if not self._queued:
            seconds = min(seconds, self.time_left - margin)
        if self.time_left - (0 if self._queued else margin) <= MIN_WAIT:
            self.give_up(if_out_of_time)
        yield from self._sleep(seconds)
        if self._queued:
            self.ends_at += self.now.monotonic - started
        self.check_not_draining()
        if self.time_left <= MIN_WAIT:
            self.give_up(if_out_of_time)

    def _sleep(self, seconds: float) -> Flow[None]:
        """Wait for at most ``seconds``, without letting the lease expire."""
        yield Wait(seconds=max(min(seconds, RENEW_EVERY) if self._lease else seconds, MIN_WAIT))
        if renewal := self.lease_renewal():
            answer = yield renewal
            self._ahead_in_lease = (answer.ahead or 0) if isinstance(answer, Stored) else 0
