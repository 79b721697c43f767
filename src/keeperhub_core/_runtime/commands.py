"""What the machine asks of a driver, and what the driver answers."""

import enum
from collections.abc import Callable, Generator, Mapping
from datetime import datetime
from decimal import Decimal
from typing import Any, Generic, TypeAlias, TypeVar

import attrs

from .._values.errors import JournalError
from .._values.outcomes import Outcome, Simulation, TaskState
from .._values.transfer import Transfer
from .replies import NoReply, Reply

T = TypeVar("T")


class Phase(enum.StrEnum):
    VALIDATE = "validate"
    SIMULATE = "simulate"
    EXECUTE = "execute"
    RECOVER = "recover"
    VERIFY = "verify"
    DONE = "done"


@attrs.frozen(kw_only=True)
class Step:
    """One step of a call, for logs and hooks."""

    phase: Phase
    kind: str
    """What happened, such as ``sending`` or ``no_answer``. The set is open."""
    message: str
    at: datetime
    task_id: str | None = None
    execution_id: str | None = None
    outcome: Outcome | None = None
    """Set on the last step of a call that has one."""


@attrs.frozen(kw_only=True)
class Summary:
    """What a journal indexes of a task."""

    task_id: str
    state: TaskState
    at: float
    """When it was paid, else when it last changed, in epoch seconds."""
    chain_id: int
    recipient: str
    token: str
    asset: str
    amount: Decimal


@attrs.frozen(kw_only=True)
class Row:
    """A task, ready to store."""

    summary: Summary
    document: str
    execution_ids: tuple[str, ...]


@attrs.frozen(kw_only=True)
class Stored:
    """One atomic look at a journal."""

    document: str | None = None
    spending: tuple[Summary, ...] = ()
    owners: Mapping[str, str] = attrs.field(factory=dict)
    """Task ids by execution id."""


@attrs.frozen(kw_only=True)
class UseJournal:
    """In one transaction, read what is asked for and durably store what ``change`` makes of it.

    Answer with the ``Stored`` that results, or with the ``JournalError``.
    """

    task_id: str | None
    timeout: float
    change: Callable[[Stored], Row | None] | None = None
    """Pure, and safe to run again. It gives None to store nothing."""
    spending_since: float | None = None
    """Also read every task that is unresolved, or was paid since this time."""
    execution_ids: tuple[str, ...] = ()
    """Also read which tasks these executions belong to."""


@attrs.frozen(kw_only=True)
class CallService:
    """Make one request to KeeperHub, adding the API key. Answer with a Reply or a NoReply.

    Never repeat it, and never follow a redirect.
    """

    method: str
    path: str
    timeout: float
    headers: tuple[tuple[str, str], ...] = ()
    body: bytes = b""
    write_within: float | None = None
    """If the first byte cannot leave within so many seconds, by either clock, none may."""


@attrs.frozen(kw_only=True)
class CallNode:
    """POST this JSON to the chain's node, without the API key. Answer as for CallService."""

    chain_id: int
    body: bytes
    timeout: float


@attrs.frozen(kw_only=True)
class Wait:
    """Sleep, and answer None. Waking early is harmless."""

    seconds: float


@attrs.frozen(kw_only=True)
class Approve:
    """Call ``approve(transfer, simulation)``. Answer True if it gave True in time, else False."""

    approve: Callable[[Transfer, Simulation], object]
    transfer: Transfer
    simulation: Simulation
    timeout: float


@attrs.frozen(kw_only=True)
class Notify:
    """Tell whoever listens, and answer None."""

    step: Step


@attrs.frozen(kw_only=True)
class Finish(Generic[T]):
    """The call is over."""

    result: T


Command: TypeAlias = UseJournal | CallService | CallNode | Wait | Approve | Notify
Event: TypeAlias = Stored | JournalError | Reply | NoReply | bool | None

# A piece of the lifecycle: it yields commands, is sent their events, and returns a result.
Flow: TypeAlias = Generator[Command, Any, T]
