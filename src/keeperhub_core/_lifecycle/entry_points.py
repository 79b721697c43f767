"""One flow for each method of a client, from its first read of the journal to its result."""

import contextlib
import math
from collections.abc import Callable

from attrs import evolve

from .._limits.checks import LimitCheck
from .._limits.look_alikes import RowContext
from .._operations.base import Operation
from .._runtime.batches import Breaker
from .._runtime.commands import Flow, Phase
from .._runtime.context import CallContext
from .._runtime.deadline import GaveUp
from .._runtime.task_view import TaskView, reason_for
from .._task import events
from .._task.approvals import no_longer_a_repeat, public_request, rejection_of
from .._task.record import Record, new_record
from .._task.storage import ExtraReads, describe_scope
from .._values.approvals import ApprovalRequest
from .._values.errors import JournalTimeout, ResolutionRefused
from .._values.limits import Limits
from .._values.outcomes import Outcome, Simulation, Unknown
from .._values.reasons import NEEDS_FIX, Problem, Reason
from .._values.time import describe_time
from .._wire.request_errors import RequestError
from . import outcomes
from .approve import (
    hold_if_required,
    is_waiting,
    is_waiting_or_rejected,
    lift_hold_if_meant,
    missing_approval,
)
from .examine import Examiner
from .loop import run_task
from .outside import explain, find_outside_runs, unreadable
from .run_list import is_recent, last_look_in
from .simulate import dry_run, prepare, simulate
from .state import CallState, Mode
from .validate import check_no_conflict, load_for_attempt
from .verdicts import Paid, RetryBudget, Undecided, Unpaid
from .wallet_check import check_wallet, needs_wallet_check

_TOO_LATE = Problem(Reason.DEADLINE, "The deadline came before KeeperHub answered.")
_NO_SUCH_TASK = Problem(
    Reason.NOT_FOUND,
    "This journal has no such task, but another may have paid it. Check the task id, the "
    "journal, the namespace and the base URL.",
)


def pay(
    context: CallContext,
    operation: Operation,
    limits: tuple[Limits, ...],
    wait_for_approval: bool,
    allow_repeat: bool = False,
    row: RowContext | None = None,
    breaker: Breaker | None = None,
    asked_at: float = math.inf,
) -> Flow[Outcome]:
    """Carry out the operation, unless its task is already paid."""

    def flow() -> Flow[Outcome]:
        requested = _requested(operation, allow_repeat, row)
        task = TaskView(context, requested)
        yield context.notify("started", f"Asked to {operation.verb} {operation.value}.")
        with context.turns.keeping_place(operation.value.chain.id):
            _, attempt = yield from load_for_attempt(context, task, requested, limits, row)
        state = CallState(context, task, Mode.PAY, requested, limits, wait_for_approval, row)
        state.attempt, state.asked_at = attempt, asked_at
        looked_at = last_look_in(context, task.stored)
        if not task.stored.outside_runs and is_recent(context, looked_at):
            state.wallet_checked_at = looked_at
        yield from lift_hold_if_meant(state)
        return (yield from attend(state))

    context.task_id, context.breaker = operation.value.task_id, breaker or context.breaker
    return report_outcome(context, flow(), operation)


def _requested(operation: Operation, allow_repeat: bool, row: RowContext | None) -> Record:
    invoice = row.invoice if row else None
    return evolve(new_record(operation), allow_repeat=allow_repeat, invoice=invoice)


def attend(state: CallState) -> Flow[Outcome]:
    """Run a task, and note if the call leaves it unresolved, since it then holds its equals."""
    lost, task_id = state.context.client.lost_tasks, state.requested.task_id
    try:
        outcome = yield from run_task(state)
        if isinstance(outcome, Unknown) and state.record.attended_until:
            yield from state.task.commit(
                lambda record, _: events.reported_unknown(record), wait_until_deadline=False
            )
        return outcome
    finally:
        # A call that is cancelled, or whose journal has failed, can tell only its own client.
        if state.record.state != "unresolved":
            lost.discard(task_id)
        elif state.record.attended_until:
            lost.add(task_id)


