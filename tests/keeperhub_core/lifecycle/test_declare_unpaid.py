"""What is checked before a task is declared unpaid, and what a refusal tells the person."""

import pytest

from keeperhub_core import ResolutionRefused
from keeperhub_core._task import events
from keeperhub_core._task.codec import encode
from keeperhub_core._values.executions import ExecutionSnapshot
from keeperhub_core.machine import UseJournal
from keeperhub_core.testing import Fault
from tests.keeperhub_core.lifecycle.node import give_node
from tests.keeperhub_core.lifecycle.scenario import (
    DAY,
    HOUR,
    TASK,
    UNPAID,
    asks,
    reply,
    strangers,
    why,
)


def refusal(scenario, words, **options):
    with pytest.raises(ResolutionRefused, match=f"'{TASK}' was left as it is: {words}") as raised:
        scenario.resolve(declare="unpaid", **options)
    return raised.value


def old_execution(scenario, fault=Fault.DROPPED):
    """Returns the id of an unsettled execution that is too old to wait for."""
    scenario.die_at("unsettled", fault)
    scenario.advance(25 * HOUR)
    return scenario.record.executions[-1].id


def declared_execution(scenario, fault=Fault.DROPPED):
    execution_id = old_execution(scenario, fault)
    assert why(scenario.resolve(declare="unpaid")) == UNPAID
    return execution_id


def lost_reply(scenario, fault, age):
    """Returns the id of the execution that a lost send became."""
    scenario.abandon(fault, Fault.REPLY_LOST)
    scenario.advance(age)
    return scenario.service.executions[0].id


def test_a_declaration_reads_each_execution_once(scenario):
    declared_execution(scenario)
    old_execution(scenario)
    scenario.forget()
    assert why(scenario.resolve(declare="unpaid")) == UNPAID
    assert scenario.requests.count("status") == 2
    scenario.forget()
    assert why(scenario.resolve(declare="unpaid")) == UNPAID
    assert scenario.requests.count("status") == 2


def test_a_task_that_was_declared_paid_is_refused_without_reading_its_execution(scenario):
    old_execution(scenario)
    scenario.resolve(declare="paid")
    scenario.forget()
    refusal(scenario, "it is paid")
    assert "status" not in scenario.requests


def test_an_earlier_execution_that_is_not_found_must_be_named(scenario):
    execution_id = declared_execution(scenario)
    scenario.inject(Fault.NOT_FOUND, times=None)
    error = refusal(scenario, f"its execution cannot be checked. .* name {execution_id} in")
    assert error.candidates == (execution_id,)
    assert why(scenario.resolve(declare="unpaid", ruled_out=[execution_id])) == UNPAID
    assert scenario.record.declared_unpaid == ()


def test_several_earlier_executions_can_be_ruled_out_at_once(scenario):
    named = [declared_execution(scenario), declared_execution(scenario)]
    scenario.inject(Fault.NOT_FOUND, times=None)
    assert why(scenario.resolve(declare="unpaid", ruled_out=named)) == UNPAID
    assert scenario.record.history[-1].message == (
        f"Declared unpaid: I looked (Ruled out: {named[0]}, {named[1]}.)"
    )


def test_naming_an_earlier_execution_does_not_excuse_a_failed_read(scenario):
    execution_id = declared_execution(scenario)
    scenario.inject(Fault.SERVER_ERROR, on="status")
    error = refusal(scenario, "its execution cannot be checked", ruled_out=[execution_id])
    assert (error.candidates, error.can_skip_wait) == ((), False)


def test_a_declaration_is_refused_if_other_details_are_sent_while_the_first_ones_pay(scenario):
    declared_execution(scenario, Fault.LANDS_AFTER_A_DAY)
    assert scenario.pay_with(Fault.DAILY_CAP, amount=15).reason == "daily_cap"
    scenario.advance(HOUR - 5)

    def send_before_the_read(command):
        if asks(command, "/status"):
            scenario.intercept = lambda command: None
            scenario.abandon(Fault.REQUEST_LOST, amount=15)
            scenario.advance(10)

    scenario.intercept = send_before_the_read
    refusal(scenario, "it changed meanwhile")
    assert (scenario.record.state, scenario.paid) == ("unresolved", 1)


