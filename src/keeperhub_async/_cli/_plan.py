"""A payout's plan, with what KeeperHub says of the wallet, as words and as JSON."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any, get_args

import attrs

from keeperhub_core._payouts import PayoutRow
from keeperhub_core._payouts._plan import Caution, Plan, RowState, make_plan
from keeperhub_core._values.outcomes import _as_json
from keeperhub_core._wire.account import Balance, DailyCap
from keeperhub_core._wire.request_errors import RequestError
from keeperhub_core.formatting import counted, format_amount
from keeperhub_core.parsing import NATIVE

from .._client.journal_client import JournalClient
from ._account import Account
from ._balances import cap_in_words
from ._outcomes import amount_of
from ._terminal import Page

_SHOWN = 10
_PER_MINUTE = 20  # Sixty requests, at three to a payment.
_WORDS: dict[RowState, str] = {
    "new": "new",
    "paid": "already paid",
    "unresolved": "unresolved",
    "edited": "edited",
}


@attrs.frozen
class Proposal:
    batch: str
    plan: Plan
    wallet: str | None
    cap: DailyCap | None

    def to_dict(self) -> dict[str, Any]:
        rows = [
            {
                "line": each.row.line,
                "reference": each.row.reference,
                "state": each.state,
                "transfer": _as_json(each.row.transfer),
            }
            for each in self.plan.rows
        ]
        totals = [
            {
                "token": each.token,
                "asset": each.asset,
                "new": format_amount(each.new),
                "unresolved": format_amount(each.unresolved),
                "balance": None if each.balance is None else format_amount(each.balance),
            }
            for each in self.plan.totals
        ]
        return {
            "batch": self.batch,
            "wallet": self.wallet,
            "rows": rows,
            "totals": totals,
            "daily_cap": self.cap and self.cap.to_dict(),
            "warnings": [attrs.asdict(warning) for warning in self.plan.warnings],
        }

    def show(self, page: Page) -> None:
        plan, chain = self.plan, self.plan.rows[0].row.transfer.chain
        counts = ((len(plan.having(state)), _WORDS[state]) for state in get_args(RowState))
        summary = ", ".join(f"{count:,} {word}" for count, word in counts if count)
        heading = f"Batch {self.batch} on {chain.name} has {counted(len(plan.rows), 'row')}"
        page.prose(f"{heading}: {summary}.", "strong")
        _show_rows(page, "To settle first, and never paid twice", plan.having("unresolved"))
        _show_rows(page, "To pay", plan.having("new"))
        if plan.totals:
            page.line()
            page.line(f"Totals, from the wallet {self.wallet}" if self.wallet else "Totals")
        for each in plan.totals:
            doubtful = (
                f", and up to {format_amount(each.unresolved)} unresolved"
                if each.unresolved
                else ""
            )
            held = "is not known" if each.balance is None else f"is {format_amount(each.balance)}"
            text = f"{format_amount(each.new)} {each.asset}{doubtful}. The balance {held}."
            cap = f" Cap: {cap_in_words(self.cap)}" if each.token == NATIVE and self.cap else ""
            page.prose(text + cap, label="  ")
        if (due := len(plan.having("new"))) > _PER_MINUTE:
            page.line()
            minutes = counted((due - 1) // _PER_MINUTE, "minute")
            page.prose(f"At KeeperHub's usual rate limit, this takes {minutes} or more.")
        for warning in plan.warnings:
            page.line()
            page.prose(warning.message, "warning", label="Warning: ", hang=False)
            for detail in warning.details[:_SHOWN]:
                page.prose(detail, label="  - ")
            _show_rest(page, len(warning.details))


def _show_rows(page: Page, title: str, rows: Sequence[PayoutRow]) -> None:
    if rows:
        page.line()
        page.line(title)
        page.table(
            (
                f"line {row.line}",
                row.transfer.recipient,
                amount_of(row.transfer),
                row.reference or "",
            )
            for row in rows[:_SHOWN]
        )
        _show_rest(page, len(rows))


def _show_rest(page: Page, count: int) -> None:
    if count > _SHOWN:
        page.line(f"  and {count - _SHOWN:,} more")


def propose(
    batch: str, rows: Sequence[PayoutRow], journal_client: JournalClient, account: Account
) -> Proposal:
    prefix = f"{batch}:"
    tasks = list(
        takewhile(lambda t: t.task_id.startswith(prefix), journal_client.tasks(after=prefix))
    )
    plan = make_plan(rows, tasks, (), None)
    if not plan.totals:
        return Proposal(batch, plan, None, None)

    wallet = account.wallet()
    balances: tuple[Balance, ...] | RequestError
    cap: DailyCap | RequestError
    if isinstance(wallet, RequestError):
        balances = cap = wallet
    else:
        balances, cap = account.balances(), account.daily_cap()
    known_cap = None if isinstance(cap, RequestError) else cap
    plan = make_plan(rows, tasks, () if isinstance(balances, RequestError) else balances, known_cap)
    # These figures only inform: each row's own simulation and send decide.
    if setback := next((each for each in (balances, cap) if isinstance(each, RequestError)), None):
        message = f"The balance or the daily cap could not be checked. {setback.problem.message}"
        plan = attrs.evolve(plan, warnings=(*plan.warnings, Caution("unchecked", message)))
    return Proposal(batch, plan, wallet if isinstance(wallet, str) else None, known_cap)
