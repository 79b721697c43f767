"""The three outcomes of a call, the errors that carry them, and the result of a dry run."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from decimal import Decimal
from typing import Any, ClassVar, Literal, NoReturn, Self, TypeAlias, TypeVar, get_args

import attrs

from .chains import Chain
from .contracts.call import ContractCall
from .contracts.events import ContractEvent, decode_again
from .errors import (
    ConfigurationError,
    InvalidOutcome,
    InvalidTransfer,
    KeeperHubError,
    RefusedRecipient,
)
from .executions import Receipt
from .json_values import JsonValue
from .operations import AnyOperation, operation_from_dict
from .reason_names import ReasonName, as_optional_reason, as_reason
from .reasons import NEEDS_FIX
from .structuring import converter, structure
from .text import quote_value
from .transfer import Transfer

T = TypeVar("T", bound="_Outcome")

NextStep: TypeAlias = Literal["retry", "wait", "resolve", "review"]
"""What to do about an ``Unknown``. Its ``advice`` says the same in a sentence."""

_ADVICE: Mapping[str, str] = {
    "retry": "Repeat it with the same task id, or resume it; it cannot pay twice.",
    "wait": "Read its status again later, or reconcile; do not pay it under a new task id.",
    "resolve": "A person must look at the wallet's history and resolve the task; "
    "do not pay it under a new task id.",
    "review": "Put right what the message names and ask again; do not pay it under a new task id.",
}

operation_if_transfer: Any = attrs.Factory(
    lambda self: self.operation if isinstance(self.operation, Transfer) else None, takes_self=True
)


@attrs.frozen(kw_only=True)
class Candidate:
    """An execution that may come from a send whose reply was lost."""

    execution_id: str
    status: str
    """The word in KeeperHub's list of runs: ``success``, ``error`` or ``running``."""
    started_at: datetime
    transaction_hash: str | None = None
    matches: bool = False
    """Whether its details are known to be the task's. Another task may have the same ones."""


@attrs.frozen(kw_only=True)
class _Outcome(JsonValue):
    outcome: ClassVar[str]
    """``succeeded``, ``failed`` or ``unknown``."""

    task_id: str | None = None
    message: str
    """The SDK's own description. It never holds text from the server or a contract."""
    execution_id: str | None = None
    transaction_hash: str | None = None
    explorer_link: str | None = None
    receipts: tuple[Receipt, ...] = ()
    operation: AnyOperation | None = None
    """What the task does. It is None if the journal has no record of the task."""
    transfer: Transfer | None = attrs.field(init=False, repr=False, default=operation_if_transfer)
    """The same as ``operation`` if that is a transfer, and otherwise None."""

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "An outcome is not true or false: it may be unknown. Match on Succeeded, Failed and "
            "Unknown, or call raise_for_outcome()."
        )

    def __str__(self) -> str:
        return self.message

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as JSON types, with the kind of outcome under ``outcome``."""
        return {"outcome": self.outcome, **super().to_dict()}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any], *, chains: Iterable[Chain] = ()) -> Self:
        """Read what ``to_dict`` wrote. Use ``outcome_from_dict`` if it may be any outcome.

        Args:
            data: The fields. Keys that this release does not know are ignored.
            chains: Any chains of your own that the operation may name.

        Raises:
            InvalidOutcome: It is another kind of outcome, or a field is missing or wrong.
            ConfigurationError: It holds a contract call, and the ``contracts`` extra is missing.
        """
        _check_kind(data, [cls.outcome])
        try:
            return _read_outcome(cls, data, chains)
        except InvalidTransfer as error:
            raise InvalidOutcome(f"The outcome's operation cannot be read: {error}") from None
        except ConfigurationError:
            raise
        except ValueError as error:
            raise InvalidOutcome(f"The outcome cannot be read: {error}") from None


@attrs.frozen(kw_only=True)
class Succeeded(_Outcome):
    """The money moved, once."""

    outcome: ClassVar[str] = "succeeded"

    vouched_by: str
    """Where the evidence came from: ``keeperhub``, ``chain`` (your node) or ``person``."""
    paid_earlier: bool
    """Whether an earlier call made the payment, so that this one moved nothing."""
    paid_at: datetime | None = None
    """When the journal recorded the payment. It is None if the journal has no such task."""
    received: Decimal | None = None
    """The amount that really arrived, if your node was asked."""
    events: tuple[ContractEvent, ...] = ()
    """What a contract call's transaction logged, if your node was asked."""

    def raise_for_outcome(self) -> Self:
        """Return this outcome. On the other two outcomes, the method raises."""
        return self


@attrs.frozen(kw_only=True)
class Failed(_Outcome):
    """No money moved, and none is on its way."""

    outcome: ClassVar[str] = "failed"

    reason: ReasonName = attrs.field(converter=as_reason)
    vouched_by: str | None = None
    """``keeperhub``, ``chain`` or ``person``. It is None if the SDK itself stopped the call."""
    detail: str | None = None
    """Text from the server or a contract. It is cut to 300 characters and must not be trusted."""
    request_id: str | None = None
    """The id to quote to KeeperHub's support."""
    retry_at: datetime | None = None
    """The earliest time at which trying again can help, if that is known."""
    related_task_id: str | None = None
    """For a ``duplicate``, the task that has the same payment."""

    @property
    def next_step(self) -> Literal["fix", "later"]:
        """``fix`` if the request or the set-up must change, or ``later`` if a retry may work."""
        return "fix" if self.reason in NEEDS_FIX else "later"

    def raise_for_outcome(self) -> NoReturn:
        """Raise ``TransferFailed``."""
        raise TransferFailed(self)

    def to_dict(self) -> dict[str, Any]:
        """Return the fields and ``next_step`` as JSON types."""
        return {**super().to_dict(), "next_step": self.next_step}


