"""The loop that takes a task through its phases until there is an outcome.

A call does not remember which phase it is in. Each time round the loop, it looks at the task's
record, which other callers may have changed, and the record decides what comes next:

    The record holds            What happens next
    ------------------------    ---------------------------------------------------------
    a payment                   The call returns ``Succeeded``.
    an unsettled execution      verify: read its status, and send nothing.
    a failure without proof     recheck: read the executions concerned again.
    an open send                recover: repeat it if that is safe, without a new dry run.
    outside runs                check the wallet: see whether they may still have paid it.
    none of these               check the wallet, simulate and execute, or return ``Failed``
                                if this call's attempt is over. A submitted task is ``Unknown``
                                instead, since a worker may still pay it.

So a call that follows a crash, or one that races with another process, needs no special code.

Each phase does one piece of work and updates the record. It returns None to go round the loop
again at once, or an ``Undecided`` that explains why it made no progress. The loop then waits and
tries again, or returns ``Unknown``. Before it asks for a person, ``settle.py`` looks for other
evidence.

A call that has given up, as it does at its deadline, goes round the same loop. It can make no more
requests, so it returns ``Unknown`` wherever it would have run a phase on an unresolved task.
"""

from collections.abc import Callable
from typing import TypeAlias

from .._runtime.commands import Flow
from .._runtime.deadline import GaveUp
from .._runtime.task_view import reason_for
from .._task.record import Record
from .._task.submissions import QUEUED
from .._values.outcomes import Outcome
from .._values.reasons import Problem, Reason
from . import outcomes
from .approve import approve, hold_if_required, is_waiting_or_rejected, wait_for_decision
from .execute import execute
from .recheck import NOT_RECHECKED, has_unchecked_failure, needs_recheck, recheck
from .recover import recover
from .send import SEND_UNANSWERED
from .settle import settle
from .simulate import dry_run_time_left, simulate
from .state import CallState, Mode
from .validate import (
    WALLET_UNCONFIRMED,
    check_same_operation,
    confirm_wallet,
    is_wallet_confirmed,
)
from .verdicts import Undecided
from .verify import verify
from .wallet_check import check_wallet, needs_wallet_check, why_unchecked

Action: TypeAlias = Callable[[CallState], Flow[Outcome | Undecided | None]]
"""One piece of work, such as a phase."""

_TOO_LATE = Problem(Reason.DEADLINE, "The deadline came before the send.")


def run_task(state: CallState) -> Flow[Outcome]:
    """Go round the loop until the call has an outcome."""
    while callable(action := _choose_action(state)):
        # While an open send may hold the wallet's nonce, the client's other sends wait behind it.
        may_hold_nonce = state.record.sends and not state.record.unsettled
        if not (action is execute or may_hold_nonce):
            state.context.turns.release_send_turn()
        try:
            result = yield from action(state)
            if isinstance(result, Undecided) and result.next_step == "resolve":
                result = yield from settle(state, result)
            if isinstance(result, Undecided):
                if not (yield from wait_and_refresh(state, result)):
                    return _unknown(state, result)
            elif result is not None:
                return result
        except GaveUp:
            yield from _give_up(state)
    return action


def _choose_action(state: CallState) -> Action | Outcome:
    """Return what to do next, or the outcome if there is nothing more to do."""
    record, gave_up = state.record, state.gave_up
    check_same_operation(state)
    if not is_wallet_confirmed(state):
        return _unknown(state, WALLET_UNCONFIRMED) if gave_up else confirm_wallet
    if record.payment:
        return outcomes.succeeded(
            record.operation, record.payment, paid_earlier=not state.may_have_paid
        )

    state.failure = state.failure or state.failure_since_start(record)
    if record.unsettled:
        return _unknown(state, _why_unresolved(state)) if gave_up else verify
    if needs_recheck(state) and not gave_up:
        return recheck
    if record.sends:
        return _unknown(state, _why_unresolved(state)) if gave_up else recover
    if gave_up and has_unchecked_failure(state):
        return _unknown(state, state.last_undecided or NOT_RECHECKED)
    if gave_up and (unchecked := why_unchecked(state)):
        return _unknown(state, unchecked)
    if needs_wallet_check(state):
        return check_wallet

    # From here on, nothing is paid and nothing is open.
    if not state.may_begin_attempt:
        return _fail
    if is_waiting_or_rejected(record, state.requested, state.context.stamp()):
        return wait_for_decision
    if state.attempt.limit_violation:
        return _refuse_over_limit
    if state.attempt.look_alike:
        return hold_if_required  # A dry run could fail only because the other took the funds.
    if dry_run_time_left(state) <= 0:
        return simulate
    if not state.attempt.approved:
        return approve
    return execute


