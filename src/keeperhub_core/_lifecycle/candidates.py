"""Finding the executions that a lost send may have become, and judging each of them.

KeeperHub's list of runs shows no idempotency key and nothing of the request. So any run of the
right kind, on the right chain and at the right time is a candidate, unless a task already owns it.
"""

import attrs

from .._operations.base import compare
from .._operations.run_details import Match, details_in
from .._runtime.commands import Flow
from .._runtime.context import CallContext
from .._runtime.task_view import TaskView
from .._task.record import Record
from .._values.outcomes import Candidate
from .._values.reasons import Problem, Reason
from .._values.time import MINUTE, Stamp
from .._wire.lookups import Run, read_runs, runs_path
from .._wire.request_errors import RequestError
from .._wire.status import StatusReport
from .examine import Examiner, fetch_status
from .retries import FEW_TRIES
from .verdicts import Paid, Undecided, Unpaid, judge

KEY_LOCK = 10 * MINUTE
"""How long the server keeps a key locked after its handler's last sign of life."""
_MAX_PAGES = 50


def list_candidates(
    context: CallContext, task: TaskView
) -> Flow[tuple[Candidate, ...] | RequestError]:
    """Return the runs that may come from the task's open sends, and that no task owns."""
    operation, found = task.record.operation, []
    for start, end in search_windows(task.record, context.stamp()):
        runs = yield from _list_runs(context, start, end)
        if isinstance(runs, RequestError):
            return runs
        found += [
            run.candidate
            for run in runs
            if run.kind in (None, operation.kind)
            and run.chain_id in (None, operation.value.chain.id)
            and start <= run.candidate.started_at.timestamp() <= end
        ]
    owners = yield from task.find_owners(tuple(each.execution_id for each in found))
    candidates = tuple(each for each in found if each.execution_id not in owners)
    message = f"{len(candidates)} of KeeperHub's runs may be the lost send."
    yield context.notify("candidates", message)
    return candidates


def search_windows(record: Record, now: Stamp) -> list[tuple[float, float]]:
    """Return the periods, by the server's clock, in which an open send's run can have started."""
    clock_offset = 0 if now.server is None else now.server - now.wall
    look_back = MINUTE + (KEY_LOCK if record.key_used_elsewhere else 0)
    windows: list[tuple[float, float]] = []
    for sent_at, timeout in sorted(
        (send.at.wall + clock_offset if send.at.server is None else send.at.server, send.timeout)
        for send in record.sends
    ):
        start, end = sent_at - look_back, sent_at + timeout + KEY_LOCK + MINUTE
        if windows and start <= windows[-1][1]:  # Merge it with the window that it overlaps.
            start, earlier_end = windows.pop()
            end = max(end, earlier_end)
        windows.append((start, end))
    return windows


def _list_runs(context: CallContext, start: float, end: float) -> Flow[list[Run] | RequestError]:
    # The server counts its total in a separate query, so a send that arrives in between makes a
    # whole list look incomplete. Reading it again is enough.
    for _ in range(FEW_TRIES):
        if (runs := (yield from _read_pages(context, start, end))) is not None:
            return runs
    return RequestError(Problem(Reason.RUNS_UNREADABLE, "The list is incomplete."))


def _read_pages(
    context: CallContext, start: float, end: float
) -> Flow[list[Run] | RequestError | None]:
    """Return every run of the period, or None if the pages hold fewer than their total."""
    runs: dict[str, Run] = {}
    total = None
    for number in range(1, _MAX_PAGES + 1):
        page = read_runs((yield from context.request(runs_path(start, end, number))))
        if isinstance(page, RequestError):
            return page
        total = (page.total or 0) if total is None else total
        count_before = len(runs)
        runs |= {run.candidate.execution_id: run for run in page.runs}
        if not page.has_more and len(runs) >= total:
            return list(runs.values())
        if len(runs) == count_before:
            break
    return None


def known_mismatch(report: StatusReport, record: Record) -> str | None:
    """Return how KeeperHub's report proves that an execution is not this task's, if it does.

    The text continues a sentence that begins with the execution's name.
    """
    comparison = compare(record.operation, details_in(report))
    return comparison.objection if comparison.match is Match.DIFFERENT else None


def examine_candidate(
    context: CallContext, record: Record, execution_id: str
) -> Flow[Paid | Undecided | RequestError | None]:
    """Return the verdict on a candidate, or None if evidence shows that it did not pay the task."""
    report = yield from fetch_status(context, execution_id)
    if isinstance(report, RequestError):
        return report
    if known_mismatch(report, record):
        return None
    verdict = yield from Examiner(context).check(judge(report), report, record)
    if isinstance(verdict, Unpaid):
        return None
    if isinstance(verdict, Undecided) and not verdict.is_refuted_by_node:
        return attrs.evolve(verdict, shown_paid=verdict.shown_paid or report.snapshot.looks_paid)
    return verdict
