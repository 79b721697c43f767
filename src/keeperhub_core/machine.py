"""For SDKs that run the lifecycle on I/O of their own. See docs/guides/drivers.md."""

from ._lifecycle.outcomes import read_task
from ._machine import Core, Machine
from ._runtime.commands import Approve, CallNode, CallService, Command, Event, Finish, Notify, Wait
from ._task.memory_store import MemoryStore
from ._task.storage import (
    DueQuery,
    KeySearch,
    Lease,
    Row,
    SpendingQuery,
    SpendingTotal,
    Stored,
    Summary,
    UseJournal,
    totals_of,
)
from ._values.policy import Verification
from ._values.time import Instant
from ._wire.replies import NoReply, Reply
from ._worker import Worker

__all__ = [
    "Approve",
    "CallNode",
    "CallService",
    "Command",
    "Core",
    "DueQuery",
    "Event",
    "Finish",
    "Instant",
    "KeySearch",
    "Lease",
    "Machine",
    "MemoryStore",
    "NoReply",
    "Notify",
    "Reply",
    "Row",
    "SpendingQuery",
    "SpendingTotal",
    "Stored",
    "Summary",
    "UseJournal",
    "Verification",
    "Wait",
    "Worker",
    "read_task",
    "totals_of",
]
