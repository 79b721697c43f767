"""How the runs that no task owns are read from and written to their table.

They are stored by service, so that every namespace sees the same ones.
"""

from collections.abc import Sequence
from decimal import Decimal

from keeperhub_core import JournalError
from keeperhub_core._shared import RunQuery, RunRow, format_amount, service_of
from keeperhub_core.machine import SpendingQuery, Summary

from .tables import CORRUPT_AMOUNT, Execute, placeholders, read_owners

_IDS_PER_STATEMENT = 500
_COLUMNS = "state, at, hash, chain_id, kind, party, recipient, token, asset, amount, document"
_WRITE = f"""INSERT INTO keeperhub_outside_runs (service, execution_id, {_COLUMNS})
    VALUES (?, ?{", ?" * len(_COLUMNS.split())})
    ON CONFLICT (execution_id, service) DO UPDATE SET
    {", ".join(f"{name} = excluded.{name}" for name in _COLUMNS.split(", "))}"""
_SELECT = "SELECT execution_id, document, at FROM keeperhub_outside_runs WHERE service = ?"


def read(execute: Execute, scope: str, query: RunQuery) -> tuple[dict[str, str], tuple[str, ...]]:
    """Return the values for ``Stored.outside_runs`` and ``Stored.tasks_with_lost_sends``."""
    service, rows = service_of(scope), []
    if query.execution_ids is not None:
        for start in range(0, len(query.execution_ids), _IDS_PER_STATEMENT):
            ids = query.execution_ids[start : start + _IDS_PER_STATEMENT]
            rows += execute(f"{_SELECT} AND execution_id IN ({placeholders(ids)})", (service, *ids))
        return {id: document for id, document, _ in rows}, ()

    states = ("open", "closed") if query.includes_closed else ("open",)
    sql, values = f"{_SELECT} AND state IN ({placeholders(states)})", [service, *states]
    if query.period:
        sql, values = f"{sql} AND at BETWEEN ? AND ?", [*values, *query.period]
    if query.party is None:
        rows = execute(sql, values)
    else:
        sql += """ AND party IN ('', ?)
            AND ((chain_id IN (0, ?) AND kind IN ('', ?)) OR at > ?)"""
        rows = execute(sql, [*values, query.party, query.chain_id, query.kind, query.any_since])
    if not rows:
        return {}, ()
    # The first condition lets the planner use the partial index.
    sql = """SELECT scope, document FROM keeperhub_tasks
        WHERE lost_send_until > 0 AND lost_send_until >= ?"""
    tasks = execute(sql, (min(at for *_, at in rows),))
    documents = tuple(document for each, document in tasks if service_of(each) == service)
    return {id: document for id, document, _ in rows}, documents


def write(execute: Execute, scope: str, row: RunRow) -> None:
    """Insert or replace a run's row."""
    is_owned = read_owners(execute, scope, [row.execution_id, row.hash])
    state = "owned" if is_owned else "closed" if row.is_closed else "open"
    spent, spending = row.spending, ("", "", "", "")
    if spent:
        spending = (spent.recipient, spent.token, spent.asset, format_amount(spent.amount))
    columns = (state, row.at, row.hash, row.chain_id, row.kind, row.party, *spending, row.document)
    execute(_WRITE, (service_of(scope), row.execution_id, *columns))


def mark_owned(execute: Execute, names: Sequence[str]) -> None:
    """Record that a task owns the runs that have these ids or hashes."""
    sql = f"""UPDATE keeperhub_outside_runs SET state = 'owned'
        WHERE execution_id IN ({placeholders(names)}) OR hash IN ({placeholders(names)})"""
    execute(sql, (*names, *names))


def read_spending(execute: Execute, scope: str, query: SpendingQuery) -> list[Summary]:
    """Return what the open runs spent in the query's window, where that is known."""
    sql = """SELECT execution_id, at, chain_id, recipient, token, asset, amount
        FROM keeperhub_outside_runs
        WHERE service = ? AND state = 'open' AND at > ? AND amount <> ''"""
    rows = execute(sql, (service_of(scope), query.since))
    try:
        return [
            Summary(
                task_id=id,
                state="paid",
                at=at,
                chain_id=chain_id,
                recipient=recipient,
                token=token,
                asset=asset,
                amount=Decimal(amount),
            )
            for id, at, chain_id, recipient, token, asset, amount in rows
        ]
    except (ArithmeticError, TypeError):
        raise JournalError(CORRUPT_AMOUNT) from None
