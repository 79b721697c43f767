"""Checking one operation against the user's ``Limits``."""

from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from functools import partial
from typing import TypeAlias

from .._runtime.journal import ExtraReads, SpendingQuery, SpendingTotal, Stored, token_names
from .._values.amounts import format_amount, total
from .._values.limits import Limits
from .._values.reasons import Problem, Reason
from .._values.time import DAY, Stamp
from .._values.transfer import USDC
from .base import Operation

_FAR_FUTURE = 1e10

_Rule: TypeAlias = tuple[SpendingQuery, Callable[[SpendingTotal], Problem | None]]
"""A limit that depends on other tasks: what to total in the journal, and how to judge the total."""


class LimitCheck:
    """Ask the journal for ``reads``, and pass its answer to ``violation``."""

    def __init__(self, all_limits: Sequence[Limits], operation: Operation, now: Stamp) -> None:
        self._all_limits = all_limits
        self._chain = operation.value.chain
        self._spending = spending = operation.spending
        self._token_names = token_names(self._chain.id, spending.token, spending.asset)
        # A payment leaves a window only when both the local and the server's clock say so.
        self._now = now.earliest
        self._rules = [*self._duplicate_rules(), *self._budget_rules()]
        self.reads = ExtraReads(spending_queries=tuple(query for query, _ in self._rules))

    def violation(self, stored: Stored) -> Problem | None:
        """Return the first limit that the operation would break."""
        for limits in self._all_limits:
            if what := self._forbidden(limits):
                return Problem(Reason.NOT_ALLOWED, f"The limits do not allow {what}.")
        for (_, judge), spent in zip(self._rules, stored.totals or (), strict=True):
            if problem := judge(spent):
                return problem
        return None

    def _forbidden(self, limits: Limits) -> str | None:
        spending, tokens = self._spending, limits.allowed_tokens
        caps = [cap for name, cap in limits.max_per_transfer.items() if name in self._token_names]
        if limits.chains is not None and self._chain.id not in {each.id for each in limits.chains}:
            return f"the chain {self._chain.name}"
        if tokens is not None and not self._token_names & tokens:
            return f"the token {spending.asset} (allowed: {', '.join(sorted(tokens)) or 'none'})"
        if limits.recipients is not None and spending.recipient not in limits.recipients:
            return f"the recipient {spending.recipient}"
        if caps and spending.amount > min(caps):
            return f"more than {format_amount(min(caps))} {spending.asset} in one transfer"
        return None

    def _duplicate_rules(self) -> Iterator[_Rule]:
        spending = self._spending
        for limits in self._all_limits:
            if (window := limits.duplicate_window) is not None:
                query = SpendingQuery(
                    # A window of 0 must match no paid task, however far the clocks disagree.
                    since=self._now - window if window else _FAR_FUTURE,
                    token=USDC if USDC in self._token_names else spending.token,
                    recipient=spending.recipient,
                    chain_id=self._chain.id,
                    amount=spending.amount,
                )
                yield query, _judge_duplicate

    def _budget_rules(self) -> Iterator[_Rule]:
        for limits in self._all_limits:
            for name, budget in limits.daily_budget.items():
                if name in self._token_names:
                    query = SpendingQuery(since=self._now - DAY, token=name)
                    yield query, partial(self._judge_budget, budget)

    def _judge_budget(self, budget: Decimal, spent: SpendingTotal) -> Problem | None:
        name = f"daily budget of {format_amount(budget)} {self._spending.asset}"
        if self._spending.amount > budget:
            return Problem(Reason.NOT_ALLOWED, f"The amount is over the whole {name}.")
        if total((spent.amount, self._spending.amount)) > budget:
            return Problem(
                Reason.OVER_BUDGET,
                f"That would pass the {name}: {format_amount(spent.amount)} is unresolved or was "
                "paid in the last 24 hours.",
            )
        return None


def _judge_duplicate(same_payments: SpendingTotal) -> Problem | None:
    if not (other := same_payments.example):
        return None
    fate = "was just paid" if other.state == "paid" else "is still unresolved"
    message = f"Task {other.task_id!r} is the same payment, and {fate}."
    return Problem(Reason.DUPLICATE, message, related_task_id=other.task_id)
