"""How tasks, executions, pauses and named values are stored in their tables, and found there."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, Literal

import attrs

from keeperhub_core import JournalError, TaskEvent
from keeperhub_core._shared import DUE_STATES, TaskQuery, format_amount, service_of
from keeperhub_core.machine import DueQuery, KeySearch, Row, Summary

from ..base import Entry

Execute = Callable[[str, Sequence[object]], list[Any]]
"""Runs one statement, whose parameters are written ``?``, and returns its rows."""
Columns = Mapping[str, Any]
"""The stored form of a task's ``Summary``."""
ValueTable = Literal["keeperhub_pins", "keeperhub_facts", "keeperhub_leases"]

CORRUPT_AMOUNT = "An amount in the journal is corrupt; restore it from a backup."
CORRUPT_INDEX = "The journal's index of tasks is corrupt; restore it from a backup."
_NAMES = tuple(field.name for field in attrs.fields(Summary))
_SUMMARY = ", ".join(_NAMES)
_PAGE_SIZE = 500
_WRITE_TASK = f"""INSERT INTO keeperhub_tasks (scope, document, {_SUMMARY})
    VALUES (?, ?{", ?" * len(_NAMES)})
    ON CONFLICT (scope, task_id) DO UPDATE SET document = excluded.document,
    {", ".join(f"{name} = excluded.{name}" for name in _NAMES if name != "task_id")}"""


@attrs.frozen(kw_only=True)
class Dialect:
    """The SQL that differs between databases."""

    key_type: str
    """The type of text that sorts by code point, as Python's does."""
    compact_table: str
    """What follows the definition of a table that has small rows."""
    searched_columns: str
    """More columns for the index of times, so that a search for words need not read the tasks."""
    add_integers: str
    """A template for the exact sum of two integers of any size, all written as text."""
    drop_triggers: tuple[str, ...]
    """The statements that remove the triggers of format 1, if it has them."""


def columns_of(task: Summary) -> Columns:
    """Return the values that the table of tasks holds beside a task's document."""
    converted = {"amount": format_amount(task.amount), "final": int(task.final)}
    return attrs.asdict(task, recurse=False) | converted


def read_columns(execute: Execute, where: str, values: Sequence[object]) -> list[Columns]:
    """Return the columns of the tasks that match an SQL condition."""
    rows = execute(f"SELECT {_SUMMARY} FROM keeperhub_tasks WHERE {where}", values)
    return [dict(zip(_NAMES, row, strict=True)) for row in rows]


def read_summaries(execute: Execute, where: str, values: Sequence[object]) -> list[Summary]:
    """Return the summaries of the tasks that match an SQL condition."""
    return _summaries(read_columns(execute, where, values))


def search(execute: Execute, scope: str, searches: Sequence[KeySearch]) -> list[Summary]:
    """Return the summaries of the tasks that any of the searches selects, in one statement."""
    selects: list[str] = []
    values: list[object] = []
    for each in searches:
        column = each.column
        order = "" if each.latest is None else f"ORDER BY at DESC LIMIT {each.latest:d}"
        for keys in zip(each.keys) if order else [each.keys]:
            # The column's index leaves out empty keys, and is used only by a query that says so.
            selects.append(f"""SELECT * FROM (SELECT {_SUMMARY} FROM keeperhub_tasks
                WHERE scope = ? AND {column} IN ({placeholders(keys)}) AND {column} <> ''
                AND at > ? {order}) AS found""")
            values += [scope, *keys, float(each.since)]
    rows = execute(" UNION ALL ".join(selects), values)
    return _summaries([dict(zip(_NAMES, row, strict=True)) for row in rows])


def read_due(execute: Execute, scope: str, query: DueQuery) -> list[Summary]:
    """Return the summaries of the tasks that a worker should look at."""
    found = []
    for state in DUE_STATES:
        chains = query.except_chains if state == "queued" else ()
        where = f"""scope = ? AND state = ? AND due_at <= ? {"AND chain_id <> ? " * len(chains)}
            ORDER BY due_at, task_id LIMIT {query.limit:d}"""
        found += read_summaries(execute, where, [scope, state, float(query.before), *chains])
    return found


def _summaries(rows: list[Columns]) -> list[Summary]:
    try:
        return [Summary(**{**columns, "amount": Decimal(columns["amount"])}) for columns in rows]
    except (ArithmeticError, TypeError):
        raise JournalError(CORRUPT_AMOUNT) from None


