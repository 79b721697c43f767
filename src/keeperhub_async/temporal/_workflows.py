"""Code that runs inside a workflow: one payment, and a payout that waits for people.

A workflow never decides whether to pay. It runs an activity again, and the journal decides.

Running workflows replay this code against their histories. So a change to the order of its
activities or timers, or to the history limits below, needs ``workflow.patched``.
"""

import asyncio
import dataclasses
from datetime import timedelta
from typing import Any, Literal, cast

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError

from keeperhub_core import (
    ConfigurationError,
    ContractCall,
    Reason,
    Transfer,
    TransferFailed,
    TransferUnknown,
)

from ._activities import CALL_ACTIVITY, MAY_NEED_A_PERSON, TRANSFER_ACTIVITY, WAITS_FOR_A_PERSON
from ._payout import Payout, TaskResult, task_id_of

# A lost send is cheapest to recover in its first 9 minutes, so the pauses stay short.
_RETRY_POLICY = RetryPolicy(
    initial_interval=timedelta(seconds=2), maximum_interval=timedelta(minutes=1)
)
_ATTEMPT_TIMEOUT = timedelta(minutes=5)

# Temporal warns at 10,240 events or 10 MB, and ends a workflow at five times that.
_MAX_EVENTS = 10_000
_MAX_HISTORY_BYTES = 10_000_000
_MAX_MESSAGE = 300

_ERRORS_WITH_AN_OUTCOME = (TransferFailed.__name__, TransferUnknown.__name__)


async def pay(
    operation: Transfer | ContractCall | dict[str, Any],
    *,
    task_queue: str | None = None,
    heartbeat_seconds: float = 30,
    allow_repeat: bool = False,
) -> dict[str, Any]:
    """From inside a workflow, run an operation's activity until retrying can help no more.

    Args:
        operation: A transfer, a contract call, or the ``to_dict()`` of one.
        task_queue: The queue of the workers that pay. The default is the workflow's own.
        heartbeat_seconds: How long a worker may be silent before the activity is retried.
        allow_repeat: Whether to pay it even if it looks like another task's payment.

    Returns:
        The ``to_dict()`` of a ``Succeeded``, a ``Failed``, or an ``Unknown`` that needs a person.
        If the next retry would come after the workflow's time-out, it is the last outcome so far.

    Raises:
        ActivityError: The operation is invalid, its task id names other work, or the activity was
            cancelled. None of these shows that the task is unpaid.
    """
    data = operation if isinstance(operation, dict) else operation.to_dict()
    try:
        outcome = await workflow.execute_activity(
            CALL_ACTIVITY if "contract" in data else TRANSFER_ACTIVITY,
            data | {"allow_repeat": True} if allow_repeat is True else data,
            task_queue=task_queue,
            start_to_close_timeout=_ATTEMPT_TIMEOUT,
            heartbeat_timeout=timedelta(seconds=heartbeat_seconds),
            retry_policy=_RETRY_POLICY,
        )
    except ActivityError as error:
        # The error may be a retryable one, if Temporal has no time left for another attempt.
        cause = error.cause
        if not (isinstance(cause, ApplicationError) and cause.type in _ERRORS_WITH_AN_OUTCOME):
            raise
        outcome = cause.details[0]
    return cast("dict[str, Any]", outcome)


