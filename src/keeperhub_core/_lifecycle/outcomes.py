"""Building the public results: a call's outcome, and the ``Task`` of a stored document."""

from typing import Any

from .._operations.base import Operation
from .._task import submissions
from .._task.approvals import public_request
from .._task.codec import decode
from .._values.executions import ExecutionSnapshot, Payment
from .._values.operations import known_spending
from .._values.outcomes import Failed, Simulation, Succeeded, Unknown
from .._values.reasons import Problem, Reason
from .._values.tasks import HistoryEntry, Task
from .._values.time import as_datetime, describe_time
from .._wire.execute import DryRunPassed
from .verdicts import Undecided


def succeeded(operation: Operation | None, payment: Payment, paid_earlier: bool) -> Succeeded:
    summary = "The execution succeeded"
    if operation:
        summary = f"{operation.past_tense} {operation.value}"
        if paid_earlier:
            summary += f" earlier (recorded on {describe_time(payment.at)})"
    return Succeeded(
        **_common_fields(operation, payment.snapshot),
        message=f"{summary}, on the word of {payment.source}. {payment.remark}".strip(),
        vouched_by=payment.vouched_by,
        paid_earlier=paid_earlier,
        paid_at=as_datetime(payment.at) if payment.at else None,
        received=payment.received,
        events=operation.events(payment) if operation else (),
    )


def failed(
    operation: Operation | None, problem: Problem, snapshot: ExecutionSnapshot | None
) -> Failed:
    return Failed(
        **_common_fields(operation, snapshot) | _problem_fields(problem, snapshot),
        vouched_by=problem.vouched_by,
        retry_at=as_datetime(problem.retry_at) if problem.retry_at else None,
        related_task_id=problem.related_task_id,
    )


def unknown(task_id: str | None, operation: Operation | None, undecided: Undecided) -> Unknown:
    snapshot = undecided.snapshot
    fields = _common_fields(operation, snapshot) | _problem_fields(undecided.problem, snapshot)
    fields["task_id"] = task_id
    return Unknown(**fields, next_step=undecided.next_step, candidates=undecided.candidates)


def simulation(operation: Operation, result: DryRunPassed | Problem) -> Simulation:
    if isinstance(result, Problem):
        return Simulation(
            operation=operation.value,
            passed=False,
            message=result.message,
            reason=result.reason,
            detail=result.detail,
        )
    return Simulation(
        operation=operation.value,
        passed=True,
        message=f"The simulation of {operation.value} passed.",
        wallet=result.wallet,
        gas_estimate=result.gas_estimate,
    )


def _common_fields(
    operation: Operation | None, snapshot: ExecutionSnapshot | None
) -> dict[str, Any]:
    fields: dict[str, Any] = (
        {"task_id": operation.value.task_id, "operation": operation.value} if operation else {}
    )
    if snapshot:
        fields |= {
            "execution_id": snapshot.id or None,
            "transaction_hash": snapshot.hash,
            "explorer_link": snapshot.explorer_link(operation.value.chain if operation else None),
            "receipts": snapshot.receipts,
        }
    return fields


def _problem_fields(problem: Problem, snapshot: ExecutionSnapshot | None) -> dict[str, Any]:
    return {
        "message": problem.message,
        "reason": problem.reason,
        "detail": problem.detail,
        "request_id": problem.request_id,
        "execution_id": snapshot.id if snapshot else problem.execution_id,
    }


def read_task(document: str) -> Task:
    """Return the task that a journal's document describes.

    Raises:
        JournalError: The document is corrupt, or a newer release wrote it.
    """
    record = decode(document)
    payment, operation = record.payment, record.operation
    history = tuple(
        HistoryEntry(
            at=as_datetime(entry.at),
            kind=entry.kind,
            message=entry.message,
            execution_id=entry.execution_id,
            by=entry.by,
        )
        for entry in record.history
    )
    open_snapshot = record.unsettled[-1].snapshot if record.unsettled else None
    snapshot = payment.snapshot if payment else open_snapshot
    resolutions = [entry for entry in history if entry.kind == "resolved"]
    expires_at, since = submissions.expires_at(record), record.unresolved_since
    reason = record.failure.reason if record.failure and record.is_unpaid else None
    return Task(
        operation=operation.value,
        task_id=record.task_id,
        state=record.state,
        wallet=record.wallet,
        execution_ids=tuple(execution.id for execution in record.executions),
        updated_at=history[-1].at,
        history=history,
        reason=Reason.OUTSIDE_PAYMENT if record.outside_runs else reason,
        transaction_hash=snapshot.hash if snapshot else None,
        explorer_link=snapshot.explorer_link(operation.value.chain) if snapshot else None,
        paid_at=as_datetime(payment.at) if payment else None,
        paying_account=(payment.payer or record.wallet) if payment else None,
        fee=payment.fee if payment else None,
        reverts=sum(bool(each.failure and each.snapshot.hash) for each in record.executions),
        approved_by=payment.approved_by if payment else None,
        resolved_by=resolutions[-1].by if resolutions else None,
        approval=public_request(record),
        unresolved_since=None if since is None else as_datetime(since),
        submitted_at=as_datetime(record.submission.at) if record.submission else None,
        expires_at=None if expires_at is None else as_datetime(expires_at),
        spending=known_spending(operation.spending),
        payment=succeeded(operation, payment, paid_earlier=True) if payment else None,
    )
