"""The values of keeperhub-sdk. Its lifecycle, free of I/O, is ``keeperhub_core.machine``."""

from ._account.values import (
    DEFAULT_TRANSFER_CAP,
    Account,
    Balance,
    DailyCap,
    LookupFailed,
    SupportedToken,
)
from ._runtime.commands import Phase, Step
from ._values.chains import Chain
from ._values.errors import (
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
from ._values.limits import Limits
from ._values.outcomes import (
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
from ._values.policy import Policy
from ._values.reasons import Reason
from ._values.transfer import Transfer

__all__ = [
    "DEFAULT_TRANSFER_CAP",
    "Account",
    "Balance",
    "BatchStopped",
    "Candidate",
    "Chain",
    "ConfigurationError",
    "DailyCap",
    "Failed",
    "HistoryEntry",
    "InvalidTransfer",
    "JournalError",
    "JournalTimeout",
    "KeeperHubError",
    "Limits",
    "LookupFailed",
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
    "SupportedToken",
    "Task",
    "TaskConflict",
    "TaskState",
    "Transfer",
    "TransferFailed",
    "TransferUnknown",
    "Unknown",
]
