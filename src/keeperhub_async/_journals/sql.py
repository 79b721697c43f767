"""The tables and queries that the SQL journals share."""

from __future__ import annotations

import abc
import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any, TypeVar

import attrs

from keeperhub_core import JournalError
from keeperhub_core.formatting import format_amount, quote_value
from keeperhub_core.machine import Row, Stored, Summary, UseJournal

from .base import Entry, Journal

T = TypeVar("T")
Query = Callable[[str, Sequence[object]], list[Any]]
"""Runs one statement, whose parameters are written ``?``, and gives its rows."""

VERSION = 1
"""Of the tables. Each document carries a version of its own."""

TABLES = (
    """CREATE TABLE keeperhub_tasks (
        scope {text} NOT NULL, task_id {text} NOT NULL, state TEXT NOT NULL,
        at DOUBLE PRECISION NOT NULL, chain_id BIGINT NOT NULL, recipient TEXT NOT NULL,
        token TEXT NOT NULL, asset TEXT NOT NULL, amount TEXT NOT NULL, document TEXT NOT NULL,
        PRIMARY KEY (scope, task_id))""",
    "CREATE INDEX keeperhub_tasks_by_state ON keeperhub_tasks (scope, state, at)",
    """CREATE TABLE keeperhub_executions (
        scope {text} NOT NULL, execution_id {text} NOT NULL, task_id TEXT NOT NULL,
        PRIMARY KEY (scope, execution_id)) {compact}""",
    """CREATE TABLE keeperhub_pins (
        scope {text} NOT NULL, name {text} NOT NULL, value TEXT NOT NULL,
        PRIMARY KEY (scope, name)) {compact}""",
)

_SUMMARIES = (
    "SELECT task_id, state, at, chain_id, recipient, token, asset, amount FROM keeperhub_tasks"
)
_SPENDING = (
    f"{_SUMMARIES} WHERE scope = ? AND state = 'unresolved' "
    f"UNION ALL {_SUMMARIES} WHERE scope = ? AND state = 'paid' AND at > ?"
)
_STORE = """INSERT INTO keeperhub_tasks VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
    ON CONFLICT (scope, task_id) DO UPDATE SET state = excluded.state, at = excluded.at,
    chain_id = excluded.chain_id, recipient = excluded.recipient, token = excluded.token,
    asset = excluded.asset, amount = excluded.amount, document = excluded.document"""
_IDS_PER_QUERY = 500
_SURROGATE = re.compile("[\ud800-\udfff]")


@attrs.frozen
class Writing:
    """What a transaction that writes must have to itself."""

    scope: str
    task_id: str | None
    whole_scope: bool
    """It decides by other tasks too, as a budget does, so no other may change meanwhile."""


def check_version(name: str, version: int) -> None:
    if version > VERSION:
        raise JournalError(
            f"The journal {name} is in format {version}, from a newer keeperhub-sdk; "
            "upgrade to use it."
        )
    if version < 1:
        raise JournalError(f"The journal {name} has lost its version; restore it from a backup.")