@pytest.mark.parametrize("is_named", [False, True])
def test_an_execution_that_is_not_found_is_rechecked_unless_it_is_named(scenario, is_named):
    execution_id = old_execution(scenario)
    scenario.inject(Fault.NOT_FOUND, times=None)
    assert why(scenario.resolve(declare="unpaid", ruled_out=[execution_id] * is_named)) == UNPAID
    assert scenario.record.declared_unpaid == (() if is_named else (execution_id,))


def test_a_brief_404_does_not_hide_a_payment(scenario):
    old_execution(scenario, Fault.UNCONFIRMED)
    scenario.inject(Fault.NOT_FOUND, times=2)
    refusal(scenario, "it is paid")


def test_an_execution_that_has_failed_does_not_hide_another_that_has_paid(scenario):
    old_execution(scenario, Fault.UNCONFIRMED_THEN_REVERT)
    record, second = scenario.record, ExecutionSnapshot(strangers(scenario).execution_id, "running")
    row = encode(events.send_answered(record, "overlapping", second, record.sends[0].at))
    scenario.store.use(UseJournal(task_id=TASK, change=lambda _: row, timeout=1))
    refusal(scenario, "it is paid")


def test_a_revert_that_the_required_node_cannot_confirm_is_refused(scenario):
    old_execution(scenario, Fault.UNCONFIRMED_THEN_REVERT)
    scenario.settings = {"chain_ids": frozenset({1}), "require_chain": True}
    refusal(scenario, "its execution cannot be checked. KeeperHub says it reverted. No node is set")


@pytest.mark.parametrize(
    ("status", "is_named", "accepted"), [(404, True, True), (404, False, False), (500, True, False)]
)
def test_a_candidate_that_cannot_be_read_must_be_both_missing_and_named(
    scenario, status, is_named, accepted
):
    execution_id = lost_reply(scenario, Fault.DROPPED, 2 * DAY)
    scenario.intercept = lambda command: (
        reply({"error": "Execution not found"}, status) if asks(command, "/status") else None
    )
    named = [execution_id] * is_named
    if accepted:
        assert why(scenario.resolve(declare="unpaid", ruled_out=named)) == UNPAID
    else:
        refusal(scenario, f"execution {execution_id} cannot be checked", ruled_out=named)


def test_a_candidate_that_the_node_cannot_check_is_refused(scenario):
    execution_id = lost_reply(scenario, Fault.FAILED_BUT_LANDED, 2 * DAY)
    give_node(scenario).broken = ("eth_chainId",)
    refusal(scenario, f"execution {execution_id} cannot be checked. The node could not be read")


def test_a_candidate_that_paid_is_refused_with_advice(scenario):
    execution_id = lost_reply(scenario, Fault.UNCONFIRMED, DAY)
    refusal(scenario, rf"execution {execution_id} made a payment .* tell\. Look each one up")


def test_the_wait_for_a_candidate_that_was_reported_unsent_can_be_skipped(scenario):
    execution_id = lost_reply(scenario, Fault.GAS_SHORTFALL, HOUR / 2)
    error = refusal(scenario, f"execution {execution_id} may be its own.* skip the wait")
    assert error.can_skip_wait is True
    assert why(scenario.resolve(declare="unpaid", skip_wait=True)) == UNPAID
    assert scenario.record.history[-1].message == (
        f"Declared unpaid: I looked (Skipped the wait for: {execution_id}.)"
    )


def test_a_new_key_may_declare_after_a_brief_failure_to_read_its_wallet(scenario):
    old_execution(scenario)
    scenario.settings = {"api_key": scenario.service.add_key()}
    scenario.inject(Fault.SERVER_ERROR, on="user")
    assert why(scenario.resolve(declare="unpaid")) == UNPAID
