"""Reading a request that failed: no reply, an error status, or a body that makes no sense."""

from typing import Any

import attrs

from .._values.reasons import Problem, Reason
from .decoding import as_detail, decode, request_id, retry_after
from .replies import NoReply, Reply

# A proxy answers these when it gives up on a request, which the server may still be working on.
_CUT_SHORT = (408, 499)


@attrs.frozen
class RequestError:
    problem: Problem
    unsent: bool = False
    """This request certainly started nothing. That says nothing about any other request."""
    retryable: bool = False
    """The same request may work after a wait."""
    retry_after: float | None = None


@attrs.frozen
class _Error:
    error: Any = None
    code: Any = None
    field: Any = None
    message: Any = None
    details: Any = None
    detail: Any = None


def is_rate_limit(reply: Reply) -> bool:
    """Tell the rate limit from the 429 for too many open executions, which has the same headers."""
    return reply.status == 429 and b"Rate limit" in reply.body


def is_transfer_cap(detail: str | None) -> bool:
    return "per-transaction limit" in (detail or "")


def read_request_error(answer: Reply | NoReply) -> RequestError:
    if isinstance(answer, NoReply):
        if answer.sent:
            problem = Problem(Reason.NO_ANSWER, f"KeeperHub's answer was lost ({answer.cause}).")
        else:
            problem = Problem(Reason.UNREACHABLE, f"KeeperHub cannot be reached ({answer.cause}).")
        return RequestError(problem, unsent=not answer.sent, retryable=not answer.permanent)

    body = decode(answer, _Error) or _Error()
    detail = as_detail(body.error, body.field, body.message, body.details, body.detail)
    wait = retry_after(answer)
    refused = 400 <= answer.status < 500 and answer.status not in (409, *_CUT_SHORT)
    reason, message = _explain(answer.status, refused, detail or "", wait)
    return RequestError(
        Problem(reason, message, detail, request_id(answer), "keeperhub" if refused else None),
        unsent=refused,
        retryable=reason in (Reason.RATE_LIMITED, Reason.UNAVAILABLE),
        retry_after=wait,
    )


def _explain(status: int, refused: bool, text: str, wait: float | None) -> tuple[Reason, str]:
    if 300 <= status < 400 or status in (404, 405):
        return Reason.WRONG_ENDPOINT, f"The service answered HTTP {status}; check the base URL."
    if not refused:
        return Reason.UNAVAILABLE, f"KeeperHub gave no usable answer (HTTP {status})."
    if status == 401:
        return Reason.UNAUTHORIZED, "KeeperHub refused the API key; check it (it starts with kh_)."
    if status == 403 and text.startswith("Daily spending cap"):
        return (
            Reason.DAILY_CAP,
            "The amount is more than is left of KeeperHub's daily spending cap. Raise the cap, or "
            "wait for it to reset at midnight UTC.",
        )
    if status == 403 and "insufficient_scope" in text:
        return Reason.FORBIDDEN, "The API key may not send; use one with write scope."
    if status in (402, 403):
        return Reason.FORBIDDEN, f"KeeperHub or its firewall forbade the request (HTTP {status})."
    if status == 422:
        return Reason.NO_WALLET, "The organisation has no wallet; create one in KeeperHub."
    if status == 429 and wait is None and ("Monthly" in text or "suspended" in text):
        return Reason.PLAN_LIMIT, "The KeeperHub plan allows no more executions; see its billing."
    if status == 429:
        return Reason.RATE_LIMITED, "KeeperHub is limiting requests."
    return Reason.INVALID_INPUT, f"KeeperHub refused the request as invalid (HTTP {status})."