def request_approval(
    context: CallContext, operation: Operation, limits: tuple[Limits, ...], allow_repeat: bool
) -> Flow[ApprovalRequest | None]:
    """Go as far as holding the operation, and return its request if it is waiting. Never send."""
    context.task_id, requested = operation.value.task_id, _requested(operation, allow_repeat, None)
    task = TaskView(context, requested)
    check, attempt = yield from load_for_attempt(context, task, requested, limits)
    check_no_conflict(task.record, requested, context.client.with_stored_limits(limits))
    state = CallState(context, task, Mode.PAY, requested, limits)
    state.attempt = attempt
    is_unchecked = not operation.spending.is_amount_known
    may_be_held = attempt.look_alike or is_unchecked or check.reasons_to_ask(task.stored)
    yield from lift_hold_if_meant(state)
    is_new = not is_waiting_or_rejected(task.record, requested, context.stamp())
    if is_new and (task.record.approval or may_be_held):
        with contextlib.suppress(GaveUp):
            while task.record.is_unpaid:
                if state.attempt.refusal or state.attempt.limit_violation:
                    break
                if needs_wallet_check(state):
                    if (yield from check_wallet(state)):
                        break
                    continue
                if state.attempt.dry_run or state.attempt.look_alike:
                    yield from hold_if_required(state)
                    break
                yield from simulate(state)
    return public_request(task.record) if is_waiting(state) else None


def preview(
    context: CallContext,
    operation: Operation,
    limits: tuple[Limits, ...],
    allow_repeat: bool,
    row: RowContext | None,
) -> Flow[Simulation]:
    """Check the limits and make a dry run, without sending."""
    context.task_id, requested = operation.value.task_id, _requested(operation, allow_repeat, row)
    task = TaskView(context, requested)
    check, attempt = yield from load_for_attempt(context, task, requested, limits, row)
    check_no_conflict(task.record, requested, context.client.with_stored_limits(limits))
    problem = attempt.limit_violation
    if attempt.look_alike and not problem:
        message = f"{attempt.look_alike.message} So this one would be held for a person."
        problem = Problem(Reason.DUPLICATE, message)
    if task.record.payment:
        when = describe_time(task.record.payment.at)
        message = f"The task is paid (recorded on {when}), so nothing would be sent."
        problem = Problem(Reason.ALREADY_PAID, message)
    elif task.record.state == "unresolved":
        message = "The task may be paid already, so it is not simulated; repeat it to find out."
        problem = Problem(Reason.UNRESOLVED, message)
    elif rejection := rejection_of(task.record, requested):
        problem = rejection
    if problem:
        return outcomes.simulation(operation, problem)
    context.phase = Phase.SIMULATE
    try:
        prepared = yield from prepare(context, operation, context.client.with_stored_limits(limits))
        if isinstance(prepared, Problem):
            return outcomes.simulation(operation, prepared)
        if prepared != operation:  # Its spending is now known: check the limits again.
            return (yield from preview(context, prepared, limits, allow_repeat, row))
        record = no_longer_a_repeat(task.record, requested, context.stamp())
        reasons = missing_approval(record, requested, check, task.stored, context.stamp())
        result = (yield from _preview_wallet_check(context, task, operation, check)) or (
            yield from dry_run(context, task, requested)
        )
        return evolve(outcomes.simulation(operation, result), approval_reasons=reasons)
    except GaveUp:
        return outcomes.simulation(operation, context.last_problem or _TOO_LATE)


def _preview_wallet_check(
    context: CallContext, task: TaskView, operation: Operation, check: LimitCheck
) -> Flow[Problem | None]:
    """Return how outside runs would stop the operation, without storing its task."""
    runs = yield from find_outside_runs(context, task, operation, check.budgets_since)
    if isinstance(runs, RequestError):
        is_outage = runs.problem.reason in {*NEEDS_FIX, Reason.UNREACHABLE}
        return runs.problem if is_outage else unreadable(task, runs)
    if runs:
        return explain(context, operation, runs).problem
    is_read = task.stored.outside_runs or context.client.wallet_view.read_since_look
    if is_read and (yield from task.refresh(check.reads)):
        return check.violation(task.stored)
    return None


