"""A person's decision about a task that evidence has not settled."""

from typing import NoReturn

from attrs import evolve

from .._runtime.commands import Flow
from .._runtime.context import CallContext
from .._runtime.journal import Stored
from .._runtime.task_view import Decision, TaskView
from .._task import record as facts
from .._task.record import Execution, Payment, Record
from .._values.errors import ResolutionRefused
from .._values.reasons import Problem, Reason
from .._values.time import least_age
from .._wire.lookups import USER_PATH, read_wallet
from .._wire.request_errors import RequestError
from .matching import against_attaching, against_unpaid, mismatch
from .protection import LOCK, list_candidates, sync_server_clock
from .transitions import Lifecycle, Mode, note_verdict
from .verdicts import Paid, Undecided, Unpaid, judge
from .verify import MEMPOOL_LIFE, Verifier, fetch_report

# The doubts that remain after KeeperHub has answered about an execution.
_READ = (Reason.UNPROVEN, Reason.PENDING, Reason.NOT_FOUND, Reason.SOURCES_DISAGREE)
_WAIT = "That is so for a day after it began, or for an hour if it shows no hash."


def _refuse(record: Record, why: str) -> NoReturn:
    raise ResolutionRefused(f"Task {record.transfer.task_id!r} was left as it is: {why}")


def _commit(book: TaskView, decision: Decision, execution_ids: tuple[str, ...] = ()) -> Flow[None]:
    if not (yield from book.decide(decision, execution_ids=execution_ids)):
        assert book.error
        raise book.error


def _check_wallet(call: CallContext, book: TaskView) -> Flow[None]:
    if not (yield from Lifecycle(call, book, book.record, Mode.READ_ONCE, ()).is_ours()):
        _refuse(book.record, "it was begun under another API key, whose wallet cannot be matched.")


def declare_paid(call: CallContext, book: TaskView, note: str) -> Flow[None]:
    """Any API key may: it cannot pay twice, and the old wallet's keys may be gone."""
    now = call.stamp()

    def decision(record: Record, _: Stored) -> Record:
        if record.payment:
            return record
        seen = record.unsettled[-1].seen if record.unsettled else None
        record = facts.noted(record, now, "resolved", f"Declared paid: {note}")
        record = facts.task_paid(record, Payment("person", seen), True, now)
        return facts.key_confirmed(record, record.wallet, call.client.key_fingerprint)

    yield from _commit(book, decision)


def attach(call: CallContext, book: TaskView, execution_id: str, note: str) -> Flow[None]:
    """Say which execution a lost send became. Its own evidence then decides."""
    yield from _check_wallet(call, book)
    report = yield from fetch_report(call, execution_id)
    if isinstance(report, RequestError):
        _refuse(book.record, report.problem.message)
    # Before it is stored, since no other task can have it afterwards.
    checked = book.record
    verdict = yield from Verifier(call).check(judge(report), report, checked)
    has_node = checked.transfer.chain.id in call.client.verification.chain_ids
    objection, now = against_attaching(report, verdict, checked, has_node), call.stamp()
    # Any key may declare a task paid, so a key that the record knows proves no wallet.
    proven = False
    if checked.payment and isinstance(verdict, Paid):
        proven = checked.wallet in (None, read_wallet((yield from call.request(USER_PATH))))
    # If it failed, so did the sends that it stands for. It can stand only for those that are no
    # longer on their way, and only if no other run can be theirs.
    lost = {s.id for s in book.record.sends if not s.execution_id and least_age(s.at, now) >= LOCK}
    found = yield from list_candidates(call, book)
    if isinstance(found, RequestError) or [each.execution_id for each in found] != [execution_id]:
        lost = set()

    def decision(record: Record, stored: Stored) -> Record:
        if objection or record.key != checked.key or execution_id in stored.owners:
            return record
        if payment := record.payment:
            # Only a person's bare word names no execution. Left free, that one could be taken
            # for an equal task's.
            if payment.seen or not proven:
                return record
            record = evolve(record, payment=evolve(payment, seen=report.seen))
        sends = tuple(
            evolve(send, execution_id=send.execution_id or execution_id)
            if send.id in lost
            else send
            for send in record.sends
        )
        executions = (*record.executions, Execution(report.seen, now))
        record = evolve(record, sends=sends, executions=executions)
        # A task with no wallet to check goes by the key that could read its execution.
        record = facts.key_confirmed(record, None, call.client.key_fingerprint)
        return facts.noted(record, now, "resolved", f"Attached: {note}", execution_id)

    yield from _commit(book, decision, (execution_id,))
    record, owner = book.record, book.stored.owners.get(execution_id)
    if record.execution(execution_id):
        return
    if owner:
        _refuse(record, f"execution {execution_id} belongs to task {owner!r}.")
    if objection:
        _refuse(record, f"execution {execution_id} {objection}.")
    _refuse(record, "it is already paid." if record.payment else "it changed meanwhile.")


