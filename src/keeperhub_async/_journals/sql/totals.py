"""Running totals of spending, so that a budget's check does not read every task in its window.

The table ``keeperhub_totals`` holds the count and the sum of the paid tasks in each *bucket* of
time, for each token. Every paid task is in one bucket of each of the ``WIDTHS``. The transaction
that writes a task also updates its buckets.

A window starts at any moment and has no end. Its total is the sum of:

- the tasks from its start to the end of the narrowest bucket that contains the start;
- for each width, the buckets after the start's own, to the end of the next wider bucket;
- all the later buckets of the greatest width.

Unresolved tasks, and queries about one recipient or one amount, are read through indexes instead.
Sums are whole numbers of the smallest amount that a task can have. They are stored as text,
because they do not fit in 64 bits.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from decimal import Decimal
from itertools import pairwise

from keeperhub_core import JournalError
from keeperhub_core._shared import MAX_DECIMALS, format_amount, from_units, to_units
from keeperhub_core.machine import SpendingQuery, SpendingTotal, Summary

from ..base import Sums
from .tables import CORRUPT_AMOUNT, CORRUPT_INDEX, Columns, Dialect, Execute, read_summaries

WIDTHS = (8, 256, 8192, 262144)
"""In seconds. They are powers of two, so dividing a time by one is exact in floating point."""

_Buckets = dict[tuple[object, ...], tuple[int, int]]
"""A count of tasks and a sum of units, for each value of ``_KEY``."""

_TOKEN = "chain_id, token, asset"
_KEY = f"scope, width, bucket, {_TOKEN}"
_LAST_BUCKET = 2**62
_BUCKETS_PER_STATEMENT = 100
_TASKS_PER_PAGE = 10_000
_AMOUNT = re.compile(r"[0-9]{1,80}(\.[0-9]+)?")
_CORRUPT_UNITS = 10**200
"""What a corrupt amount counts as. No real sum comes near it, so a total that has one shows it."""


def update(
    execute: Execute, dialect: Dialect, scope: str, before: Columns | None, after: Columns
) -> None:
    """Apply the change of one task's row to the totals."""
    changes = [(1, scope, after), *([(-1, scope, before)] if before else [])]
    _add(execute, dialect, _count(changes))


def rebuild(execute: Execute, dialect: Dialect) -> None:
    """Count every task anew."""
    execute("DELETE FROM keeperhub_totals", ())
    for scope in _scopes(execute):
        _add(execute, dialect, _count_scope(execute, scope))


def are_correct(execute: Execute) -> bool:
    """Return whether the totals equal a fresh count of the tasks."""
    sql = f"""SELECT {_KEY}, tasks, units FROM keeperhub_totals
        WHERE scope = ? AND (tasks <> 0 OR units <> '0')"""
    return all(
        {tuple(key): (tasks, _integer(units)) for *key, tasks, units in execute(sql, (scope,))}
        == _count_scope(execute, scope)
        for scope in _scopes(execute)
    )


def answer(
    execute: Execute, scope: str, query: SpendingQuery, excluded: Summary | None
) -> SpendingTotal:
    """Total the tasks that the query selects, apart from ``excluded``."""
    if query.one_is_enough:
        where, values = next(_conditions(scope, query))
        where += " AND chain_id = ? AND amount <> '0' AND task_id <> ? LIMIT 1"
        values += [query.chain_id, excluded.task_id if excluded else ""]
        found = read_summaries(execute, where, values)
        return SpendingTotal(amount=found[0].amount, count=1) if found else SpendingTotal()
    count = units = 0
    for _, _, tasks, more_units in _parts(execute, scope, query):
        count, units = count + tasks, units + more_units
    if units >= _CORRUPT_UNITS:
        raise JournalError(CORRUPT_AMOUNT)
    if excluded and query.matches(excluded):
        units, count = units - to_units(excluded.amount, MAX_DECIMALS), count - 1
    has_example = count and query.amount is not None
    return SpendingTotal(
        amount=from_units(units, MAX_DECIMALS),
        count=count,
        example=_example(execute, scope, query, excluded) if has_example else None,
    )


def documents_in_other_scopes(execute: Execute, scope: str, query: SpendingQuery) -> Iterator[str]:
    """Yield the document of each task that the query selects in any other scope."""
    # Every index begins with the scope, so this steps from one scope to the next.
    next_scope, other = "SELECT min(scope) FROM keeperhub_tasks WHERE scope > ?", ""
    while other := execute(next_scope, (other,))[0][0]:
        for where, values in _conditions(other, query) if other != scope else ():
            sql = f"SELECT {_TOKEN}, document FROM keeperhub_tasks WHERE {where}"
            for chain_id, token, asset, document in execute(sql, values):
                if query.matches_token(chain_id, token, asset):
                    yield document


def by_asset(execute: Execute, scope: str, since: float) -> Sums:
    """Total the tasks that were paid after a time, for each chain and asset."""
    sums: dict[tuple[int, str], int] = defaultdict(int)
    query = SpendingQuery(since=since, paid_only=True)
    for chain_id, asset, _, units in _parts(execute, scope, query):
        sums[chain_id, asset] += units
    if any(units >= _CORRUPT_UNITS for units in sums.values()):
        raise JournalError(CORRUPT_AMOUNT)
    return {key: from_units(units, MAX_DECIMALS) for key, units in sums.items()}


def _parts(
    execute: Execute, scope: str, query: SpendingQuery
) -> Iterator[tuple[int, str, int, int]]:
    """Yield a chain's id, an asset, a count and a sum of units for each part of a query's total."""
    selects, values = zip(*_sources(scope, query), strict=True)
    for chain_id, token, asset, tasks, is_bucket, text in execute(
        " UNION ALL ".join(selects), [value for each in values for value in each]
    ):
        if query.matches_token(chain_id, token, asset):
            yield chain_id, asset, tasks, _integer(text) if is_bucket else tasks * _units(text)


