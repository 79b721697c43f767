"""What a person's decision may and may not do."""

import pytest

from keeperhub_core import JournalError, TaskConflict
from keeperhub_core._shelf import Shelf
from keeperhub_core.machine import UseJournal
from keeperhub_core.testing import Fault
from tests.machine.node import give_node
from tests.machine.stage import (
    COIN,
    DAY,
    HOUR,
    MINUTE,
    UNPAID,
    Stage,
    asks,
    refused,
    reply,
    strangers,
    why,
)
from tests.support import OTHER, at, invoice


def candidates(stage):
    return {each.status: each.execution_id for each in stage.status().candidates}


def test_an_attached_failure_frees_the_task_if_it_is_the_only_candidate(stage):
    stage.abandon(Fault.REVERT, Fault.REPLY_LOST)
    stage.advance(DAY)
    execution_id = candidates(stage)["error"]
    failed = stage.resolve(execution_id=execution_id)
    assert (failed.reason, failed.execution_id) == ("reverted", execution_id)
    attached = stage.record.history[-2]
    assert (attached.kind, attached.execution_id) == ("resolved", execution_id)
    assert stage.resolve(execution_id=execution_id).reason == "reverted"
    assert len(stage.record.executions) == 1


def test_an_attached_failure_does_not_close_the_resend_that_paid(stage):
    stage.abandon(Fault.REVERT, Fault.REPLY_LOST, Fault.REPLY_LOST, occurrence=2)
    stage.advance(2 * DAY)
    found = candidates(stage)
    outcome = stage.resolve(execution_id=found["error"])
    assert why(outcome) == ("unknown", "key_expired", "resolve")
    assert stage.resolve(execution_id=found["success"]).outcome == "succeeded"
    assert stage.paid == 1


@pytest.mark.parametrize(
    ("age", "runs", "outcome"), [(600, 1, "unknown"), (601, 1, "failed"), (601, 0, "unknown")]
)
def test_an_attached_failure_closes_only_an_old_send_and_needs_the_runs(stage, age, runs, outcome):
    stage.abandon(Fault.REVERT, Fault.REPLY_LOST)
    execution_id = next(iter(run_ids(stage)))
    stage.advance(age)
    stage.inject(Fault.BLOCKED, on="runs", times=1 - runs)
    assert stage.resolve(execution_id=execution_id).outcome == outcome


def run_ids(stage):
    before, stage.wall_offset = stage.wall_offset, DAY
    found = candidates(stage).values()
    stage.wall_offset = before
    return found


def test_a_failure_from_another_time_closes_nothing(stage):
    stage.inject(Fault.REVERT)
    old = strangers(stage).execution_id
    stage.advance(DAY)
    stage.abandon(Fault.REQUEST_LOST)
    stage.advance(DAY)
    assert stage.resolve(execution_id=old).outcome == "unknown"


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"type": "contract-call"}, "is not a transfer"),
        ({"type": None, "result": {"amount": "1.50"}}, None),
        ({"network": None, "receipts": [], "result": {"amount": "a lot"}}, None),
    ],
)
def test_only_what_is_known_to_differ_stops_an_attachment(stage, fields, words):
    stage.abandon()
    execution_id = stage.service.payments[0].execution_id
    stage.amend_status(lambda body: fields)
    if words:
        refused(stage, words, execution_id=execution_id)
    else:
        assert stage.resolve(execution_id=execution_id).execution_id == execution_id


def test_nothing_is_attached_to_a_paid_task_or_one_that_changed(stage):
    execution_id = strangers(stage).execution_id
    stage.inject(Fault.REVERT, times=2)
    stage.pay()
    stage.before_the_write(lambda: stage.pay(amount="1.25"))
    stage.amend_status(lambda body: {"result": None} if body["status"] == "completed" else {})
    refused(stage, "changed meanwhile", execution_id=execution_id)
    stage.pay()
    refused(stage, "already paid", execution_id=execution_id)


@pytest.mark.parametrize("decision", ["attach", "paid"])
def test_a_task_paid_by_hand_answers_under_any_key(stage, decision):
    execution_id = strangers(stage).execution_id
    stage.service.set_balance("base-sepolia", "USDC", 0)
    assert stage.pay().reason == "insufficient_balance"
    paid = stage.resolve(
        **{"declare": "paid"} if decision == "paid" else {"execution_id": execution_id}
    )
    assert paid.outcome == "succeeded"
    assert stage.hub(api_key=stage.service.add_key()).transfer(invoice()).paid_earlier


