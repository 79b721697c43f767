"""A person's decision about a task that evidence has not settled."""

from decimal import Decimal
from typing import NoReturn

from attrs import evolve

from .. import _record as facts
from .._amounts import parse_amount
from .._commands import Flow, Stored
from .._errors import InvalidTransfer, ResolutionRefused
from .._reasons import Problem, Reason
from .._record import Execution, Payment, Record
from .._time import DAY, Stamp, least_age
from .._wire.setbacks import Setback
from .._wire.status import Report
from .call import Call
from .notebook import Decision, Notebook
from .protection import LOCK, hear_server, list_candidates
from .transitions import note_verdict
from .verdicts import Doubt, Paid
from .verify import Verifier, fetch_report


def _refuse(record: Record, why: str) -> NoReturn:
    raise ResolutionRefused(f"Task {record.transfer.task_id!r} was left as it is: {why}")


def _commit(book: Notebook, decision: Decision, execution_ids: tuple[str, ...] = ()) -> Flow[None]:
    if not (yield from book.decide(decision, execution_ids=execution_ids)):
        assert book.error
        raise book.error


def declare_paid(call: Call, book: Notebook, note: str) -> Flow[None]:
    now = call.stamp()

    def decision(record: Record, _: Stored) -> Record:
        if record.payment:
            return record
        seen = record.unsettled[-1].seen if record.unsettled else None
        record = facts.noted(record, now, "resolved", f"Declared paid: {note}")
        record = facts.task_paid(record, Payment("person", seen), True, now)
        return facts.key_confirmed(record, record.wallet, call.shared.fingerprint)

    yield from _commit(book, decision)


def _amount(text: str) -> Decimal | None:
    try:
        return parse_amount(text)
    except InvalidTransfer:
        return None


def _mismatch(report: Report, record: Record) -> str | None:
    transfer = record.transfer
    if report.kind not in (None, record.kind):
        return f"is not a {record.kind}"
    if report.chain_id not in (None, transfer.chain.id):
        return f"ran on chain {report.chain_id}, not {transfer.chain.id}"
    if report.recipient not in (None, transfer.recipient):
        return f"paid {report.recipient}, not {transfer.recipient}"
    if report.amount and _amount(report.amount) not in (None, transfer.amount):
        return "paid another amount"
    return None


def attach(call: Call, book: Notebook, execution_id: str, note: str) -> Flow[None]:
    """Say which execution a lost send became. Its own evidence then decides."""
    report = yield from fetch_report(call, execution_id)
    if isinstance(report, Setback):
        _refuse(book.record, report.problem.message)
    now, key = call.stamp(), book.record.key

    def decision(record: Record, stored: Stored) -> Record:
        taken = record.payment or record.key != key or execution_id in stored.owners
        if taken or _mismatch(report, record):
            return record
        # If this execution failed, so did the sends that it stands for. As with "unpaid", a
        # person's word cannot cover one that may still be on its way.
        sends = tuple(
            evolve(send, execution_id=execution_id)
            if not send.execution_id and least_age(send.at, now) >= LOCK
            else send
            for send in record.sends
        )
        executions = (*record.executions, Execution(report.seen, now))
        record = evolve(record, sends=sends, executions=executions)
        record = facts.key_confirmed(record, record.wallet, call.shared.fingerprint)
        return facts.noted(record, now, "resolved", f"Attached: {note}", execution_id)

    yield from _commit(book, decision, (execution_id,))
    record, owner = book.record, book.stored.owners.get(execution_id)
    if record.execution(execution_id):
        return
    if owner:
        _refuse(record, f"execution {execution_id} belongs to task {owner!r}.")
    if mismatch := _mismatch(report, record):
        _refuse(record, f"execution {execution_id} {mismatch}.")
    _refuse(record, "it is already paid." if record.payment else "it changed meanwhile.")


def _may_be_mined(doubt: Doubt, execution: Execution, now: Stamp) -> bool:
    seen = doubt.seen or execution.seen
    if doubt.mined:
        return False
    if not seen.hash:
        return least_age(execution.at, now) < LOCK
    # KeeperHub's own reconciler waits a day before it gives a transaction up.
    return seen.status not in ("failed", "completed") or least_age(execution.at, now) < DAY


def declare_unpaid(call: Call, book: Notebook, note: str) -> Flow[None]:
    """This frees the task to be paid again, so everything that can still be checked is."""
    if setback := (yield from hear_server(call)):
        _refuse(book.record, setback.problem.message)
    for execution in () if book.record.payment else book.record.unsettled:
        verdict = yield from Verifier(call).examine(execution.seen.id, book.record)
        yield from note_verdict(call, book, verdict)
        if isinstance(verdict, Paid):
            break
        if isinstance(verdict, Doubt):
            if not verdict.mined and verdict.problem.reason not in _READ:
                _refuse(book.record, f"its execution cannot be checked. {verdict.problem.message}")
            if _may_be_mined(verdict, execution, call.stamp()):
                _refuse(book.record, "its transaction may still be mined; reconcile it later.")

    checked, now = book.record, call.stamp()
    if checked.payment:
        _refuse(checked, "it is paid.")
    if any(least_age(send.at, now) < LOCK for send in checked.sends):
        _refuse(checked, "a send is under 10 minutes old, and may still pay; try again later.")
    if any(not send.execution_id for send in checked.sends):
        found = yield from list_candidates(call, book)
        if isinstance(found, Setback) and found.passing:
            _refuse(checked, f"its runs cannot be checked. {found.problem.message}")
        for candidate in () if isinstance(found, Setback) else found:
            if candidate.transaction_hash and candidate.status in ("pending", "running"):
                _refuse(
                    checked,
                    f"execution {candidate.execution_id} may be its own, and may still be mined.",
                )

    problem = Problem(Reason.DECLARED_UNPAID, "A person declared it unpaid.", vouched_by="person")

    def decision(record: Record, _: Stored) -> Record:
        if (record.payment, record.sends, record.unsettled) != (
            None,
            checked.sends,
            checked.unsettled,
        ):
            return record
        executions = tuple(
            evolve(each, failure=each.failure or evolve(problem, execution_id=each.seen.id))
            for each in record.executions
        )
        record = evolve(record, sends=(), executions=executions, failure=problem)
        return facts.noted(record, now, "resolved", f"Declared unpaid: {note}")

    yield from _commit(book, decision)
    if book.record.state != "failed":
        _refuse(book.record, "it changed meanwhile; look at it again.")


# The doubts that remain after KeeperHub has answered about an execution.
_READ = (Reason.UNPROVEN, Reason.PENDING, Reason.NOT_FOUND, Reason.SOURCES_DISAGREE)
