"""All of one call's waiting. A new payment passes four queues, in this order:

1. **Admission.** Only a few calls per chain may be between their dry run and their send. Otherwise
   a burst would spend the whole rate limit on dry runs, and pay nobody.
2. **The send turn.** Only ``sends_per_chain`` of the client's calls send on a chain at once, since
   KeeperHub makes a wallet's sends wait for its nonce, and fails those that wait too long.
3. **A rate slot**, for each request that KeeperHub counts.
4. **The lease**, which is the send turn between the processes that share a journal. The write
   that records the send asks for it, and the write that records the reply releases it, so a
   process that is alone makes no extra writes.

A paid task needs none of these. A repeated send skips admission, goes first in the next two queues,
and does not wait for the lease.

The queues only save time and requests. No rule about money depends on them.
"""

import bisect
import contextlib
import math
from collections.abc import Callable, Hashable, Iterator

from attrs import evolve

from .._task.storage import Lease, Stored, UseJournal
from .._values.policy import Policy
from .._values.reasons import Problem, Reason
from .._wire import decoding
from .._wire.replies import NoReply, Reply
from .._wire.request_errors import is_rate_limit
from .commands import Flow, Notify, Wait
from .deadline import MIN_WAIT, CallDeadline
from .pacing import Priority, Slot
from .queues import ChainQueues, ClientQueues

_REQUESTS_PER_ATTEMPT = 3  # The dry run, the send and one read of the status.
_SEND_TIME_MARGIN = 1.1
"""A send is allowed this many times as long as the slowest of the recent ones."""
_LEASE_POLLS_PER_WAIT = 50
"""The wallet is idle from a lease's release until the next poll, so polls are this frequent."""
_STATUS_POLL_GROWTH = 3
"""Under congestion, the next poll of a status waits this many times the wait so far."""

# The rest are in seconds.
LEASE_SECONDS = 3.0
"""A process that dies holds up the others for at most this long."""
RENEW_EVERY = 1.0
"""How often a lease is renewed."""
_SHORTEST_LEASE_WAIT = 0.5
"""Every wait for a lease is expected to last this long, which bounds the load on the journal."""
_RELEASE_TIMEOUT = 0.25
_LOOK_AGAIN = 5.0
"""How long a call waits in a queue before it looks again, if nothing wakes it."""
_MAX_WAIT_FOR_OLDER_CALLS = 1.0
_MAX_STATUS_POLL_INTERVAL = 30.0
_GIVE_UP_SPACING = 0.002
"""A waiting call gives up this much earlier for each call that is ahead of it.

Its turn could not come in less time than that. Each call must read the journal before it gives up,
and this spreads those reads out, so that thousands of calls do not all make theirs at the deadline.
"""

_NO_TURN = Problem(Reason.DEADLINE, "Other sends on this chain took up the time.")
_NO_RATE_ROOM = Problem(Reason.RATE_LIMITED, "KeeperHub's rate limit left no room in time.")
_NO_LEASE = Problem(Reason.DEADLINE, "Other processes' sends from this wallet took up the time.")


