"""A failure without proof is checked again, whatever has happened to the task in between."""

import pytest

from keeperhub_core import Limits, Reason, ResolutionRefused, TaskConflict
from keeperhub_core._shared import approve_command, reject_command
from keeperhub_core._task import events
from keeperhub_core._task.codec import encode
from keeperhub_core._values.reasons import Problem
from keeperhub_core.machine import UseJournal
from keeperhub_core.testing import Fault
from tests.harness.faults import ConnectFault
from tests.keeperhub_core.lifecycle.node import give_node
from tests.keeperhub_core.lifecycle.scenario import DAY, HOUR, MINUTE, TASK, UNPAID, strangers, why
from tests.support import invoice

ASK = Limits(ask_above={"USDC": 10})


def declare_unpaid(scenario, fault=Fault.LANDS_AFTER_A_DAY):
    """Returns the id of an execution that a person has declared unpaid. By default it lands."""
    execution_id = scenario.pay_with(fault).execution_id
    scenario.advance(25 * HOUR)
    assert why(scenario.resolve(declare="unpaid")) == UNPAID
    return execution_id


def hold_other_details(scenario):
    assert scenario.hub(limits=ASK).transfer(invoice(amount=15)).reason == "awaiting_approval"


def send_other_details_in_vain(scenario):
    assert scenario.pay_with(Fault.DAILY_CAP, amount=15).reason == "daily_cap"


def change_details_twice(scenario):
    send_other_details_in_vain(scenario)
    assert scenario.pay_with(Fault.REVERT, amount=16).reason == "reverted"


def change_details_and_back(scenario):
    send_other_details_in_vain(scenario)
    assert scenario.pay_with(Fault.DAILY_CAP).reason == "daily_cap"


CHANGES = [
    hold_other_details,
    send_other_details_in_vain,
    change_details_twice,
    change_details_and_back,
]


def decide(scenario, command, **more):
    scenario.store.use(command(TASK, by="me", note=None, now=scenario.now.wall, timeout=1, **more))


@pytest.mark.parametrize("change", CHANGES)
def test_a_late_payment_is_found_and_credited_to_the_details_that_it_paid(scenario, change):
    execution_id = declare_unpaid(scenario)
    change(scenario)
    scenario.advance(2 * HOUR)
    paid = scenario.status()
    assert (paid.outcome, paid.transfer, paid.execution_id) == (
        "succeeded",
        invoice(),
        execution_id,
    )
    assert (scenario.pay().paid_earlier, scenario.paid) == (True, 1)
    assert scenario.record.earlier_details == ()


def test_approved_details_are_not_sent_once_the_earlier_ones_have_paid(scenario):
    declare_unpaid(scenario)
    hold_other_details(scenario)
    request = scenario.hub(limits=ASK).request_approval(invoice(amount=15))
    decide(scenario, approve_command, fingerprint=request.fingerprint)
    scenario.advance(2 * HOUR)
    with pytest.raises(TaskConflict, match=r"1\.5 USDC"):
        scenario.pay(amount=15)
    assert (scenario.record.approval.state, scenario.paid) == ("waiting", 1)
    assert scenario.record.approval.expires_at <= scenario.now.wall


def test_a_rejection_outlasts_the_return_of_earlier_details(scenario):
    declare_unpaid(scenario)
    hold_other_details(scenario)
    decide(scenario, reject_command)
    scenario.advance(2 * HOUR)
    with pytest.raises(TaskConflict):
        scenario.pay(amount=15)
    assert scenario.record.approval.state == "rejected"


@pytest.mark.parametrize("change", CHANGES[1:])
def test_other_details_are_paid_while_the_earlier_ones_are_not(scenario, change):
    declare_unpaid(scenario, Fault.DROPPED)
    change(scenario)
    assert (scenario.pay(amount=17).outcome, scenario.paid) == ("succeeded", 1)


