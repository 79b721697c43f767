"""Answers spending queries in memory, without visiting every task in the window."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from decimal import Decimal
from operator import attrgetter

from .._values.amounts import MAX_DECIMALS, from_units, to_units
from .storage import SpendingQuery, SpendingTotal, Summary

_time = attrgetter("at")
_order = attrgetter("at", "task_id")


class _Series:
    """Tasks of one state and token in the order of their times, with running sums."""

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
