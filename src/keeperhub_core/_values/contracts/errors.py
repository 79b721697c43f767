"""The errors of contract calls and reads."""

import contextlib
from collections.abc import Iterator

from ..account import LookupFailed
from ..errors import InvalidTransfer, RefusedRecipient


class InvalidCall(InvalidTransfer):
    """A field of a contract call or read is wrong. Nothing was sent.

    It is an ``InvalidTransfer`` too, so one handler covers bad input of both kinds.
    """


class RefusedCallRecipient(InvalidCall, RefusedRecipient):
    """The call is a token's transfer to a recipient that could never spend the money."""


@contextlib.contextmanager
def as_invalid_call(field: str | None = None) -> Iterator[None]:
    """Raise ``InvalidCall`` from the checks that calls share with transfers."""
    try:
        yield
    except RefusedCallRecipient:
        raise
    except InvalidTransfer as error:
        raise InvalidCall(field or error.field, error.problem) from None


class ReadFailed(LookupFailed):
    """A contract read gave no value.

    Attributes:
        reason: ``would_revert`` if the contract reverted, ``invalid_input`` if the address or the
            outputs do not fit it, and another reason, such as ``unavailable``, for an outage.
        detail: Text from KeeperHub or the contract. It is bounded, and not to be trusted.
    """

    def __init__(self, message: str, *, reason: str, detail: str | None = None) -> None:
        super().__init__(message, subject="contract", reason=reason)
        self.detail = detail

    def __str__(self) -> str:
        return f"{self.args[0]} {self.detail}" if self.detail else str(self.args[0])


class NoReturnData(ReadFailed):
    """The address returned nothing. It has no code, or its code accepts any call."""


class ReadReverted(ReadFailed):
    """The contract reverted the read. ``detail`` holds its reason or its custom error."""
