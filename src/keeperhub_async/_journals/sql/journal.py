"""The journal's methods, written once for any database that can run a transaction."""

import abc
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import ClassVar, TypeVar

import attrs

from keeperhub_core import JournalError, TaskEvent
from keeperhub_core._shared import (
    LIMITS_FACT,
    TaskQuery,
    describe_scope,
    pause_scopes,
    quote_value,
    read_row,
    with_limits,
    with_owners,
)
from keeperhub_core.machine import Lease, Row, SpendingTotal, Stored, UseJournal

from ..base import Entry, Journal, Sums
from . import moving, outside_runs, tables, totals
from .tables import Columns, Dialect, Execute

T = TypeVar("T")

_SURROGATE = re.compile("[\ud800-\udfff]")
_ENOUGH_PROBLEMS = 100
_OWN_ROW = "scope = ? AND task_id = ?"


@attrs.frozen(kw_only=True)
class WriteLocks:
    """What a transaction that writes needs exclusive use of. SQLite always locks everything."""

    scope: str = ""
    task_id: str | None = None
    """The id is locked in every scope, so that two scopes cannot both be the first to use it."""
    whole_scope: bool = False
    """Whether the write depends on other tasks, as under a budget, so that none may change."""
    whole_journal: bool = False
    """Whether the write depends on, or affects, the tasks of other scopes."""
    name: str | None = None
    """The command's own ``lock``, which stands for the few other tasks that it depends on."""
    lease: str | None = None
    lease_only: bool = False
    """Whether only a lease is written. The commit then need not wait for the disk."""


_EVERYTHING = WriteLocks(whole_journal=True)