def all_tasks(execute: Execute) -> Iterator[tuple[str, str, Columns]]:
    """Yield the scope, document and columns of every task, reading one page at a time."""
    sql = f"""SELECT scope, document, {_SUMMARY} FROM keeperhub_tasks
        WHERE (scope, task_id) > (?, ?) ORDER BY scope, task_id LIMIT {_PAGE_SIZE}"""
    after = ("", "")
    while rows := execute(sql, after):
        for scope, document, *values in rows:
            columns = dict(zip(_NAMES, values, strict=True))
            yield scope, document, columns
        # A damaged id can sort before the page's start, and paging would then never end.
        if not (last := (str(scope), str(columns["task_id"]))) > after:
            raise JournalError(CORRUPT_INDEX)
        after = last


def read_document(execute: Execute, scope: str, task_id: str) -> str | None:
    """Return a task's document, or None if there is no such task."""
    sql = "SELECT document FROM keeperhub_tasks WHERE scope = ? AND task_id = ?"
    # A row whose document was lost must read as corrupt, and not as a task that is new.
    return next((document or "" for (document,) in execute(sql, (scope, task_id))), None)


def read_namesakes(execute: Execute, scope: str, task_id: str) -> dict[str, str]:
    """Return the document of each task that has this id in another scope, by its scope."""
    sql = "SELECT scope, document FROM keeperhub_tasks WHERE task_id = ? AND scope <> ?"
    return dict(execute(sql, (task_id, scope)))


def _range_of_service(scope: str) -> tuple[str, str]:
    """Return the bounds of a service's scopes. A space, just below "!", precedes a namespace."""
    return service_of(scope), service_of(scope) + "!"


def other_namespaces(execute: Execute, scope: str) -> Iterator[str]:
    """Yield the service's other scopes that have tasks, in one step of an index for each."""
    start, end = _range_of_service(scope)
    sql = "SELECT min(scope) FROM keeperhub_tasks WHERE scope {} ? AND scope < ?"
    found = execute(sql.format(">="), (start, end))[0][0]
    while found is not None:
        if found != scope:
            yield found
        found = execute(sql.format(">"), (found, end))[0][0]


def read_fact_of_service(execute: Execute, scope: str, name: str) -> dict[str, str]:
    """Return a fact's value in each of the service's scopes that has it."""
    sql = "SELECT scope, value FROM keeperhub_facts WHERE scope >= ? AND scope < ? AND name = ?"
    return dict(execute(sql, (*_range_of_service(scope), name)))


def read_last_sent(execute: Execute, scope: str) -> str | None:
    """Return the document of the scope's latest paid task, or else of an unresolved one."""
    sql = """SELECT document FROM keeperhub_tasks WHERE scope = ? AND state = ?
        ORDER BY at DESC LIMIT 1"""
    rows = execute(sql, (scope, "paid")) or execute(sql, (scope, "unresolved"))
    return next((document for (document,) in rows), None)


def write_task(execute: Execute, scope: str, columns: Columns, document: str) -> None:
    """Insert or replace a task's row, and nothing else."""
    execute(_WRITE_TASK, (scope, document, *(columns[name] for name in _NAMES)))


def write_event(execute: Execute, scope: str, row: Row) -> None:
    """Store the row's state as the scope's next event. No other writer may be adding one."""
    task = row.summary
    sql = """INSERT INTO keeperhub_events VALUES (?,
        (SELECT coalesce(max(id), 0) + 1 FROM keeperhub_events WHERE scope = ?), ?, ?, ?, ?, ?)"""
    execute(sql, (scope, scope, task.task_id, task.state, task.at, int(task.final), row.reason))


def read_events(execute: Execute, scope: str, after: int, limit: int) -> list[TaskEvent]:
    """Return the events whose ids follow ``after``."""
    sql = """SELECT id, task_id, state, at, final, reason FROM keeperhub_events
        WHERE scope = ? AND id > ? ORDER BY id LIMIT ?"""
    return [
        TaskEvent(
            id=id,
            task_id=task_id,
            state=state,
            at=datetime.fromtimestamp(at, UTC),
            final=bool(final),
            reason=reason,
        )
        for id, task_id, state, at, final, reason in execute(sql, (scope, after, limit))
    ]


