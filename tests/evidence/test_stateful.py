"""Hypothesis picks the interleaving and the faults.

docs/how-it-works/search.md has the long run.
"""

import sys

import attrs
from hypothesis import HealthCheck, event, note, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from keeperhub_core import Policy
from keeperhub_core.testing import Fault
from tests.evidence.judge import Violation
from tests.evidence.troubles import OF_EXECUTIONS, OF_REQUESTS, Disk, Late, Net, SlowReply
from tests.evidence.world import DAY, HOUR, MINUTE, NEIGHBOUR, REQUESTS, TASK, World

DELAYS = [Late(seconds, cut) for seconds in (2, 29, 59, 300, 599) for cut in (False, True)]
# Lost answers are what opens the hard cases, so they are drawn as often as all the rest.
LOSSES = st.sampled_from([Fault.REPLY_LOST, Fault.REQUEST_LOST, Fault.GATEWAY_TIMEOUT])
WIRE = LOSSES | st.sampled_from([*OF_REQUESTS, *Net, *DELAYS, SlowReply(3), SlowReply(29)])
RUNS = st.sampled_from([None, Fault.REVERT, Fault.CRASH_AFTER_BROADCAST]) | st.sampled_from(
    OF_EXECUTIONS
)
SPANS = st.sampled_from(
    [1, 31, 8 * MINUTE, 535, 570, 601, 21 * MINUTE, 2 * HOUR, 23 * HOUR - 40, DAY - 5, DAY + 601]
)
SKEWS = st.sampled_from([0, 30, -30, 5 * MINUTE, -11 * MINUTE, 11 * MINUTE, -DAY, DAY])
WORK = st.sampled_from([*[TASK] * 6, NEIGHBOUR, attrs.evolve(TASK, amount=2)])
OPERATIONS = st.sampled_from([*["transfer"] * 4, "resume", "status", "watch"])
PICK = st.integers(0, 5)


def pick(items, index):
    return items[index % len(items)]


class Callers(RuleBasedStateMachine):
    """Three clients on one journal, the last with a rotated key. Calls may share a client."""

    world = None

    @initialize(
        legacy=st.booleans(),
        send_time=st.sampled_from([4, 0, 45]),
        latency=st.sampled_from([0, 0.4]),
        funds=st.sampled_from([1000, 1000, 1]),
        skews=st.tuples(SKEWS, SKEWS),
        run=RUNS,
        wire=WIRE,
    )
    def begin(self, legacy, send_time, latency, funds, skews, run, wire):
        policy = Policy(deadline=45, backoff=2)
        world = self.world = World(
            policy=policy,
            tasks=(TASK, NEIGHBOUR),
            legacy=legacy,
            send_time=send_time,
            latency=latency,
        )
        self.set_funds(funds)
        world.start(world.client())
        world.client(skew=skews[0])
        world.client(skew=skews[1], rotated=True)
        world.run_faults.append(run)
        self.first_send = wire

    def ready(self, who):
        """A call that can take a step. If none is running, the task is asked for again."""
        world = self.world
        if not world.running:
            world.start(pick(world.clients, who))
        while not (ready := world.ready):
            world.tick()
        return pick(ready, who)

    def step(self, call, trouble=None):
        # Else most examples would be paid at once, and test nothing more.
        if call.at == "send" and self.first_send:
            trouble, self.first_send = trouble or self.first_send, None
        self.world.step(call, trouble)

    def reach(self, who, steps):
        """Run on until some call is about to take one of these steps, if one does soon."""
        for _ in range(40):
            call = self.ready(who)
            if call.at in steps:
                return call
            self.step(call)
            if not self.world.running:
                break
        return None

    @rule(
        who=PICK,
        operation=OPERATIONS,
        work=WORK,
        deadline=st.sampled_from([45, 0.5, 3, 120, 700]),
        by_execution=st.booleans(),
    )
    def call(self, who, operation, work, deadline, by_execution):
        world = self.world
        runs = world.judge.accounts[work.task_id].runs
        run = pick(runs, who) if runs and by_execution else None
        if len(world.running) < 4:
            world.start(pick(world.clients, who), operation, work, deadline=deadline, run=run)

    @rule(order=st.lists(PICK, min_size=1, max_size=12))
    def interleave(self, order):
        for who in order:
            self.step(self.ready(who))

    @rule(who=PICK, trouble=WIRE, run=RUNS)
    def disturb_a_send(self, who, trouble, run):
        if call := self.reach(who, ("send",)):
            if not self.world.run_faults:
                self.world.run_faults.append(run)
            self.step(call, trouble)

    @rule(who=PICK, trouble=WIRE, times=st.integers(1, 4))
    def disturb_requests(self, who, trouble, times):
        for _ in range(times):
            if call := self.reach(who, REQUESTS):
                self.step(call, trouble)

    @rule(
        who=PICK,
        trouble=st.sampled_from(Disk),
        steps=st.sampled_from([("write",), ("read", "write")]),
        times=st.integers(1, 3),
    )
    def disturb_the_journal(self, who, trouble, steps, times):
        for _ in range(times):
            if call := self.reach(who, steps):
                self.step(call, trouble)

    @rule(who=PICK, whole_process=st.booleans())
    def crash(self, who, whole_process):
        if self.world.running:
            call = pick(self.world.running, who)
            if whole_process:
                self.world.crash(call.client)
            else:
                self.world.cancel(call)

    @rule(
        who=PICK,
        seconds=SPANS,
        before=st.sampled_from([None, "reply", "write", "send"]),
        frozen=st.booleans(),
    )
    def sleep(self, who, seconds, before, frozen):
        call = self.reach(who, (before,)) if before else None
        client = call.client if call else pick(self.world.clients, who)
        (self.world.freeze if frozen else self.world.sleep)(client, seconds)

    @rule(seconds=SPANS, asleep=st.booleans())
    def pass_time(self, seconds, asleep):
        (self.world.jump if asleep else self.world.wait)(seconds)

    @rule(who=PICK, seconds=SKEWS)
    def set_a_clock(self, who, seconds):
        self.world.shift_clock(pick(self.world.clients, who), seconds)

    @rule(funds=st.sampled_from([1000, 0, 1]))
    def set_funds(self, funds):
        self.world.service.set_balance("base-sepolia", "USDC", funds)

    def teardown(self):
        if not self.world:
            return
        try:
            # After a violation or a discarded example, there is nothing more to learn.
            if sys.exc_info()[0] is None:
                self.set_funds(1000)  # So that a second payment would go through.
                event(f"fate: {self.world.settle()[TASK.task_id]}")
        finally:
            if sys.exc_info()[0] is Violation:
                note(self.world.story())


TestCallers = Callers.TestCase
TestCallers.settings = settings(
    max_examples=2 * settings().max_examples,
    stateful_step_count=25,
    suppress_health_check=list(HealthCheck),
)
