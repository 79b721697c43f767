"""Searches and sums for people to read. The journal answers each without reading every task."""

import contextlib
import math
import time
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import get_args

import attrs

from keeperhub_core import Chain, ConfigurationError, JournalError, Task, TaskState
from keeperhub_core._shared import (
    TaskQuery,
    check_count,
    fold,
    parse_chain,
    parse_task_id,
    quote_value,
    total,
)
from keeperhub_core.machine import read_task

from .._journals.base import Journal
from .controls import TIMEOUT

_MAX_SEARCH_LENGTH = 200
_MAX_DAYS = 366
_DAY = 86_400


@attrs.frozen(kw_only=True)
class TaskPage:
    """One page of a search."""

    tasks: tuple[Task, ...]
    unreadable: tuple[str, ...]
    """The ids of the page's tasks that cannot be read. ``show`` raises the cause."""
    next: str | None
    """What to pass as ``after`` for the next page, or None if this is the last."""


@attrs.frozen(kw_only=True)
class DailySpending:
    """What was paid of one asset on one chain."""

    chain_id: int
    asset: str
    days: dict[date, Decimal]
    """The amount on each day of the period, in UTC, oldest first."""


class ReportMethods:
    """The part of ``JournalClient`` that finds tasks and adds them up."""

    journal: Journal
    scope: str

    def search(
        self,
        text: str = "",
        *,
        state: TaskState | None = None,
        chain: Chain | str | int | None = None,
        batch: str | None = None,
        since: date | None = None,
        until: date | None = None,
        after: str | None = None,
        limit: int = 50,
        timeout: float = TIMEOUT,
    ) -> TaskPage:
        """Return a page of tasks, with the one that was paid or changed last at its top.

        Args:
            text: Words that must each be in the task's id, address, amount, payee, memo or
                transaction hash. Case is ignored.
            state: Only the tasks in this state.
            chain: Only the tasks on this chain.
            batch: Only the rows of this payout.
            since: The first day, in UTC.
            until: The last day, in UTC.
            after: The ``next`` of the previous page.
            limit: The most tasks on a page.
            timeout: The seconds to wait for a journal that is locked or out of reach.

        Raises:
            ConfigurationError: An argument is invalid.
            InvalidTransfer: ``chain`` or ``batch`` cannot name one.
            JournalError: The journal cannot be used.
        """
        if state not in (None, *get_args(TaskState)):
            raise ConfigurationError(
                f"state is one of {get_args(TaskState)}, not {quote_value(state)}"
            )
        if len(text) > _MAX_SEARCH_LENGTH:
            raise ConfigurationError(f"search for at most {_MAX_SEARCH_LENGTH} characters")
        end = (_midnight(until) + _DAY if until else math.inf, "")
        query = TaskQuery(
            words=tuple(fold([text]).split()),
            state=state,
            chain_id=None if chain is None else parse_chain(chain).id,
            prefix=_prefix(batch),
            since=_midnight(since) if since else 0.0,
            before=min(end, _read_cursor(after)) if after else end,
        )
        check_count("limit", limit)
        found = self.journal.search(self.scope, query, limit=limit + 1, timeout=timeout)
        tasks, unreadable, cursor = [], [], None
        for at, entry in found[:limit]:
            cursor = f"{at!r} {entry.task_id}"
            try:
                tasks.append(read_task(entry.document))
            except JournalError:
                unreadable.append(entry.task_id)
        is_last = len(found) <= limit
        return TaskPage(
            tasks=tuple(tasks), unreadable=tuple(unreadable), next=None if is_last else cursor
        )

    def count(self, *, batch: str | None = None) -> dict[TaskState, int]:
        """Return how many tasks are in each state.

        Args:
            batch: Count only the rows of this payout.

        Raises:
            JournalError: The journal cannot be used.
        """
        counts = self.journal.count(self.scope, TaskQuery(prefix=_prefix(batch)), timeout=TIMEOUT)
        return {state: counts.get(state, 0) for state in get_args(TaskState)}

    def spending_by_day(self, days: int = 30) -> list[DailySpending]:
        """Return what the paid tasks spent on each recent day, for each chain and asset.

        Args:
            days: How many days to report, ending with today. It is at most 366.

        Raises:
            ConfigurationError: ``days`` is invalid.
            JournalError: The journal cannot be used.
        """
        if check_count("days", days) > _MAX_DAYS:
            raise ConfigurationError(f"days must be at most {_MAX_DAYS}")
        today = datetime.fromtimestamp(time.time(), UTC).date()
        dates = [today - timedelta(days=ago) for ago in reversed(range(days))]
        # Each sum is of what was paid after a time, and midnight belongs to the day that it starts.
        starts = [math.nextafter(_midnight(day), 0) for day in dates]
        sums = self.journal.paid_after(self.scope, starts, timeout=TIMEOUT)
        zero = Decimal(0)
        return [
            DailySpending(
                chain_id=key[0],
                asset=key[1],
                days={
                    day: total([onwards.get(key, zero), later.get(key, zero).copy_negate()])
                    for day, onwards, later in zip(dates, sums, [*sums[1:], {}], strict=True)
                },
            )
            for key, amount in sorted(sums[0].items())
            if amount
        ]


def _prefix(batch: str | None) -> str:
    return "" if batch is None else parse_task_id(f"{batch}:")


def _midnight(day: date) -> float:
    return datetime(day.year, day.month, day.day, tzinfo=UTC).timestamp()


def _read_cursor(cursor: str) -> tuple[float, str]:
    at, _, task_id = cursor.partition(" ")
    with contextlib.suppress(ValueError):
        if math.isfinite(float(at)):
            return float(at), parse_task_id(task_id)
    raise ConfigurationError(f"after must be the next of a page, not {quote_value(cursor)}")
