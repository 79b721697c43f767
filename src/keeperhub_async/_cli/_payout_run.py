"""Carries out a confirmed plan, and accounts for every row however the run ends."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

from keeperhub_core import (
    BatchStopped,
    JournalError,
    Outcome,
    Reason,
    Succeeded,
    Task,
    Transfer,
    Unknown,
)
from keeperhub_core._payouts import PayoutRow
from keeperhub_core._payouts._plan import Plan

from .._client.sync_client import KeeperHub


def _edited(transfer: Transfer, earlier: Task) -> Unknown:
    return Unknown(
        task_id=transfer.task_id,
        transfer=transfer,
        message=f"The row was edited, and not sent: its task is {earlier.state} as "
        f"{earlier.transfer}.",
        reason=Reason.TASK_CONFLICT,
        next_step="review",
    )


class PayoutRun:
    def __init__(self, hub: KeeperHub, plan: Plan) -> None:
        self.outcomes: dict[str, Outcome] = {
            each.row.transfer.task_id: _edited(each.row.transfer, each.task)
            for each in plan.rows
            if each.task and each.state == "edited"
        }
        """By task id. A row that has none was not sent."""
        self.plan = plan
        self._hub = hub
        self._begun: list[Transfer] = []

    @property
    def has_work_left(self) -> bool:
        """Whether running the same file again could do more."""
        rows = self.plan.having("new", "unresolved")
        return not all(isinstance(self.outcome_of(row), Succeeded) for row in rows)

    def outcome_of(self, row: PayoutRow) -> Outcome | None:
        return self.outcomes.get(row.transfer.task_id)

    def recall_paid(self) -> None:
        """From the journal. It raises, with nothing sent, if another wallet paid them."""
        for row in self.plan.having("paid"):
            task_id = row.transfer.task_id
            outcome = self.outcomes[task_id] = self._hub.status(task_id=task_id)
            if isinstance(outcome, Unknown):  # A new key, whose wallet cannot be read.
                raise BatchStopped(outcome)

    def pay(self, advance: Callable[[str, str], None]) -> None:
        # An open send's protection runs out with time, so it must not queue behind new rows.
        for rows in (self.plan.having("unresolved"), self.plan.having("new")):
            with contextlib.closing(self._hub.transfer_many(self._feed(rows))) as outcomes:
                for outcome in outcomes:
                    assert outcome.task_id
                    self.outcomes[outcome.task_id] = outcome
                    advance(outcome.task_id, outcome.outcome)

    def _feed(self, rows: Sequence[PayoutRow]) -> Iterator[Transfer]:
        for row in rows:
            self._begun.append(row.transfer)
            yield row.transfer

    def cut_short(self, reason: str) -> None:
        """No row that may be paid is left looking unsent."""
        doubtful = [row.transfer for row in self.plan.having("paid", "unresolved")]
        doubtful += [each for each in self._begun if self._may_be_sent(each)]
        for transfer in doubtful:
            unknown = Unknown(
                task_id=transfer.task_id,
                transfer=transfer,
                message="The run ended before this row's outcome was known.",
                reason=reason,
                next_step="retry",
            )
            self.outcomes.setdefault(transfer.task_id, unknown)

    def _may_be_sent(self, transfer: Transfer) -> bool:
        """The calls are stopped by now, and every send is in the journal before it leaves."""
        if transfer.task_id in self.outcomes:
            return False
        try:
            task = self._hub.show(transfer.task_id)
        except JournalError:
            return True
        return task is not None and task.state != "failed"
