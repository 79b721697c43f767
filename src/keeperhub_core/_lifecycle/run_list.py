"""Keeping up with KeeperHub's list of runs, and storing those that no task owns.

A *look* reads the list from where the journal left off to the present. The list comes newest first,
so a look that is cut short leaves a gap, which the next one fills before it goes on. Each page is
stored in one transaction with the progress that it makes. So a backup of the journal is never
further on than its own runs, and a journal that is restored reads again all that it has lost.
"""

import json
import math

import attrs
from attrs import evolve

from .._lookups import signing_wallet
from .._operations.call import CallOperation
from .._operations.run_details import RunDetails, details_in
from .._runtime.commands import Flow
from .._runtime.context import CallContext
from .._runtime.pacing import Priority
from .._runtime.task_view import TaskView
from .._task.outside_runs import StoredRun
from .._task.record import CLOCK_MARGIN, KEY_LOCK
from .._task.storage import ExtraReads, Stored
from .._values.account import LookupFailed
from .._values.reasons import Problem, Reason
from .._values.time import DAY, HOUR, MINUTE, Instant, elapsed
from .._wire.lookups import Run, RunsPage, read_runs, runs_path
from .._wire.request_errors import RequestError
from .._wire.status import read_status, status_path
from .candidates import journal_error, more_details, remember_run
from .examine import MEMPOOL_LIFETIME, Examiner
from .node_verifier import NodeVerifier
from .verdicts import FEW_TRIES, Unpaid, judge

LOOK_BACK = 90 * DAY
"""How far back a new journal reads."""
_LOOK_LIFETIME = MINUTE
_MAX_NODE_LAG = 5 * MINUTE
"""A node may miss a payment this recent, since the task's key still protects it."""
_FAR_AHEAD = 365 * DAY
_INCOMPLETE = RequestError(Problem(Reason.UNAVAILABLE, "The list is incomplete."), retryable=True)


@attrs.frozen
class _Progress:
    """The list has been read up to ``until``, except for any ``gap``. Times are the server's."""

    until: float
    gap: tuple[float, float] | None = None


def is_recent(context: CallContext, looked_at: Instant | None) -> bool:
    return looked_at is not None and elapsed(looked_at, context.now) < _LOOK_LIFETIME


def last_look_in(context: CallContext, stored: Stored) -> Instant | None:
    """Return when the client last looked, if this read of the journal has all that the look found.

    The read must have asked for the fact ``progress_name``.
    """
    view = context.client.wallet_view
    expected = None if view.stored_until is None else _Progress(view.stored_until)
    progress = _decode_progress(stored.facts.get(progress_name(context)))
    return view.looked_at if progress == expected else None


def began_under_client(context: CallContext, started_at: float) -> bool:
    """Return whether a run began after this client had first read the whole list."""
    first_look_at = context.client.wallet_view.first_look_at
    return first_look_at is not None and started_at > first_look_at


def read_journal(context: CallContext, task: TaskView, reads: ExtraReads) -> Flow[bool]:
    """Read the journal. If it was restored under this client, the client starts as a new one."""
    view = context.client.wallet_view
    own_runs = (view.last_own_run,) if view.last_own_run else ()
    if not (yield from task.refresh(evolve(reads, execution_ids=own_runs))):
        return False
    if any(id not in task.stored.owners for id in own_runs):
        view.first_look_at = view.looked_at = view.last_own_run = None
    return True


