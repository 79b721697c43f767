"""What a person's decision may and may not do."""

import pytest

from keeperhub_core import JournalError, Limits, TaskConflict
from keeperhub_core._task.memory_store import MemoryStore
from keeperhub_core.machine import UseJournal
from keeperhub_core.testing import Fault
from tests.keeperhub_core.lifecycle.node import give_node
from tests.keeperhub_core.lifecycle.scenario import (
    COIN,
    DAY,
    HOUR,
    MINUTE,
    UNPAID,
    Scenario,
    asks,
    refused,
    reply,
    strangers,
    why,
)
from tests.support import OTHER, at, invoice


def candidates(scenario):
    return {each.status: each.execution_id for each in scenario.status().candidates}


def test_an_attached_failure_frees_the_task_if_it_is_the_only_candidate(scenario):
    scenario.abandon(Fault.REVERT, Fault.REPLY_LOST)
    scenario.advance(DAY)
    execution_id = scenario.service.executions[0].id
    failed = scenario.resolve(execution_id=execution_id)
    assert (failed.reason, failed.execution_id) == ("reverted", execution_id)
    attached = scenario.record.history[-2]
    assert (attached.kind, attached.execution_id) == ("resolved", execution_id)
    assert scenario.resolve(execution_id=execution_id).reason == "reverted"
    assert len(scenario.record.executions) == 1


def test_an_attached_failure_does_not_close_the_resend_that_paid(scenario):
    scenario.abandon(Fault.REVERT, Fault.REPLY_LOST, Fault.REPLY_LOST, occurrence=2, **COIN)
    scenario.advance(2 * DAY)
    reverted, paid = (each.id for each in scenario.service.executions)
    assert candidates(scenario) == {"success": paid}
    outcome = scenario.resolve(execution_id=reverted)
    assert why(outcome) == ("unknown", "key_expired", "resolve")
    assert scenario.resolve(execution_id=paid).outcome == "succeeded"
    assert scenario.paid == 1


@pytest.mark.parametrize(
    ("age", "runs", "outcome"), [(600, 1, "unknown"), (601, 1, "failed"), (601, 0, "unknown")]
)
def test_an_attached_failure_closes_only_an_old_send_and_needs_the_runs(
    scenario, age, runs, outcome
):
    scenario.abandon(Fault.REVERT, Fault.REPLY_LOST)
    execution_id = scenario.service.executions[0].id
    scenario.advance(age)
    scenario.inject(Fault.BLOCKED, on="runs", times=1 - runs)
    assert scenario.resolve(execution_id=execution_id).outcome == outcome


def test_a_failure_from_another_time_closes_nothing(scenario):
    scenario.inject(Fault.REVERT)
    old = strangers(scenario).execution_id
    scenario.advance(DAY)
    scenario.abandon(Fault.REQUEST_LOST)
    scenario.advance(HOUR)
    assert scenario.resolve(execution_id=old).outcome == "unknown"


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"type": "contract-call"}, "is not a transfer"),
        ({"type": None, "result": {"amount": "1.50"}}, None),
        ({"network": None, "receipts": [], "result": {"amount": "a lot"}}, None),
    ],
)
def test_only_what_is_known_to_differ_stops_an_attachment(scenario, fields, words):
    scenario.abandon()
    execution_id = scenario.service.payments[0].execution_id
    scenario.amend_status(lambda body: fields)
    if words:
        refused(scenario, words, execution_id=execution_id)
    else:
        assert scenario.resolve(execution_id=execution_id).execution_id == execution_id


def test_nothing_is_attached_to_a_paid_task_or_one_that_changed(scenario):
    execution_id = strangers(scenario).execution_id
    scenario.inject(Fault.REVERT, times=2)
    scenario.pay()
    scenario.before_the_write(lambda: scenario.pay(amount="1.25"))
    scenario.amend_status(lambda body: {"result": None} if body["status"] == "completed" else {})
    refused(scenario, "changed meanwhile", execution_id=execution_id)
    scenario.pay()
    refused(scenario, "already paid", execution_id=execution_id)


