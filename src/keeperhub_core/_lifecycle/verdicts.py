"""What evidence proves, and the outcomes that are made of it."""

import enum

import attrs

from .._task.record import VOICES, ExecutionSnapshot, Payment
from .._values.outcomes import Candidate, Failed, NextStep, Receipt, Succeeded, Unknown
from .._values.reasons import NEEDS_FIX, Problem, Reason
from .._values.time import as_datetime
from .._values.transfer import Transfer
from .._wire.execute import TRANSFER_CAP_MESSAGE
from .._wire.request_errors import RequestError, is_transfer_cap
from .._wire.status import Report

ENDED = ("completed", "failed", "unconfirmed")
"""The statuses of an execution whose handler has done its work."""
REVERTED_MESSAGE = "The transaction was mined and reverted, so no money moved."


class Outlook(enum.Enum):
    """Whether asking again can help."""

    FINAL = enum.auto()
    UNLIKELY = enum.auto()
    """A refusal, which is sometimes a passing fault in disguise."""
    GLITCH = enum.auto()
    PENDING = enum.auto()


@attrs.frozen
class Paid:
    payment: Payment
    corroborated: bool = False


@attrs.frozen
class Unpaid:
    seen: ExecutionSnapshot
    problem: Problem
    corroborated: bool = False


@attrs.frozen
class Undecided:
    problem: Problem
    next_step: NextStep
    outlook: Outlook = Outlook.FINAL
    wait: float | None = None
    seen: ExecutionSnapshot | None = None
    candidates: tuple[Candidate, ...] = ()
    disputed: bool = False
    may_yet_pay: bool = True
    """Its handler may be alive, or its transaction may still be mined."""
    shown_paid: bool = False
    """One source says that it paid, and the other has not shown otherwise."""


Verdict = Paid | Unpaid | Undecided


def doubt_of(setback: RequestError, next_step: NextStep) -> Undecided:
    reason = setback.problem.reason
    if setback.retryable:
        outlook = Outlook.GLITCH
    elif reason in (Reason.UNAUTHORIZED, Reason.NOT_FOUND):
        outlook = Outlook.UNLIKELY
    else:
        outlook = Outlook.FINAL
    if reason in NEEDS_FIX or reason == Reason.NOT_FOUND:
        next_step = "review"
    return Undecided(setback.problem, next_step, outlook, setback.retry_after)


def judge(report: Report) -> Verdict:
    """KeeperHub's word. A status word or an error text alone proves nothing."""
    seen = report.seen
    statuses = {receipt.status for receipt in seen.receipts}
    # A hash with no receipt of its own may be a second transaction, still on its way.
    accounted = any(receipt.hash == seen.hash for receipt in seen.receipts)

    def problem(reason: Reason, message: str) -> Problem:
        return Problem(reason, message, report.error, None, "keeperhub", seen.id)

    if seen.status == "completed" and statuses == {"success"} and not report.call_reverted:
        proven = seen if accounted else attrs.evolve(seen, hash=seen.receipts[-1].hash)
        return Paid(Payment("keeperhub", proven))
    if seen.status == "failed" and accounted and statuses <= {"reverted", "safe_inner_failure"}:
        return Unpaid(seen, problem(Reason.REVERTED, REVERTED_MESSAGE))
    if seen.status == "failed" and not seen.hash and report.never_broadcast:
        if is_transfer_cap(report.error):
            return Unpaid(seen, problem(Reason.TRANSFER_CAP, TRANSFER_CAP_MESSAGE))
        return Unpaid(seen, problem(Reason.NOT_BROADCAST, "KeeperHub broadcast nothing."))

    if seen.status in ENDED and not (seen.status == "unconfirmed" and seen.hash):
        message = f"KeeperHub calls the execution {seen.status}, with no proof either way."
        return Undecided(problem(Reason.UNPROVEN, message), "resolve", seen=seen)
    known = seen.status in ("pending", "running", "unconfirmed")
    message = f"The execution is {seen.status if known else 'in a state that proves nothing'}."
    if report.poll_hint == 0 and not known:
        return Undecided(problem(Reason.UNPROVEN, message), "resolve", seen=seen)
    return Undecided(
        problem(Reason.PENDING, message), "wait", Outlook.PENDING, report.poll_hint, seen
    )


def _link(transfer: Transfer | None, seen: ExecutionSnapshot | None) -> str | None:
    if seen and seen.hash and transfer and transfer.chain.explorer_url:
        return f"{transfer.chain.explorer_url.rstrip('/')}/tx/{seen.hash}"
    return seen.link if seen else None


def _receipts(seen: ExecutionSnapshot | None) -> tuple[Receipt, ...]:
    return seen.receipts if seen else ()


def succeeded(transfer: Transfer | None, payment: Payment, *, earlier: bool) -> Succeeded:
    seen = payment.seen
    paid = f"Paid {transfer}" if transfer else "The execution succeeded"
    when = " earlier" if earlier and transfer else ""
    return Succeeded(
        task_id=transfer.task_id if transfer else None,
        transfer=transfer,
        message=f"{paid}{when}, on the word of {VOICES[payment.vouched_by]}. "
        f"{payment.remark}".strip(),
        execution_id=seen.id if seen else None,
        transaction_hash=seen.hash if seen else None,
        explorer_link=_link(transfer, seen),
        receipts=_receipts(seen),
        vouched_by=payment.vouched_by,
        paid_earlier=earlier,
        received=payment.received,
    )


def failed(transfer: Transfer | None, problem: Problem, seen: ExecutionSnapshot | None) -> Failed:
    return Failed(
        task_id=transfer.task_id if transfer else None,
        transfer=transfer,
        message=problem.message,
        execution_id=problem.execution_id,
        transaction_hash=seen.hash if seen else None,
        explorer_link=_link(transfer, seen),
        receipts=_receipts(seen),
        reason=problem.reason,
        vouched_by=problem.vouched_by,
        detail=problem.detail,
        request_id=problem.request_id,
        retry_at=as_datetime(problem.retry_at) if problem.retry_at else None,
        related_task_id=problem.related_task_id,
    )


def unknown(task_id: str | None, transfer: Transfer | None, doubt: Undecided) -> Unknown:
    seen = doubt.seen
    return Unknown(
        task_id=task_id,
        transfer=transfer,
        message=doubt.problem.message,
        execution_id=seen.id if seen else doubt.problem.execution_id,
        transaction_hash=seen.hash if seen else None,
        explorer_link=_link(transfer, seen),
        receipts=_receipts(seen),
        reason=doubt.problem.reason,
        next_step=doubt.next_step,
        detail=doubt.problem.detail,
        request_id=doubt.problem.request_id,
        candidates=doubt.candidates,
    )
