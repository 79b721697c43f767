"""What a client can be asked to do, each from its first look at the journal to its answer."""

from __future__ import annotations

from collections.abc import Callable

from attrs import evolve

from .._runtime.commands import Flow, Phase
from .._runtime.context import CallContext, OutOfTime
from .._runtime.task_view import TaskView
from .._task.record import new_record
from .._values.errors import JournalTimeout, ResolutionRefused
from .._values.limits import Limits, breach, spending_since
from .._values.outcomes import Outcome, Simulation
from .._values.reasons import Problem, Reason
from .._values.transfer import Transfer
from . import gate, verdicts
from .transitions import Lifecycle, Mode, RetryBudget, check_same_work
from .verdicts import Paid, Undecided, Unpaid
from .verify import Verifier

_TOO_LATE = Problem(Reason.DEADLINE, "The deadline came before KeeperHub answered.")


def _reported(
    call: CallContext, flow: Flow[Outcome], transfer: Transfer | None = None
) -> Flow[Outcome]:
    try:
        outcome = yield from flow
    except JournalTimeout as error:
        problem = Problem(Reason.JOURNAL_UNAVAILABLE, f"This call sent nothing. {error}")
        outcome = verdicts.unknown(call.task_id, transfer, Undecided(problem, "retry"))
    call.close()
    call.phase = Phase.DONE
    yield call.notify("finished", outcome.message, outcome.execution_id, outcome)
    return outcome


def pay(call: CallContext, transfer: Transfer, limits: tuple[Limits, ...]) -> Flow[Outcome]:
    def flow() -> Flow[Outcome]:
        book, work = TaskView(call), new_record(transfer)
        book.record = work
        yield call.notify("started", f"Asked to pay {transfer}.")
        yield from book.open(spending_since(limits, call.now.wall))
        return (yield from Lifecycle(call, book, work, Mode.PAY, limits).run())

    call.task_id = transfer.task_id
    return _reported(call, flow(), transfer)


def _follow(call: CallContext, task_id: str, reach: Mode) -> Flow[Outcome]:
    call.task_id, book = task_id, TaskView(call)
    yield call.notify("started", "Asked what became of the task.")
    if (yield from book.open()):
        return (yield from Lifecycle(call, book, book.record, reach, ()).run())
    # Not Failed: a mistyped id or another journal would then read as leave to pay again.
    message = (
        "This journal has no such task, but another may have paid it. Check the task id, the "
        "journal, the namespace and the base URL."
    )
    return verdicts.unknown(task_id, None, Undecided(Problem(Reason.NOT_FOUND, message), "review"))


def follow_task(call: CallContext, task_id: str, reach: Mode) -> Flow[Outcome]:
    return _reported(call, _follow(call, task_id, reach))


def follow_execution(call: CallContext, execution_id: str, reach: Mode) -> Flow[Outcome]:
    def flow() -> Flow[Outcome]:
        book = TaskView(call)
        yield from book.open(execution_ids=(execution_id,))
        # One failed execution must not read as an unpaid task, if a later one paid.
        if task_id := book.stored.owners.get(execution_id):
            return (yield from _follow(call, task_id, reach))
        yield call.notify("started", "Asked what became of the execution.", execution_id)
        return (yield from _stranger(call, execution_id, reach))

    return _reported(call, flow())


def _stranger(call: CallContext, execution_id: str, reach: Mode) -> Flow[Outcome]:
    call.phase = Phase.VERIFY
    verifier, patience = Verifier(call), RetryBudget(waits=reach > Mode.READ_ONCE)
    doubt = Undecided(_TOO_LATE, "wait")
    try:
        while True:
            yield call.notify("verifying", "Reading the execution's status.", execution_id)
            verdict = yield from verifier.examine(execution_id, None)
            if isinstance(verdict, Paid):
                return verdicts.succeeded(None, verdict.payment, earlier=True)
            if isinstance(verdict, Unpaid):
                return verdicts.failed(None, verdict.problem, verdict.seen)
            doubt = verdict
            if not patience.goes_on(doubt):
                break
            yield from call.back_off(doubt.wait)
    except OutOfTime:
        pass
    return evolve(verdicts.unknown(None, None, doubt), execution_id=execution_id)


def preview(call: CallContext, transfer: Transfer, limits: tuple[Limits, ...]) -> Flow[Simulation]:
    call.task_id = transfer.task_id
    book, work = TaskView(call), new_record(transfer)
    book.record = work
    yield from book.open(spending_since(limits, call.now.wall))
    check_same_work(book.record, work)
    problem = breach(limits, transfer, book.stored.spending, call.now.wall)
    if book.record.payment:
        problem = Problem(Reason.ALREADY_PAID, "The task is paid, so nothing would be sent.")
    elif book.record.state == "unresolved":
        message = "The task may be paid already, so it is not simulated; repeat the transfer."
        problem = Problem(Reason.UNRESOLVED, message)
    if problem:
        return gate.preview_of(transfer, problem)
    call.phase = Phase.SIMULATE
    try:
        return gate.preview_of(transfer, (yield from gate.simulate(call, book, work)))
    except OutOfTime:
        return gate.preview_of(transfer, call.last_problem or _TOO_LATE)


def resolve(
    call: CallContext, task_id: str, decide: Callable[[CallContext, TaskView], Flow[None]]
) -> Flow[Outcome]:
    call.task_id, book = task_id, TaskView(call)
    if not (yield from book.open()):
        raise ResolutionRefused(f"This journal has no task {task_id!r}.")
    try:
        yield from decide(call, book)
    except OutOfTime:
        raise ResolutionRefused(f"Task {task_id!r} could not be checked in time.") from None
    return (
        yield from _reported(call, Lifecycle(call, book, book.record, Mode.READ_ONCE, ()).run())
    )
