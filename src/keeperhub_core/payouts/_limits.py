"""Warns when a pause or the client's budgets would stop a payout's rows.

These warnings only inform the plan. The limits are enforced as each row's send is recorded.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal

from .._runtime.journal import token_names
from .._values.amounts import format_amount, total
from .._values.budgets import BudgetStatus
from .._values.text import counted
from .._values.transfer import Transfer
from ._plan import BatchHistory, PlannedRow
from ._problems import PlanWarning


def limit_warnings(rows: Sequence[PlannedRow], history: BatchHistory) -> Iterator[PlanWarning]:
    due = [
        each.row.transfer for each in rows if each.state == "new" and each.approval != "rejected"
    ]
    if due and history.pause:
        note = f", with the note {history.pause.note!r}" if history.pause.note else ""
        message = f"A person has paused new sends{note}. No new row is paid until that is lifted."
        yield PlanWarning("paused", message)
    if details := tuple(_shortfalls(due, history.budgets)):
        message = (
            "The new rows together are over your limits, so some will fail. Raise the limits, or "
            "run this again when earlier payments have left the period."
        )
        yield PlanWarning("over_budget", message, details)


def _shortfalls(due: Sequence[Transfer], budgets: Sequence[BudgetStatus]) -> Iterator[str]:
    # The key is a budget's token and recipient. None stands for every token, or every recipient.
    drawing_on: dict[tuple[str | None, str | None], list[Transfer]] = defaultdict(list)
    for transfer in due if budgets else ():
        for token in (None, *token_names(transfer.chain.id, transfer.token, transfer.asset)):
            for recipient in (None, transfer.recipient):
                drawing_on[token, recipient].append(transfer)
    for budget in budgets:
        transfers = drawing_on[budget.token, budget.recipient]
        needed = total(each.amount if budget.token else Decimal(1) for each in transfers)
        if budget.left is not None and needed > budget.left:
            what = (
                f"{format_amount(needed)} {budget.token}"
                if budget.token
                else counted(len(transfers), "payment")
            )
            yield f"The rows need {what}, with {budget}."
