"""Finding the runs that may have paid a task without the journal's knowledge.

A journal that was lost, replaced or restored makes paid tasks look new. KeeperHub still lists their
runs, which are now *outside runs*: no task owns them, and no lost send of a task explains them.
Other programs make outside runs too. Each that has not failed, and that no person has accepted, is
compared with the task:

    The outside run                                 The task
    --------------------------------------------    -------------------------------------------
    is another payment                              goes on.
    cannot be told apart, but is another            goes on.
    program's
    is the same payment, or cannot be told apart    is held. See ``wallet_check.py``.

A run is another program's if it began while a client of this journal was running, or if the
organisation has said that it has such programs. ``run_list.py`` finds the runs and their details,
and ``lost_sends.py`` says which of them are the journal's own.
"""

import math
from collections.abc import Iterable, Sequence

import attrs
from attrs import evolve

from .._operations.base import Operation, compare
from .._operations.run_details import CANNOT_TELL, Match
from .._runtime.commands import Flow
from .._runtime.context import CallContext
from .._runtime.task_view import TaskView
from .._task.codec import decode_runs
from .._task.outside_runs import StoredRun, runs_like
from .._task.record import KEY_LOCK
from .._task.storage import ExtraReads, RunQuery, Stored
from .._values.outcomes import Candidate
from .._values.reasons import Problem, Reason
from .._values.text import counted
from .._values.time import as_datetime
from .._wire.request_errors import RequestError
from .candidates import journal_error
from .lost_sends import LostSends
from .recheck import executions_to_recheck
from .run_list import ask_node, began_under_client, is_recent, look, read_details, read_journal
from .verdicts import Cause, Undecided

HAS_OTHER_PROGRAMS = "other programs use the wallet"
"""The fact that holds the organisation's statement. It is empty once that is withdrawn."""

WHY = "Nothing is sent until KeeperHub's runs show that it was not paid outside this journal."


def find_outside_runs(
    context: CallContext, task: TaskView, operation: Operation, any_since: float = math.inf
) -> Flow[list[StoredRun] | RequestError]:
    """Return the outside runs that may have carried out the operation, newest first.

    Every run since ``any_since`` has its details read too, so that it counts against budgets.
    """
    view = context.client.wallet_view
    if not (yield from _journal_keeps_runs(context, task, operation)):
        return []
    with (yield from context.turns.wait_to_check_wallet()):
        error = None if is_recent(context, view.looked_at) else (yield from look(context, task))
        already_read: set[str] = set()
        # Each round compares the task with the stored runs, and then learns more about them.
        while not error:
            survey = yield from _survey(context, task, operation, any_since)
            if survey is None:
                error = journal_error(task)
            elif view.looked_at is None:  # That read showed that the journal has been restored.
                error = yield from look(context, task)
            elif unread := [run for run in survey.to_read if run.id not in already_read]:
                error = yield from _read_each(context, task, unread)
                already_read |= _ids(unread)
            elif survey.for_node and not survey.holding:
                # A run is let pass as another program's only once the node cannot tell either.
                error = yield from _ask_node_about_each(context, task, survey.for_node)
            else:
                return survey.holding
        return error


def _journal_keeps_runs(context: CallContext, task: TaskView, operation: Operation) -> Flow[bool]:
    """A driver's own journal may not. One that cannot be read is taken to keep them."""
    view = context.client.wallet_view
    is_first_use = view.journal_keeps_runs is None
    if is_first_use and (yield from stored_runs(context, task, operation)) is not None:
        view.journal_keeps_runs = task.stored.outside_runs is not None
    return view.journal_keeps_runs is not False


@attrs.frozen
class _Survey:
    """How the stored runs bear on one task."""

    holding: list[StoredRun]
    """The outside runs that may have paid it, as far as is known."""
    to_read: list[StoredRun]
    """The runs whose status may tell more."""
    for_node: list[StoredRun]
    """The outside runs that only the user's node may be able to tell from the task."""


def _survey(
    context: CallContext, task: TaskView, operation: Operation, any_since: float
) -> Flow[_Survey | None]:
    """Read the stored runs and sort them. Return None if the journal fails."""
    runs = yield from stored_runs(context, task, operation, any_since)
    if runs is None:
        return None
    runs = [run for run in runs if run.id not in context.client.wallet_view.foreign_runs]
    suspects = [run for run in runs if _may_hold(task.stored, operation, run)]
    lost_sends = LostSends(task.stored, context.stamp().clock_offset)
    neighbours = yield from _runs_of_period(task, lost_sends.period_in_doubt(suspects))
    if neighbours is None:
        return None
    holding = lost_sends.unexplained(suspects, neighbours)
    held_by = _ids(holding)

    # A run that is probably a send in flight is about to be owned, so it is not read.
    young = [run for run in runs if _is_young(context, run)]
    in_flight = _ids(young) - _ids(lost_sends.unexplained(young)) - held_by
    to_read = [
        run
        for run in runs
        if run.id not in in_flight and _needs_reading(context, operation, run, run.id in held_by)
    ]
    outside = lost_sends.unexplained(runs)
    for_node = [run for run in outside if _node_may_tell(context, operation, run)]
    return _Survey(holding, to_read, for_node)


