"""Checking an unproven failure again, before it leads to a new send or to ``Failed``.

A task that a person declared unpaid, or that a search of the chain found so, is stored as failed
without proof: one of its transactions may have landed since.

Every execution concerned is read again, and the chain is searched again where it can be. That is so
even if the task has been given other details since, and also before a lost send is repeated. If one
has paid, or may be about to, the task becomes unresolved again. If one cannot be read, nothing is
sent and the outcome is ``Unknown``. The same is true if it paid earlier details while a send of the
current ones is open.
"""

import math

from attrs import evolve

from .._runtime.commands import Flow
from .._task import events
from .._task.record import Execution, Record
from .._values.reasons import Problem, Reason
from .._values.time import elapsed
from .._wire.node import Unreadable
from .._wire.request_errors import RequestError
from .candidates import PossibleRun, examine_candidate
from .state import CHECK_LIFETIME, CallState, Mode
from .transfer_search import can_search, unowned_transfers
from .verdicts import Cause, Paid, Undecided, Unpaid, Verdict, undecided_after

_WHY = "The task's earlier failure is not proven, so it must be checked again before a new send."
NOT_RECHECKED = Undecided(Problem(Reason.DEADLINE, f"{_WHY} The deadline came first."), "retry")
_NO_NODE = RequestError(
    Problem(Reason.NODE_UNAVAILABLE, "Set a node for this chain, or declare the task unpaid.")
)


def executions_to_recheck(record: Record) -> list[str]:
    """Return the ids of the executions that could still show a failed task to be paid."""
    return [id for each in record.unproven_details for id in each.execution_ids]


def recheck_time_left(state: CallState, record: Record) -> float:
    """Return for how many more seconds this call's rechecks allow a send."""
    seconds = (_time_left(state, execution_id) for execution_id in executions_to_recheck(record))
    return min(seconds, default=math.inf)


def needs_recheck(state: CallState) -> bool:
    return recheck_time_left(state, state.record) <= 0


def has_unchecked_failure(state: CallState) -> bool:
    """Return whether a failure that was unproven when the call began has not been read again."""
    unproven = set(executions_to_recheck(state.initial)) & set(executions_to_recheck(state.record))
    return not unproven <= state.rechecked_at.keys()


def _time_left(state: CallState, execution_id: str) -> float:
    checked_at = state.rechecked_at.get(execution_id)
    return CHECK_LIFETIME - elapsed(checked_at, state.context.now) if checked_at else 0


def recheck(state: CallState, needs_node: bool = True) -> Flow[Undecided | None]:
    """Read one of the executions that is due to be checked again.

    Without ``needs_node``, a client that has no node can check a failure that rests on the chain.
    """
    context, record = state.context, state.record
    execution_id = next(id for id in executions_to_recheck(record) if _time_left(state, id) <= 0)
    state.rechecked_at.pop(execution_id, None)
    started = context.now
    if earlier := record.earlier_details_of(execution_id):
        record = record.with_details(earlier)
    if known := record.execution(execution_id):
        verdict = yield from state.examiner.examine(execution_id, record)
        result: Verdict | RequestError | None = verdict
    elif execution_id in (yield from state.task.find_owners((execution_id,))):
        result = None  # The candidate has since been attached to another task.
    else:
        run = yield from examine_candidate(context, state.task, record, execution_id)
        result = run.verdict if isinstance(run, PossibleRun) else run

    if isinstance(result, RequestError):
        return _cannot_recheck(execution_id, result)
    if isinstance(result, Undecided) and result.read_error and not result.shown_paid:
        return _cannot_recheck(execution_id, result.read_error)
    is_contradicted = bool(result and _contradicts_failure(result, known))
    # One search covers every execution of the same details.
    if not is_contradicted and execution_id in _first_executions(record):
        searched = yield from _search_again(state, record, needs_node)
        if isinstance(searched, RequestError):
            return _cannot_recheck(execution_id, searched)
        is_contradicted = searched
    state.last_undecided = None
    if is_contradicted:
        now = context.stamp()
        yield from state.task.apply(
            lambda latest: events.failure_contradicted(latest, execution_id, now)
        )
        latest = state.record
        if latest.earlier_details_of(execution_id) and latest.resend_blocker:
            # The execution stays unchecked, so that it stops a new attempt if the open send closes.
            return Undecided(latest.resend_blocker, "resolve")
        if earlier and latest.key == earlier.key and state.mode is not Mode.PAY:
            state.requested = latest  # This caller gave no details for these to conflict with.
    state.rechecked_at[execution_id] = started
    return None


def _first_executions(record: Record) -> set[str]:
    return {each.execution_ids[0] for each in record.unproven_details}


def _search_again(state: CallState, record: Record, needs_node: bool) -> Flow[bool | RequestError]:
    """Return whether the node shows a transfer that may be a late payment of these details."""
    if not (watch := record.chain_watch):
        return False
    if not can_search(state.context, record):
        return _NO_NODE if watch.required and needs_node else False
    try:
        return bool((yield from unowned_transfers(state.context, state.task, record, watch)))
    except Unreadable as error:
        return RequestError(Problem(Reason.NODE_UNAVAILABLE, str(error)), retryable=True)


def _contradicts_failure(verdict: Verdict, known: Execution | None) -> bool:
    if isinstance(verdict, Paid | Unpaid):
        return isinstance(verdict, Paid)
    if verdict.shown_paid:
        return True
    latest = verdict.snapshot
    if not latest or not latest.hash:
        return False
    # A transaction that is on its way, or news since the declaration, outweighs the person's word.
    is_news = known and (
        latest.hash != known.snapshot.hash or (latest.looks_paid and not known.snapshot.looks_paid)
    )
    return bool(verdict.may_still_pay or is_news)


def _cannot_recheck(execution_id: str, error: RequestError) -> Undecided:
    message = f"{_WHY} {error.problem.message}"
    undecided = undecided_after(error, "retry")
    if error.problem.reason == Reason.NOT_FOUND:
        message += (
            f" If that lasts and the wallet's history shows no payment, declare the task unpaid "
            f"again, and name {execution_id} in ruled_out."
        )
        undecided = evolve(undecided, next_step="resolve")
    # Even a refusal can be a brief fault of the server, so every error is retried.
    problem = evolve(error.problem, message=message, execution_id=execution_id)
    if error is _NO_NODE:
        return Undecided(problem, "review")
    return evolve(undecided, problem=problem, cause=Cause.TRANSIENT_ERROR)