def follow_task(context: CallContext, task_id: str, mode: Mode) -> Flow[Outcome]:
    """Learn the outcome of a stored task, for ``status`` and ``resume``."""
    return report_outcome(context, _follow_task(context, task_id, mode))


def follow_execution(context: CallContext, execution_id: str, mode: Mode) -> Flow[Outcome]:
    """Learn the outcome of an execution, or of its whole task if the journal knows it."""

    def flow() -> Flow[Outcome]:
        task = TaskView(context)
        yield from task.load(ExtraReads(execution_ids=(execution_id,)))
        task_id = task.stored.owners.get(execution_id)
        # Reporting only a failed execution would invite a retry of a task that a later one paid.
        if scope := task.stored.owner_scopes.get(execution_id):
            message = (
                f"The execution belongs to task {task_id!r} under {describe_scope(scope)}. Ask "
                "again with that base URL and namespace."
            )
            problem = Problem(Reason.NOT_FOUND, message, execution_id=execution_id)
            return outcomes.unknown(None, None, Undecided(problem, "review"))
        if task_id:
            return (yield from _follow_task(context, task_id, mode))
        yield context.notify("started", "Asked what became of the execution.", execution_id)
        return (yield from _follow_unowned_execution(context, execution_id, mode))

    return report_outcome(context, flow())


def resolve(
    context: CallContext, task_id: str, decide: Callable[[CallState], Flow[None]]
) -> Flow[Outcome]:
    """Record a person's decision, and return the task's outcome after it."""
    context.task_id, task = task_id, TaskView(context)
    if not (yield from task.load()):
        raise ResolutionRefused(f"This journal has no task {task_id!r}.")
    deciding = CallState(context, task, Mode.READ_ONCE)
    try:
        yield from decide(deciding)
    except GaveUp:
        raise ResolutionRefused(f"Task {task_id!r} could not be checked in time.") from None
    reporting = CallState(context, task, Mode.READ_ONCE)
    reporting.rechecked_at = deciding.rechecked_at
    return (yield from report_outcome(context, run_task(reporting)))


def _follow_task(context: CallContext, task_id: str, mode: Mode) -> Flow[Outcome]:
    context.task_id, task = task_id, TaskView(context)
    yield context.notify("started", "Asked what became of the task.")
    if (yield from task.load()):
        state = CallState(context, task, mode)
        return (yield from attend(state) if state.may_send else run_task(state))
    # This is not Failed, since a mistyped id or the wrong journal would then invite a new payment.
    return outcomes.unknown(task_id, None, Undecided(_NO_SUCH_TASK, "review"))


def _follow_unowned_execution(context: CallContext, execution_id: str, mode: Mode) -> Flow[Outcome]:
    context.phase = Phase.VERIFY
    examiner, retries = Examiner(context), RetryBudget(context, waits=mode >= Mode.WAIT)
    undecided = Undecided(_TOO_LATE, "wait")
    try:
        while True:
            yield context.notify("verifying", "Reading the execution's status.", execution_id)
            verdict = yield from examiner.examine(execution_id, None)
            if isinstance(verdict, Paid):
                return outcomes.succeeded(None, verdict.payment, paid_earlier=True)
            if isinstance(verdict, Unpaid):
                return outcomes.failed(None, verdict.problem, verdict.snapshot)
            undecided = verdict
            if not (yield from retries.wait_before_retry(undecided)):
                break
    except GaveUp:
        pass
    return evolve(outcomes.unknown(None, None, undecided), execution_id=execution_id)


def report_outcome(
    context: CallContext, flow: Flow[Outcome], operation: Operation | None = None
) -> Flow[Outcome]:
    """Run a flow, release the call's turns, and report the outcome as the call's last step."""
    try:
        outcome = yield from flow
    except JournalTimeout as error:
        problem = Problem(reason_for(error), f"This call sent nothing. {error}")
        outcome = outcomes.unknown(context.task_id, operation, Undecided(problem, "retry"))
    yield from context.turns.finish()
    context.phase = Phase.DONE
    yield context.notify("finished", outcome.message, outcome.execution_id, outcome)
    return outcome