# Temporal's sandbox would import the whole SDK again for each run, and this code does no I/O.
@workflow.defn(
    name="keeperhub.payout", sandboxed=False, failure_exception_types=[ConfigurationError]
)
class PayoutWorkflow:
    """Pays each operation of a ``Payout``, and waits while any of them needs a person.

    A task needs a person if it is held for approval, if sending is paused, if funds or a budget
    stay short, if its dry run keeps reverting, or if its outcome is an ``Unknown`` that no retry
    can settle. The other tasks go on meanwhile.
    """

    @workflow.init
    def __init__(self, payout: Payout) -> None:
        self._payout = payout
        self._asked_at = payout.asked_at or workflow.info().workflow_start_time.timestamp()
        self._finished = list(payout.finished)
        self._unfinished = {task_id_of(each): each for each in payout.operations}
        self._due = dict.fromkeys(self._unfinished)  # Unlike a set, this has a repeatable order.
        self._running: set[str] = set()
        self._waiting: dict[str, TaskResult] = {}

    @workflow.run
    async def run(self, payout: Payout) -> list[TaskResult]:
        """Return a result for each task, in the order that they finished."""
        timer = asyncio.create_task(self._recheck_periodically())
        await asyncio.gather(*(self._work() for _ in range(payout.concurrency)))
        timer.cancel()
        if self._unfinished:
            # The new run tries every task again, so it needs no record of the signals so far. The
            # waiting tasks go last, or they could fill each history before the others had a turn.
            order = sorted(self._unfinished, key=lambda task_id: task_id in self._waiting)
            rest = [self._unfinished[task_id] for task_id in order]
            workflow.continue_as_new(
                dataclasses.replace(
                    payout, operations=rest, finished=self._finished, asked_at=self._asked_at
                )
            )
        return self._finished

    @workflow.signal
    def wake(self, task_id: str | None = None) -> None:
        """Try this unfinished task again now, or all of them. The signal approves nothing."""
        self._due.update({each: None for each in self._unfinished if task_id in (None, each)})

    @workflow.query
    def progress(self) -> list[TaskResult]:
        """Return where each task stands, with the finished ones first."""
        return self._finished + [
            self._waiting.get(each) or TaskResult(task_id=each, state="pending")
            for each in self._unfinished
        ]

    async def _recheck_periodically(self) -> None:
        while True:
            await workflow.wait_condition(lambda: bool(self._waiting))
            await workflow.sleep(self._payout.recheck_seconds)
            self._due.update(dict.fromkeys(self._waiting))

    async def _work(self) -> None:
        while not self._should_stop():
            if (task_id := self._next_due()) is None:
                await workflow.wait_condition(lambda: bool(self._next_due()) or self._should_stop())
                continue
            # A signal that arrives during the attempt makes the task due again, so it is not lost.
            del self._due[task_id]
            self._running.add(task_id)
            result = await self._attempt(task_id)
            self._running.remove(task_id)
            if result.state == "waiting":
                self._waiting[task_id] = result
            else:
                self._finished.append(result)
                for tasks in (self._unfinished, self._waiting, self._due):
                    tasks.pop(task_id, None)

    def _next_due(self) -> str | None:
        return next((each for each in self._due if each not in self._running), None)

    def _should_stop(self) -> bool:
        info = workflow.info()
        return (
            not self._unfinished
            or info.get_current_history_length() >= _MAX_EVENTS
            or info.get_current_history_size() >= _MAX_HISTORY_BYTES
        )

    async def _attempt(self, task_id: str) -> TaskResult:
        operation, payout = self._unfinished[task_id], self._payout
        try:
            outcome = await pay(
                operation | {"asked_at": self._asked_at},
                heartbeat_seconds=payout.heartbeat_seconds,
                allow_repeat=payout.allow_repeat,
            )
        except ActivityError as error:
            cause = error.cause
            if not (isinstance(cause, ApplicationError) and cause.non_retryable):
                raise  # The workflow was cancelled or is timing out, and the task may be paid.
            message = cause.message[:_MAX_MESSAGE]
            return TaskResult(task_id=task_id, state="refused", reason=cause.type, message=message)
        state = _state_of(outcome)
        return TaskResult(
            task_id=task_id,
            state=state,
            reason=outcome.get("reason"),
            message=None if state == "succeeded" else outcome["message"][:_MAX_MESSAGE],
            transaction_hash=outcome["transaction_hash"],
        )


def _state_of(outcome: dict[str, Any]) -> Literal["succeeded", "failed", "waiting"]:
    if outcome["outcome"] == "succeeded":
        return "succeeded"
    if outcome["reason"] == Reason.DUPLICATE and not workflow.patched("duplicates-are-held"):
        return "failed"
    if outcome["reason"] in MAY_NEED_A_PERSON and workflow.patched("wait-for-funds"):
        return "waiting"
    is_final = outcome["outcome"] == "failed" and outcome["reason"] not in WAITS_FOR_A_PERSON
    return "failed" if is_final else "waiting"
