"""What a call comes back with."""

from collections.abc import Mapping
from datetime import datetime
from decimal import Decimal
from typing import Any, ClassVar, Literal, NoReturn, Self, TypeAlias

import attrs

from .amounts import format_amount
from .errors import TransferFailed, TransferUnknown
from .reasons import NEEDS_FIX
from .transfer import Transfer

TaskState: TypeAlias = Literal["paid", "failed", "unresolved"]
NextStep: TypeAlias = Literal["retry", "wait", "resolve", "review"]

_ADVICE: Mapping[str, str] = {
    "retry": "Repeat the transfer with the same task id, or resume it; it cannot pay twice.",
    "wait": "Read its status again later, or reconcile; do not pay it under a new task id.",
    "resolve": "A person must look at the wallet's history and resolve the task; "
    "do not pay it under a new task id.",
    "review": "Put right what the message names and ask again; do not pay it under a new task id.",
}


class _Value:
    __slots__ = ()

    def to_dict(self) -> dict[str, Any]:
        """The fields as JSON types. Amounts are strings and times are ISO 8601."""
        fields: dict[str, Any] = _as_json(self)
        return fields


def _as_json(value: Any) -> Any:
    if isinstance(value, Transfer):
        return {
            "task_id": value.task_id,
            "chain": value.chain.name,
            "chain_id": value.chain.id,
            "recipient": value.recipient,
            "amount": format_amount(value.amount),
            "token": value.token,
            "asset": value.asset,
        }
    if attrs.has(type(value)):
        return {name: _as_json(item) for name, item in attrs.asdict(value, recurse=False).items()}
    if isinstance(value, tuple):
        return [_as_json(item) for item in value]
    if isinstance(value, datetime):
        return value.isoformat(timespec="seconds")
    if isinstance(value, Decimal):
        return format_amount(value)
    return str(value) if isinstance(value, str) else value


@attrs.frozen(kw_only=True)
class Receipt:
    """What the chain recorded of one transaction."""

    hash: str
    status: str
    """``success``, ``reverted``, or another word for a receipt that proves neither."""
    source: str = "keeperhub"
    """Who read it: ``keeperhub``, or ``chain`` for your own node."""
    block_number: int | None = None
    gas_used: int | None = None


@attrs.frozen(kw_only=True)
class Candidate:
    """An execution that may be the one behind a send whose answer was lost."""

    execution_id: str
    status: str
    started_at: datetime
    transaction_hash: str | None = None


@attrs.frozen(kw_only=True)
class _Outcome(_Value):
    outcome: ClassVar[str]

    task_id: str | None = None
    transfer: Transfer | None = None
    """None where the journal has no record, as for an execution that someone else started."""
    message: str
    execution_id: str | None = None
    transaction_hash: str | None = None
    explorer_link: str | None = None
    receipts: tuple[Receipt, ...] = ()

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "An outcome is not true or false: it may be unknown. Match on Succeeded, Failed and "
            "Unknown, or call raise_for_outcome()."
        )

    def __str__(self) -> str:
        return self.message

    def to_dict(self) -> dict[str, Any]:
        return {"outcome": self.outcome, **_as_json(self)}


@attrs.frozen(kw_only=True)
class Succeeded(_Outcome):
    """The money moved, once."""

    outcome: ClassVar[str] = "succeeded"

    vouched_by: str
    """``keeperhub``, ``chain`` or ``person``."""
    paid_earlier: bool
    """An earlier call made the payment, and this one moved nothing."""
    received: Decimal | None = None
    """What really arrived, where the chain was asked."""

    def raise_for_outcome(self) -> Self:
        return self


@attrs.frozen(kw_only=True)
class Failed(_Outcome):
    """No money moved, and none is on its way."""

    outcome: ClassVar[str] = "failed"

    reason: str
    vouched_by: str | None = None
    """``keeperhub``, ``chain`` or ``person``; None where nothing was sent or refused."""
    detail: str | None = None
    """Text from the service or a contract: bounded, and not to be trusted."""
    request_id: str | None = None
    retry_at: datetime | None = None
    """When trying again can first help, where that is known."""
    related_task_id: str | None = None

    @property
    def next_step(self) -> Literal["fix", "later"]:
        """Whether the request or the set-up must change, or the same one may work later."""
        return "fix" if self.reason in NEEDS_FIX else "later"

    def raise_for_outcome(self) -> NoReturn:
        raise TransferFailed(self)

    def to_dict(self) -> dict[str, Any]:
        return {**super().to_dict(), "next_step": self.next_step}


@attrs.frozen(kw_only=True)
class Unknown(_Outcome):
    """The money may have moved. This is not a failure: keep the task id."""

    outcome: ClassVar[str] = "unknown"

    reason: str
    next_step: NextStep
    detail: str | None = None
    """Text from the service or a contract: bounded, and not to be trusted."""
    request_id: str | None = None
    candidates: tuple[Candidate, ...] = ()

    @property
    def advice(self) -> str:
        """``next_step`` as a sentence."""
        return _ADVICE[self.next_step]

    def raise_for_outcome(self) -> NoReturn:
        raise TransferUnknown(self)

    def __str__(self) -> str:
        return f"{self.message} {self.advice}"

    def to_dict(self) -> dict[str, Any]:
        return {**super().to_dict(), "advice": self.advice}


Outcome: TypeAlias = Succeeded | Failed | Unknown


@attrs.frozen(kw_only=True)
class Simulation(_Value):
    """A preview. It moves nothing, and promises nothing about gas money or the daily cap."""

    transfer: Transfer
    passed: bool
    message: str
    wallet: str | None = None
    """The wallet that would pay."""
    gas_estimate: int | None = None
    reason: str | None = None
    detail: str | None = None

    def __bool__(self) -> NoReturn:
        raise TypeError("A simulation is not true or false: read its `passed` field.")


@attrs.frozen(kw_only=True)
class HistoryEntry:
    at: datetime
    kind: str
    message: str
    execution_id: str | None = None


@attrs.frozen(kw_only=True)
class Task(_Value):
    """What the journal holds about one task."""

    task_id: str
    transfer: Transfer
    state: TaskState
    wallet: str | None
    execution_ids: tuple[str, ...]
    updated_at: datetime
    history: tuple[HistoryEntry, ...]
