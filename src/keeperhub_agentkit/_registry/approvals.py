"""How an adapter finds the approval request behind a tool call.

An adapter uses this only to decide whether to pause its framework. Whether a payment is sent is
always decided by the journal, when the tool runs.
"""

import json
import logging
import time
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any, Literal

import attrs
from anyio import to_thread

from keeperhub_async import AsyncKeeperHub, KeeperHub
from keeperhub_core import (
    ApprovalRequest,
    Chain,
    InvalidTransfer,
    JournalError,
    KeeperHubError,
    Limits,
    Reason,
)

from .._errors import InvalidToolArguments

log = logging.getLogger("keeperhub")


@attrs.frozen
class ToolApprovals:
    """The approval requests of one tool that can pay."""

    hub: KeeperHub | AsyncKeeperHub
    chain: Chain
    limits: Limits
    deadline: float
    parse_operation: Callable[[Mapping[str, object] | str], Any]
    """Turns the model's raw arguments into a transfer or a contract call."""

    def after_call(self, result: str) -> ApprovalRequest | None:
        """Return the request that the tool's result is waiting for, if there is one."""
        answer = json.loads(result)
        if answer["reason"] != Reason.AWAITING_APPROVAL:
            return None
        try:
            return self.hub.journal.approval(answer["task_id"])
        except JournalError:  # The run does not pause, and the model still gets the tool's answer.
            log.exception("The approval request of a held payment could not be read.")
            return None

    async def aafter_call(self, result: str) -> ApprovalRequest | None:
        return await to_thread.run_sync(self.after_call, result)

    async def before_call(self, arguments: Mapping[str, object] | str) -> ApprovalRequest | None:
        """Ask for approval if this call needs it, and return the waiting request. Never send."""
        try:
            operation = self.parse_operation(arguments)
            options: dict[str, Any] = {"limits": self.limits, "deadline": self.deadline}
            hub = self.hub
            if isinstance(hub, AsyncKeeperHub):
                return await hub.request_approval(operation, **options)
            return await to_thread.run_sync(lambda: hub.request_approval(operation, **options))
        except KeeperHubError:  # The tool meets the same error next, and explains it to the model.
            return None

    async def for_paused_call(self, arguments: str) -> ApprovalRequest | Literal["run", "not_held"]:
        """Say what to do with a call that a framework paused before it ran.

        Returns:
            The request, while it is waiting. ``"run"`` if the tool can give its answer now, or
            ``"not_held"`` if the journal never held the task, so that the pause is someone else's.
        """
        try:
            task_id = self.parse_operation(arguments).task_id
        except (InvalidToolArguments, InvalidTransfer):
            return "run"  # The tool sends nothing, and tells the model what is wrong.
        return await to_thread.run_sync(self._for_paused_task, task_id)

    def _for_paused_task(self, task_id: str) -> ApprovalRequest | Literal["run", "not_held"]:
        if request := self.hub.journal.approval(task_id):
            now = datetime.fromtimestamp(time.time(), UTC)
            return request if request.state == "waiting" and not request.is_expired(now) else "run"
        # A task loses its request once it is sent, which another process may have done.
        task = self.hub.journal.show(task_id)
        return "run" if task and task.state in ("paid", "unresolved") else "not_held"
