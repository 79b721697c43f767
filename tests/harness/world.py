"""The driver with the judge attached, and a log of all that happened.

Nothing happens by itself. The test chooses which call takes its next step and what goes wrong
with it, and the judge raises ``Violation`` as soon as a promise breaks.

    world = World()
    call = world.ask(world.client())
    world.run_to(call, "send")
    world.step(call, Fault.REPLY_LOST)
    world.settle()
"""

import copy
import functools
import json
import math
from collections import defaultdict, deque

import attrs

from keeperhub_core import (
    ApprovalRefused,
    CancelRefused,
    Failed,
    JournalError,
    Policy,
    Succeeded,
    Transfer,
)
from keeperhub_core._lifecycle.audit import other_programs_command
from keeperhub_core._shared import (
    approve_command,
    cancel_command,
    encode_pause,
    reject_command,
    set_limits_command,
    submit_command,
    withdraw_command,
    withdraw_rejection_command,
)
from keeperhub_core.machine import Approve, MemoryStore, Reply, Verification, Worker, read_task
from tests.harness.approval_judge import DUPLICATE, STOPS, Decision
from tests.harness.driver import Call, Driver, Violation
from tests.harness.faults import ConnectFault
from tests.harness.judge import DAY, MINUTE, CallFacts, Judge
from tests.harness.node import answer_from_ledger
from tests.harness.operations import TASK, deploy_vault

OUTSIDE_PAYMENT = "outside payment"
NAMES = {"finance": "Ada", "Fi\xa0NANCE": "Ada", "ops": "Bob"}
"""The names that approvers give, and who each of them is."""
KNOWN_NEXT_DAY = "known the next day"
_QUIET_PERIOD = 30 * MINUTE  # This outlasts the latest request followed by the slowest handler.


def _copy_of(store):
    frozen = (*store, *store.events)  # These can be shared, and are most of what a store holds.
    return copy.deepcopy(store, memo={id(each): each for each in frozen})


@attrs.define(eq=False)
class JudgedCall(Call):
    method: str = "pay"
    operation: object = None
    options: dict = attrs.field(factory=dict)
    ends_by: float = math.inf
    """Its deadline, on its process's monotonic clock."""
    facts: CallFacts = attrs.field(factory=CallFacts)
    phases: list = attrs.field(factory=list)
    waited_for_turn: bool = False
    """The journal told it that another process was ahead in the queue to send."""
    clock_faults: set = attrs.field(factory=set)
    """What has happened to its clocks since its last request."""


