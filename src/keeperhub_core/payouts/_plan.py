"""What running a payout file would do, given the journal and the funds, and what it then did."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any, Literal, TypeAlias

import attrs

from .._limits.look_alikes import LookAlike
from .._task.storage import Summary
from .._values.account import Balance, DailyCap, SupportedToken
from .._values.amounts import format_amount, total
from .._values.approvals import ApprovalState, Pause
from .._values.budgets import BudgetStatus
from .._values.outcomes import Outcome, Simulation
from .._values.tasks import Task
from .._values.text import counted, quote_value
from ._file import PayoutFile, PayoutRow
from ._problems import PayoutRefused, PlanWarning, parse_kinds

RowState: TypeAlias = Literal["new", "paid", "unresolved", "edited", "blocked"]

_MAY_PAY_AGAIN = frozenset({"missing", "other_chain"})
"""The kinds of warning that an approver hears of, even if no flag was needed to pass them."""
# Each row's task stores its doubts, so their size is limited.
_MOST_DOUBTS = 10
_LONGEST_DOUBT = 400
# Sends on one chain go one at a time, and KeeperHub usually answers each in 4 to 8 seconds.
_SECONDS_PER_ROW = 6


@attrs.frozen
class PlannedRow:
    """A row, and what the journal holds under its task id."""

    row: PayoutRow
    state: RowState
    """A row is ``new`` if it was never sent or certainly failed. It is ``edited`` if its task was
    sent as a different transfer, and ``blocked`` if its task is unreadable or is no transfer."""
    task: Task | None = None
    conflict: str | None = None
    """For an edited or blocked row, a clause that says what its task is."""
    repeats_task_id: str | None = None
    """For a new row that will be held as a look-alike, the task that it may repeat."""
    look_alike: str | None = None
    """That task's state and why it looks alike, in sentences."""

    @property
    def approval(self) -> ApprovalState | None:
        """For a new row that an earlier run held, the state of its request for approval."""
        request = self.task.approval if self.task and self.state == "new" else None
        # A rejection covers the task whatever its details, and an approval only one operation.
        if request and (request.state == "rejected" or request.operation == self.row.transfer):
            return request.state
        return None

    def to_dict(self) -> dict[str, Any]:
        """Return the row as JSON types."""
        return self.row.to_dict() | {
            "state": self.state,
            "approval": self.approval,
            "repeats_task_id": self.repeats_task_id,
            "look_alike": self.look_alike,
        }


@attrs.frozen
class TokenTotal:
    """How much of one token a run would pay."""

    token: str
    asset: str
    new: Decimal
    unresolved: Decimal
    """It is separate from ``new`` because it may have left the account already."""
    rounded_off: Decimal
    """How much ``round_down`` cut from these rows in all."""
    balance: Decimal | None
    """What the paying account holds, or None if that is not known."""

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as JSON types, with amounts as strings."""
        return {
            name: format_amount(value) if isinstance(value, Decimal) else value
            for name, value in attrs.asdict(self).items()
        }


@attrs.frozen(kw_only=True)
class BatchHistory:
    """What the journal holds that bears on one payout file."""

    tasks: Sequence[Task] = ()
    """The tasks under the batch's name, on every chain."""
    unreadable: Mapping[str, str] = attrs.Factory(dict)
    """The ids of the batch's tasks that cannot be read, each with the cause."""
    recent: Sequence[Summary] = ()
    """The tasks of any batch, or of none, that are unresolved or were paid recently."""
    by_reference: Mapping[str, Task] = attrs.Factory(dict)
    """For each of the file's references that is itself the id of a sent task, that task."""
    look_alikes: Mapping[str, LookAlike] = attrs.Factory(dict)
    """What would hold each of the new rows, by the row's task id."""
    pause: Pause | None = None
    budgets: Sequence[BudgetStatus] = ()
    """What is left of the client's budgets, including those of each of the file's recipients."""


