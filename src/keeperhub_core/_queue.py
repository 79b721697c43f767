"""Journal commands that submit and cancel a task. They need no API key.

Each function takes the time in epoch seconds as ``now``, and the journal's time-out in seconds.
"""

from collections.abc import Sequence

import attrs
from attrs import evolve

from ._limits.look_alikes import RowContext
from ._machine import as_operation, checked
from ._task import approvals, submissions
from ._task.approvals import DEFAULT_LIFETIME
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
    by = None if by is None else check_note("by", by)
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
    submitter = _Submitter(
        requested=requested,
        submission=submission,
        limits=limits,
        hold=hold,
        by=by,
        accepted_doubts=row.accepted_doubts if row else (),
    )

    def change(stored: Stored) -> Row | None:
        before = requested if stored.document is None else decode(stored.document)
        all_limits = (*limits, *readable_limits(stored.limits))
        needed = max((each.approvals_needed for each in all_limits), default=1)
        after = submitter.submit(before, needed)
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


@attrs.frozen(kw_only=True)
class _Submitter:
    """What one call of ``submit`` asks for, and what that does to the task's stored record."""

    requested: Record
    submission: Submission
    limits: Sequence[Limits]
    hold: bool
    by: str | None
    accepted_doubts: tuple[str, ...]

    def submit(self, record: Record, approvals_needed: int) -> Record:
        self._check_no_conflict(record)
        is_too_late_to_hold = self.hold and not record.is_unpaid
        is_rejected = approvals.rejection_of(record, self.requested) is not None
        if record.payment or is_rejected or is_too_late_to_hold:
            return record
        record = approvals.no_longer_a_repeat(record, self.requested, self._at)
        if record.submission:
            return self._submit_again(record, record.submission, approvals_needed)

        queued = submissions.submitted(record, self.requested, self.submission, self._at, self.by)
        if self.hold and self._has_live_request(record) and _has_asker(record):
            return approvals.tightened(queued, self._at, approvals_needed)  # It stays theirs.
        if not self._needs_request(record):
            return queued
        request = self._new_request(record, approvals_needed)
        held = approvals.requested(queued, self.requested, request, self._at)
        return evolve(held, repeats=queued.repeats)

    @property
    def _at(self) -> Stamp:
        return Stamp(self.submission.at, 0, "")

    @property
    def _excluded(self) -> tuple[str, ...]:
        """The people who may not approve the task."""
        return (self.by,) if self.hold and self.by else ()

    def _check_no_conflict(self, record: Record) -> None:
        rejection = approvals.rejection_of(record, self.requested)
        if rejection and record.key != self.requested.key:
            message = f"{rejection.detail} Task {record.task_id!r} is now {record.operation.value}."
            raise TaskConflict(message, earlier=record.operation.value, state=record.state)
        may_replace_request = all(each.replace_requests for each in self.limits)
        if record.conflicts_with(self.requested, may_replace_request):
            raise record.conflict()

    def _submit_again(self, record: Record, earlier: Submission, approvals_needed: int) -> Record:
        """The earlier submission keeps its place, its limits and its expiry."""
        if self.hold:  # Repeating a colleague's request asks for nothing new, so it stays theirs.
            excluded = () if _has_asker(record) else self._excluded
            record = approvals.tightened(record, self._at, approvals_needed, excluded)
        if self.submission.allow_repeat and not earlier.allow_repeat:
            return evolve(record, submission=evolve(earlier, allow_repeat=True))
        return record

    def _has_live_request(self, record: Record) -> bool:
        return submissions.has_live_request(record, self.requested, self._at)

    def _needs_request(self, record: Record) -> bool:
        """A task that has been held is never sent unapproved, so a lapsed request is renewed."""
        has_lapsed = record.approval is not None and not self._has_live_request(record)
        return record.is_unpaid and (self.hold or has_lapsed)

    def _new_request(self, record: Record, approvals_needed: int) -> Approval:
        """Return a request that nobody has decided, and that asks no less than the earlier one."""
        now = self.submission.at
        earlier = record.approval or Approval("", "waiting", (), now, now, DEFAULT_LIFETIME)
        lifetime = min([earlier.lifetime, *(each.approval_lifetime for each in self.limits)])
        asked = [f"{self.by} submitted it for approval."] if self.hold else []
        request = evolve(
            earlier,
            state="waiting",
            reasons=tuple(dict.fromkeys((*earlier.reasons, *asked, *self.accepted_doubts))),
            requested_at=now,
            expires_at=now + lifetime,
            has_ended=False,
            lifetime=lifetime,
            decided_by=None,
            note=None,
            approvers=(),
            needed=approvals_needed,
            excluded=self._excluded,
            only_repeat=earlier.only_repeat and not self.hold,
        )
        return approvals.in_place_of(record, request)


def _has_asker(record: Record) -> bool:
    """Return whether a person, and not only a program, has asked for the task to be approved."""
    return bool(record.approval and record.approval.excluded)
