"""The tables of format 1, and how tasks are read from and written to them."""

from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

from keeperhub_core import JournalError
from keeperhub_core.formatting import format_amount
from keeperhub_core.machine import Row, Summary

Execute = Callable[[str, Sequence[object]], list[Any]]
"""Runs one statement, whose parameters are written ``?``, and returns its rows."""

VERSION = 1
"""The version of the tables. Each document has a version of its own."""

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

SUMMARY = "task_id, state, at, chain_id, recipient, token, asset, amount"
CORRUPT_AMOUNT = "An amount in the journal is corrupt; restore it from a backup."
_IDS_PER_QUERY = 500


def check_version(location: str, version: int) -> None:
    """Raise ``JournalError`` unless this release can use tables of this version."""
    if version > VERSION:
        raise JournalError(
            f"The journal {location} is in format {version}, from a newer keeperhub-sdk; "
            "upgrade to use it."
        )
    if version < 1:
        raise JournalError(
            f"The journal {location} has lost its version; restore it from a backup."
        )


def summary_columns(task: Summary) -> tuple[object, ...]:
    """Return the values that the ``SUMMARY`` columns hold for a task."""
    token = (task.token, task.asset, format_amount(task.amount))
    return (task.task_id, task.state, task.at, task.chain_id, task.recipient, *token)


def read_summaries(execute: Execute, where: str, values: Sequence[object]) -> list[Summary]:
    """Return the summaries of the tasks that match an SQL condition."""
    rows = execute(f"SELECT {SUMMARY} FROM keeperhub_tasks WHERE {where}", values)
    try:
        return [
            Summary(
                task_id=task_id,
                state=state,
                at=at,
                chain_id=chain_id,
                recipient=recipient,
                token=token,
                asset=asset,
                amount=Decimal(amount),
            )
            for task_id, state, at, chain_id, recipient, token, asset, amount in rows
        ]
    except (ArithmeticError, TypeError):
        raise JournalError(CORRUPT_AMOUNT) from None


def read_document(execute: Execute, scope: str, task_id: str) -> str | None:
    """Return a task's document, or None if there is no such task."""
    sql = "SELECT document FROM keeperhub_tasks WHERE scope = ? AND task_id = ?"
    # A row whose document was lost must read as corrupt, and not as a task that is new.
    return next((document or "" for (document,) in execute(sql, (scope, task_id))), None)


def read_owners(execute: Execute, scope: str, execution_ids: Sequence[str]) -> dict[str, str]:
    """Return the id of the task that each of these executions belongs to, if any."""
    owners: dict[str, str] = {}
    for start in range(0, len(execution_ids), _IDS_PER_QUERY):
        ids = execution_ids[start : start + _IDS_PER_QUERY]
        sql = f"""SELECT execution_id, task_id FROM keeperhub_executions
            WHERE scope = ? AND execution_id IN ({", ".join("?" * len(ids))})"""
        owners.update(execute(sql, (scope, *ids)))
    return owners


def write_row(execute: Execute, scope: str, row: Row) -> None:
    """Insert or replace a task, and record each of its executions that has no owner yet."""
    sql = """INSERT INTO keeperhub_tasks VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
        ON CONFLICT (scope, task_id) DO UPDATE SET state = excluded.state, at = excluded.at,
        chain_id = excluded.chain_id, recipient = excluded.recipient, token = excluded.token,
        asset = excluded.asset, amount = excluded.amount, document = excluded.document"""
    execute(sql, (scope, *summary_columns(row.summary), row.document))
    for execution_id in row.execution_ids:
        sql = "INSERT INTO keeperhub_executions VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
        execute(sql, (scope, execution_id, row.summary.task_id))


def read_pin(execute: Execute, scope: str, name: str) -> str | None:
    """Return the value that is stored under a name, if any."""
    sql = "SELECT value FROM keeperhub_pins WHERE scope = ? AND name = ?"
    return next((value for (value,) in execute(sql, (scope, name))), None)


def write_pin(execute: Execute, scope: str, name: str, value: str, *, replace: bool) -> None:
    """Store a value under a name. Without ``replace``, an earlier value stays."""
    action = "UPDATE SET value = excluded.value" if replace else "NOTHING"
    sql = f"INSERT INTO keeperhub_pins VALUES (?, ?, ?) ON CONFLICT (scope, name) DO {action}"
    execute(sql, (scope, name, value))
