"""The journal's methods, written once for any database that can run a transaction."""

import abc
import logging
import math
import re
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import ClassVar, TypeVar

import attrs

from keeperhub_core import JournalError
from keeperhub_core.formatting import quote_value
from keeperhub_core.machine import Lease, SpendingTotal, Stored, UseJournal

from ..base import Entry, IndexedJournal
from . import checks, tables
from .tables import Execute
from .totals import Totals

T = TypeVar("T")

log = logging.getLogger("keeperhub")

_SURROGATE = re.compile("[\ud800-\udfff]")
_REBUILD_INTERVAL = 60.0
"""How long to wait before trying again to build the running totals, after a failure."""
_ENOUGH_PROBLEMS = 100


@attrs.frozen(kw_only=True)
class WriteLocks:
    """What a transaction that writes needs exclusive use of. SQLite always locks everything."""

    scope: str
    task_id: str | None = None
    whole_scope: bool = False
    """Whether the write depends on other tasks, as under a budget, so that none may change."""
    lease: str | None = None
    lease_only: bool = False
    """Whether only a lease is written. The commit then need not wait for the disk."""


_BUILD_LOCKS = WriteLocks(scope="running totals", whole_scope=True)


class _TotalsMissing(Exception):
    """The running totals must be built before the transaction is run again."""