@attrs.frozen(kw_only=True)
class Unknown(_Outcome):
    """The money may have moved. This is not a failure: never pay it under a new task id."""

    outcome: ClassVar[str] = "unknown"

    reason: ReasonName = attrs.field(converter=as_reason)
    next_step: NextStep
    detail: str | None = None
    """Text from the server or a contract. It is cut to 300 characters and must not be trusted."""
    request_id: str | None = None
    """The id to quote to KeeperHub's support."""
    candidates: tuple[Candidate, ...] = ()

    @property
    def advice(self) -> str:
        """``next_step`` as a sentence."""
        return _ADVICE[self.next_step]

    def raise_for_outcome(self) -> NoReturn:
        """Raise ``TransferUnknown``."""
        raise TransferUnknown(self)

    def __str__(self) -> str:
        return f"{self.message} {self.advice}"

    def to_dict(self) -> dict[str, Any]:
        """Return the fields and ``advice`` as JSON types."""
        return {**super().to_dict(), "advice": self.advice}


Outcome: TypeAlias = Succeeded | Failed | Unknown


def outcome_from_dict(data: Mapping[str, Any], *, chains: Iterable[Chain] = ()) -> Outcome:
    """Read a ``Succeeded``, a ``Failed`` or an ``Unknown`` from what its ``to_dict`` wrote.

    Args:
        data: The fields. Keys that this release does not know are ignored.
        chains: Any chains of your own that the operation may name.

    Raises:
        InvalidOutcome: A field is missing or wrong.
        ConfigurationError: It holds a contract call, and the ``contracts`` extra is missing.
    """
    kinds: dict[str, type[Outcome]] = {kind.outcome: kind for kind in get_args(Outcome)}
    _check_kind(data, list(kinds))
    return kinds[data["outcome"]].from_dict(data, chains=chains)


def _check_kind(data: object, allowed: list[str]) -> None:
    if not isinstance(data, Mapping):
        raise InvalidOutcome(f"An outcome must be a dictionary, not {quote_value(data)}.")
    if data.get("outcome") not in allowed:
        wanted, found = " or ".join(map(repr, allowed)), quote_value(data.get("outcome"))
        raise InvalidOutcome(f"The key 'outcome' must be {wanted}, not {found}.")


# An operation is read before its outcome, because it depends on the caller's chains.
converter.register_structure_hook_func(
    lambda kind: kind == AnyOperation | None, lambda operation, _: operation
)


def _read_outcome(cls: type[T], data: Mapping[str, Any], chains: Iterable[Chain]) -> T:
    written = data.get("operation")
    try:
        operation = None if written is None else operation_from_dict(written, chains=chains)
    except RefusedRecipient as error:  # What has become of such a task must still be readable.
        operation = error.operation
    outcome = structure({**data, "operation": operation}, cls, "outcome")
    if isinstance(outcome, Unknown) and outcome.next_step not in _ADVICE:
        raise ValueError(f"outcome.next_step must be one of {', '.join(_ADVICE)}")
    if not isinstance(outcome, Succeeded) or not outcome.events:
        return outcome
    if not isinstance(operation, ContractCall):
        raise ValueError("it has events, but its operation is not a contract call")
    events = tuple(
        decode_again(operation.function, event, f"outcome.events[{number}]")
        for number, event in enumerate(outcome.events)
    )
    return attrs.evolve(outcome, events=events)


@attrs.frozen(kw_only=True)
class Simulation(JsonValue):
    """The result of a dry run. It moves nothing, and checks neither gas money nor the daily cap."""

    passed: bool
    message: str
    wallet: str | None = None
    """The wallet that would sign. It also pays, unless a Safe is active on the chain."""
    gas_estimate: int | None = None
    reason: ReasonName | None = attrs.field(default=None, converter=as_optional_reason)
    """Why it did not pass."""
    detail: str | None = None
    operation: AnyOperation
    transfer: Transfer | None = attrs.field(init=False, repr=False, default=operation_if_transfer)
    """The same as ``operation`` if that is a transfer, and otherwise None."""
    approval_reasons: tuple[str, ...] = ()
    """Why the operation would be held for a person's approval, if it would be."""

    def __bool__(self) -> NoReturn:
        raise TypeError("A simulation is not true or false: read its `passed` field.")


class TransferFailed(KeeperHubError):
    """Raised by ``Failed.raise_for_outcome()``. No money moved; ``outcome`` says why."""

    def __init__(self, outcome: Failed) -> None:
        super().__init__(outcome.message)
        self.outcome = outcome


class TransferUnknown(KeeperHubError):
    """Raised by ``Unknown.raise_for_outcome()``. The money may have moved, so keep the task id."""

    def __init__(self, outcome: Unknown) -> None:
        super().__init__(str(outcome))
        self.outcome = outcome


class BatchStopped(KeeperHubError):
    """A batch stopped, because every remaining item would have ended like ``outcome``.

    Run the same batch again once the cause is gone.
    """

    def __init__(self, outcome: Failed | Unknown) -> None:
        super().__init__(f"Stopped, since every transfer would meet this: {outcome.message}")
        self.outcome = outcome
