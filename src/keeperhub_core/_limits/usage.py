"""Working out how much of a budget or a count limit is used."""

from collections.abc import Iterable
from decimal import Decimal

from .._task.storage import SpendingQuery, SpendingTotal, Stored, UseJournal, totals_of
from .._values.addresses import parse_address
from .._values.amounts import total
from .._values.budgets import Budget, BudgetStatus, CountLimit
from .._values.limits import Limits


def usage_query(limit: Budget | CountLimit, recipient: str | None, now: float) -> SpendingQuery:
    return SpendingQuery(
        since=now - limit.window,
        token=limit.token if isinstance(limit, Budget) else None,
        recipient=recipient if limit.per_recipient else None,
        counts_outside_runs=True,
    )


def usage_status(
    limit: Budget | CountLimit, recipient: str | None, spent: SpendingTotal | None
) -> BudgetStatus:
    size = limit.amount if isinstance(limit, Budget) else Decimal(limit.count)
    used = None
    if spent:
        used = spent.amount if isinstance(limit, Budget) else Decimal(spent.count)
    return BudgetStatus(
        token=limit.token if isinstance(limit, Budget) else None,
        window=limit.window,
        limit=size,
        used=used,
        left=None if used is None else max(total((size, used.copy_negate())), Decimal(0)),
        per_recipient=limit.per_recipient,
        recipient=recipient if limit.per_recipient else None,
    )


class BudgetReport:
    """Reports what is left of each budget. Run ``command``, and pass its answer to ``read``.

    Args:
        all_limits: The limits whose budgets and count limits to report.
        recipient: Whom to report the limits per recipient for. The default is each recipient in the
            allow-list, if there is one.
        now: The time, in epoch seconds.
        timeout: The journal's time-out, in seconds.
    """

    def __init__(
        self, all_limits: Iterable[Limits], recipient: str | None, now: float, timeout: float
    ) -> None:
        self._rows: list[tuple[Budget | CountLimit, str | None]] = []
        named = [] if recipient is None else [parse_address(recipient, "recipient")]
        for limits in all_limits:
            recipients = named or sorted(limits.recipients or ())
            totals: list[Budget | CountLimit] = [*limits.all_budgets, *limits.count_limits]
            for limit in totals:
                if limit.per_recipient and recipients:
                    self._rows += [(limit, each) for each in recipients]
                else:
                    self._rows.append((limit, None))
        queries = tuple(usage_query(limit, whom, now) for limit, whom in self._rows)
        self.command = UseJournal(
            task_id=None,
            timeout=timeout,
            spending_since=min((query.since for query in queries), default=None),
            spending_queries=queries,
        )

    def read(self, stored: Stored) -> list[BudgetStatus]:
        """Return the status of each limit."""
        return [
            usage_status(limit, whom, None if limit.per_recipient and not whom else spent)
            for (limit, whom), spent in zip(
                self._rows, totals_of(self.command, stored), strict=True
            )
        ]
