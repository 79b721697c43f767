"""The reference implementation of ``UseJournal``, in memory."""

import bisect
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from decimal import Decimal
from itertools import islice, takewhile
from operator import attrgetter
from typing import get_args

import attrs

from .._values.amounts import MAX_DECIMALS, from_units, to_units
from .._values.tasks import TaskEvent
from .._values.time import as_datetime
from .storage import (
    DUE_STATES,
    LIMITS_FACT,
    DueQuery,
    KeyColumn,
    KeySearch,
    Row,
    RunQuery,
    RunRow,
    SpendingQuery,
    SpendingTotal,
    Stored,
    Summary,
    UseJournal,
    pause_scopes,
    service_of,
    with_limits,
    with_owners,
)


class MemoryStore:
    """Answers ``UseJournal`` from memory, for one scope. It is not thread-safe.

    Iterating over it yields the stored rows in the order of their task ids.
    """

    def __init__(self) -> None:
        self.pause: str | None = None
        """The pause's document, or None while sending is not paused."""
        self.events: list[TaskEvent] = []
        """Every change of a task's state, oldest first."""
        self._due: dict[str, list[tuple[float, str]]] | None = None
        """For each state, its tasks' due times and ids, in order. It is built on first use."""
        self._rows: dict[str, Row] = {}
        self._facts: dict[str, str] = {}
        self._runs: dict[str, RunRow] = {}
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
        facts |= {name: facts.get(name, "") + text for name, text in command.append_facts.items()}
        stored = self._read(command, facts)
        if (lease := command.lease) and now is not None:
            queue = self._lease_queues.get(lease.name)
            self._lease_queues[lease.name], ahead = lease.apply(queue, now)
            stored = attrs.evolve(stored, ahead=ahead)
        row = command.change(stored) if command.change else None
        runs = command.change_runs(stored) if command.change_runs else ()
        self._service._runs.update({run.execution_id: run for run in runs})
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
            due=self._read_due(command.read_due) if command.read_due else (),
            pause=next(filter(None, pauses), None) if command.read_pause else None,
            facts={name: facts[name] for name in command.read_facts if name in facts},
        )
        owners = {id: self._owners[id] for id in command.execution_ids if id in self._owners}
        stored = with_owners(stored, self._scope, owners)
        if command.read_limits:
            limits = {
                store._scope: store._facts[LIMITS_FACT]
                for store in self._namespaces()
                if LIMITS_FACT in store._facts
            }
            stored = with_limits(stored, self._scope, limits, self._last_sent)
        if command.read_runs:
            stored = self._with_runs(stored, command.read_runs)
        if command.spending_queries:
            totals = tuple(self._total(query, row) for query in command.spending_queries)
            return attrs.evolve(stored, totals=totals)
        if command.spending_since is not None and not command.searches:
            query = SpendingQuery(since=command.spending_since)
            tasks = (row.summary for row in self._rows.values())
            return attrs.evolve(stored, spending=tuple(filter(query.matches, tasks)))
        return stored

    def _namespaces(self) -> list["MemoryStore"]:
        """Return the stores of all this service's scopes."""
        service = service_of(self._scope)
        return [store for scope, store in self._stores.items() if service_of(scope) == service]

    def _last_sent(self, scope: str) -> str | None:
        rows = self._stores[scope]._rows.values()
        sent = (row for row in rows if row.summary.state in ("paid", "unresolved"))
        row = max(sent, key=lambda row: (row.summary.state == "paid", row.summary.at), default=None)
        return row.document if row else None

    @property
    def _service(self) -> "MemoryStore":
        """The store that holds the outside runs of all this service's namespaces."""
        return self.in_scope(service_of(self._scope))

    def _unowned_runs(self, query: RunQuery) -> Iterator[RunRow]:
        for run in filter(query.matches, self._service._runs.values()):
            if run.execution_id not in self._owners and run.hash not in self._owners:
                yield run

    def _with_runs(self, stored: Stored, query: RunQuery) -> Stored:
        known, tasks = self._service._runs, []
        if query.execution_ids is not None:
            runs = [known[id] for id in query.execution_ids if id in known]
        elif runs := list(self._unowned_runs(query)):
            since = min(run.at for run in runs)
            tasks = [
                row.document
                for store in list(self._stores.values())
                if store._service is self._service
                for row in store._rows.values()
                if row.summary.lost_send_until > 0 and row.summary.lost_send_until >= since
            ]
        documents = {run.execution_id: run.document for run in runs}
        return attrs.evolve(stored, outside_runs=documents, tasks_with_lost_sends=tuple(tasks))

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

    def _read_due(self, query: DueQuery) -> tuple[Summary, ...]:
        if self._due is None:
            index: dict[str, list[tuple[float, str]]] = {state: [] for state in DUE_STATES}
            for row in self._rows.values():
                _update_due(index, None, row.summary)
            self._due = index
        found: list[Summary] = []
        for state, entries in self._due.items():
            due = takewhile(lambda entry: entry[0] <= query.before, entries)
            tasks = (self._rows[task_id].summary for _, task_id in due)
            skipped = query.except_chains if state == "queued" else ()
            found += islice((each for each in tasks if each.chain_id not in skipped), query.limit)
        return tuple(found)

    def _total(self, query: SpendingQuery, own: Row | None) -> SpendingTotal:
        filters = by_recipient, by_amount = query.recipient is not None, query.amount is not None
        if filters not in self._indexes:
            index = SpendingIndex(by_recipient=by_recipient, by_amount=by_amount)
            for row in self._rows.values():
                index.update(row.summary, present=True)
            self._indexes[filters] = index
        total = self._indexes[filters].total(query, own.summary if own else None)
        if query.reads_other_scopes:
            others = (store for store in self._stores.values() if store is not self)
            rows = (row for store in others for row in store if query.matches(row.summary))
            total = attrs.evolve(total, in_other_scopes=tuple(row.document for row in rows))
        if query.counts_all_namespaces:
            own_only = attrs.evolve(query, counts_all_namespaces=False, counts_outside_runs=False)
            for store in self._namespaces():
                if store is not self:
                    total = total.plus_total(store._total(own_only, None))
        if not query.counts_outside_runs:
            return total
        spent = (run.spending for run in self._unowned_runs(RunQuery()) if run.spending)
        return total.plus(filter(query.matches, spent))

    def _write(self, row: Row) -> None:
        # The indexes are set aside meanwhile, so that a Ctrl-C here makes the next query rebuild
        # them, and cannot leave them half updated.
        indexes, self._indexes = self._indexes, {}
        key_index, self._key_index = self._key_index, None
        due, self._due = self._due, None
        task, earlier_row = row.summary, self._rows.get(row.summary.task_id)
        before = earlier_row.summary if earlier_row else None
        built: list[SpendingIndex | KeyIndex | None] = [*indexes.values(), key_index]
        for index in filter(None, built):
            if before:
                index.update(before, present=False)
            index.update(task, present=True)
        if due:
            _update_due(due, before, task)
        if row.is_event(before.state if before else None, bool(before and before.final)):
            event = TaskEvent(
                id=len(self.events) + 1,
                task_id=task.task_id,
                state=task.state,
                at=as_datetime(task.at),
                final=task.final,
                reason=row.reason,
            )
            self.events.append(event)
        for execution_id in row.execution_ids:
            self._owners.setdefault(execution_id, (self._scope, row.summary.task_id))
        self._rows[row.summary.task_id] = row
        self._indexes, self._key_index, self._due = indexes, key_index, due