class Turns:
    """One call's place in each queue. A wait that cannot end in time makes the call give up.

    ``announce`` builds the step that tells the user why the call is waiting.
    """

    def __init__(
        self,
        queues: ClientQueues,
        policy: Policy,
        owner: Hashable,
        deadline: CallDeadline,
        announce: Callable[[str], Notify],
    ) -> None:
        self._queues = queues
        self._policy = policy
        self._ticket = queues.new_ticket(owner)
        self._deadline = deadline
        self._announce = announce
        self._chain: ChainQueues | None = None
        """The chain that this call wants to send on, once it has asked for any turn there."""
        self._has_waited = self._was_admitted = False
        self._slot: Slot | None = None
        self._lease_to_request: Lease | None = None
        """The lease that the call's next use of the journal must ask for."""
        self._lease: Lease | None = None
        """The lease that this call has asked for. It holds it if nobody is ahead."""
        self._ahead_in_lease = 0
        self._waited_for_lease = False
        self._send_began_at = 0.0
        self._polling_since: float | None = None

    @property
    def _now(self) -> float:
        return self._deadline.now.monotonic

    def leave_queues(self) -> None:
        """Leave every queue, and release every turn that this call holds."""
        if self._slot:  # Its request was cut short, and the server may count it at any time.
            self._queues.pacer.used(self._slot, None, self._slot.frees_at)
            self._drop_rate_slot()
        self._queues.rate_slots.leave(self._ticket)
        self._queues.wallet_check.release(self._ticket)
        self.step_aside()
        self.release_send_turn()

    def finish(self) -> Flow[None]:
        """Leave every queue, and make a lease's release that no use of the journal has carried."""
        self.leave_queues()
        if self._deadline.time_left > _RELEASE_TIMEOUT and (release := self.next_lease_request()):
            yield UseJournal(task_id=None, timeout=_RELEASE_TIMEOUT, lease=release)

    def wait_to_check_wallet(self) -> Flow[contextlib.AbstractContextManager[object]]:
        """Let one call at a time read KeeperHub's runs, since the others need the same answers."""
        turn, has_waited = self._queues.wallet_check, self._has_waited
        while turn.join(self._ticket, Priority.SIMULATE) or not turn.has_room:
            yield from self._wait_in_queue(_LOOK_AGAIN, _NO_TURN)
        turn.take(self._ticket)
        self._has_waited = has_waited  # This was not a wait for other sends.
        scope = contextlib.ExitStack()
        scope.callback(turn.release, self._ticket)
        return scope

    # Admission

    @contextlib.contextmanager
    def keeping_place(self, chain_id: int) -> Iterator[None]:
        """Make newer calls wait briefly for this one, while it reads the journal or the runs."""
        chain = self._queues.chain(chain_id)
        bisect.insort(chain.reading, self._ticket)
        try:
            yield
        finally:
            del chain.reading[bisect.bisect_left(chain.reading, self._ticket)]
            if chain.admission.has_room:
                chain.admission.wake_first()

    def wait_for_admission(self, chain_id: int) -> Flow[bool]:
        """Wait until this call may begin a new attempt, and return whether it had to wait."""
        self._chain = self._queues.chain(chain_id)
        return self._wait_for_admission(self._chain)

    @property
    def was_never_admitted(self) -> bool:
        """Whether the call gave up before its first turn, and so made no dry run and no send."""
        return self._chain is not None and not self._was_admitted

    def step_aside(self) -> None:
        """Let other calls be admitted, because this one is about to wait for something slow."""
        self._release_admission()
        if self._queues.requests_due.pop(self._ticket, None) is not None:
            for chain in self._queues.chains.values():
                chain.admission.wake_first()

    def _wait_for_admission(self, chain: ChainQueues) -> Flow[bool]:
        admission, deadline, waited = chain.admission, self._deadline, False
        deadline.check_not_draining()
        if self._ticket in admission.holders:
            return False
        while True:
            ahead = admission.join(self._ticket, Priority.SIMULATE)
            if ahead >= self._policy.max_waiting and not (
                deadline.excludes_queueing or self._has_waited
            ):
                message = (
                    f"{self._policy.max_waiting:,} calls are already waiting to send on this "
                    "chain, which is the limit (Policy.max_waiting). Try again later."
                )
                deadline.give_up(Problem(Reason.CLIENT_BUSY, message))
            wait, problem = _LOOK_AGAIN, _NO_TURN
            if ahead == 0 and admission.has_room:
                self._check_time_to_send(chain)
                wait, problem = self._time_until_rate_room(), _NO_RATE_ROOM
                if wait <= 0:
                    wait, problem = self._time_to_wait_for_older_calls(chain), _NO_TURN
                if wait <= 0:
                    break
            waited, margin = True, ahead * _GIVE_UP_SPACING
            yield from self._wait_in_queue(min(wait, _LOOK_AGAIN), problem, margin)
        self._admit(chain, _REQUESTS_PER_ATTEMPT)
        return waited

    def _admit(self, chain: ChainQueues, requests_due: int) -> None:
        chain.admission.take(self._ticket)
        self._queues.requests_due[self._ticket], self._was_admitted = requests_due, True

    def _release_admission(self) -> None:
        if self._chain:
            self._chain.admission.release(self._ticket)

    def _time_to_wait_for_older_calls(self, chain: ChainQueues) -> float:
        """Reads can finish out of order. One that hangs must not hold up the other calls."""
        if not chain.reading or chain.reading[0] > self._ticket:
            return 0
        patience = min(_MAX_WAIT_FOR_OLDER_CALLS, self._deadline.seconds / 4)
        return self._deadline.started_at + patience - self._now

    def _time_until_rate_room(self) -> float:
        """Return how long a new dry run must wait, so that every admitted call can finish."""
        pacer, deadline, now = self._queues.pacer, self._deadline, self._now
        due = sum(self._queues.requests_due.values())
        time_left = math.inf if deadline.excludes_queueing else max(deadline.time_left, 0)
        if pacer.time_until_room(_REQUESTS_PER_ATTEMPT, now) > time_left:
            deadline.give_up(_NO_RATE_ROOM)
        if pacer.time_until_room(due + _REQUESTS_PER_ATTEMPT, now) > time_left:
            return _LOOK_AGAIN  # There is room for this call only if another one gives up.
        # With nothing due, the dry run waits in the queue for rate slots.
        return pacer.time_until_room(due + 1, now) if due else 0

    # Sending

    def wait_to_send(
        self, chain_id: int, sender: str, task_id: str, is_repeat: bool
    ) -> Flow[contextlib.AbstractContextManager[None]]:
        """Wait until the client has room for a send, and return the scope in which to make it.

        The scope covers the write that records the send, and its request. Leaving it gives back a
        rate slot that was not used, and has the next write release the lease. The send turn lasts
        until ``release_send_turn``, because a send whose reply was lost may still hold the nonce.

        A repeat must have called ``wait_to_recover`` first.
        """
        chain = self._chain = self._queues.chain(chain_id)
        if is_repeat:
            yield from self.wait_for_rate_slot(Priority.SETTLE)
        else:
            self._deadline.check_not_draining()
            # A call that stepped aside after its dry run counts again, and does not queue again.
            self._admit(chain, _REQUESTS_PER_ATTEMPT - 1)
            yield from self._wait_for_send_turn(chain, Priority.SEND)
            yield from self.wait_for_rate_slot(Priority.SEND)
            self._check_time_to_send(chain)
        name, slots = f"send {sender} {chain_id}", self._policy.sends_per_chain
        return self._sending(Lease(name=name, holder=task_id, seconds=LEASE_SECONDS, slots=slots))

    def wait_to_recover(self, chain_id: int) -> Flow[None]:
        """Take the send turn ahead of new work, so that no new send overtakes an open one."""
        self._deadline.check_not_draining()
        self._chain, self._was_admitted = self._queues.chain(chain_id), True
        self.step_aside()
        yield from self._wait_for_send_turn(self._chain, Priority.SETTLE)

    def send_ended(self, was_executed: bool) -> None:
        """A send's request is over. Only one that was executed shows how long the next takes."""
        assert self._chain
        self._release_admission()
        if was_executed:
            self._chain.recent_send_times.append(self._now - self._send_began_at)

    def release_send_turn(self) -> None:
        if self._chain:
            self._chain.send_turns.release(self._ticket)
        self._release_lease()

    @contextlib.contextmanager
    def _sending(self, lease: Lease) -> Iterator[None]:
        # An exception ends the call, and ``leave_queues`` then releases everything.
        self._lease_to_request, self._waited_for_lease = lease, False
        self._send_began_at = self._now
        yield
        self._give_back_rate_slot()
        if not self._waited_for_lease:  # Otherwise the call keeps the lease for its next try.
            self._release_lease()

    def _wait_for_send_turn(self, chain: ChainQueues, priority: Priority) -> Flow[None]:
        turns = chain.send_turns
        while self._ticket not in turns.holders:
            if turns.join(self._ticket, priority) == 0 and turns.has_room:
                turns.take(self._ticket)
            else:
                yield from self._wait_in_queue(_LOOK_AGAIN, _NO_TURN)

    def _check_time_to_send(self, chain: ChainQueues) -> None:
        """Give up if waiting has left too little time to see a send through.

        A send that the deadline cuts short would end as ``Unknown``, and one that is never made
        ends as ``Failed``. A call that did not wait always tries, whatever its deadline.
        """
        if self._has_waited and not self._deadline.excludes_queueing:
            needed = chain.expected_send_time * _SEND_TIME_MARGIN + self._queues.last_read_time
            if self._deadline.time_left < needed:
                self._deadline.give_up(_NO_TURN)

    # Rate slots

    def wait_for_rate_slot(self, priority: Priority) -> Flow[None]:
        """Wait for room under the rate limit. The call's next request uses the slot."""
        queue, pacer, due = self._queues.rate_slots, self._queues.pacer, self._queues.requests_due
        self._deadline.check_deadline()
        if pacer.time_until_room(1, self._now) > _LOOK_AGAIN:
            yield self._announce("Waiting for room under KeeperHub's rate limit.")
        if priority is Priority.SETTLE:
            self._release_admission()
        elif priority is Priority.SIMULATE and self._chain:
            yield from self._wait_for_admission(self._chain)  # It stepped aside before this retry.
        while True:
            ahead = queue.join(self._ticket, priority)
            wait = _LOOK_AGAIN if ahead else pacer.time_until_room(1, self._now)
            if wait <= 0:
                break
            yield from self._wait_in_queue(wait, _NO_RATE_ROOM)
        queue.leave(self._ticket)
        self._slot = pacer.take(self._now)
        if due.get(self._ticket):
            due[self._ticket] -= 1

    def request_ended(self, answer: Reply | NoReply) -> None:
        """Learn from an answer whether its request was counted, and what the rate limit is."""
        pacer, allowance = self._queues.pacer, None
        if isinstance(answer, NoReply):
            if not answer.sent:
                self._give_back_rate_slot()
        elif is_rate_limit(answer):
            self._give_back_rate_slot()
            pacer.hold_off(decoding.retry_after(answer) or 0, self._now)
        elif answer.status != 429:
            allowance = decoding.allowance(answer)
        if self._slot:
            pacer.used(self._slot, allowance, self._now)
            self._drop_rate_slot()

    def _give_back_rate_slot(self) -> None:
        if self._slot:
            self._queues.pacer.give_back(self._slot)
            self._drop_rate_slot()

    def _drop_rate_slot(self) -> None:
        self._slot = None
        self._queues.rate_slots.wake_first()

    # The lease

    def wait_for_lease(self) -> Flow[None]:
        """Inside a send's scope, poll the journal until no other process is ahead of this call."""
        assert self._chain
        self._give_back_rate_slot()
        self._waited_for_lease = True
        yield self._announce("Waiting for another process's send from this wallet.")
        started, send_time = self._now, self._chain.expected_send_time
        while ahead := self._ahead_in_lease:
            expected_wait = max(send_time, self._now - started, _SHORTEST_LEASE_WAIT)
            interval = expected_wait / _LEASE_POLLS_PER_WAIT * ahead
            # A call further back can sleep through half of each send that has yet to begin.
            yield from self._wait_in_queue(max(interval, send_time / 2 * (ahead - 1)), _NO_LEASE)

    def next_lease_request(self) -> Lease | None:
        """Return the request for the call's next ``UseJournal`` to carry: its own, or a release."""
        self._lease, self._lease_to_request = self._lease_to_request or self._lease, None
        releases = self._queues.leases_to_release
        return self._lease or (releases.pop() if releases else None)

    def journal_answered(self, ahead: int | None) -> None:
        """Take the call's place in the lease's queue from the journal's answer.

        None means that the journal failed or has no leases, and the call goes on without one. If
        the journal did store the request, that will expire.
        """
        self._ahead_in_lease = ahead or 0
        if ahead is None:
            self._lease = None

    def lease_renewal(self) -> UseJournal | None:
        if self._lease is None:
            return None
        timeout = max(min(RENEW_EVERY, self._deadline.time_left), MIN_WAIT)
        return UseJournal(task_id=None, timeout=timeout, lease=self._lease)

    def _release_lease(self) -> None:
        """Release the lease in the client's next use of the journal, which saves a write."""
        if self._lease:
            self._queues.leases_to_release.append(evolve(self._lease, seconds=0))
        self._lease = self._lease_to_request = None

    # Sleeping

    def wait_to_retry(self, seconds: float, is_status_poll: bool) -> Flow[None]:
        """Let other calls go ahead, and sleep for ``seconds`` even if the call is woken early."""
        self.step_aside()
        yield self._announce(f"Asking again in {seconds:.1f} s.")
        until = self._now + seconds
        until_if_congested = self._next_poll_if_congested() if is_status_poll else until
        while (rest := until - self._now) > 0:
            yield from self.sleep(self._deadline.timeout(rest))
            self._deadline.check_not_draining()
            if self._queues.is_congested:
                until = max(until, min(until_if_congested, self._now + _LOOK_AGAIN))

    def wake(self) -> None:
        """End this call's ``Wait`` early. Another of the client's calls may use this."""
        self._queues.woken.append(self._ticket.owner)

    def sleep(self, seconds: float) -> Flow[None]:
        """Wait for at most ``seconds``, without letting the lease expire."""
        yield Wait(seconds=max(min(seconds, RENEW_EVERY) if self._lease else seconds, MIN_WAIT))
        if renewal := self.lease_renewal():
            answer = yield renewal
            self._ahead_in_lease = (answer.ahead or 0) if isinstance(answer, Stored) else 0

    def _next_poll_if_congested(self) -> float:
        """Return when to poll an execution again if other calls are waiting to be admitted.

        Polls have priority, and two calls that polled every two seconds would use the whole rate
        limit. So the interval grows quickly, leaving time for one last poll before the deadline.
        """
        now = self._now
        if self._polling_since is None:
            self._polling_since = now
        interval = min(_STATUS_POLL_GROWTH * (now - self._polling_since), _MAX_STATUS_POLL_INTERVAL)
        return now + min(interval, self._deadline.time_left - _LOOK_AGAIN)

    def _wait_in_queue(
        self, seconds: float, if_out_of_time: Problem, margin: float = 0.0
    ) -> Flow[None]:
        """Wait for a turn, but give up ``margin`` seconds before the deadline."""
        deadline, started = self._deadline, self._now
        deadline.check_not_draining()
        self._has_waited = True
        if not deadline.excludes_queueing:
            seconds = min(seconds, deadline.time_left - margin)
        if deadline.time_left - (0 if deadline.excludes_queueing else margin) <= MIN_WAIT:
            deadline.give_up(if_out_of_time)
        yield from self.sleep(seconds)
        if deadline.excludes_queueing:
            deadline.ends_at += self._now - started
        deadline.check_not_draining()
        if deadline.time_left <= MIN_WAIT:
            deadline.give_up(if_out_of_time)
