"""What the SDK raises. Whatever the network or the service does is an outcome instead."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .outcomes import Failed, TaskState, Unknown
    from .transfer import Transfer


class KeeperHubError(Exception):
    """The root of every error that this SDK raises."""

    def __reduce__(self) -> tuple[Any, ...]:
        # Subclasses take other arguments than ``args``, and must still cross a process pool.
        return type(self).__new__, (type(self), *self.args), self.__dict__


class ConfigurationError(KeeperHubError, ValueError):
    """A setting or an argument cannot be used. Nothing was sent."""


class InvalidTransfer(KeeperHubError, ValueError):
    """A field of a transfer is wrong. Nothing was sent."""

    def __init__(self, field: str, problem: str) -> None:
        super().__init__(f"{field}: {problem}")
        self.field = field
        self.problem = problem


class TaskConflict(KeeperHubError):
    """The task id already names other work, which is paid or may be. Nothing was sent."""

    def __init__(self, message: str, *, earlier: Transfer, state: TaskState) -> None:
        super().__init__(message)
        self.earlier = earlier
        self.state = state


class JournalError(KeeperHubError):
    """The journal cannot be used. This call sent nothing; an earlier one may have."""


class JournalTimeout(JournalError):
    """The journal did not answer in the time that it was given."""


class ResolutionRefused(KeeperHubError):
    """A person's decision was not recorded, because it could lead to a second payment."""


class TransferFailed(KeeperHubError):
    """``Failed.raise_for_outcome()``: no money moved."""

    def __init__(self, outcome: Failed) -> None:
        super().__init__(outcome.message)
        self.outcome = outcome


class TransferUnknown(KeeperHubError):
    """``Unknown.raise_for_outcome()``: the money may have moved. Keep the task id."""

    def __init__(self, outcome: Unknown) -> None:
        super().__init__(str(outcome))
        self.outcome = outcome


class BatchStopped(KeeperHubError):
    """A refusal would have hit every remaining transfer. Run the batch again once it is lifted."""

    def __init__(self, outcome: Failed | Unknown) -> None:
        super().__init__(f"Stopped, since every transfer would meet this: {outcome.message}")
        self.outcome = outcome
