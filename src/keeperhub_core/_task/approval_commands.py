"""Journal commands that record a person's decision on an approval. They need no API key.

Each function takes the time in epoch seconds as ``now``, and the journal's time-out in seconds. The
command's ``change`` raises ``ApprovalRefused`` if the decision cannot be recorded.
"""

from collections.abc import Callable, Iterable
from functools import partial

from attrs import evolve

from .._values.approvals import ApprovalRefused, ApprovalRequest
from .._values.contracts.call import ContractCall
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


def mark_repeats(requests: Iterable[ApprovalRequest]) -> list[ApprovalRequest]:
    """Set ``repeats_task_id`` where the same operation was rejected under another task id."""
    requests = list(requests)
    rejected = {_details(each): each.task_id for each in requests if each.state == "rejected"}
    return [
        each
        if each.state == "rejected"
        else evolve(each, repeats_task_id=rejected.get(_details(each)))
        for each in requests
    ]


def _details(request: ApprovalRequest) -> str:
    """Everything but the task id. How a call's ABI was written does not count."""
    if isinstance(request.operation, ContractCall):
        return request.operation.transaction_digest
    return repr(request.operation.to_dict() | {"task_id": None})
