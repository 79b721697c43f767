"""Makes a payout's plan, and checks it for anything that could pay twice or is likely to fail."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal

from .._task.payment_keys import Name
from .._values.amounts import format_amount
from .._values.chains import is_testnet
from .._values.text import counted
from .._values.transfer import Transfer
from ._file import PayoutFile, PayoutRow
from ._limits import limit_warnings, over_transfer_cap, refuse_token_recipients, short_of_funds
from ._plan import BatchHistory, Funds, Plan, PlannedRow, classify_rows, token_totals
from ._problems import PayoutRefused, PlanWarning, describe_lines
from ._task_ids import batch_of
from ._words import words_of

_Sent = tuple[Transfer, str]
"""A transfer that is paid, unresolved or submitted, and its state."""


def make_plan(file: PayoutFile, history: BatchHistory, funds: Funds | None = None) -> Plan:
    """Compare a file with the journal. ``Payout.prepare`` gathers the arguments and calls this.

    Args:
        file: The result of ``read_payouts``.
        history: The batch's tasks in the journal.
        funds: The balances on the file's chain, and the daily cap, if they were read.

    Raises:
        InvalidPayouts: A new row's recipient is a token's contract.
        PayoutRefused: A new row seems to be a sent row that was edited, or it names a task that
            was sent outside the batch.
    """
    funds = funds or Funds()
    rows = tuple(classify_rows(file, history))
    new = [planned.row for planned in rows if planned.state == "new"]
    orphans = _orphaned_tasks(rows, history)
    refuse_token_recipients(file, new, funds)
    missing = [each for each in orphans if each[0].chain.id == file.chain.id]
    if "missing" not in file.allowed:
        _refuse_edited(new, missing)
    _refuse_foreign_task_ids(file, new, history)
    _refuse_named_in_other_columns(file, new, history)
    totals = tuple(token_totals(file, rows, funds.balances))
    warnings = [
        *file.warnings,
        *_repeats(file, rows),
        *_missing(missing, new),
        *_other_chains(file, orphans),
        *_edited(rows),
        *_blocked(rows, history),
        *short_of_funds(totals, funds.daily_cap),
        *over_transfer_cap(file, new, funds),
        *limit_warnings(rows, history),
    ]
    if funds.error:
        message = f"Not every check of the account could be made. {funds.error}"
        warnings.append(PlanWarning("unchecked", message))
    return Plan(
        file=file,
        rows=rows,
        totals=totals,
        warnings=tuple(warnings),
        wallet=next((balance.account for balance in funds.balances), None),
        daily_cap=funds.daily_cap,
    )


def _orphaned_tasks(rows: Sequence[PlannedRow], history: BatchHistory) -> list[_Sent]:
    """Return the batch's sent payments that no row accounts for under the same task id."""
    states = {planned.row.transfer.task_id: planned.state for planned in rows}
    new_recipients = {planned.row.transfer.recipient for planned in rows if planned.state == "new"}
    # Renumbering gives a sent task's id to another row, and moves its payment to a new id.
    return [
        (task.transfer, task.state)
        for task in history.tasks
        if task.transfer and (task.state in ("paid", "unresolved") or task.submitted_at)
        if task.task_id not in states
        or (states[task.task_id] == "edited" and task.transfer.recipient in new_recipients)
    ]


def _payment(transfer: Transfer) -> tuple[int, str, str, Decimal]:
    return transfer.chain.id, transfer.recipient, transfer.token, transfer.amount


def _refuse_edited(new: Iterable[PayoutRow], missing: Iterable[_Sent]) -> None:
    """Refuse a new row that has the recipient, or the amount and payee, of one that has gone.

    An edit to its amount or address as well as its id hides such a row from the look-alikes' check.
    """
    sent = {sign: each for each in missing for sign in _signs(each[0])}
    edited = [
        (row, match)
        for row in new
        if (match := next(filter(None, map(sent.get, _signs(row.transfer))), None))
    ]
    if edited:
        row, (earlier, state) = edited[0]
        shared = "recipient" if earlier.recipient == row.transfer.recipient else "amount and payee"
        raise PayoutRefused(
            "reference_changed",
            f"{counted(len(edited), 'row')} may have been edited after being sent, and would pay "
            f"again. Line {row.line} is new, and has the same {shared} as {earlier.task_id}, which "
            f"is {state} and is no longer in the file. Restore that row, with the reference column "
            "that it ran with. If this file is a further part of the batch, add --allow missing "
            '(in Python, allow=["missing"]).',
            lines=[row.line for row, _ in edited],
        )


def _signs(transfer: Transfer) -> Iterator[object]:
    """Yield the things by which a row is known again after an edit."""
    yield transfer.recipient
    if transfer.payee:
        yield transfer.amount, Name.of(transfer.payee)


