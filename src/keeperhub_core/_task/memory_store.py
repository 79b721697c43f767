"""A journal's logic with nothing under it."""

from collections.abc import Iterator

import attrs

from .._runtime.commands import Row, Stored, UseJournal


class MemoryStore:
    """Answers ``UseJournal`` from memory. It is the reference for what any journal must do."""

    def __init__(self) -> None:
        self._rows: dict[str, Row] = {}
        self._owners: dict[str, str] = {}

    def __iter__(self) -> Iterator[Row]:
        return (self._rows[task_id] for task_id in sorted(self._rows))

    def use(self, command: UseJournal) -> Stored:
        row, since = self._rows.get(command.task_id or ""), command.spending_since
        stored = Stored(
            document=row.document if row else None,
            spending=tuple(
                summary
                for summary in (each.summary for each in self._rows.values())
                if summary.state == "unresolved" or (summary.state == "paid" and summary.at > since)
            )
            if since is not None
            else (),
            owners={id: self._owners[id] for id in command.execution_ids if id in self._owners},
        )
        row = command.change(stored) if command.change else None
        if row is None:
            return stored
        self._rows[row.summary.task_id] = row
        for execution_id in row.execution_ids:
            self._owners.setdefault(execution_id, row.summary.task_id)
        return attrs.evolve(stored, document=row.document)
