"""Reaching a verdict on one execution, from KeeperHub's status and the user's node, if any."""

import math

from attrs import evolve

from .._operations.base import Finding, NodeResult, compare, funding_advice
from .._operations.run_details import Match, details_in
from .._runtime.commands import Flow
from .._runtime.context import CallContext
from .._runtime.pacing import Priority
from .._task.record import Record
from .._values.executions import ExecutionSnapshot, Payment
from .._values.policy import Verification
from .._values.reasons import Problem, Reason
from .._values.time import DAY, HOUR, least_age
from .._wire.request_errors import RequestError
from .._wire.status import StatusReport, read_status, status_path
from .node_verifier import NodeVerifier
from .verdicts import (
    ENDED_STATUSES,
    REVERTED_MESSAGE,
    Cause,
    Paid,
    Undecided,
    Unpaid,
    Verdict,
    judge,
    undecided_after,
)

HASHLESS_LIFETIME = 2 * HOUR
"""How long an execution that shows no hash may still pay.

Its handler can run for over 10 minutes, and what it then signs for the gas sponsor lasts an hour.
"""
MEMPOOL_LIFETIME = DAY
"""How long KeeperHub itself waits for a transaction to be mined before it gives up."""

_NOT_PAID_ON_CHAIN = (NodeResult.MISSING, NodeResult.NO_PAYMENT, NodeResult.REVERTED)


def fetch_status(context: CallContext, execution_id: str) -> Flow[StatusReport | RequestError]:
    answer = yield from context.request(status_path(execution_id), Priority.SETTLE)
    return read_status(answer, execution_id)


def pays_until(report: StatusReport) -> float:
    """Return the server's time after which an execution is taken to be unable to pay."""
    if report.created_at is None:
        return math.inf
    if report.snapshot.hash:
        return report.created_at + MEMPOOL_LIFETIME
    return max(report.created_at, report.completed_at or 0) + HASHLESS_LIFETIME


