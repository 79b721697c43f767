"""The real machine, the model of the service and one journal, in virtual time.

Nothing happens by itself: whoever holds the world picks which call takes its next step, and what
goes wrong with it. The judge watches every step, and raises ``Violation``.

    world = World()
    call = world.start(world.client())
    world.run_to(call, "send")
    world.step(call, Fault.REPLY_LOST)
    world.finish(call)
    world.settle()
"""

import math
from collections import deque

import attrs

from keeperhub_core import Failed, JournalError, Policy, Succeeded, Transfer
from keeperhub_core._task.memory_store import MemoryStore
from keeperhub_core._values.errors import JournalTimeout
from keeperhub_core.machine import (
    Core,
    Finish,
    Instant,
    NoReply,
    Notify,
    Reply,
    UseJournal,
    Wait,
    read_task,
)
from keeperhub_core.testing import Fault, Service
from keeperhub_core.testing._routes import classify
from tests.evidence.judge import Conduct, Judge, Violation
from tests.evidence.network import Network, Request
from tests.evidence.troubles import Disk, Late, Net, SlowReply

MINUTE, HOUR, DAY = 60, 3600, 86_400
REQUESTS = ("simulate", "send", "status", "runs", "user", "other")
TASK, NEIGHBOUR = (
    Transfer(task_id=name, chain="base-sepolia", recipient="0x" + d * 40, amount=1, token="USDC")
    for name, d in (("task", "1"), ("neighbour", "2"))
)
_CALM = 30 * MINUTE  # Outlasts the latest request, followed by the slowest handler.
_MOST_STEPS_AT_ONCE = 500


@attrs.frozen(kw_only=True)
class Assumptions:
    """What the world leaves out. docs/how-it-works/search.md puts each in words."""

    send_within: float = 10 * MINUTE
    resend_within: float = MINUTE
    not_overtaken: bool = True
    lost_key_is_seen: bool = True
    sleep_is_seen: bool = True


class Client:
    """A process on a machine of its own."""

    def __init__(self, service, name, api_key, policy, skew):
        self.name, self.api_key, self.skew = name, api_key, skew
        self.wakes_at = 0
        self.origin = service.now - 1000 * (1 + ord(name) % 7)
        """The true time at which the monotonic clock would have read zero, had it never slept."""
        self._service, self._policy, self._lives = service, policy, 0
        self.restart()

    def restart(self):
        self._lives += 1
        seed = f"{self.name}{self._lives}"
        self.core = Core(api_key=self.api_key, seed=seed, policy=self._policy)

    @property
    def monotonic(self):
        return max(self._service.now, self.wakes_at) - self.origin

    @property
    def now(self):
        return Instant(wall=self._service.now + self.skew, monotonic=self.monotonic)


@attrs.define(eq=False)
class Call:
    client: Client
    operation: str
    transfer: Transfer
    machine: object
    ends_by: float
    conduct: Conduct = attrs.field(factory=Conduct)
    at: str = "start"
    """Its next step: ``notify``, ``read`` or ``write`` (the journal), one of ``REQUESTS``,
    ``reply`` or ``wait``. Afterwards, ``done`` or ``dead``."""
    command: object = None
    issued: Instant | None = None
    until: float = -math.inf
    """When its wait or its time-out ends, by its own monotonic clock."""
    event: object = None
    request: Request | None = None
    lag: float = 0
    clock_troubles: set = attrs.field(factory=set)
    """What has befallen its clocks since its last request."""
    steps_at_once: int = 0
    phases: list = attrs.field(factory=list)
    outcome: object = None
    """What it returned or raised."""

    @property
    def task_id(self):
        return self.transfer.task_id

    @property
    def due(self):
        """The true time from which it can take its next step."""
        due = self.until + self.client.origin
        delivery = self.request and self.request.delivery
        if delivery and delivery.fate not in ("hang", "drip"):
            due = min(due, delivery.ready_at + self.lag)
        return max(due, self.client.wakes_at)


