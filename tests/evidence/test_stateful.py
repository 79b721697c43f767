"""Hypothesis chooses the order of steps and the faults, and the judge checks each step.

docs/how-it-works/search.md gives the command for a long run.
"""

import sys

import pytest
from hypothesis import HealthCheck, event, note, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    rule,
    run_state_machine_as_test,
)

from keeperhub_core import Limits, Policy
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
from tests.harness.operations import CALL, OTHER_TASK, TASK, TOKEN_CALL, contract_call, transfer
from tests.harness.world import World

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
    | one_of(EXECUTION_FAULTS)
)
# These fall on both sides of each age at which the client or the service changes its behaviour.
SPANS = one_of(
    [1, 31, 8 * MINUTE, 535, 570, 601, 21 * MINUTE, 2 * HOUR, 23 * HOUR - 40, DAY - 5, DAY + 601]
)
SKEWS = one_of([0, 30, -30, 5 * MINUTE, -11 * MINUTE, 11 * MINUTE, -DAY, DAY])
METHODS = one_of([*["pay"] * 4, "resume", "status", "status"])
INDEX = st.integers(0, 5)
# Each is the main operation, a second task, and other details under the main task's id.
WORK = one_of(
    [
        (TASK, OTHER_TASK, transfer("task", "1", amount=2)),
        (TASK, TOKEN_CALL, CALL),
        (CALL, OTHER_TASK, contract_call("task", "claim(uint256)", 2)),
    ]
)
LIMITS = one_of(
    [
        None,
        Limits(daily_budget={"USDC": "1.5"}),
        Limits(daily_budget={"USDC": 2}, approve=lambda transfer, simulation: True),
    ]
)


def pick(items, index):
    items = list(items)
    return items[index % len(items)]


class Callers(RuleBasedStateMachine):
    """Three clients share one journal, and the last has a rotated key. Calls can share a client."""

    world = None

    @initialize(
        legacy=st.booleans(),
        node=st.booleans(),
        limits=LIMITS,
        leases=st.booleans(),
        work=WORK,
        send_time=one_of([4, 0, 45]),
        latency=one_of([0, 0.4]),
        funds=one_of([1000, 1000, 1]),
        skews=st.tuples(SKEWS, SKEWS),
        execution=EXECUTIONS,
        wire=WIRE,
    )
    def begin(self, work, funds, skews, execution, wire, **options):
        policy = Policy(deadline=45, backoff=2)
        world = self.world = World(policy=policy, tasks=work[:2], **options)
        self.operations = [*[work[0]] * 3, *work]
        self.set_funds(funds)
        world.ask(world.client(), "pay", work[0])
        world.client(skew=skews[0])
        world.client(skew=skews[1], rotated_key=True)
        world.execution_faults.append(execution)
        self.first_send_fault = wire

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
    )
    def call(self, who, method, which, deadline, wait, by_execution):
        world, operation = self.world, self.operations[which]
        options = {"wait": wait} if method == "status" else {}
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
    )
    def resolve(self, who, delay, skip_wait, attach, undisturbed):
        world = self.world
        self.reach(who, ())
        if world.stored_task(TASK.task_id):
            decision = person.decide(world, TASK.task_id, skip_wait=skip_wait, attach=attach)
            world.jump(delay)
            call = world.ask(pick(world.clients, who), "resolve", world.tasks[0], **decision)
            if undisturbed:
                world.finish(call)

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

    def teardown(self):
        if not self.world:
            return
        try:
            # After a violation or a discarded example, there is nothing more to learn.
            if sys.exc_info()[0] is None:
                self.set_funds(1000)  # A second payment must be able to go through.
                event(f"fate: {self.world.settle()[TASK.task_id]}")
        finally:
            if sys.exc_info()[0] is Violation:
                note(self.world.transcript())


def sample(examples, **options):
    """Runs that many examples. ``options`` are more settings of Hypothesis."""
    chosen = settings(
        max_examples=examples,
        stateful_step_count=25,
        suppress_health_check=list(HealthCheck),
        **options,
    )
    run_state_machine_as_test(Callers, settings=chosen)


def test_a_few_sampled_schedules_keep_the_promises():
    sample(30)


@pytest.mark.slow
def test_many_sampled_schedules_keep_the_promises():
    sample(2 * settings().max_examples)