class Examiner:
    """Examines executions for one call. ``record`` is None for an execution that no task owns."""

    def __init__(self, context: CallContext) -> None:
        self._context = context
        self._nodes: dict[int, NodeVerifier] = {}

    def node(self, chain_id: int) -> NodeVerifier:
        return self._nodes.setdefault(chain_id, NodeVerifier(self._context, chain_id))

    def examine(self, execution_id: str, record: Record | None) -> Flow[Verdict]:
        """Read the execution's status, and return the verdict on it."""
        known = record.execution(execution_id) if record else None
        report = yield from fetch_status(self._context, execution_id)
        if isinstance(report, StatusReport):
            if known and not report.snapshot.hash:  # A later report cannot take back a hash.
                report = evolve(report, snapshot=evolve(report.snapshot, hash=known.snapshot.hash))
            verdict = yield from self.check(judge(report), report, record)
            if record and isinstance(verdict, Paid):
                verdict = _wrong_attachment(record, report) or verdict
            return evolve(verdict, report=report) if isinstance(verdict, Undecided) else verdict

        verdict = undecided_after(report, "wait")
        if known:  # The node may still be able to settle the hash that the journal holds.
            unread = evolve(undecided_after(report, "wait"), snapshot=known.snapshot)
            verdict = yield from self.check(unread, StatusReport(known.snapshot), record)
        return evolve(verdict, read_error=report) if isinstance(verdict, Undecided) else verdict

    def check(self, claim: Verdict, report: StatusReport, record: Record | None) -> Flow[Verdict]:
        """Check KeeperHub's claim against the node. Stop waiting once it is too old to land."""
        verdict, result = yield from self._check_with_node(claim, report, record)
        if isinstance(verdict, Paid):
            payer = verdict.payment.payer or report.caller
            return evolve(verdict, payment=evolve(verdict.payment, fee=report.fee, payer=payer))
        if isinstance(verdict, Unpaid):
            return verdict
        if record and (advice := funding_advice(report.error, record.operation)):
            message = f"{verdict.problem.message} {advice}"
            verdict = evolve(verdict, problem=evolve(verdict.problem, message=message))
        if result is NodeResult.PAID or (
            isinstance(claim, Paid) and result not in _NOT_PAID_ON_CHAIN
        ):
            return evolve(verdict, shown_paid=True)
        lifetime = MEMPOOL_LIFETIME if report.snapshot.hash else HASHLESS_LIFETIME
        if result is NodeResult.TOO_FEW_CONFIRMATIONS or self._age(report, record) < lifetime:
            return verdict
        if verdict.cause is Cause.PENDING:  # KeeperHub never settles a crashed execution.
            verdict = evolve(verdict, next_step="resolve", cause=Cause.PERMANENT)
        return evolve(verdict, may_still_pay=False)

    def _age(self, report: StatusReport, record: Record | None) -> float:
        """Return an age, in seconds, that the execution has certainly reached."""
        now = self._context.stamp()
        known = record.execution(report.snapshot.id) if record else None
        age = least_age(known.first_seen_at, now) if known else 0
        return max(age, now.server - report.created_at) if report.created_at and now.server else age

    def _check_with_node(
        self, claim: Verdict, report: StatusReport, record: Record | None
    ) -> Flow[tuple[Verdict, NodeResult]]:
        snapshot, settings = report.snapshot, self._context.client.verification
        if not snapshot.hash:
            return claim, NodeResult.NO_ANSWER
        known = record.execution(snapshot.id) if record else None
        disputed = bool(known and known.disputed)
        chain_id = record.operation.value.chain.id if record else report.chain_id
        if chain_id is None or chain_id not in settings.chain_ids:
            if disputed or settings.require_chain:
                undecided = _needs_node(claim, snapshot, "No node is set for this chain.", disputed)
                claim = evolve(undecided, cause=Cause.PERMANENT)
            return claim, NodeResult.NO_ANSWER

        node = self.node(chain_id)
        finding, snapshot = yield from node.inspect_execution(snapshot, record, report.sponsored)
        if finding.result is not NodeResult.NO_ANSWER:
            return _combine(claim, snapshot, finding, settings), finding.result

        # A node that stops answering must not turn "too few confirmations" into a verdict. And a
        # revert that a reorganisation could still undo must not invite a second payment.
        node_required = disputed or settings.require_chain or node.has_answered
        if node_required or (isinstance(claim, Unpaid) and settings.confirmations > 1):
            claim = _needs_node(claim, snapshot, finding.message, disputed)
        if isinstance(claim, Paid):
            claim = Paid(
                evolve(claim.payment, remark=f"The chain was not heard. {finding.message}")
            )
        elif isinstance(claim, Undecided):
            problem = Problem(Reason.NODE_UNAVAILABLE, finding.message)
            claim = evolve(claim, read_error=RequestError(problem, retryable=True))
        return claim, NodeResult.NO_ANSWER


def _wrong_attachment(record: Record, report: StatusReport) -> Undecided | None:
    """A person can attach a running execution, whose status shows what it paid only at its end."""
    id = report.snapshot.id
    if not any(entry.kind == "resolved" and entry.execution_id == id for entry in record.history):
        return None
    comparison = compare(record.operation, details_in(report))
    if comparison.match is not Match.DIFFERENT:
        return None
    message = (
        f"The attached execution {id} is another payment: it {comparison.objection}. If nothing "
        "else paid the task, declare it unpaid, and name that execution in ruled_out."
    )
    problem = Problem(Reason.UNPROVEN, message, execution_id=id)
    return Undecided(problem, "resolve", snapshot=report.snapshot, may_still_pay=False)


def _describe(claim: Verdict) -> str:
    if isinstance(claim, Undecided):
        return claim.problem.message
    return f"KeeperHub says it {'succeeded' if isinstance(claim, Paid) else 'reverted'}."


