"""Gathers what a payout's plan needs from the journal and from KeeperHub. Nothing here sends."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import takewhile

import attrs

from keeperhub_core import (
    DEFAULT_TRANSFER_CAP,
    Failed,
    InvalidTransfer,
    JournalError,
    LookupFailed,
    Reason,
    Succeeded,
    Task,
)
from keeperhub_core.formatting import format_amount
from keeperhub_core.machine import UseJournal
from keeperhub_core.parsing import NATIVE
from keeperhub_core.payouts import (
    BatchHistory,
    Funds,
    PayoutFile,
    PayoutRefused,
    PayoutRow,
    Plan,
    make_plan,
)

from .._client.journal_client import TIMEOUT, JournalClient, UnreadableTask
from .._client.sync_client import KeeperHub
from .pins import TokenLookup, check_scheme

# It is under a month, so that a monthly payroll with the same rows is not taken for a repeat.
_RECENT_SECONDS = 25 * 86_400
# Even 0.1 of a token with 6 decimals is this many base units.
_BASE_UNITS_FROM = 100_000
_UNAFFORDABLE = (Reason.INSUFFICIENT_BALANCE, Reason.WOULD_REVERT, Reason.TRANSFER_CAP)


def plan_payout(hub: KeeperHub, file: PayoutFile, tokens: TokenLookup) -> Plan:
    check_scheme(hub.journal, file, pin=False)
    history = read_history(hub.journal, file)
    if not (plan := make_plan(file, history)).totals:
        return plan  # Nothing is left to pay, so there is nothing to ask KeeperHub.
    new = plan.rows_in("new")
    recent = hub.journal.use(
        UseJournal(task_id=None, spending_since=time.time() - _RECENT_SECONDS, timeout=TIMEOUT)
    )
    if isinstance(recent, JournalError):
        raise recent
    history = attrs.evolve(
        history,
        tasks=list(_recheck_failed(hub, file, history.tasks)),
        recent=recent.spending,
        by_reference=dict(_tasks_named_by(hub.journal, new)),
    )
    plan = make_plan(file, history, _read_funds(hub, file, tokens))
    _refuse_base_units(hub, plan)
    return plan


def read_history(journal: JournalClient, file: PayoutFile) -> BatchHistory:
    """Read the batch's own tasks."""
    prefix = f"{file.batch}:"
    unreadable: list[UnreadableTask] = []
    following = journal.tasks(after=prefix, on_unreadable=unreadable.append)
    tasks = list(takewhile(lambda task: task.task_id.startswith(prefix), following))
    causes = {
        task.task_id: task.problem
        for task in unreadable
        if task.task_id and task.task_id.startswith(prefix)
    }
    if any(task.task_id is None for task in unreadable):
        # A custom journal could not name an unreadable task, so each row is asked for by its id.
        _, damaged = journal.to_settle(row.transfer.task_id for row in file.rows)
        causes |= {task.task_id: task.problem for task in damaged if task.task_id}
    return BatchHistory(tasks=tasks, unreadable=causes)


def _recheck_failed(hub: KeeperHub, file: PayoutFile, tasks: Iterable[Task]) -> Iterator[Task]:
    """Ask KeeperHub again about each failed task whose row is no longer in the file unchanged.

    A task that a person declared unpaid may have been paid since. ``transfer`` checks that before
    it sends the same task again, but it cannot if the row has moved to another task id.
    """
    current = {row.transfer.idempotency_key for row in file.rows}
    for task in tasks:
        has_moved = task.transfer is not None and task.transfer.idempotency_key not in current
        if task.state == "failed" and task.execution_ids and has_moved:
            outcome = hub.status(task_id=task.task_id)
            if not isinstance(outcome, Failed):
                is_paid = isinstance(outcome, Succeeded)
                task = attrs.evolve(task, state="paid" if is_paid else "unresolved")
        yield task


def _tasks_named_by(
    journal: JournalClient, rows: Iterable[PayoutRow]
) -> Iterator[tuple[str, Task]]:
    for row in rows:
        if row.reference:
            normalized = row.transfer.task_id.partition(":ref:")[2]
            for task_id in {row.reference, normalized}:
                with contextlib.suppress(InvalidTransfer):  # No task can have such an id.
                    if (task := journal.show(task_id)) and task.state != "failed":
                        yield row.reference, task


def _read_funds(hub: KeeperHub, file: PayoutFile, tokens: TokenLookup) -> Funds:
    """Read as much as KeeperHub will tell. A failure becomes a warning, and ends the reading."""
    may_be_capped = any(
        row.transfer.amount > DEFAULT_TRANSFER_CAP
        and row.transfer.token not in (NATIVE, file.chain.usdc)
        for row in file.rows
    )
    unreadable: list[UnreadableTask] = []
    is_empty = not hub.journal.list(limit=1, on_unreadable=unreadable.append) and not unreadable
    funds = Funds()
    try:
        funds = attrs.evolve(funds, has_unknown_runs=is_empty and hub.has_direct_runs())
        funds = attrs.evolve(funds, balances=hub.balances(file.chain))
        funds = attrs.evolve(funds, daily_cap=hub.daily_cap())
        return attrs.evolve(funds, tokens=tokens.listed if may_be_capped else ())
    except LookupFailed as error:
        return attrs.evolve(funds, error=f"Its {error.subject} could not be read. {error}")


def _refuse_base_units(hub: KeeperHub, plan: Plan) -> None:
    """Refuse a token's rows if all are huge whole numbers, and not even the least can be paid."""
    by_token = defaultdict(list)
    for row in plan.rows_in("new"):
        by_token[row.transfer.token].append(row)
    balances = {total.token: total.balance for total in plan.totals}
    for token, rows in by_token.items():
        least = min(rows, key=lambda row: row.transfer.amount)
        amount, balance = least.transfer.amount, balances[token]
        if amount < _BASE_UNITS_FROM or any(
            r.transfer.amount != int(r.transfer.amount) for r in rows
        ):
            continue
        if (
            hub.simulate(least.transfer).reason in _UNAFFORDABLE
            if balance is None
            else amount > balance
        ):
            raise PayoutRefused(
                "base_units",
                f"the amounts look like base units (such as wei). Line {least.line} would pay "
                f"{format_amount(amount)} whole tokens of {plan.file.asset_name(least.transfer)}, "
                "which the account cannot pay. Write each amount in whole units, so that 1.5 means "
                "one and a half tokens. Only if they are whole units already does it need funds.",
                lines=[row.line for row in rows],
            )
