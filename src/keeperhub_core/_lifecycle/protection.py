"""Whether the key still makes a resend harmless.

A resend is a live send. It is harmless while the server holds the key, which it does for 24 hours
after an execution ends, but only for 10 minutes after its handler crashes. So a send is safe to
repeat for 9 minutes from the last moment at which no handler of its can have crashed: when it was
sent, or when the list of runs last showed none.
"""

import math

import attrs

from .._runtime.commands import Flow
from .._runtime.context import CallContext
from .._runtime.task_view import TaskView
from .._task.record import Record, suspects_found
from .._values.outcomes import Candidate
from .._values.reasons import Problem, Reason
from .._values.time import HOUR, MINUTE, Stamp, greatest_age
from .._wire.lookups import USER_PATH, Run, read_runs, runs_path
from .._wire.request_errors import RequestError, read_request_error
from .verdicts import ENDED, Outlook, Undecided, Unpaid, doubt_of, judge
from .verify import HANDLER_LIFE, fetch_report

LOCK = 10 * MINUTE
_SAFE_LOCK = 9 * MINUTE
_SAFE_REPLAY = 23 * HOUR
_MOST_PAGES = 50


@attrs.frozen
class Clearance:
    """What the list of runs showed, if it had to be read."""

    listed_at: Stamp | None = None
    send_ids: frozenset[str] = frozenset()
    busy_at: float | None = None


def protection_left(record: Record, clearance: Clearance, now: Stamp) -> float:
    """For how many more seconds the open sends may be repeated."""
    left = 0.0 if record.blocked else math.inf
    # A 409 since the listing may come from a handler that died after its run had ended.
    listed_at = clearance.listed_at if clearance.busy_at == record.busy_at else None
    for send in record.sends:
        age = greatest_age(send.at, now)
        unchecked = age
        if listed_at and send.id in clearance.send_ids:
            unchecked = min(age, greatest_age(listed_at, now))
        left = min(left, _SAFE_LOCK - unchecked, _SAFE_REPLAY - age)
    return left


def is_young(record: Record, now: Stamp) -> bool:
    return protection_left(record, Clearance(), now) > 1


def sync_server_clock(call: CallContext) -> Flow[RequestError | None]:
    """Any reply carries the server's time, which another machine's clock cannot falsify."""
    if call.server_clock_synced:
        return None
    answer = yield from call.request(USER_PATH)
    return None if call.server_clock_synced else read_request_error(answer)


def clear_resend(call: CallContext, book: TaskView) -> Flow[Clearance | Undecided]:
    if setback := (yield from sync_server_clock(call)):
        return doubt_of(setback, "retry")
    record, now = book.record, call.stamp()
    young = is_young(record, now)
    if young and not record.shared_key:
        return Clearance()

    clearance = Clearance(now, frozenset(send.id for send in record.sends), record.busy_at)
    found = yield from list_candidates(call, book)
    candidates = () if isinstance(found, RequestError) else found
    if record.blocked:
        return Undecided(record.blocked, "resolve", candidates=candidates)
    if protection_left(record, clearance, now) <= 1:
        message = (
            "A send was never answered, and it is too old to repeat (over 23 hours, or this "
            "machine's clock went back): its key may no longer stop a second payment."
        )
        return Undecided(Problem(Reason.KEY_EXPIRED, message), "resolve", candidates=candidates)

    result: Undecided | RequestError | None = found if isinstance(found, RequestError) else None
    if result is None:
        result = yield from _look_for_crash(call, book, candidates, young)
    if isinstance(result, Undecided):
        return result
    if result is None:
        return clearance
    if young:  # The list was only an extra care, against a client that shares no journal.
        return Clearance()
    message = (
        "A send was never answered, and KeeperHub's runs, which must be checked before it is "
        f"repeated, cannot be read whole. {result.problem.message}"
    )
    problem = attrs.evolve(result.problem, reason=Reason.RUNS_UNREADABLE, message=message)
    doubt = attrs.evolve(doubt_of(result, "retry"), problem=problem, candidates=candidates)
    return doubt if result.retryable else attrs.evolve(doubt, next_step="resolve")


