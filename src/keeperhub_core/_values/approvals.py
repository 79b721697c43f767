"""Requests for a person's approval, and the pause switch, as users see them."""

from datetime import datetime
from typing import Literal, TypeAlias

import attrs

from .budgets import BudgetStatus
from .errors import KeeperHubError
from .json_values import JsonValue
from .operations import AnyOperation, Spending

ApprovalState: TypeAlias = Literal["waiting", "approved", "rejected"]


@attrs.frozen(kw_only=True)
class GivenApproval:
    """One person's approval of a request."""

    by: str
    at: datetime
    note: str | None = None


@attrs.frozen(kw_only=True)
class ApprovalRequest(JsonValue):
    """An operation that was held for a person to approve, and what they decided."""

    task_id: str
    operation: AnyOperation
    fingerprint: str
    """Identifies this exact operation, task id included. ``approve`` must be given it."""
    state: ApprovalState
    reasons: tuple[str, ...]
    """Why it was held, in sentences."""
    requested_at: datetime
    expires_at: datetime | None
    """When the request, or else its approval, expires. A rejection never does."""
    paid_before: bool | None = None
    """Whether the recipient has been paid before. It is None if that was not looked up."""
    budgets: tuple[BudgetStatus, ...] = ()
    """What was left of the budgets that apply, when the request was made."""
    repeats_task_id: str | None = None
    """The task that this one looks like, and may repeat."""
    look_alike: str | None = None
    """That task's state and why it looks alike, in sentences. ``approval`` and ``approvals`` give
    these two fields and ``paid_before`` as they stand when the request is read."""
    decided_by: str | None = None
    note: str | None = None
    approvals: tuple[GivenApproval, ...] = ()
    """Each person's approval, oldest first. A rejection or a withdrawal cancels them all."""
    approvals_needed: int = 1
    """The request goes on waiting until this many different people have approved."""
    rejected_by: tuple[str, ...] = ()
    """Each person whose rejection stands."""
    excluded_approvers: tuple[str, ...] = ()
    """The people who may not approve it, because they asked for the payment."""
    spending: Spending | None = None
    """What the operation pays, or lets another account spend. It is None for a contract call that
    sends no native coin and spends no token that the limits can see."""

    def is_expired(self, now: datetime) -> bool:
        """Return whether the request or its approval has expired by ``now``."""
        return self.expires_at is not None and now >= self.expires_at

    def state_at(self, now: datetime) -> ApprovalState | Literal["expired"]:
        """Return ``state``, unless the request or its approval has expired by ``now``."""
        return "expired" if self.is_expired(now) else self.state


@attrs.frozen(kw_only=True)
class Pause(JsonValue):
    """Who stopped new sends, when and why."""

    since: datetime
    note: str | None = None
    by: str | None = None


class ApprovalRefused(KeeperHubError):
    """A decision on an approval was not recorded, as when the task had already been sent."""
