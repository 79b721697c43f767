"""What the machine asks of a driver, and what the driver answers."""

import enum
from collections.abc import Callable, Generator
from datetime import datetime
from typing import Any, Generic, TypeAlias, TypeVar

import attrs

from .._values.errors import JournalError
from .._values.outcomes import Outcome, Simulation
from .._values.transfer import Transfer
from .journal import Stored, UseJournal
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
Event: TypeAlias = Stored | JournalError | Reply | NoReply | bool | Exception | None

# A piece of the lifecycle: it yields commands, is sent their events, and returns a result.
Flow: TypeAlias = Generator[Command, Any, T]
