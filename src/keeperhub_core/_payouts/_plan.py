"""What running a payout file would do, given what the journal holds."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from typing import Literal, TypeAlias

import attrs

from .._values.amounts import format_amount, total
from .._values.outcomes import Task
from .._values.text import counted
from .._values.transfer import NATIVE, USDC, Transfer
from .._wire.account import DEFAULT_TRANSFER_CAP, Balance, DailyCap
from ._read import PayoutRow

RowState: TypeAlias = Literal["new", "paid", "unresolved", "edited"]


@attrs.frozen
class PlannedRow:
    row: PayoutRow
    state: RowState
    """A row that failed for certain is new again, whatever it held then."""
    task: Task | None


@attrs.frozen
class Total:
    token: str
    asset: str
    new: Decimal
    unresolved: Decimal
    """Kept apart, since the balance may already lack it."""
    balance: Decimal | None


@attrs.frozen
class Caution:
    kind: str
    message: str
    details: tuple[str, ...] = ()


@attrs.frozen
class Plan:
    rows: tuple[PlannedRow, ...]
    totals: tuple[Total, ...]
    warnings: tuple[Caution, ...]
    renamed: tuple[tuple[PayoutRow, Task], ...]
    """New rows that repeat a sent task which the file lacks, under another reference."""

    def having(self, *states: RowState) -> list[PayoutRow]:
        return [planned.row for planned in self.rows if planned.state in states]


def make_plan(
    rows: Sequence[PayoutRow],
    tasks: Iterable[Task],
    balances: Iterable[Balance],
    cap: DailyCap | None,
) -> Plan:
    """``tasks`` are the journal's under this batch's name, on every chain."""
    chain = rows[0].transfer.chain
    live = {task.task_id: task for task in tasks if task.state != "failed"}
    planned = tuple(_place(row, live.pop(row.transfer.task_id, None)) for row in rows)
    new = [each.row for each in planned if each.state == "new"]
    # Renumbering moves one row onto another's reference, and that row's payment to a new one.
    payees = {row.transfer.recipient for row in new}
    edited = (each.task for each in planned if each.task and each.state == "edited")
    lacked = [*live.values(), *(task for task in edited if task.transfer.recipient in payees)]
    held = {each.token: each.amount for each in balances if each.chain.id == chain.id}
    totals = tuple(_totals(planned, held))
    warnings = (
        *_missing([task for task in lacked if task.transfer.chain.id == chain.id], new),
        *_elsewhere([task for task in live.values() if task.transfer.chain.id != chain.id]),
        *_edited(planned),
        *_beyond_means(totals, cap),
        *_over_transfer_cap(new),
    )
    left_behind = {_payment(task.transfer): task for task in lacked}
    renamed = tuple((row, task) for row in new if (task := left_behind.get(_payment(row.transfer))))
    return Plan(planned, totals, warnings, renamed)


def _payment(transfer: Transfer) -> tuple[int, str, str, Decimal]:
    return transfer.chain.id, transfer.recipient, transfer.token, transfer.amount


def _place(row: PayoutRow, task: Task | None) -> PlannedRow:
    if task is None:
        return PlannedRow(row, "new", None)
    if task.transfer.idempotency_key != row.transfer.idempotency_key:
        return PlannedRow(row, "edited", task)
    return PlannedRow(row, "paid" if task.state == "paid" else "unresolved", task)


def _totals(rows: Iterable[PlannedRow], held: dict[str, Decimal | None]) -> Iterator[Total]:
    groups: dict[tuple[str, str], dict[RowState, list[Decimal]]] = {}
    for each in rows:
        if each.state in ("new", "unresolved"):
            transfer = each.row.transfer
            group = groups.setdefault((transfer.token, transfer.asset), {})
            group.setdefault(each.state, []).append(transfer.amount)
    for (token, asset), group in groups.items():
        new, unresolved = total(group.get("new", ())), total(group.get("unresolved", ()))
        yield Total(token, asset, new, unresolved, held.get(token))


def _missing(tasks: Sequence[Task], new: Sequence[PayoutRow]) -> Iterator[Caution]:
    """An edited reference or recipient leaves its old task behind, and comes back as a new row."""
    by_recipient = {row.transfer.recipient: row for row in new}
    by_amount = {(row.transfer.token, row.transfer.amount): row for row in new}
    suspects, others = [], []
    for task in tasks:
        earlier = task.transfer
        text = f"{task.task_id} is {task.state}: {format_amount(earlier.amount)} {earlier.asset}"
        if row := by_recipient.get(earlier.recipient):
            suspects.append(f"{text}. Line {row.line} would pay the same recipient again.")
        elif row := by_amount.get((earlier.token, earlier.amount)):
            others.append(f"{text}. Line {row.line} would pay the same amount to someone else.")
        else:
            others.append(f"{text}.")
    if tasks:
        message = f"This file lacks {counted(len(tasks), 'payment')} that the batch has sent."
        if new:
            message += (
                " A row whose reference, recipient or token was edited can count as new, "
                "and would be paid a second time."
            )
        yield Caution("missing", message, (*suspects, *others))


def _elsewhere(tasks: Iterable[Task]) -> Iterator[Caution]:
    for name, count in Counter(task.transfer.chain.name for task in tasks).items():
        yield Caution(
            "other_chain",
            f"This batch has already sent {counted(count, 'payment')} on {name}. "
            "Those do not count here: each chain pays its rows anew.",
        )


def _edited(rows: Iterable[PlannedRow]) -> Iterator[Caution]:
    details = tuple(
        f"Line {each.row.line} says {each.row.transfer}, but its task is {each.task.state} as "
        f"{each.task.transfer}."
        for each in rows
        if each.task and each.state == "edited"
    )
    if details:
        yield Caution(
            "edited",
            f"{counted(len(details), 'row')} changed after being sent, and will not be sent "
            "again. Restore the earlier values, and pay any difference as a payment of its own.",
            details,
        )


def _beyond_means(totals: Iterable[Total], cap: DailyCap | None) -> Iterator[Caution]:
    for each in totals:
        needed = f"The new rows need {format_amount(each.new)} {each.asset}"
        if each.balance is not None and each.new > each.balance:
            yield Caution(
                "insufficient_balance",
                f"{needed}, and the wallet holds {format_amount(each.balance)}. "
                "Fund it first, or some will fail.",
            )
        if each.token == NATIVE and cap and cap.left is not None and each.new > cap.left:
            yield Caution(
                "daily_cap",
                f"{needed}, and KeeperHub's daily cap leaves {format_amount(cap.left)} today. "
                "Raise the "
                "cap, or the run will stop there and can go on after midnight UTC.",
            )


def _over_transfer_cap(new: Iterable[PayoutRow]) -> Iterator[Caution]:
    details = tuple(
        f"Line {row.line} pays {format_amount(row.transfer.amount)} {USDC}."
        for row in new
        if row.transfer.token == row.transfer.chain.usdc
        and row.transfer.amount > DEFAULT_TRANSFER_CAP
    )
    if details:
        yield Caution(
            "transfer_cap",
            f"KeeperHub refuses a stablecoin transfer of over {DEFAULT_TRANSFER_CAP} USD, unless "
            f"your limit was raised. That would fail {counted(len(details), 'row')}.",
            details,
        )
