"""Checking one operation against the user's ``Limits`` and the pause switch."""

import math
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal

from .._operations.base import Operation
from .._task.storage import (
    ExtraReads,
    SpendingQuery,
    SpendingTotal,
    Stored,
    UseJournal,
    token_names,
    totals_of,
)
from .._task.stored_limits import decode_limits, readable_limits
from .._values.addresses import parse_address
from .._values.amounts import format_amount, total
from .._values.budgets import Budget, BudgetStatus, CountLimit
from .._values.contracts.call import ContractCall
from .._values.contracts.token_functions import token_function
from .._values.errors import JournalError
from .._values.limits import Limits
from .._values.policy import format_duration
from .._values.reasons import Problem, Reason
from .._values.time import DAY, Stamp

_PAUSED = Problem(Reason.PAUSED, "A person has paused new sends, so nothing was sent.")


class LimitCheck:
    """Ask the journal for ``reads``, and pass its answer to the other methods.

    The queries depend on the limits, so the journal's own must be among ``all_limits`` already. If
    the answer's ``limits`` show that they have changed, make a new check.

    With ``describe``, the reads also cover what ``paid_before`` needs. ``service_limits`` is as in
    ``Stored``: its totals count the tasks of every namespace.
    """

    def __init__(
        self,
        all_limits: Sequence[Limits],
        operation: Operation,
        now: Stamp,
        describe: bool = False,
        service_limits: str | None = None,
    ) -> None:
        self._all_limits = all_limits
        self._pooled = _totals_in(service_limits)
        self._value = operation.value
        self._chain = operation.value.chain
        self._spending = spending = operation.spending
        self._token_names = token_names(self._chain.id, spending.token, spending.asset)
        # A payment leaves a window only when both the local and the server's clock say so.
        self._now = now.earliest

        self._budgets = [each for limits in all_limits for each in self._of(limits.all_budgets)]
        self._counts = [
            each
            for limits in all_limits
            for each in limits.count_limits
            if spending.recipient or not each.per_recipient
        ]
        self._thresholds = [
            each for limits in all_limits for each in self._of(limits.ask_above_total)
        ]
        self._asks_if_new = bool(spending.recipient) and any(
            limits.ask_new_recipients for limits in all_limits
        )
        self._earlier_payments = SpendingQuery(
            since=0,
            recipient=spending.recipient,
            chain_id=self._chain.id,
            paid_only=True,
            one_is_enough=True,
        )

        queries = [
            *map(self._query, self._budgets + self._thresholds),
            *map(self._query, self._counts),
            *([self._earlier_payments] if self._asks_if_new or describe else []),
        ]
        self.reads = ExtraReads(
            spending_queries=tuple(dict.fromkeys(queries)), pause=True, limits=True, namesakes=True
        )

    @property
    def budgets_since(self) -> float:
        """The start of the longest window in which outside runs count."""
        queries = self.reads.spending_queries
        return min((each.since for each in queries if each.counts_outside_runs), default=math.inf)

    # What is refused

    def violation(self, stored: Stored) -> Problem | None:
        """Return why the operation must not be sent now, if there is a reason."""
        return next(self._violations(stored), None)

    def _violations(self, stored: Stored) -> Iterator[Problem]:
        if stored.pause is not None:
            yield _PAUSED
        for document in stored.limits:
            try:
                decode_limits(document)
            except JournalError as error:
                yield Problem(Reason.JOURNAL_UNAVAILABLE, f"Nothing was sent. {error}")
        for limits in self._all_limits:
            if what := self._forbidden_operation(limits) or self._forbidden_spending(limits):
                yield Problem(Reason.NOT_ALLOWED, f"The limits do not allow {what}.")
        for budget in self._budgets:
            if self._spending.amount > budget.amount:
                message = f"The amount is over the whole {self._describe(budget)}."
                yield Problem(Reason.NOT_ALLOWED, message)
            if self._would_pass(budget, stored):
                spent = format_amount(self._total(self._query(budget), stored).amount)
                yield Problem(
                    Reason.OVER_BUDGET,
                    f"That would pass the {self._describe(budget)}: {spent} is unresolved or was "
                    f"paid in the last {format_duration(budget.window)}.",
                )
        for limit in self._counts:
            if self._total(self._query(limit), stored).count >= limit.count:
                whom = " to one recipient" if limit.per_recipient else ""
                yield Problem(
                    Reason.OVER_BUDGET,
                    f"The limit on the number of payments{whom} is reached: {limit.count} in any "
                    f"{format_duration(limit.window)}.",
                )

    def _forbidden_operation(self, limits: Limits) -> str | None:
        value = self._value
        if limits.chains is not None and self._chain.id not in {each.id for each in limits.chains}:
            return f"the chain {self._chain.name}"
        if not isinstance(value, ContractCall):
            return None
        if value.contract in limits.blocked_recipients:
            return f"the contract {value.contract}, which is blocked"
        if not self._allowances(limits):
            return f"calling {value.function.signature} on {value.contract}; add it to calls"
        if value.value and token_function(value.function.signature) and not self._always_asks:
            return (
                "a call that spends both a token and the native coin, since they count only the "
                "coin. Give its entry in calls ask=True"
            )
        if limits.approve:
            return (
                "contract calls while approve is set, since that function only understands "
                "transfers. Use AllowedCall(ask=True) and ask_above in its place"
            )
        return None

    def _forbidden_spending(self, limits: Limits) -> str | None:
        spending, tokens = self._spending, limits.allowed_tokens
        if not spending.recipient:  # This is a contract call that spends nothing.
            return None
        caps = [cap for name, cap in limits.max_per_transfer.items() if name in self._token_names]
        if tokens is not None and not self._token_names & tokens:
            return f"the token {spending.asset} (allowed: {', '.join(sorted(tokens)) or 'none'})"
        if spending.recipient in limits.blocked_recipients:
            return f"the recipient {spending.recipient}, which is blocked"
        if limits.recipients is not None and spending.recipient not in limits.recipients:
            return f"the recipient {spending.recipient}"
        if caps and spending.amount > min(caps):
            return f"more than {format_amount(min(caps))} {spending.asset} in one transfer"
        return None

    # What needs approval

    @property
    def approvals_needed(self) -> int:
        return max((limits.approvals_needed for limits in self._all_limits), default=1)

    def reasons_to_ask(self, stored: Stored) -> tuple[str, ...]:
        """Return why a person must approve the operation. It is empty if nobody needs to."""
        reasons, spending = [], self._spending
        for limits in self._all_limits:
            if any(self._allowances(limits)):
                reasons.append("Every call of this function needs approval.")
            reasons += [
                f"The amount is over {format_amount(threshold)} {spending.asset}."
                for name, threshold in limits.ask_above.items()
                if name in self._token_names and spending.amount > threshold
            ]
        reasons += [
            f"It takes the total{' to this recipient' if each.per_recipient else ''} over "
            f"{format_amount(each.amount)} {spending.asset} in {format_duration(each.window)}."
            for each in self._thresholds
            if self._would_pass(each, stored)
        ]
        if self._asks_if_new and not self.paid_before(stored):
            reasons.append("This recipient has never been paid on this chain.")
        return tuple(dict.fromkeys(reasons))

    def paid_before(self, stored: Stored) -> bool | None:
        """Return whether the journal has a payment to the recipient, if any, on this chain."""
        if not self._spending.recipient:
            return None
        # Clearing a spender's allowance is a task with an amount of zero, which pays nobody.
        return self._total(self._earlier_payments, stored).amount > 0

    def budgets_left(self, stored: Stored) -> tuple[BudgetStatus, ...]:
        limits: list[Budget | CountLimit] = [*self._budgets, *self._counts]
        return tuple(
            usage_status(each, self._spending.recipient, self._total(self._query(each), stored))
            for each in limits
        )

    # Helpers

    @property
    def _always_asks(self) -> bool:
        return any(any(self._allowances(limits)) for limits in self._all_limits)

    def _allowances(self, limits: Limits) -> list[bool]:
        """Return the ``ask`` flag of each entry of ``limits.calls`` that allows this call."""
        call = self._value
        if not isinstance(call, ContractCall):
            return []
        target = (call.chain, call.contract, call.function.signature)
        return [entry.ask for entry in limits.calls if entry.covers(*target)]

    def _of(self, budgets: Sequence[Budget]) -> list[Budget]:
        """Return the budgets that this operation draws on."""
        return [each for each in budgets if each.token in self._token_names]

    def _query(self, limit: Budget | CountLimit) -> SpendingQuery:
        return usage_query(limit, self._spending.recipient, self._now, limit in self._pooled)

    def _total(self, query: SpendingQuery, stored: Stored) -> SpendingTotal:
        assert stored.totals is not None
        return stored.totals[self.reads.spending_queries.index(query)]

    def _would_pass(self, budget: Budget, stored: Stored) -> bool:
        spent = self._total(self._query(budget), stored).amount
        return total((spent, self._spending.amount)) > budget.amount

    def _describe(self, budget: Budget) -> str:
        size = f"{format_amount(budget.amount)} {self._spending.asset}"
        whom = " for each recipient" if budget.per_recipient else ""
        if budget.window == DAY:
            return f"daily budget of {size}{whom}"
        return f"budget of {size}{whom} in any {format_duration(budget.window)}"


def _totals_in(document: str | None) -> list[Budget | CountLimit]:
    """Return each limit on a total that the stored limits have."""
    totals: list[Budget | CountLimit] = []
    for limits in readable_limits([document] if document else []):
        totals += [*limits.all_budgets, *limits.count_limits, *limits.ask_above_total]
    return totals


def usage_query(
    limit: Budget | CountLimit, recipient: str | None, now: float, is_pooled: bool
) -> SpendingQuery:
    return SpendingQuery(
        since=now - limit.window,
        token=limit.token if isinstance(limit, Budget) else None,
        recipient=recipient if limit.per_recipient else None,
        counts_outside_runs=True,
        counts_all_namespaces=is_pooled,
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
        service_limits: As in ``Stored``.
    """

    def __init__(
        self,
        all_limits: Iterable[Limits],
        recipient: str | None,
        now: float,
        timeout: float,
        service_limits: str | None = None,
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
        pooled = _totals_in(service_limits)
        queries = tuple(
            usage_query(limit, whom, now, limit in pooled) for limit, whom in self._rows
        )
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