@pytest.mark.parametrize("decision", ["attach", "paid"])
def test_a_task_paid_by_hand_answers_under_any_key(scenario, decision):
    execution_id = strangers(scenario).execution_id
    scenario.service.set_balance("base-sepolia", "USDC", 0)
    assert scenario.pay().reason == "insufficient_balance"
    paid = scenario.resolve(
        **{"declare": "paid"} if decision == "paid" else {"execution_id": execution_id}
    )
    assert paid.outcome == "succeeded"
    assert scenario.hub(api_key=scenario.service.add_key()).transfer(invoice()).paid_earlier


def test_paid_is_recorded_once_with_its_note(scenario):
    scenario.abandon()
    scenario.resolve(declare="paid")
    scenario.resolve(declare="paid")
    assert scenario.history[2:] == ["resolved", "paid"]
    assert "I looked" in scenario.record.history[2].message
    assert scenario.record.sends == ()


def test_a_rotated_key_may_decide_once_it_shows_the_wallet(scenario):
    scenario.abandon(Fault.REQUEST_LOST)
    scenario.advance(2 * HOUR)
    scenario.settings = {"api_key": scenario.service.add_key()}
    assert why(scenario.resolve(declare="unpaid")) == UNPAID
    assert "I looked" in scenario.record.history[-1].message


@pytest.mark.parametrize(("age", "accepted"), [(600, False), (601, True)])
def test_unpaid_waits_for_the_youngest_send(scenario, age, accepted):
    scenario.abandon(Fault.REQUEST_LOST)
    scenario.advance(2 * HOUR)
    scenario.abandon(Fault.REQUEST_LOST)
    scenario.advance(age)
    if accepted:
        assert why(scenario.resolve(declare="unpaid")) == UNPAID
    else:
        refused(scenario, "under 10 minutes")


@pytest.mark.parametrize("known", [True, False])
@pytest.mark.parametrize(
    ("fault", "life"),
    [
        (Fault.CRASH_BEFORE_BROADCAST, 2 * HOUR),
        (Fault.UNCONFIRMED_NO_HASH, 2 * HOUR),
        (Fault.FAILED_BUT_LANDED, DAY),
        (Fault.DROPPED, DAY),
    ],
)
def test_unpaid_waits_until_an_execution_can_no_longer_pay(scenario, fault, life, known):
    scenario.abandon(fault, Fault.REPLY_LOST)
    scenario.advance(life - 1)
    if known:
        scenario.resolve(execution_id=scenario.service.executions[0].id)
    refused(scenario, "may still be mined")
    scenario.advance(1)
    assert why(scenario.resolve(declare="unpaid")) == UNPAID


def test_a_crashed_run_is_not_waited_for_for_ever(scenario):
    scenario.abandon(Fault.CRASH_BEFORE_BROADCAST)
    scenario.advance(20 * MINUTE)
    assert scenario.resolve(execution_id=candidates(scenario)["running"]).next_step == "wait"
    scenario.advance(100 * MINUTE)
    assert why(scenario.pay()) == ("unknown", "pending", "resolve")


def test_an_execution_that_keeperhub_has_forgotten_ages_from_when_it_was_known(scenario):
    scenario.die_at("unsettled", Fault.DROPPED)
    scenario.inject(Fault.NOT_FOUND, times=None)
    scenario.advance(DAY - 5)
    refused(scenario, "may still be mined")
    scenario.advance(10)
    failed = scenario.resolve(declare="unpaid")
    assert why(failed) == UNPAID
    (execution,) = scenario.record.executions
    assert execution.failure.execution_id == execution.snapshot.id


def test_candidates_that_failed_or_paid_something_else_do_not_hinder_unpaid(scenario):
    scenario.abandon(Fault.REQUEST_LOST)
    scenario.inject(Fault.DROPPED)
    scenario.hub(store=MemoryStore()).transfer(invoice("slow"), deadline=1)
    scenario.inject(Fault.REVERT)
    *_, coin = [strangers(scenario, **changes) for changes in [{}, {"recipient": OTHER}, COIN]]
    scenario.advance(2 * HOUR)
    refused(scenario, "may be its own")
    scenario.advance(DAY)
    refused(scenario, f"{coin.execution_id} made a payment")  # It echoes nothing that rules it out.
    assert why(scenario.resolve(declare="unpaid", ruled_out=[coin.execution_id])) == UNPAID


