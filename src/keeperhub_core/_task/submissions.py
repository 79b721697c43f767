"""The events that put a task in the queue and take it out, and when a worker next looks at it.

A *submission* asks a worker to pay a task. It stays in the task's record, through any number of
attempts and any wait for approval, until one of these ends it:

    The task is paid.
    A person cancels or rejects it.
    It expires, or its request for approval does.
    An attempt fails in a way that needs fixing, or too many attempts revert.

All but the first need a task with nothing open, and leave it *finally* failed: nothing more is sent
unless someone asks again. A send needs the submission in the transaction that records it, so
exactly one of a cancellation and a send wins a race.
"""

from collections.abc import Sequence

from attrs import evolve

from .._operations.base import Operation
from .._values.errors import ConfigurationError
from .._values.limits import Limits
from .._values.reasons import NEEDS_FIX, STOPS_A_BATCH, Problem, Reason
from .._values.tasks import CancelRefused
from .._values.time import DAY, MINUTE, Stamp
from .events import add_history, finally_failed, for_new_attempt
from .record import Postponement, Record, Submission
from .stored_limits import encode_limits

DEFAULT_LIFETIME = 7 * DAY
MAX_REVERTS = 3

# These three are in seconds.
_FIRST_DELAY = 5.0
_MAX_DELAY = 15 * MINUTE
_CALLER_GRACE = 5.0
"""How long a worker leaves an unresolved task to the call that sent it."""
_DELAY_GROWTH = 4

QUEUED = Problem(Reason.QUEUED, "It is in the queue, and a worker will pay it.")
CANCELLED = Problem(Reason.CANCELLED, "It was cancelled, and nothing was paid.")
_HAS_CALLBACK = "callback"
"""Stands for limits that cannot be stored."""


def limits_to_keep(all_limits: Sequence[Limits], operation: Operation) -> tuple[str, ...]:
    """Return the limits in their stored form. Of a list of addresses, only the task's is kept."""
    own = {operation.spending.recipient, getattr(operation.value, "contract", None)}

    def narrowed(limits: Limits) -> Limits:
        allowed = limits.recipients and limits.recipients & own
        return evolve(
            limits, recipients=allowed, blocked_recipients=limits.blocked_recipients & own
        )

    return tuple(
        _HAS_CALLBACK if each.approve else encode_limits(narrowed(each)) for each in all_limits
    )


def has_live_request(record: Record, requested: Record, at: Stamp) -> bool:
    """Return whether these details have a request for approval that has not expired."""
    return bool(
        record.approval and record.key == requested.key and not record.approval.is_expired(at)
    )


def submitted(
    record: Record, requested: Record, submission: Submission, at: Stamp, by: str | None
) -> Record:
    """Ask a worker to pay the task. One that has been sent is only paid if that send fails."""
    held = record.approval if has_live_request(record, requested, at) else None
    limits = tuple(dict.fromkeys((*(held.limits if held else ()), *submission.limits)))
    if _HAS_CALLBACK in limits:
        raise ConfigurationError(
            f"Task {record.task_id!r} cannot be submitted under limits that have approve, since a "
            "journal cannot store a function for the worker. Use ask_above in its place."
        )
    if record.is_unpaid:
        record = evolve(
            for_new_attempt(record, requested),
            wallet=record.wallet,
            key_fingerprints=record.key_fingerprints,
            failure=record.failure if held else QUEUED,
        )
    elif record.final_failure:  # Once nothing is open, this failure would end the task again.
        record = evolve(record, failure=QUEUED)
    record = evolve(record, submission=evolve(submission, limits=limits), postponement=None)
    return add_history(record, at, "submitted", f"Submitted: {record.operation.value}.", by=by)


def cancelled(record: Record, by: str | None, at: Stamp) -> Record:
    if record.outside_runs:
        raise CancelRefused(f"Task {record.task_id!r} may have been paid outside this journal.")
    if not record.is_unpaid:
        fate = "and is paid" if record.payment else "and the money may have moved"
        raise CancelRefused(f"Task {record.task_id!r} has already been sent, {fate}.")
    if record.is_rejected:
        return record
    record = finally_failed(record, CANCELLED, at)
    return add_history(
        record, at, "cancelled", f"Cancelled by {by}." if by else "Cancelled.", by=by
    )


def given_up(record: Record, problem: Problem, at: Stamp) -> Record:
    record = finally_failed(record, problem, at)
    return add_history(record, at, "given_up", problem.message, problem.execution_id)


def postponed(record: Record, times: int, not_before: float | None, at: Stamp) -> Record:
    """A worker made no progress with the task, as it had failed to ``times`` times before."""
    until = max(at.wall + growing_delay(times), not_before or 0)
    if (expiry := expires_at(record)) and expiry > at.wall:
        until = min(until, expiry)
    return evolve(record, postponement=Postponement(record.state, until, times + 1))


def growing_delay(times: int, first: float = _FIRST_DELAY, most: float = _MAX_DELAY) -> float:
    return min(first * float(_DELAY_GROWTH) ** min(times, 32), most)


def expires_at(record: Record) -> float | None:
    """Return the time after which a worker begins no attempt, if the task is submitted."""
    if not record.submission:
        return None
    ends = (each.expires_at for each in (record.submission, record.approval) if each)
    return min(ends)


def time_left(record: Record, now: Stamp) -> float:
    """Return for how many more seconds a worker may begin an attempt."""
    if not record.submission or record.submission.reverts >= MAX_REVERTS:
        return 0
    seconds = record.submission.expires_at - now.wall
    return min(seconds, record.approval.time_left(now)) if record.approval else seconds


def reason_to_give_up(record: Record, problem: Problem | None, now: Stamp) -> Problem | None:
    """Decide whether a submitted task is over, given why its latest attempt failed, if any did."""
    assert record.submission
    last = problem or record.failure or QUEUED
    if record.submission.reverts >= MAX_REVERTS:
        message = f"It reverted {MAX_REVERTS} times, so it is not tried again."
        return evolve(last, reason=Reason.REVERTED, message=message)
    if time_left(record, now) <= 0:
        cause = (
            "" if last.reason in (Reason.QUEUED, Reason.NOT_SENT) else f" Before: {last.message}"
        )
        return Problem(Reason.EXPIRED, f"It expired before it could be paid.{cause}")
    # A bad API key, say, is the worker's fault and not the task's, so the task keeps its place.
    if problem and problem.reason in NEEDS_FIX - STOPS_A_BATCH and record.state != "held":
        return problem
    return None


def due_at(record: Record) -> float | None:
    """Return when a worker should next look at the task, or None if it never needs to."""
    state, submission, postponement = record.state, record.submission, record.postponement
    if not submission and state != "unresolved":
        return None
    if postponement and postponement.state == state:
        return postponement.until
    if submission:
        return expires_at(record) if state == "held" else submission.at
    requests_end = (send.at.wall + send.timeout for send in record.sends if send.ended is None)
    return max(requests_end, default=record.history[-1].at) + _CALLER_GRACE
