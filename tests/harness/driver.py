"""The driver on a virtual clock. It shows what sockets cannot: days, clock jumps and exact races.

Time passes only when every call is waiting. A test can run calls to their end:

    driver = Driver()
    core = driver.core()
    outcome = driver.run(core, core.transfer(invoice()))

or start them in several processes, and choose each step and what goes wrong with it:

    process = driver.process()
    call = driver.start(process, process.core.transfer(invoice()))
    driver.run_to(call, "send")
    driver.step(call, Fault.REPLY_LOST)
    outcome = driver.finish(call)
"""

import heapq
import itertools
import math
from email.utils import formatdate

import attrs

from keeperhub_core import JournalError, JournalTimeout
from keeperhub_core.machine import (
    Approve,
    CallNode,
    CallService,
    Core,
    Finish,
    Instant,
    MemoryStore,
    NoReply,
    Notify,
    Reply,
    UseJournal,
    Wait,
)
from keeperhub_core.testing import Fault, Service
from tests.harness.faults import (
    ApproverFault,
    ConnectFault,
    JournalFault,
    LateRequest,
    Outage,
    SlowReply,
)
from tests.harness.network import REQUEST_KINDS, Assumptions, Network, Request, kind_of

_MAX_STEPS_WITHOUT_WAITING = 500
_MONOTONIC_ORIGIN = 1e9
_STEP_NAMES = {Notify: "notify", Wait: "wait", Approve: "approve", CallNode: "node"}


class Violation(AssertionError):
    """The core broke a promise. ``rule`` names the promise."""

    def __init__(self, rule, message):
        super().__init__(f"{rule}: {message}")
        self.rule = rule


@attrs.define(eq=False)
class Process:
    """One client: a ``Core`` with an API key, a journal and clocks of its own."""

    driver: "Driver"
    core: Core
    api_key: str
    store: MemoryStore
    watch: object = None
    """A function that sees each command as the core issues it."""
    name: str = ""
    settings: dict = attrs.field(factory=dict)
    """The arguments of ``core``, kept for a restart."""
    skew: float = 0
    """How far its wall clock is ahead of the true time."""
    origin: float = _MONOTONIC_ORIGIN
    """The true time at which its monotonic clock read zero. Sleep moves it forward."""
    wakes_at: float = 0
    """It takes no step before this true time."""

    @property
    def monotonic(self):
        driver = self.driver
        return max(driver.service.now, self.wakes_at) - self.origin + driver.monotonic_offset

    @property
    def now(self):
        wall = self.driver.service.now + self.driver.wall_offset + self.skew
        return Instant(wall=wall, monotonic=self.monotonic)


@attrs.define(eq=False)
class Call:
    """One machine, and how far the driver has run it."""

    process: Process
    machine: object
    task_id: str | None = None
    next_step: str = "start"
    """``start``, ``notify``, ``read`` or ``write`` (the journal), one of ``REQUEST_KINDS``,
    ``node``, ``approve``, ``reply`` or ``wait``. At the end it is ``done`` or ``cancelled``."""
    command: object = None
    """The command that is being carried out."""
    issued: Instant | None = None
    """When the core issued ``command``."""
    waits_until: float = -math.inf
    """When its wait or its time-out ends, on its process's monotonic clock."""
    event: object = None
    """The answer that the core gets when the wait ends."""
    request: Request | None = None
    """The request whose reply it is waiting for."""
    reply_delay: float = 0
    outages: dict = attrs.field(factory=dict)
    """The fault that meets every request of a kind, after an ``Outage``."""
    is_closing: bool = False
    """Its client has been closed."""
    steps_without_waiting: int = 0
    outcome: object = None
    """What the call returned or raised."""
    ended_at: float | None = None
    on_end: object = None
    """A function that receives the call when it has returned or raised."""

    @property
    def due(self):
        """The true time from which it can take its next step."""
        process = self.process
        due = self.waits_until + process.origin - process.driver.monotonic_offset
        delivery = self.request and self.request.delivery
        if delivery and delivery.fate not in ("hang", "drip"):
            due = min(due, delivery.ready_at + self.reply_delay)
        return max(due, process.wakes_at)