@pytest.mark.parametrize(
    ("fault", "on", "age", "words"),
    [
        (Fault.REQUEST_LOST, "user", 2 * DAY, "answer was lost"),
        (Fault.SERVER_ERROR, "runs", 2 * DAY, "runs cannot be checked"),
        (Fault.UNAUTHORIZED, "runs", DAY, "runs cannot be checked"),
        (Fault.UNAUTHORIZED, "runs", 2 * DAY, "runs cannot be checked"),
        (Fault.SERVER_ERROR, "status", 2 * DAY, "cannot be checked"),
    ],
)
def test_unpaid_needs_keeperhubs_answers(scenario, fault, on, age, words):
    scenario.abandon(Fault.REVERT, Fault.REPLY_LOST)
    scenario.advance(age)
    scenario.inject(fault, on=on)
    refused(scenario, words)
    assert why(scenario.resolve(declare="unpaid")) == UNPAID


def test_a_decision_is_refused_at_its_deadline_or_by_a_broken_journal(scenario):
    scenario.abandon(Fault.REQUEST_LOST)
    scenario.advance(2 * HOUR)
    refused(scenario, "in time", declare="unpaid", deadline=0.001)
    scenario.intercept = lambda command: (
        JournalError("full") if getattr(command, "change", 0) else None
    )
    with pytest.raises(JournalError, match="full"):
        scenario.resolve(declare="paid")


@pytest.mark.parametrize("fault", [None, Fault.REQUEST_LOST])
def test_unpaid_does_not_cover_a_send_made_meanwhile(scenario, fault):
    scenario.abandon(Fault.REQUEST_LOST)
    scenario.advance(2 * HOUR)
    scenario.before_the_write(lambda: scenario.abandon(fault) if fault else scenario.pay())
    refused(scenario, "changed meanwhile")
    assert "resolved" not in scenario.history


def test_a_waiting_call_does_not_take_unpaid_as_leave_to_pay(scenario):
    scenario.abandon(Fault.REQUEST_LOST)
    scenario.advance(2 * HOUR)
    scenario.inject(Fault.SERVER_ERROR, on="runs")
    outcome = scenario.pay(on_step=at("waiting", lambda: scenario.resolve(declare="unpaid")))
    assert (why(outcome), scenario.paid) == (UNPAID, 0)
    assert scenario.pay().outcome == "succeeded"


def declared_unpaid():
    """A handler takes two hours, and after one a person declares its execution unpaid."""
    scenario = Scenario(send_time=4 * HOUR)
    scenario.abandon(Fault.GATEWAY_TIMEOUT)
    scenario.advance(2 * HOUR + 5)
    execution_id = candidates(scenario)["running"]
    scenario.resolve(execution_id=execution_id)
    assert why(scenario.resolve(declare="unpaid")) == UNPAID
    return scenario, execution_id


@pytest.mark.parametrize("wait", [4 * HOUR, 3 * DAY])
def test_unpaid_yields_to_a_payment_made_since(wait):
    scenario, execution_id = declared_unpaid()
    scenario.advance(wait)
    assert scenario.pay().execution_id == execution_id
    assert (scenario.paid, scenario.history[-2:], scenario.record.declared_unpaid) == (
        1,
        ["reopened", "paid"],
        (),
    )
    assert scenario.record.history[-2].execution_id == execution_id


def test_new_details_are_not_paid_once_the_old_ones_have_been():
    scenario, _ = declared_unpaid()
    scenario.inject(Fault.UNAUTHORIZED, on="simulate")
    assert scenario.pay().reason == "unauthorized"
    scenario.advance(4 * HOUR)
    with pytest.raises(TaskConflict):
        scenario.pay(amount=2)


def test_a_payment_of_the_old_details_is_not_credited_to_new_ones():
    scenario, _ = declared_unpaid()
    assert scenario.pay(amount=500).outcome == "failed"
    scenario.advance(4 * HOUR)
    paid = scenario.status()
    assert (paid.outcome, paid.transfer) == ("succeeded", invoice())


def test_unpaid_yields_to_a_replay_that_has_paid():
    scenario, execution_id = declared_unpaid()
    outcome = scenario.pay(deadline=DAY, on_step=at("sending", lambda: scenario.advance(4 * HOUR)))
    assert (outcome.outcome, outcome.execution_id, scenario.paid) == ("succeeded", execution_id, 1)


