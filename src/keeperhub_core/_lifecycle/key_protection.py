"""Whether the idempotency key still makes it safe to repeat a send.

KeeperHub holds a key for 24 hours after its execution ends. But if the handler crashes, perhaps
after it has broadcast the transaction, the key is only locked for 10 minutes, and a repeat after
that pays again. So, with a margin on both periods:

- A send under 9 minutes old can be repeated even if its handler has crashed.
- A send up to 23 hours old can be repeated for 9 minutes after a look at KeeperHub's runs has shown
  no sign of a crashed handler.
- An older send is never repeated. A person has to resolve the task.

KeeperHub also frees a key at once when it believes that the execution paid nothing, and it can be
wrong about that. So the runs are checked for such a failure before every repeat, however recent.
"""

import math

import attrs

from .._runtime.commands import Flow
from .._runtime.context import CallContext
from .._runtime.task_view import TaskView
from .._task import events
from .._task.record import Record
from .._values.outcomes import Candidate
from .._values.reasons import Problem, Reason
from .._values.time import HOUR, MINUTE, Stamp, greatest_age
from .._wire.lookups import USER_PATH
from .._wire.request_errors import RequestError, read_request_error
from .._wire.status import StatusReport
from .candidates import list_candidates
from .examine import HANDLER_LIFETIME, fetch_status
from .retries import FEW_TRIES
from .verdicts import ENDED_STATUSES, Cause, Undecided, Unpaid, judge, undecided_after

_SAFE_LOCK = 9 * MINUTE
_SAFE_REPLAY = 23 * HOUR


@attrs.frozen
class CrashCheck:
    """Records that the list of runs showed no crashed handler. The default means "not listed"."""

    listed_at: Stamp | None = None
    send_ids: frozenset[str] = frozenset()
    """The sends that were open then. The check says nothing about later ones."""
    key_locked_at: float | None = None
    """The record's ``key_locked_at`` then."""


def protection_left(record: Record, check: CrashCheck, now: Stamp) -> float:
    """Return for how many more seconds the open sends may be repeated."""
    seconds = 0.0 if record.resend_blocker else math.inf
    # A 409 since the listing voids it: the lock may be that of a handler which has since died.
    listed_at = check.listed_at if check.key_locked_at == record.key_locked_at else None
    for send in record.sends:
        age = time_since_check = greatest_age(send.at, now)
        if listed_at and send.id in check.send_ids:
            time_since_check = min(age, greatest_age(listed_at, now))
        seconds = min(seconds, _SAFE_LOCK - time_since_check, _SAFE_REPLAY - age)
    return seconds


def sends_are_recent(record: Record, now: Stamp) -> bool:
    """Return whether even a crashed handler would still be holding the key's lock."""
    return protection_left(record, CrashCheck(), now) > 1


def sync_server_clock(context: CallContext) -> Flow[RequestError | None]:
    """Make a request for its ``Date`` header, unless this call already knows the server's time.

    Keys expire by the server's clock, and the send may have been made on another machine.
    """
    if context.server_clock_synced:
        return None
    answer = yield from context.request(USER_PATH)
    return None if context.server_clock_synced else read_request_error(answer)


def check_resend_is_safe(context: CallContext, task: TaskView) -> Flow[CrashCheck | Undecided]:
    """Return a ``CrashCheck`` if the open sends may be repeated now, or else the reason why not."""
    if error := (yield from sync_server_clock(context)):
        return undecided_after(error, "retry")
    record, now = task.record, context.stamp()
    is_recent = sends_are_recent(record, now)
    # If another client used the key first, its lock is older than our send, by an unknown time.
    if is_recent and not record.key_used_elsewhere:
        return (yield from _look_for_freed_key(context, task)) or CrashCheck()

    check = CrashCheck(now, frozenset(send.id for send in record.sends), record.key_locked_at)
    listed = yield from list_candidates(context, task)
    candidates = () if isinstance(listed, RequestError) else listed
    if record.resend_blocker:
        return Undecided(record.resend_blocker, "resolve", candidates=candidates)
    if protection_left(record, check, now) <= 1:
        message = (
            "A send was never answered, and it is too old to repeat (over 23 hours, or this "
            "machine's clock went back): its key may no longer stop a second payment."
        )
        return Undecided(Problem(Reason.KEY_EXPIRED, message), "resolve", candidates=candidates)
    if isinstance(listed, RequestError):
        return _runs_unreadable(listed)
    obstacle = yield from _look_for_crash(context, task, candidates, is_recent)
    return attrs.evolve(obstacle, candidates=candidates) if obstacle else check