class SQLJournal(IndexedJournal):
    """The base class of the SQLite and PostgreSQL journals."""

    _totals: ClassVar[Totals]
    _next_rebuild = -math.inf

    @abc.abstractmethod
    def _transact(
        self, work: Callable[[Execute], T], locks: WriteLocks | None, timeout: float
    ) -> T:
        """Run ``work``, perhaps more than once, in a transaction. With no locks, it only reads."""

    @abc.abstractmethod
    def _now(self, execute: Execute) -> float:
        """Read a clock that all users of the journal share."""

    @abc.abstractmethod
    def _has_totals(self, execute: Execute) -> bool:
        """Return whether the running totals can be read, and triggers keep them up to date."""

    @abc.abstractmethod
    def _build_totals(self, execute: Execute) -> None:
        """Create the running totals and their triggers, or replace them."""

    def _check_storage(self, execute: Execute) -> list[str]:
        """Return the problems that the database's own integrity check finds."""
        return []

    def use(self, scope: str, command: UseJournal) -> Stored:
        end = time.monotonic() + command.timeout
        work, locks = partial(self._use, scope, command), _locks_for(scope, command)
        try:
            return self._run(work, locks, command.timeout)
        except _TotalsMissing:
            self._try_to_build_totals((end - time.monotonic()) / 2)
        return self._run(partial(work, may_build=False), locks, end - time.monotonic())

    def entries(
        self, scope: str, *, state: str | None, after: str, limit: int, timeout: float
    ) -> list[Entry]:
        # The index of states is the best way to find the few unpaid tasks. Most tasks are paid, so
        # for those `|| ''` hides that index, and the planner reads in id order without sorting.
        condition = {None: "", "paid": "AND state || '' = ?"}.get(state, "AND state = ?")
        sql = f"""SELECT task_id, state, document FROM keeperhub_tasks
            WHERE scope = ? {condition} AND task_id > ? ORDER BY task_id LIMIT ?"""
        values = (scope, *([state] if state else []), after, limit)
        rows = self._run(lambda execute: execute(sql, values), None, timeout)
        # A damaged id can sort before the page's start, and paging would then never end.
        if rows and not (isinstance(last := rows[-1][0], str) and last > after):
            raise JournalError(f"The journal {self.location} is corrupt; restore it from a backup.")
        return [Entry(task_id=id, state=state, document=document) for id, state, document in rows]

    def pin(self, scope: str, name: str, value: str | None, *, timeout: float) -> str | None:
        def work(execute: Execute) -> str | None:
            if value is not None:
                tables.write_pin(execute, scope, name, value, replace=False)
            return tables.read_pin(execute, scope, name)

        return self._run(work, None if value is None else WriteLocks(scope=scope), timeout)

    def set_pause(self, scope: str, document: str | None, *, timeout: float) -> None:
        def work(execute: Execute) -> None:
            tables.write_pin(execute, _reserved(scope), "pause", document or "", replace=True)

        self._run(work, WriteLocks(scope=scope, whole_scope=True), timeout)

    def rebuild_totals(self, *, timeout: float) -> None:
        self._run(self._build_totals, _BUILD_LOCKS, timeout)

    def check(self, *, timeout: float) -> list[str]:
        if problems := self._run(self._check_storage, None, timeout):
            return problems  # The queries below would read through the damaged pages.
        after: checks.Position = ("", "")
        while len(problems) < _ENOUGH_PROBLEMS:
            found, last = self._run(partial(checks.check_tasks, after=after), None, timeout)
            if last is None:
                break
            problems, after = problems + found, last
        problems += self._run(checks.check_executions, None, timeout)
        problems += self._run(self._check_totals, None, timeout)
        return problems[:_ENOUGH_PROBLEMS]

    def _check_totals(self, execute: Execute) -> list[str]:
        if not self._has_totals(execute) or self._totals.are_correct(execute):
            return []
        return [
            "The running totals that budgets use differ from the tasks. "
            "JournalClient.rebuild_totals() counts them again."
        ]

    def _run(self, work: Callable[[Execute], T], locks: WriteLocks | None, timeout: float) -> T:
        def checked(execute: Execute) -> T:
            return work(lambda sql, values: execute(sql, _storable(values)))

        return self._transact(checked, locks, timeout)

    def _use(
        self, scope: str, command: UseJournal, execute: Execute, may_build: bool = True
    ) -> Stored:
        totals, spending, pause = None, [], None
        if command.spending_queries:
            totals = self._read_totals(execute, scope, command, may_build)
        elif (since := command.spending_since) is not None:
            paid = "scope = ? AND state = 'paid' AND at > ?"
            spending = tables.read_summaries(execute, "scope = ? AND state = 'unresolved'", [scope])
            spending += tables.read_summaries(execute, paid, [scope, since])
        if command.read_pause:
            pause = tables.read_pin(execute, _reserved(scope), "pause") or None
        for name, value in command.write_facts.items():
            tables.write_pin(execute, _reserved(scope), f"fact {name}", value, replace=True)
        facts = {
            name: fact
            for name in command.read_facts
            if (fact := tables.read_pin(execute, _reserved(scope), f"fact {name}")) is not None
        }
        task_id = command.task_id
        stored = Stored(
            document=tables.read_document(execute, scope, task_id) if task_id else None,
            spending=tuple(spending),
            owners=tables.read_owners(execute, scope, command.execution_ids),
            totals=totals,
            pause=pause,
            facts=facts,
            ahead=self._apply_lease(execute, scope, command.lease) if command.lease else None,
        )
        row = command.change(stored) if command.change else None
        if row is None:
            return stored
        tables.write_row(execute, scope, row)
        return attrs.evolve(stored, document=row.document)

    def _read_totals(
        self, execute: Execute, scope: str, command: UseJournal, may_build: bool
    ) -> tuple[SpendingTotal, ...]:
        has_totals = self._has_totals(execute)
        if not has_totals and may_build and time.monotonic() >= self._next_rebuild:
            raise _TotalsMissing
        where = "scope = ? AND task_id = ?"
        own = tables.read_summaries(execute, where, [scope, command.task_id or ""])
        return tuple(
            self._totals.answer(
                execute, scope, query, own[0] if own else None, use_buckets=has_totals
            )
            for query in command.spending_queries
        )

    def _try_to_build_totals(self, timeout: float) -> None:
        """Without the totals, budgets are as exact but slower, so a failure is only logged."""

        def work(execute: Execute) -> None:
            if not self._has_totals(execute):  # Another process may have built them meanwhile.
                self._build_totals(execute)

        try:
            self._run(work, _BUILD_LOCKS, timeout)
        except JournalError as error:
            self._next_rebuild = time.monotonic() + _REBUILD_INTERVAL
            log.warning(
                "Budgets read every task in their window, since the running totals could not be "
                'built (see "Running totals" in docs/reference/journal.md): %s',
                error,
            )

    def _apply_lease(self, execute: Execute, scope: str, lease: Lease) -> int:
        key = (_reserved(scope), f"lease {lease.name}")
        queue, ahead = lease.apply(tables.read_pin(execute, *key), self._now(execute))
        tables.write_pin(execute, *key, queue, replace=True)
        return ahead


def _reserved(scope: str) -> str:
    """Return the scope under which the table of pins holds this scope's pause and leases.

    They need no table of their own, and so no migration and no new privilege. A client's scope
    starts with a URL, so it cannot be the same as a reserved one.
    """
    return f"reserved {scope}"


def _locks_for(scope: str, command: UseJournal) -> WriteLocks | None:
    lease = command.lease.name if command.lease else None
    if command.change is None and not command.write_facts:
        return None if lease is None else WriteLocks(scope=scope, lease=lease, lease_only=True)
    reads_others = command.spending_queries or command.execution_ids or command.write_facts
    whole_scope = bool(reads_others) or command.spending_since is not None
    return WriteLocks(scope=scope, task_id=command.task_id, whole_scope=whole_scope, lease=lease)


def _storable(values: Sequence[object]) -> Sequence[object]:
    # libpq would cut a text short at a NUL, and so mistake one name for another.
    for value in values:
        if isinstance(value, str):
            unfit = "\0" in value or (not value.isascii() and _SURROGATE.search(value))
        else:
            unfit = isinstance(value, int) and value.bit_length() > 63
        if unfit:
            raise JournalError(f"The journal cannot hold {quote_value(value)}.")
    return values