class SQLJournal(Journal):
    """The base class of the SQLite and PostgreSQL journals."""

    _dialect: ClassVar[Dialect]

    @abc.abstractmethod
    def _transact(
        self, work: Callable[[Execute], T], locks: WriteLocks | None, timeout: float
    ) -> T:
        """Run ``work``, perhaps more than once, in a transaction. With no locks, it only reads."""

    @abc.abstractmethod
    def _inspect(self, find_problems: Callable[[Execute], list[str]], timeout: float) -> list[str]:
        """Look for damage in one snapshot of the journal, without holding up its writers."""

    @abc.abstractmethod
    def _now(self, execute: Execute) -> float:
        """Read a clock that all users of the journal share."""

    def _lock_events(self, execute: Execute, scope: str) -> None:
        """Keep others from adding an event until this transaction ends, if they could be writing.

        Events then commit in the order of their ids, so a reader's cursor never passes one.
        """

    def use(self, scope: str, command: UseJournal) -> Stored:
        work = partial(self._use, scope, command)
        return self._run(work, _locks_for(scope, command), command.timeout)

    def entries(
        self, scope: str, *, state: str | None, after: str, limit: int, timeout: float
    ) -> list[Entry]:
        condition = "AND state = ?" if state else ""
        sql = f"""SELECT task_id, state, document FROM keeperhub_tasks
            WHERE scope = ? {condition} AND task_id > ? ORDER BY task_id LIMIT ?"""
        values = (scope, *([state] if state else []), after, limit)
        rows = self._run(lambda execute: execute(sql, values), None, timeout)
        # A damaged id can sort before the page's start, and paging would then never end.
        if rows and not (isinstance(last := rows[-1][0], str) and last > after):
            raise JournalError(f"The journal {self.location} is corrupt; restore it from a backup.")
        return [Entry(task_id=id, state=state, document=document) for id, state, document in rows]

    def events(self, scope: str, *, after: int, limit: int, timeout: float) -> list[TaskEvent]:
        read = partial(tables.read_events, scope=scope, after=after, limit=limit)
        return self._run(read, None, timeout)

    def search(
        self, scope: str, query: TaskQuery, *, limit: int, timeout: float
    ) -> list[tuple[float, Entry]]:
        return self._run(
            lambda execute: tables.newest_tasks(execute, scope, query, limit), None, timeout
        )

    def count(self, scope: str, query: TaskQuery, *, timeout: float) -> dict[str, int]:
        return self._run(lambda execute: tables.count_tasks(execute, scope, query), None, timeout)

    def paid_after(self, scope: str, times: Sequence[float], *, timeout: float) -> list[Sums]:
        return self._run(
            lambda execute: [totals.by_asset(execute, scope, each) for each in times], None, timeout
        )

    def update_fact(
        self, scope: str, name: str, change: Callable[[str | None], str], *, timeout: float
    ) -> str:
        def work(execute: Execute) -> str:
            value = change(tables.read_value(execute, "keeperhub_facts", scope, name))
            tables.write_value(execute, "keeperhub_facts", scope, name, value)
            return value

        return self._run(work, WriteLocks(scope=scope, whole_scope=True), timeout)

    def scopes(self, *, timeout: float) -> list[str]:
        sql = "SELECT DISTINCT scope FROM keeperhub_tasks ORDER BY scope"
        return [scope for (scope,) in self._run(lambda execute: execute(sql, ()), None, timeout)]

    def pin(self, scope: str, name: str, value: str | None, *, timeout: float) -> str | None:
        def work(execute: Execute) -> str | None:
            if value is not None:
                tables.write_value(execute, "keeperhub_pins", scope, name, value, replace=False)
            return tables.read_value(execute, "keeperhub_pins", scope, name)

        return self._run(work, None if value is None else WriteLocks(scope=scope), timeout)

    def set_pause(self, scope: str, document: str | None, *, timeout: float) -> None:
        self._run(partial(tables.write_pause, scope=scope, document=document), _EVERYTHING, timeout)

    def rebuild_totals(self, *, timeout: float) -> None:
        self._run(partial(totals.rebuild, dialect=self._dialect), _EVERYTHING, timeout)

    def check(self, *, timeout: float) -> list[str]:
        return self._inspect(
            lambda execute: list(islice(_find_problems(execute), _ENOUGH_PROBLEMS)), timeout
        )

    def exclusively(self, work: Callable[[Execute], T], timeout: float) -> T:
        """Run long work while nobody else writes, even if the journal has been retired."""
        return self._transact(work, _EVERYTHING, timeout)

    def _run(self, work: Callable[[Execute], T], locks: WriteLocks | None, timeout: float) -> T:
        def checked(execute: Execute) -> T:
            moving.check_in_use(execute, self.location)
            return work(lambda sql, values: execute(sql, _storable(values)))

        return self._transact(checked, locks, timeout)

    def _use(self, scope: str, command: UseJournal, execute: Execute) -> Stored:
        for name, value in command.write_facts.items():
            tables.write_value(execute, "keeperhub_facts", scope, name, value)
        for name, text in command.append_facts.items():
            before = tables.read_value(execute, "keeperhub_facts", scope, name) or ""
            tables.write_value(execute, "keeperhub_facts", scope, name, before + text)
        stored = _read(execute, scope, command)
        if command.lease:
            stored = attrs.evolve(stored, ahead=self._apply_lease(execute, scope, command.lease))
        row = command.change(stored) if command.change else None
        for run in command.change_runs(stored) if command.change_runs else ():
            outside_runs.write(execute, scope, run)
        if row is None:
            return stored
        self._write(execute, scope, row)
        return attrs.evolve(stored, document=row.document)

    def _write(self, execute: Execute, scope: str, row: Row) -> None:
        """Store a task, and everything that is derived from it."""
        task_id, after = row.summary.task_id, tables.columns_of(row.summary)
        before = next(iter(tables.read_columns(execute, _OWN_ROW, [scope, task_id])), None)
        tables.write_task(execute, scope, after, row.document)
        for execution_id in row.execution_ids:
            tables.write_owner(execute, scope, task_id, execution_id)
        if row.execution_ids:
            outside_runs.mark_owned(execute, row.execution_ids)
        totals.update(execute, self._dialect, scope, before, after)
        if row.is_event(before["state"] if before else None, bool(before and before["final"])):
            self._lock_events(execute, scope)
            tables.write_event(execute, scope, row)

    def _apply_lease(self, execute: Execute, scope: str, lease: Lease) -> int:
        before = tables.read_value(execute, "keeperhub_leases", scope, lease.name)
        queue, ahead = lease.apply(before, self._now(execute))
        tables.write_value(execute, "keeperhub_leases", scope, lease.name, queue)
        return ahead


