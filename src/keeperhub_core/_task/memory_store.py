"""The reference implementation of ``UseJournal``, in memory."""

from collections.abc import Iterator

import attrs

from .._runtime.journal import Row, SpendingQuery, Stored, UseJournal, totals_of


class MemoryStore:
    """Answers ``UseJournal`` from memory. It is not thread-safe.

    Iterating over it yields the stored rows in the order of their task ids.
    """

    def __init__(self) -> None:
        self.pause: str | None = None
        """The pause's document, or None while sending is not paused."""
        self._rows: dict[str, Row] = {}
        self._owners: dict[str, str] = {}

    def __iter__(self) -> Iterator[Row]:
        return (self._rows[task_id] for task_id in sorted(self._rows))

    def use(self, command: UseJournal) -> Stored:
        """Read what ``command`` requests, and store the row that its ``change`` returns."""
        stored = self._read(command)
        row = command.change(stored) if command.change else None
        if row is None:
            return stored
        self._rows[row.summary.task_id] = row
        for execution_id in row.execution_ids:
            self._owners.setdefault(execution_id, row.summary.task_id)
        return attrs.evolve(stored, document=row.document)

    def _read(self, command: UseJournal) -> Stored:
        row = self._rows.get(command.task_id or "")
        stored = Stored(
            document=row.document if row else None,
            owners={id: self._owners[id] for id in command.execution_ids if id in self._owners},
            pause=self.pause if command.read_pause else None,
        )
        tasks = (row.summary for row in self._rows.values())
        if command.spending_queries:
            return attrs.evolve(stored, totals=totals_of(command, Stored(spending=tuple(tasks))))
        if command.spending_since is not None:
            query = SpendingQuery(since=command.spending_since)
            return attrs.evolve(stored, spending=tuple(filter(query.matches, tasks)))
        return stored
