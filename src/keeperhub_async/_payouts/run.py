"""The bookkeeping of one run of a payout, which the sync and the async payout share."""

import contextlib
import os
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from attrs import evolve

from keeperhub_core import (
    BatchStopped,
    Failed,
    JournalError,
    NextStep,
    Outcome,
    Reason,
    Succeeded,
    Task,
    Transfer,
    Unknown,
)
from keeperhub_core._shared import HELD, NATIVE
from keeperhub_core.payouts import PayoutRow, Plan, PlannedRow, RowResult, RowState, make_plan
from keeperhub_core.payouts._shared import row_contexts

from .._client.journal_client import JournalClient
from .._client.sync_client import KeeperHub
from .pins import check_limits, pin_batch
from .planning import read_history
from .results_file import LARGE_FILE_ROWS, ResultsFile, check_results_path

# A row is marked in the results file before it is sent. A large payout marks its rows in groups,
# so that it writes the whole file about once a minute at most, and no more than 200 times.
_SENDS_PER_MINUTE = 20
_MAX_WRITES_BEFORE_SENDS = 200

# These two are in seconds. A lost send is easiest to repeat for 9 minutes, and safe for 23 hours.
_FIRST_RETURN = 300.0
_LATER_RETURNS = 3600.0


def submit_rows(journal: JournalClient, plan: Plan, hold: bool, by: str | None) -> list[Task]:
    """Check the journal again, since it may have changed, and submit the rows that are unpaid."""
    current = make_plan(plan.file, read_history(journal, plan.file))
    planned = {row.transfer.task_id for row in plan.rows_in("unresolved", "new")}
    rows = [row for row in current.rows_in("unresolved", "new") if row.transfer.task_id in planned]
    if rows:
        check_limits(journal, plan.file, pin=True)
        pin_batch(journal, plan.file)
    contexts = row_contexts(plan.file)
    submit = partial(journal.submit, allow_repeat=plan.allow_repeat, hold=hold, by=by)
    tasks = []
    for row in rows:
        context = evolve(contexts[row.transfer.task_id], accepted_doubts=plan.accepted_doubts(row))
        tasks.append(submit(row.transfer, _row=context))
    return tasks


