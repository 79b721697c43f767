"""The three verdicts on an execution, what a status reply proves, and whether to look again."""

import enum
from typing import TypeAlias

import attrs

from .._runtime.commands import Flow
from .._runtime.context import CallContext
from .._values.executions import ExecutionSnapshot, Payment
from .._values.outcomes import Candidate, NextStep
from .._values.reasons import NEEDS_FIX, Problem, Reason
from .._wire import error_texts
from .._wire.execute import TRANSFER_CAP_MESSAGE
from .._wire.request_errors import RequestError, is_transfer_cap
from .._wire.status import StatusReport

ENDED_STATUSES = ("completed", "failed", "unconfirmed")
"""The statuses of an execution whose handler has finished."""
REVERTED_MESSAGE = "The transaction was mined and reverted, so no money moved."


class Cause(enum.IntEnum):
    """Why an outcome is undecided. The later the member, the more likely waiting is to help."""

    PERMANENT = enum.auto()
    REFUSED = enum.auto()
    """A 401 or a 404. The server also answers these when its database has a brief fault."""
    TRANSIENT_ERROR = enum.auto()
    PENDING = enum.auto()
    """The execution is still in progress."""


@attrs.frozen
class Paid:
    payment: Payment
    node_agrees: bool = False


@attrs.frozen
class Unpaid:
    snapshot: ExecutionSnapshot
    problem: Problem
    node_agrees: bool = False


@attrs.frozen
class Undecided:
    """The evidence so far proves nothing. If it stays so, the call returns ``Unknown``."""

    problem: Problem
    next_step: NextStep
    cause: Cause = Cause.PERMANENT
    retry_after: float | None = None
    snapshot: ExecutionSnapshot | None = None
    candidates: tuple[Candidate, ...] = ()
    report: StatusReport | None = None
    """The status that this verdict is about, if it could be read."""

    # The remaining fields decide whether a person may declare the task unpaid.
    disputed: bool = False
    """The user's node contradicts KeeperHub."""
    may_still_pay: bool = True
    """The handler may be alive, or the transaction may still be mined."""
    shown_paid: bool = False
    """KeeperHub or the node says that it paid, and the other has not shown otherwise."""
    reported_unsent: bool = False
    """KeeperHub says that it broadcast nothing, in a case where that claim can be wrong."""
    read_error: RequestError | None = None
    """KeeperHub or the node could not be read, so evidence may exist that was not seen."""

    @property
    def is_refuted_by_node(self) -> bool:
        """Whether a node's receipt contradicts KeeperHub. A node with none may have pruned it."""
        receipts = self.snapshot.receipts if self.snapshot else ()
        return self.disputed and any(receipt.source == "chain" for receipt in receipts)


Verdict: TypeAlias = Paid | Unpaid | Undecided


def undecided_after(error: RequestError, next_step: NextStep) -> Undecided:
    """Describe an outcome that is undecided because a request failed."""
    reason = error.problem.reason
    if error.retryable:
        cause = Cause.TRANSIENT_ERROR
    elif reason in (Reason.UNAUTHORIZED, Reason.NOT_FOUND):
        cause = Cause.REFUSED
    else:
        cause = Cause.PERMANENT
    if reason in NEEDS_FIX or reason == Reason.NOT_FOUND:
        next_step = "review"
    return Undecided(error.problem, next_step, cause, error.retry_after)


