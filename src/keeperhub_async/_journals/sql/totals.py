"""Running totals of spending, so that a budget's check does not read every task in its window.

The table ``keeperhub_totals`` holds the count and the sum of the paid tasks in each *bucket* of
time, for each token. Every paid task is in one bucket of each of the ``WIDTHS``, and every
unresolved task is in the one bucket of width 0. Triggers keep the table up to date, so it also
counts what an older release, which knows nothing of it, writes.

A window starts at any moment and has no end. Its total is the sum of:

- the tasks from its start to the end of the narrowest bucket that contains the start;
- for each width, the buckets after the start's own, to the end of the next wider bucket;
- all the later buckets of the greatest width.

A query about one recipient or one amount reads the matching tasks through an index instead.
"""

import math
from collections.abc import Iterator, Sequence
from decimal import Decimal
from itertools import pairwise

import attrs

from keeperhub_core import JournalError
from keeperhub_core.formatting import format_amount
from keeperhub_core.machine import SpendingQuery, SpendingTotal, Summary

from .tables import CORRUPT_AMOUNT, Execute, read_summaries

WIDTHS = (8, 256, 8192, 262144)
"""In seconds. They are powers of two, so dividing a time by one is exact in floating point."""

DECIMALS = 36
"""Sums are whole numbers of 10**-DECIMALS, the smallest amount that a task can have."""

COUNTED_COLUMNS = ("scope", "state", "at", "chain_id", "token", "asset", "amount")
"""The columns of a task that its totals depend on."""

_TOKEN = "chain_id, token, asset"
_KEY = f"scope, width, bucket, {_TOKEN}"
_LAST_BUCKET = 2**62


@attrs.frozen(kw_only=True)
class Totals:
    """The SQL for the running totals, given how one database does exact arithmetic."""

    integer_type: str
    amount_parts: Sequence[tuple[str, int]]
    """Integer expressions of the text ``amount``, each with its weight in the amount."""
    amount_is_valid: str
    floor: str
    """A template for the integer at or below a positive number."""

    def create(self) -> list[str]:
        """Return the statements that create the table and indexes, and count every task anew."""
        sums = ", ".join(f"{name} {self.integer_type} NOT NULL" for name in self._sums)
        return [
            f"""CREATE TABLE IF NOT EXISTS keeperhub_totals (
                scope TEXT NOT NULL, width INTEGER NOT NULL, bucket BIGINT NOT NULL,
                chain_id BIGINT NOT NULL, token TEXT NOT NULL, asset TEXT NOT NULL, {sums},
                PRIMARY KEY ({_KEY}))""",
            """CREATE INDEX IF NOT EXISTS keeperhub_tasks_by_recipient
                ON keeperhub_tasks (scope, recipient, state, at)""",
            """CREATE INDEX IF NOT EXISTS keeperhub_tasks_by_payment
                ON keeperhub_tasks (scope, recipient, amount, state, at)""",
            "DELETE FROM keeperhub_totals",
            self.add(signed_rows(1, "keeperhub_tasks")),
        ]

    def add(self, *changes: str) -> str:
        """Return the statement that applies changes, each from ``signed_rows``, to the table."""
        increments = (f"{name} = keeperhub_totals.{name} + excluded.{name}" for name in self._sums)
        # The fixed order of the rows keeps concurrent writers from deadlocking.
        return f"""INSERT INTO keeperhub_totals {self._buckets(changes)} ORDER BY {_KEY}
            ON CONFLICT ({_KEY}) DO UPDATE SET {", ".join(increments)}"""

    def are_correct(self, execute: Execute) -> bool:
        """Return whether the table equals a fresh count of the tasks."""
        sums = [f"sum({name}) <> 0" for name in self._sums]
        sql = f"""SELECT 1 FROM (
                SELECT * FROM keeperhub_totals
                UNION ALL {self._buckets([signed_rows(-1, "keeperhub_tasks")])}
            ) AS differences GROUP BY {_KEY} HAVING {" OR ".join(sums)} LIMIT 1"""
        return not execute(sql, ())

    def answer(
        self,
        execute: Execute,
        scope: str,
        query: SpendingQuery,
        excluded: Summary | None,
        *,
        use_buckets: bool,
    ) -> SpendingTotal:
        """Total the tasks that the query selects, apart from ``excluded``."""
        use_buckets = use_buckets and query.recipient is None and query.amount is None
        sums = ", ".join(f"sum({name})" for name in self._sums)
        selects, values = [], []
        for table, where, parameters in _sources(scope, query, use_buckets):
            columns = self._sums if table == "keeperhub_totals" else self._task_values
            named = ", ".join(map("{} AS {}".format, columns, self._sums))
            selects.append(f"SELECT {_TOKEN}, {named} FROM {table} WHERE {where}")
            values += parameters
        sql = f"SELECT {_TOKEN}, {sums} FROM ({' UNION ALL '.join(selects)}) AS spending"
        units, count = 0, 0
        for chain_id, token, asset, *row in execute(f"{sql} GROUP BY {_TOKEN}", values):
            if query.matches_token(chain_id, token, asset):
                tasks, corrupt, *parts = map(int, row)
                if corrupt:
                    raise JournalError(CORRUPT_AMOUNT)
                count += tasks
                for part, (_, weight) in zip(parts, self.amount_parts, strict=True):
                    units += part * weight
        if excluded and query.matches(excluded):
            numerator, denominator = excluded.amount.as_integer_ratio()
            units, count = units - numerator * 10**DECIMALS // denominator, count - 1
        has_example = count and query.amount is not None
        return SpendingTotal(
            amount=Decimal(format_amount(Decimal(f"{units}E-{DECIMALS}"))),
            count=count,
            example=_example(execute, scope, query, excluded) if has_example else None,
        )

    @property
    def _sums(self) -> list[str]:
        return ["tasks", "corrupt", *(f"part_{n}" for n in range(len(self.amount_parts)))]

    @property
    def _task_values(self) -> list[str]:
        """What one task adds to each of the sums."""
        corrupt = f"CASE WHEN {self.amount_is_valid} THEN 0 ELSE 1 END"
        return ["1", corrupt, *(part for part, _ in self.amount_parts)]

    def _buckets(self, changes: Sequence[str]) -> str:
        """Return a query of what the changes add to each bucket."""
        # Summing by the narrowest bucket first parses each amount once, and not once per width.
        start = f"{self.floor.format(f'at / {WIDTHS[0]}')} * {WIDTHS[0]}"
        signed = ", ".join(map("sum(sign * {}) AS {}".format, self._task_values, self._sums))
        narrowest = f"""SELECT scope, state, {start} AS start, {_TOKEN}, {signed}
            FROM ({" UNION ALL ".join(changes)}) AS changes
            GROUP BY scope, state, start, {_TOKEN}"""
        widths = " UNION ALL ".join(f"SELECT {width} AS width" for width in (0, *WIDTHS))
        sums = [f"sum({name})" for name in self._sums]
        return f"""SELECT scope, width, CASE width WHEN 0 THEN 0 ELSE start / width END AS bucket,
                {_TOKEN}, {", ".join(sums)}
            FROM ({narrowest}) AS narrowest, ({widths}) AS widths
            WHERE state = CASE width WHEN 0 THEN 'unresolved' ELSE 'paid' END
            GROUP BY {_KEY} HAVING {" OR ".join(f"{each} <> 0" for each in sums)}"""