def _read(execute: Execute, scope: str, command: UseJournal) -> Stored:
    task_id, spending = command.task_id or "", []
    is_indexed = command.spending_queries or command.searches
    if not is_indexed and (since := command.spending_since) is not None:
        paid = "scope = ? AND state = 'paid' AND at > ?"
        spending = tables.read_summaries(execute, "scope = ? AND state = 'unresolved'", [scope])
        spending += tables.read_summaries(execute, paid, [scope, since])
    pauses = (tables.read_pause(execute, each) for each in pause_scopes(scope))
    read_fact = partial(tables.read_value, execute, "keeperhub_facts")
    facts = {name: read_fact(scope, name) for name in command.read_facts}
    stored = Stored(
        document=tables.read_document(execute, scope, task_id) if task_id else None,
        spending=tuple(spending),
        totals=_read_totals(execute, scope, command) if command.spending_queries else None,
        found=tuple(tables.search(execute, scope, command.searches)) if command.searches else None,
        due=tuple(tables.read_due(execute, scope, command.read_due)) if command.read_due else (),
        pause=next(filter(None, pauses), None) if command.read_pause else None,
        facts={name: value for name, value in facts.items() if value is not None},
        namesakes=tables.read_namesakes(execute, scope, task_id) if command.read_namesakes else {},
    )
    if command.read_limits:
        limits = tables.read_fact_of_service(execute, scope, LIMITS_FACT)
        stored = with_limits(stored, scope, limits, partial(tables.read_last_sent, execute))
    if command.read_runs:
        runs, tasks = outside_runs.read(execute, scope, command.read_runs)
        stored = attrs.evolve(stored, outside_runs=runs, tasks_with_lost_sends=tasks)
    return with_owners(stored, scope, tables.read_owners(execute, scope, command.execution_ids))


def _read_totals(execute: Execute, scope: str, command: UseJournal) -> tuple[SpendingTotal, ...]:
    rows = tables.read_summaries(execute, _OWN_ROW, [scope, command.task_id or ""])
    own = next(iter(rows), None)
    answers = []
    for query in command.spending_queries:
        total = totals.answer(execute, scope, query, own)
        for other in tables.other_namespaces(execute, scope) if query.counts_all_namespaces else ():
            total = total.plus_total(totals.answer(execute, other, query, None))
        if query.counts_outside_runs:
            spent = outside_runs.read_spending(execute, scope, query)
            total = total.plus(filter(query.matches, spent))
        if query.reads_other_scopes:
            documents = tuple(totals.documents_in_other_scopes(execute, scope, query))
            total = attrs.evolve(total, in_other_scopes=documents)
        answers.append(total)
    return tuple(answers)


def _find_problems(execute: Execute) -> Iterator[str]:
    """Yield a sentence for each problem in the tasks, their executions and the running totals."""
    for scope, document, columns in tables.all_tasks(execute):
        if problem := _check_task(execute, scope, document, columns):
            where = describe_scope(str(scope))
            yield f"Task {quote_value(columns['task_id'])} under {where}: {problem}"
    sql = """SELECT execution_id, task_id FROM keeperhub_executions AS execution WHERE NOT EXISTS (
        SELECT 1 FROM keeperhub_tasks
        WHERE scope = execution.scope AND task_id = execution.task_id)"""
    for execution_id, task_id in execute(sql, ()):
        yield (
            f"Execution {quote_value(execution_id)} belongs to task {quote_value(task_id)}, which "
            "is missing. Do not pay that task; restore the journal from a backup."
        )
    if not totals.are_correct(execute):
        yield (
            "The running totals that budgets use differ from the tasks. "
            "JournalClient.rebuild_totals() counts them again."
        )


def _check_task(execute: Execute, scope: str, document: str, columns: Columns) -> str | None:
    try:
        row = read_row(document)
    except JournalError as error:
        return str(error)
    expected = tables.columns_of(row.summary)
    wrong = [name for name, value in expected.items() if columns[name] != value]
    if set(row.execution_ids) - tables.read_owners(execute, scope, row.execution_ids).keys():
        wrong.append("executions")
    if wrong:
        return (
            f"Its row and its document differ in {', '.join(wrong)}; "
            "restore the journal from a backup."
        )
    return None


def _locks_for(scope: str, command: UseJournal) -> WriteLocks | None:
    lease = command.lease.name if command.lease else None
    changes_facts = bool(command.write_facts or command.append_facts)
    if not (command.change or command.change_runs or changes_facts):
        return None if lease is None else WriteLocks(scope=scope, lease=lease, lease_only=True)
    reads_all = command.spending_since is not None and not command.searches
    reads_spending = bool(command.spending_queries) or reads_all
    return WriteLocks(
        scope=scope,
        task_id=command.task_id,
        whole_scope=reads_spending or changes_facts,
        whole_journal=bool(command.execution_ids or command.change_runs)
        or any(query.counts_all_namespaces for query in command.spending_queries)
        or LIMITS_FACT in command.write_facts,
        name=command.lock,
        lease=lease,
    )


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
