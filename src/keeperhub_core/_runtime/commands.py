"""The commands that a machine gives its driver, and the events that the driver answers with."""

import enum
from collections.abc import Callable, Generator
from datetime import datetime
from typing import Any, Generic, TypeAlias, TypeVar

import attrs

from .._task.storage import Stored, UseJournal
from .._values.approvals import ApprovalRequest
from .._values.errors import JournalError
from .._values.outcomes import Outcome, Simulation
from .._values.transfer import Transfer
from .._wire.replies import NoReply, Reply

T = TypeVar("T")


class Phase(enum.StrEnum):
    """The part of the lifecycle that a step belongs to."""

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
    """What happened, such as ``sending`` or ``no_answer``. Later releases may add kinds."""
    message: str
    at: datetime
    task_id: str | None = None
    execution_id: str | None = None
    outcome: Outcome | None = None
    """The call's outcome. It is set only on the last step."""
    approval: ApprovalRequest | None = None
    """The new request. It is set only on a step of the kind ``approval_requested``."""
    progress: tuple[int, int] | None = None
    """How many items are done, and how many there are. It is set on the kind ``auditing``."""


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
    """Send nothing if the first byte cannot leave within this many seconds, by either clock."""
    keep_alive: UseJournal | None = None
    """While this request lasts, repeat this command every second or so, and ignore its answers.

    It renews a lease. A driver that ignores it only lets other processes send sooner.
    """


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
    """Call ``approve(transfer, simulation)``.

    Answer True if it returned True in time, the exception if it raised one, and otherwise False.
    """

    approve: Callable[[Transfer, Simulation], object]
    transfer: Transfer
    simulation: Simulation
    timeout: float


@attrs.frozen(kw_only=True)
class Notify:
    """Pass the step to any log or hook, and answer None."""

    step: Step


@attrs.frozen(kw_only=True)
class Finish(Generic[T]):
    """The call is over, and this is its result."""

    result: T


Command: TypeAlias = UseJournal | CallService | CallNode | Wait | Approve | Notify
Event: TypeAlias = Stored | JournalError | Reply | NoReply | bool | Exception | None

# A piece of the lifecycle: it yields commands, is sent their events, and returns a result.
Flow: TypeAlias = Generator[Command, Any, T]
