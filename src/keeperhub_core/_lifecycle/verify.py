"""Reading an execution's fate from KeeperHub and, where there is one, from a node."""

from attrs import evolve

from .._runtime.commands import Flow
from .._runtime.context import CallContext
from .._runtime.pacing import Priority
from .._task.record import Execution, ExecutionSnapshot, Payment, Record
from .._values.policy import Verification
from .._values.reasons import Problem, Reason
from .._values.time import DAY, HOUR, least_age
from .._wire.request_errors import RequestError
from .._wire.status import Report, read_status, status_path
from .node_verifier import Finding, Found, NodeVerifier
from .verdicts import (
    ENDED,
    REVERTED_MESSAGE,
    Outlook,
    Paid,
    Undecided,
    Unpaid,
    Verdict,
    doubt_of,
    judge,
)

HANDLER_LIFE = HOUR
"""A send can take over 10 minutes. One that has shown no hash for this long has crashed."""
MEMPOOL_LIFE = DAY
"""How long KeeperHub's own reconciler waits before it gives a transaction up."""


def fetch_report(call: CallContext, execution_id: str) -> Flow[Report | RequestError]:
    answer = yield from call.request(status_path(execution_id), Priority.SETTLE)
    return read_status(answer, execution_id)


class Verifier:
    def __init__(self, call: CallContext) -> None:
        self._call = call
        self._witnesses: dict[int, NodeVerifier] = {}

    def examine(self, execution_id: str, record: Record | None) -> Flow[Verdict]:
        known = record.execution(execution_id) if record else None
        report = yield from fetch_report(self._call, execution_id)
        if isinstance(report, RequestError):
            doubt = doubt_of(report, "wait")
            if not known:
                return doubt
            # The node may still settle the hash that we hold.
            word = evolve(doubt, seen=known.seen)
            return (yield from self.check(word, Report(known.seen), record))
        if known and not report.seen.hash:  # "Never broadcast" cannot undo a hash.
            report = evolve(report, seen=evolve(report.seen, hash=known.seen.hash))
        return (yield from self.check(judge(report), report, record))

    def check(self, word: Verdict, report: Report, record: Record | None) -> Flow[Verdict]:
        """Hold KeeperHub's word up to the node, and a doubt up to the execution's age."""
        known = record.execution(report.seen.id) if record else None
        verdict, found = yield from self._ask_node(word, report, record, known)
        if not isinstance(verdict, Undecided):
            return verdict
        refuted = found in (Found.MISSING, Found.NO_PAYMENT, Found.REVERTED)
        if found is Found.PAID or (isinstance(word, Paid) and not refuted):
            return evolve(verdict, shown_paid=True)

        now = self._call.stamp()
        age = least_age(known.at, now) if known else 0
        if report.created_at and now.server:
            age = max(age, now.server - report.created_at)
        if found is Found.SHALLOW or age < (MEMPOOL_LIFE if report.seen.hash else HANDLER_LIFE):
            return verdict
        if verdict.outlook is Outlook.PENDING:  # KeeperHub never settles a crashed run.
            verdict = evolve(verdict, next_step="resolve", outlook=Outlook.FINAL)
        return evolve(verdict, may_yet_pay=False)

    def _ask_node(
        self, word: Verdict, report: Report, record: Record | None, known: Execution | None
    ) -> Flow[tuple[Verdict, Found]]:
        seen, settings = report.seen, self._call.client.verification
        if not seen.hash:
            return word, Found.SILENT
        disputed = bool(known and known.disputed)
        chain_id = record.transfer.chain.id if record else report.chain_id
        if chain_id is None or chain_id not in settings.chain_ids:
            if disputed or settings.require_chain:
                doubt = _unconfirmed(word, seen, "No node is set for this chain.", disputed)
                word = evolve(doubt, outlook=Outlook.FINAL)
            return word, Found.SILENT

        witness = self._witnesses.setdefault(chain_id, NodeVerifier(self._call, chain_id))
        blocks = {seen.hash: None} | {each.hash: each.block_number for each in seen.receipts}
        findings = []
        for hash, block in blocks.items():
            findings.append((yield from witness.inspect(hash, block, record, report.sponsored)))
        finding = min(findings, key=lambda each: each.found)
        receipts = [each for each in seen.receipts if each.source != "chain"]
        receipts += [each.receipt for each in findings if each.receipt]
        seen = evolve(seen, receipts=tuple(receipts))

        if finding.found is not Found.SILENT:
            return _weigh(word, seen, finding, settings), finding.found
        # A node that falls silent must not turn "too few confirmations" into a verdict, and a
        # revert that could still be reorganised away must not invite a second payment.
        needs_node = disputed or settings.require_chain or witness.has_spoken
        if needs_node or (isinstance(word, Unpaid) and settings.confirmations > 1):
            word = _unconfirmed(word, seen, finding.words, disputed)
        elif isinstance(word, Paid):
            word = Paid(evolve(word.payment, remark=f"The chain was not heard. {finding.words}"))
        return word, Found.SILENT


