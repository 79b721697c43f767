"""One call's view of one task in the journal."""

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import TypeAlias

from attrs import evolve

from .._task.codec import decode, decode_runs, encode, encode_run
from .._task.outside_runs import StoredRun
from .._task.record import Record
from .._task.storage import (
    NO_READS,
    ExtraReads,
    Row,
    RunQuery,
    RunRow,
    Stored,
    UseJournal,
    totals_of,
)
from .._values.errors import ClientBusy, JournalError
from .._values.reasons import Reason
from .commands import Flow
from .context import CallContext

# These two are in seconds.
_SHORT_TIMEOUT = 5.0
_MIN_TIMEOUT = 0.05

RecordEvent: TypeAlias = Callable[[Record], Record]
"""Something that has already happened. It is true whether or not the journal stores it."""
Decision: TypeAlias = Callable[[Record, Stored], Record]
"""A change that counts only if the journal stores it, such as beginning a send.

Both kinds are pure functions. A journal may run one more than once, or on another thread.
"""


class _LateWriteGuard:
    """Stops a decision from being made after its caller has been told that the write failed.

    A write that timed out can go on in its own thread. That thread sets one flag and then reads the
    other, and the caller does the reverse, so at least one of them sees what the other did.
    """

    def __init__(self, decision: Decision) -> None:
        self._decision = decision
        self._has_begun = self._is_abandoned = False

    def decide(self, record: Record, stored: Stored) -> Record:
        self._has_begun = True
        return record if self._is_abandoned else self._decision(record, stored)

    def abandon(self) -> bool:
        """Return whether it is too late, because the decision has begun and may yet commit."""
        self._is_abandoned = True
        return self._has_begun