def wait_and_refresh(state: CallState, undecided: Undecided) -> Flow[bool]:
    """If another try can help, wait, read the record again and return True."""
    state.last_undecided = undecided
    if undecided.problem is not state.context.last_problem:
        yield state.context.notify("unsettled", undecided.problem.message)
    if not (yield from state.retries.wait_before_retry(undecided)):
        return False
    yield from state.task.refresh()
    return True


def _refuse_over_limit(state: CallState) -> Flow[None]:
    assert state.attempt.limit_violation
    return state.refuse_attempt(state.attempt.limit_violation)


def _fail(state: CallState) -> Flow[Outcome | None]:
    """Return ``Failed``, but only on a fresh read of the journal that shows nothing open.

    If the last read is stale, this makes a new one and returns None, because another caller may
    have sent the task in the meantime.
    """
    task, record = state.task, state.record
    refusal = state.attempt.refusal if state.mode is Mode.PAY else None
    problem = state.failure or refusal or record.failure
    assert problem
    if record.submission:
        return _unknown(state, _still_queued(record, problem))
    if task.is_current:
        execution = record.execution(problem.execution_id)
        operation = (state.requested if state.mode is Mode.PAY else record).operation
        return outcomes.failed(operation, problem, execution.snapshot if execution else None)
    if (yield from task.flush()):
        return None
    message = (
        f"{problem.message} But the journal, which must confirm that no other send is "
        f"open, cannot be used: {task.error}"
    )
    return _unknown(state, Undecided(Problem(reason_for(task.error), message), "retry"))


def _still_queued(record: Record, problem: Problem) -> Undecided:
    if record.state == "held":
        message = "It is held until a person approves it, and a worker will pay it then."
    elif problem.reason in (Reason.QUEUED, Reason.NOT_SENT):
        message = QUEUED.message
    else:
        message = f"It is still in the queue, for a worker to try again. {problem.message}"
    return Undecided(Problem(Reason.QUEUED, message, detail=problem.detail), "wait")


def _give_up(state: CallState) -> Flow[None]:
    """End the call's attempt, and bring its record up to date for the last round of the loop."""
    context, task = state.context, state.task
    context.turns.leave_queues()
    problem = context.last_problem or _TOO_LATE
    is_failed = state.record.is_unpaid and not has_unchecked_failure(state)
    # A call that never left the queue writes nothing, so many time-outs do not flood the journal.
    should_write = not (task.error or context.turns.was_never_admitted)
    is_checked = not why_unchecked(state)
    if state.may_begin_attempt and is_failed and is_checked and should_write:
        yield from state.refuse_attempt(problem)
    elif not task.is_current:
        yield from task.refresh()
    if is_checked:
        state.attempt.refusal = state.attempt.refusal or problem
    state.gave_up = True


def _why_unresolved(state: CallState) -> Undecided:
    """Reuse the last explanation only if it is still about an execution, or still about a send."""
    last, unsettled = state.last_undecided, state.record.unsettled
    if last and bool(last.snapshot) == bool(unsettled):
        return last
    if not unsettled:
        return Undecided(SEND_UNANSWERED, "retry")
    problem = Problem(Reason.PENDING, "The deadline came before the execution was settled.")
    return Undecided(problem, "wait", snapshot=unsettled[-1].snapshot)


def _unknown(state: CallState, undecided: Undecided) -> Outcome:
    operation = (state.requested if state.mode is Mode.PAY else state.record).operation
    return outcomes.unknown(state.context.task_id, operation, undecided)