def _units(amount: object) -> int:
    if isinstance(amount, str) and _AMOUNT.fullmatch(amount):
        return to_units(Decimal(amount), MAX_DECIMALS)
    return _CORRUPT_UNITS


def _integer(units: object) -> int:
    return int(units) if isinstance(units, str) and units.isdecimal() else _CORRUPT_UNITS


def _count(changes: Iterable[tuple[int, str, Columns]]) -> _Buckets:
    """Return what adding (1) or removing (-1) each task, in its scope, does to the buckets."""
    buckets: _Buckets = defaultdict(lambda: (0, 0))
    for sign, scope, task in changes:
        if task["state"] == "paid":
            token, change = (task["chain_id"], task["token"], task["asset"]), _units(task["amount"])
            for width in WIDTHS:
                key = (scope, width, math.floor(task["at"] / width), *token)
                tasks, units = buckets[key]
                buckets[key] = (tasks + sign, units + sign * change)
    return {key: sums for key, sums in buckets.items() if any(sums)}


def _scopes(execute: Execute) -> list[str]:
    sql = "SELECT scope FROM keeperhub_tasks UNION SELECT scope FROM keeperhub_totals"
    return [scope for (scope,) in execute(sql, ())]


def _count_scope(execute: Execute, scope: str) -> _Buckets:
    return _count((1, scope, task) for task in _paid_tasks(execute, scope))


def _paid_tasks(execute: Execute, scope: str) -> Iterator[Columns]:
    """Yield the columns that totals need, a page at a time, since there may be millions of rows."""
    names = ("task_id", "state", "at", "chain_id", "token", "asset", "amount")
    sql = f"""SELECT {", ".join(names)} FROM keeperhub_tasks
        WHERE scope = ? AND state = 'paid' AND task_id > ?
        ORDER BY task_id LIMIT {_TASKS_PER_PAGE}"""
    after = ""
    while rows := execute(sql, (scope, after)):
        yield from (dict(zip(names, row, strict=True)) for row in rows)
        if not (last := str(rows[-1][0])) > after:
            raise JournalError(CORRUPT_INDEX)
        after = last


def _add(execute: Execute, dialect: Dialect, buckets: _Buckets) -> None:
    # The fixed order of the rows keeps concurrent writers from deadlocking.
    rows = [(*key, tasks, str(units)) for key, (tasks, units) in sorted(buckets.items())]
    for start in range(0, len(rows), _BUCKETS_PER_STATEMENT):
        some = rows[start : start + _BUCKETS_PER_STATEMENT]
        sql = f"""INSERT INTO keeperhub_totals ({_KEY}, tasks, units)
            VALUES {", ".join(["(?, ?, ?, ?, ?, ?, ?, ?)"] * len(some))}
            ON CONFLICT ({_KEY}) DO UPDATE SET tasks = keeperhub_totals.tasks + excluded.tasks,
            units = {dialect.add_integers.format("keeperhub_totals.units", "excluded.units")}"""
        execute(sql, [value for row in some for value in row])


def _sources(scope: str, query: SpendingQuery) -> Iterator[tuple[str, list[object]]]:
    """Yield statements and their parameters, whose rows count each selected task once."""
    tasks = f"""SELECT {_TOKEN}, count(*), 0, amount FROM keeperhub_tasks
        WHERE {{}} GROUP BY {_TOKEN}, amount"""
    (paid, values), *unresolved = _conditions(scope, query)
    for where, others in unresolved:
        yield tasks.format(where), others
    if query.recipient is not None or query.amount is not None:
        yield tasks.format(paid), values
        return
    since = min(max(query.since, -1), 2.0**53)
    starts = {width: math.floor(since / width) + 1 for width in WIDTHS}
    yield tasks.format(f"{paid} AND at < ?"), [*values, starts[WIDTHS[0]] * WIDTHS[0]]
    buckets = f"""SELECT {_TOKEN}, tasks, 1, units FROM keeperhub_totals
        WHERE scope = ? AND width = ? AND bucket >= ? AND bucket < ?"""
    for width, wider in pairwise(WIDTHS):
        yield buckets, [scope, width, starts[width], starts[wider] * wider // width]
    yield buckets, [scope, WIDTHS[-1], starts[WIDTHS[-1]], _LAST_BUCKET]


def _conditions(scope: str, query: SpendingQuery) -> Iterator[tuple[str, list[object]]]:
    """Yield the condition for the query's paid tasks, and then any for its unresolved ones."""
    amount = None if query.amount is None else format_amount(query.amount)
    filters = {"scope": scope, "recipient": query.recipient, "amount": amount}
    given = {name: value for name, value in filters.items() if value is not None}
    where = " AND ".join(f"{name} = ?" for name in given)
    yield f"{where} AND state = 'paid' AND at > ?", [*given.values(), query.since]
    if not query.paid_only:
        yield f"{where} AND state = 'unresolved'", [*given.values()]


def _example(
    execute: Execute, scope: str, query: SpendingQuery, excluded: Summary | None
) -> Summary | None:
    for where, values in _conditions(scope, query):
        one_per_token = f"""scope = ? AND task_id IN (SELECT min(task_id) FROM keeperhub_tasks
            WHERE {where} AND task_id <> ? GROUP BY {_TOKEN})"""
        values = [scope, *values, excluded.task_id if excluded else ""]
        for task in filter(query.matches, read_summaries(execute, one_per_token, values)):
            return task
    return None
