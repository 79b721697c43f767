"""The tables, and the migration that brings an earlier format up to date.

A new journal is created in format 1 and then migrated, so every journal has the same tables. The
caller runs the whole migration in one transaction, so a process that dies leaves the old format.

Users hold journals in formats 1 and 2, so never change their statements. To store something new,
start the next format. A new column of the tasks is also a field of ``Summary`` with the same name.
The migration then fills it in from each task's document.
"""

import logging

from keeperhub_core import JournalError
from keeperhub_core._shared import read_row

from . import tables, totals
from .tables import Dialect, Execute

log = logging.getLogger("keeperhub")

VERSION = 2
"""The format of the tables. Each document has a format of its own."""

_FORMAT_1 = (
    """CREATE TABLE keeperhub_tasks (
        scope {key} NOT NULL, task_id {key} NOT NULL, state TEXT NOT NULL,
        at DOUBLE PRECISION NOT NULL, chain_id BIGINT NOT NULL, recipient TEXT NOT NULL,
        token TEXT NOT NULL, asset TEXT NOT NULL, amount TEXT NOT NULL, document TEXT NOT NULL,
        PRIMARY KEY (scope, task_id))""",
    "CREATE INDEX keeperhub_tasks_by_state ON keeperhub_tasks (scope, state, at)",
    """CREATE TABLE keeperhub_executions (
        scope {key} NOT NULL, execution_id {key} NOT NULL, task_id TEXT NOT NULL,
        PRIMARY KEY (scope, execution_id)) {compact}""",
    """CREATE TABLE keeperhub_pins (
        scope {key} NOT NULL, name {key} NOT NULL, value TEXT NOT NULL,
        PRIMARY KEY (scope, name)) {compact}""",
)

_KEYS = (
    "state_key",
    "name_key",
    "reference_key",
    "invoice_key",
    "batch_key",
    "corrected_key",
    "repeats",
    "concern",
)

_FORMAT_2 = (
    *(
        f"ALTER TABLE keeperhub_tasks ADD COLUMN {name} TEXT NOT NULL DEFAULT ''"
        for name in (*_KEYS, "invoice", "corrected_from", "sending_from", "search_text")
    ),
    "ALTER TABLE keeperhub_tasks ADD COLUMN attended_until DOUBLE PRECISION NOT NULL DEFAULT 0",
    *(
        f"""CREATE INDEX keeperhub_tasks_by_{key} ON keeperhub_tasks (scope, {key}, at)
        WHERE {key} <> ''"""
        for key in _KEYS
    ),
    "ALTER TABLE keeperhub_tasks ADD COLUMN due_at DOUBLE PRECISION",
    "ALTER TABLE keeperhub_tasks ADD COLUMN final INTEGER NOT NULL DEFAULT 0",
    """CREATE INDEX keeperhub_tasks_by_due_time
        ON keeperhub_tasks (scope, state, due_at, task_id, chain_id) WHERE due_at IS NOT NULL""",
    """CREATE TABLE keeperhub_events (
        scope {key} NOT NULL, id BIGINT NOT NULL, task_id TEXT NOT NULL, state TEXT NOT NULL,
        at DOUBLE PRECISION NOT NULL, final INTEGER NOT NULL, reason TEXT,
        PRIMARY KEY (scope, id)) {compact}""",
    # Format 1 could also have these two indexes, and totals of another shape.
    """CREATE INDEX IF NOT EXISTS keeperhub_tasks_by_recipient
        ON keeperhub_tasks (scope, recipient, state, at)""",
    """CREATE INDEX IF NOT EXISTS keeperhub_tasks_by_payment
        ON keeperhub_tasks (scope, recipient, amount, state, at)""",
    "DROP TABLE IF EXISTS keeperhub_totals",
    """CREATE TABLE keeperhub_totals (
        scope {key} NOT NULL, width INTEGER NOT NULL, bucket BIGINT NOT NULL,
        chain_id BIGINT NOT NULL, token TEXT NOT NULL, asset TEXT NOT NULL,
        tasks BIGINT NOT NULL, units TEXT NOT NULL,
        PRIMARY KEY (scope, width, bucket, chain_id, token, asset)) {compact}""",
    "CREATE INDEX keeperhub_tasks_by_time ON keeperhub_tasks (scope, at, task_id{searched})",
    "CREATE INDEX keeperhub_tasks_by_state_and_id ON keeperhub_tasks (scope, state, task_id)",
    "CREATE INDEX keeperhub_tasks_by_id ON keeperhub_tasks (task_id)",
    "CREATE INDEX keeperhub_executions_by_id ON keeperhub_executions (execution_id)",
    """CREATE TABLE keeperhub_facts (
        scope {key} NOT NULL, name {key} NOT NULL, value TEXT NOT NULL,
        PRIMARY KEY (scope, name)) {compact}""",
    """CREATE TABLE keeperhub_leases (
        scope {key} NOT NULL, name {key} NOT NULL, value TEXT NOT NULL,
        PRIMARY KEY (scope, name)) {compact}""",
    "CREATE TABLE keeperhub_pauses (scope {key} PRIMARY KEY, document TEXT NOT NULL) {compact}",
    """CREATE TABLE keeperhub_outside_runs (
        service {key} NOT NULL, execution_id {key} NOT NULL, state TEXT NOT NULL,
        at DOUBLE PRECISION NOT NULL, hash TEXT NOT NULL, chain_id BIGINT NOT NULL,
        kind TEXT NOT NULL, party TEXT NOT NULL, recipient TEXT NOT NULL, token TEXT NOT NULL,
        asset TEXT NOT NULL, amount TEXT NOT NULL, document TEXT NOT NULL,
        PRIMARY KEY (execution_id, service))""",
    "CREATE INDEX keeperhub_outside_runs_by_hash ON keeperhub_outside_runs (hash)",
    """CREATE INDEX keeperhub_outside_runs_by_party
        ON keeperhub_outside_runs (service, state, party)""",
    "CREATE INDEX keeperhub_outside_runs_by_time ON keeperhub_outside_runs (service, state, at)",
    "ALTER TABLE keeperhub_tasks ADD COLUMN lost_send_until DOUBLE PRECISION NOT NULL DEFAULT 0",
    """CREATE INDEX keeperhub_tasks_by_lost_send
        ON keeperhub_tasks (lost_send_until) WHERE lost_send_until > 0""",
    # Format 1 kept a scope's pause and leases among the pins of the scope "reserved <scope>".
    """INSERT INTO keeperhub_pauses SELECT substr(scope, length('reserved ') + 1), value
        FROM keeperhub_pins WHERE scope LIKE 'reserved %' AND name = 'pause'""",
    """INSERT INTO keeperhub_leases
        SELECT substr(scope, length('reserved ') + 1), substr(name, length('lease ') + 1), value
        FROM keeperhub_pins WHERE scope LIKE 'reserved %' AND name LIKE 'lease %'""",
    "DELETE FROM keeperhub_pins WHERE scope LIKE 'reserved %'",
    """CREATE TABLE keeperhub_move (only_row INTEGER PRIMARY KEY,
        state TEXT NOT NULL, move_id TEXT NOT NULL, other TEXT NOT NULL)""",
)

