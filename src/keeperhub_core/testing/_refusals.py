"""The service's ways of saying no, whether it has cause or a fault was injected."""

import math

from ._formats import to_ethers_text, to_text
from ._http import Answer, page
from ._ledger import Asset

UNAUTHORIZED = Answer(401, {"error": "Unauthorized"})
READ_ONLY = Answer(
    403,
    {
        "error": "insufficient_scope",
        "message": "This key can read and simulate, but not send.",
        "required_scope": "mcp:write",
    },
)
BLOCKED = page(403, "Attention Required! | Cloudflare")
DAILY_CAP = Answer(403, {"error": "Daily spending cap exceeded"})
BILLING_TEXT = (
    "Daily pay-as-you-go spend limit reached. Raise your daily limit or wait until tomorrow."
)
NO_EXECUTION = Answer(404, {"error": "Execution not found"})
NO_WALLET = Answer(422, {"error": "No wallet is configured", "code": "WALLET_NOT_CONFIGURED"})
PLAN_LIMIT = Answer(429, {"error": "Monthly execution limit exceeded"})
SERVER_ERROR = Answer(500, b"")
BAD_GATEWAY = page(502, "502: Bad gateway")
SIMULATOR_DOWN = Answer(
    503,
    {
        "success": False,
        "status": "simulated",
        "failureKind": "unavailable",
        "wouldRevert": False,
        "error": "Simulation is unavailable",
    },
)
GATEWAY_TIMEOUT = page(524, "524: A timeout occurred")
IN_PROGRESS = Answer(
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


def conflict(execution_id: str | None) -> Answer:
    # The live service gives the same bad advice, which pays twice.
    body = {
        "error": "This Idempotency-Key belongs to another payload. Use a new key.",
        "code": "idempotency_conflict",
        "originalExecutionId": execution_id,
        "retryable": False,
    }
    return Answer(409, body)


def invalid(field: str, details: str, error: str = "Invalid field") -> Answer:
    return Answer(400, {"error": error, "field": field, "details": details})


def no_route(method: str, path: str) -> Answer:
    detail = f"Route {method} {path} not found"
    return Answer(404, {"error": "not_found", "detail": detail, "request_id": "sandbox"})


def rate_headers(limit: int, remaining: int, reset: float) -> dict[str, str]:
    return {
        "x-ratelimit-limit": str(limit),
        "x-ratelimit-remaining": str(remaining),
        "x-ratelimit-reset": str(math.ceil(reset)),
    }


def rate_limited(limit: int, reset: float, retry_after: float) -> Answer:
    headers = {**rate_headers(limit, 0, reset), "retry-after": f"{retry_after:g}"}
    return Answer(429, {"error": "Rate limit exceeded"}, headers)


def too_many_executions(limit: int, now: float, retry_after: float) -> Answer:
    headers = {**rate_headers(limit, 0, now + retry_after), "retry-after": f"{retry_after:g}"}
    return Answer(429, {"error": "Too many concurrent executions"}, headers)