class TaskView:
    """Holds the task's latest record, and any events that the journal has not stored yet.

    Unsaved events are applied to every later read and write. So a journal that fails after a send
    does not cost the caller the outcome. Methods that return a bool say whether the journal worked.
    """

    record: Record

    def __init__(self, context: CallContext, if_new: Record | None = None) -> None:
        if if_new:
            self.record = if_new
        self.stored = Stored()
        """The journal's latest answer."""
        self.error: JournalError | None = None
        """Why the last use of the journal failed."""
        self._context = context
        self._unsaved: tuple[RecordEvent, ...] = ()
        self._read_at_io_count: int | None = None
        self._may_commit_late = False

    @property
    def is_current(self) -> bool:
        """Whether the record is the stored one, with no request or wait since it was read."""
        return not self._unsaved and self._read_at_io_count == self._context.io_count

    def load(self, reads: ExtraReads = NO_READS) -> Flow[bool]:
        """Make the first read. Return whether the task exists, or raise the journal's error."""
        yield from self._use(None, reads, wait_until_deadline=True)
        self._raise_error()
        return self.stored.document is not None

    def refresh(self, reads: ExtraReads = NO_READS) -> Flow[bool]:
        return self._use(None, reads, wait_until_deadline=False)

    def find_owners(self, execution_ids: tuple[str, ...]) -> Flow[Mapping[str, str]]:
        """Return the tasks that own these executions. One that is left out may be anybody's."""
        if execution_ids and (yield from self.refresh(ExtraReads(execution_ids=execution_ids))):
            return self.stored.owners
        return {}

    def read_other(self, task_id: str) -> Flow[Record | None]:
        """Return another task's record, or None if it cannot be read."""
        timeout = max(self._timeout(wait_until_deadline=False), _MIN_TIMEOUT)
        answer: Stored | JournalError = yield UseJournal(task_id=task_id, timeout=timeout)
        with contextlib.suppress(JournalError):
            if isinstance(answer, Stored) and answer.document is not None:
                return decode(answer.document)
        return None

    def write_facts(self, facts: Mapping[str, str]) -> Flow[bool]:
        """Replace some of the scope's facts, and read the record again."""
        return self._use(None, NO_READS, wait_until_deadline=False, write_facts=facts)

    def update_runs(
        self,
        execution_ids: Iterable[str],
        update: Callable[[StoredRun], StoredRun],
        facts: Mapping[str, str] | None = None,
    ) -> Flow[bool]:
        """Change each of these runs that no task owns, and replace these facts, all or nothing."""
        ids = tuple(execution_ids)

        def change_runs(stored: Stored) -> list[RunRow]:
            known = decode_runs(stored.outside_runs)
            runs = (known.get(id, StoredRun(id=id)) for id in ids if id not in stored.owners)
            return [encode_run(after) for run in runs if (after := update(run)) != run]

        reads = ExtraReads(execution_ids=ids, runs=RunQuery(execution_ids=ids))
        return self._use(None, reads, False, facts, change_runs)

    def apply(self, event: RecordEvent) -> Flow[None]:
        """Store an event, or keep it in memory if the journal fails."""
        self._unsaved += (event,)
        if not (yield from self.flush()):
            self.record = event(self.record)
            message = f"The journal did not record it: {self.error}"
            yield self._context.notify("journal_failed", message)

    def flush(self) -> Flow[bool]:
        """Store any unsaved events, and read the record again."""
        if not self._unsaved:
            return self.refresh()
        return self._use(lambda record, _: record, NO_READS, wait_until_deadline=False)

    def commit(
        self, decision: Decision, reads: ExtraReads = NO_READS, *, wait_until_deadline: bool = True
    ) -> Flow[bool]:
        """Make a decision on the latest record, inside the journal's transaction."""
        guard = _LateWriteGuard(decision)
        is_saved = yield from self._use(guard.decide, reads, wait_until_deadline)
        self._may_commit_late = not is_saved and guard.abandon()
        return is_saved

    def undo_failed_commit(self, undo: RecordEvent) -> Flow[None]:
        """If the commit that failed may be stored after all, queue ``undo`` behind it."""
        if self._may_commit_late:
            # With the error still set, this write would be skipped once the deadline has passed.
            error, self.error = self.error, None
            yield from self.apply(undo)
            self.error = error

    def commit_or_raise(self, decision: Decision, reads: ExtraReads = NO_READS) -> Flow[None]:
        yield from self.commit(decision, reads)
        self._raise_error()

    def _raise_error(self) -> None:
        if self.error:
            raise self.error

    def _use(
        self,
        decision: Decision | None,
        reads: ExtraReads,
        wait_until_deadline: bool,
        write_facts: Mapping[str, str] | None = None,
        change_runs: Callable[[Stored], Sequence[RunRow]] | None = None,
    ) -> Flow[bool]:
        context, events = self._context, self._unsaved
        if self.error and context.now.monotonic >= context.ends_at:
            return False

        def with_totals(stored: Stored) -> Stored:
            if reads.spending_since is not None and stored.found is None and stored.totals:
                raise JournalError(
                    "This journal answers spending_queries but not searches, so it cannot keep a "
                    "duplicate_window. Its driver must answer both, or neither."
                )
            found = stored.spending if stored.found is None else stored.found
            return evolve(stored, totals=totals_of(command, stored), found=found, spending=())

        def change(decide: Decision, if_new: Record, stored: Stored) -> Row | None:
            before = decode(stored.document) if stored.document is not None else if_new
            after = decide(_apply_all(events, before), with_totals(stored))
            return None if after is before else encode(after)

        starts = (reads.spending_since, *(query.since for query in reads.spending_queries))
        command = UseJournal(
            task_id=context.task_id,
            timeout=max(self._timeout(wait_until_deadline), _MIN_TIMEOUT),
            change=partial(change, decision, self.record) if decision else None,
            spending_since=min((start for start in starts if start is not None), default=None),
            spending_queries=reads.spending_queries,
            execution_ids=reads.execution_ids,
            searches=reads.searches,
            lock=reads.lock,
            read_pause=reads.pause,
            read_limits=reads.limits,
            read_namesakes=reads.namesakes,
            read_facts=reads.facts,
            write_facts=write_facts or {},
            read_runs=reads.runs,
            change_runs=change_runs,
            lease=context.turns.next_lease_request(),
        )
        answer: Stored | JournalError = yield command
        try:
            if isinstance(answer, JournalError):
                raise answer
            stored = with_totals(answer)
            if answer.document is not None:
                record = decode(answer.document)
                self.record = record if decision else _apply_all(events, record)
        except JournalError as error:
            context.turns.journal_answered(None)
            self.error, self._read_at_io_count = error, None
            return False
        context.turns.journal_answered(answer.ahead)
        if reads.limits:
            context.client.stored_limits = answer.limits
            context.client.service_limits = answer.service_limits
        if decision:
            self._unsaved = ()
        self.stored, self.error = stored, None
        self._read_at_io_count = context.io_count
        return True

    def _timeout(self, wait_until_deadline: bool) -> float:
        context = self._context
        if wait_until_deadline:
            return context.time_left
        until_deadline = context.ends_at - context.now.monotonic
        if context.time_left <= 0:
            return until_deadline
        # A journal that hangs must leave time to read the execution's status.
        return min(_SHORT_TIMEOUT, max(until_deadline / 2, until_deadline - context.time_left))


def reason_for(error: JournalError | None) -> Reason:
    """Tell a journal that is unavailable from one that this client's own calls kept busy."""
    return Reason.CLIENT_BUSY if isinstance(error, ClientBusy) else Reason.JOURNAL_UNAVAILABLE


def _apply_all(events: tuple[RecordEvent, ...], record: Record) -> Record:
    for event in events:
        record = event(record)
    return record