STATEMENTS = (*_FORMAT_1, *_FORMAT_2)
"""What makes today's tables in an empty database. ``moving.py`` copies every table that they make,
and needs each to have a primary key."""


def check_version(location: str, version: int, *, oldest: int = VERSION) -> None:
    """Raise ``JournalError`` unless the version is between ``oldest`` and the current one."""
    if version > VERSION:
        why = f"is in format {version}, from a newer keeperhub-sdk; upgrade to use it"
    elif version < 1:
        why = "has lost its version; restore it from a backup"
    elif version < oldest:
        why = "was replaced by an older one while in use; start the program again"
    else:
        return
    raise JournalError(f"The journal {location} {why}.")


def migrate(execute: Execute, dialect: Dialect, version: int) -> None:
    """Bring tables of an earlier version up to date. Version 0 is an empty database."""
    statements = (*(_FORMAT_1 if version < 1 else ()), *dialect.drop_triggers, *_FORMAT_2)
    for statement in statements:
        execute(
            statement.format(
                key=dialect.key_type,
                compact=dialect.compact_table,
                searched=dialect.searched_columns,
            ),
            (),
        )
    _summarise_again(execute)
    totals.rebuild(execute, dialect)
    _warn_of_shared_executions(execute)


def _summarise_again(execute: Execute) -> None:
    """Compute each task's columns from its document, since today's rules may judge it otherwise."""
    for scope, document, columns in tables.all_tasks(execute):
        try:
            current = tables.columns_of(read_row(document).summary)
        except JournalError:
            continue  # It keeps its row, and so still counts against budgets.
        if current != columns and current["task_id"] == columns["task_id"]:
            tables.write_task(execute, scope, current, document)


def _warn_of_shared_executions(execute: Execute) -> None:
    """Format 1 let each scope own an execution. Both tasks keep it, so neither can pay again."""
    sql = """SELECT execution_id, min(task_id), min(scope), max(scope) FROM keeperhub_executions
        GROUP BY execution_id HAVING count(*) > 1"""
    for shared in execute(sql, ()):
        log.warning(
            "Execution %r of task %r is recorded in both %r and %r. It is one transaction, so "
            "count it once in your books.",
            *shared,
        )