def _look_for_freed_key(context: CallContext, task: TaskView) -> Flow[Undecided | None]:
    """Look among a recent send's candidates for one that freed its key, but may have paid.

    A server that keeps refusing to list its runs does not stop the repeat, or no lost reply could
    be recovered there. docs/guarantees.md lists that among the assumptions.
    """
    for attempt in range(FEW_TRIES):  # A single refusal can be a brief fault of the server.
        if attempt:
            yield from context.back_off(None)
        candidates = yield from list_candidates(context, task)
        if not isinstance(candidates, RequestError):
            break
        if candidates.retryable or candidates.problem.reason == Reason.RUNS_UNREADABLE:
            return _runs_unreadable(attrs.evolve(candidates, retryable=True))
    else:
        return None
    for candidate in (each for each in candidates if each.status == "error"):
        report = yield from fetch_status(context, candidate.execution_id)
        if isinstance(report, RequestError):
            return _runs_unreadable(report)
        if obstacle := _freed_key_without_proof(report):
            return attrs.evolve(obstacle, candidates=candidates)
    return None


def _freed_key_without_proof(report: StatusReport) -> Undecided | None:
    verdict = judge(report)
    reported_unsent = isinstance(verdict, Undecided) and verdict.reported_unsent
    if not (reported_unsent or report.snapshot.has_inner_failure):
        return None
    message = (
        f"A send was never answered, and execution {report.snapshot.id} may be its own. KeeperHub "
        "has freed its key without proof that it did not pay, so the send was not repeated."
    )
    return Undecided(Problem(Reason.UNPROVEN, message), "resolve")


def _look_for_crash(
    context: CallContext, task: TaskView, candidates: tuple[Candidate, ...], is_recent: bool
) -> Flow[Undecided | None]:
    """Look among the candidates for either sign of a crashed handler.

    One sign is an execution that is still running. The other is an execution that had already ended
    when the server answered 409 "in progress": its handler died before it stored the key.

    A failed execution that may have paid all the same counts too, because failing freed its key.
    """
    record = task.record
    locked_at = -math.inf if is_recent else record.key_locked_at or -math.inf
    running_since, ended_while_locked = [], []
    for candidate in candidates:
        started_at = candidate.started_at.timestamp()
        could_hold_lock = started_at < locked_at
        if candidate.status == "success" and not could_hold_lock:
            continue
        report = yield from fetch_status(context, candidate.execution_id)
        if isinstance(report, RequestError):
            return _runs_unreadable(report)
        if isinstance(judge(report), Unpaid):
            continue
        if obstacle := _freed_key_without_proof(report):
            return obstacle
        # Suspects are stored, since settling an unconfirmed execution moves its end past the 409.
        was_suspected = candidate.execution_id in record.suspected_crashes
        if report.snapshot.status not in ENDED_STATUSES:
            running_since.append(started_at)
        elif could_hold_lock and (was_suspected or (report.completed_at or started_at) < locked_at):
            ended_while_locked.append(candidate.execution_id)

    now = context.stamp()
    if ended_while_locked:
        yield from task.apply(
            lambda latest: events.crash_suspected(latest, ended_while_locked, now)
        )
        message = (
            f"A send was never answered, and execution {ended_while_locked[0]} ended while its key "
            "was still locked, as it does when KeeperHub crashes. So it was not sent again."
        )
        return Undecided(Problem(Reason.CRASH_SUSPECTED, message), "resolve")
    if not running_since:
        return None
    problem = Problem(
        Reason.CRASH_SUSPECTED,
        "A send was never answered, and an execution that may be its own is still running, or "
        "has crashed. So it was not sent again.",
    )
    if (now.server or now.wall) - min(running_since) < HANDLER_LIFETIME:
        return Undecided(problem, "retry", Cause.PENDING)
    return Undecided(problem, "resolve")


def _runs_unreadable(error: RequestError) -> Undecided:
    message = (
        "A send was never answered, and KeeperHub's runs, which must be checked before it is "
        f"repeated, cannot be read whole. {error.problem.message}"
    )
    return attrs.evolve(
        undecided_after(error, "retry"),
        problem=attrs.evolve(error.problem, reason=Reason.RUNS_UNREADABLE, message=message),
        next_step="retry" if error.retryable else "resolve",
    )
