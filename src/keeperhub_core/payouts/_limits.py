"""Finds what would stop a payout's rows: a pause, a budget, the balance or KeeperHub's rules.

The warnings only inform the plan. The limits are enforced as each row's send is recorded.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal

from .._task.storage import token_names
from .._values.account import DEFAULT_TRANSFER_CAP, DailyCap
from .._values.amounts import format_amount, total
from .._values.budgets import BudgetStatus
from .._values.text import counted
from .._values.transfer import NATIVE, USDC, Transfer
from ._file import PayoutFile, PayoutRow
from ._plan import BatchHistory, Funds, PlannedRow, TokenTotal
from ._problems import CellError, InvalidPayouts, PlanWarning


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


def short_of_funds(totals: Iterable[TokenTotal], cap: DailyCap | None) -> Iterator[PlanWarning]:
    for each in totals:
        needed = f"The new rows need {format_amount(each.new)} {each.asset}"
        if each.balance is not None and each.new > each.balance:
            yield PlanWarning(
                "insufficient_balance",
                f"{needed}, and the wallet holds {format_amount(each.balance)}. "
                "Fund it first, or some will fail.",
            )
        if each.token == NATIVE and cap and cap.left is not None and each.new > cap.left:
            yield PlanWarning(
                "daily_cap",
                f"{needed}, and KeeperHub's daily cap leaves {format_amount(cap.left)} today. "
                "Rows beyond the cap are not paid, but token rows are. Raise the cap, or run this "
                "again after midnight UTC.",
            )


def over_transfer_cap(
    file: PayoutFile, new: Iterable[PayoutRow], funds: Funds
) -> Iterator[PlanWarning]:
    listed = (*funds.tokens, *file.symbols.values())
    stablecoins = {each.address: each.symbol for each in listed if each.is_stablecoin}
    stablecoins |= {file.chain.usdc: USDC} if file.chain.usdc else {}
    details = tuple(
        f"Line {row.line} pays {format_amount(row.transfer.amount)} {symbol}."
        for row in new
        if (symbol := stablecoins.get(row.transfer.token))
        and row.transfer.amount > DEFAULT_TRANSFER_CAP
    )
    if details:
        yield PlanWarning(
            "transfer_cap",
            f"KeeperHub refuses a stablecoin transfer of over {DEFAULT_TRANSFER_CAP} USD, so "
            f"{counted(len(details), 'row')} will fail. Your organisation cannot raise that limit; "
            "only the server's operator can. Unless they have, pay such rows some other way.",
            details,
        )


def refuse_token_recipients(file: PayoutFile, new: Iterable[PayoutRow], funds: Funds) -> None:
    """Refuse a row that pays the contract of a token that KeeperHub lists or another row pays."""
    contracts = {row.transfer.token: "a token that this file pays" for row in file.rows}
    contracts |= {token.address: token.symbol for token in funds.tokens}
    error = "the recipient is the contract of {}, which cannot give the money back"
    if problems := [
        CellError(error.format(name), "give the payee's address").at(row.line, recipient)
        for row in new
        if (name := contracts.get(recipient := row.transfer.recipient))
    ]:
        raise InvalidPayouts(*problems)
