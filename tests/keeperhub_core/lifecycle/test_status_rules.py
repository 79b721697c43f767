"""The details of the verdict that KeeperHub's status gives, which decide what a person may do."""

import pytest

from keeperhub_core import Reason, Receipt
from keeperhub_core._lifecycle.verdicts import Cause, Undecided, Unpaid, judge, undecided_after
from keeperhub_core._values.executions import ExecutionSnapshot
from keeperhub_core._values.reasons import Problem
from keeperhub_core._wire.request_errors import RequestError
from keeperhub_core._wire.status import StatusReport


def report(status, hash=None, receipts=None, **fields):
    """``receipts`` maps each hash to the status of its receipt."""
    mined = tuple(Receipt(hash=key, status=value) for key, value in (receipts or {}).items())
    return StatusReport(ExecutionSnapshot("x", status, hash, receipts=mined), **fields)


@pytest.mark.parametrize(("named", "reported"), [("a", "a"), ("unmined", "c")])
def test_a_payment_is_reported_under_a_hash_that_was_mined(named, reported):
    verdict = judge(report("completed", named, dict.fromkeys("abc", "success")))
    assert verdict.payment.snapshot.hash == reported


@pytest.mark.parametrize(
    ("other", "may_still_pay"),
    [("reverted", False), ("safe_inner_failure", False), ("not_found", True)],
)
def test_an_inner_failure_may_still_pay_only_through_an_unmined_transaction(other, may_still_pay):
    verdict = judge(report("failed", "a", {"a": "safe_inner_failure", "b": other}))
    assert "inner call failed" in verdict.problem.message
    assert verdict.may_still_pay is may_still_pay


@pytest.mark.parametrize(("status", "hash"), [("failed", "unmined"), ("completed", "a")])
def test_an_inner_failure_is_final_only_for_a_failed_executions_own_hash(status, hash):
    verdict = judge(report(status, hash, {"a": "safe_inner_failure"}))
    assert verdict.may_still_pay
    assert verdict.problem.message.endswith(f"{status}, with no proof either way.")


@pytest.mark.parametrize("status", ["pending", "running", "unconfirmed"])
def test_an_execution_in_progress_is_waited_for_even_if_no_poll_is_suggested(status):
    verdict = judge(report(status, "a", poll_hint=0))
    assert (verdict.cause, verdict.problem.message) == (
        Cause.PENDING,
        f"The execution is {status}.",
    )


def test_an_unknown_status_is_polled_as_often_as_keeperhub_suggests():
    verdict = judge(report("archived", poll_hint=7))
    assert (verdict.cause, verdict.retry_after) == (Cause.PENDING, 7)
    assert verdict.problem.message == "The execution is in a state that proves nothing."


def test_a_billing_refusal_proves_that_nothing_was_paid():
    refused = report("failed", error="Daily pay-as-you-go spend limit reached.")
    message = "KeeperHub refused the execution over billing, and broadcast nothing."
    problem = Problem(
        Reason.NOT_BROADCAST, message, refused.error, vouched_by="keeperhub", execution_id="x"
    )
    assert judge(refused) == Unpaid(refused.snapshot, problem)


def test_a_claim_that_nothing_was_broadcast_is_kept_with_its_execution():
    claim = report("failed", broadcast_attempted=False, error="Something else.")
    verdict = judge(claim)
    assert (verdict.snapshot, verdict.reported_unsent) == (claim.snapshot, True)


@pytest.mark.parametrize(
    ("reason", "retryable", "cause"),
    [
        (Reason.RATE_LIMITED, True, Cause.TRANSIENT_ERROR),
        (Reason.UNAUTHORIZED, False, Cause.REFUSED),
        (Reason.FORBIDDEN, False, Cause.PERMANENT),
    ],
)
def test_a_failed_request_says_whether_and_when_to_try_again(reason, retryable, cause):
    error = RequestError(Problem(reason, "No."), retryable=retryable, retry_after=9)
    undecided = undecided_after(error, "wait")
    assert (undecided.cause, undecided.retry_after) == (cause, 9)


def test_a_doubt_about_no_execution_is_not_refuted_by_a_node():
    assert not Undecided(Problem(Reason.NO_ANSWER, "Lost."), "retry").is_refuted_by_node
