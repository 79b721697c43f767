"""The exhaustive search: it runs every schedule within some bounds, and prunes none.

A run passes numbered *choice points*, at each of which something unusual may happen. A *schedule*
maps some of those points to what happens there. Runs are deterministic, so the schedules that
extend one are found by running it and noting the choice points after its last entry.
"""

import enum
from collections import deque
from collections.abc import Mapping

import attrs

from keeperhub_core import Policy, Succeeded, Unknown
from tests.harness import person
from tests.harness.driver import Violation
from tests.harness.faults import SlowReply
from tests.harness.judge import HOUR
from tests.harness.network import REQUEST_KINDS
from tests.harness.queue_judge import LONG_AGO
from tests.harness.world import World

POLICY = Policy(deadline=7, request_timeout=4, backoff=2)
TIMING = {"send_time": 2, "latency": 1}
_SHARED_STEPS = ("read", "write", *REQUEST_KINDS)
_LATER = 2 * HOUR


@attrs.frozen
class Crash:
    """The caller dies before the step. If it ``returns``, it restarts and asks again."""

    returns: bool = True


@attrs.frozen
class Close:
    """The caller's client is closed before the step. The caller asks again afterwards."""


@attrs.frozen
class Sleep:
    """The caller's machine sleeps before the step, while everything else goes on."""

    seconds: float


@attrs.frozen
class Jump:
    """Every caller's machine sleeps before the step."""

    seconds: float


PAST_THE_WAIT = Jump(3 * HOUR)
"""After this, the chain can show that an execution with no hash never paid."""


@attrs.frozen
class ShiftClock:
    """The caller's wall clock is moved before the step. A negative number sets it back."""

    seconds: float


@attrs.frozen
class Resolve:
    """A person looks at the chain now, and resolves the task by that ``delay`` seconds later."""

    delay: float
    skip_wait: bool = False


@attrs.frozen
class Decide:
    """A person takes one of the actions of a ``Decision`` before the step.

    If ``stale``, the person looked at the task's first request, which may have been replaced.
    """

    action: str
    stale: bool = False
    by: str = "finance"


@attrs.frozen
class StoreLimits:
    """A person replaces the journal's limits before the step. None removes them."""

    limits: object


@attrs.frozen
class Cancel:
    """A service cancels the task before the step. If it ``resubmits``, it then asks again."""

    resubmits: bool = False


@attrs.frozen
class SetPaused:
    """A person pauses or unpauses before the step."""

    is_paused: bool


@attrs.frozen
class OtherProgram:
    """A program outside the journal pays from the same wallet, ``ago`` seconds before the step."""

    transfer: object
    fault: object = None
    ago: float = 0


@attrs.frozen
class NodeLag:
    """From this step on, the node shows the chain as it was this long ago."""

    seconds: float


@attrs.frozen
class ReplaceJournal:
    """Every caller stops, and asks again ``later`` with a journal that lacks what has happened.

    It is the backup that was made after so many ``changes``, or at 0 an empty journal. With
    ``used_for``, it is another program's journal, which has paid that.
    """

    changes: int = 0
    later: float = 0
    used_for: object = None


class Order(enum.StrEnum):
    """Choices that are not faults, and so do not count against the bound."""

    SECOND_CALLER_STARTS = enum.auto()
    OTHER_CALLER_FIRST = enum.auto()
    RETURNS_LATER = enum.auto()
    """After a person's decision, the caller asks again in two hours instead of at once."""
    OTHER_DETAILS = enum.auto()
    """The caller's next call has ``Bounds.other_details``."""


