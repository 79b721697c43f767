"""Why a call did not end in a payment."""

import enum
from typing import TYPE_CHECKING

import attrs


class Reason(enum.StrEnum):
    """The reasons that this release gives. Later releases may add more.

    Each member is a ``str`` that equals its value. docs/reference/outcomes.md explains them.
    """

    # The request or the set-up must change.
    INVALID_INPUT = "invalid_input"
    UNSUPPORTED_CHAIN = "unsupported_chain"
    UNAUTHORIZED = "unauthorized"
    FORBIDDEN = "forbidden"
    NO_WALLET = "no_wallet"
    TRANSFER_CAP = "transfer_cap"
    PLAN_LIMIT = "plan_limit"
    WRONG_ENDPOINT = "wrong_endpoint"
    NOT_ALLOWED = "not_allowed"
    NOT_APPROVED = "not_approved"
    DUPLICATE = "duplicate"

    # The same request may work later.
    INSUFFICIENT_BALANCE = "insufficient_balance"
    WOULD_REVERT = "would_revert"
    REVERTED = "reverted"
    NOT_BROADCAST = "not_broadcast"
    KEY_HELD = "key_held"
    DAILY_CAP = "daily_cap"
    OVER_BUDGET = "over_budget"
    RATE_LIMITED = "rate_limited"
    UNREACHABLE = "unreachable"
    UNAVAILABLE = "unavailable"
    DEADLINE = "deadline"
    CLIENT_BUSY = "client_busy"
    CLIENT_CLOSED = "client_closed"
    DECLARED_UNPAID = "declared_unpaid"
    APPROVAL_UNAVAILABLE = "approval_unavailable"
    AWAITING_APPROVAL = "awaiting_approval"
    NOT_SENT = "not_sent"
    PAUSED = "paused"

    # Nobody knows yet.
    NO_ANSWER = "no_answer"
    IN_PROGRESS = "in_progress"
    PENDING = "pending"
    UNPROVEN = "unproven"
    INSUFFICIENT_GAS = "insufficient_gas"
    NOT_FOUND = "not_found"
    KEY_CONFLICT = "key_conflict"
    KEY_EXPIRED = "key_expired"
    CRASH_SUSPECTED = "crash_suspected"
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


NEEDS_FIX = frozenset(
    {
        Reason.INVALID_INPUT,
        Reason.UNSUPPORTED_CHAIN,
        Reason.UNAUTHORIZED,
        Reason.FORBIDDEN,
        Reason.NO_WALLET,
        Reason.TRANSFER_CAP,
        Reason.PLAN_LIMIT,
        Reason.WRONG_ENDPOINT,
        Reason.NOT_ALLOWED,
        Reason.NOT_APPROVED,
        Reason.DUPLICATE,
    }
)

# These concern the account or the server, so every other item of a batch would meet them too.
STOPS_A_BATCH = frozenset(
    {
        Reason.UNAUTHORIZED,
        Reason.FORBIDDEN,
        Reason.NO_WALLET,
        Reason.PLAN_LIMIT,
        Reason.DAILY_CAP,
        Reason.WRONG_ENDPOINT,
        Reason.UNREACHABLE,
        Reason.INSUFFICIENT_GAS,
        Reason.PAUSED,
    }
)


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