class SQLJournal(Journal):
    @abc.abstractmethod
    def _transact(self, work: Callable[[Query], T], writing: Writing | None, timeout: float) -> T:
        """Run ``work`` in one transaction. It is safe to run again."""

    def _run(self, work: Callable[[Query], T], writing: Writing | None, timeout: float) -> T:
        return self._transact(
            lambda query: work(lambda sql, values: query(sql, _storable(values))), writing, timeout
        )

    def use(self, scope: str, command: UseJournal) -> Stored:
        def work(query: Query) -> Stored:
            stored = _read(query, scope, command)
            row = command.change(stored) if command.change else None
            if row is None:
                return stored
            _write(query, scope, row)
            return Stored(document=row.document, spending=stored.spending, owners=stored.owners)

        wide = command.spending_since is not None or bool(command.execution_ids)
        writing = Writing(scope, command.task_id, wide) if command.change else None
        return self._run(work, writing, command.timeout)

    def page(
        self, scope: str, *, state: str | None, after: str, limit: int, timeout: float
    ) -> list[str]:
        entries = self.entries(scope, state=state, after=after, limit=limit, timeout=timeout)
        return [entry.document for entry in entries]

    def entries(
        self, scope: str, *, state: str | None, after: str, limit: int, timeout: float
    ) -> list[Entry]:
        # Few tasks are unpaid, so the index of states finds them best. The paid are most of the
        # table, and `|| ''` keeps the planner on the order of ids instead of sorting them all.
        test = {None: "", "paid": "AND state || '' = ?"}.get(state, "AND state = ?")
        sql = (
            "SELECT task_id, state, document FROM keeperhub_tasks "
            f"WHERE scope = ? {test} AND task_id > ? ORDER BY task_id LIMIT ?"
        )
        values = (scope, *([state] if state else []), after, limit)
        rows = self._run(lambda query: query(sql, values), None, timeout)
        return [Entry(task_id=id, state=state, document=document) for id, state, document in rows]

    def pin(self, scope: str, name: str, value: str | None, *, timeout: float) -> str | None:
        def work(query: Query) -> str | None:
            if value is not None:
                sql = "INSERT INTO keeperhub_pins VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
                query(sql, (scope, name, value))
            sql = "SELECT value FROM keeperhub_pins WHERE scope = ? AND name = ?"
            return next((row[0] for row in query(sql, (scope, name))), None)

        writing = None if value is None else Writing(scope, None, whole_scope=False)
        return self._run(work, writing, timeout)


def _storable(values: Sequence[object]) -> Sequence[object]:
    # libpq would cut a text short at a NUL, and so take one name for another.
    for value in values:
        if isinstance(value, str):
            unfit = "\0" in value or (not value.isascii() and _SURROGATE.search(value))
        else:
            unfit = isinstance(value, int) and value.bit_length() > 63
        if unfit:
            raise JournalError(f"The journal cannot hold {quote_value(value)}.")
    return values


def _amount(text: str) -> Decimal:
    try:
        return Decimal(text)
    except (ArithmeticError, TypeError):
        raise JournalError("An amount in the journal is corrupt; restore a backup.") from None


def _read(query: Query, scope: str, command: UseJournal) -> Stored:
    sql = "SELECT document FROM keeperhub_tasks WHERE scope = ? AND task_id = ?"
    documents = query(sql, (scope, command.task_id)) if command.task_id else []
    since = command.spending_since
    spending = [] if since is None else query(_SPENDING, (scope, scope, since))
    owners: dict[str, str] = {}
    for start in range(0, len(command.execution_ids), _IDS_PER_QUERY):
        ids = command.execution_ids[start : start + _IDS_PER_QUERY]
        sql = (
            "SELECT execution_id, task_id FROM keeperhub_executions "
            f"WHERE scope = ? AND execution_id IN ({', '.join('?' * len(ids))})"
        )
        owners.update(query(sql, (scope, *ids)))
    return Stored(
        document=documents[0][0] if documents else None,
        spending=tuple(
            Summary(
                task_id=task_id,
                state=state,
                at=at,
                chain_id=chain_id,
                recipient=recipient,
                token=token,
                asset=asset,
                amount=_amount(amount),
            )
            for task_id, state, at, chain_id, recipient, token, asset, amount in spending
        ),
        owners=owners,
    )


def _write(query: Query, scope: str, row: Row) -> None:
    task = row.summary
    indexed = (task.state, task.at, task.chain_id, task.recipient, task.token, task.asset)
    query(_STORE, (scope, task.task_id, *indexed, format_amount(task.amount), row.document))
    for execution_id in row.execution_ids:
        sql = "INSERT INTO keeperhub_executions VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
        query(sql, (scope, execution_id, task.task_id))
