"""For SDKs that run the lifecycle on I/O of their own. See docs/drivers.md."""

from ._commands import (
    Approve,
    CallNode,
    CallService,
    Command,
    Event,
    Finish,
    Notify,
    Row,
    Stored,
    Summary,
    UseJournal,
    Wait,
)
from ._documents import read_task
from ._machine import Core, Machine
from ._policy import Verification
from ._replies import NoReply, Reply
from ._time import Instant

__all__ = [
    "Approve",
    "CallNode",
    "CallService",
    "Command",
    "Core",
    "Event",
    "Finish",
    "Instant",
    "Machine",
    "NoReply",
    "Notify",
    "Reply",
    "Row",
    "Stored",
    "Summary",
    "UseJournal",
    "Verification",
    "Wait",
    "read_task",
]
