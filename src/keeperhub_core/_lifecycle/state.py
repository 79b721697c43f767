"""What one call remembers while it works on one task."""

import enum
import math

import attrs

from .._limits.checks import LimitCheck
from .._limits.look_alikes import LookAlike, LookAlikeCheck, RowContext, duplicate_window
from .._runtime.commands import Flow
from .._runtime.context import CallContext
from .._runtime.task_view import TaskView
from .._task import events, submissions
from .._task.record import Record
from .._task.storage import Stored
from .._values.errors import JournalTimeout
from .._values.limits import Limits
from .._values.reasons import Problem, Reason
from .._values.time import MINUTE, Instant, Stamp
from .._wire.execute import DryRunPassed
from .examine import Examiner
from .verdicts import RetryBudget, Undecided

CHECK_LIFETIME = 5 * MINUTE
"""A dry run, or a recheck of an earlier failure, allows a send for this long."""


class Mode(enum.IntEnum):
    """What a call is allowed to do. Each mode includes the ones before it."""

    READ_ONCE = enum.auto()
    """Read the current status."""
    WAIT = enum.auto()
    """Keep reading the status until the execution is settled."""
    RESUME = enum.auto()
    """Repeat an open send."""
    PAY = enum.auto()
    """Begin a new attempt."""


@attrs.define
class Attempt:
    """How far this call has got with a new attempt."""

    limit_violation: Problem | None = None
    """What the limits said when the task was loaded. This only avoids a pointless dry run."""
    look_alike: LookAlike | None = None
    """What the last check found. The transaction that holds the task checks again."""
    dry_run: DryRunPassed | None = None
    simulated_at: Instant | None = None
    approved: bool = False
    refusal: Problem | None = None
    """Why this call begins no attempt. It may still recover a send that another call left open."""


class CallState:
    """The state that the phases of one call share.

    ``requested`` is a new record for the operation that the caller passed. It can differ from the
    stored record, because a task that has failed may be given other details.
    """

    def __init__(
        self,
        context: CallContext,
        task: TaskView,
        mode: Mode,
        requested: Record | None = None,
        limits: tuple[Limits, ...] = (),
        waits_for_approval: bool = False,
        row: RowContext | None = None,
    ) -> None:
        self.context = context
        self.task = task
        self.mode = mode
        self.own_limits = limits
        self.waits_for_approval = waits_for_approval
        self.row = row
        self.is_worker = False
        """A worker begins an attempt only while the task is submitted."""
        self.asked_at = math.inf
        """When the batch or the activity that makes this call began, by the wall clock. Its later
        calls and its retries are not new requests, so they do not undo a cancellation."""
        self.requested = requested or task.record
        self.initial = task.record
        """The record as it was when this call began."""
        self.examiner = Examiner(context)
        self.retries = RetryBudget(context, waits=mode >= Mode.WAIT)
        self.attempt = Attempt()
        self.rechecked_at: dict[str, Instant] = {}
        """When each execution of an earlier, unproven failure was last read. See ``recheck.py``."""
        self.wallet_checked_at: Instant | None = None
        """When no outside run was found to hold the task. See ``wallet_check.py``."""
        self.was_unresolved = not task.record.is_unpaid
        self.has_sent = False
        self.may_have_paid = False
        """A send of this call may have moved money, as opposed to being refused or replayed."""
        self.failure: Problem | None = None
        """An execution failed during this call. After that, the call sends nothing more."""
        self.last_undecided: Undecided | None = None
        """The explanation to give if the call ends as ``Unknown``."""
        self.gave_up = False
        """The call makes no more requests, so its outcome is what the journal shows."""

    @property
    def record(self) -> Record:
        return self.task.record

    @property
    def limits(self) -> tuple[Limits, ...]:
        """The call's own limits, and the journal's."""
        return self.context.client.with_stored_limits(self.own_limits)

    @property
    def may_send(self) -> bool:
        return self.mode >= Mode.RESUME

    @property
    def may_begin_attempt(self) -> bool:
        is_wanted = self.submission_time_left(self.record, self.context.stamp()) > 0
        return self.mode is Mode.PAY and is_wanted and not (self.failure or self.attempt.refusal)

    def submission_time_left(self, record: Record, now: Stamp) -> float:
        """Return for how many more seconds the queue lets this call begin an attempt."""
        return submissions.time_left(record, now) if self.is_worker else math.inf

    def was_ended(self, record: Record) -> bool:
        """Return whether the task has been cancelled or given up since it was asked for."""
        return record.has_ended_since(self.initial, self.asked_at)

    def limit_check(self) -> LimitCheck:
        now, pooled = self.context.stamp(), self.context.client.service_limits
        return LimitCheck(self.limits, self.requested.operation, now, service_limits=pooled)

    def look_alike_check(self) -> LookAlikeCheck:
        window = duplicate_window(self.limits)
        return LookAlikeCheck(self.requested, self.context.stamp(), window, self.row)

    def failure_since_start(self, record: Record) -> Problem | None:
        """Return a failure of the requested operation that anyone recorded since the call began."""
        if self.was_ended(record):
            return record.final_failure or submissions.CANCELLED
        if record.key != self.requested.key:
            return None
        added = record.position - self.initial.position
        new_history = record.history[-added:] if added > 0 else ()
        is_declared = record.failure and record.failure.reason == Reason.DECLARED_UNPAID
        if is_declared and any(entry.kind == "resolved" for entry in new_history):
            return record.failure
        for execution in record.executions:
            if execution.failure and not self.had_failed_at_start(execution.id):
                return execution.failure
        return None

    def had_failed_at_start(self, execution_id: str) -> bool:
        execution = self.initial.execution(execution_id)
        return bool(execution and execution.failure)

    def refuse_attempt(self, problem: Problem) -> Flow[None]:
        """End this call's attempt without a send, and store the reason in the task's record."""
        self.attempt.refusal = problem
        requested, now = self.requested, self.context.stamp()

        def fail(record: Record, _: Stored) -> Record:
            if self.was_ended(record):
                return record
            return events.attempt_failed(record, requested, problem, now)

        if not (yield from self.task.commit(fail, wait_until_deadline=False)):
            self.raise_if_journal_is_broken()

    def raise_if_journal_is_broken(self) -> None:
        """Raise the journal's error, unless it is a time-out or this call has sent something.

        Callers rely on a ``JournalError`` meaning that the call sent nothing.
        """
        error = self.task.error
        if error and not self.has_sent and not isinstance(error, JournalTimeout):
            raise error
