"""What can go wrong with one command, apart from the faults of the model of KeeperHub."""

import enum

import attrs

from keeperhub_core.testing import Fault

REQUEST_FAULTS = [fault for fault in Fault if not fault.affects_execution]
EXECUTION_FAULTS = [fault for fault in Fault if fault.affects_execution]


class ConnectFault(enum.StrEnum):
    """No connection is made, so the request never leaves."""

    CONNECT_REFUSED = enum.auto()
    CONNECT_TIMED_OUT = enum.auto()


@attrs.frozen
class LateRequest:
    """The request takes ``seconds`` to arrive. If ``cut``, the connection is lost at once."""

    seconds: float
    cut: bool = False


@attrs.frozen
class SlowReply:
    """The reply takes ``seconds`` to come back, so its ``Date`` header is out of date."""

    seconds: float


@attrs.frozen
class Outage:
    """This request and the call's later requests of the same kind all meet ``fault``."""

    fault: Fault | ConnectFault


class JournalFault(enum.StrEnum):
    REFUSED = enum.auto()
    TIMED_OUT = enum.auto()
    COMMITTED_BUT_REFUSED = enum.auto()
    COMMITTED_BUT_TIMED_OUT = enum.auto()
    SLOW = enum.auto()
    """The journal works, but answers just before the time-out."""

    @property
    def takes_the_whole_timeout(self):
        return self not in (JournalFault.REFUSED, JournalFault.COMMITTED_BUT_REFUSED)


class ApproverFault(enum.StrEnum):
    """What ``Limits.approve`` does instead of giving its usual answer."""

    SAYS_NO = enum.auto()
    HANGS = enum.auto()
    RAISES = enum.auto()