def judge(report: StatusReport) -> Verdict:
    """Return what KeeperHub's report proves. The status word alone never proves anything."""
    snapshot, status = report.snapshot, report.snapshot.status
    receipt_statuses = {receipt.status for receipt in snapshot.receipts}
    # A hash without a receipt of its own may be a second transaction that is not yet mined.
    hash_has_receipt = any(receipt.hash == snapshot.hash for receipt in snapshot.receipts)

    if status == "completed" and receipt_statuses == {"success"}:
        mined_hash = snapshot.hash if hash_has_receipt else snapshot.receipts[-1].hash
        return Paid(Payment("keeperhub", attrs.evolve(snapshot, hash=mined_hash)))
    if status == "failed" and hash_has_receipt and receipt_statuses == {"reverted"}:
        return Unpaid(snapshot, _problem(report, Reason.REVERTED, REVERTED_MESSAGE))
    if status == "failed" and hash_has_receipt and snapshot.has_inner_failure:
        message = (
            "The transaction was mined, and logged that a Safe's inner call failed. Any contract "
            "can emit that log, so the money may have moved. A node can often tell."
        )
        problem = _problem(report, Reason.UNPROVEN, message)
        all_mined = receipt_statuses <= {"reverted", "safe_inner_failure"}
        return Undecided(problem, "resolve", snapshot=snapshot, may_still_pay=not all_mined)
    if status == "failed" and not snapshot.hash and (verdict := _judge_failure_before_hash(report)):
        return verdict

    is_in_progress = status in ("pending", "running", "unconfirmed")
    if status in ENDED_STATUSES and not (status == "unconfirmed" and snapshot.hash):
        message = f"KeeperHub calls the execution {status}, with no proof either way."
    else:
        message = (
            f"The execution is {status if is_in_progress else 'in a state that proves nothing'}."
        )
        if is_in_progress or report.poll_hint != 0:
            problem = _problem(report, Reason.PENDING, message)
            return Undecided(problem, "wait", Cause.PENDING, report.poll_hint, snapshot)
    return Undecided(_problem(report, Reason.UNPROVEN, message), "resolve", snapshot=snapshot)


def _judge_failure_before_hash(report: StatusReport) -> Verdict | None:
    """Judge an execution that failed without a transaction hash.

    KeeperHub first offers a send to a gas sponsor. After an error that it does not recognise, it
    tries again with the wallet's own gas, although the sponsor may have paid. If that second try is
    refused, it reports ``broadcastAttempted: false``. So the flag is proof only together with the
    text of a refusal that comes before any sponsor is asked.
    """
    snapshot, error = report.snapshot, report.error
    if not report.broadcast_attempted and error_texts.is_billing_refusal(error):
        message = "KeeperHub refused the execution over billing, and broadcast nothing."
        return Unpaid(snapshot, _problem(report, Reason.NOT_BROADCAST, message))
    if report.broadcast_attempted is not False:
        return None
    if error_texts.is_refused_before_sponsor(error):
        if is_transfer_cap(error):
            return Unpaid(snapshot, _problem(report, Reason.TRANSFER_CAP, TRANSFER_CAP_MESSAGE))
        message = "KeeperHub broadcast nothing."
        return Unpaid(snapshot, _problem(report, Reason.NOT_BROADCAST, message))

    reason = Reason.INSUFFICIENT_GAS if error_texts.is_gas_shortfall(error) else Reason.UNPROVEN
    message = (
        "KeeperHub says that it broadcast nothing, but it can say so after a gas sponsor has "
        "already paid."
    )
    problem = _problem(report, reason, message)
    return Undecided(problem, "resolve", snapshot=snapshot, reported_unsent=True)


def _problem(report: StatusReport, reason: Reason, message: str) -> Problem:
    execution_id = report.snapshot.id
    return Problem(reason, message, report.error, vouched_by="keeperhub", execution_id=execution_id)


FEW_TRIES = 3


class RetryBudget:
    """Counts one call's failed tries. ``waits`` says whether it may wait until its deadline."""

    def __init__(self, context: CallContext, waits: bool) -> None:
        self._context = context
        self._waits = waits
        self._tries = 0

    def wait_before_retry(self, undecided: Undecided) -> Flow[bool]:
        """Back off and return True if another try can help. Otherwise return False at once."""
        if not self._allows_retry(undecided.cause):
            return False
        yield from self._context.back_off(undecided.retry_after)
        return True

    def _allows_retry(self, cause: Cause) -> bool:
        if cause is Cause.PERMANENT:
            return False
        if cause is Cause.PENDING:
            self._tries = 0
            return self._waits
        if cause is Cause.TRANSIENT_ERROR and self._waits:
            return True
        self._tries += 1
        return self._tries < FEW_TRIES