def signed_rows(sign: int, source: str) -> str:
    """Return a query of the tasks in ``source``, to add to (1) or subtract from (-1) the totals."""
    return f"SELECT {sign} AS sign, {', '.join(COUNTED_COLUMNS)} FROM {source}"


def _sources(
    scope: str, query: SpendingQuery, use_buckets: bool
) -> Iterator[tuple[str, str, list[object]]]:
    """Yield tables, conditions and parameters whose rows count each selected task once."""
    if not use_buckets:
        for where, values in _task_conditions(scope, query):
            yield "keeperhub_tasks", where, values
        return
    since = min(max(query.since, -1), 2.0**53)
    starts = {width: math.floor(since / width) + 1 for width in WIDTHS}
    edge = "scope = ? AND state = 'paid' AND at > ? AND at < ?"
    yield "keeperhub_tasks", edge, [scope, since, starts[WIDTHS[0]] * WIDTHS[0]]
    ranges = [(w, starts[w], starts[wider] * wider // w) for w, wider in pairwise(WIDTHS)]
    ranges.append((WIDTHS[-1], starts[WIDTHS[-1]], _LAST_BUCKET))
    for bounds in ranges if query.paid_only else [*ranges, (0, 0, 1)]:
        buckets = "scope = ? AND width = ? AND bucket >= ? AND bucket < ?"
        yield "keeperhub_totals", buckets, [scope, *bounds]


def _task_conditions(scope: str, query: SpendingQuery) -> Iterator[tuple[str, list[object]]]:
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
    for where, values in _task_conditions(scope, query):
        one_per_token = f"""scope = ? AND task_id IN (SELECT min(task_id) FROM keeperhub_tasks
            WHERE {where} AND task_id <> ? GROUP BY {_TOKEN})"""
        values = [scope, *values, excluded.task_id if excluded else ""]
        for task in filter(query.matches, read_summaries(execute, one_per_token, values)):
            return task
    return None