def _check_executions(call: CallContext, book: TaskView) -> Flow[None]:
    for execution in () if book.record.payment else book.record.unsettled:
        verdict = yield from Verifier(call).examine(execution.seen.id, book.record)
        yield from note_verdict(call, book, verdict)
        if book.record.payment:
            return
        if isinstance(verdict, Undecided):
            if verdict.shown_paid:
                _refuse(book.record, f"its execution shows as paid. {verdict.problem.message}")
            if verdict.problem.reason not in _READ:
                _refuse(book.record, f"its execution cannot be checked. {verdict.problem.message}")
            if verdict.may_yet_pay:
                _refuse(book.record, f"its transaction may still be mined. {_WAIT}")


def _check_candidates(call: CallContext, book: TaskView, youngest: float) -> Flow[None]:
    record, found = book.record, (yield from list_candidates(call, book))
    if isinstance(found, RequestError):
        # A service that never shows its runs must not hold a task for ever.
        if found.retryable or youngest < MEMPOOL_LIFE:
            _refuse(record, f"its runs cannot be checked. {found.problem.message}")
        return
    for candidate in found:
        name = f"execution {candidate.execution_id}"
        report = yield from fetch_report(call, candidate.execution_id)
        if isinstance(report, RequestError):
            _refuse(record, f"{name} cannot be checked. {report.problem.message}")
        if mismatch(report, record):
            continue
        verdict = yield from Verifier(call).check(judge(report), report, record)
        if isinstance(verdict, Unpaid):
            continue
        if isinstance(verdict, Paid) or verdict.shown_paid:
            if objection := against_unpaid(report, verdict, record):
                _refuse(record, f"{name} {objection}.")
        elif verdict.may_yet_pay:
            _refuse(record, f"{name} may be its own, and may still be mined. {_WAIT}")


def declare_unpaid(call: CallContext, book: TaskView, note: str) -> Flow[None]:
    """This frees the task to be paid again, so everything that can still be checked is."""
    yield from _check_wallet(call, book)
    if setback := (yield from sync_server_clock(call)):
        _refuse(book.record, setback.problem.message)
    yield from _check_executions(call, book)

    checked, now = book.record, call.stamp()
    if checked.payment:
        _refuse(checked, "it is paid.")
    youngest = min((least_age(send.at, now) for send in checked.sends), default=LOCK)
    if youngest < LOCK:
        _refuse(checked, "a send is under 10 minutes old, and may still pay; try again later.")
    if any(not send.execution_id for send in checked.sends):
        yield from _check_candidates(call, book, youngest)

    problem = Problem(Reason.DECLARED_UNPAID, "A person declared it unpaid.", vouched_by="person")

    def decision(record: Record, _: Stored) -> Record:
        if record.payment or (record.sends, record.unsettled) != (checked.sends, checked.unsettled):
            return record
        executions = tuple(
            evolve(each, failure=each.failure or evolve(problem, execution_id=each.seen.id))
            for each in record.executions
        )
        disowned = (*record.disowned, *(each.seen.id for each in record.unsettled))
        record = evolve(record, sends=(), executions=executions, disowned=disowned, failure=problem)
        return facts.noted(record, now, "resolved", f"Declared unpaid: {note}")

    yield from _commit(book, decision)
    if book.record.state != "failed":
        _refuse(book.record, "it changed meanwhile; look at it again.")
