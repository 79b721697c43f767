# Generated from Reason by: python -m tests.keeperhub_core.test_reason_names
from typing import Literal, TypeAlias

from .reasons import Reason

# fmt: off
ReasonName: TypeAlias = Literal[
    Reason.INVALID_INPUT, "invalid_input",
    Reason.UNSUPPORTED_CHAIN, "unsupported_chain",
    Reason.UNAUTHORIZED, "unauthorized",
    Reason.FORBIDDEN, "forbidden",
    Reason.NO_WALLET, "no_wallet",
    Reason.TRANSFER_CAP, "transfer_cap",
    Reason.PLAN_LIMIT, "plan_limit",
    Reason.WRONG_ENDPOINT, "wrong_endpoint",
    Reason.NOT_ALLOWED, "not_allowed",
    Reason.NOT_APPROVED, "not_approved",
    Reason.DUPLICATE, "duplicate",
    Reason.CANCELLED, "cancelled",
    Reason.EXPIRED, "expired",
    Reason.INSUFFICIENT_BALANCE, "insufficient_balance",
    Reason.WOULD_REVERT, "would_revert",
    Reason.REVERTED, "reverted",
    Reason.NOT_BROADCAST, "not_broadcast",
    Reason.NEVER_ARRIVED, "never_arrived",
    Reason.NOT_ON_CHAIN, "not_on_chain",
    Reason.KEY_HELD, "key_held",
    Reason.DAILY_CAP, "daily_cap",
    Reason.OVER_BUDGET, "over_budget",
    Reason.RATE_LIMITED, "rate_limited",
    Reason.UNREACHABLE, "unreachable",
    Reason.UNAVAILABLE, "unavailable",
    Reason.OUTAGE, "outage",
    Reason.DEADLINE, "deadline",
    Reason.CLIENT_BUSY, "client_busy",
    Reason.CLIENT_CLOSED, "client_closed",
    Reason.DECLARED_UNPAID, "declared_unpaid",
    Reason.APPROVAL_UNAVAILABLE, "approval_unavailable",
    Reason.AWAITING_APPROVAL, "awaiting_approval",
    Reason.NOT_SENT, "not_sent",
    Reason.PAUSED, "paused",
    Reason.QUEUED, "queued",
    Reason.NO_ANSWER, "no_answer",
    Reason.IN_PROGRESS, "in_progress",
    Reason.PENDING, "pending",
    Reason.UNPROVEN, "unproven",
    Reason.INSUFFICIENT_GAS, "insufficient_gas",
    Reason.NOT_FOUND, "not_found",
    Reason.KEY_CONFLICT, "key_conflict",
    Reason.KEY_EXPIRED, "key_expired",
    Reason.CRASH_SUSPECTED, "crash_suspected",
    Reason.RUNS_UNREADABLE, "runs_unreadable",
    Reason.WALLET_UNCONFIRMED, "wallet_unconfirmed",
    Reason.JOURNAL_UNAVAILABLE, "journal_unavailable",
    Reason.TASK_CONFLICT, "task_conflict",
    Reason.SOURCES_DISAGREE, "sources_disagree",
    Reason.NODE_UNAVAILABLE, "node_unavailable",
    Reason.ALREADY_PAID, "already_paid",
    Reason.UNRESOLVED, "unresolved",
]
# fmt: on

def as_reason(text: str) -> ReasonName: ...
def as_optional_reason(text: str | None) -> ReasonName | None: ...
