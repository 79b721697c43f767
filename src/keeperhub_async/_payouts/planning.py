"""Gathers what a payout's plan needs from the journal and from KeeperHub. Nothing here sends."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import takewhile

import attrs

from keeperhub_core import (
    BudgetStatus,
    Failed,
    InvalidTransfer,
    JournalError,
    LookupFailed,
    Reason,
    Succeeded,
    Task,
)
from keeperhub_core._shared import LookAlike, format_amount
from keeperhub_core.machine import Summary, UseJournal
from keeperhub_core.payouts import (
    BatchHistory,
    Funds,
    PayoutFile,
    PayoutRefused,
    PayoutRow,
    Plan,
    PlanWarning,
    make_plan,
)
from keeperhub_core.payouts._shared import RowChecks

from .._client.controls import TIMEOUT
from .._client.journal_client import JournalClient, UnreadableTask
from .._client.sync_client import KeeperHub
from .pins import TokenLookup, check_limits, check_scheme

# It is under a month, so that a note that a monthly payroll keeps does not refuse its row.
_RECENT_SECONDS = 25 * 86_400
# Even 0.1 of a token with 6 decimals is this many base units.
_BASE_UNITS_FROM = 100_000
_UNAFFORDABLE = (Reason.INSUFFICIENT_BALANCE, Reason.WOULD_REVERT, Reason.TRANSFER_CAP)


def plan_payout(hub: KeeperHub, file: PayoutFile, tokens: TokenLookup, allow_repeat: bool) -> Plan:
    check_scheme(hub.journal, file, pin=False)
    history = read_history(hub.journal, file)
    if not (plan := make_plan(file, history)).totals:
        return plan  # Nothing is left to pay, so there is nothing to ask KeeperHub.
    if plan.rows_in("new"):
        check_limits(hub.journal, file, pin=False)
    recent = hub.journal.use(
        UseJournal(task_id=None, spending_since=time.time() - _RECENT_SECONDS, timeout=TIMEOUT)
    )
    if isinstance(recent, JournalError):
        raise recent
    in_file = {row.transfer for row in file.rows}
    history = attrs.evolve(
        history,
        tasks=[
            task if task.transfer in in_file else _rechecked(hub, task) for task in history.tasks
        ],
        recent=recent.spending,
        by_reference=dict(_tasks_named_by(hub, plan.rows_in("new"))),
        look_alikes={} if allow_repeat else _find_look_alikes(hub.journal, plan),
        pause=hub.journal.paused(),
        budgets=_read_budgets(hub.journal, plan.rows_in("new")),
    )
    plan = make_plan(file, history, _read_funds(hub, file, tokens))
    warnings = (*plan.warnings, *_check_base_units(hub, plan))
    return attrs.evolve(plan, warnings=warnings, allow_repeat=allow_repeat)


def read_history(journal: JournalClient, file: PayoutFile) -> BatchHistory:
    """Read the batch's own tasks."""
    prefix = f"{file.batch}:"
    unreadable: list[UnreadableTask] = []
    following = journal.tasks(after=prefix, on_unreadable=unreadable.append)
    tasks = list(takewhile(lambda task: task.task_id.startswith(prefix), following))
    causes = {task.task_id: task.problem for task in unreadable if task.task_id.startswith(prefix)}
    return BatchHistory(tasks=tasks, unreadable=causes)


def _find_look_alikes(journal: JournalClient, plan: Plan) -> dict[str, LookAlike]:
    """Return what would hold each new row that a person has not decided on."""
    rows = (
        each.row for each in plan.rows if each.state == "new" and each.approval in (None, "waiting")
    )
    limits = filter(None, [journal.limits, *journal.stored_limits()])
    checks, found = RowChecks(plan.file, rows, time.time(), limits), list[Summary]()
    for search in checks.searches:
        stored = journal.use(UseJournal(task_id=None, searches=(search,), timeout=TIMEOUT))
        if isinstance(stored, JournalError):
            raise stored
        found += stored.found or ()
    return checks.holds(found)


def _rechecked(hub: KeeperHub, task: Task) -> Task:
    """Ask KeeperHub again about a failed task that was sent, and return it with its true state.

    A task that a person declared unpaid may have been paid since. ``transfer`` checks that before
    it sends the same task again, but it cannot if the payment has moved to another task id.
    """
    was_sent = task.execution_ids or any(entry.kind == "resolved" for entry in task.history)
    if task.state in ("paid", "unresolved") or not was_sent:
        return task
    outcome = hub.status(task_id=task.task_id)
    if isinstance(outcome, Failed):
        return task
    return attrs.evolve(task, state="paid" if isinstance(outcome, Succeeded) else "unresolved")


def _tasks_named_by(hub: KeeperHub, rows: Iterable[PayoutRow]) -> Iterator[tuple[str, Task]]:
    """Yield each reference that is the id of a paid or unresolved task, with that task."""
    for row in rows:
        if row.reference:
            normalized = row.transfer.task_id.partition(":ref:")[2]
            for task_id in {row.reference, normalized}:
                with contextlib.suppress(InvalidTransfer):  # No task can have such an id.
                    task = hub.journal.show(task_id)
                    if task and (task := _rechecked(hub, task)).state in ("paid", "unresolved"):
                        yield row.reference, task


def _read_budgets(journal: JournalClient, rows: Iterable[PayoutRow]) -> list[BudgetStatus]:
    budgets = journal.budgets()
    if any(each.left is None for each in budgets):  # A limit for each recipient needs an address.
        for recipient in dict.fromkeys(row.transfer.recipient for row in rows):
            budgets += [each for each in journal.budgets(recipient=recipient) if each.recipient]
    return budgets


def _read_funds(hub: KeeperHub, file: PayoutFile, tokens: TokenLookup) -> Funds:
    """Read as much as KeeperHub will tell. A failure becomes a warning, and ends the reading."""
    funds = Funds()
    try:
        funds = attrs.evolve(funds, balances=hub.balances(file.chain))
        funds = attrs.evolve(funds, daily_cap=hub.daily_cap())
        return attrs.evolve(funds, tokens=tokens.listed)
    except LookupFailed as error:
        return attrs.evolve(funds, error=str(error))


def _check_base_units(hub: KeeperHub, plan: Plan) -> Iterator[PlanWarning]:
    """Refuse the file if it has a huge whole amount that the account cannot pay.

    The file is then probably in base units. Its small rows could be paid, each a million times over
    or more.
    """
    huge = defaultdict(list)
    for row in plan.rows_in("new"):
        if (amount := row.transfer.amount) >= _BASE_UNITS_FROM and amount == int(amount):
            huge[row.transfer.token].append(row)
    for total in (each for each in plan.totals if each.token in huge):
        largest = max(huge[total.token], key=lambda row: row.transfer.amount)
        if total.balance is None:
            is_unaffordable = hub.simulate(largest.transfer).reason in _UNAFFORDABLE
        else:
            is_unaffordable = largest.transfer.amount > total.balance
        if not is_unaffordable:
            continue
        doubt = (
            f"amounts look like base units, such as wei. Line {largest.line} would pay "
            f"{format_amount(largest.transfer.amount)} whole tokens of {total.asset}, which the "
            "account cannot do."
        )
        if "base_units" not in plan.file.allowed:
            raise PayoutRefused(
                "base_units",
                f"the {doubt} Write each amount in whole units, so that 1.5 means one and a half "
                "tokens. If they are in whole units already, fund the account or, to pay the other "
                'rows first, add --allow base_units (in Python, allow=["base_units"]).',
                lines=[row.line for row in huge[total.token]],
            )
        yield PlanWarning("base_units", f"The {doubt}")
