"""The context of one call to a client's method: its deadline, its turns and its requests."""

import zlib
from collections.abc import Hashable

import attrs

from .._values.limits import Limits
from .._values.outcomes import Outcome
from .._values.policy import Policy, Verification, backoff_delay
from .._values.reasons import Problem, Reason
from .._values.time import Instant, Stamp, as_datetime, elapsed
from .._wire import decoding
from .._wire.request_errors import is_rate_limit
from .commands import CallService, Flow, Notify, Phase, Step, Wait
from .pacing import RECHECK, Priority, Slot, Traffic
from .replies import NoReply, Reply

# These four are in seconds.
_RESERVE = 0.15
"""How much of the deadline is kept for the last read of the journal."""
_MAX_CLOCK_DRIFT = 5.0
"""If the wall and monotonic clocks drift further apart, the machine slept or its clock was set."""
_MAX_REPLY_TIME = 10.0
"""A slower reply may have waited in a buffer, so its ``Date`` header is not the current time."""
_MIN_WAIT = 1e-3


class OutOfTime(Exception):
    """Nothing more can be tried before the deadline."""


@attrs.define
class ClientState:
    """The settings and state that all the calls of one client share."""

    policy: Policy
    limits: tuple[Limits, ...]
    verification: Verification
    key_fingerprint: str
    """A hash that identifies the API key without revealing it."""
    seed: str
    traffic: Traffic
    server_executes_dry_runs: bool = False
    """The server once took a dry run for a real send, so this client makes no more of them."""


