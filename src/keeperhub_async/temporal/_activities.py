"""The activities, which turn a call's outcome into a result, a retry or a final error."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Iterable
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

from temporalio import activity
from temporalio.exceptions import ApplicationError

from keeperhub_core import (
    Chain,
    ConfigurationError,
    ContractCall,
    Failed,
    InvalidTransfer,
    JournalError,
    Outcome,
    Reason,
    TaskConflict,
    Transfer,
    TransferFailed,
    TransferUnknown,
    Unknown,
)
from keeperhub_core._shared import HELD, check_count
from keeperhub_core.machine import Core, Machine

from .._client.async_client import AsyncKeeperHub
from .._journals.memory import MemoryJournal

Operation = TypeVar("Operation", Transfer, ContractCall)

TRANSFER_ACTIVITY = "keeperhub.transfer"
CALL_ACTIVITY = "keeperhub.call"

WAITS_FOR_A_PERSON = (*HELD, Reason.PAUSED)
MAY_NEED_A_PERSON = (
    *(Reason.INSUFFICIENT_BALANCE, Reason.WOULD_REVERT),
    *(Reason.OVER_BUDGET, Reason.DAILY_CAP),
)
"""These cost no gas, but can last for days, so an activity does not wait them out."""
_MAX_HEARTBEAT_INTERVAL = 5.0
_MIN_RETRY_DELAY = timedelta(seconds=1)


class KeeperHubActivities:
    """The activities ``keeperhub.transfer`` and ``keeperhub.call``. Give both to a ``Worker``.

    Each takes an operation's ``to_dict()``, to which ``"allow_repeat": True`` may be added. It
    returns the outcome's ``to_dict()`` if the task is paid or is waiting for a person, and
    otherwise raises an ``ApplicationError``.

    Args:
        hub: The client to pay with. It remains yours to close. Every worker of a task queue must
            use the same journal.
        chains: Any chains of your own that operations may name.
        max_attempts: How many of a task's transactions may revert, each costing gas, before its
            failure is final. An outage and an ``Unknown`` are retried without limit.

    Raises:
        ConfigurationError: An argument is wrong, or the client's journal is in memory.
    """

    def __init__(
        self, hub: AsyncKeeperHub, *, chains: Iterable[Chain] = (), max_attempts: int = 5
    ) -> None:
        if not isinstance(hub, AsyncKeeperHub):
            raise ConfigurationError(f"hub must be an AsyncKeeperHub, not {type(hub).__name__}")
        if isinstance(hub.journal.journal, MemoryJournal):
            raise ConfigurationError(
                "Temporal repeats an activity after its worker dies, so a journal in memory could "
                "pay twice. Give the client a SQLite file or a PostgreSQL URL."
            )
        self._hub, self._chains = hub, tuple(chains)
        self._max_attempts = check_count("max_attempts", max_attempts)

    @activity.defn(name=TRANSFER_ACTIVITY)
    async def transfer(self, transfer: dict[str, Any]) -> dict[str, Any]:
        """Pay a transfer, unless its task is already paid."""
        return await self._run(Transfer, Core.transfer, transfer)

    @activity.defn(name=CALL_ACTIVITY)
    async def call(self, call: dict[str, Any]) -> dict[str, Any]:
        """Make a contract call, unless its task is already done."""
        return await self._run(ContractCall, Core.call, call)

    async def _run(
        self, kind: type[Operation], start: Callable[..., Machine[Outcome]], data: dict[str, Any]
    ) -> dict[str, Any]:
        info, data = activity.info(), dict(data)
        allow_repeat = data.pop("allow_repeat", False) is True
        asked_at = data.pop("asked_at", None) or info.scheduled_time.timestamp()
        try:
            operation = kind.from_dict(data, chains=self._chains)
            _check_business_id(operation.task_id, info)
            async with _heartbeating(info):
                outcome = await self._hub._run(
                    lambda core: start(
                        core,
                        operation,
                        deadline=self._deadline(info),
                        allow_repeat=allow_repeat,
                        asked_at=asked_at,
                    )
                )
            task = await self._hub.show(operation.task_id) if _may_retry(outcome) else None
        except (InvalidTransfer, TaskConflict, JournalError, ConfigurationError) as error:
            # The last two are faults of this worker, and an earlier attempt may have an open send.
            is_final = isinstance(error, InvalidTransfer | TaskConflict)
            raise ApplicationError(
                str(error), type=type(error).__name__, non_retryable=is_final
            ) from None
        if isinstance(outcome, Failed) and outcome.reason not in WAITS_FOR_A_PERSON:
            raise self._failure(outcome, info, task.reverts if task else 0)
        if isinstance(outcome, Unknown) and outcome.next_step in ("retry", "wait"):
            raise ApplicationError(str(outcome), outcome.to_dict(), type=TransferUnknown.__name__)
        return outcome.to_dict()

    def _deadline(self, info: activity.Info) -> float:
        """End before Temporal's time-out, which would lose the outcome of this attempt."""
        timeouts = (info.start_to_close_timeout, info.schedule_to_close_timeout)
        margins = (0.8 * each.total_seconds() for each in timeouts if each)
        return min([self._hub.policy.deadline, *margins])

    def _failure(self, outcome: Failed, info: activity.Info, reverts: int) -> ApplicationError:
        is_stuck = outcome.reason in MAY_NEED_A_PERSON and info.attempt >= self._max_attempts
        delay = None
        if outcome.retry_at:
            delay = max(outcome.retry_at - datetime.now(UTC), _MIN_RETRY_DELAY)
        return ApplicationError(
            outcome.message,
            outcome.to_dict(),
            type=TransferFailed.__name__,
            non_retryable=not _may_retry(outcome) or reverts >= self._max_attempts or is_stuck,
            next_retry_delay=delay,
        )


def _may_retry(outcome: Outcome) -> bool:
    return isinstance(outcome, Failed) and outcome.next_step == "later"


def _check_business_id(task_id: str, info: activity.Info) -> None:
    if info.workflow_run_id and info.workflow_run_id in task_id:
        raise InvalidTransfer(
            "task_id",
            "it holds the workflow's run id, which changes on a reset and would pay again; "
            "use an id from your own records, such as 'invoice-42'",
        )


@contextlib.asynccontextmanager
async def _heartbeating(info: activity.Info) -> AsyncIterator[None]:
    """Heartbeat from a timer, because a call reports no steps while it waits for a reply."""
    interval = _MAX_HEARTBEAT_INTERVAL
    if info.heartbeat_timeout:
        interval = min(interval, info.heartbeat_timeout.total_seconds() / 5)

    async def beat() -> None:
        while True:
            activity.heartbeat()
            await asyncio.sleep(interval)

    timer = asyncio.create_task(beat())
    try:
        yield
    finally:
        timer.cancel()
