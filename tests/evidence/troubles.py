"""What can befall one command, beyond the model's own faults."""

import enum

import attrs

from keeperhub_core.testing import Fault

_FAULTS = list(Fault)
OF_REQUESTS = _FAULTS[: _FAULTS.index(Fault.REVERT)]
OF_EXECUTIONS = _FAULTS[_FAULTS.index(Fault.REVERT) :]


class Net(enum.StrEnum):
    NEVER_CONNECTED = enum.auto()
    CONNECT_TIMED_OUT = enum.auto()


@attrs.frozen
class Late:
    """The request takes so long to arrive. If ``cut``, the client loses the connection at once."""

    seconds: float
    cut: bool = False

    def __str__(self):
        return f"late_{self.seconds:g}s" + ("_cut" if self.cut else "")


@attrs.frozen
class SlowReply:
    """The reply takes so long to come back, so its ``Date`` is stale."""

    seconds: float

    def __str__(self):
        return f"slow_reply_{self.seconds:g}s"


class Disk(enum.StrEnum):
    REFUSED = enum.auto()
    TIMED_OUT = enum.auto()
    COMMITTED_BUT_REFUSED = enum.auto()
    COMMITTED_BUT_TIMED_OUT = enum.auto()
    SLUGGISH = enum.auto()
    """It works, but answers at the last moment."""


class Process(enum.StrEnum):
    CRASH = enum.auto()
    """It dies before the step, starts afresh, and asks again."""


@attrs.frozen
class Sleep:
    """One caller's machine sleeps before the step, while everything else goes on."""

    seconds: float


@attrs.frozen
class Jump:
    """Every caller's machine sleeps before the step."""

    seconds: float


@attrs.frozen
class SetBack:
    """The caller's wall clock is set back before the step."""

    seconds: float
