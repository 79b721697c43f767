"""Journal commands that record a person's decision on an approval. They need no API key.

Each function takes the time in epoch seconds as ``now``, and the journal's time-out in seconds. The
command's ``change`` raises ``ApprovalRefused`` if the decision cannot be recorded.
"""

from collections.abc import Callable
from functools import partial

from .._values.approvals import ApprovalRefused
from .._values.policy import check_note
from .._values.time import Stamp
from .._values.transfer import parse_task_id
from . import approvals
from .codec import decode, encode
from .record import Record
from .storage import Row, Stored, UseJournal


def approve_command(
    task_id: str,
    *,
    fingerprint: str,
    by: str,
    note: str | None,
    now: float,
    timeout: float,
    lift_rejection: bool = False,
) -> UseJournal:
    """Return the command that approves the operation with this fingerprint."""
    given = check_note("fingerprint", fingerprint).lower()
    event = partial(approvals.approved, given_fingerprint=given, lift_rejection=lift_rejection)
    return _command(event, task_id, by, note, now, timeout)


def reject_command(
    task_id: str, *, by: str, note: str | None, now: float, timeout: float
) -> UseJournal:
    """Return the command that rejects a task."""
    return _command(approvals.rejected, task_id, by, note, now, timeout)


def withdraw_command(
    task_id: str, *, by: str, note: str | None, now: float, timeout: float
) -> UseJournal:
    """Return the command that takes back an approval or a rejection."""
    return _command(approvals.withdrawn, task_id, by, note, now, timeout)


def _command(
    event: Callable[..., Record],
    task_id: str,
    by: str,
    note: str | None,
    now: float,
    timeout: float,
) -> UseJournal:
    task_id, by = parse_task_id(task_id), check_note("by", by)
    note = check_note("note", note) if note else None

    def change(stored: Stored) -> Row | None:
        if stored.document is None:
            raise ApprovalRefused(f"This journal has no task {task_id!r}.")
        before = decode(stored.document)
        after = event(before, by=by, note=note, at=Stamp(now, 0, ""))
        return None if after is before else encode(after)

    return UseJournal(task_id=task_id, timeout=timeout, change=change)
