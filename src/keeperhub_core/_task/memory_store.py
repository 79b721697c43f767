"""The reference implementation of ``UseJournal``, in memory."""

from collections.abc import Iterator

import attrs

from .spending_index import KeyIndex, SpendingIndex
from .storage import (
    KeySearch,
    Row,
    SpendingQuery,
    SpendingTotal,
    Stored,
    Summary,
    UseJournal,
    pause_scopes,
    with_owners,
)


class MemoryStore:
    """Answers ``UseJournal`` from memory, for one scope. It is not thread-safe.

    Iterating over it yields the stored rows in the order of their task ids.
    """

    def __init__(self) -> None:
        self.pause: str | None = None
        """The pause's document, or None while sending is not paused."""
        self._rows: dict[str, Row] = {}
        self._facts: dict[str, str] = {}
        self._lease_queues: dict[str, str] = {}
        self._indexes: dict[tuple[bool, bool], SpendingIndex] = {}
        self._key_index: KeyIndex | None = None
        self._scope = ""
        # The stores of all the journal's scopes share these two.
        self._stores = {self._scope: self}
        self._owners: dict[str, tuple[str, str]] = {}

    def __iter__(self) -> Iterator[Row]:
        return (self._rows[task_id] for task_id in sorted(self._rows))

    def in_scope(self, scope: str) -> "MemoryStore":
        """Return the store for a scope of the same journal. A new store's own scope is ``""``."""
        if scope not in self._stores:
            store = MemoryStore()
            store._scope, store._stores, store._owners = scope, self._stores, self._owners
            self._stores[scope] = store
        return self._stores[scope]

    def scopes(self) -> list[str]:
        """Return the journal's scopes that have tasks, in order."""
        return sorted(scope for scope, store in self._stores.items() if store._rows)

    def use(self, command: UseJournal, now: float | None = None) -> Stored:
        """Read what ``command`` requests, and store the row that its ``change`` returns.

        ``now`` is a clock's reading in seconds. Without it, the store ignores leases.
        """
        facts = self._facts | dict(command.write_facts)
        stored = self._read(command, facts)
        if (lease := command.lease) and now is not None:
            queue = self._lease_queues.get(lease.name)
            self._lease_queues[lease.name], ahead = lease.apply(queue, now)
            stored = attrs.evolve(stored, ahead=ahead)
        row = command.change(stored) if command.change else None
        self._facts = facts
        if row is None:
            return stored
        self._write(row)
        return attrs.evolve(stored, document=row.document)

    def _read(self, command: UseJournal, facts: dict[str, str]) -> Stored:
        row = self._rows.get(command.task_id or "")
        pauses = (self.in_scope(scope).pause for scope in pause_scopes(self._scope))
        stored = Stored(
            document=row.document if row else None,
            namesakes=self._namesakes(command.task_id) if command.read_namesakes else {},
            found=self._search(command.searches) if command.searches else None,
            pause=next(filter(None, pauses), None) if command.read_pause else None,
            facts={name: facts[name] for name in command.read_facts if name in facts},
        )
        owners = {id: self._owners[id] for id in command.execution_ids if id in self._owners}
        stored = with_owners(stored, self._scope, owners)
        if command.spending_queries:
            totals = tuple(self._total(query, row) for query in command.spending_queries)
            return attrs.evolve(stored, totals=totals)
        if command.spending_since is not None and not command.searches:
            query = SpendingQuery(since=command.spending_since)
            tasks = (row.summary for row in self._rows.values())
            return attrs.evolve(stored, spending=tuple(filter(query.matches, tasks)))
        return stored

    def _namesakes(self, task_id: str | None) -> dict[str, str]:
        return {
            scope: store._rows[task_id].document
            for scope, store in self._stores.items()
            if store is not self and task_id in store._rows
        }

    def _search(self, searches: tuple[KeySearch, ...]) -> tuple[Summary, ...]:
        if self._key_index is None:
            index = KeyIndex()
            for row in self._rows.values():
                index.update(row.summary, present=True)
            self._key_index = index
        return tuple(task for search in searches for task in self._key_index.search(search))

    def _total(self, query: SpendingQuery, own: Row | None) -> SpendingTotal:
        filters = by_recipient, by_amount = query.recipient is not None, query.amount is not None
        if filters not in self._indexes:
            index = SpendingIndex(by_recipient=by_recipient, by_amount=by_amount)
            for row in self._rows.values():
                index.update(row.summary, present=True)
            self._indexes[filters] = index
        return self._indexes[filters].total(query, own.summary if own else None)

    def _write(self, row: Row) -> None:
        # The indexes are set aside meanwhile, so that a Ctrl-C here makes the next query rebuild
        # them, and cannot leave them half updated.
        indexes, self._indexes = self._indexes, {}
        key_index, self._key_index = self._key_index, None
        for index in (*indexes.values(), *filter(None, [key_index])):
            if before := self._rows.get(row.summary.task_id):
                index.update(before.summary, present=False)
            index.update(row.summary, present=True)
        for execution_id in row.execution_ids:
            self._owners.setdefault(execution_id, (self._scope, row.summary.task_id))
        self._rows[row.summary.task_id] = row
        self._indexes, self._key_index = indexes, key_index