class Run:
    """Knows each row's outcome at every moment, however the run ends.

    Call ``try_lock`` until it succeeds, then ``start``, then pay each of ``groups`` and ``record``
    the outcomes. Always call ``finish``. Only ``record`` and ``groups`` itself never block.
    """

    def __init__(self, hub: KeeperHub, plan: Plan, out: str | os.PathLike[str] | None) -> None:
        if out is not None:
            check_results_path(out, journal=hub.journal.path)
        self._hub = hub
        self._plan = plan
        self._file = None if out is None else ResultsFile(out, plan.file.other_columns)
        self._rows = {row.transfer.task_id: row for row in plan.file.rows}
        self._outcomes = {each.row.transfer.task_id: _stored_outcome(each) for each in plan.rows}
        self._started: set[str] = set()
        self._finished: set[str] = set()
        self._return_at: dict[str, float] = {}
        """When to go back to each row whose outcome is unknown, by the wall clock."""
        self._returned_to: set[str] = set()
        self._daily_cap_stop: BatchStopped | None = None
        self._pause_stop: BatchStopped | None = None
        # A run that is interrupted may call ``finish`` while another thread is still in ``start``,
        # or is taking the next transfer from a group.
        self._lock = threading.Lock()

    @property
    def results(self) -> tuple[RowResult, ...]:
        return tuple(RowResult(row, self._outcomes[key]) for key, row in self._rows.items())

    def try_lock(self) -> bool:
        """Return False while another run is writing the same results file."""
        return self._file is None or self._file.try_lock()

    def start(self) -> None:
        """Check the journal again, since it may have changed, and write the first results."""
        with self._lock:
            file = self._plan.file
            if self._plan.totals:
                pin_batch(self._hub.journal, file)
            current = make_plan(file, read_history(self._hub.journal, file))
            for planned, now in zip(self._plan.rows, current.rows, strict=True):
                if not planned.conflict:
                    self._outcomes[now.row.transfer.task_id] = _stored_outcome(now)
            if current.rows_in("new"):
                check_limits(self._hub.journal, file, pin=True)
            unconfirmed = self._confirm_wallet(current)
            if self._file:
                self._file.open(self.results)
            if unconfirmed is not None:
                raise BatchStopped(unconfirmed)

    def _confirm_wallet(self, plan: Plan) -> Unknown | None:
        """Check that the API key's wallet paid the paid rows. Another raises ``TaskConflict``."""
        paid = [each.task for each in plan.rows if each.task and each.state == "paid"]
        one_per_wallet = {task.wallet: task.task_id for task in paid}.values()
        outcomes = (self._hub.status(task_id=task_id) for task_id in one_per_wallet)
        return next((outcome for outcome in outcomes if isinstance(outcome, Unknown)), None)

    def groups(self) -> Iterator[Iterator[Transfer]]:
        """Yield the transfers to make. Each group must finish before the next one starts."""
        # An open send can be repeated safely for a limited time, so it goes before the new rows.
        for state in ("unresolved", "new"):
            while rows := self._rows_left(state):
                yield self._feed(rows)
        if stop := self._pause_stop or self._daily_cap_stop:
            raise stop

    @contextlib.contextmanager
    def deferring_stops(self) -> Iterator[None]:
        """Let a pause stop only the new rows, and the daily cap only those in native coin."""
        try:
            yield
        except BatchStopped as stop:
            reason, transfer = stop.outcome.reason, stop.outcome.transfer
            if reason == Reason.PAUSED:
                self._pause_stop = stop
            elif reason == Reason.DAILY_CAP and transfer and transfer.token == NATIVE:
                self._daily_cap_stop = stop
            else:
                raise

    @property
    def held(self) -> list[str]:
        """The task ids of the rows that this run found to be waiting for approval."""
        return [
            task_id
            for task_id, outcome in self._outcomes.items()
            if isinstance(outcome, Failed) and outcome.reason in HELD
        ]

    def requeue_decided(self) -> None:
        """Put each held row that has stopped waiting back among the rows that ``groups`` yields."""
        waiting = {request.task_id for request in self._hub.journal.approvals()}
        with self._lock:
            for task_id in set(self.held) - waiting:
                self._set_outcome(self._rows[task_id], None)
                self._started.discard(task_id)
                self._finished.discard(task_id)

    def _rows_left(self, state: RowState) -> list[PayoutRow]:
        if self._pause_stop and state == "new":
            return []
        skips_native = self._daily_cap_stop is not None and state == "new"
        return [
            row
            for row in self._plan.rows_in(state)
            if row.transfer.task_id not in self._finished
            and not (skips_native and row.transfer.token == NATIVE)
        ]

    def _feed(self, rows: Sequence[PayoutRow]) -> Iterator[Transfer]:
        size = 1
        if len(self._rows) >= LARGE_FILE_ROWS:
            size = max(_SENDS_PER_MINUTE, 1 + len(self._rows) // _MAX_WRITES_BEFORE_SENDS)
        for start in range(0, len(rows), size):
            yield from self._unknown_rows_due()
            self._mark_in_progress(rows[start : start + size])
            yield from (row.transfer for row in rows[start : start + size])

    def _unknown_rows_due(self) -> Iterator[Transfer]:
        """A long payout goes back to its unknown rows while their keys can still settle them."""
        for task_id, due_at in self._return_at.copy().items():
            if due_at <= time.time():
                del self._return_at[task_id]
                self._returned_to.add(task_id)
                yield self._rows[task_id].transfer

    def _mark_in_progress(self, rows: Iterable[PayoutRow]) -> None:
        """Make the file say ``unknown`` first, so that it stays true if the process is killed."""
        message = "The run may have reached this row, and its outcome was not yet recorded here."
        with self._lock:
            for row in rows:
                task_id = row.transfer.task_id
                if self._file and task_id not in self._started and self._outcomes[task_id] is None:
                    self._file.update(RowResult(row, _unknown(row, message, Reason.IN_PROGRESS)))
                self._started.add(task_id)
            if self._file:
                self._file.flush()

    def record(self, outcome: Outcome) -> None:
        assert outcome.task_id
        # If the journal shows a row as paid, a later call's doubt does not change that.
        earlier = self._outcomes[outcome.task_id]
        is_paid = isinstance(earlier, Succeeded)
        self._set_outcome(self._rows[outcome.task_id], earlier if is_paid else outcome)
        if isinstance(outcome, Unknown) and outcome.next_step in ("retry", "wait") and not is_paid:
            delay = _LATER_RETURNS if outcome.task_id in self._returned_to else _FIRST_RETURN
            self._return_at[outcome.task_id] = time.time() + delay

    def _set_outcome(self, row: PayoutRow, outcome: Outcome | None) -> None:
        self._outcomes[row.transfer.task_id] = outcome
        if self._file:
            self._file.update(RowResult(row, outcome))
        self._finished.add(row.transfer.task_id)

    def finish(self, error: BaseException | None) -> None:
        """Account for the rows that were in progress, and write the final results."""
        with self._lock, contextlib.ExitStack() as cleanup:
            if self._file:
                cleanup.callback(self._file.close)
            message = "The run ended before this row's outcome was known."
            for task_id in self._started - self._finished:
                row, outcome = self._rows[task_id], self._outcomes[task_id]
                if (outcome is None or isinstance(outcome, Unknown)) and self._may_be_sent(task_id):
                    outcome = _unknown(row, message, _reason(error))
                self._set_outcome(row, outcome)

    def _may_be_sent(self, task_id: str) -> bool:
        # The calls have been stopped, and each send is written to the journal before it leaves.
        try:
            task = self._hub.journal.show(task_id)
        except JournalError:
            return True
        return task is not None and task.state in ("paid", "unresolved")


def _stored_outcome(planned: PlannedRow) -> Outcome | None:
    """Return what the journal alone says of a row, which no API key or outage can change."""
    if planned.conflict:
        reason = Reason.TASK_CONFLICT if planned.task else Reason.JOURNAL_UNAVAILABLE
        return _unknown(planned.row, f"The row was not sent: {planned.conflict}", reason, "review")
    if planned.state == "unresolved":
        return _unknown(planned.row, "An earlier send may have paid this row.", Reason.UNRESOLVED)
    if planned.task and planned.task.submitted_at:
        return _unknown(planned.row, "The row is in the queue.", Reason.QUEUED, "wait")
    return planned.task.payment if planned.task else None


def _unknown(row: PayoutRow, message: str, reason: str, next_step: NextStep = "retry") -> Unknown:
    return Unknown(
        task_id=row.transfer.task_id,
        operation=row.transfer,
        message=message,
        reason=reason,
        next_step=next_step,
    )


def _reason(error: BaseException | None) -> str:
    if isinstance(error, BatchStopped):
        return error.outcome.reason
    if isinstance(error, JournalError):
        return Reason.JOURNAL_UNAVAILABLE
    return "crashed" if isinstance(error, Exception) else "interrupted"