def _said(word: Verdict) -> str:
    if isinstance(word, Undecided):
        return word.problem.message
    return f"KeeperHub says it {'succeeded' if isinstance(word, Paid) else 'reverted'}."


def _unconfirmed(word: Verdict, seen: ExecutionSnapshot, why: str, disputed: bool) -> Undecided:
    message = f"{_said(word)} {why}"
    if disputed:
        problem = Problem(Reason.SOURCES_DISAGREE, f"{message} A node disagreed earlier.")
    else:
        problem = Problem(Reason.NODE_UNAVAILABLE, message)
    return Undecided(problem, "review", Outlook.GLITCH, seen=seen)


def _weigh(
    word: Verdict, seen: ExecutionSnapshot, finding: Finding, settings: Verification
) -> Verdict:
    """Both sources have spoken. Either settles it alone, unless the other contradicts it."""
    found, message = finding.found, f"{_said(word)} {finding.words}".strip()
    decided = not isinstance(word, Undecided)

    if found in (Found.UNSEEN, Found.SHALLOW) or (found is Found.MISSING and not decided):
        wait = word.wait if isinstance(word, Undecided) else None
        return Undecided(Problem(Reason.PENDING, message), "wait", Outlook.PENDING, wait, seen)
    if found is Found.MISSING:
        problem = Problem(Reason.SOURCES_DISAGREE, message)
        return Undecided(problem, "wait", Outlook.PENDING, seen=seen, disputed=True)

    if found is Found.PAID and not isinstance(word, Unpaid):
        assert finding.receipt
        seen = evolve(seen, hash=finding.receipt.hash)
        return Paid(Payment("chain", seen, finding.received, finding.words), corroborated=True)
    # A handler that is still at work may yet send another transaction.
    if found is Found.REVERTED and not isinstance(word, Paid) and seen.status in ENDED:
        problem = Problem(Reason.REVERTED, REVERTED_MESSAGE, None, None, "chain", seen.id)
        return Unpaid(seen, problem, corroborated=True)

    # KeeperHub sees inside Safe and relayed transactions, where the node shows only the outside.
    if isinstance(word, Paid) and found is Found.OPAQUE and not settings.require_chain:
        return Paid(Payment("keeperhub", seen, remark=finding.words), corroborated=True)
    inner_failure = any(receipt.status == "safe_inner_failure" for receipt in seen.receipts)
    if isinstance(word, Unpaid) and inner_failure and found in (Found.OPAQUE, Found.NO_PAYMENT):
        return Unpaid(seen, word.problem, corroborated=True)

    if isinstance(word, Undecided) and word.outlook != Outlook.FINAL and found != Found.NO_PAYMENT:
        return evolve(word, problem=evolve(word.problem, message=message), seen=seen)

    disagree = decided and not (isinstance(word, Paid) and found is Found.OPAQUE)
    if found is Found.PAID:
        message += " The node shows the payment."
    problem = Problem(Reason.SOURCES_DISAGREE if disagree else Reason.UNPROVEN, message)
    disputed = disagree or found is Found.NO_PAYMENT
    return Undecided(
        problem,
        "resolve",
        seen=seen,
        disputed=disputed,
        may_yet_pay=False,
        shown_paid=finding.other_payer,
    )
