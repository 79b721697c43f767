"""For SDKs that run the lifecycle on I/O of their own. See docs/guides/drivers.md."""

from ._lifecycle.task_report import read_task
from ._limits.usage import BudgetReport
from ._machine import Core, Machine
from ._runtime.batches import CONCURRENCY, Batch
from ._runtime.commands import Approve, CallNode, CallService, Command, Event, Finish, Notify, Wait
from ._task.approval_commands import approve_command, mark_repeats, reject_command, withdraw_command
from ._task.memory_store import MemoryStore
from ._task.rows import read_row
from ._task.storage import (
    Lease,
    Row,
    SpendingQuery,
    SpendingTotal,
    Stored,
    Summary,
    UseJournal,
    encode_pause,
    read_pause,
    totals_of,
)
from ._values.policy import Verification
from ._values.time import Instant
from ._wire.replies import NoReply, Reply

__all__ = [
    "CONCURRENCY",
    "Approve",
    "Batch",
    "BudgetReport",
    "CallNode",
    "CallService",
    "Command",
    "Core",
    "Event",
    "Finish",
    "Instant",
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
    "approve_command",
    "encode_pause",
    "mark_repeats",
    "read_pause",
    "read_row",
    "read_task",
    "reject_command",
    "totals_of",
    "withdraw_command",
]