def look(context: CallContext, task: TaskView) -> Flow[RequestError | None]:
    """Read the list up to the present."""
    view = context.client.wallet_view
    if not (yield from read_journal(context, task, ExtraReads(facts=(progress_name(context),)))):
        return journal_error(task)
    progress = _decode_progress(task.stored.facts.get(progress_name(context)))
    if progress and progress.gap:
        error = yield from read_period(context, task, *progress.gap, until=progress.until)
        if error:
            return error

    # The period depends on the server's clock, which only a reply shows.
    asked = (math.inf, -math.inf)
    for _ in range(FEW_TRIES):
        now = context.stamp().server or context.now.wall
        start = min(progress.until, now) - CLOCK_MARGIN if progress else now - LOOK_BACK
        if asked[0] <= start + (0 if progress else HOUR) and now + DAY < asked[1]:
            break
        asked = (start, now + _FAR_AHEAD)
        page = yield from _read_page(context, *asked, number=1)
        if isinstance(page, RequestError):
            return page
    assert isinstance(page, RunsPage)
    until = now - elapsed(context.last_request_at, context.now)
    if context.stamp().server is None:  # A wall clock that is ahead would skip the next runs.
        until = min(until, _started_at(page.runs[0]) if page.runs else start)
    if error := (yield from read_period(context, task, start, asked[1], until, first=page)):
        return error

    if view.first_look_at is None:
        view.first_look_at = max([now, *map(_started_at, page.runs)])
    view.looked_at = context.now
    # A look that finds no runs stores no progress.
    view.stored_until = until if page.runs else progress.until if progress else None
    view.read_since_look.clear()
    view.unmined_since_look.clear()
    return None


def read_period(
    context: CallContext,
    task: TaskView,
    start: float,
    end: float,
    until: float | None = None,
    first: RunsPage | None = None,
) -> Flow[RequestError | None]:
    """Store the runs of a period. With ``until``, also store how far that takes the journal."""
    number, page = 1, first or (yield from _read_page(context, start, end, 1))
    while isinstance(page, RunsPage):
        oldest = _started_at(page.runs[-1]) if page.runs else start
        has_more = page.has_more and oldest >= start
        # A query counts whole seconds, so the next page begins with the whole of the oldest one.
        next_end = min(math.floor(oldest) + 1, end)
        gap = (start, next_end) if has_more else None
        runs = [run for run in page.runs if _started_at(run) >= start]
        progress = None if until is None else _Progress(until, gap)
        # Reading a period that has no runs again costs nothing, so that needs no write.
        if (page.runs or not first) and not (yield from _store(context, task, runs, progress)):
            return journal_error(task)
        if not has_more:
            return None
        yield context.notify("catching_up", "Reading more of KeeperHub's list of runs.")
        number, end, first = (number + 1 if next_end == end else 1), next_end, None
        page = yield from _read_page(context, start, end, number)
    return page


def _read_page(
    context: CallContext, start: float, end: float, number: int
) -> Flow[RunsPage | RequestError]:
    page = read_runs((yield from context.request(runs_path(start, end, number))))
    if isinstance(page, RequestError):
        return page
    context.last_problem = None
    times = [_started_at(run) for run in page.runs]
    is_short = not times if page.has_more else number == 1 and len(times) < (page.total or 0)
    return _INCOMPLETE if is_short or times != sorted(times, reverse=True) else page


def _started_at(run: Run) -> float:
    return run.candidate.started_at.timestamp()


def _store(
    context: CallContext, task: TaskView, runs: list[Run], progress: _Progress | None
) -> Flow[bool]:
    listed = {run.candidate.execution_id: run for run in runs}
    fingerprint = context.client.key_fingerprint
    later = {id for id, run in listed.items() if began_under_client(context, _started_at(run))}

    def update(stored: StoredRun) -> StoredRun:
        run = listed[stored.id]
        stored = evolve(
            stored,
            started_at=_started_at(run),
            hash=stored.hash or run.candidate.transaction_hash,
            listed_by=tuple(sorted({*stored.listed_by, fingerprint})),
            is_other_programs=stored.is_other_programs or stored.id in later,
        )
        if stored.is_read:
            return stored
        details = RunDetails(kind=run.kind, chain_id=run.chain_id)
        return evolve(stored, status=run.candidate.status, details=details)

    facts = {progress_name(context): json.dumps(attrs.asdict(progress))} if progress else {}
    return task.update_runs(listed, update, facts)


