"""Hypothesis chooses the order of steps and the faults, and the judge checks each step.

docs/how-it-works/evidence.md gives the command for a long run.
"""

import sys
from collections import Counter

import pytest
from hypothesis import HealthCheck, note, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    rule,
    run_state_machine_as_test,
)

from keeperhub_core import Budget, Failed, Limits, Policy, Succeeded
from keeperhub_core.testing import Fault
from tests.harness import person
from tests.harness.driver import Violation
from tests.harness.faults import (
    EXECUTION_FAULTS,
    REQUEST_FAULTS,
    ApproverFault,
    ConnectFault,
    JournalFault,
    LateRequest,
    Outage,
    SlowReply,
)
from tests.harness.judge import DAY, HOUR, MINUTE
from tests.harness.network import REQUEST_KINDS
from tests.harness.operations import (
    CALL,
    CHANGED_CALL,
    CHANGED_TASK,
    OTHER_TASK,
    RESPELT,
    TASK,
    TOKEN_CALL,
    TWIN,
    allowed,
)
from tests.harness.queue_judge import LONG_AGO
from tests.harness.world import NAMES, World

pytestmark = pytest.mark.slow

one_of = st.sampled_from

DELAYS = [LateRequest(seconds, cut) for seconds in (2, 29, 59, 300, 599) for cut in (False, True)]
# Lost answers lead to the hard cases, so they are drawn as often as all the other faults together.
LOSSES = [Fault.REPLY_LOST, Fault.REQUEST_LOST, Fault.GATEWAY_TIMEOUT, Outage(Fault.REPLY_LOST)]
WIRE = one_of(LOSSES) | one_of(
    [*REQUEST_FAULTS, *ConnectFault, *DELAYS, SlowReply(3), SlowReply(29)]
)
FAILED_READS = one_of([Fault.SERVER_ERROR, Fault.UNAUTHORIZED, Fault.NOT_FOUND, Fault.HTML_PAGE])
EXECUTIONS = (
    one_of([None, Fault.REVERT, Fault.CRASH_AFTER_BROADCAST])
    | one_of([Fault.LANDS_AFTER_A_DAY, Fault.UNCONFIRMED_NO_ECHO, Fault.FALLBACK_LANDS_LATE])
    | one_of([Fault.GAS_SHORTFALL, Fault.CRASH_BEFORE_BROADCAST, Fault.FALLBACK_GAS_SHORTFALL])
    | one_of(EXECUTION_FAULTS)
)
# These fall on both sides of each age at which the client or the service changes its behaviour.
SPANS = one_of(
    [1, 31, 8 * MINUTE, 535, 570, 601, 21 * MINUTE, 3 * HOUR, 23 * HOUR - 40, DAY - 5, DAY + 601]
)
SKEWS = one_of([0, 30, -30, 5 * MINUTE, -11 * MINUTE, 11 * MINUTE, -DAY, DAY])
METHODS = one_of([*["pay"] * 4, "resume", "status", "status", "request_approval"])
INDEX = st.integers(0, 5)
# Each is the main operation, a second task, and other details under the main task's id.
WORK = one_of(
    [
        (TASK, OTHER_TASK, CHANGED_TASK),
        (TASK, TOKEN_CALL, CALL),
        (TASK, TWIN, CHANGED_TASK),
        (TASK, RESPELT, CHANGED_TASK),
        (CALL, OTHER_TASK, CHANGED_CALL),
    ]
)
CALLS = [allowed(CALL), allowed(TOKEN_CALL)]
HELD_CALLS = [allowed(CALL, ask=True), allowed(TOKEN_CALL)]
TOTAL = Budget(token="USDC", amount="1.5", window="1h")
LIMITS = one_of(
    [
        Limits(daily_budget={"USDC": "1.5"}, calls=CALLS),
        None,
        None,
        Limits(daily_budget={"USDC": 2}, approve=lambda transfer, simulation: True),
        Limits(ask_above={"USDC": "0.5"}, calls=HELD_CALLS, daily_budget={"USDC": "2.5"}),
        Limits(ask_new_recipients=True, calls=HELD_CALLS, approval_lifetime=20 * MINUTE),
        Limits(ask_above_total=[TOTAL], calls=CALLS, approval_lifetime=2 * HOUR),
    ]
)
STORED_LIMITS = one_of(
    [
        None,
        Limits(daily_budget={"USDC": "1.5"}, calls=CALLS),
        Limits(ask_above={"USDC": "0.5"}, calls=HELD_CALLS, approvals_needed=2),
        Limits(calls=CALLS, approvals_needed=2),
    ]
)
ACTIONS = one_of(["approve", "approve", "approve", "overrule", "reject", "withdraw", "retract"])
# These are the steps before which a person acts. With None, the person does not wait for a step.
MOMENTS = one_of([None, "read", "simulate", "write", "write", "send", "reply"])

