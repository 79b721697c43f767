"""How an adapter learns that a tool call is waiting for a person's approval.

An adapter uses this only to decide whether to pause its framework. Whether a payment is sent is
always decided by the journal, when the tool runs.
"""

import contextlib
import logging
import time
from collections.abc import Awaitable, Callable, Iterator
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

import attrs
from anyio import to_thread
from pydantic import BaseModel

from keeperhub_async import JournalClient
from keeperhub_core import ApprovalRequest, InvalidTransfer, JournalError

from .._errors import InvalidToolArguments
from .schemas import parse_arguments

log = logging.getLogger("keeperhub")


class Hold(NamedTuple):
    """A request that a tool call is waiting for, and the journal that has it."""

    request: ApprovalRequest
    journal: JournalClient


_holds: ContextVar[list[Hold] | None] = ContextVar("holds", default=None)


@contextlib.contextmanager
def collecting_holds() -> Iterator[list[Hold]]:
    """Collect the payments that are held within the block.

    They do not travel in the tool's result, so a tool that wraps one of ours cannot lose them.
    """
    holds: list[Hold] = []
    token = _holds.set(holds)
    try:
        yield holds
    finally:
        _holds.reset(token)


def report_hold(journal: JournalClient, task_id: str) -> None:
    """Tell the adapter that is running this call, if any, that a task is held. This blocks."""
    if (holds := _holds.get()) is None:
        return
    try:
        if request := journal.approval(task_id):
            holds.append(Hold(request, journal))
    except JournalError:  # The run does not pause, and the model still gets the tool's answer.
        log.exception("The approval request of a held payment could not be read.")


@attrs.frozen
class ToolApprovals:
    """Finds a paying tool's request without running the tool, for a framework that pauses first."""

    journal: JournalClient
    input_model: type[BaseModel]
    next_operation: Callable[[Any], Awaitable[Any]]
    """From the parsed arguments to what the tool would send first, or None."""
    task_ids: Callable[[Any], Awaitable[list[str]]]
    """From the parsed arguments to the tasks that the call can wait for, by the journal alone."""
    request_approval: Callable[[Any], Awaitable[ApprovalRequest | None]]
    forbidden: str | None
    """If the limits refuse all that the tool can send, the changes that would allow it."""

    async def before_call(self, arguments: object) -> ApprovalRequest | None:
        """Ask for approval if this call needs it, and return the waiting request. Never send."""
        # The tool meets the same error next, and explains it to the model.
        with contextlib.suppress(Exception):
            if operation := await self.next_operation(self._parse(arguments)):
                return await self.request_approval(operation)
        return None

    async def for_paused_call(self, arguments: str) -> ApprovalRequest | Literal["run", "not_held"]:
        """Say what to do with a call that a framework paused before it ran.

        Returns:
            The request, while it is waiting. ``"run"`` if the tool can give its answer now, or
            ``"not_held"`` if the journal never held the task, so that the pause is someone else's.
        """
        try:
            task_ids = await self.task_ids(self._parse(arguments))
            return await to_thread.run_sync(self._for_paused_tasks, task_ids)
        except (InvalidToolArguments, InvalidTransfer):
            return "run"  # The tool sends nothing, and tells the model what is wrong.

    def _parse(self, arguments: object) -> BaseModel:
        return parse_arguments(self.input_model, arguments, "the tool")

    def _for_paused_tasks(
        self, task_ids: list[str]
    ) -> ApprovalRequest | Literal["run", "not_held"]:
        now = datetime.fromtimestamp(time.time(), UTC)
        for task_id in task_ids:
            if request := self.journal.approval(task_id):
                return request if request.state_at(now) == "waiting" else "run"
            # A task loses its request once it is sent, which another process may have done.
            task = self.journal.show(task_id)
            if task and task.state in ("paid", "unresolved"):
                return "run"
        return "not_held"
