"""What a person's decision writes into a task's record, and what later attempts keep of it."""

import pytest
from attrs import evolve

from keeperhub_core import ContractCall, Reason
from keeperhub_core._operations.call import CallOperation
from keeperhub_core._task import decisions, events
from keeperhub_core._task.decisions import Decider, UnpaidDeclaration
from keeperhub_core._task.record import Approval, Approver, DismissedSends, Entry, new_record
from keeperhub_core._values.executions import Payment
from tests.keeperhub_core.lifecycle.test_events import (
    FAILED,
    FIRST,
    LOST,
    NOW,
    OTHER_WORK,
    REVERTED,
    RUNNING,
    SECOND,
    WORK,
    named,
    sent,
)
from tests.support import OTHER, PAYEE

DECIDER = Decider("I looked", by="treasury")


def unpaid(record, ruled_out=(), waits_skipped=(), unproven=()):
    declaration = UnpaidDeclaration(ruled_out, waits_skipped, unproven)
    return decisions.declared_unpaid(record, declaration, DECIDER, NOW)


def with_approval(record, state):
    approval = Approval("r", state, (), 0, 9000, 9000, approvers=(Approver("finance", 0),))
    return evolve(record, approval=approval)


DISMISSED = unpaid(sent("a"), unproven=("p", "q"))


def test_the_history_says_who_decided_what():
    paid = decisions.declared_paid(sent("a"), DECIDER, "key", NOW)
    attached = decisions.attached(sent("a"), FIRST, {"a"}, DECIDER, "key", NOW)
    declared = unpaid(sent("a"), ruled_out=("p", "q"), waits_skipped=("r", "s"))
    caveats = "(Ruled out: p, q.) (Skipped the wait for: r, s.)"
    assert [paid.history[-2], attached.history[-1], declared.history[-1]] == [
        Entry(NOW.wall, "resolved", "Declared paid: I looked", None, "treasury"),
        Entry(NOW.wall, "resolved", "Attached: I looked", "x", "treasury"),
        Entry(NOW.wall, "resolved", f"Declared unpaid: I looked {caveats}", None, "treasury"),
    ]


def test_the_history_tells_a_repeat_from_a_first_send():
    assert [entry.kind for entry in sent("a", "b").history] == ["sent", "resent"]


def test_a_declaration_replaces_an_earlier_failure_only_if_it_is_ruled_out():
    record = named(sent("b", record=FAILED), "b", SECOND)
    earlier, latest = (each.failure for each in unpaid(record).executions)
    assert (earlier, latest.reason, latest.execution_id) == (REVERTED, Reason.DECLARED_UNPAID, "y")
    assert unpaid(record, ruled_out=("x",)).execution("x").failure.reason == Reason.DECLARED_UNPAID


@pytest.mark.parametrize("state", ["waiting", "rejected", "approved"])
def test_a_hold_or_a_rejection_stays_the_reason_that_a_task_is_unpaid(state):
    record = with_approval(FAILED, state)
    reasons = [
        unpaid(record).failure.reason,
        events.attempt_failed(record, WORK, LOST, NOW).failure.reason,
    ]
    replaced = [Reason.DECLARED_UNPAID, LOST.reason]
    assert reasons == (replaced if state == "approved" else [REVERTED.reason] * 2)


def test_candidates_are_rechecked_until_each_is_ruled_out():
    assert unpaid(DISMISSED, ruled_out=("p",)).dismissed == DismissedSends(sent("a").sends, ("q",))
    assert unpaid(DISMISSED, ruled_out=("p", "q")).dismissed is None


def test_a_candidate_that_may_have_paid_reopens_the_dismissed_sends():
    record = events.failure_contradicted(DISMISSED, "p", NOW)
    assert (record.sends, record.dismissed) == (sent("a").sends, None)


@pytest.mark.parametrize("record", [DISMISSED, with_approval(FAILED, "approved")])
def test_details_that_were_never_sent_do_not_displace_a_decision(record):
    assert events.attempt_failed(record, OTHER_WORK, LOST, NOW) is record


def test_details_that_return_get_their_dismissed_sends_back():
    record = events.for_new_attempt(events.for_new_attempt(DISMISSED, OTHER_WORK), WORK)
    assert (record.dismissed, record.earlier_details) == (DISMISSED.dismissed, ())


def test_an_approval_carries_over_only_to_the_same_details():
    record = with_approval(FAILED, "approved")
    assert events.for_new_attempt(record, WORK).approval == record.approval
    assert events.for_new_attempt(record, OTHER_WORK).approval is None


@pytest.mark.parametrize(("stored", "read"), [(18, None), (None, 18)])
def test_a_new_attempt_keeps_whichever_call_knows_the_tokens_decimals(stored, read):
    call = ContractCall(
        task_id="invoice-42",
        chain="base-sepolia",
        contract=OTHER,
        function="transfer(address,uint256)",
        args=[PAYEE, 5],
    )
    record = evolve(new_record(CallOperation(call, stored)), executions=FAILED.executions)
    requested = new_record(CallOperation(call, read))
    assert events.for_new_attempt(record, requested).operation.token_decimals == 18


@pytest.mark.parametrize(("state", "approver"), [("approved", "finance"), ("rejected", None)])
def test_a_payment_names_its_approver_and_ends_the_request(state, approver):
    record = events.task_paid(with_approval(RUNNING, state), Payment("chain", FIRST), True, NOW)
    assert (record.payment.approved_by, record.approval) == (approver, None)


@pytest.mark.parametrize("record", [DISMISSED, events.for_new_attempt(DISMISSED, OTHER_WORK)])
def test_a_paid_task_has_nothing_left_to_recheck(record):
    assert record.unproven_details
    assert decisions.declared_paid(record, DECIDER, "key", NOW).unproven_details == ()
