"""Answers spending queries and searches in memory, without visiting every task."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from decimal import Decimal
from operator import attrgetter
from typing import get_args

from .._values.amounts import MAX_DECIMALS, from_units, to_units
from .storage import KeyColumn, KeySearch, SpendingQuery, SpendingTotal, Summary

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
