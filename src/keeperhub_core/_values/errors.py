"""The errors that the SDK raises. Whatever the network or the server does is an outcome instead.

The errors that carry an outcome are in ``outcomes.py``, and ``TaskConflict`` is in ``tasks.py``.
"""

from typing import Any


class KeeperHubError(Exception):
    """The base class of every error that this SDK raises."""

    def __reduce__(self) -> tuple[Any, ...]:
        # A subclass's constructor does not take ``args``, so unpickling must not call it.
        return type(self).__new__, (type(self), *self.args), self.__dict__


class ConfigurationError(KeeperHubError, ValueError):
    """A setting or an argument cannot be used. Nothing was sent."""


class InvalidTransfer(KeeperHubError, ValueError):
    """A field of a transfer is wrong. Nothing was sent.

    Attributes:
        field: The name of the field.
        problem: What is wrong with it, and how to correct it.
    """

    def __init__(self, field: str, problem: str) -> None:
        super().__init__(f"{field}: {problem}")
        self.field = field
        self.problem = problem


class RefusedRecipient(InvalidTransfer):
    """The operation is well formed, but its recipient could never spend the money.

    Attributes:
        operation: The operation, for code that only reports on one that was made earlier.
    """

    def __init__(self, field: str, problem: str, operation: Any) -> None:
        super().__init__(field, problem)
        self.operation = operation


class InvalidOutcome(KeeperHubError, ValueError):
    """A dictionary cannot be read as an outcome. This does not say whether the money moved."""


class JournalError(KeeperHubError):
    """The journal cannot be used. This call sent nothing; an earlier one may have."""


class JournalTimeout(JournalError):
    """The journal did not answer in the time that it was given."""


class ClientBusy(JournalTimeout):
    """The client has too many other calls to serve. It says nothing about the task: try again."""


class ClientClosed(KeeperHubError):
    """The client was closed during a batch. It says nothing about any task: run the batch again."""


class ResolutionRefused(KeeperHubError):
    """A person's decision was not recorded, because it could lead to a second payment.

    Attributes:
        candidates: The executions, or the hashes of transactions, that stand in the way until they
            are named in ``ruled_out``.
        matches: The executions among them whose details are known to be the task's.
        can_skip_wait: Whether ``skip_wait=True`` would remove the cause.
    """

    def __init__(
        self,
        *args: object,
        candidates: tuple[str, ...] = (),
        matches: tuple[str, ...] = (),
        can_skip_wait: bool = False,
    ) -> None:
        super().__init__(*args)
        self.candidates = candidates
        self.matches = matches
        self.can_skip_wait = can_skip_wait