class World(Driver):
    """Runs calls under the judge.

    Args:
        policy: The ``Policy`` of every client.
        limits: The ``Limits`` of every client that is not made without them.
        stored_limits: The ``Limits`` that the journal stores at first.
        tasks: The operations that ``settle`` asks about.
        node: Whether the clients have a node to ask.
        namespaces: Whether each task but the first is in a namespace of its own. A client must then
            run one task at a time.
        other_programs: Whether each journal is told that other programs use the wallet. The judge
            does not excuse a second payment for that, so every run must show a hash.
        options: Arguments of ``Driver`` and of the model.
    """

    call_type = JudgedCall

    def __init__(
        self,
        *,
        policy=None,
        limits=None,
        stored_limits=None,
        tasks=(TASK,),
        node=False,
        namespaces=False,
        other_programs=False,
        **options,
    ):
        defaults = {"send_time": 4, "rate_limit": 60, "keep_commands": False, "leases": True}
        super().__init__(**defaults | options)
        if not all(isinstance(each, Transfer) for each in tasks):
            deploy_vault(self.service)
        self.policy, self.tasks = policy or Policy(), tasks
        verification = Verification(chain_ids=frozenset([TASK.chain.id] if node else []))
        self._settings = {"policy": self.policy, "limits": limits, "verification": verification}
        self.node = functools.partial(answer_from_ledger, self.service)
        self.judge = Judge(
            self.service, self.network, self.assumptions, limits=limits, has_node=node
        )
        self._scopes = {each.task_id: f" {each.task_id}" for each in tasks[1:] if namespaces}
        self.judge.look_alikes.compares_tasks = not namespaces
        self.execution_faults = deque()
        """The faults of the next executions to start. None lets an execution run normally."""
        self.clients, self.calls = [], []
        self.requests = defaultdict(list)
        """The requests for approval that people were notified of, by task id."""
        self.backups = []
        """The journal after each change to a task, if the clients check it against the wallet."""
        self._sends = {}
        self._began, self._log = self.service.now, []
        if stored_limits:
            self.store_limits(stored_limits)
        self._has_other_programs = other_programs
        self._declare_other_programs()

    def log(self, *words):
        self._log.append((self.service.now, words))

    def transcript(self):
        """Returns everything that has happened, one event to a line."""
        return "\n".join(
            f"{at - self._began:10.2f}  " + " ".join(str(w) for w in words if w is not None)
            for at, words in self._log
        )

    # Callers

    def client(self, *, skew=0, rotated_key=False, has_limits=True):
        """Returns a new process, on a machine of its own."""
        api_key = self.service.add_key() if rotated_key else self.service.api_key
        name = chr(ord("A") + len(self.clients))
        settings = self._settings | ({} if has_limits else {"limits": None})
        self.clients.append(self.process(name=name, skew=skew, api_key=api_key, **settings))
        return self.clients[-1]

    def ask(self, client, method="pay", operation=TASK, *, deadline=None, **options):
        """Starts a call about an operation's task.

        ``method`` is ``pay``, ``request_approval``, ``work``, or a method of ``Core`` that takes a
        task id.
        ``options`` are passed to that method.
        """
        deadline, task_id = deadline or self.policy.deadline, operation.task_id
        if self._scopes:
            client.store = self._store_of(task_id)
        if method == "pay":
            pay = client.core.transfer if isinstance(operation, Transfer) else client.core.call
            machine = pay(operation, deadline=deadline, **options)
        elif method == "work":  # A worker's waits for its turn do not count against a deadline.
            machine, deadline = client.core.work_on(Worker(), task_id), math.inf
        elif method == "request_approval":
            machine = client.core.request_approval(operation, deadline=deadline)
        elif method == "status" and "execution_id" in options:
            machine = client.core.status(deadline=deadline, **options)
        else:
            machine = getattr(client.core, method)(task_id=task_id, deadline=deadline, **options)
        call = self.start(
            client, machine, task_id=task_id, method=method, operation=operation, options=options
        )
        call.ends_by = client.monotonic + deadline
        self.calls.append(call)
        self.log(
            client.name, method, task_id, operation if method == "pay" else None, options or None
        )
        return call

    def _store_of(self, task_id):
        return self.store.in_scope(self._scopes.get(task_id, ""))

    def stored_task(self, task_id):
        row = next((row for row in self._store_of(task_id) if row.summary.task_id == task_id), None)
        return row and read_task(row.document)

    def cancel(self, call):
        self.log(call.process.name, "is cut off before", call.next_step)
        self.judge.look_alikes.is_orderly = False
        super().cancel(call)

    def close(self, process):
        self.log(process.name, "is closed")
        for call in self.calls_of(process):
            call.facts.disturbed = True
        super().close(process)

    # People

    def decide(self, action, task_id, request=None, skew=0, by="finance"):
        """A person makes a ``Decision``, and this returns whether that was accepted.

        ``request`` is the one that the person looked at, and is the current one by default.
        ``skew`` is how far the person's clock is ahead, and ``by`` is one of ``NAMES``.
        """
        task, approves = self.stored_task(task_id), action in ("approve", "overrule")
        request = request or (task and task.approval)
        if not task or (approves and not request):
            return False  # There is nothing for the person to look at.
        retract = functools.partial(
            withdraw_rejection_command,
            fingerprint=task.approval.fingerprint if task.approval else "0",
        )
        make = {"reject": reject_command, "withdraw": withdraw_command, "retract": retract}.get(
            action
        )
        make = make or functools.partial(
            approve_command, fingerprint=request.fingerprint, lift_rejection=action == "overrule"
        )
        command = make(task_id, by=by, note=None, now=self.service.now + skew, timeout=1)
        try:
            document, refusal = self.store.use(command).document, None
        except ApprovalRefused as error:
            document, refusal = None, error
        self.log(by, "tries to", action, task_id, refusal)
        shown = (request if approves else task).operation
        self.judge.decision_answered(task_id, Decision(action, NAMES[by], shown, skew), document)
        self.judge.queue.read_events(self.store.events)
        return not refusal

    def store_limits(self, limits):
        self.log("a person stores", limits and limits.to_dict())
        now = self.service.now
        self.store.use(set_limits_command(limits, by="ops", note=None, now=now, timeout=1))
        self.judge.approvals.limits_stored(limits)

    def submit(self, operation, expires_after=7 * DAY):
        """A service submits the task, with the details that it has, under the world's limits."""
        before, limits = self.stored_task(operation.task_id), self._settings["limits"]
        operation = before.operation if before else operation
        if limits and limits.approve:  # A callback cannot be stored, so submitting would refuse it.
            if before and before.approval:
                return
            limits = None
        command = submit_command(
            operation,
            limits=[limits] if limits else [],
            expires_after=expires_after,
            now=self.service.now,
            timeout=1,
        )
        task = self._change_queue(command)
        self.log("a service submits", task.task_id, task.state)
        if task.submitted_at:
            self.judge.queue.submitted(operation, limits, expires_after)
        if task.history[-1].kind == "held" and task.history != before.history:
            self.judge.approvals.renewed(task.task_id)

    def cancel_task(self, task_id):
        """A service cancels the task, and this returns whether that was accepted."""
        if not self.stored_task(task_id):
            return False
        try:
            command = cancel_command(task_id, by=None, now=self.service.now, timeout=1)
            task = self._change_queue(command)
        except CancelRefused:
            task = None
        self.log("a service tries to cancel", task_id, task and task.reason)
        if not task or task.reason == "cancelled":  # A rejected task is left as it is.
            self.judge.queue.cancel_answered(task_id, was_accepted=bool(task))
        return bool(task)

    def _change_queue(self, command):
        self.judge.queue.read_events(self.store.events)
        document = self.store.use(command).document
        self.judge.tasks[command.task_id].document = json.loads(document)
        return read_task(document)

    def set_paused(self, is_paused):
        self.log("a person", "pauses" if is_paused else "unpauses")
        self.store.pause = encode_pause(None, None, self.service.now) if is_paused else None
        self.judge.approvals.is_paused = is_paused

    # Other programs, and the node

    def other_program_pays(self, transfer, fault=None):
        """A program that has no part in the journal pays from the same wallet."""
        self.log("another program pays", transfer, fault)
        body = {
            "chainId": transfer.chain.id,
            "recipientAddress": transfer.recipient,
            "amount": str(transfer.amount),
            "tokenAddress": transfer.token,
        }
        if fault:
            self.service.inject(fault)
        before, headers = (
            len(self.service.executions),
            {"Authorization": f"Bearer {self.service.add_key()}"},
        )
        self.service.receive("POST", "/api/execute/transfer", headers, json.dumps(body).encode())
        self.service.clear_faults()
        for row in self.service.executions[before:]:
            self.judge.other_program_started(row, transfer)
        self.judge.check_ledger()

    def _declare_other_programs(self):
        if self._has_other_programs:
            self.store.use(other_programs_command(True, timeout=1))

    def replace_journal(self, backup=None):
        """Every client stops, and starts again on this backup, or else on an empty journal."""
        self.log("the journal is", "restored" if backup else "lost")
        self.store = _copy_of(backup) if backup else MemoryStore()
        self._declare_other_programs()
        for client in self.clients:
            self.crash(client)
            client.store = self.store
        rows = (row for scope in self.store.scopes() for row in self.store.in_scope(scope))
        documents = {row.summary.task_id: json.loads(row.document) for row in rows}
        self.judge.journal_replaced(documents)

    def lag_node(self, seconds):
        self.log("the node lags by", seconds)
        self.service.set_node_lag(seconds)
        self.judge.node_lags(seconds, self.running.values())

    # Clocks

    def suspend(self, client, seconds):
        """The client sleeps as a laptop does: its monotonic clock stops, and replies are kept."""
        if self._may_disturb_clock(client, "sleep"):
            self.log(client.name, "sleeps for", seconds)
            self.judge.look_alikes.is_orderly = False
            client.wakes_at = max(self.service.now, client.wakes_at) + seconds
            client.origin += seconds

    def freeze(self, client, seconds):
        """The client is stopped as by SIGSTOP: both clocks run on, so deadlines are extended."""
        self.log(client.name, "is frozen for", seconds)
        self.judge.look_alikes.is_orderly = False
        client.wakes_at = max(self.service.now, client.wakes_at) + seconds
        for call in self.calls_of(client):
            if call.next_step == "start":
                call.ends_by += seconds
            else:
                call.ends_by = max(call.ends_by, client.monotonic)

    def shift_clock(self, client, seconds):
        if seconds > 0 or self._may_disturb_clock(client, "set back"):
            self.log(client.name, "has its wall clock moved by", seconds)
            client.skew += seconds

    def _may_disturb_clock(self, client, how):
        """A sleep and a clock set back would hide each other, which the assumptions rule out."""
        calls = self.calls_of(client)
        if self.assumptions.sleep_is_seen and any(call.clock_faults - {how} for call in calls):
            return False
        for call in calls:
            call.clock_faults.add(how)
        return True

    def jump(self, seconds):
        """Lets time pass while every client that has a call running sleeps."""
        for client in dict.fromkeys(call.process for call in self.running.values()):
            self.suspend(client, seconds)
        self.wait(seconds)

    # The driver's steps, reported to the judge

    def tick(self, limit=math.inf):
        super().tick(limit)
        self.judge.check_ledger()

    def step(self, call, fault=None):
        self.judge.check_deadline(call)
        self.judge.look_alikes.is_orderly &= fault is None and not call.process.skew
        if call.next_step == "start":
            self.judge.call_started(call)
        if call.next_step in ("read", "write", "approve", "node"):
            self.log(call.process.name, call.next_step, fault)
        if fault and call.next_step in ("read", "write"):
            call.facts.journal_slow |= fault.takes_the_whole_timeout
        call.facts.disturbed |= fault is not None
        super().step(call, fault)

    def _advance(self, call, event):
        call.facts.journal_failed |= isinstance(event, JournalError)
        if isinstance(call.command, Approve):
            self.judge.approver_answered(call, event)
        call.facts.issued_after_close, call.facts.issued_at = call.is_closing, self.service.now
        super()._advance(call, event)
        if call.next_step == "notify":
            call.phases.append(call.command.step.phase)
            if call.command.step.kind == "approval_requested":
                self.requests[call.task_id].append(call.command.step.approval)
        elif call.next_step not in ("read", "write"):
            call.facts.just_read_journal = False

    def _returned(self, call, outcome):
        super()._returned(call, outcome)
        if isinstance(outcome, Exception):
            self.log(call.process.name, "raises", f"{type(outcome).__name__}: {outcome}")
            self.judge.raised(call, outcome)
        elif call.method == "request_approval":
            self.log(call.process.name, "->", outcome and outcome.state)
        else:
            self.log(call.process.name, "->", outcome.outcome, getattr(outcome, "reason", None))
            self.judge.returned(call, outcome)

    def _commit(self, call, answered):
        stored = super()._commit(call, answered)
        call.waited_for_turn |= bool(stored.ahead)
        self.judge.journal_used(call, stored, answered)
        if self.checks_wallet and call.command.change:
            self.backups.append(_copy_of(self.store))
        return stored

    def _ask_node(self, call, fault):
        super()._ask_node(call, fault)
        if isinstance(call.event, Reply):
            call.event = self.rewrite(call.command, call.event)
            self.judge.reply_read(call, "node", call.command, call.event)

    def _leaving(self, request, fault):
        call = request.call
        self.log(call.process.name, request.kind, fault)
        call.clock_faults.clear()
        if request.kind == "send":
            leaves = not isinstance(fault, ConnectFault)
            send = self._sends[request] = self.judge.sending(call, request.command, leaves)
            request.is_resend = send.is_resend

    def _arrive(self, request):
        if request.kind != "send":
            before = len(self.service.executions)
            super()._arrive(request)
            if self.service.executions[before:]:
                raise Violation("only sends pay", f"a {request.kind} request started an execution")
            return
        # The fault is queued for this send alone, in case the send starts no execution.
        before, fault = len(self.service.executions), self.next_execution_fault()
        if fault:
            self.service.inject(fault)
        super()._arrive(request)
        self.service.clear_faults()
        for row in self.service.executions[before:]:
            self.log("  execution", row.id, "starts", fault)
            self.execution_fault_used()
            is_late = self.service.now > request.abandoned_at
            self.judge.execution_started(request.call, self._sends[request], row, is_late)
        self.judge.check_ledger()

    def next_execution_fault(self):
        return self.execution_faults[0] if self.execution_faults else None

    def execution_fault_used(self):
        if self.execution_faults:
            self.execution_faults.popleft()

    def _read_reply(self, call):
        request, reply = call.request, super()._read_reply(call)
        if not isinstance(reply, Reply):
            self.log(call.process.name, "  gets no reply")
            return reply
        self.log(call.process.name, "  gets", reply.status)
        if request.kind == "send":
            self.judge.send_answered(call, self._sends[request], request.delivery)
        elif request.kind == "key":
            self.judge.key_answered(call, request.delivery)
        elif request.kind == "runs":
            self.judge.runs_answered(call, reply, request.arrives_at)
        self.judge.reply_read(call, request.kind, request.command, reply)
        return reply

    # The end

    def settle(self):
        """Stops the faults, ends any pause, and asks for each task again.

        Returns, by task id, ``known`` or the reason why the outcome cannot be known.
        """
        self.execution_faults.clear()
        self.log("faults stop")
        self.finish_all()
        self.service.set_node_lag(0)
        self.judge.node_lags(0, ())
        self.wait(_QUIET_PERIOD)
        if self.store.pause:
            self.set_paused(False)
        for operation in self.tasks:
            if self.judge.queue.orders[operation.task_id].endings:  # This must send nothing new.
                self.finish(self.ask(self.client(), "work", operation))
        for task_id, hold in list(self.judge.approvals.holds.items()):
            if hold.state in STOPS:  # Not even a client without limits may send it.
                operation = self.stored_task(task_id).operation
                self.finish(self.ask(self.client(has_limits=False), "pay", operation))
        client, fates = self.client(), {}
        # New work goes first, since recovering a dead process's task would release its turn.
        for operation in sorted(self.tasks, key=self._has_open_send):
            fates[operation.task_id] = self._find_out(client, operation)
        while self.service.next_event:  # A transaction can land as much as a day from now.
            self.tick()
        for operation in self.tasks:
            if fates[operation.task_id] != "known" and self._settles_next_day(client, operation):
                fates[operation.task_id] = KNOWN_NEXT_DAY
        return {id: self.judge.counted_apart(id) or fate for id, fate in fates.items()}

    def _settles_next_day(self, client, operation):
        if not self.judge.evidence_settles(operation.task_id):
            return False
        self.wait(DAY)
        outcome = self.finish(self.ask(client, "status", operation, deadline=Policy().deadline))
        if not isinstance(outcome, Succeeded | Failed) and outcome.reason != "queued":
            raise Violation("becomes known", f"the evidence settles it, but it is {outcome}")
        return True

    def _has_open_send(self, operation):
        return bool(self.judge.tasks[operation.task_id].open_sends)

    def _find_out(self, client, operation):
        task_id = operation.task_id
        excuse = self.judge.why_unknowable(task_id)
        # A call ends at its first definite failure, which may leave an overlapping send open.
        for deadline in [self.policy.deadline] if excuse else [Policy().deadline] * 2:
            task = self.stored_task(task_id)
            outcome = self._pay_with_approval(
                client, task.operation if task else operation, deadline
            )
            if isinstance(outcome, Failed) and outcome.reason == "deadline" and not excuse:
                raise Violation("turns are freed", f"{task_id}: {outcome}")
            if isinstance(outcome, Succeeded | Failed):
                return "known"
            if outcome.reason == "outside_payment":  # The judge has checked its candidates.
                if self.judge.key_names_a_payment(task_id):
                    raise Violation("becomes known", f"the key settles it, but it is {outcome}")
                return OUTSIDE_PAYMENT
        if not excuse and self.judge.why_unknowable(task_id) == "foreign key":
            excuse = "foreign key"  # The client may have heard of the conflict only now.
        if not excuse:
            raise Violation("becomes known", f"{task_id}: {outcome}")
        return excuse

    def _pay_with_approval(self, client, operation, deadline):
        """Pays. If the task is held, two people approve it and the client asks again."""
        # A request that was made on a wrong clock can expire early, and must then be made again.
        for _ in range(3):
            outcome = self.finish(self.ask(client, "pay", operation, deadline=deadline))
            if getattr(outcome, "reason", None) == "queued":
                self.cancel_task(operation.task_id)
                outcome = self.finish(self.ask(client, "pay", operation, deadline=deadline))
            if not (isinstance(outcome, Failed) and outcome.reason in {*STOPS, DUPLICATE}):
                return outcome
            for name in ("finance", "ops"):
                self.decide("overrule", operation.task_id, by=name)
        raise Violation("approved work is sent", f"{operation.task_id}: {outcome}")