def _needs_node(claim: Verdict, snapshot: ExecutionSnapshot, why: str, disputed: bool) -> Undecided:
    """KeeperHub's claim is not enough by itself, and no node could confirm it."""
    message = f"{_describe(claim)} {why}"
    if disputed:
        problem = Problem(Reason.SOURCES_DISAGREE, f"{message} A node disagreed earlier.")
    else:
        problem = Problem(Reason.NODE_UNAVAILABLE, message)
    return Undecided(problem, "review", Cause.TRANSIENT_ERROR, snapshot=snapshot)


def _combine(
    claim: Verdict, snapshot: ExecutionSnapshot, finding: Finding, settings: Verification
) -> Verdict:
    """Combine KeeperHub's claim with the node's finding.

    Either source settles the execution, unless the other contradicts it. docs/guides/chain.md has
    these rules as a table.
    """
    result, message = finding.result, f"{_describe(claim)} {finding.message}".strip()
    claims_paid, claims_unpaid = isinstance(claim, Paid), isinstance(claim, Unpaid)

    # The node has no final receipt yet.
    if result is NodeResult.MISSING and (claims_paid or claims_unpaid):
        problem = Problem(Reason.SOURCES_DISAGREE, message)
        return Undecided(problem, "wait", Cause.PENDING, snapshot=snapshot, disputed=True)
    if result in (NodeResult.MISSING, NodeResult.NOT_MINED, NodeResult.TOO_FEW_CONFIRMATIONS):
        retry_after = claim.retry_after if isinstance(claim, Undecided) else None
        problem = Problem(Reason.PENDING, message)
        return Undecided(problem, "wait", Cause.PENDING, retry_after, snapshot)

    # The node's receipt settles it.
    if result is NodeResult.PAID and not claims_unpaid:
        return Paid(finding.payment(snapshot), node_agrees=True)
    handler_ended = snapshot.status in ENDED_STATUSES  # A live one may send another transaction.
    if handler_ended and not claims_paid and (why := _proof_of_no_payment(snapshot, finding)):
        problem = Problem(Reason.REVERTED, why, vouched_by="chain", execution_id=snapshot.id)
        return Unpaid(snapshot, problem, node_agrees=True)

    # KeeperHub sees inside Safe and relayed transactions, where the node shows only the outside.
    node_cannot_tell = claims_paid and result is NodeResult.CANNOT_TELL
    if node_cannot_tell and not settings.require_chain:
        payment = Payment("keeperhub", snapshot, remark=finding.message, logs=finding.logs)
        return Paid(payment, node_agrees=True)

    # Nothing settles it. Keep asking KeeperHub if that can help, and otherwise ask a person.
    can_wait = isinstance(claim, Undecided) and claim.cause is not Cause.PERMANENT
    if isinstance(claim, Undecided) and can_wait and result is not NodeResult.NO_PAYMENT:
        return evolve(claim, problem=evolve(claim.problem, message=message), snapshot=snapshot)
    disagree = (claims_paid or claims_unpaid) and not node_cannot_tell
    if result is NodeResult.PAID:
        message += " The node shows the payment."
    return Undecided(
        Problem(Reason.SOURCES_DISAGREE if disagree else Reason.UNPROVEN, message),
        "resolve",
        snapshot=snapshot,
        disputed=disagree or result is NodeResult.NO_PAYMENT,
        may_still_pay=False,
        shown_paid=finding.paid_by_other_account,
    )


def _proof_of_no_payment(snapshot: ExecutionSnapshot, finding: Finding) -> str | None:
    if finding.result is NodeResult.REVERTED:
        return REVERTED_MESSAGE
    nothing_arrived = finding.result is NodeResult.NO_PAYMENT and not finding.paid_by_other_account
    if nothing_arrived and snapshot.has_inner_failure:
        return "The Safe's inner call failed, and the node shows that no money moved."
    return None