def _look_for_crash(
    call: CallContext, book: TaskView, candidates: tuple[Candidate, ...], young: bool
) -> Flow[Undecided | RequestError | None]:
    record = book.record
    busy_at = None if young else record.busy_at
    running, ended = [], []
    for candidate in candidates:
        started = candidate.started_at.timestamp()
        could_hold_lock = busy_at is not None and started < busy_at
        if candidate.status in ("success", "error") and not could_hold_lock:
            continue
        report = yield from fetch_report(call, candidate.execution_id)
        if isinstance(report, RequestError):
            return report
        if isinstance(judge(report), Unpaid):
            continue
        if report.seen.status not in ENDED:
            running.append(started)
        elif busy_at is not None and could_hold_lock:
            # Remembered, because settling an unconfirmed run later moves its end past the 409.
            suspected = candidate.execution_id in record.suspects
            if suspected or (report.completed_at or started) < busy_at:
                ended.append(candidate.execution_id)

    now = call.stamp()
    if ended:
        yield from book.note(lambda record: suspects_found(record, ended, now))
        message = (
            f"A send was never answered, and execution {ended[0]} ended while its key was still "
            "locked, as it does when KeeperHub crashes. So it was not sent again."
        )
        return Undecided(Problem(Reason.CRASH_SUSPECTED, message), "resolve", candidates=candidates)
    if not running:
        return None
    message = (
        "A send was never answered, and an execution that may be its own is still running, or "
        "has crashed. So it was not sent again."
    )
    problem = Problem(Reason.CRASH_SUSPECTED, message)
    if (now.server or now.wall) - min(running) < HANDLER_LIFE:
        return Undecided(problem, "retry", Outlook.PENDING, candidates=candidates)
    return Undecided(problem, "resolve", candidates=candidates)


def _windows(record: Record, now: Stamp) -> list[tuple[float, float]]:
    """When, by the server's clock, a run of the open sends can have started."""
    offset = 0 if now.server is None else now.server - now.wall
    before = MINUTE + (LOCK if record.shared_key else 0)
    windows: list[tuple[float, float]] = []
    for moment, timeout in sorted(
        (send.at.wall + offset if send.at.server is None else send.at.server, send.timeout)
        for send in record.sends
    ):
        start, end = moment - before, moment + timeout + LOCK + MINUTE
        if windows and start <= windows[-1][1]:
            start, earlier_end = windows.pop()
            end = max(end, earlier_end)
        windows.append((start, end))
    return windows


def list_candidates(
    call: CallContext, book: TaskView
) -> Flow[tuple[Candidate, ...] | RequestError]:
    """The runs that may belong to the open sends, and that no task is known to own."""
    record, found = book.record, []
    for start, end in _windows(record, call.stamp()):
        runs = yield from _list_runs(call, start, end)
        if isinstance(runs, RequestError):
            return runs
        found += [
            run.candidate
            for run in runs
            if run.kind in (None, record.kind)
            and run.chain_id in (None, record.transfer.chain.id)
            and start <= run.candidate.started_at.timestamp() <= end
        ]
    if found:
        yield from book.look(tuple(candidate.execution_id for candidate in found))
    candidates = tuple(each for each in found if each.execution_id not in book.stored.owners)
    yield call.notify("candidates", f"{len(candidates)} of KeeperHub's runs may be the lost send.")
    return candidates


def _list_runs(call: CallContext, start: float, end: float) -> Flow[list[Run] | RequestError]:
    runs: dict[str, Run] = {}
    total = None
    for number in range(1, _MOST_PAGES + 1):
        page = read_runs((yield from call.request(runs_path(start, end, number))))
        if isinstance(page, RequestError):
            return page
        total = (page.total or 0) if total is None else total
        count = len(runs)
        runs |= {run.candidate.execution_id: run for run in page.runs}
        if not page.more and len(runs) >= total:
            return list(runs.values())
        if len(runs) == count:
            break
    return RequestError(Problem(Reason.RUNS_UNREADABLE, "The list is incomplete."))