class Driver:
    """Carries out the commands of any number of calls against the model and one journal.

    Args:
        latency: The seconds that each reply takes to come back.
        keep_commands: Whether ``commands`` records every command. Turn it off for large runs.
        leases: Whether the journal has the leases by which processes take turns to send.
        hosted: Whether the clients take the model for the hosted service, and skip its check.
        checks_wallet: Whether the journal keeps outside runs, so that clients look for them.
        assumptions: The limits on how late a request can be.
        options: Arguments of the model, ``Service``. It has no rate limit by default.
    """

    call_type = Call

    def __init__(
        self,
        *,
        latency=0.0,
        keep_commands=True,
        leases=False,
        hosted=True,
        lists_tokens=False,
        checks_wallet=False,
        assumptions=None,
        **options,
    ):
        self.service = Service(**{"rate_limit": None} | options)
        self.store = MemoryStore()
        self.assumptions = assumptions or Assumptions()
        self.network = Network(self.service, self.assumptions, self._arrive)
        self.latency, self.hosted, self.checks_wallet = latency, hosted, checks_wallet
        self.lists_tokens = lists_tokens
        """If false, the look-up of supported tokens finds none, and takes no step and no time."""
        self.wall_offset = self.monotonic_offset = 0.0
        """These move the clocks of every process."""
        self.intercept = lambda command: None
        """Sees each command first. Any result but None is used as the answer."""
        self.rewrite = lambda command, reply: reply
        """Can change each reply before the core reads it."""
        self.node = lambda command: None
        """Returns the reply to a ``CallNode``, or None if the node is silent."""
        self.dates = True
        """Whether replies keep their ``Date`` header."""
        self.commands = []
        self.running = {}
        """The calls that have not ended, by machine, oldest first."""
        self.sending = {}
        """The calls that are waiting for the reply to a send, each with its ``Request``."""
        self._keep_commands, self._leases = keep_commands, leases
        self._seeds, self._tickets = itertools.count(), itertools.count()
        # The agenda is a heap of (time, ticket, call). Only a call's latest ticket is valid.
        self._agenda, self._ticket_of = [], {}

    @property
    def now(self):
        """The clocks of a process that has no skew and has never slept."""
        now = self.service.now
        monotonic = now - _MONOTONIC_ORIGIN + self.monotonic_offset
        return Instant(wall=now + self.wall_offset, monotonic=monotonic)

    def steps(self, kind=None):
        """Returns the steps that calls have reported, or only those of one kind."""
        reported = (each.step for each in self.commands if isinstance(each, Notify))
        return [step for step in reported if kind in (None, step.kind)]

    # Processes and calls

    def core(self, **settings):
        seed = f"core-{next(self._seeds)}"
        defaults = {"api_key": self.service.api_key, "seed": seed, "hosted": self.hosted}
        core = Core(**defaults | settings)
        if not self.checks_wallet:  # The read that finds this out would multiply every search.
            core._client.wallet_view.journal_keeps_runs = False
        return core

    def process(self, *, name="", skew=0, store=None, **settings):
        """Returns a new process on the shared journal. ``settings`` are arguments of ``Core``."""
        settings = {"api_key": self.service.api_key} | settings
        # The monotonic clocks of two machines have nothing in common.
        origin = self.service.now - 1000 * (1 + next(self._seeds) % 7)
        core, store = self.core(**settings), store or self.store
        return Process(self, core, settings["api_key"], store, None, name, settings, skew, origin)

    def start(self, process, machine, **fields):
        """Returns a new call, which has not yet taken its first step."""
        call = self.running[machine] = self.call_type(process, machine, **fields)
        self._schedule(call)
        return call

    def cancel(self, call):
        self._end(call, "cancelled")

    def crash(self, process):
        """Ends the process's calls where they stand, and restarts it with a new ``Core``."""
        for call in self.calls_of(process):
            self.cancel(call)
        process.core = self.core(**process.settings)

    def close(self, process):
        """Closes the client: its calls can record a send that is in flight, but begin nothing."""
        for call in self.calls_of(process):
            call.is_closing = True
            call.machine.drain()
            self._end_wait(call)

    def calls_of(self, process):
        return [call for call in self.running.values() if call.process is process]

    # Running calls without faults

    def run(self, core, machine, **process):
        """Runs one machine, and returns its result or raises its error."""
        return self.run_many(core, [machine], **process)[0]

    def run_many(self, core, machines, concurrency=1, *, api_key=None, store=None, watch=None):
        """Runs ``concurrency`` machines at a time, and returns their results as they ended.

        A hook may start another run, which ends before the hook's own call goes on.
        """
        process = Process(self, core, api_key or self.service.api_key, store or self.store, watch)
        machines, unfinished, results = iter(machines), set(), []

        def start_next():
            if machine := next(machines, None):
                unfinished.add(self.start(process, machine, on_end=collect))

        def collect(call):
            unfinished.remove(call)
            if isinstance(call.outcome, Exception):
                raise call.outcome
            results.append(call.outcome)
            start_next()

        try:
            for _ in range(concurrency):
                start_next()
            while unfinished:
                self._step_or_tick()
        finally:
            for call in unfinished:
                self.cancel(call)
        return results

    def run_to(self, call, *steps):
        """Runs every call until this one is ready to take one of these steps."""
        while call.machine in self.running:
            if call.due > self.service.now:
                self._step_or_tick()
            elif call.next_step in steps:
                return
            else:
                self.step(call)
        if steps:
            raise LookupError(f"the call ended with {call.outcome!r} before any of {steps}")

    def finish(self, call):
        """Runs every call until this one ends, and returns what it returned or raised."""
        self.run_to(call)
        return call.outcome

    def finish_all(self):
        while self.running:
            self._step_or_tick()

    # Time

    def wait(self, seconds):
        """Lets time pass while the calls go on."""
        end = self.service.now + seconds
        while self.service.now < end:
            self._step_or_tick(end)

    def sleep(self, seconds):
        """Lets time pass as on a sleeping laptop, whose monotonic clock stands still."""
        self.service.advance(seconds)
        self.monotonic_offset -= seconds

    @property
    def ready(self):
        """The calls that can take a step now, oldest first."""
        now = self.service.now
        return [call for call in self.running.values() if call.due <= now]

    def tick(self, limit=math.inf):
        """Moves the clock to the next moment at which anything happens, or to ``limit``."""
        call, service = self._first_due(), self.service
        then = min(
            limit,
            self._renew_leases(),
            call.due if call else math.inf,
            self.network.next_arrival,
            service.next_event or math.inf,
        )
        service.advance(max(then - service.now, 0))
        self.network.deliver_due()

    def _renew_leases(self):
        """Renews the lease of each send in flight, and returns when that is next due."""
        now, due = self.service.now, math.inf
        for call, request in self.sending.items() if self._leases else ():
            renewal = request.command.keep_alive
            if renewal and call.process.wakes_at <= now:
                call.process.store.use(renewal, now)
                due = now + renewal.lease.seconds / 3
        return due

    def _step_or_tick(self, limit=math.inf):
        call = self._first_due()
        if call and call.due <= self.service.now:
            self.step(call)
        else:
            self.tick(limit)

    def _schedule(self, call):
        ticket = self._ticket_of[call] = next(self._tickets)
        heapq.heappush(self._agenda, (max(call.due, self.service.now), ticket, call))

    def _first_due(self):
        while self._agenda:
            time, ticket, call = self._agenda[0]
            if self._ticket_of.get(call) != ticket:
                heapq.heappop(self._agenda)
            elif call.due > time:  # Its process has gone to sleep since it was scheduled.
                self._schedule(call)
            else:
                return call
        return None

    # Steps

    def step(self, call, fault=None):
        """Carries out the next step of a call that is ready, with at most one fault."""
        # The call stays off the agenda meanwhile, because a hook may run other calls.
        del self._ticket_of[call]
        step = call.next_step
        if isinstance(fault, Outage):
            call.outages[step], fault = fault.fault, None
        fault = fault or call.outages.get(step)

        if step in ("start", "wait"):
            self._advance(call, call.event)
        elif step == "reply":
            self._advance(call, self._read_reply(call))
        elif (answer := self.intercept(call.command)) is not None:
            self._answer_after(call, self.latency, answer)
        elif step in REQUEST_KINDS:
            self._send_request(call, fault)
        elif step in ("read", "write"):
            self._use_journal(call, fault)
        elif step == "approve":
            self._ask_approver(call, fault)
        elif step == "node":
            self._ask_node(call, fault)
        else:
            self._advance(call, None)
        if call.machine in self.running:
            self._schedule(call)

    def _answer_after(self, call, seconds, event):
        call.next_step, call.event = "wait", event
        call.waits_until = call.issued.monotonic + seconds

    def _advance(self, call, event):
        """Gives the core the answer to its last command, and takes its next command."""
        process, now = call.process, call.process.now
        call.steps_without_waiting = call.steps_without_waiting + 1 if now == call.issued else 0
        if call.steps_without_waiting > _MAX_STEPS_WITHOUT_WAITING:
            raise Violation("deadline", "the call loops without ever waiting")
        call.issued, call.waits_until, call.event = now, -math.inf, None
        try:
            command = call.machine.advance(event, now)
            if not self.lists_tokens and getattr(command, "path", "") == "/api/supported-tokens":
                command = call.machine.advance(self._no_tokens(), now)
            call.command = command
        except Exception as error:
            self._returned(call, error)
            return
        if self._keep_commands:
            self.commands.append(command)
        if process.watch:
            process.watch(command)
        if isinstance(command, Finish):
            self._returned(call, command.result)
            return
        if isinstance(command, UseJournal):
            call.next_step = "write" if command.change else "read"
        elif isinstance(command, CallService):
            call.next_step = kind_of(command)
        else:
            call.next_step = _STEP_NAMES[type(command)]
        if isinstance(command, Wait):
            self.intercept(command)
            call.waits_until = now.monotonic + command.seconds
        self._wake_calls(process)

    def _no_tokens(self):
        headers = {"date": formatdate(self.service.now, usegmt=True)} if self.dates else {}
        return Reply(status=200, headers=headers, body=b'{"tokens": []}')

    def _returned(self, call, outcome):
        call.outcome = outcome
        self._end(call, "done")
        if call.on_end:
            call.on_end(call)

    def _end(self, call, how):
        call.next_step, call.request, call.ended_at = how, None, self.service.now
        self.running.pop(call.machine, None)
        self._ticket_of.pop(call, None)
        self.sending.pop(call, None)
        call.machine.close()
        self._wake_calls(call.process)

    def _wake_calls(self, process):
        for machine in process.core.take_woken():
            if call := self.running.get(machine):
                self._end_wait(call)

    def _end_wait(self, call):
        if isinstance(call.command, Wait):
            call.waits_until = -math.inf
            self._schedule(call)

    def _use_journal(self, call, fault):
        event = None
        if fault not in (JournalFault.REFUSED, JournalFault.TIMED_OUT):
            event = self._commit(call, answered=fault in (None, JournalFault.SLOW))
        if fault in (JournalFault.REFUSED, JournalFault.COMMITTED_BUT_REFUSED):
            event = JournalError("the disk is full")
        elif fault in (JournalFault.TIMED_OUT, JournalFault.COMMITTED_BUT_TIMED_OUT):
            event = JournalTimeout("the journal is locked")
        if fault and fault.takes_the_whole_timeout:
            self._answer_after(call, call.command.timeout, event)
        else:
            self._advance(call, event)

    def _commit(self, call, answered):
        """Runs the transaction. ``answered`` says whether the call will learn its result."""
        command = call.command
        query = command.read_runs
        if not self.checks_wallet and query and query.execution_ids is None:
            command = attrs.evolve(command, read_runs=None)
        return call.process.store.use(command, self.service.now if self._leases else None)

    def _ask_approver(self, call, fault):
        command = call.command
        if fault is ApproverFault.HANGS:
            self._answer_after(call, command.timeout, False)
            return
        try:
            if fault is ApproverFault.RAISES:
                raise ConnectionError("the chat service is down")
            asks = not (fault or call.is_closing)
            answer = asks and command.approve(command.transfer, command.simulation) is True
        except Exception as error:
            answer = error
        self._advance(call, answer)

    def _ask_node(self, call, fault):
        reply = None if fault else self.node(call.command)
        if reply:
            self._answer_after(call, 0, reply)
        elif fault is ConnectFault.CONNECT_REFUSED:
            self._answer_after(call, 0, NoReply(sent=False, cause="no connection"))
        else:
            self._answer_after(call, call.command.timeout, NoReply(sent=True, cause="silence"))

    def _send_request(self, call, fault):
        command, now, issued = call.command, call.process.now, call.issued
        request = Request(call, call.next_step, command, self.service.now + command.timeout)
        held_up = max(now.wall - issued.wall, now.monotonic - issued.monotonic)
        if request.kind == "send" and (held_up > command.write_within or call.is_closing):
            fault = ConnectFault.CONNECT_REFUSED  # A transport must not write the request now.
        self._leaving(request, fault)
        if isinstance(fault, ConnectFault):
            seconds = command.timeout if fault is ConnectFault.CONNECT_TIMED_OUT else 0
            self._answer_after(call, seconds, NoReply(sent=False, cause="no connection"))
            return
        request.fault = fault if isinstance(fault, Fault) else None
        self.network.post(request, fault.seconds if isinstance(fault, LateRequest) else 0)
        if isinstance(fault, LateRequest) and fault.cut:
            request.abandoned_at = self.service.now
            self._answer_after(call, 0, NoReply(sent=True, cause="reset"))
            return
        call.next_step, call.request = "reply", request
        if request.kind == "send":
            self.sending[call] = request
        call.waits_until = issued.monotonic + command.timeout
        call.reply_delay = fault.seconds if isinstance(fault, SlowReply) else self.latency

    def _leaving(self, request, fault):
        """Lets a subclass see each request before it leaves."""

    def _arrive(self, request):
        command, call = request.command, request.call
        if request.fault:
            self.service.inject(request.fault, on=request.kind)
        headers = {"Authorization": f"Bearer {call.process.api_key}", **dict(command.headers)}
        request.delivery = self.service.receive(command.method, command.path, headers, command.body)
        if call.request is request:  # The request was late, and its caller is still waiting.
            self._schedule(call)

    def _read_reply(self, call):
        request, call.request = call.request, None
        self.sending.pop(call, None)
        now, delivery = self.service.now, request.delivery
        request.abandoned_at = min(request.abandoned_at, now)
        ready = delivery and delivery.ready and delivery.ready_at + call.reply_delay <= now
        if not ready or delivery.fate in ("hang", "drip"):
            return NoReply(sent=True, cause="silence")
        if delivery.fate != "whole":
            return NoReply(sent=True, cause="closed")
        headers = {k: v for k, v in delivery.headers.items() if self.dates or k != "date"}
        reply = Reply(status=delivery.status, headers=headers, body=delivery.body)
        return self.rewrite(request.command, reply)
