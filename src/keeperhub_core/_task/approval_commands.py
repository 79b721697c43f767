"""Journal commands that record a person's decision on an approval. They need no API key.

Each function takes the time in epoch seconds as ``now``, and the journal's time-out in seconds. The
command's ``change`` raises ``ApprovalRefused`` if the decision cannot be recorded.
"""

from collections.abc import Callable, Sequence
from functools import partial

from attrs import evolve

from .._values.approvals import ApprovalRefused
from .._values.limits import Limits
from .._values.policy import check_note
from .._values.time import Stamp
from .._values.transfer import parse_task_id
from . import approvals, submissions
from .codec import decode, encode
from .record import Record, Submission, new_record
from .storage import Row, Stored, UseJournal
from .stored_limits import decode_limits


def approve_command(
    task_id: str,
    *,
    fingerprint: str,
    by: str,
    note: str | None,
    now: float,
    timeout: float,
    lift_rejection: bool = False,
    pay: bool = False,
    limits: Sequence[Limits] = (),
) -> UseJournal:
    """Return the command that approves the operation with this fingerprint.

    With ``pay``, it also submits the task, under ``limits`` and those under which it was held.
    """
    given = check_note("fingerprint", fingerprint).lower()

    def event(record: Record, by: str, note: str | None, at: Stamp) -> Record:
        record = approvals.approved(record, given, by, note, at, lift_rejection)
        if not pay or record.submission:
            return record
        kept = submissions.limits_to_keep(limits, record.operation)
        submission = Submission(now, now + submissions.DEFAULT_LIFETIME, kept, record.allow_repeat)
        requested = evolve(new_record(record.operation), allow_repeat=record.allow_repeat)
        return submissions.submitted(record, requested, submission, at, by)

    return _command(event, task_id, by, note, now, timeout, read_limits=True)


def reject_command(
    task_id: str,
    *,
    by: str,
    note: str | None,
    now: float,
    timeout: float,
    fingerprint: str | None = None,
) -> UseJournal:
    """Return the command that rejects a task. With a fingerprint, it rejects only that request."""
    given = None if fingerprint is None else check_note("fingerprint", fingerprint).lower()
    event = partial(approvals.rejected, given_fingerprint=given)
    return _command(event, task_id, by, note, now, timeout)


def withdraw_command(
    task_id: str, *, by: str, note: str | None, now: float, timeout: float
) -> UseJournal:
    """Return the command that takes back an approval or a rejection."""
    return _command(approvals.withdrawn, task_id, by, note, now, timeout)


def withdraw_rejection_command(
    task_id: str, *, fingerprint: str, by: str, note: str | None, now: float, timeout: float
) -> UseJournal:
    """Return the command that takes back only the rejection that ``by`` made."""
    given = check_note("fingerprint", fingerprint).lower()
    event = partial(approvals.rejection_withdrawn, given_fingerprint=given)
    return _command(event, task_id, by, note, now, timeout)


def _command(
    event: Callable[..., Record],
    task_id: str,
    by: str,
    note: str | None,
    now: float,
    timeout: float,
    read_limits: bool = False,
) -> UseJournal:
    task_id, by = parse_task_id(task_id), check_note("by", by)
    note = check_note("note", note) if note else None

    def change(stored: Stored) -> Row | None:
        if stored.document is None:
            raise ApprovalRefused(f"This journal has no task {task_id!r}.")
        before = decode(stored.document)
        # The journal's limits may have come to need more people since the request was made.
        needed = max((decode_limits(each).approvals_needed for each in stored.limits), default=1)
        at = Stamp(now, 0, "")
        after = event(approvals.tightened(before, at, needed), by=by, note=note, at=at)
        return None if after is before else encode(after)

    return UseJournal(task_id=task_id, timeout=timeout, change=change, read_limits=read_limits)