def test_paid_is_recorded_once_with_its_note(stage):
    stage.abandon()
    stage.resolve(declare="paid")
    stage.resolve(declare="paid")
    assert stage.history[2:] == ["resolved", "paid"]
    assert "I looked" in stage.record.history[2].message
    assert stage.record.sends == ()


def test_a_rotated_key_may_decide_once_it_shows_the_wallet(stage):
    stage.abandon(Fault.REQUEST_LOST)
    stage.advance(HOUR)
    stage.settings = {"api_key": stage.service.add_key()}
    assert why(stage.resolve(declare="unpaid")) == UNPAID
    assert "I looked" in stage.record.history[-1].message


@pytest.mark.parametrize(("age", "accepted"), [(600, False), (601, True)])
def test_unpaid_waits_for_the_youngest_send(stage, age, accepted):
    stage.abandon(Fault.REQUEST_LOST)
    stage.advance(HOUR)
    stage.abandon(Fault.REQUEST_LOST)
    stage.advance(age)
    if accepted:
        assert why(stage.resolve(declare="unpaid")) == UNPAID
    else:
        refused(stage, "under 10 minutes")


@pytest.mark.parametrize("known", [True, False])
@pytest.mark.parametrize(
    ("fault", "life"),
    [
        (Fault.CRASH_BEFORE_BROADCAST, HOUR),
        (Fault.UNCONFIRMED_NO_HASH, HOUR),
        (Fault.FAILED_BUT_LANDED, DAY),
        (Fault.DROPPED, DAY),
    ],
)
def test_unpaid_waits_until_an_execution_can_no_longer_pay(stage, fault, life, known):
    stage.abandon(fault, Fault.REPLY_LOST)
    stage.advance(life - 1)
    if known:
        stage.resolve(execution_id=next(iter(run_ids(stage))))
    refused(stage, "may still be mined")
    stage.advance(1)
    assert why(stage.resolve(declare="unpaid")) == UNPAID


def test_a_crashed_run_is_not_waited_for_for_ever(stage):
    stage.abandon(Fault.CRASH_BEFORE_BROADCAST)
    stage.advance(20 * MINUTE)
    assert stage.resolve(execution_id=candidates(stage)["running"]).next_step == "wait"
    stage.advance(40 * MINUTE)
    assert why(stage.pay()) == ("unknown", "pending", "resolve")


def test_an_execution_that_keeperhub_has_forgotten_ages_from_when_it_was_known(stage):
    stage.die_at("unsettled", Fault.DROPPED)
    stage.inject(Fault.NOT_FOUND, times=None)
    stage.advance(DAY - 5)
    refused(stage, "may still be mined")
    stage.advance(10)
    failed = stage.resolve(declare="unpaid")
    assert why(failed) == UNPAID
    (execution,) = stage.record.executions
    assert execution.failure.execution_id == execution.seen.id


def test_candidates_that_failed_or_paid_something_else_do_not_hinder_unpaid(stage):
    stage.abandon(Fault.REQUEST_LOST)
    stage.inject(Fault.DROPPED)
    stage.hub(shelf=Shelf()).transfer(invoice("slow"), deadline=1)
    stage.inject(Fault.REVERT)
    for changes in [{}, {"recipient": OTHER}, COIN]:
        strangers(stage, **changes)
    stage.advance(HOUR)
    refused(stage, "may be its own")
    stage.advance(DAY)
    assert why(stage.resolve(declare="unpaid")) == UNPAID


@pytest.mark.parametrize(
    ("fault", "on", "age", "words"),
    [
        (Fault.REQUEST_LOST, "user", 2 * DAY, "answer was lost"),
        (Fault.SERVER_ERROR, "runs", 2 * DAY, "runs cannot be checked"),
        (Fault.UNAUTHORIZED, "runs", DAY, "runs cannot be checked"),
        (Fault.UNAUTHORIZED, "runs", DAY + 1, None),
        (Fault.SERVER_ERROR, "status", 2 * DAY, "cannot be checked"),
    ],
)
def test_unpaid_needs_keeperhubs_answers(stage, fault, on, age, words):
    stage.abandon(Fault.REVERT, Fault.REPLY_LOST)
    stage.advance(age)
    stage.inject(fault, on=on)
    if words:
        refused(stage, words)
    else:
        assert why(stage.resolve(declare="unpaid")) == UNPAID


def test_a_decision_is_refused_at_its_deadline_or_by_a_broken_journal(stage):
    stage.abandon(Fault.REQUEST_LOST)
    stage.advance(HOUR)
    refused(stage, "in time", declare="unpaid", deadline=0.001)
    stage.intercept = lambda command: (
        JournalError("full") if getattr(command, "change", 0) else None
    )
    with pytest.raises(JournalError, match="full"):
        stage.resolve(declare="paid")