DEEP = {
    "sent a Transfer",
    "sent a ContractCall",
    "resolved",
    "failed: duplicate",
    "closed during a call",
    "waited for another process's turn",
    "expiry",
    "a worker sent",
    "cancel accepted",
    "cancel not accepted",
    "a batch met a cancellation",
    *(f"{action} accepted" for action in ("approve", "reject", "withdraw")),
    "reject not accepted",
    "approved by two people",
    *(f"failed: {why}" for why in ("over_budget", "awaiting_approval", "not_approved", "paused")),
}
"""What the larger sample must reach. Otherwise a rule that never applies would pass for ever."""


def pick(items, index):
    items = list(items)
    return items[index % len(items)]


class Callers(RuleBasedStateMachine):
    """Three clients share one journal, and calls can share a client.

    The last client has a rotated key, and may have no limits.
    """

    world = None
    lag = 0
    reached_by_any = Counter()  # noqa: RUF012

    @initialize(
        legacy=st.booleans(),
        node=st.booleans(),
        limits=LIMITS,
        stored_limits=st.none() | STORED_LIMITS,
        leases=st.booleans(),
        work=WORK,
        send_time=one_of([4, 0, 45]),
        latency=one_of([0, 0.4]),
        funds=one_of([1000, 1000, 1]),
        skews=st.tuples(SKEWS, SKEWS),
        execution=EXECUTIONS,
        wire=WIRE,
        all_have_limits=st.booleans(),
        starts_approved=st.booleans(),
        two_tasks=one_of([True, False]),
        starts_queued=one_of([False, False, True]),
    )
    def begin(
        self,
        work,
        funds,
        skews,
        execution,
        wire,
        all_have_limits,
        starts_approved,
        two_tasks,
        starts_queued,
        **options,
    ):
        policy = Policy(deadline=45, backoff=2)
        world = self.world = World(policy=policy, tasks=work[:2], **options)
        self.operations = [*[work[0]] * 3, *work]
        self.set_funds(funds)
        first = world.client()
        if starts_approved:
            world.finish(world.ask(first, "request_approval", work[0]))
            world.decide("approve", work[0].task_id)
        if starts_queued:
            world.submit(work[0])
        world.ask(first, "work" if starts_queued else "pay", work[0])
        second = world.client(skew=skews[0])
        if two_tasks:  # They compete for the budget, and for the turn to send.
            world.ask(second, "pay", work[1])
        world.client(skew=skews[1], rotated_key=True, has_limits=all_have_limits)
        world.execution_faults.append(execution)
        self.first_send_fault = wire
        self.reached = set()

    def ready_call(self, who):
        """Returns a call that can take a step. If none is running, it asks for the task again."""
        world = self.world
        if not world.running:
            world.ask(pick(world.clients, who), "pay", world.tasks[0])
        while not (ready := world.ready):
            world.tick()
        return pick(ready, who)

    def step(self, call, fault=None):
        # Without a fault on the first send, most examples would be paid at once and test no more.
        if call.next_step == "send" and self.first_send_fault:
            fault, self.first_send_fault = fault or self.first_send_fault, None
        self.world.step(call, fault)

    def reach(self, who, steps):
        """Runs on until a call is about to take one of these steps, and returns it or None."""
        for _ in range(40):
            call = self.ready_call(who)
            if call.next_step in steps:
                return call
            self.step(call)
            if not self.world.running:
                break
        return None

    @rule(
        who=INDEX,
        method=METHODS,
        which=INDEX,
        deadline=one_of([45, 0.5, 3, 120, 700]),
        wait=st.booleans(),
        by_execution=st.booleans(),
        allow_repeat=one_of([False, False, True]),
    )
    def call(self, who, method, which, deadline, wait, by_execution, allow_repeat):
        world, operation = self.world, self.operations[which]
        options = {"status": {"wait": wait}, "pay": {"wait_for_approval": wait}}.get(method, {})
        if method == "pay" and allow_repeat:
            options["allow_repeat"] = True
        executions = world.judge.tasks[operation.task_id].executions
        if method == "status" and by_execution and executions:
            options["execution_id"] = pick(executions, who)
        if len(world.running) < 4:
            world.ask(pick(world.clients, who), method, operation, deadline=deadline, **options)

    @rule(
        who=INDEX,
        delay=one_of([0, HOUR + MINUTE, DAY + 601]),
        skip_wait=st.booleans(),
        attach=st.booleans(),
        undisturbed=st.booleans(),
        changes_details=st.booleans(),
    )
    def resolve(self, who, delay, skip_wait, attach, undisturbed, changes_details):
        world = self.world
        self.reach(who, ())
        if world.stored_task(TASK.task_id):
            decision = person.decide(world, TASK.task_id, skip_wait=skip_wait, attach=attach)
            world.jump(delay)
            call = world.ask(pick(world.clients, who), "resolve", world.tasks[0], **decision)
            if undisturbed:
                world.finish(call)
            if changes_details:
                world.ask(call.process, "pay", self.operations[-1])

    @rule(
        who=INDEX,
        actions=st.lists(st.tuples(ACTIONS, one_of(list(NAMES))), min_size=1, max_size=3),
        before=MOMENTS,
        looked_at=st.none() | INDEX,
        skew=st.just(0) | SKEWS,
    )
    def decide(self, who, actions, before, looked_at, skew):
        world = self.world
        for action, name in actions:
            call = before and self.reach(who, (before,))
            task_id = (call or pick(world.calls, who)).task_id
            requests = world.requests[task_id]
            request = pick(requests, looked_at) if requests and looked_at is not None else None
            was_accepted = world.decide(action, task_id, request, skew, name)
            self.reached.add(f"{action} {'accepted' if was_accepted else 'not accepted'}")
            if len(world.judge.approvals.holds[task_id].people) > 1:
                self.reached.add("approved by two people")

    @rule(who=INDEX, before=MOMENTS, limits=STORED_LIMITS)
    def store_limits(self, who, before, limits):
        if before:
            self.reach(who, (before,))
        self.world.store_limits(limits)

    @rule(who=INDEX, before=MOMENTS, seconds_left=one_of([3, 0, -601]))
    def let_an_approval_expire(self, who, before, seconds_left):
        world = self.world
        call = before and self.reach(who, (before,))
        task = world.stored_task((call or pick(world.calls, who)).task_id)
        if expires_at := task and task.approval and task.approval.expires_at:
            world.jump(max(expires_at.timestamp() - seconds_left - world.service.now, 0))
            self.reached.add("expiry")

    @rule(who=INDEX, which=INDEX, before=MOMENTS, expires_after=one_of([7 * DAY, 20 * MINUTE]))
    def submit_and_work(self, who, which, before, expires_after):
        world, operation = self.world, pick(self.world.tasks, which)
        if before:
            self.reach(who, (before,))
        world.submit(operation, expires_after)
        if len(world.running) < 4:
            world.ask(pick(world.clients, who), "work", operation)

    @rule(who=INDEX, before=MOMENTS, batch_calls=st.integers(0, 2), allow_repeat=st.booleans())
    def cancel(self, who, before, batch_calls, allow_repeat):
        """Then a batch that began earlier may reach the task, more than once."""
        world = self.world
        call = (before and self.reach(who, (before,))) or pick(world.calls, who)
        was_accepted = world.cancel_task(call.task_id)
        self.reached.add(f"cancel {'accepted' if was_accepted else 'not accepted'}")
        options = {"asked_at": LONG_AGO, "allow_repeat": allow_repeat}
        for _ in range(min(batch_calls, 4 - len(world.running))):
            world.ask(pick(world.clients, who), "pay", call.operation, **options)

    @rule(who=INDEX, before=MOMENTS, steps=st.none() | st.integers(1, 12))
    def pause(self, who, before, steps):
        """The pause lasts for that many steps, or until a later one ends."""
        if before:
            self.reach(who, (before,))
        self.world.set_paused(True)
        if steps:
            self.interleave([who] * steps)
            self.world.set_paused(False)

    @rule(order=st.lists(INDEX, min_size=1, max_size=12))
    def interleave(self, order):
        for who in order:
            self.step(self.ready_call(who))

    @rule(who=INDEX, fault=WIRE, execution=EXECUTIONS)
    def disturb_a_send(self, who, fault, execution):
        if call := self.reach(who, ("send",)):
            if not self.world.execution_faults:
                self.world.execution_faults.append(execution)
            self.step(call, fault)

    @rule(who=INDEX, fault=WIRE, times=st.integers(1, 4))
    def disturb_requests(self, who, fault, times):
        for _ in range(times):
            if call := self.reach(who, REQUEST_KINDS):
                self.step(call, fault)

    @rule(who=INDEX, fault=FAILED_READS | FAILED_READS.map(Outage))
    def fail_a_read(self, who, fault):
        if call := self.reach(who, ("status", "runs", "user", "node")):
            self.step(call, fault)

    @rule(
        transfer=one_of([TASK, CHANGED_TASK, OTHER_TASK]),
        fault=one_of([None, Fault.REVERT, Fault.FALLBACK_GAS_SHORTFALL, Fault.GAS_SHORTFALL]),
    )
    def let_another_program_pay(self, transfer, fault):
        self.world.other_program_pays(transfer, fault)

    @rule(seconds=one_of([0, 30, 4 * MINUTE, 3 * HOUR]))
    def lag_the_node(self, seconds):
        # A node that fell behind and caught up within one search would break an assumption.
        if seconds > self.lag or not self.world.running:
            self.lag = seconds
            self.world.lag_node(seconds)

    @rule(who=INDEX, fault=one_of(ApproverFault))
    def disturb_the_approver(self, who, fault):
        if call := self.reach(who, ("approve",)):
            self.step(call, fault)

    @rule(
        who=INDEX,
        fault=one_of(JournalFault),
        steps=one_of([("write",), ("read", "write")]),
        times=st.integers(1, 3),
    )
    def disturb_the_journal(self, who, fault, steps, times):
        for _ in range(times):
            if call := self.reach(who, steps):
                self.step(call, fault)

    @rule(who=INDEX, before=one_of(["simulate", "write", "send", "reply", "wait"]))
    def close_a_client(self, who, before):
        if call := self.reach(who, (before,)):
            self.world.close(call.process)

    @rule(who=INDEX, whole_process=st.booleans())
    def crash(self, who, whole_process):
        if self.world.running:
            call = pick(self.world.running.values(), who)
            if whole_process:
                self.world.crash(call.process)
            else:
                self.world.cancel(call)

    @rule(
        who=INDEX,
        seconds=SPANS,
        before=one_of([None, "reply", "write", "send"]),
        frozen=st.booleans(),
    )
    def sleep(self, who, seconds, before, frozen):
        call = self.reach(who, (before,)) if before else None
        client = call.process if call else pick(self.world.clients, who)
        (self.world.freeze if frozen else self.world.suspend)(client, seconds)

    @rule(seconds=SPANS, asleep=st.booleans())
    def pass_time(self, seconds, asleep):
        (self.world.jump if asleep else self.world.wait)(seconds)

    @rule(who=INDEX, seconds=SKEWS)
    def set_a_clock(self, who, seconds):
        self.world.shift_clock(pick(self.world.clients, who), seconds)

    @rule(funds=one_of([1000, 0, 1]))
    def set_funds(self, funds):
        self.world.service.set_balance("base-sepolia", "USDC", funds)

    def note_what_calls_reached(self):
        for call in self.world.calls:
            if call.facts.sent:
                self.reached.add(f"sent a {type(call.operation).__name__}")
                if call.operation is TOKEN_CALL and call.process.settings["limits"]:
                    self.reached.add("sent a token call under limits")
            if isinstance(call.outcome, Failed):
                self.reached.add(f"failed: {call.outcome.reason}")
            if call.method == "resolve" and isinstance(call.outcome, Succeeded | Failed):
                self.reached.add("resolved")
            if call.method == "work" and call.facts.sent:
                self.reached.add("a worker sent")
            if "asked_at" in call.options and getattr(call.outcome, "reason", "") == "cancelled":
                self.reached.add("a batch met a cancellation")
            if call.is_closing:
                self.reached.add("closed during a call")
            if call.waited_for_turn:
                self.reached.add("waited for another process's turn")

    def teardown(self):
        if not self.world:
            return
        try:
            # After a violation or a discarded example, there is nothing more to learn.
            if sys.exc_info()[0] is None:
                self.set_funds(1000)  # A second payment must be able to go through.
                self.note_what_calls_reached()
                fate = self.world.settle()[TASK.task_id]
                self.reached_by_any.update({"examples", f"fate: {fate}", *self.reached})
        finally:
            if sys.exc_info()[0] is Violation:
                note(self.world.transcript())