def read_owners(
    execute: Execute, scope: str, execution_ids: Sequence[str]
) -> dict[str, tuple[str, str]]:
    """Return the scope and id of the task that each of these executions belongs to, if any."""
    owners: dict[str, tuple[str, str]] = {}
    for start in range(0, len(execution_ids), _PAGE_SIZE):
        ids = execution_ids[start : start + _PAGE_SIZE]
        sql = f"""SELECT execution_id, scope, task_id FROM keeperhub_executions
            WHERE execution_id IN ({placeholders(ids)})"""
        for execution_id, owner_scope, task_id in execute(sql, ids):
            # An execution that format 1 let several scopes own still belongs to each of them.
            if owner_scope == scope or execution_id not in owners:
                owners[execution_id] = (owner_scope, task_id)
    return owners


def write_owner(execute: Execute, scope: str, task_id: str, execution_id: str) -> None:
    """Give an execution to a task, unless it belongs to a task of any scope already."""
    sql = """INSERT INTO keeperhub_executions SELECT ?, ?, ?
        WHERE NOT EXISTS (SELECT 1 FROM keeperhub_executions WHERE execution_id = ?)
        ON CONFLICT DO NOTHING"""
    execute(sql, (scope, execution_id, task_id, execution_id))


def read_pause(execute: Execute, scope: str) -> str | None:
    """Return the document of the pause that was set for exactly this scope, if any."""
    sql = "SELECT document FROM keeperhub_pauses WHERE scope = ? AND document <> ''"
    return next((document for (document,) in execute(sql, (scope,))), None)


def write_pause(execute: Execute, scope: str, document: str | None) -> None:
    """Store a pause. One that has ended is left empty, so that no role needs to delete rows."""
    sql = """INSERT INTO keeperhub_pauses VALUES (?, ?)
        ON CONFLICT (scope) DO UPDATE SET document = excluded.document"""
    execute(sql, (scope, document or ""))


def read_value(execute: Execute, table: ValueTable, scope: str, name: str) -> str | None:
    """Return the value that is stored under a name, if any."""
    sql = f"SELECT value FROM {table} WHERE scope = ? AND name = ?"
    return next((value for (value,) in execute(sql, (scope, name))), None)


def write_value(
    execute: Execute, table: ValueTable, scope: str, name: str, value: str, *, replace: bool = True
) -> None:
    """Store a value under a name. Without ``replace``, an earlier value stays."""
    action = "UPDATE SET value = excluded.value" if replace else "NOTHING"
    sql = f"INSERT INTO {table} VALUES (?, ?, ?) ON CONFLICT (scope, name) DO {action}"
    execute(sql, (scope, name, value))


def newest_tasks(
    execute: Execute, scope: str, query: TaskQuery, limit: int
) -> list[tuple[float, Entry]]:
    """Return the latest tasks that the query selects, each with its time."""
    where, values = _condition(scope, query)
    # The ids are chosen first, so that no document is read only to be sorted and dropped.
    sql = f"""SELECT page.at, page.task_id, state, document FROM (
        SELECT at, task_id FROM keeperhub_tasks WHERE {where} ORDER BY at DESC, task_id DESC LIMIT ?
        ) AS page JOIN keeperhub_tasks AS task ON scope = ? AND task.task_id = page.task_id
        ORDER BY page.at DESC, page.task_id DESC"""
    return [
        (at, Entry(task_id=task_id, state=state, document=document))
        for at, task_id, state, document in execute(sql, [*values, limit, scope])
    ]


def count_tasks(execute: Execute, scope: str, query: TaskQuery) -> dict[str, int]:
    """Return how many of the selected tasks are in each state."""
    where, values = _condition(scope, query)
    sql = f"SELECT state, count(*) FROM keeperhub_tasks WHERE {where} GROUP BY state"
    return dict(execute(sql, values))


def _condition(scope: str, query: TaskQuery) -> tuple[str, list[object]]:
    terms: list[tuple[str, *tuple[object, ...]]] = [("scope = ?", scope)]
    if query.state:
        terms.append(("state = ?", query.state))
    if query.chain_id:
        terms.append(("chain_id = ?", query.chain_id))
    if prefix := query.prefix:
        after_all = prefix[:-1] + chr(ord(prefix[-1]) + 1)
        terms.append(("task_id >= ? AND task_id < ?", prefix, after_all))
    if query.since:
        terms.append(("at >= ?", query.since))
    if math.isfinite(query.before[0]):
        terms.append(("(at, task_id) < (?, ?)", *query.before))
    for word in query.words:
        literal = re.sub("([!%_])", r"!\1", word)
        terms.append(("search_text LIKE ? ESCAPE '!'", f"%{literal}%"))
    return " AND ".join(term[0] for term in terms), [each for term in terms for each in term[1:]]


def placeholders(values: Sequence[object]) -> str:
    return ", ".join("?" * len(values))
