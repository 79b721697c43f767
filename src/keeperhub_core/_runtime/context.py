"""One call's time, turns and requests."""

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

_RESERVE = 0.15  # Kept back from the deadline, for the last look at the journal.
_DRIFT = 5.0
_PROMPT = 10.0  # A slower reply may have lain unread, so its Date is not the present.
_TICK = 1e-3

UNSAID = Notify(step=Step(phase=Phase.DONE, kind="", message="", at=as_datetime(0)))
"""Stands for any step of a muted call. The machine passes over it."""


class OutOfTime(Exception):
    """Nothing more can be tried before the deadline."""


@attrs.define
class Shared:
    """What is the same for every call of one client."""

    policy: Policy
    limits: tuple[Limits, ...]
    verification: Verification
    fingerprint: str
    seed: str
    traffic: Traffic
    executes_dry_runs: bool = False


class CallContext:
    now: Instant
    asked_at: Instant
    """When the latest request to the service was made."""

    def __init__(
        self, shared: Shared, who: Hashable, name: str, deadline: float, queued: bool
    ) -> None:
        self.shared = shared
        self.task_id: str | None = None
        self.phase = Phase.VALIDATE
        self.trouble: Problem | None = None
        """The latest setback, to explain a call that runs out of time."""
        self.moves = 0
        """Counts the commands during which others may have changed the journal."""
        self.end = 0.0
        self.muted = False
        self._who = who
        self._name = name
        self._deadline = deadline
        self._reserve = min(_RESERVE, deadline / 5)
        self._queued = queued
        self._setbacks = 0
        self._sends = 0
        self._slot: Slot | None = None
        self._heard: tuple[Instant, float | None] | None = None

    def begin(self, now: Instant) -> None:
        self.now = now
        self.end = now.monotonic + self._deadline

    def hurry(self) -> None:
        self._queued = False
        self.end = min(self.end, self.now.monotonic + self._reserve)

    def close(self) -> None:
        traffic = self.shared.traffic
        if self._slot:
            traffic.pacer.used(self._slot, None, self._slot.frees_at)
            self._slot = None
        traffic.pacer.leave(self._who)
        self.leave_lane()

    @property
    def left(self) -> float:
        """Seconds that remain for requests and waits."""
        return self.end - self._reserve - self.now.monotonic

    def time_for(self, most: float) -> float:
        if self.left <= _TICK:
            raise OutOfTime
        return min(most, self.left)

    @property
    def heard_server(self) -> bool:
        """Whether a prompt reply has come since the machine last slept or its clock jumped."""
        if not self._heard:
            return False
        then = self._heard[0]
        return abs(self.now.wall - then.wall - self.now.monotonic + then.monotonic) < _DRIFT

    def stamp(self) -> Stamp:
        server = None
        if self._heard and self._heard[1] is not None and self.heard_server:
            server = self._heard[1] + self.now.monotonic - self._heard[0].monotonic
        return Stamp(self.now.wall, self.now.monotonic, self.shared.seed, server)

    def new_send_id(self) -> str:
        self._sends += 1
        return f"{self._name}.{self._sends}"

    def say(
        self,
        kind: str,
        message: str,
        execution_id: str | None = None,
        outcome: Outcome | None = None,
    ) -> Notify:
        if self.muted and kind != "journal_failed":
            return UNSAID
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

    def pause(self, at_least: float | None = None) -> Flow[None]:
        """Wait as long as the service asked, else back off. A wait in vain ends the call."""
        policy = self.shared.policy
        jitter = zlib.crc32(f"{self._name}/{self.moves}".encode()) / 2**32
        if at_least:
            seconds = max(at_least, policy.backoff) + policy.backoff * jitter
        else:
            seconds = min(backoff_delay(policy, self._setbacks, jitter), self.left / 2)
            self._setbacks += 1
        if self.left <= max(seconds, min(policy.backoff, self._reserve)):
            raise OutOfTime
        yield self.say("waiting", f"Asking again in {seconds:.1f} s.")
        until = self.now.monotonic + seconds
        while (rest := until - self.now.monotonic) > 0:
            yield Wait(seconds=self.time_for(max(rest, _TICK)))

    def _queue(self, seconds: float, problem: Problem) -> Flow[None]:
        before, earlier, self.trouble = self.now.monotonic, self.trouble, problem
        longest = self.time_for(seconds)
        yield Wait(seconds=max(seconds if self._queued else longest, _TICK))
        if self._queued:
            self.end += self.now.monotonic - before
        self.time_for(0)
        self.trouble = earlier

    def take_lane(self, chain_id: int, priority: Priority) -> Flow[None]:
        lane = self.shared.traffic.lane(chain_id)
        while not lane.enter(self._who, priority):
            problem = Problem(Reason.DEADLINE, "Other sends on this chain took up the time.")
            yield from self._queue(RECHECK, problem)

    def leave_lane(self) -> None:
        self.shared.traffic.leave_lanes(self._who)

    def take_slot(self, priority: Priority) -> Flow[None]:
        """Wait for room under the rate limit. The next ``exchange`` uses it."""
        pacer, told = self.shared.traffic.pacer, False
        self.time_for(0)
        while not isinstance(turn := pacer.take(self._who, priority, self.now.monotonic), Slot):
            if turn > RECHECK and not told:
                told = True
                yield self.say("waiting", "Waiting for room under KeeperHub's rate limit.")
                continue
            problem = Problem(Reason.RATE_LIMITED, "KeeperHub's rate limit left no room in time.")
            yield from self._queue(turn, problem)
        self._slot = turn

    def give_slot_back(self) -> None:
        if self._slot:
            self.shared.traffic.pacer.give_back(self._slot)
            self._slot = None

    def exchange(self, request: CallService) -> Flow[Reply | NoReply]:
        asked = self.asked_at = self.now
        answer: Reply | NoReply = yield request
        pacer, now = self.shared.traffic.pacer, self.now.monotonic
        allowance = None
        if isinstance(answer, NoReply):
            if not answer.sent:
                self.give_slot_back()
        else:
            date = decoding.server_time(answer)
            if elapsed(asked, self.now) < _PROMPT and (date is not None or not self.heard_server):
                self._heard = (self.now, date)
            if is_rate_limit(answer):
                self.give_slot_back()
                pacer.close(decoding.retry_after(answer) or 0, now)
            elif answer.status != 429:
                allowance = decoding.allowance(answer)
        if self._slot:
            pacer.used(self._slot, allowance, now)
            self._slot = None
        return answer

    def ask(
        self, path: str, priority: Priority | None = None, body: bytes = b""
    ) -> Flow[Reply | NoReply]:
        """A request that moves no money. With a priority, it counts against the rate limit."""
        if priority is not None:
            yield from self.take_slot(priority)
        timeout = self.time_for(self.shared.policy.request_timeout)
        request = CallService(
            method="POST" if body else "GET", path=path, body=body, timeout=timeout
        )
        return (yield from self.exchange(request))