def test_an_unreadable_execution_of_earlier_details_blocks_until_it_is_ruled_out(scenario):
    execution_id = declare_unpaid(scenario, Fault.DROPPED)
    send_other_details_in_vain(scenario)
    scenario.inject(Fault.NOT_FOUND, times=None)
    assert why(scenario.pay(amount=15, deadline=5)) == ("unknown", "not_found", "resolve")
    assert why(scenario.resolve(declare="unpaid", ruled_out=[execution_id])) == UNPAID
    scenario.pay(amount=15, deadline=5)
    assert scenario.paid == 1


def test_a_candidate_of_earlier_details_that_pays_late_reopens_them(scenario):
    scenario.abandon(Fault.LANDS_AFTER_A_DAY, Fault.REPLY_LOST)
    scenario.advance(25 * HOUR)
    assert why(scenario.resolve(declare="unpaid")) == UNPAID
    send_other_details_in_vain(scenario)
    scenario.advance(2 * HOUR)
    reopened = scenario.status()
    assert (reopened.outcome, reopened.transfer, scenario.paid) == ("succeeded", invoice(), 1)


@pytest.mark.parametrize(("amount", "expected"), [("1.5", "succeeded"), ("15", "unknown")])
def test_a_lost_send_is_not_repeated_once_the_earlier_attempt_has_paid(scenario, amount, expected):
    declare_unpaid(scenario)
    scenario.abandon(Fault.REQUEST_LOST, amount=amount)
    scenario.advance(2 * HOUR)
    for _ in range(2):
        assert (scenario.pay(amount=amount).outcome, scenario.paid) == (expected, 1)
    assert scenario.history.count("blocked") == (expected == "unknown")


def test_declaring_a_second_attempt_unpaid_still_rechecks_the_first(scenario):
    declare_unpaid(scenario)
    scenario.abandon(Fault.REQUEST_LOST)
    scenario.advance(2 * HOUR)
    assert scenario.resolve(declare="unpaid").outcome == "succeeded"


def test_a_success_since_the_declaration_reopens_the_task_though_the_node_has_no_receipt(scenario):
    node = give_node(scenario)
    node.status, node.head = None, 10**10
    declare_unpaid(scenario)
    scenario.advance(2 * HOUR)
    assert (why(scenario.pay()), scenario.paid) == (("unknown", "sources_disagree", "resolve"), 1)


@pytest.mark.parametrize(("receipt_status", "blocks"), [(None, True), (0, False)])
def test_only_a_receipt_lets_the_node_rule_out_a_paid_candidate(scenario, receipt_status, blocks):
    scenario.abandon(Fault.REQUEST_LOST)
    other = strangers(scenario).execution_id
    scenario.advance(DAY + HOUR)
    node = give_node(scenario)
    node.status, node.head = receipt_status, 10**10
    if blocks:
        with pytest.raises(ResolutionRefused) as refusal:
            scenario.resolve(declare="unpaid")
        assert refusal.value.candidates == (other,)
    else:
        assert why(scenario.resolve(declare="unpaid")) == UNPAID


def test_a_completed_execution_with_no_receipt_must_be_named(scenario):
    execution_id = scenario.pay_with(Fault.NO_RECEIPTS).execution_id
    scenario.advance(DAY + HOUR)
    with pytest.raises(ResolutionRefused, match=f"{execution_id} completed") as refusal:
        scenario.resolve(declare="unpaid")
    assert refusal.value.candidates == (execution_id,)
    assert why(scenario.resolve(declare="unpaid", ruled_out=[execution_id])) == UNPAID
    assert f"Ruled out: {execution_id}" in scenario.record.history[-1].message


@pytest.mark.parametrize(
    "fault",
    [
        Fault.FALLBACK_GAS_SHORTFALL,
        Fault.FALLBACK_TOKEN_SHORTFALL,
        Fault.SAFE_INNER_FAILURE_BUT_PAID,
    ],
)
@pytest.mark.parametrize("failed_read", [None, "runs", "status"])
def test_a_lost_reply_is_not_repeated_after_a_failure_that_freed_its_key(
    scenario, fault, failed_read
):
    scenario.inject(fault)
    if failed_read:
        scenario.inject(Fault.SERVER_ERROR, on=failed_read)
    outcome = scenario.pay_with(Fault.REPLY_LOST)
    assert why(outcome) == ("unknown", "unproven", "resolve")
    (payment,) = scenario.service.payments
    assert [each.execution_id for each in outcome.candidates] == [payment.execution_id]