class CallersAfterAGasShortfall(Callers):
    """Starts with a task that only the chain can settle, which few other examples reach."""

    @initialize(skews=st.tuples(SKEWS, SKEWS), execution=EXECUTIONS, wire=WIRE)
    def begin(self, skews, execution, wire):
        world = self.world = World(policy=Policy(deadline=45, backoff=2), node=True)
        self.operations, self.first_send_fault, self.reached = [TASK] * 6, wire, set()
        first = world.client()
        world.client(skew=skews[0])
        world.client(skew=skews[1], rotated_key=True)
        world.execution_faults += [Fault.GAS_SHORTFALL, execution]
        world.finish(world.ask(first))
        world.jump(3 * HOUR)
        world.ask(first, "status")


def sample(examples, machine=Callers, **options):
    """Runs that many examples, and counts those that reached each feature and each fate."""
    Callers.reached_by_any.clear()
    chosen = settings(
        max_examples=examples,
        stateful_step_count=25,
        suppress_health_check=list(HealthCheck),
        **options,
    )
    run_state_machine_as_test(machine, settings=chosen)
    return Callers.reached_by_any


def test_a_few_sampled_schedules_keep_the_promises():
    sample(30)


@pytest.mark.timeout(3 * settings().max_examples)
def test_many_sampled_schedules_keep_the_promises():
    reached = sample(max(300, 2 * settings().max_examples))
    print("\n| Reached | Examples |\n|---|---|")
    for name, count in sorted(reached.items()):
        print(f"| {name} | {count:,} |")
    assert DEEP - reached.keys() == set()


def test_sampled_schedules_keep_the_promises_after_the_chain_settles_a_task():
    assert sample(40, CallersAfterAGasShortfall)["failed: not_on_chain"]
