"""What a journal shows about a task, and about its queue: the events and the worker's status."""

from datetime import datetime
from decimal import Decimal
from typing import Literal, TypeAlias

import attrs

from .approvals import ApprovalRequest
from .errors import KeeperHubError
from .json_values import JsonValue
from .operations import AnyOperation, Spending
from .outcomes import Succeeded, operation_if_transfer
from .reason_names import ReasonName, as_optional_reason
from .transfer import Transfer

TaskState: TypeAlias = Literal["queued", "held", "unresolved", "paid", "failed"]
"""A ``queued`` task waits for a worker. A ``held`` one waits for a person's approval or, if it has
that and was not submitted, for a call to send it. An ``unresolved`` one may have moved money. A
``failed`` one has not, which includes a rejected or cancelled one."""


@attrs.frozen(kw_only=True)
class HistoryEntry:
    """One event in a task's history."""

    at: datetime
    kind: str
    """What happened, such as ``sent`` or ``paid``. Later releases may add kinds."""
    message: str
    execution_id: str | None = None
    by: str | None = None
    """For a person's decision, the name that they gave."""


@attrs.frozen(kw_only=True)
class Task(JsonValue):
    """What the journal holds about one task. ``list`` and ``show`` return these."""

    task_id: str
    state: TaskState
    wallet: str | None
    """The wallet that signs for the task, once a dry run has named it."""
    execution_ids: tuple[str, ...]
    updated_at: datetime
    history: tuple[HistoryEntry, ...]
    operation: AnyOperation
    transfer: Transfer | None = attrs.field(init=False, repr=False, default=operation_if_transfer)
    """The same as ``operation`` if that is a transfer, and otherwise None."""
    reason: ReasonName | None = attrs.field(default=None, converter=as_optional_reason)
    """Why the last attempt of a queued, held or failed task ended, or ``outside_payment``."""
    transaction_hash: str | None = None
    """The transaction that paid, or for an unresolved task the latest one that is known."""
    explorer_link: str | None = None
    paid_at: datetime | None = None
    paying_account: str | None = None
    """The account that paid: the one in the transaction if that is known, else ``wallet``."""
    fee: Decimal | None = None
    """The gas fee in the native coin. It is None if it is not known, or a sponsor paid it."""
    reverts: int = 0
    """How many of its transactions were broadcast and paid nothing, and so only cost gas."""
    approved_by: str | None = None
    resolved_by: str | None = None
    approval: ApprovalRequest | None = None
    """The request for approval of a task that was held and is not paid yet."""
    submitted_at: datetime | None = None
    """When the task was submitted. It is None unless a worker is still meant to pay it."""
    expires_at: datetime | None = None
    """When a worker will give the submitted task up, if it is still unpaid."""
    spending: Spending | None = None
    """What the operation pays, or lets another account spend. It is None for a contract call that
    sends no native coin and is not one of a token's own functions."""
    unresolved_since: datetime | None = None
    """For an unresolved task, when the oldest send or execution that is still open began."""
    payment: Succeeded | None = attrs.field(default=None, repr=False, metadata={"json": False})
    """The outcome of a paid task, from the journal alone."""


class TaskConflict(KeeperHubError):
    """The task id already names other work, which is paid or may be. Nothing was sent.

    Attributes:
        earlier: The operation that the journal holds under the task id.
        state: The state of that task.
        scope: The base URL and namespace of that task, if they are not the caller's.
    """

    def __init__(
        self, message: str, *, earlier: AnyOperation, state: TaskState, scope: str | None = None
    ) -> None:
        super().__init__(message)
        self.earlier = earlier
        self.state = state
        self.scope = scope


@attrs.frozen(kw_only=True)
class TaskEvent(JsonValue):
    """A task changed its state. The journal stores the event in the same transaction."""

    id: int
    """Counts from 1 in the order of the changes. Give the last one that you read as ``after``."""
    task_id: str
    state: TaskState
    at: datetime
    final: bool
    """Whether the task is paid, or was cancelled, rejected or given up by the worker. Nothing more
    is then sent for it, unless someone asks again. For a submitted task, ``failed`` is final."""
    reason: ReasonName | None = attrs.field(default=None, converter=as_optional_reason)
    """Why a queued, held or failed task is not paid."""


@attrs.frozen(kw_only=True)
class WorkerStatus(JsonValue):
    """What the journal's workers last said."""

    is_running: bool = False
    """Whether a worker has been heard from in the last 30 seconds, and has not stopped since."""
    seen_at: datetime | None = None
    """When a worker was last heard from, if one ever was."""
    problems: tuple[str, ...] = ()
    """Why it was sending nothing on some chain, such as an outage or a bad API key."""


class CancelRefused(KeeperHubError):
    """The task was not cancelled, because it has been sent or the journal does not have it."""
