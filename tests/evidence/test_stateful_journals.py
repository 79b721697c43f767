"""Hypothesis loses, restores and replaces the journal at any step, under the judge."""

import sys

import pytest
from hypothesis import HealthCheck, note, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from keeperhub_core import Policy
from keeperhub_core.testing import Fault
from tests.harness.driver import Violation
from tests.harness.faults import JournalFault, Outage
from tests.harness.judge import DAY, HOUR, MINUTE
from tests.harness.operations import CALL, COIN_TASK, OTHER_TASK, TASK, TOKEN_CALL, TWIN
from tests.harness.world import World

one_of = st.sampled_from
INDEX = st.integers(0, 11)
EXECUTIONS = one_of(
    [
        *(None, None, Fault.REVERT, Fault.CRASH_AFTER_BROADCAST, Fault.CRASH_BEFORE_BROADCAST),
        *(Fault.FALLBACK_LANDS_LATE, Fault.UNCONFIRMED_NO_ECHO, Fault.GAS_SHORTFALL),
    ]
)
FAULTS = {
    "send": [Fault.REPLY_LOST, Outage(Fault.REPLY_LOST), Outage(Fault.REQUEST_LOST)],
    "runs": [Fault.SERVER_ERROR, Fault.RUNS_MISCOUNTED, Outage(Fault.BLOCKED)],
    "status": [Fault.SERVER_ERROR, Outage(Fault.NOT_FOUND)],
    "key": [Fault.REPLY_LOST],
    "read": [JournalFault.REFUSED],
    "write": [JournalFault.REFUSED, JournalFault.COMMITTED_BUT_REFUSED],
}


class Journals(RuleBasedStateMachine):
    """Two clients share a journal, and the second has a rotated key."""

    world = None

    @initialize(
        node=st.booleans(),
        namespaces=st.booleans(),
        tasks=one_of(
            [(TASK, OTHER_TASK), (COIN_TASK, OTHER_TASK), (CALL, TOKEN_CALL), (TASK, TWIN)]
        ),
        skew=one_of([0, -11 * MINUTE, DAY]),
    )
    def begin(self, skew, **options):
        # In one namespace, equal tasks would be held as look-alikes.
        self.has_namespaces = options["namespaces"] = (
            options["namespaces"] or TWIN in options["tasks"]
        )
        self.world = World(policy=Policy(deadline=45, backoff=2), checks_wallet=True, **options)
        self.world.client()
        self.world.client(skew=skew, rotated_key=True)

    @rule(
        who=INDEX,
        which=INDEX,
        method=one_of(["pay", "pay", "pay", "resume"]),
        execution=EXECUTIONS,
        at=one_of([None, *FAULTS]),
        fault=INDEX,
        finishes=one_of([True, True, False]),
    )
    def ask(self, who, which, method, execution, at, fault, finishes):
        world = self.world
        who = which % 3 // 2 if self.has_namespaces else who
        operation = world.tasks[which % 3 // 2]
        # Only a payment looks at the wallet for a task that the journal holds as failed.
        stored = world.stored_task(operation.task_id)
        method = method if stored and stored.state == "unresolved" else "pay"
        call = world.ask(world.clients[who % 2], method, operation)
        world.execution_faults.append(execution)
        if at:
            try:
                world.run_to(call, at)
            except LookupError:
                return
            world.step(call, FAULTS[at][fault % len(FAULTS[at])])
        if finishes:
            world.finish(call)

    @rule(seconds=one_of([1, 2 * MINUTE, 21 * MINUTE, 3 * HOUR, 2 * DAY]))
    def wait(self, seconds):
        self.world.wait(seconds)

    @rule(backup=st.none() | INDEX, later=one_of([0, 21 * MINUTE, 2 * DAY]))
    def replace_the_journal(self, backup, later):
        backups = self.world.backups if backup is not None else []
        self.world.replace_journal(backups[backup % len(backups)] if backups else None)
        self.world.wait(later)

    @rule(transfer=one_of([TASK, OTHER_TASK]), fault=one_of([None, Fault.CRASH_AFTER_BROADCAST]))
    def let_another_program_pay(self, transfer, fault):
        self.world.other_program_pays(transfer, fault)

    def teardown(self):
        try:
            if self.world and sys.exc_info()[0] is None:
                self.world.settle()
        finally:
            if sys.exc_info()[0] is Violation:
                note(self.world.transcript())


@pytest.mark.parametrize("examples", [20, pytest.param(None, marks=pytest.mark.slow)])
@pytest.mark.timeout(3 * settings().max_examples)
def test_sampled_losses_of_the_journal_keep_the_promises(examples):
    chosen = settings(
        max_examples=examples or max(300, settings().max_examples),
        stateful_step_count=10,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(Journals, settings=chosen)
