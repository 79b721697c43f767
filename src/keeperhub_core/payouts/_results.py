"""What became of each row of a payout."""

from typing import Any

import attrs

from .._values.outcomes import Outcome, Simulation
from ._file import PayoutRow
from ._plan import Plan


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
