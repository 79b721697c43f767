"""Brings a record that an earlier release stored up to today's rules, each time that it is read."""

from attrs import evolve

from .._values.reasons import Reason
from .._wire import error_texts
from .record import Approver, Entry, Execution, Record


def upgraded(record: Record) -> Record:
    return _with_first_approver(_reopen_unproven_failures(record))


def _reopen_unproven_failures(record: Record) -> Record:
    """Make each execution that was failed without proof unsettled, so that it is judged again."""
    unproven = [each for each in record.executions if _failed_without_proof(each)]
    if record.payment or not unproven:
        return record
    executions = tuple(
        evolve(each, failure=None) if each in unproven else each for each in record.executions
    )
    message = "It was recorded as failed without proof, so it may have been paid."
    entry = Entry(record.history[-1].at, "reopened", message, unproven[-1].id)
    return evolve(record, executions=executions, history=(*record.history, entry))


def _failed_without_proof(execution: Execution) -> bool:
    """Release 0.1.0 believed every "not broadcast", and every log of a Safe's inner failure."""
    failure = execution.failure
    if not failure or failure.vouched_by != "keeperhub":
        return False
    if failure.reason in (Reason.NOT_BROADCAST, Reason.TRANSFER_CAP):
        text = failure.detail
        return not (
            error_texts.is_refused_before_sponsor(text) or error_texts.is_billing_refusal(text)
        )
    return execution.snapshot.has_inner_failure


def _with_first_approver(record: Record) -> Record:
    """Release 0.2.0 stored one approval, as the request's decision."""
    approval = record.approval
    if not approval or approval.state != "approved" or approval.approvers:
        return record
    approved_at = approval.expires_at - approval.lifetime
    approver = Approver(approval.decided_by or "", approved_at, approval.note)
    return evolve(record, approval=evolve(approval, approvers=(approver,)))
