"""The service's error replies and error texts, for real causes and injected faults alike."""

import math

from ._formats import to_ethers_text, to_text
from ._http import Response, html_page
from ._ledger import Asset

UNAUTHORIZED = Response(401, {"error": "Unauthorized"})
READ_ONLY = Response(
    403,
    {
        "error": "insufficient_scope",
        "message": "This key can read and simulate, but not send.",
        "required_scope": "mcp:write",
    },
)
BLOCKED = html_page(403, "Attention Required! | Cloudflare")
DAILY_CAP = Response(403, {"error": "Daily spending cap exceeded"})
BILLING_LIMIT = (
    "Daily pay-as-you-go spend limit reached. Raise your daily limit or wait until tomorrow."
)
TOKEN_OVERDRAFT = "Error(ERC20: transfer amount exceeds balance)"
WALLET_LOOKUP_FAILED = "Failed to get wallet address: the database did not answer"
NO_EXECUTION = Response(404, {"error": "Execution not found"})
NO_WALLET = Response(422, {"error": "No wallet is configured", "code": "WALLET_NOT_CONFIGURED"})
PLAN_LIMIT = Response(429, {"error": "Monthly execution limit exceeded"})
SERVER_ERROR = Response(500, b"")
BAD_GATEWAY = html_page(502, "502: Bad gateway")
SIMULATOR_DOWN = Response(
    503,
    {
        "success": False,
        "status": "simulated",
        "failureKind": "unavailable",
        "wouldRevert": False,
        "error": "Simulation is unavailable",
    },
)
GATEWAY_TIMEOUT = html_page(524, "524: A timeout occurred")
IN_PROGRESS = Response(
    409,
    {
        "error": "This Idempotency-Key is still being processed. Retry with the same key.",
        "code": "idempotency_in_progress",
        "retryable": True,
    },
)


def gas_shortfall(symbol: str, have: int, need: int, holder: str) -> str:
    return (
        f"Insufficient {symbol} balance. Have: {to_ethers_text(have, 18)}, "
        f"Need: {to_ethers_text(need, 18)}. Fund {holder} with at least "
        f"{to_ethers_text(need - have, 18)} {symbol} on this chain and retry."
    )


def token_shortfall(asset: Asset, have: int, need: int) -> str:
    return (
        f"Insufficient {asset.symbol} balance. Have: {to_ethers_text(have, asset.decimals)}, "
        f"Need: {to_text(need, asset.decimals)}"
    )


def conflict(execution_id: str | None) -> Response:
    # The live service gives the same advice. A client that follows it pays twice.
    body = {
        "error": "This Idempotency-Key belongs to another payload. Use a new key.",
        "code": "idempotency_conflict",
        "originalExecutionId": execution_id,
        "retryable": False,
    }
    return Response(409, body)


def invalid(field: str, details: str, error: str = "Invalid field") -> Response:
    return Response(400, {"error": error, "field": field, "details": details})


def missing(field: str) -> Response:
    return invalid(field, f"{field} is required", "Missing required field")


def no_route(method: str, path: str) -> Response:
    detail = f"Route {method} {path} not found"
    return Response(404, {"error": "not_found", "detail": detail, "request_id": "sandbox"})


def rate_headers(limit: int, remaining: int, reset: float) -> dict[str, str]:
    return {
        "x-ratelimit-limit": str(limit),
        "x-ratelimit-remaining": str(remaining),
        "x-ratelimit-reset": str(math.ceil(reset)),
    }


def rate_limited(limit: int, reset: float, retry_after: float) -> Response:
    headers = {**rate_headers(limit, 0, reset), "retry-after": f"{retry_after:g}"}
    return Response(429, {"error": "Rate limit exceeded"}, headers)


def too_many_executions(limit: int, now: float, retry_after: float) -> Response:
    headers = {**rate_headers(limit, 0, now + retry_after), "retry-after": f"{retry_after:g}"}
    return Response(429, {"error": "Too many concurrent executions"}, headers)
