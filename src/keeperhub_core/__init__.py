"""The values of keeperhub-sdk. Its lifecycle, free of I/O, is ``keeperhub_core.machine``."""

from ._chains import Chain
from ._commands import Phase, Step
from ._errors import (
    BatchStopped,
    ConfigurationError,
    InvalidTransfer,
    JournalError,
    JournalTimeout,
    KeeperHubError,
    ResolutionRefused,
    TaskConflict,
    TransferFailed,
    TransferUnknown,
)
from ._limits import Limits
from ._outcomes import (
    Candidate,
    Failed,
    HistoryEntry,
    NextStep,
    Outcome,
    Receipt,
    Simulation,
    Succeeded,
    Task,
    TaskState,
    Unknown,
)
from ._policy import Policy
from ._reasons import Reason
from ._transfer import Transfer

__all__ = [
    "BatchStopped",
    "Candidate",
    "Chain",
    "ConfigurationError",
    "Failed",
    "HistoryEntry",
    "InvalidTransfer",
    "JournalError",
    "JournalTimeout",
    "KeeperHubError",
    "Limits",
    "NextStep",
    "Outcome",
    "Phase",
    "Policy",
    "Reason",
    "Receipt",
    "ResolutionRefused",
    "Simulation",
    "Step",
    "Succeeded",
    "Task",
    "TaskConflict",
    "TaskState",
    "Transfer",
    "TransferFailed",
    "TransferUnknown",
    "Unknown",
]