class World:
    """``latency`` is how long each reply travels. ``settings`` are the model's."""

    def __init__(
        self, *, policy=None, assumptions=None, tasks=(TASK,), send_time=4, latency=0, **settings
    ):
        self.latency = latency
        self.policy = policy or Policy()
        self.assumptions = assumptions or Assumptions()
        self.tasks = tasks
        self.service = Service(send_time=send_time, **settings)
        self.store = MemoryStore()
        self.run_faults = deque()
        """What befalls the next executions to start."""
        self.network = Network(
            self.service, self.assumptions, self._run_fault, lambda *a: self.judge.run_started(*a)
        )
        self.judge = Judge(self.service, self.network, tasks, self.assumptions)
        self.clients, self.calls, self.running = [], [], []
        self._began, self._log = self.service.now, []

    @property
    def now(self):
        return self.service.now

    @property
    def ready(self):
        now = self.service.now
        return [call for call in self.running if call.due <= now]

    def story(self):
        return "\n".join(
            f"{at - self._began:10.2f}  " + " ".join(str(w) for w in words if w is not None)
            for at, *words in self._log
        )

    def next_run_fault(self):
        return self.run_faults.popleft() if self.run_faults else None

    def _run_fault(self):
        fault = self.next_run_fault()
        self._log.append((self.now, "  an execution starts", fault))
        return fault

    # Callers

    def client(self, *, skew=0, rotated=False):
        api_key = self.service.add_key() if rotated else self.service.api_key
        name = chr(ord("A") + len(self.clients))
        self.clients.append(Client(self.service, name, api_key, self.policy, skew))
        return self.clients[-1]

    def start(self, client, operation="transfer", transfer=TASK, *, deadline=None, run=None):
        """``operation`` is ``transfer``, ``resume``, ``status`` or ``watch``, which waits.

        The last two ask about ``run``, if one is given, and otherwise about the task.
        """
        core, deadline = client.core, deadline or self.policy.deadline
        if operation == "transfer":
            machine = core.transfer(transfer, deadline=deadline)
        elif operation == "resume":
            machine = core.resume(transfer.task_id, deadline=deadline)
        else:
            about = {"execution_id": run.id} if run else {"task_id": transfer.task_id}
            machine = core.status(**about, wait=operation == "watch", deadline=deadline)
        call = Call(client, operation, transfer, machine, client.monotonic + deadline)
        self.calls.append(call)
        self.running.append(call)
        self._log.append((self.now, client.name, operation, transfer.task_id, transfer.amount))
        return call

    def cancel(self, call):
        self._log.append((self.now, call.client.name, "is cut off before", call.at))
        self._end(call, "dead")

    def crash(self, client):
        for call in [each for each in self.running if each.client is client]:
            self.cancel(call)
        client.restart()

    # Clocks

    def sleep(self, client, seconds):
        """As a laptop does: the monotonic clock stops, and whatever has arrived is kept."""
        if self._may_disturb_clock(client, "sleep"):
            self._log.append((self.now, client.name, "sleeps for", seconds))
            client.wakes_at = max(self.now, client.wakes_at) + seconds
            client.origin += seconds

    def freeze(self, client, seconds):
        """As a stopped process does: both clocks run on. No call can end before it thaws."""
        self._log.append((self.now, client.name, "is frozen for", seconds))
        client.wakes_at = max(self.now, client.wakes_at) + seconds
        for call in self.running:
            if call.client is client:
                unbegun = call.at == "start"
                call.ends_by = (
                    call.ends_by + seconds if unbegun else max(call.ends_by, client.monotonic)
                )

    def shift_clock(self, client, seconds):
        if seconds > 0 or self._may_disturb_clock(client, "set back"):
            self._log.append((self.now, client.name, "has its wall clock moved by", seconds))
            client.skew += seconds

    def _may_disturb_clock(self, client, how):
        calls = [each for each in self.running if each.client is client]
        if self.assumptions.sleep_is_seen and any(c.clock_troubles - {how} for c in calls):
            return False
        for call in calls:
            call.clock_troubles.add(how)
        return True

    def jump(self, seconds):
        """Time passes while every call sleeps."""
        for client in dict.fromkeys(call.client for call in self.running):
            self.sleep(client, seconds)
        self.wait(seconds)

    def wait(self, seconds):
        """Time passes, and the calls that are awake go on undisturbed."""
        end = self.now + seconds
        while self.now < end:
            if ready := self.ready:
                self.step(ready[0])
            else:
                self.tick(end)

    def tick(self, limit=math.inf):
        """Move on to the next moment at which a call is due or a request arrives."""
        then = min(limit, self.network.next_arrival, *[call.due for call in self.running])
        if then > self.now:
            self.service.advance(then - self.now)
            for call in self.running:
                call.steps_at_once = 0
        self.network.deliver()
        self.judge.check_ledger()

    # Steps

    def step(self, call, trouble=None):
        """Carry out the next step of a call that is ready."""
        self.judge.check_time(call)
        if call.at in REQUESTS:
            self._post(call, trouble)
        elif call.at in ("read", "write"):
            self._use_journal(call, trouble)
        elif call.at == "reply":
            self._advance(call, self._answer(call))
        else:
            self._advance(call, call.event)

    def run_to(self, call, *steps):
        """Run undisturbed until the call is ready to take one of these steps."""
        while call in self.running:
            ready = self.ready
            if call in ready and call.at in steps:
                return
            if ready:
                self.step(call if call in ready else ready[0])
            else:
                self.tick()
        if steps:
            raise LookupError(f"the call ended before any of {steps}:\n{self.story()}")

    def finish(self, call):
        self.run_to(call)
        return call.outcome

    def _advance(self, call, event):
        call.steps_at_once += 1
        if call.steps_at_once > _MOST_STEPS_AT_ONCE:
            raise Violation("deadline", "the call goes round without ever waiting")
        call.issued, call.until, call.event = call.client.now, -math.inf, None
        try:
            command = call.command = call.machine.advance(event, call.issued)
        except Exception as error:
            call.outcome = error
            self._log.append((self.now, call.client.name, "raises", type(error).__name__))
            self._end(call, "done")
            self.judge.raised(call, error)
            return
        if isinstance(command, Notify):
            call.at = "notify"
            call.phases.append(command.step.phase)
        elif isinstance(command, UseJournal):
            call.at = "write" if command.change else "read"
        elif isinstance(command, Wait):
            call.at, call.until = "wait", call.issued.monotonic + command.seconds
            call.conduct.just_looked = False
        elif isinstance(command, Finish):
            outcome = call.outcome = command.result
            reason = getattr(outcome, "reason", None)
            self._log.append((self.now, call.client.name, "->", outcome.outcome, reason))
            self._end(call, "done")
            self.judge.finished(call, outcome)
        else:
            call.at = classify(command.method, command.path, command.body)[0]
            call.conduct.just_looked = False
        self._wake(call.client)

    def _end(self, call, how):
        call.at = how
        self.running.remove(call)
        call.machine.close()
        self._wake(call.client)

    def _wake(self, client):
        if woken := client.core.take_woken():
            for call in self.running:
                if call.machine in woken and isinstance(call.command, Wait):
                    call.until = -math.inf

    def _use_journal(self, call, trouble):
        command, event = call.command, None
        self._log.append((self.now, call.client.name, "journal", call.at, trouble))
        if trouble not in (Disk.REFUSED, Disk.TIMED_OUT):
            event = self.store.use(command)
            wrote, answered = command.change is not None, trouble in (None, Disk.SLUGGISH)
            self.judge.journal_used(call, event.document if wrote else None, wrote, answered)
        if trouble in (Disk.REFUSED, Disk.COMMITTED_BUT_REFUSED):
            event = JournalError("the disk is full")
        elif trouble in (Disk.TIMED_OUT, Disk.COMMITTED_BUT_TIMED_OUT):
            event = JournalTimeout("the journal is locked")
        call.conduct.journal_failed |= isinstance(event, JournalError)
        if trouble in (None, Disk.REFUSED, Disk.COMMITTED_BUT_REFUSED):
            self._advance(call, event)
        else:
            call.conduct.journal_slow = True
            call.at, call.event, call.until = "wait", event, call.issued.monotonic + command.timeout

    def _post(self, call, trouble):
        command, client, kind = call.command, call.client, call.at
        written = self.judge.sending(call, command) if kind == "send" else None
        now, issued = client.now, call.issued
        call.clock_troubles.clear()
        held_up = max(now.wall - issued.wall, now.monotonic - issued.monotonic)
        if command.write_within is not None and held_up > command.write_within:
            trouble = Net.NEVER_CONNECTED
        self._log.append((self.now, client.name, kind, trouble))
        request = Request(
            call.task_id, kind, command, client.api_key, written, self.now + command.timeout
        )
        call.at, call.until = "reply", issued.monotonic + command.timeout
        call.lag = trouble.seconds if isinstance(trouble, SlowReply) else self.latency
        if isinstance(trouble, Net):
            self.judge.answered(call, request, None)
            call.at, call.event = "wait", NoReply(sent=False, cause="no connection")
            if trouble is Net.NEVER_CONNECTED:
                call.until = -math.inf
            return
        request.fault = trouble if isinstance(trouble, Fault) else None
        self.network.post(request, trouble.seconds if isinstance(trouble, Late) else 0)
        if isinstance(trouble, Late) and trouble.cut:
            request.over_at, call.until = self.now, -math.inf
            call.at, call.event = "wait", NoReply(sent=True, cause="reset")
        else:
            call.request = request
        self.judge.check_ledger()

    def _answer(self, call):
        request, call.request = call.request, None
        request.over_at = min(request.over_at, self.now)
        delivery = request.delivery
        came = delivery and delivery.ready and delivery.ready_at + call.lag <= self.now
        if not came or delivery.fate != "whole":
            self._log.append((self.now, call.client.name, "  gets no reply"))
            return NoReply(sent=True, cause="no reply")
        self._log.append((self.now, call.client.name, "  gets", delivery.status))
        self.judge.answered(call, request, delivery)
        return Reply(status=delivery.status, headers=delivery.headers, body=delivery.body)

    # The end

    def settle(self):
        """Faults stop. Gives, for each task, ``known`` or why it cannot be."""
        self.run_faults.clear()
        self._log.append((self.now, "faults stop"))
        while self.running:
            self.finish(self.running[0])
        self.wait(_CALM)
        client, fates = self.client(), {}
        for task in self.tasks:
            excuse = self.judge.why_unknowable(task.task_id)
            # A call ends at its first definite failure, which may leave an overlapping send open.
            deadlines = [self.policy.deadline] if excuse else [Policy().deadline] * 2
            known = any(self._ask(client, task, deadline) for deadline in deadlines)
            if not excuse and self.judge.why_unknowable(task.task_id) == "foreign key":
                excuse = "foreign key"  # The conflict may be heard of only now.
            if not (known or excuse):
                raise Violation("becomes known", f"{task.task_id}: {self.calls[-1].outcome}")
            fates[task.task_id] = "known" if known else excuse
        self.wait(_CALM)
        return fates

    def _ask(self, client, task, deadline):
        row = next((row for row in self.store if row.summary.task_id == task.task_id), None)
        if row and row.summary.amount != task.amount:
            task = read_task(row.document).transfer
        outcome = self.finish(self.start(client, transfer=task, deadline=deadline))
        return isinstance(outcome, Succeeded | Failed)