@attrs.frozen(kw_only=True)
class Funds:
    """What KeeperHub reports about the paying account. It informs the plan, and decides nothing."""

    balances: Sequence[Balance] = ()
    daily_cap: DailyCap | None = None
    tokens: Sequence[SupportedToken] = ()
    """KeeperHub's list for the chain, which tells the stablecoins and the token contracts."""
    error: str | None = None
    """Why some of these figures could not be read."""


@attrs.frozen(kw_only=True)
class Plan:
    """What running a payout file would do. Get one from ``make_plan``."""

    file: PayoutFile
    rows: tuple[PlannedRow, ...]
    totals: tuple[TokenTotal, ...]
    warnings: tuple[PlanWarning, ...]
    wallet: str | None
    """The account that would pay, if KeeperHub was asked and told."""
    daily_cap: DailyCap | None
    allow_repeat: bool = False
    """Whether a row is paid even if it looks like another task's payment."""

    @property
    def estimated_seconds(self) -> int:
        """Roughly how long the run takes, at KeeperHub's usual speed."""
        return _SECONDS_PER_ROW * len(self.rows_in("new", "unresolved"))

    def accepted_doubts(self, row: PayoutRow) -> tuple[str, ...]:
        """Return what the user has set aside to pay a row, for an approver who has no file."""
        file = self.file
        kinds = file.allowed | _MAY_PAY_AGAIN
        doubts = [
            *(each.message[:_LONGEST_DOUBT] for each in self.warnings if each.kind in kinds),
            *(
                f"The column {quote_value(file.other_columns[at])} was ignored, and "
                + (f"says {quote_value(cell)}." if (cell := row.other_cells[at]) else "is empty.")
                for at in sorted(file.unchecked_columns)
            ),
            *(
                f"The {field} was read from a chosen column, {quote_value(file.columns[field])}."
                for field in file.chosen_fields
            ),
        ]
        if more := doubts[_MOST_DOUBTS:]:
            doubts[_MOST_DOUBTS:] = [f"The file has {counted(len(more), 'more doubt')} like these."]
        return tuple(doubts)

    def refuse_warnings(self, allow: Collection[str] = ()) -> None:
        """Treat warnings as errors, as ``--strict`` does. Use it when nobody reads the plan.

        Args:
            allow: The kinds of warning to accept, besides those given to ``Payout.prepare``.

        Raises:
            PayoutRefused: The plan has a warning of another kind. The error's kind is ``strict``.
            ConfigurationError: ``allow`` names something that is not a kind of warning.
        """
        allow = parse_kinds(allow) | self.file.allowed
        if refused := [warning for warning in self.warnings if warning.kind not in allow]:
            kinds = list(dict.fromkeys(warning.kind for warning in refused))
            raise PayoutRefused(
                "strict",
                f"the plan has {counted(len(refused), 'warning')}, which --strict does not accept. "
                "Remove the cause or, if you have checked it, add "
                + " ".join(f"--allow {kind}" for kind in kinds),
                kinds=kinds,
                plan=self.to_dict(),
            )

    def rows_in(self, *states: RowState) -> list[PayoutRow]:
        """Return the rows in any of these states, in the file's order."""
        return [planned.row for planned in self.rows if planned.state in states]

    def to_dict(self) -> dict[str, Any]:
        """Return the plan as JSON types."""
        return {
            "batch": self.file.batch,
            "wallet": self.wallet,
            "columns": dict(self.file.columns),
            "ignored_columns": list(self.file.other_columns),
            "skipped_lines": [attrs.asdict(each) for each in self.file.skipped],
            "estimated_seconds": self.estimated_seconds,
            "rows": [row.to_dict() for row in self.rows],
            "totals": [each.to_dict() for each in self.totals],
            "daily_cap": self.daily_cap.to_dict() if self.daily_cap else None,
            "warnings": [attrs.asdict(warning) for warning in self.warnings],
        }


