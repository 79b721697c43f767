"""Journal commands that submit and cancel a task. They need no API key.

Each function takes the time in epoch seconds as ``now``, and the journal's time-out in seconds.
"""

from collections.abc import Sequence

from attrs import evolve

from ._limits.look_alikes import RowContext
from ._machine import as_operation, checked
from ._task import approvals, submissions
from ._task.codec import decode, encode
from ._task.record import Approval, Record, Submission, new_record
from ._task.storage import Row, Stored, UseJournal
from ._task.stored_limits import readable_limits
from ._values.contracts.call import ContractCall
from ._values.errors import ConfigurationError
from ._values.limits import Limits
from ._values.policy import Duration, check_flag, check_note, parse_duration
from ._values.tasks import CancelRefused, TaskConflict
from ._values.time import Stamp
from ._values.transfer import Transfer, parse_task_id

_MAX_EQUAL_ROWS = 100
"""A row with more equals than this is checked as if its file were not known."""


def submit_command(
    operation: Transfer | ContractCall,
    *,
    limits: Sequence[Limits] = (),
    expires_after: Duration = submissions.DEFAULT_LIFETIME,
    allow_repeat: bool = False,
    hold: bool = False,
    by: str | None = None,
    row: RowContext | None = None,
    now: float,
    timeout: float,
) -> UseJournal:
    """Return the command that submits an operation. Its ``change`` may raise ``TaskConflict``."""
    limits = [checked("limits", each, Limits) for each in limits]
    by, at = None if by is None else check_note("by", by), Stamp(now, 0, "")
    if check_flag("hold", hold) and not by:
        raise ConfigurationError("hold needs by, the name of the person who asks for the payment")
    requested = evolve(
        new_record(as_operation(operation)),
        allow_repeat=check_flag("allow_repeat", allow_repeat),
        invoice=row.invoice if row else None,
    )
    equal_rows = row.equal_rows if row and len(row.equal_rows) <= _MAX_EQUAL_ROWS else ()
    submission = Submission(
        at=now,
        expires_at=now + parse_duration("expires_after", expires_after),
        limits=submissions.limits_to_keep(limits, requested.operation),
        allow_repeat=allow_repeat,
        equal_rows=tuple(sorted(equal_rows)),
        may_repeat_batch=bool(row and row.may_repeat_batch),
    )

    excluded = (by,) if hold and by else ()

    def submit(record: Record, needed: int) -> Record:
        rejection = approvals.rejection_of(record, requested)
        if rejection and record.key != requested.key:
            message = f"{rejection.detail} Task {record.task_id!r} is now {record.operation.value}."
            raise TaskConflict(message, earlier=record.operation.value, state=record.state)
        if record.conflicts_with(requested, all(each.replace_requests for each in limits)):
            raise record.conflict()
        if record.payment or rejection or (hold and not record.is_unpaid):
            return record
        record = approvals.no_longer_a_repeat(record, requested, at)
        if earlier := record.submission:
            if hold:
                record = approvals.tightened(record, at, needed, excluded)
            if allow_repeat and not earlier.allow_repeat:
                return evolve(record, submission=evolve(earlier, allow_repeat=True))
            return record
        # A task that has been held is never sent without an approval, so its request is renewed.
        has_lapsed = record.approval and not submissions.has_live_request(record, requested, at)
        request = None
        if record.is_unpaid and (hold or has_lapsed):
            request = _new_request(record.approval, limits, by if hold else None, now)
            reasons = (*request.reasons, *(row.accepted_doubts if row else ()))
            request = evolve(
                request, reasons=tuple(dict.fromkeys(reasons)), needed=needed, excluded=excluded
            )
            request = approvals.in_place_of(record, request)
        record = submissions.submitted(record, requested, submission, at, by)
        if not request:
            return record
        held = approvals.requested(record, requested, request, at)
        return evolve(held, repeats=record.repeats)

    def change(stored: Stored) -> Row | None:
        before = requested if stored.document is None else decode(stored.document)
        all_limits = (*limits, *readable_limits(stored.limits))
        after = submit(before, max((each.approvals_needed for each in all_limits), default=1))
        return None if after is before else encode(after)

    return UseJournal(task_id=requested.task_id, timeout=timeout, change=change, read_limits=hold)


def cancel_command(task_id: str, *, by: str | None, now: float, timeout: float) -> UseJournal:
    """Return the command that cancels a task. Its ``change`` may raise ``CancelRefused``."""
    task_id, by = parse_task_id(task_id), None if by is None else check_note("by", by)

    def change(stored: Stored) -> Row | None:
        if stored.document is None:
            raise CancelRefused(f"This journal has no task {task_id!r}.")
        before = decode(stored.document)
        after = submissions.cancelled(before, by, Stamp(now, 0, ""))
        return None if after is before else encode(after)

    return UseJournal(task_id=task_id, timeout=timeout, change=change)


def _new_request(
    earlier: Approval | None, limits: Sequence[Limits], asked_by: str | None, now: float
) -> Approval:
    """Return a request that nobody has decided, and that asks no less than the earlier one."""
    request = earlier or Approval("", "waiting", (), now, now, approvals.DEFAULT_LIFETIME)
    lifetime = min([request.lifetime, *(each.approval_lifetime for each in limits)])
    reasons = (*request.reasons, *([f"{asked_by} submitted it for approval."] if asked_by else []))
    return evolve(
        request,
        state="waiting",
        reasons=tuple(dict.fromkeys(reasons)),
        requested_at=now,
        expires_at=now + lifetime,
        has_ended=False,
        lifetime=lifetime,
        decided_by=None,
        note=None,
        approvers=(),
        only_repeat=request.only_repeat and not asked_by,
    )
