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
organisation has said that it has such programs. ``run_list.py`` finds the runs and their details.
"""

import contextlib
import math
from collections.abc import Iterable, Sequence

from attrs import evolve

from .._operations.base import Operation, compare
from .._operations.run_details import CANNOT_TELL, Match
from .._runtime.commands import Flow
from .._runtime.context import CallContext
from .._runtime.task_view import TaskView
from .._task.codec import decode, decode_runs
from .._task.outside_runs import StoredRun, runs_like
from .._task.record import KEY_LOCK, Record, Send
from .._task.storage import ExtraReads, Stored
from .._values.errors import JournalError
from .._values.outcomes import Candidate
from .._values.reasons import Problem, Reason
from .._values.text import counted
from .._values.time import as_datetime
from .._wire.request_errors import RequestError
from .recheck import executions_to_recheck
from .run_list import ask_node, is_recent, journal_error, look, read_details, read_journal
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
    is_first_use = view.journal_keeps_runs is None
    if is_first_use and (yield from stored_runs(context, task, operation)) is not None:
        view.journal_keeps_runs = task.stored.outside_runs is not None
    if view.journal_keeps_runs is False:
        return []
    with (yield from context.turns.wait_to_check_wallet()):
        if not is_recent(context, view.looked_at) and (error := (yield from look(context, task))):
            return error
        tried: set[str] = set()
        while (runs := (yield from stored_runs(context, task, operation, any_since))) is not None:
            if view.looked_at is None:  # That read showed that the journal has been restored.
                if error := (yield from look(context, task)):
                    return error
                continue
            runs = [run for run in runs if run.id not in view.foreign_runs]
            suspects = [run for run in runs if _may_hold(context, task.stored, operation, run)]
            offset = context.stamp().clock_offset
            holding = unexplained(suspects, task.stored, offset)
            held_by = {run.id for run in holding}
            # A run that is probably a send in flight is about to be owned, so it is not read.
            young = [run for run in runs if _is_young(context, run)]
            in_flight = _ids(young) - _ids(unexplained(young, task.stored, offset)) - held_by
            to_read = [
                run
                for run in runs
                if run.id not in tried and run.id not in in_flight
                if _needs_reading(context, operation, run, run.id in held_by)
            ]
            if not to_read:
                # A run is let pass as another program's only once the node cannot tell either.
                to_ask = [
                    run
                    for run in unexplained(runs, task.stored, offset)
                    if _node_may_tell(context, operation, run)
                ]
                if holding or not to_ask:
                    return holding
                for run in to_ask:
                    if error := (yield from ask_node(context, task, run)):
                        return error
            for number, run in enumerate(to_read, start=1):
                message = f"Reading outside run {number:,} of {len(to_read):,}."
                yield context.notify("catching_up", message, run.id)
                if error := (yield from read_details(context, task, run)):
                    return error
                tried.add(run.id)
        return journal_error(task)


def stored_runs(
    context: CallContext, task: TaskView, operation: Operation, any_since: float = math.inf
) -> Flow[list[StoredRun] | None]:
    """Return the stored runs that concern the operation, or None if the journal fails."""
    reads = ExtraReads(runs=runs_like(operation, any_since), facts=(HAS_OTHER_PROGRAMS,))
    if not (yield from read_journal(context, task, reads)):
        return None
    # A person has judged these for this task, and ``recheck.py`` watches those that need it.
    judged = {*task.record.other_runs, *executions_to_recheck(task.record)}
    runs = (run for run in decode_runs(task.stored.outside_runs).values() if run.id not in judged)
    return sorted(runs, key=lambda run: (run.started_at, run.id), reverse=True)


def _may_hold(context: CallContext, stored: Stored, operation: Operation, run: StoredRun) -> bool:
    match = compare(operation, run.details).match
    if match is not Match.CANNOT_TELL:
        return match is Match.SAME
    is_later = run.started_at > (context.client.wallet_view.first_look_at or math.inf)
    return not (is_later or run.is_other_programs or stored.facts.get(HAS_OTHER_PROGRAMS))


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
    is_mined = run.status == "success" and run.hash is not None
    is_unasked = has_node and is_mined and not run.details.node_answered
    return is_unasked and compare(operation, run.details) == CANNOT_TELL


def _is_young(context: CallContext, run: StoredRun) -> bool:
    return (context.stamp().server or context.now.wall) - run.started_at < KEY_LOCK


def _is_in_progress(context: CallContext, run: StoredRun) -> bool:
    return run.status == "running" and _is_young(context, run)


def _ids(runs: Iterable[StoredRun]) -> set[str]:
    return {run.id for run in runs}


def unexplained(runs: Sequence[StoredRun], stored: Stored, offset: float = 0) -> list[StoredRun]:
    """Return the runs that the journal's own lost sends cannot account for.

    A send makes at most one run. Where there are more runs than sends, any of them may be outside.
    ``offset`` is how far the server's clock is ahead of the wall clock.
    """
    records = []
    for document in stored.tasks_with_lost_sends if runs else ():
        with contextlib.suppress(JournalError):  # A task that cannot be read explains nothing.
            records.append(decode(document))
    sends = [(record, send) for record in records for send in record.lost_sends]
    makers = {
        run.id: {send.id for record, send in sends if _may_have_begun(record, send, run, offset)}
        for run in runs
    }
    explicable = [each for each in makers.values() if each]

    def is_explained(run: StoredRun) -> bool:
        rivals = [each for each in explicable if each & makers[run.id]]
        return bool(rivals) and len(rivals) <= len(set().union(*rivals))

    return [run for run in runs if not is_explained(run)]


def _may_have_begun(record: Record, send: Send, run: StoredRun, clock_offset: float) -> bool:
    """A settled task keeps no run that paid, unless a person's word is all that it has."""
    start, end = send.run_window(clock_offset)
    if not start <= run.started_at <= end:
        return False
    is_open = record.send(send.id) is not None
    is_declared = record.payment is not None and record.payment.snapshot is None
    # A run that only seems to be another payment is not taken for this send's either.
    is_alike = not compare(record.operation, run.details).objection
    return is_alike and (is_open or is_declared or run.status != "success")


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