class CallContext:
    """The lifecycle makes its requests and waits through this, which enforces the deadline.

    Methods that need time raise ``OutOfTime`` when none is left.
    """

    now: Instant
    """The driver's clocks, updated each time that it advances the machine."""
    last_request_at: Instant

    def __init__(
        self, client: ClientState, owner: Hashable, name: str, deadline: float, queued: bool
    ) -> None:
        self.client = client
        self.task_id: str | None = None
        self.phase = Phase.VALIDATE
        self.last_problem: Problem | None = None
        """The latest thing that went wrong. It explains a call that runs out of time."""
        self.io_count = 0
        """Counts requests and waits. Another caller may change the journal during any of them."""
        self.ends_at = 0.0
        """The deadline, on the monotonic clock."""
        self._owner = owner
        self._name = name
        self._deadline = deadline
        self._reserve = min(_RESERVE, deadline / 5)
        self._queued = queued
        self._backoffs = 0
        self._sends = 0
        self._slot: Slot | None = None
        self._server_clock: tuple[Instant, float | None] | None = None
        """When the last quick reply arrived, and the time in its ``Date`` header."""

    def begin(self, now: Instant) -> None:
        self.now = now
        self.ends_at = now.monotonic + self._deadline

    def expire(self) -> None:
        """Bring the deadline forward to now, leaving only the time to read the journal."""
        self._queued = False
        self.ends_at = min(self.ends_at, self.now.monotonic + self._reserve)

    def close(self) -> None:
        """Leave every queue, and release every turn that this call holds."""
        traffic = self.client.traffic
        if self._slot:
            traffic.pacer.used(self._slot, None, self._slot.frees_at)
            self._slot = None
        traffic.pacer.leave(self._owner)
        self.release_send_turn()

    def new_send_id(self) -> str:
        self._sends += 1
        return f"{self._name}.{self._sends}"

    def notify(
        self,
        kind: str,
        message: str,
        execution_id: str | None = None,
        outcome: Outcome | None = None,
    ) -> Notify:
        """Build the command that reports one step to the log and the ``on_step`` hook."""
        step = Step(
            phase=self.phase,
            kind=kind,
            message=message,
            at=as_datetime(self.now.wall),
            task_id=self.task_id,
            execution_id=execution_id,
            outcome=outcome,
        )
        return Notify(step=step)

    # Time

    @property
    def time_left(self) -> float:
        """The seconds that remain for requests and waits."""
        return self.ends_at - self._reserve - self.now.monotonic

    def check_deadline(self) -> None:
        if self.time_left <= _MIN_WAIT:
            raise OutOfTime

    def timeout(self, longest: float) -> float:
        """Return ``longest``, or the time that is left if that is shorter."""
        self.check_deadline()
        return min(longest, self.time_left)

    @property
    def server_clock_synced(self) -> bool:
        """Whether a quick reply has arrived since this machine last slept or had its clock set."""
        if not self._server_clock:
            return False
        then = self._server_clock[0]
        drift = (self.now.wall - then.wall) - (self.now.monotonic - then.monotonic)
        return abs(drift) < _MAX_CLOCK_DRIFT

    def stamp(self) -> Stamp:
        """Return the current time on the local clocks and, if it is known, on the server's."""
        server = None
        if self._server_clock and self.server_clock_synced:
            then, date = self._server_clock
            server = None if date is None else date + self.now.monotonic - then.monotonic
        return Stamp(self.now.wall, self.now.monotonic, self.client.seed, server)

    def back_off(self, retry_after: float | None = None) -> Flow[None]:
        """Wait before a retry: as long as the server asked, or else with exponential backoff.

        If no time would be left for the retry, this raises ``OutOfTime`` without waiting.
        """
        policy = self.client.policy
        jitter = zlib.crc32(f"{self._name}/{self.io_count}".encode()) / 2**32
        if retry_after:
            seconds = max(retry_after, policy.backoff) + policy.backoff * jitter
        else:
            seconds = min(backoff_delay(policy, self._backoffs, jitter), self.time_left / 2)
            self._backoffs += 1
        if self.time_left <= max(seconds, min(policy.backoff, self._reserve)):
            raise OutOfTime
        yield self.notify("waiting", f"Asking again in {seconds:.1f} s.")
        until = self.now.monotonic + seconds
        while (rest := until - self.now.monotonic) > 0:
            yield Wait(seconds=self.timeout(max(rest, _MIN_WAIT)))

    # Turns

    def acquire_send_turn(self, chain_id: int, priority: Priority) -> Flow[None]:
        """Wait until fewer than ``sends_per_chain`` other calls are sending on this chain."""
        lane = self.client.traffic.lane(chain_id)
        while not lane.enter(self._owner, priority):
            problem = Problem(Reason.DEADLINE, "Other sends on this chain took up the time.")
            yield from self._wait_in_queue(RECHECK, problem)

    def release_send_turn(self) -> None:
        self.client.traffic.leave_lanes(self._owner)

    def acquire_rate_slot(self, priority: Priority) -> Flow[None]:
        """Wait for room under the rate limit. The next ``exchange`` uses the slot."""
        pacer, announced = self.client.traffic.pacer, False
        self.check_deadline()
        while not isinstance(turn := pacer.take(self._owner, priority, self.now.monotonic), Slot):
            if turn > RECHECK and not announced:
                announced = True
                yield self.notify("waiting", "Waiting for room under KeeperHub's rate limit.")
                continue
            problem = Problem(Reason.RATE_LIMITED, "KeeperHub's rate limit left no room in time.")
            yield from self._wait_in_queue(turn, problem)
        self._slot = turn

    def release_rate_slot(self) -> None:
        """Give back a slot whose request the server did not count."""
        if self._slot:
            self.client.traffic.pacer.give_back(self._slot)
            self._slot = None

    def _wait_in_queue(self, seconds: float, if_out_of_time: Problem) -> Flow[None]:
        """Wait for a turn. For a call in a batch, the wait does not count against the deadline."""
        started, earlier_problem = self.now.monotonic, self.last_problem
        self.last_problem = if_out_of_time
        within_deadline = self.timeout(seconds)
        yield Wait(seconds=max(seconds if self._queued else within_deadline, _MIN_WAIT))
        if self._queued:
            self.ends_at += self.now.monotonic - started
        self.check_deadline()
        self.last_problem = earlier_problem

    # Requests

    def request(
        self, path: str, priority: Priority | None = None, body: bytes = b""
    ) -> Flow[Reply | NoReply]:
        """Make a request that moves no money. Give a ``priority`` if the route is rate limited."""
        if priority is not None:
            yield from self.acquire_rate_slot(priority)
        timeout = self.timeout(self.client.policy.request_timeout)
        method = "POST" if body else "GET"
        command = CallService(method=method, path=path, body=body, timeout=timeout)
        return (yield from self.exchange(command))

    def exchange(self, command: CallService) -> Flow[Reply | NoReply]:
        """Make a request, and learn the server's time and rate limit from the reply's headers."""
        self.last_request_at = self.now
        answer: Reply | NoReply = yield command
        pacer, now = self.client.traffic.pacer, self.now.monotonic
        allowance = None
        if isinstance(answer, NoReply):
            if not answer.sent:
                self.release_rate_slot()
        else:
            self._read_server_clock(answer)
            if is_rate_limit(answer):
                self.release_rate_slot()
                pacer.close(decoding.retry_after(answer) or 0, now)
            elif answer.status != 429:
                allowance = decoding.allowance(answer)
        if self._slot:
            pacer.used(self._slot, allowance, now)
            self._slot = None
        return answer

    def _read_server_clock(self, reply: Reply) -> None:
        date = decoding.server_time(reply)
        was_quick = elapsed(self.last_request_at, self.now) < _MAX_REPLY_TIME
        if was_quick and (date is not None or not self.server_clock_synced):
            self._server_clock = (self.now, date)