def classify_rows(file: PayoutFile, history: BatchHistory) -> Iterator[PlannedRow]:
    tasks = {task.task_id: task for task in history.tasks}
    for row in file.rows:
        task = tasks.get(row.transfer.task_id)
        if cause := history.unreadable.get(row.transfer.task_id):
            yield PlannedRow(row, "blocked", conflict=f"its task cannot be read. {cause}")
        elif task and task.transfer is None:
            yield PlannedRow(row, "blocked", task, "its task id belongs to a contract call.")
        elif task and _is_edited(task, row):
            yield PlannedRow(row, "edited", task, f"its task is {task.state} as {task.transfer}.")
        elif task is None or task.state not in ("paid", "unresolved"):
            planned = PlannedRow(row, "new", task)
            if other := history.look_alikes.get(row.transfer.task_id):
                planned = attrs.evolve(
                    planned, repeats_task_id=other.task_id, look_alike=other.message
                )
            yield planned
        else:
            yield PlannedRow(row, "paid" if task.state == "paid" else "unresolved", task)


def _is_edited(task: Task, row: PayoutRow) -> bool:
    is_fixed = task.state in ("paid", "unresolved") or task.submitted_at is not None
    return is_fixed and task.operation.idempotency_key != row.transfer.idempotency_key


def token_totals(
    file: PayoutFile, rows: Iterable[PlannedRow], balances: Iterable[Balance]
) -> Iterator[TokenTotal]:
    held = {balance.token: balance.amount for balance in balances}
    by_token: dict[str, list[PlannedRow]] = defaultdict(list)
    for planned in rows:
        if planned.state in ("new", "unresolved"):
            by_token[planned.row.transfer.token].append(planned)
    for token, due in by_token.items():
        yield TokenTotal(
            token=token,
            asset=file.asset_name(due[0].row.transfer),
            new=total(each.row.transfer.amount for each in due if each.state == "new"),
            unresolved=total(each.row.transfer.amount for each in due if each.state != "new"),
            rounded_off=total(each.row.rounded_off for each in due),
            balance=held.get(token),
        )


@attrs.frozen
class RowResult:
    """One row and its outcome."""

    row: PayoutRow
    outcome: Outcome | None
    """None means that the run did not send this row."""

    def to_dict(self) -> dict[str, Any]:
        """Return the row and its outcome as JSON types. With no outcome, it says ``not_sent``."""
        if self.outcome is not None:
            return {**self.outcome.to_dict(), **self.row.to_dict()}
        return {
            **self.row.to_dict(),
            "outcome": "not_sent",
            "task_id": self.row.transfer.task_id,
            "message": "The run has not sent this row.",
        }


@attrs.frozen
class DryRun:
    """The simulations of a plan's new rows. Nothing was sent."""

    plan: Plan
    simulations: tuple[tuple[PayoutRow, Simulation], ...]
    """In the file's order. It ends early at a refusal that every later row would meet too."""

    @property
    def obstacles(self) -> list[str]:
        """The kinds of the plan's warnings that would fail rows which pass when simulated alone."""
        kinds = ("insufficient_balance", "daily_cap", "over_budget")
        return [warning.kind for warning in self.plan.warnings if warning.kind in kinds]

    @property
    def passed(self) -> bool:
        """Whether every row is paid already or would be paid, as far as a simulation can tell.

        A row that would first be held for approval passes.
        """
        in_doubt = self.plan.rows_in("unresolved", "edited", "blocked")
        return not (in_doubt or self.obstacles) and all(s.passed for _, s in self.simulations)

    def to_dict(self) -> dict[str, Any]:
        """Return the verdict and each row's simulation as JSON types."""
        simulations = [{**each.to_dict(), **row.to_dict()} for row, each in self.simulations]
        return {"passed": self.passed, "obstacles": self.obstacles, "simulations": simulations}
