"""How an adapter finds the approval request behind a tool call.

An adapter uses this only to decide whether to pause its framework. Whether a payment is sent is
always decided by the journal, when the tool runs.
"""

import json
import logging
import time
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any

import attrs
from anyio import to_thread

from keeperhub_async import AsyncKeeperHub, KeeperHub
from keeperhub_core import ApprovalRequest, Chain, JournalError, KeeperHubError, Limits, Reason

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

    async def still_waiting(self, arguments: Mapping[str, object] | str) -> ApprovalRequest | None:
        """Return the request of a paused call, unless it has been decided or has expired."""
        operation = self.parse_operation(arguments)
        request = await to_thread.run_sync(self.hub.journal.approval, operation.task_id)
        now = datetime.fromtimestamp(time.time(), UTC)
        if request and request.state == "waiting" and not request.is_expired(now):
            return request
        return None
