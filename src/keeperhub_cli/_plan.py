"""Prints a payout's plan."""

from collections import Counter
from collections.abc import Sequence

from keeperhub_core.formatting import counted, format_amount
from keeperhub_core.parsing import NATIVE
from keeperhub_core.payouts import PayoutFile, PayoutRow, Plan

from ._balances import cap_in_words
from ._outcomes import format_duration
from ._terminal import Page, shorten

_MAX_SHOWN = 10
_WIDTH = 79
_LEAST_REFERENCE_WIDTH = 6


def show_plan(page: Page, plan: Plan) -> None:
    counts = Counter(planned.state.replace("paid", "already paid") for planned in plan.rows)
    summary = ", ".join(f"{count:,} {state}" for state, count in counts.items())
    heading = f"Batch {plan.file.batch} on {plan.file.chain.name}"
    page.prose(f"{heading} has {counted(len(plan.rows), 'row')}: {summary}.", "strong")
    if approvals := Counter(planned.approval for planned in plan.rows if planned.approval):
        decisions = ", ".join(f"{count:,} {state}" for state, count in approvals.items())
        page.prose(f"Among the new rows are some that were held for approval: {decisions}.")
    _show_columns(page, plan.file)
    # An address is too wide for the table of rows, so a token with no symbol gets a number.
    unnamed = [total.token for total in plan.totals if total.asset == total.token]
    names = {total.token: total.asset for total in plan.totals}
    names |= {token: f"of token {number}" for number, token in enumerate(unnamed, 1)}
    _show_rows(page, "To settle first (may be paid already)", plan.rows_in("unresolved"), names)
    _show_rows(page, "To pay", plan.rows_in("new"), names)
    if plan.totals:
        _show_totals(page, plan, names)
    for warning in plan.warnings:
        page.line()
        page.prose(warning.message, "warning", label=f"Warning ({warning.kind}): ", hang=False)
        for detail in warning.details[:_MAX_SHOWN]:
            page.prose(detail, label="  - ")
        _show_remainder(page, len(warning.details))
    page.line()


def _show_columns(page: Page, file: PayoutFile) -> None:
    page.line()
    page.line("Columns")
    for field, column in file.columns.items():
        page.prose(column, label=f"  {field + ':':<12}")
    if file.other_columns:
        page.prose(", ".join(file.other_columns), label=f"  {'ignored:':<12}")


def _show_rows(page: Page, title: str, rows: Sequence[PayoutRow], names: dict[str, str]) -> None:
    if not rows:
        return
    page.line()
    page.line(title)
    shown = rows[:_MAX_SHOWN]
    amounts = [f"{format_amount(r.transfer.amount)} {names[r.transfer.token]}" for r in shown]
    used = len(f"  line {shown[-1].line}  {shown[0].transfer.recipient}  {max(amounts, key=len)}  ")
    room = max(_WIDTH - used, _LEAST_REFERENCE_WIDTH)
    page.table(
        (f"line {row.line}", row.transfer.recipient, amount, shorten(row.reference or "", room))
        for row, amount in zip(shown, amounts, strict=True)
    )
    _show_remainder(page, len(rows))


def _show_totals(page: Page, plan: Plan, names: dict[str, str]) -> None:
    page.line()
    page.line(f"Totals, from the wallet {plan.wallet}" if plan.wallet else "Totals")
    for total in plan.totals:
        name = names[total.token]
        text = f"{format_amount(total.new)} {name}"
        if total.unresolved:
            text += f", and up to {format_amount(total.unresolved)} unresolved"
        balance = "not known" if total.balance is None else format_amount(total.balance)
        page.prose(f"{text}. The balance is {balance}.", label="  ")
        if total.token != NATIVE:
            page.prose(f"Contract: {total.token}", label="    ")
        elif plan.daily_cap:
            page.prose(f"Daily cap: {cap_in_words(plan.daily_cap)}", label="    ")
        if total.rounded_off:
            cut = format_amount(total.rounded_off)
            page.prose(f"Rounding down cut {cut} {name} in all.", label="    ")
    page.line()
    duration = format_duration(plan.estimated_seconds)
    page.prose(f"At KeeperHub's usual speed, this takes about {duration}.")


def _show_remainder(page: Page, count: int) -> None:
    if count > _MAX_SHOWN:
        page.line(f"  and {count - _MAX_SHOWN:,} more")
