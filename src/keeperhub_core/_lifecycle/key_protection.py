"""Whether the idempotency key still makes it safe to repeat a send.

KeeperHub holds a key for 24 hours after its execution ends. But if the handler crashes, perhaps
after it has paid, the key is only locked for 10 minutes, and a repeat after that pays again.
KeeperHub also frees a key at once when it believes that the execution paid nothing, and it can be
wrong about that. So its runs are listed before every repeat and, with a margin on both periods:

    Age of the send     It may be repeated
    ----------------    -------------------------------------------------------------------
    under 9 minutes     unless a candidate failed without proof, and so freed its key.
    up to 23 hours      for 9 minutes after a listing in which every candidate is ruled out.
    older               never.
"""

import math

import attrs

from .._runtime.commands import Flow
from .._runtime.context import CallContext
from .._runtime.task_view import TaskView
from .._task.record import Record
from .._values.outcomes import Candidate
from .._values.reasons import Problem, Reason
from .._values.time import HOUR, MINUTE, Stamp, greatest_age
from .._wire.lookups import USER_PATH
from .._wire.request_errors import RequestError, read_request_error
from .candidates import PossibleRun, examine_candidate
from .verdicts import Cause, Paid, Undecided, undecided_after

_SAFE_LOCK = 9 * MINUTE
_SAFE_REPLAY = 23 * HOUR

_TOO_OLD = Problem(
    Reason.KEY_EXPIRED,
    "A send was never answered, and it is too old to repeat (over 23 hours, or this machine's "
    "clock went back): its key may no longer stop a second payment.",
)


@attrs.frozen
class Clearance:
    """Records a listing in which every candidate was ruled out. The default means "none"."""

    listed_at: Stamp | None = None
    send_ids: frozenset[str] = frozenset()
    """The sends that were open then. The listing says nothing about later ones."""


def protection_left(record: Record, clearance: Clearance, now: Stamp) -> float:
    """Return for how many more seconds the open sends may be repeated."""
    seconds = 0.0 if record.resend_blocker else math.inf
    for send in record.sends:
        age = unwatched_for = greatest_age(send.at, now)
        if clearance.listed_at and send.id in clearance.send_ids:
            unwatched_for = min(age, greatest_age(clearance.listed_at, now))
        seconds = min(seconds, _SAFE_LOCK - unwatched_for, _SAFE_REPLAY - age)
    return seconds


def sends_are_recent(record: Record, now: Stamp) -> bool:
    """Return whether even a crashed handler would still be holding the key's lock."""
    return protection_left(record, Clearance(), now) > 1


def sync_server_clock(context: CallContext) -> Flow[RequestError | None]:
    """Make a request for its ``Date`` header, unless this call already knows the server's time.

    Keys expire by the server's clock, and the send may have been made on another machine.
    """
    if context.server_clock_synced:
        return None
    answer = yield from context.request(USER_PATH)
    return None if context.server_clock_synced else read_request_error(answer)


def check_repeat_is_safe(
    context: CallContext,
    task: TaskView,
    record: Record,
    candidates: tuple[Candidate, ...] | RequestError,
    listed_at: Stamp,
    relies_on_lock: bool,
) -> Flow[Clearance | Undecided]:
    """Return a ``Clearance`` if the open sends may be repeated now, or else the reason why not.

    ``relies_on_lock`` chooses the first row of the table above.
    """
    send_ids = frozenset(send.id for send in record.sends)
    clearance = Clearance() if relies_on_lock else Clearance(listed_at, send_ids)
    if record.resend_blocker:
        return Undecided(record.resend_blocker, "resolve")
    if protection_left(record, clearance, listed_at) <= 1:
        return Undecided(_TOO_OLD, "resolve")
    if isinstance(candidates, RequestError):
        return _runs_unreadable(candidates)

    # A run that is still going on comes first, since waiting for it may settle the task.
    for candidate in sorted(candidates, key=lambda each: each.status != "running"):
        if relies_on_lock and candidate.status != "error":
            continue
        run = yield from examine_candidate(context, task, record, candidate.execution_id)
        if isinstance(run, RequestError):
            return _runs_unreadable(run)
        if run and _freed_its_key(run):
            why = "KeeperHub has freed its key without proof that it did not pay"
            return Undecided(_not_repeated(Reason.UNPROVEN, candidate, why), "resolve")
        if run and not relies_on_lock:
            return _may_have_crashed(candidate, run.verdict)
    return clearance


def _freed_its_key(run: PossibleRun) -> bool:
    reported_unsent = isinstance(run.verdict, Undecided) and run.verdict.reported_unsent
    return reported_unsent or run.snapshot.has_inner_failure


def _may_have_crashed(candidate: Candidate, verdict: Paid | Undecided) -> Undecided:
    # A run that was listed as running may have completed since. Its key can then name it.
    is_in_progress = isinstance(verdict, Paid) or verdict.cause is Cause.PENDING
    if candidate.status == "running" and is_in_progress:
        problem = _not_repeated(
            Reason.CRASH_SUSPECTED, candidate, "It is still running, or has crashed"
        )
        return Undecided(problem, "retry", Cause.PENDING)
    why = "KeeperHub does not tie it to this task's key, which is what a crash leaves behind"
    return Undecided(_not_repeated(Reason.CRASH_SUSPECTED, candidate, why), "resolve")


def _not_repeated(reason: Reason, candidate: Candidate, why: str) -> Problem:
    return Problem(
        reason,
        f"A send was never answered, and execution {candidate.execution_id} may be its own. "
        f"{why}, so the send was not repeated.",
    )


def _runs_unreadable(error: RequestError) -> Undecided:
    message = (
        "A send was never answered, and KeeperHub's runs, which must be checked before it is "
        f"repeated, cannot be read whole. {error.problem.message}"
    )
    problem = attrs.evolve(error.problem, reason=Reason.RUNS_UNREADABLE, message=message)
    # Even a refusal can be a brief fault of the server, so it gets a few more tries.
    cause = max(undecided_after(error, "retry").cause, Cause.REFUSED)
    return Undecided(problem, "retry" if error.retryable else "resolve", cause, error.retry_after)