def _update_due(
    index: dict[str, list[tuple[float, str]]], before: Summary | None, after: Summary
) -> None:
    if before and before.due_at is not None:
        entries = index[before.state]
        del entries[bisect.bisect_left(entries, (before.due_at, before.task_id))]
    if after.due_at is not None:
        bisect.insort(index[after.state], (after.due_at, after.task_id))


_time = attrgetter("at")
_order = attrgetter("at", "task_id")


class _Series:
    """Tasks in the order of their times, with running sums."""

    def __init__(self) -> None:
        self.tasks: list[Summary] = []
        # _sums[n] is the sum of the first n tasks. A change discards the sums after it.
        self._sums = [0]

    def update(self, task: Summary, present: bool) -> None:
        position = bisect_left(self.tasks, _order(task), key=_order)
        if present:
            self.tasks.insert(position, task)
        else:
            del self.tasks[position]
        del self._sums[position + 1 :]

    def units_from(self, position: int) -> int:
        for task in self.tasks[len(self._sums) - 1 :]:
            self._sums.append(self._sums[-1] + to_units(task.amount, MAX_DECIMALS))
        return self._sums[-1] - self._sums[position]


class KeyIndex:
    """Answers searches by key."""

    def __init__(self) -> None:
        self._series: defaultdict[tuple[str, str], _Series] = defaultdict(_Series)

    def update(self, task: Summary, *, present: bool) -> None:
        """Add a task, or remove one that was added."""
        for column in get_args(KeyColumn):
            if key := getattr(task, column):
                self._series[column, key].update(task, present)

    def search(self, search: KeySearch) -> Iterator[Summary]:
        for key in search.keys:
            if series := self._series.get((search.column, key)):
                start = bisect_right(series.tasks, search.since, key=_time)
                if search.latest is not None:
                    start = max(start, len(series.tasks) - search.latest)
                yield from series.tasks[start:]


class SpendingIndex:
    """Answers the queries that filter by recipient, by amount, by both or by neither."""

    def __init__(self, *, by_recipient: bool, by_amount: bool) -> None:
        self._by_recipient = by_recipient
        self._by_amount = by_amount
        self._groups: defaultdict[
            tuple[str | None, Decimal | None], defaultdict[tuple[str, int, str, str], _Series]
        ] = defaultdict(lambda: defaultdict(_Series))

    def update(self, task: Summary, *, present: bool) -> None:
        """Add a task, or remove one that was added."""
        recipient = task.recipient if self._by_recipient else None
        group = self._groups[recipient, task.amount if self._by_amount else None]
        group[task.state, task.chain_id, task.token, task.asset].update(task, present)

    def total(self, query: SpendingQuery, excluded: Summary | None) -> SpendingTotal:
        """Total the tasks that the query selects, apart from ``excluded``."""
        units, count, examples = 0, 0, []
        group = self._groups.get((query.recipient, query.amount))
        for (state, *_), series in group.items() if group else ():
            # The latest task has the series' state and token, and is the last to leave a window.
            if series.tasks and query.matches(series.tasks[-1]):
                start = bisect_right(series.tasks, query.since, key=_time) if state == "paid" else 0
                units += series.units_from(start)
                count += len(series.tasks) - start
                examples += [task for task in series.tasks[start : start + 2] if task != excluded]
        if excluded and query.matches(excluded):
            units, count = units - to_units(excluded.amount, MAX_DECIMALS), count - 1
        return SpendingTotal(
            amount=from_units(units, MAX_DECIMALS),
            count=count,
            example=examples[0] if examples and self._by_amount else None,
        )
