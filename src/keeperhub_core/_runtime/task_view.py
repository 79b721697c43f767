"""One call's view of the journal."""

from __future__ import annotations

from collections.abc import Callable

from .._task.codec import decode, encode
from .._task.record import Fact, Record
from .._values.errors import JournalError
from .commands import Flow
from .context import CallContext
from .journal import Row, Stored, UseJournal

_BRIEF = 5.0
_LEAST = 0.05

Decision = Callable[[Record, Stored], Record]


class TaskView:
    """Holds the latest record, and any facts that the journal has not yet taken.

    Those facts are folded into every later look and write, so that a journal which fails after a
    send does not cost the caller the outcome.
    """

    record: Record
    """Set by ``open`` where the journal knows the task, and otherwise by the caller."""

    def __init__(self, call: CallContext) -> None:
        self.stored = Stored()
        self.error: JournalError | None = None
        """Why the last use of the journal failed."""
        self._call = call
        self._unsaved: tuple[Fact, ...] = ()
        self._looked_at = -1
        self._known: tuple[str, Record] | None = None

    @property
    def is_current(self) -> bool:
        """The record is the journal's own, and nothing has been waited for since it was read."""
        return not self._unsaved and self._looked_at == self._call.io_count

    def open(
        self, spending_since: float | None = None, execution_ids: tuple[str, ...] = ()
    ) -> Flow[bool]:
        """The first look. Gives whether the task is known, and raises if that cannot be told."""
        if not (yield from self._use(None, True, spending_since, execution_ids)):
            assert self.error
            raise self.error
        return self.stored.document is not None

    def look(self, execution_ids: tuple[str, ...] = ()) -> Flow[bool]:
        return self._use(None, False, None, execution_ids)

    def note(self, fact: Fact) -> Flow[None]:
        """Record something that has happened, whether or not the journal can take it now."""
        self._unsaved += (fact,)
        if not (yield from self.save()):
            self.record = fact(self.record)
            yield self._call.notify(
                "journal_failed", f"The journal did not record it: {self.error}"
            )

    def save(self) -> Flow[bool]:
        if not self._unsaved:
            return self.look()
        return self._use(lambda record, _: record, False, None, ())

    def decide(
        self,
        decision: Decision,
        *,
        patient: bool = True,
        spending_since: float | None = None,
        execution_ids: tuple[str, ...] = (),
    ) -> Flow[bool]:
        """Make a change that counts only if the journal takes it."""
        return self._use(decision, patient, spending_since, execution_ids)

    def _read(self, document: str) -> Record:
        known = self._known
        return known[1] if known and known[0] == document else decode(document)

    def _use(
        self,
        decision: Decision | None,
        patient: bool,
        spending_since: float | None,
        execution_ids: tuple[str, ...],
    ) -> Flow[bool]:
        call, facts = self._call, self._unsaved
        rest = call.ends_at - call.now.monotonic
        if self.error and rest <= 0:
            return False
        if patient:
            rest = call.time_left
        elif call.time_left > 0:  # A stuck journal must leave time to read the outcome.
            rest = min(_BRIEF, max(rest / 2, rest - call.time_left))

        def change(stored: Stored) -> Row | None:
            assert decision
            before = self._read(stored.document) if stored.document else self.record
            after = decision(_folded(before, facts), stored)
            if after is before:
                return None
            row = encode(after)
            self._known = (row.document, after)
            return row

        answer: Stored | JournalError = yield UseJournal(
            task_id=call.task_id,
            timeout=max(rest, _LEAST),
            change=change if decision else None,
            spending_since=spending_since,
            execution_ids=execution_ids,
        )
        try:
            if isinstance(answer, JournalError):
                raise answer
            if answer.document is not None:
                record = self._read(answer.document)
                self.record = record if decision else _folded(record, facts)
        except JournalError as error:
            self.error, self._looked_at = error, -1
            return False
        if decision:
            self._unsaved = ()
        self.stored, self.error, self._looked_at = answer, None, call.io_count
        return True


def _folded(record: Record, facts: tuple[Fact, ...]) -> Record:
    for fact in facts:
        record = fact(record)
    return record
