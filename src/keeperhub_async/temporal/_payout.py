"""The payout workflow's input and results. They are dataclasses, which Temporal can encode."""

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from keeperhub_core import ConfigurationError, ContractCall, InvalidTransfer, Transfer
from keeperhub_core._shared import parse_task_id

MAX_OPERATIONS = 1000
"""The most operations in one payout."""
MAX_BYTES = 1_000_000
"""The most JSON in one payout's operations. With their results, it fits Temporal's 2 MB payload."""


@dataclass(frozen=True, kw_only=True)
class TaskResult:
    """Where one task of a payout stands. The journal has the rest of its outcome.

    Attributes:
        task_id: The task.
        state: ``succeeded`` or ``failed``, as for an outcome. It is ``refused`` if the operation is
            invalid or its task id names other work, which says nothing about that task's money.
            While the workflow runs, it can also be ``pending``, or ``waiting`` for a person.
        reason: The outcome's reason, or for a refused task the name of the error.
        message: The SDK's explanation of a task that is not paid.
        transaction_hash: The transaction, if one is known.
    """

    task_id: str
    state: Literal["succeeded", "failed", "refused", "waiting", "pending"]
    reason: str | None = None
    message: str | None = None
    transaction_hash: str | None = None


@dataclass(frozen=True, kw_only=True)
class Payout:
    """The input of ``PayoutWorkflow``. ``Payout.of`` builds one from transfers and calls.

    Attributes:
        operations: Each operation's ``to_dict()``. They must not depend on each other's order.
        concurrency: How many activities may run, or wait for a retry, at once.
        recheck_seconds: How often the tasks that wait for a person are tried again.
        heartbeat_seconds: How long a worker may be silent before its activity is retried.
        allow_repeat: Whether to pay an operation even if it looks like another task's payment.
        finished: The results so far. Only the workflow sets this, when it continues as new.
        asked_at: When its first run began, in epoch seconds. Only the workflow sets this, too.

    Raises:
        ConfigurationError: The payout is empty or too large, two operations share a task id, or a
            setting is out of range.
    """

    operations: list[dict[str, Any]]
    concurrency: int = 4
    recheck_seconds: float = 600
    heartbeat_seconds: float = 30
    allow_repeat: bool = False
    finished: list[TaskResult] = field(default_factory=list)
    asked_at: float | None = None

    @classmethod
    def of(cls, operations: Iterable[Transfer | ContractCall], **settings: Any) -> Self:
        """Return a payout of these operations. ``settings`` are the other attributes."""
        return cls(operations=[each.to_dict() for each in operations], **settings)

    def __post_init__(self) -> None:
        _check_operations(self.operations)
        if type(self.concurrency) is not int or not 1 <= self.concurrency <= 100:
            raise ConfigurationError("concurrency must be a whole number from 1 to 100")
        for name, most in (("recheck_seconds", 86_400), ("heartbeat_seconds", 300)):
            seconds = getattr(self, name)
            if type(seconds) not in (int, float) or not 1 <= seconds <= most:
                raise ConfigurationError(f"{name} must be a number from 1 to {most:,}")


def _check_operations(operations: list[dict[str, Any]]) -> None:
    if not isinstance(operations, list) or not all(isinstance(each, dict) for each in operations):
        raise ConfigurationError("operations must be a list of dictionaries; use Payout.of()")
    if not 1 <= len(operations) <= MAX_OPERATIONS:
        raise ConfigurationError(
            f"A payout takes 1 to {MAX_OPERATIONS:,} operations, and this has {len(operations):,}."
        )
    if len(json.dumps(operations, separators=(",", ":"))) > MAX_BYTES:
        raise ConfigurationError(
            f"The operations are over {MAX_BYTES:,} bytes of JSON; split them."
        )
    try:
        ((task_id, count),) = Counter(map(task_id_of, operations)).most_common(1)
    except InvalidTransfer as error:
        raise ConfigurationError(str(error)) from None
    if count > 1:
        raise ConfigurationError(
            f"{count} operations have the task id {task_id!r}, so only one of them could be paid."
        )


def task_id_of(operation: dict[str, Any]) -> str:
    return parse_task_id(operation.get("task_id"))