def test_unpaid_yields_to_keeperhubs_receipt_though_the_node_is_down():
    scenario, _ = declared_unpaid()
    scenario.advance(4 * HOUR)
    give_node(scenario, require_chain=True).broken = ("eth_chainId",)
    assert scenario.pay(deadline=1).reason == "node_unavailable"


def test_the_runs_are_not_needed_where_every_send_has_its_execution(scenario):
    scenario.die_at("unsettled", Fault.FAILED_BUT_LANDED)
    scenario.advance(2 * DAY)
    scenario.intercept = lambda command: reply({}, 500) if asks(command, "runs") else None
    assert why(scenario.resolve(declare="unpaid")) == UNPAID


def test_unpaid_for_a_task_that_has_failed_or_is_paid(scenario):
    scenario.inject(Fault.REVERT)
    scenario.pay()
    assert why(scenario.resolve(declare="unpaid")) == UNPAID
    scenario.pay()
    scenario.forget()
    refused(scenario, "it is paid")
    assert "status" not in scenario.requests


def test_a_declaration_that_there_was_no_time_to_check_is_unknown():
    scenario, _ = declared_unpaid()
    history = scenario.history
    assert why(scenario.status(deadline=0.001)) == ("unknown", "deadline", "retry")
    assert scenario.history == history


def test_unpaid_ends_a_waiting_call_that_has_no_time_to_check_it(scenario):
    def declare():
        scenario.advance(DAY)
        scenario.resolve(declare="unpaid")
        scenario.intercept = lambda command: scenario.advance(
            2 * DAY * isinstance(command, UseJournal)
        )

    scenario.inject(Fault.DROPPED)
    scenario.amend_status(lambda body: {"status": "unconfirmed", "completedAt": None})
    outcome = scenario.pay(deadline=2 * DAY, on_step=at("waiting", declare))
    assert (why(outcome), scenario.history[-1]) == (UNPAID, "resolved")


def unproven_candidate():
    """A lost send's execution is still running after an hour, and a person declares it unpaid."""
    scenario = Scenario(send_time=4 * HOUR)
    scenario.abandon(Fault.GATEWAY_TIMEOUT)
    scenario.advance(2 * HOUR + 5)
    execution_id = candidates(scenario)["running"]
    assert why(scenario.resolve(declare="unpaid")) == UNPAID
    return scenario, execution_id


def test_a_candidate_that_pays_after_the_declaration_stops_a_new_send():
    scenario, execution_id = unproven_candidate()
    scenario.advance(3 * DAY)
    outcome = scenario.pay()
    assert (outcome.outcome, outcome.execution_id, scenario.paid) == ("succeeded", execution_id, 1)


@pytest.mark.parametrize("fault", [Fault.SERVER_ERROR, Fault.NOT_FOUND, Fault.BLOCKED])
def test_a_candidate_that_cannot_be_read_again_stops_a_new_send(fault):
    scenario, _ = unproven_candidate()
    scenario.advance(3 * DAY)
    scenario.inject(fault, on="status", times=None)
    assert (scenario.pay().outcome, scenario.paid) == ("unknown", 1)


def test_a_transaction_that_lands_during_the_approval_is_noticed():
    scenario, execution_id = declared_unpaid()
    scenario.advance(2 * HOUR - 60)
    limits = Limits(approve=lambda *_: scenario.advance(90) or True)
    scenario.forget()
    assert scenario.hub(limits=limits).transfer(invoice()).execution_id == execution_id
    assert "send" not in scenario.requests


def test_a_node_that_is_down_stops_a_declaration_and_a_send_after_one(scenario):
    scenario.die_at("unsettled", Fault.FAILED_BUT_LANDED)
    scenario.advance(2 * DAY)
    give_node(scenario).broken = ("eth_chainId",)
    refused(scenario, "cannot be checked. The node")
    with_node, scenario.settings = scenario.settings, {}
    assert why(scenario.resolve(declare="unpaid")) == UNPAID
    scenario.settings = with_node
    assert (scenario.pay().reason, scenario.paid) == ("node_unavailable", 1)