@attrs.frozen(kw_only=True)
class Bounds:
    alphabet: Mapping[str, list]
    """The faults to try at each step of a call (see ``Call.next_step``). More keys are
    ``execution``, when one starts, and ``paid`` and ``again``, when a call has ended with and
    without a payment."""
    faults: int
    """The most faults in one schedule."""
    callers: int = 1
    """If the world has several tasks, each caller pays its own."""
    joins_at: tuple = (*_SHARED_STEPS, "reply", "approve")
    """The second caller starts before any such step of the first, or after its last call."""
    every_order: bool = False
    """Both callers start at once, and whenever both are ready either may go first."""
    settings: Mapping = TIMING
    """Arguments of ``World``."""
    have_limits: tuple = (True, True)
    """Whether each caller has the world's limits, or none."""
    other_details: object = None
    """An operation that a caller may ask for in place of its own, once a person has resolved it."""
    waits_for_approval: bool = False
    workers: int = 0
    """How many of the first callers are workers. If any is, the first task is submitted."""
    in_batch: bool = False
    """Whether the other callers' calls belong to a batch that began before the run."""
    expires_after: float = 7 * 24 * HOUR
    approved_ago: float | None = None
    """If set, the first task was held, and approved this many seconds before the run begins."""


class Run(World):
    """One schedule, played to its end under the judge."""

    def __init__(self, bounds, schedule):
        super().__init__(policy=POLICY, **bounds.settings)
        self.schedule = schedule
        self.faults = sum(not isinstance(each, Order) for each in schedule.values())
        self.extensions = []
        """The (point, choice) pairs that can be added to the schedule."""
        self.fate = self.violation = None
        self._bounds, self._point, self._last_point = bounds, 0, max(schedule, default=0)
        self._alphabet = bounds.alphabet if self.faults < bounds.faults else {}
        self._faults_so_far, self._faults_before = 0, {}
        try:
            self._play()
            self._alphabet = {}
            fates = self.settle().values()
            self.fate = next((fate for fate in fates if fate != "known"), "known")
        except Violation as violation:
            self.violation = violation

    def longer_schedules(self):
        return [{**self.schedule, point: option} for point, option in self.extensions]

    def _offer(self, options):
        if self._point > self._last_point:
            self.extensions += [(self._point, option) for option in options]

    def _choose(self, options):
        self._point += 1
        self._offer(options)
        return self.schedule.get(self._point)

    def _fault_at(self, step):
        fault = self._choose(self._alphabet.get(step, ()))
        self._faults_so_far += fault is not None
        return fault

    def _send_request(self, call, fault):
        super()._send_request(call, fault)
        # The runs are listed before every repeat, so a reply of a second would leave room for few.
        if call.request and call.request.kind == "runs" and not isinstance(fault, SlowReply):
            call.reply_delay = 0

    def next_execution_fault(self):
        return self._fault_at(None)  # The faults are offered in execution_fault_used.

    def execution_fault_used(self):
        # Only now is it known that the send which has just arrived starts an execution.
        self._offer(self._alphabet.get("execution", ()))

    def _pay(self, client):
        operation = self.tasks[self.clients.index(client) % len(self.tasks)]
        was_resolved = any(call.method == "resolve" for call in self.calls)
        if self._bounds.other_details and was_resolved and self._choose([Order.OTHER_DETAILS]):
            operation = self._bounds.other_details
        options = {"wait_for_approval": True} if self._bounds.waits_for_approval else {}
        is_worker = self.clients.index(client) < self._bounds.workers
        options |= {"asked_at": LONG_AGO} if self._bounds.in_batch else {}
        call = self.ask(client, "work" if is_worker else "pay", operation, **options)
        self._faults_before[call] = self._faults_so_far
        return call

    @property
    def _caller_to_come(self):
        return len(self.clients) < self._bounds.callers

    def _start_caller(self):
        return self._pay(self.client(has_limits=self._bounds.have_limits[len(self.clients)]))

    def _hold_and_approve(self, operation):
        self.finish(self.ask(self.client(), "request_approval", operation))
        self.clients.clear()  # That client is not one of the callers.
        assert self.decide("approve", operation.task_id)

    def _play(self):
        if self._bounds.approved_ago is not None:
            self._hold_and_approve(self.tasks[0])
            self.wait(self._bounds.approved_ago)
        if self._bounds.workers:
            self.submit(self.tasks[0], self._bounds.expires_after)
        call = self._start_caller()
        if self._bounds.every_order:
            self._start_caller()
        while self.running or self._caller_to_come:
            if not self.running:
                self._start_caller()
            ready = self.ready
            if not ready:
                self.tick()
                continue
            call = self._whose_turn(call if call in ready else ready[0], ready)
            fault = self._fault_at(call.next_step)
            self._apply(fault, call)
            if fault == Crash(returns=False):
                continue
            if call.ended_at is not None and not isinstance(call.outcome, Succeeded):
                call = self._ask_again(call)
            elif call.ended_at is not None and (fault := self._fault_at("paid")):
                call = self._replace_journal(call, fault)

    def _ask_again(self, call):
        """Starts the caller's next call, if it makes one. After Unknown that takes a fault."""
        client = call.process
        if call.method == "resolve":
            later = self._choose([Order.RETURNS_LATER])
            call = self._pay(client)
            if later:
                self._apply(Jump(_LATER), call)
            return call
        disturbed = self._faults_so_far > self._faults_before[call]
        fault = self._fault_at("again")
        if isinstance(fault, ReplaceJournal):
            return self._replace_journal(call, fault)
        if isinstance(fault, Resolve):
            return self._resolve(call, fault) if self.stored_task(call.task_id) else call
        if isinstance(fault, NodeLag | OtherProgram):
            self._apply(fault, call)
            fault = PAST_THE_WAIT
        is_over = not isinstance(call.outcome, Unknown) or call.outcome.reason == "queued"
        if fault or (disturbed and is_over):
            call = self._pay(client)
            self._apply(fault, call)
        return call

    def _replace_journal(self, call, fault):
        backups = self.backups[: fault.changes]
        self.replace_journal(backups[-1] if backups else None)
        self.wait(fault.later)
        if fault.used_for:
            self.finish(self.ask(self.client(), "pay", fault.used_for))
            self.clients.pop()  # That client is not one of the callers.
        return self._pay(call.process)

    def _resolve(self, call, fault):
        decision = person.decide(self, call.task_id, skip_wait=fault.skip_wait)
        self.jump(fault.delay)
        return self.ask(call.process, "resolve", call.operation, **decision)

    def _whose_turn(self, call, ready):
        if self._bounds.every_order:
            # Other steps touch nothing that the callers share, so they are taken first.
            if private := [each for each in ready if each.next_step not in _SHARED_STEPS]:
                return private[0]
            if len(ready) > 1 and self._choose([Order.OTHER_CALLER_FIRST]):
                return next(each for each in ready if each is not call)
        may_start = self._caller_to_come and call.next_step in self._bounds.joins_at
        if may_start and self._choose([Order.SECOND_CALLER_STARTS]):
            return self._start_caller()
        return call

    def _apply(self, fault, call):
        match fault:
            case Crash():
                self.crash(call.process)
            case Close():
                self.close(call.process)
            case Sleep(seconds):
                self.suspend(call.process, seconds)
            case Jump(seconds):
                for client in self.clients:
                    self.suspend(client, seconds)
            case ShiftClock(seconds):
                self.shift_clock(call.process, seconds)
            case Decide(action, stale, by):
                first_request = next(iter(self.requests[call.task_id]), None)
                self.decide(action, call.task_id, first_request if stale else None, by=by)
            case StoreLimits(limits):
                self.store_limits(limits)
            case Cancel(resubmits):
                if self.cancel_task(call.task_id) and resubmits:
                    self.submit(call.operation)
            case SetPaused(is_paused):
                self.set_paused(is_paused)
            case OtherProgram(transfer, its_fault, ago):
                self.other_program_pays(transfer, its_fault)
                if ago:
                    self._apply(Jump(ago), call)
            case NodeLag(seconds):
                self.lag_node(seconds)
            case _:
                self.step(call, fault)


def search(bounds, start=None):
    """Yields the run of every schedule that extends ``start``, once each, shortest first."""
    pending = deque([start or {}])
    while pending:
        run = Run(bounds, pending.popleft())
        yield run
        pending += run.longer_schedules()