def test_a_server_that_refuses_to_list_its_runs_still_has_a_recent_send_repeated(scenario):
    scenario.inject(Fault.NOT_FOUND, on="runs", times=None)
    assert (scenario.pay_with(Fault.REPLY_LOST).outcome, scenario.paid) == ("succeeded", 1)


@pytest.mark.parametrize(
    ("fault", "times"),
    [
        (Fault.UNAUTHORIZED, 2),
        (Fault.NOT_FOUND, 2),
        (Fault.BLOCKED, 2),
        (Fault.RUNS_MISCOUNTED, None),
    ],
)
def test_a_brief_refusal_or_an_incomplete_list_does_not_hide_a_freed_key(scenario, fault, times):
    scenario.inject(Fault.FALLBACK_GAS_SHORTFALL)
    scenario.inject(fault, on="runs", times=times)
    assert (scenario.pay_with(Fault.REPLY_LOST).outcome, scenario.paid) == ("unknown", 1)


def test_a_list_that_is_incomplete_for_a_while_only_delays_the_repeat(scenario):
    scenario.inject(Fault.RUNS_MISCOUNTED, on="runs", times=8)
    assert (scenario.pay_with(Fault.REPLY_LOST).outcome, scenario.paid) == ("succeeded", 1)


def test_resume_reports_the_late_payment_of_earlier_details(scenario):
    declare_unpaid(scenario)
    unsettled = scenario.pay_with(Fault.UNCONFIRMED_THEN_REVERT, amount=15, deadline=5)
    assert unsettled.outcome == "unknown"
    scenario.advance(2 * HOUR)
    (paid,) = scenario.hub().resume()
    assert (paid.outcome, paid.transfer, scenario.paid) == ("succeeded", invoice(), 1)


def test_a_late_payment_is_not_forgotten_when_the_send_of_other_details_is_refused(scenario):
    declare_unpaid(scenario)
    scenario.abandon(Fault.REQUEST_LOST, amount=15)
    strangers(scenario)  # Looking up this candidate's owner reads the task again.
    scenario.advance(2 * HOUR)

    def close_the_send(command):
        """Stands in for the process that made the send, and learns that it was refused."""
        record = scenario.record
        if record.resend_blocker and record.sends:
            (send,) = record.sends
            refusal = Problem(Reason.RATE_LIMITED, "It was refused.")
            row = encode(events.send_closed(record, send.id, refusal, send.at))
            scenario.store.use(UseJournal(task_id=TASK, change=lambda _: row, timeout=1))

    scenario.intercept = close_the_send
    assert (scenario.pay(amount=15).outcome, scenario.paid) == ("unknown", 2)
    assert scenario.status().transfer == invoice()


def test_a_late_payment_counts_once_the_send_of_other_details_is_declared_unpaid(scenario):
    declare_unpaid(scenario)
    scenario.abandon(Fault.REQUEST_LOST, amount=15)
    scenario.advance(2 * HOUR)
    blocked = scenario.pay(amount=15)
    assert why(blocked) == ("unknown", "unproven", "resolve")
    assert "earlier details (1.5 USDC" in blocked.message
    paid = scenario.resolve(declare="unpaid")
    assert (paid.outcome, paid.transfer, scenario.paid) == ("succeeded", invoice(), 1)


def test_a_recheck_that_keeps_failing_does_not_hold_up_other_tasks(scenario):
    declare_unpaid(scenario)
    process = scenario.process()
    stuck = scenario.start(process, process.core.transfer(invoice()))
    scenario.run_to(stuck, "write")  # It holds the send turn, and the sleep outlasts its recheck.
    scenario.sleep(6 * MINUTE)
    stuck.outages["status"] = ConnectFault.CONNECT_REFUSED
    other = scenario.start(process, process.core.transfer(invoice("other"), deadline=10))
    assert scenario.finish(other).outcome == "succeeded"
    assert scenario.finish(stuck).outcome == "unknown"
