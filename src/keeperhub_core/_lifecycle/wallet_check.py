"""Checking the journal against the wallet, which comes before a dry run and before ``Failed``.

If outside runs may have paid the task (see ``outside.py``), it takes the execution that its key
names. If KeeperHub names none, the task is unresolved until a person attaches one of the runs, or
says that they are other work. A call that cannot complete the check returns ``Unknown``.
"""

from collections.abc import Sequence

from attrs import evolve

from .._runtime.commands import Flow, Phase
from .._task import events
from .._task.outside_runs import StoredRun
from .._values.reasons import NEEDS_FIX, Problem, Reason
from .._wire.lookups import USER_PATH, read_wallet
from .._wire.request_errors import RequestError
from .outside import WHY, explain, find_outside_runs, stored_runs, unreadable
from .recover import KEY_LIFETIME, attach_by_key
from .run_list import is_recent, known_wallet
from .simulate import dry_run_time_left, prepare
from .state import CallState
from .verdicts import Cause, Undecided, undecided_after

_CATCHING_UP = Problem(
    Reason.CATCHING_UP,
    f"{WHY} The time ran out first. The next call goes on from here, as does `keeperhub audit`.",
)


def needs_wallet_check(state: CallState) -> bool:
    """Return whether outside runs hold the task, or it is unchecked and has nothing open."""
    context = state.context
    if state.record.outside_runs:
        return True
    if state.attempt.refusal or context.client.wallet_view.journal_keeps_runs is False:
        return False
    if not state.may_begin_attempt:
        # The attempt that has just been found to have failed may not be the last, in a backup.
        return (state.was_unresolved or state.is_worker) and not state.wallet_checked_at
    return dry_run_time_left(state) <= 0 and not is_recent(context, state.wallet_checked_at)


def why_unchecked(state: CallState) -> Undecided | None:
    """Return why a call that gives up cannot say ``Failed``, if that is for lack of this check."""
    problem = state.context.last_problem
    if not state.record.outside_runs:
        is_unreachable = problem is not None and problem.reason == Reason.UNREACHABLE
        if state.wallet_checked_at or is_unreachable or not needs_wallet_check(state):
            return None
    last = state.last_undecided
    if last and last.problem.reason != Reason.UNREACHABLE:
        return last
    is_closing = problem is not None and problem.reason == Reason.CLIENT_CLOSED
    return Undecided(problem if problem and is_closing else _CATCHING_UP, "retry")


def check_wallet(state: CallState) -> Flow[Undecided | None]:
    context, task, before = state.context, state.task, state.record
    context.phase, state.wallet_checked_at = Phase.VALIDATE, None
    operation, any_since = state.requested.operation, state.limit_check().budgets_since
    with context.turns.keeping_place(operation.value.chain.id):
        runs = yield from find_outside_runs(context, task, operation, any_since)
    state.raise_if_journal_is_broken()
    record = state.record
    if record.payment or record.sends or record.unsettled or record.key != before.key:
        return None  # Another caller has changed the task.
    if isinstance(runs, RequestError):
        return (yield from _after_error(state, runs))
    state.last_undecided = None
    if runs:
        return (yield from _hold(state, runs))
    if held_by := record.outside_runs:
        now = context.stamp()
        yield from task.apply(lambda latest: events.outside_runs_ruled_out(latest, held_by, now))
    state.wallet_checked_at = context.now
    if state.may_begin_attempt and state.attempt.limit_violation:
        # A run that counted against a budget may have been accepted, or have failed, since.
        check = state.limit_check()
        if (yield from task.refresh(check.reads)):
            state.attempt.limit_violation = check.violation(task.stored)
    return None


def _after_error(state: CallState, error: RequestError) -> Flow[Undecided | None]:
    """A client that cannot use KeeperHub at all fails for that reason, as its dry run would."""
    context, problem = state.context, error.problem
    if state.may_begin_attempt and not (state.record.outside_runs or state.task.error):
        may_be_paid = (yield from stored_runs(context, state.task, state.requested.operation)) != []
        if not may_be_paid and problem.reason == Reason.UNREACHABLE and error.retryable:
            context.last_problem = problem
            yield context.notify("refused", problem.message)
            yield from context.back_off()
            return None
        if not may_be_paid and problem.reason in {*NEEDS_FIX, Reason.UNREACHABLE}:
            other = read_wallet((yield from context.request(USER_PATH)))
            if isinstance(other, RequestError) and other.problem.reason == problem.reason:
                yield from state.refuse_attempt(problem)
                return None
    undecided = undecided_after(evolve(error, problem=unreadable(state.task, error)), "retry")
    context.last_problem = None
    # Even a refusal can be a brief fault of the server, so it gets a few more tries.
    cause = max(undecided.cause, Cause.REFUSED)
    return evolve(undecided, next_step="retry" if error.retryable else "review", cause=cause)


def _hold(state: CallState, runs: Sequence[StoredRun]) -> Flow[Undecided | None]:
    """Record that these runs may have paid the task, and ask KeeperHub whether one did."""
    context, operation = state.context, state.requested.operation
    undecided = state.last_undecided = explain(context, operation, runs)
    wallet = yield from known_wallet(context)
    if isinstance(wallet, RequestError):
        return evolve(undecided, next_step="retry", cause=Cause.TRANSIENT_ERROR)
    if not operation.spending.is_amount_known:  # The books and the budgets need the amount.
        prepared = yield from prepare(context, operation, state.limits)
        if not isinstance(prepared, Problem):
            state.requested = evolve(state.requested, operation=prepared)

    requested, ids, now = state.requested, tuple(run.id for run in runs), context.stamp()
    fingerprint = context.client.key_fingerprint
    yield from state.task.apply(
        lambda record: events.outside_runs_found(record, requested, ids, wallet, fingerprint, now)
    )
    if any(now.earliest - run.started_at < KEY_LIFETIME for run in runs):
        error = yield from attach_by_key(state, requested)
        if state.record.unsettled or state.record.payment:
            state.last_undecided = None
            return None
        if error and error.retryable:  # A person is not needed while the key may yet answer.
            return Undecided(
                undecided.problem,
                "retry",
                Cause.TRANSIENT_ERROR,
                error.retry_after,
                candidates=undecided.candidates,
            )
    return undecided
