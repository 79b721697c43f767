"""The async client's methods for approvals, the pause switch and budget reports."""

from functools import partial

from anyio.to_thread import run_sync

from keeperhub_core import ApprovalRequest, ApprovalState, BudgetStatus, Limits, Pause

from .journal_client import JournalClient


class AsyncControlMethods:
    """Each method runs the ``JournalClient`` method of the same name in a thread."""

    journal: JournalClient

    async def approvals(self, state: ApprovalState | None = "waiting") -> list[ApprovalRequest]:
        """Return the live requests for approval. See ``KeeperHub.approvals``."""
        return await run_sync(self.journal.approvals, state)

    async def approval(self, task_id: str) -> ApprovalRequest | None:
        """Return one task's request for approval. See ``KeeperHub.approval``."""
        return await run_sync(self.journal.approval, task_id)

    async def approve(
        self,
        task_id: str,
        *,
        fingerprint: str,
        by: str,
        note: str | None = None,
        lift_rejection: bool = True,
    ) -> ApprovalRequest:
        """Approve a held operation. See ``KeeperHub.approve``."""
        approve = partial(
            self.journal.approve,
            task_id,
            fingerprint=fingerprint,
            by=by,
            note=note,
            lift_rejection=lift_rejection,
        )
        return await run_sync(approve)

    async def reject(self, task_id: str, *, by: str, note: str | None = None) -> ApprovalRequest:
        """Stop every client from sending a task. See ``KeeperHub.reject``."""
        return await run_sync(partial(self.journal.reject, task_id, by=by, note=note))

    async def withdraw(
        self, task_id: str, *, by: str, note: str | None = None
    ) -> ApprovalRequest | None:
        """Take back an approval or a rejection. See ``KeeperHub.withdraw``."""
        return await run_sync(partial(self.journal.withdraw, task_id, by=by, note=note))

    async def pause(self, *, note: str | None = None, by: str | None = None) -> None:
        """Stop new sends from every process that shares the journal. See ``KeeperHub.pause``."""
        await run_sync(partial(self.journal.pause, note=note, by=by))

    async def unpause(self) -> None:
        """Allow new sends again. See ``KeeperHub.unpause``."""
        await run_sync(self.journal.unpause)

    async def paused(self) -> Pause | None:
        """Return the pause that is in force, or None. See ``KeeperHub.paused``."""
        return await run_sync(self.journal.paused)

    async def budgets(
        self, limits: Limits | None = None, *, recipient: str | None = None
    ) -> list[BudgetStatus]:
        """Return what is left of each budget and count limit. See ``KeeperHub.budgets``."""
        return await run_sync(partial(self.journal.budgets, limits, recipient=recipient))