@pytest.mark.parametrize("fault", [None, Fault.REQUEST_LOST])
def test_unpaid_does_not_cover_a_send_made_meanwhile(stage, fault):
    stage.abandon(Fault.REQUEST_LOST)
    stage.advance(HOUR)
    stage.before_the_write(lambda: stage.abandon(fault) if fault else stage.pay())
    refused(stage, "changed meanwhile")
    assert "resolved" not in stage.history


def test_a_waiting_call_does_not_take_unpaid_as_leave_to_pay(stage):
    stage.abandon(Fault.REQUEST_LOST)
    stage.advance(HOUR)
    stage.inject(Fault.SERVER_ERROR, on="runs")
    outcome = stage.pay(on_step=at("waiting", lambda: stage.resolve(declare="unpaid")))
    assert (why(outcome), stage.paid) == (UNPAID, 0)
    assert stage.pay().outcome == "succeeded"


def disowned():
    """A handler takes two hours, and after one a person declares its execution unpaid."""
    stage = Stage(send_time=4 * HOUR)
    stage.abandon(Fault.GATEWAY_TIMEOUT)
    stage.advance(HOUR + 5)
    execution_id = candidates(stage)["running"]
    stage.resolve(execution_id=execution_id)
    assert why(stage.resolve(declare="unpaid")) == UNPAID
    return stage, execution_id


@pytest.mark.parametrize("wait", [4 * HOUR, 3 * DAY])
def test_unpaid_yields_to_a_payment_made_since(wait):
    stage, execution_id = disowned()
    stage.advance(wait)
    assert stage.pay().execution_id == execution_id
    assert (stage.paid, stage.history[-2:], stage.record.disowned) == (1, ["reopened", "paid"], ())
    assert stage.record.history[-2].execution_id == execution_id


def test_new_details_are_not_paid_once_the_old_ones_have_been():
    stage, _ = disowned()
    stage.inject(Fault.UNAUTHORIZED, on="simulate")
    assert stage.pay().reason == "unauthorized"
    stage.advance(4 * HOUR)
    with pytest.raises(TaskConflict):
        stage.pay(amount=2)


def test_a_payment_of_the_old_details_is_not_credited_to_new_ones():
    stage, _ = disowned()
    assert stage.pay(amount=500).outcome == "failed"
    stage.advance(4 * HOUR)
    assert stage.status().outcome == "failed"


def test_unpaid_yields_to_a_replay_that_has_paid():
    stage, execution_id = disowned()
    outcome = stage.pay(deadline=DAY, on_step=at("sending", lambda: stage.advance(4 * HOUR)))
    assert (outcome.outcome, outcome.execution_id, stage.paid) == ("succeeded", execution_id, 1)


def test_unpaid_yields_to_keeperhubs_receipt_though_the_node_is_down():
    stage, _ = disowned()
    stage.advance(4 * HOUR)
    give_node(stage, require_chain=True).broken = ("eth_chainId",)
    assert stage.pay(deadline=1).reason == "node_unavailable"


def test_the_runs_are_not_needed_where_every_send_has_its_execution(stage):
    stage.die_at("unsettled", Fault.FAILED_BUT_LANDED)
    stage.advance(2 * DAY)
    stage.intercept = lambda command: reply({}, 500) if asks(command, "runs") else None
    assert why(stage.resolve(declare="unpaid")) == UNPAID


def test_unpaid_for_a_task_that_has_failed_or_is_paid(stage):
    stage.inject(Fault.REVERT)
    stage.pay()
    assert why(stage.resolve(declare="unpaid")) == UNPAID
    stage.pay()
    stage.forget()
    refused(stage, "it is paid")
    assert "status" not in stage.requests


def test_a_call_out_of_time_leaves_a_persons_word_standing():
    stage, _ = disowned()
    history = stage.history
    assert (why(stage.status(deadline=0.001)), stage.history) == (UNPAID, history)


def test_unpaid_ends_a_waiting_call_that_has_no_time_to_check_it(stage):
    def declare():
        stage.advance(DAY)
        stage.resolve(declare="unpaid")
        stage.intercept = lambda command: stage.advance(2 * DAY * isinstance(command, UseJournal))

    stage.inject(Fault.DROPPED)
    stage.amend_status(lambda body: {"status": "unconfirmed", "completedAt": None})
    outcome = stage.pay(deadline=2 * DAY, on_step=at("waiting", declare))
    assert (why(outcome), stage.history[-1]) == (UNPAID, "resolved")