def _runs_of_period(
    task: TaskView, period: tuple[float, float] | None
) -> Flow[list[StoredRun] | None]:
    """Return every run of the period that no task owns, or None if the journal fails."""
    if period is None:
        return []
    query = RunQuery(period=period, includes_closed=True)
    if not (yield from task.refresh(ExtraReads(runs=query))):
        return None
    return list(decode_runs(task.stored.outside_runs).values())


def _read_each(
    context: CallContext, task: TaskView, runs: Sequence[StoredRun]
) -> Flow[RequestError | None]:
    for number, run in enumerate(runs, start=1):
        message = f"Reading outside run {number:,} of {len(runs):,}."
        yield context.notify("catching_up", message, run.id)
        if error := (yield from read_details(context, task, run)):
            return error
    return None


def _ask_node_about_each(
    context: CallContext, task: TaskView, runs: Sequence[StoredRun]
) -> Flow[RequestError | None]:
    for run in runs:
        if error := (yield from ask_node(context, task, run)):
            return error
    return None


def stored_runs(
    context: CallContext, task: TaskView, operation: Operation, any_since: float = math.inf
) -> Flow[list[StoredRun] | None]:
    """Return the stored runs that concern the operation, or None if the journal fails."""
    reads = ExtraReads(runs=runs_like(operation, any_since), facts=(HAS_OTHER_PROGRAMS,))
    if not (yield from read_journal(context, task, reads)):
        return None
    # A person has judged these for this task, and ``recheck.py`` watches those that need it.
    judged = {*task.record.other_runs, *executions_to_recheck(task.record)}
    runs = [
        # A newer client may have been the one to store a run that began under this client.
        evolve(run, is_other_programs=True) if began_under_client(context, run.started_at) else run
        for run in decode_runs(task.stored.outside_runs).values()
        if run.id not in judged
    ]
    return sorted(runs, key=lambda run: (run.started_at, run.id), reverse=True)


def _may_hold(stored: Stored, operation: Operation, run: StoredRun) -> bool:
    match = compare(operation, run.details).match
    if match is not Match.CANNOT_TELL:
        return match is Match.SAME
    return not (run.is_other_programs or stored.facts.get(HAS_OTHER_PROGRAMS))


def _needs_reading(context: CallContext, operation: Operation, run: StoredRun, holds: bool) -> bool:
    """A run is read once, and again after each look for as long as that can change anything."""
    if holds and _is_in_progress(context, run):
        return True
    if run.id in context.client.wallet_view.read_since_look:
        return False
    match = compare(operation, run.details).match
    if not run.is_final:
        return match is not Match.DIFFERENT or not run.spending
    has_node = run.details.chain_id in context.client.verification.chain_ids
    return holds and match is Match.CANNOT_TELL and has_node and run.hash is not None


def _node_may_tell(context: CallContext, operation: Operation, run: StoredRun) -> bool:
    has_node = run.details.chain_id in context.client.verification.chain_ids
    is_asked = run.details.node_answered or run.id in context.client.wallet_view.unmined_since_look
    can_ask = has_node and run.hash is not None and not is_asked
    return can_ask and compare(operation, run.details) == CANNOT_TELL


def _is_young(context: CallContext, run: StoredRun) -> bool:
    return (context.stamp().server or context.now.wall) - run.started_at < KEY_LOCK


def _is_in_progress(context: CallContext, run: StoredRun) -> bool:
    return run.status == "running" and _is_young(context, run)


def _ids(runs: Iterable[StoredRun]) -> set[str]:
    return {run.id for run in runs}


def explain(context: CallContext, operation: Operation, runs: Sequence[StoredRun]) -> Undecided:
    """Describe the runs that hold a task. If one is in progress, waiting may settle it."""
    candidates = tuple(
        Candidate(
            execution_id=run.id,
            status=run.status,
            started_at=as_datetime(run.started_at),
            transaction_hash=run.hash,
            matches=compare(operation, run.details).match is Match.SAME,
        )
        for run in runs
    )
    same = sum(each.matches for each in candidates)
    what = "made this same payment" if same else "may have made this payment"
    message = (
        f"KeeperHub lists {counted(same or len(runs), 'run')} that this journal does not know, and "
        f"that {what}, so nothing was sent. Either the journal is lost, old or the wrong one, or "
        "another program uses the wallet. `keeperhub audit` shows more."
    )
    problem = Problem(Reason.OUTSIDE_PAYMENT, message)
    if any(_is_in_progress(context, run) for run in runs):
        return Undecided(problem, "retry", Cause.PENDING, candidates=candidates)
    return Undecided(problem, "resolve", candidates=candidates)


def unreadable(task: TaskView, error: RequestError) -> Problem:
    reason = error.problem.reason if task.error else Reason.RUNS_UNREADABLE
    message = f"{WHY} They cannot be checked. {error.problem.message}"
    return evolve(error.problem, reason=reason, message=message, vouched_by=None)