def progress_name(context: CallContext) -> str:
    # Each API key keeps its own place, since another key may belong to another organisation.
    return f"runs read with {context.client.key_fingerprint}"


def _decode_progress(text: str | None) -> _Progress | None:
    try:
        fields = json.loads(text or "")
        gap = fields["gap"] and (float(fields["gap"][0]), float(fields["gap"][1]))
        return _Progress(float(fields["until"]), gap)
    except (ValueError, LookupError, TypeError):
        return None  # If it is damaged, the journal looks back as a new one does.


def read_details(context: CallContext, task: TaskView, run: StoredRun) -> Flow[RequestError | None]:
    """Read a run's status, and its transaction if that can add anything. Store what they show."""
    # Recovery goes first under the rate limit, and this goes before dry runs, which wait for it.
    answer = yield from context.request(status_path(run.id), Priority.SEND)
    report = read_status(answer, run.id)
    view = context.client.wallet_view
    if isinstance(report, RequestError):
        # A run that this API key can neither list nor read is another organisation's.
        is_unlisted = run.listed_by and context.client.key_fingerprint not in run.listed_by
        if not (is_unlisted and report.problem.reason == Reason.NOT_FOUND):
            return evolve(report, problem=evolve(report.problem, execution_id=run.id))
        view.foreign_runs.add(run.id)
        return None
    shown, listed = details_in(report), run.details
    details = evolve(
        shown, kind=shown.kind or listed.kind, chain_id=shown.chain_id or listed.chain_id
    )
    verdict = judge(report)
    if isinstance(verdict, Unpaid):
        verdict = yield from Examiner(context).check(verdict, report, None)
    is_whole = details.kind != CallOperation.kind and evolve(run, details=details).spending
    if isinstance(verdict, Unpaid):
        details = evolve(details, paid=False)
    elif details.chain_id and not is_whole:
        wallet = None
        if report.snapshot.hash and details.chain_id in context.client.verification.chain_ids:
            wallet = yield from known_wallet(context)
        if isinstance(wallet, RequestError):
            return wallet
        details = yield from more_details(context, details, details.chain_id, report, wallet)
    if error := (yield from remember_run(context, task, report, details)):
        return error
    view.read_since_look.add(run.id)
    return None


def ask_node(context: CallContext, task: TaskView, run: StoredRun) -> Flow[RequestError | None]:
    """Store what the node shows of a run's transaction. A node that fails or lags is an error.

    A run that has not succeeded may still have paid, or pay later. So while its transaction can be
    mined, the node's word that it has no receipt holds only until the next look.
    """
    assert run.hash
    assert run.details.chain_id
    wallet = yield from known_wallet(context)
    if isinstance(wallet, RequestError):
        return wallet
    node = NodeVerifier(context, run.details.chain_id)
    details = yield from node.describe(run.hash, wallet, run.details)
    if not details.node_answered:
        missing_until = yield from node.missing_until(run.hash)
        has_succeeded, now = run.status == "success", context.stamp().server or context.now.wall
        mined_by = run.started_at + (KEY_LOCK if has_succeeded else MEMPOOL_LIFETIME)
        if missing_until > mined_by:
            details = evolve(details, node_answered=True)
        elif has_succeeded or missing_until < now - _MAX_NODE_LAG:
            message = f"The node does not show what run {run.id} paid."
            return RequestError(Problem(Reason.NODE_UNAVAILABLE, message), retryable=True)
    if not (yield from task.update_runs([run.id], lambda each: evolve(each, details=details))):
        return journal_error(task)
    if not details.node_answered:
        context.client.wallet_view.unmined_since_look.add(run.id)
    return None


def known_wallet(context: CallContext) -> Flow[str | RequestError | None]:
    """Return the wallet that this client signs with. It is looked up once."""
    view = context.client.wallet_view
    try:
        view.wallet = view.wallet or (yield from signing_wallet(context))
    except LookupFailed as error:
        return RequestError(Problem(error.reason, str(error)), retryable=True)
    return view.wallet
