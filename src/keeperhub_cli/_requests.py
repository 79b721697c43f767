"""Presents requests for approval to the person who must judge them."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from decimal import MAX_PREC, Decimal, localcontext
from typing import Any

from keeperhub_core import ApprovalRequest, GivenApproval, Transfer
from keeperhub_core._shared import counted, format_amount

from ._outcomes import describe_spending, format_time, operation_fields, rough_duration, summarise
from ._terminal import Page

_PAID_BEFORE = {True: "Yes", False: "No, never on this chain", None: None}


def joint_fingerprint(requests: Sequence[ApprovalRequest]) -> str:
    """Return the fingerprint of exactly these requests. For one request, it is that request's."""
    fingerprints = sorted(request.fingerprint for request in requests)
    if len(fingerprints) == 1:
        return fingerprints[0]
    return hashlib.sha256(" ".join(fingerprints).encode()).hexdigest()[:32]


def current_state(request: ApprovalRequest) -> str:
    return request.state_at(datetime.now(UTC))


def requests_as_json(requests: Sequence[ApprovalRequest]) -> dict[str, Any]:
    return {
        "requests": [each.to_dict() | {"state": current_state(each)} for each in requests],
        "fingerprint": joint_fingerprint(requests) if requests else None,
    }


def headline(request: ApprovalRequest) -> str:
    """Describe the operation in words that hold no free text, so that no caller can forge them."""
    operation = request.operation
    if isinstance(operation, Transfer):
        return f"{summarise(operation)} to {operation.recipient}"
    if spending := request.spending:
        return f"a contract call that spends {describe_spending(spending)}"
    return f"a contract call to {operation.contract}"


def show_requests(page: Page, requests: Sequence[ApprovalRequest]) -> None:
    """Print each request in full. Several are followed by their totals."""
    for number, request in enumerate(requests, 1):
        place = f" {number:,} of {len(requests):,}" if len(requests) > 1 else ""
        page.line(f"Request{place}: {current_state(request)}", "strong")
        page.fields(_fields(request))
        if request.look_alike:
            page.prose(request.look_alike, "warning", label="  Warning: ")
        page.line()
    if len(requests) > 1:
        _show_totals(page, requests)


def _fields(request: ApprovalRequest) -> dict[str, object]:
    age = max((datetime.now(UTC) - request.requested_at).total_seconds(), 0)
    expiry = "Expired" if current_state(request) == "expired" else "Expires"
    return {
        "Task": request.task_id,
        **operation_fields(request.operation, request.spending),
        "Paid before": _PAID_BEFORE[request.paid_before],
        "Why held": " ".join(request.reasons) or None,
        "Asked": f"{rough_duration(age)} ago",
        "Budget then": "; ".join(map(str, request.budgets)) or None,
        "Approved by": "; ".join(map(_describe_approval, request.approvals)) or None,
        "Approvals": count_approvals(request) if request.approvals_needed > 1 else None,
        "Asked by": ", ".join(request.excluded_approvers) or None,
        "Rejected by": request.decided_by if request.state == "rejected" else None,
        "Note": request.note,
        expiry: request.expires_at and format_time(request.expires_at),
        "Fingerprint": request.fingerprint,
    }


def count_approvals(request: ApprovalRequest) -> str:
    return f"{len(request.approvals)} of the {request.approvals_needed} that it needs"


def _describe_approval(approval: GivenApproval) -> str:
    return f"{approval.by}, {format_time(approval.at)}"


def _show_totals(page: Page, requests: Sequence[ApprovalRequest]) -> None:
    totals: dict[str, Decimal] = defaultdict(Decimal)
    with localcontext(prec=MAX_PREC):
        for request in requests:
            if spending := request.spending:
                totals[f"{spending.asset} on {request.operation.chain.name}"] += spending.amount
    page.line(f"{counted(len(requests), 'request')} in all", "strong")
    for asset, amount in totals.items():
        page.prose(f"{format_amount(amount)} {asset}", label="  ")
    if calls := sum(not isinstance(each.operation, Transfer) for each in requests):
        page.line(f"  {counted(calls, 'contract call')}")
    if new := sum(each.paid_before is False for each in requests):
        page.line(f"  {new:,} to a recipient that was never paid")
    if repeats := sum(bool(each.repeats_task_id) for each in requests):
        page.line(f"  {counted(repeats, 'possible repeat')} of another task's payment", "warning")
    if rejected := sum(each.state == "rejected" for each in requests):
        page.line(f"  {rejected:,} that a person rejected", "warning")
    page.line(f"  Joint fingerprint: {joint_fingerprint(requests)}")
    page.line()