def _refuse_foreign_task_ids(
    file: PayoutFile, new: Iterable[PayoutRow], history: BatchHistory
) -> None:
    """Refuse a reference that names a task sent by ``transfer``, since its row gets a new id.

    Under any header but "task id", a reference such as "7" may equal a task's id by chance, so
    there the recipient must be the same too.
    """
    holds_task_ids = "task" in "".join(words_of(file.columns.get("reference", "")))
    sent = [
        (row, task)
        for row in new
        if (task := history.by_reference.get(row.reference or ""))
        if holds_task_ids or (task.transfer and task.transfer.recipient == row.transfer.recipient)
    ]
    if sent:
        lines, task = [row.line for row, _ in sent], sent[0][1]
        raise PayoutRefused(
            "task_id_used",
            f"the reference on {describe_lines(lines)} is the id of a task that was sent outside "
            f"this batch: {task.task_id!r} is {task.state}. A batch gives each row a task id of "
            "its own, so it would pay again. Delete such rows or, if a second payment is meant, "
            "give it another reference.",
            lines=lines,
        )


def _refuse_named_in_other_columns(
    file: PayoutFile, new: Iterable[PayoutRow], history: BatchHistory
) -> None:
    """Refuse a new row if a cell that is not its reference names a task that made its payment."""
    outside = {
        (each.task_id, (each.chain_id, each.recipient, each.token, each.amount))
        for each in history.recent
        if batch_of(each.task_id) is None
    }
    named = {
        row.line: cell
        for row in new
        for cell in file.checked_cells(row)
        if (cell, _payment(row.transfer)) in outside
    }
    if named:
        line, task_id = next(iter(named.items()))
        raise PayoutRefused(
            "task_id_used",
            f"{counted(len(named), 'row')} would pay again. Line {line} names the task "
            f"{task_id!r}, which was sent to the same recipient, in a column that is not the "
            "reference. Delete such rows or, if a second payment is meant, add --ignore-column "
            "HEADER.",
            lines=list(named),
        )


def _repeats(file: PayoutFile, rows: Iterable[PlannedRow]) -> Iterator[PlanWarning]:
    """Warn of rows that another batch's payments will hold, as after a mistyped batch name."""
    lines = defaultdict(list)
    for planned in rows:
        if (batch := batch_of(planned.repeats_task_id or "")) and batch != file.batch:
            lines[batch].append(planned.row.line)
    if ranked := sorted(lines, key=lambda batch: (-len(lines[batch]), batch)):
        yield PlanWarning(
            "repeats_batch",
            f"Batch {ranked[0]} has the same payment as {counted(len(lines[ranked[0]]), 'new row')}"
            f", which will be held. If you meant to continue that batch, use --batch {ranked[0]}",
            tuple(f"Batch {batch} has {describe_lines(lines[batch])}." for batch in ranked),
        )


def _missing(orphans: Sequence[_Sent], new: Sequence[PayoutRow]) -> Iterator[PlanWarning]:
    """Warn of sent payments that the file lacks, since an edit may have made their rows new."""
    by_recipient = {row.transfer.recipient: row for row in new}
    by_amount = {(row.transfer.token, row.transfer.amount): row for row in new}
    likely, others = [], []
    for earlier, state in orphans:
        text = f"{earlier.task_id} is {state}: {format_amount(earlier.amount)} {earlier.asset}"
        if row := by_recipient.get(earlier.recipient):
            likely.append(f"{text}. Line {row.line} would pay the same recipient again.")
        elif row := by_amount.get((earlier.token, earlier.amount)):
            others.append(f"{text}. Line {row.line} would pay the same amount to someone else.")
        else:
            others.append(f"{text}.")
    if orphans:
        message = f"This file lacks {counted(len(orphans), 'payment')} that the batch has sent."
        if new:
            message += (
                " A row whose reference, recipient or token was edited can count as new, "
                "and would be paid a second time."
            )
        yield PlanWarning("missing", message, (*likely, *others))


def _other_chains(file: PayoutFile, orphans: Iterable[_Sent]) -> Iterator[PlanWarning]:
    """Warn of the batch's payments on other chains, unless those were only a rehearsal."""
    chains = Counter(earlier.chain for earlier, _ in orphans if earlier.chain.id != file.chain.id)
    for chain, count in chains.items():
        if is_testnet(file.chain) or not is_testnet(chain):
            yield PlanWarning(
                "other_chain",
                f"This batch has already sent {counted(count, 'payment')} on {chain.name}. Those "
                "do not count on this chain, so a row that is not held would be paid again.",
            )


def _edited(rows: Sequence[PlannedRow]) -> Iterator[PlanWarning]:
    is_held = any(r.state == "edited" and r.task and r.task.state == "held" for r in rows)
    details = tuple(
        f"Line {planned.row.line} says {planned.row.transfer}, but {planned.conflict}"
        for planned in rows
        if planned.state == "edited"
    )
    if details:
        yield PlanWarning(
            "edited",
            f"{counted(len(details), 'row')} changed after being sent, and will not be sent "
            "again. Restore the earlier values, and pay any difference as a payment of its own."
            + " A row that is still held can be corrected once it is rejected."
            * is_held,
            details,
        )


def _blocked(rows: Iterable[PlannedRow], history: BatchHistory) -> Iterator[PlanWarning]:
    details = {
        task_id: f"{task_id} is not in this file, and cannot be read: a new row may repeat it."
        for task_id in history.unreadable
    } | {
        planned.row.transfer.task_id: f"Line {planned.row.line} is not sent: {planned.conflict}"
        for planned in rows
        if planned.state == "blocked"
    }
    if details:
        message = f"{counted(len(details), 'task')} of this batch cannot be compared with the file."
        yield PlanWarning("blocked", message, tuple(details.values()))
