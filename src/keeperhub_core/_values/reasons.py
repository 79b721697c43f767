"""Why a call did not end in a payment."""

import enum
from typing import TYPE_CHECKING, Self

import attrs


class _Trait(enum.Enum):
    FIX = enum.auto()
    """Trying again cannot help until the request or the set-up changes."""
    STOPS_A_BATCH = enum.auto()
    """It concerns the account or the server, so every other item of a batch would meet it too."""


class Reason(enum.StrEnum):
    """The reasons that this release gives. Later releases may add more.

    Each member is a ``str`` that equals its value. docs/reference/outcomes.md explains them.
    """

    _traits: tuple[_Trait, ...]

    def __new__(cls, value: str, *traits: _Trait) -> Self:
        reason = str.__new__(cls, value)
        reason._value_, reason._traits = value, traits
        return reason

    # The request or the set-up must change.
    INVALID_INPUT = "invalid_input", _Trait.FIX
    UNSUPPORTED_CHAIN = "unsupported_chain", _Trait.FIX
    UNAUTHORIZED = "unauthorized", _Trait.FIX, _Trait.STOPS_A_BATCH
    FORBIDDEN = "forbidden", _Trait.FIX, _Trait.STOPS_A_BATCH
    NO_WALLET = "no_wallet", _Trait.FIX, _Trait.STOPS_A_BATCH
    TRANSFER_CAP = "transfer_cap", _Trait.FIX
    PLAN_LIMIT = "plan_limit", _Trait.FIX, _Trait.STOPS_A_BATCH
    WRONG_ENDPOINT = "wrong_endpoint", _Trait.FIX, _Trait.STOPS_A_BATCH
    NOT_ALLOWED = "not_allowed", _Trait.FIX
    NOT_APPROVED = "not_approved", _Trait.FIX
    DUPLICATE = "duplicate", _Trait.FIX
    CANCELLED = "cancelled", _Trait.FIX
    EXPIRED = "expired", _Trait.FIX

    # The same request may work later.
    INSUFFICIENT_BALANCE = "insufficient_balance"
    WOULD_REVERT = "would_revert"
    REVERTED = "reverted"
    NOT_BROADCAST = "not_broadcast"
    NEVER_ARRIVED = "never_arrived"
    NOT_ON_CHAIN = "not_on_chain"
    KEY_HELD = "key_held"
    DAILY_CAP = "daily_cap", _Trait.STOPS_A_BATCH
    OVER_BUDGET = "over_budget"
    RATE_LIMITED = "rate_limited"
    UNREACHABLE = "unreachable", _Trait.STOPS_A_BATCH
    UNAVAILABLE = "unavailable"
    OUTAGE = "outage", _Trait.STOPS_A_BATCH
    DEADLINE = "deadline"
    CLIENT_BUSY = "client_busy"
    CLIENT_CLOSED = "client_closed"
    DECLARED_UNPAID = "declared_unpaid"
    APPROVAL_UNAVAILABLE = "approval_unavailable"
    AWAITING_APPROVAL = "awaiting_approval"
    NOT_SENT = "not_sent"
    PAUSED = "paused", _Trait.STOPS_A_BATCH

    # Nobody knows yet.
    QUEUED = "queued"
    NO_ANSWER = "no_answer"
    IN_PROGRESS = "in_progress"
    PENDING = "pending"
    UNPROVEN = "unproven"
    INSUFFICIENT_GAS = "insufficient_gas", _Trait.STOPS_A_BATCH
    NOT_FOUND = "not_found"
    KEY_CONFLICT = "key_conflict"
    KEY_EXPIRED = "key_expired"
    CRASH_SUSPECTED = "crash_suspected"
    OUTSIDE_PAYMENT = "outside_payment"
    CATCHING_UP = "catching_up"
    RUNS_UNREADABLE = "runs_unreadable"
    WALLET_UNCONFIRMED = "wallet_unconfirmed"
    JOURNAL_UNAVAILABLE = "journal_unavailable"
    TASK_CONFLICT = "task_conflict"
    SOURCES_DISAGREE = "sources_disagree"
    NODE_UNAVAILABLE = "node_unavailable"

    # Why a preview was not run.
    ALREADY_PAID = "already_paid"
    UNRESOLVED = "unresolved"

    if TYPE_CHECKING:
        # If ``ReasonName`` listed every member, mypy would shorten it to ``Reason``, which it lets
        # you compare with any text. This member is left out of that list, and does not exist.
        FROM_A_LATER_RELEASE = "from_a_later_release"


HELD = (Reason.AWAITING_APPROVAL, Reason.DUPLICATE)
"""The reasons of a task whose request for approval is waiting for a person."""
NEEDS_FIX = frozenset(each for each in Reason if _Trait.FIX in each._traits)
STOPS_A_BATCH = frozenset(each for each in Reason if _Trait.STOPS_A_BATCH in each._traits)


@attrs.frozen
class Problem:
    """A reason with its details. The task's record decides whether it is Failed or Unknown."""

    reason: str
    message: str
    """The SDK's own text. Text from the server or a contract goes only in ``detail``."""
    detail: str | None = None
    request_id: str | None = None
    vouched_by: str | None = None
    execution_id: str | None = None
    retry_at: float | None = None
    related_task_id: str | None = None
    is_final: bool = False
    """The task was cancelled, rejected or given up, and is only sent if someone asks again."""
