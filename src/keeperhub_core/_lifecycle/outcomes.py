"""Building the public results of a call from what the lifecycle has learned."""

from typing import Any

from .._operations.base import Operation
from .._values.executions import ExecutionSnapshot, Payment
from .._values.outcomes import Failed, Simulation, Succeeded, Unknown
from .._values.reasons import Problem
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
