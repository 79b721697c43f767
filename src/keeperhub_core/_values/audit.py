"""The result of comparing a journal with KeeperHub's runs and with the chain."""

from collections import Counter
from datetime import datetime
from typing import Any

import attrs

from .json_values import JsonValue
from .operations import Spending
from .tasks import Task


@attrs.frozen(kw_only=True)
class OutsideRun(JsonValue):
    """A run that paid or may have paid, and that no task owns. What is not known is None."""

    execution_id: str
    status: str
    """``success``, ``error`` or ``running``. One that says ``error`` has no proof of that."""
    started_at: datetime
    kind: str | None = None
    """``transfer`` or ``contract-call``."""
    chain_id: int | None = None
    transaction_hash: str | None = None
    spending: Spending | None = None
    """What it paid, and to whom. It counts against budgets until the run is accepted."""
    contract: str | None = None
    """The contract that a call ran."""
    matches: tuple[str, ...] = ()
    """The ids of the tasks that it holds, and whose details it is known to have."""


@attrs.frozen(kw_only=True)
class UnconfirmedPayment(JsonValue):
    """A paid task whose transaction your node does not confirm."""

    task_id: str
    transaction_hash: str
    message: str
    node_answered: bool
    """If it is False, the transaction could not be checked."""


@attrs.frozen(kw_only=True)
class Audit(JsonValue):
    """Where the journal, KeeperHub and the chain disagree."""

    outside_runs: tuple[OutsideRun, ...]
    """The ones that no person has accepted, oldest first."""
    unconfirmed: tuple[UnconfirmedPayment, ...]
    unresolved: tuple[Task, ...]
    confirmed: int
    """How many paid tasks your node confirmed."""
    has_other_programs: bool
    """Whether the organisation has said that other programs use the wallet."""

    @property
    def agrees(self) -> bool:
        """Whether nothing was found."""
        return not (self.outside_runs or self.unconfirmed or self.unresolved)

    @property
    def attachable(self) -> dict[str, OutsideRun]:
        """Each task that matches exactly one run, which matches no other task, with that run."""
        runs_of = Counter(task_id for run in self.outside_runs for task_id in run.matches)
        return {
            run.matches[0]: run
            for run in self.outside_runs
            if len(run.matches) == 1 and runs_of[run.matches[0]] == 1
        }

    def to_dict(self) -> dict[str, Any]:
        """Return the fields, ``agrees`` and ``attachable`` as JSON types."""
        attachable = {task_id: run.execution_id for task_id, run in self.attachable.items()}
        return {"agrees": self.agrees, **super().to_dict(), "attachable": attachable}
