"""The values of keeperhub-sdk. Its lifecycle, free of I/O, is ``keeperhub_core.machine``."""

from ._runtime.commands import Phase, Step
from ._values.account import (
    Account,
    Balance,
    DailyCap,
    LookupFailed,
    SupportedToken,
)
from ._values.approvals import ApprovalRefused, ApprovalRequest, ApprovalState, GivenApproval, Pause
from ._values.audit import Audit, OutsideRun, UnconfirmedPayment
from ._values.budgets import Budget, BudgetStatus, CountLimit
from ._values.chains import Chain
from ._values.contracts.abi import ContractFunction
from ._values.contracts.abi_sources import Abi
from ._values.contracts.allowed import AllowedCall
from ._values.contracts.call import Arguments, ContractCall
from ._values.contracts.errors import InvalidCall, ReadFailed, ReadReverted
from ._values.contracts.events import ContractEvent
from ._values.contracts.parameters import Parameter
from ._values.errors import (
    ClientBusy,
    ClientClosed,
    ConfigurationError,
    InvalidOutcome,
    InvalidTransfer,
    JournalError,
    JournalTimeout,
    KeeperHubError,
    ResolutionRefused,
)
from ._values.executions import Receipt
from ._values.limits import Limits, LimitsChange
from ._values.operations import Spending, operation_from_dict
from ._values.outcomes import (
    BatchStopped,
    Candidate,
    Failed,
    NextStep,
    Outcome,
    Simulation,
    Succeeded,
    TransferFailed,
    TransferUnknown,
    Unknown,
    outcome_from_dict,
)
from ._values.policy import Policy
from ._values.reason_names import ReasonName
from ._values.reasons import Reason
from ._values.tasks import (
    CancelRefused,
    HistoryEntry,
    Task,
    TaskConflict,
    TaskEvent,
    TaskState,
    WorkerStatus,
)
from ._values.transfer import Transfer

__all__ = [
    "Abi",
    "Account",
    "AllowedCall",
    "ApprovalRefused",
    "ApprovalRequest",
    "ApprovalState",
    "Arguments",
    "Audit",
    "Balance",
    "BatchStopped",
    "Budget",
    "BudgetStatus",
    "CancelRefused",
    "Candidate",
    "Chain",
    "ClientBusy",
    "ClientClosed",
    "ConfigurationError",
    "ContractCall",
    "ContractEvent",
    "ContractFunction",
    "CountLimit",
    "DailyCap",
    "Failed",
    "GivenApproval",
    "HistoryEntry",
    "InvalidCall",
    "InvalidOutcome",
    "InvalidTransfer",
    "JournalError",
    "JournalTimeout",
    "KeeperHubError",
    "Limits",
    "LimitsChange",
    "LookupFailed",
    "NextStep",
    "Outcome",
    "OutsideRun",
    "Parameter",
    "Pause",
    "Phase",
    "Policy",
    "ReadFailed",
    "ReadReverted",
    "Reason",
    "ReasonName",
    "Receipt",
    "ResolutionRefused",
    "Simulation",
    "Spending",
    "Step",
    "Succeeded",
    "SupportedToken",
    "Task",
    "TaskConflict",
    "TaskEvent",
    "TaskState",
    "Transfer",
    "TransferFailed",
    "TransferUnknown",
    "UnconfirmedPayment",
    "Unknown",
    "WorkerStatus",
    "operation_from_dict",
    "outcome_from_dict",
]
