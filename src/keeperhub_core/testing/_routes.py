"""Routes each request, and applies the service's checks in the order that the live one does."""

import json
import math
import re
from typing import Any
from urllib.parse import parse_qsl

from . import _account as account
from . import _executions as executions
from . import _refusals as refusals
from ._calls import CallOperation
from ._chains import NETWORKS
from ._faults import Fault, RequestKind
from ._handler import Handler
from ._http import Exchange, Request, Response
from ._operations import Operation
from ._state import DAY, MAX_OPEN_EXECUTIONS, ApiKey, IdempotencyRecord, Organisation, World
from ._transfers import TransferOperation

_RATE_WINDOW = 60
_STATUS_PATH = re.compile(r"/api/execute/([^/]+)/status")
_NODE_PATH = re.compile(r"/node/([0-9]{1,12})")
_KINDS: dict[str, RequestKind] = {"/api/analytics/runs": "runs", "/api/user": "user"}
_OPERATIONS: dict[str, type[Operation]] = {
    "/api/execute/transfer": TransferOperation,
    "/api/execute/contract-call": CallOperation,
}
_PUBLIC_ROUTES = {
    "GET /api/chains": account.chains,
    "GET /api/supported-tokens": account.supported_tokens,
}
_ACCOUNT_ROUTES = {
    "GET /api/analytics/spend-cap": account.spend_cap,
    "GET /api/user/wallet/balances": account.balances,
    "GET /api/user/safe": account.safes,
    "GET /api/keys": account.keys,
}
_REFUSALS: dict[Fault | None, Response] = {
    Fault.SERVER_ERROR: refusals.SERVER_ERROR,
    Fault.BLOCKED: refusals.BLOCKED,
    Fault.UNAUTHORIZED: refusals.UNAUTHORIZED,
    Fault.PLAN_LIMIT: refusals.PLAN_LIMIT,
    Fault.DAILY_CAP: refusals.DAILY_CAP,
    Fault.NO_WALLET: refusals.NO_WALLET,
    Fault.SIMULATOR_DOWN: refusals.SIMULATOR_DOWN,
    Fault.NOT_FOUND: refusals.NO_EXECUTION,
}
# On a send, these faults start another client's execution as well, which admit_send handles.
_KEY_CLASHES: dict[Fault | None, Response] = {
    Fault.IN_PROGRESS: refusals.IN_PROGRESS,
    Fault.CONFLICT: refusals.conflict(None),
    Fault.CONFLICT_WITH_ID: refusals.conflict(None),
}


def classify(method: str, target: str, body: bytes) -> tuple[RequestKind, dict[str, Any] | None]:
    """Return a request's kind and, for an execution route, its body if that is a JSON object."""
    path = target.partition("?")[0]
    if method == "POST" and path in _OPERATIONS:
        try:
            fields = json.loads(body)
        except (ValueError, RecursionError):
            fields = None
        if not isinstance(fields, dict):
            return "send", None
        if fields.get("simulate") is True:
            return "simulate", fields
        amount = fields.get(_OPERATIONS[path].value_field)
        return "key" if isinstance(amount, str) and amount.isalpha() else "send", fields
    if method == "POST" and (node := _NODE_PATH.fullmatch(path)) and int(node[1]) in NETWORKS:
        return "node", None
    if method != "GET":
        return "other", None
    return "status" if _STATUS_PATH.fullmatch(path) else _KINDS.get(path, "other"), None


def handle(world: World, exchange: Exchange, fields: dict[str, Any] | None) -> None:
    fault = exchange.request.fault
    if fault is Fault.REQUEST_LOST:
        exchange.drop()
        return
    if fault is Fault.GATEWAY_TIMEOUT:
        exchange.reply(refusals.GATEWAY_TIMEOUT)
    if response := _injected_refusal(world, exchange.request) or _route(world, exchange, fields):
        exchange.reply(response)


def _injected_refusal(world: World, request: Request) -> Response | None:
    now, wait = world.clock.now, world.retry_after
    if request.fault is Fault.RATE_LIMITED:
        return refusals.rate_limited(world.rate_limit or 60, now + wait, wait)
    if request.fault is Fault.TOO_MANY_EXECUTIONS:
        return refusals.too_many_executions(MAX_OPEN_EXECUTIONS, now, wait)
    if request.kind != "send" and request.fault in _KEY_CLASHES:
        return _KEY_CLASHES[request.fault]
    return _REFUSALS.get(request.fault)


def _route(world: World, exchange: Exchange, fields: dict[str, Any] | None) -> Response | None:
    request = exchange.request
    scheme, _, secret = request.headers.get("authorization", "").partition(" ")
    key = world.keys.get(secret) if scheme == "Bearer" else None
    path, _, query_text = request.target.partition("?")
    route, query = f"{request.method} {path}", dict(parse_qsl(query_text))
    if route in _PUBLIC_ROUTES:
        return _PUBLIC_ROUTES[route](world)
    if request.kind == "node":
        return world.node.answer(int(path.rpartition("/")[2]), request.body)
    if request.kind == "other" and route not in _ACCOUNT_ROUTES:
        return refusals.no_route(request.method, path)
    if key is None:
        return refusals.UNAUTHORIZED
    match request.kind:
        case "simulate" | "send" | "key":
            if fields is None:
                return Response(400, {"error": "Invalid JSON body"})
            return _execute(world, exchange, key, _OPERATIONS[path](world, fields))
        case "status":
            return _check_rate(world, exchange, key) or exchange.with_rate_headers(
                executions.status(world, key.organisation, path.split("/")[3])
            )
        case "runs":
            miscounted = request.fault is Fault.RUNS_MISCOUNTED
            return executions.runs(world, key.organisation, query, miscounted)
        case "user":
            return account.user(key)
        case "other":
            return _ACCOUNT_ROUTES[route](world, key.organisation, query)


def _execute(
    world: World, exchange: Exchange, key: ApiKey, operation: Operation
) -> Response | None:
    dry_run = "simulate" not in world.ignores and operation.body.get("simulate", False)
    if not isinstance(dry_run, bool):
        return Response(400, {"error": "simulate must be a boolean", "field": "simulate"})
    if key.read_only and not dry_run:
        return refusals.READ_ONLY
    if refusal := _check_rate(world, exchange, key) or operation.check_schema():
        return refusal
    if not dry_run:
        response = operation.read() or admit_send(world, key.organisation, exchange, operation)
        return response and exchange.with_rate_headers(response)
    response = operation.read() or operation.dry_run(key.organisation.wallet)
    # The live service leaves the rate headers out of a transfer's dry run alone.
    return response if operation.kind == "transfer" else exchange.with_rate_headers(response)


def _check_rate(world: World, exchange: Exchange, key: ApiKey) -> Response | None:
    """Count the request against the key's rate limit, or refuse it without counting it."""
    limit, now, recent = world.rate_limit, world.clock.now, key.recent_requests
    if limit is None:
        return None
    while recent and recent[0] + _RATE_WINDOW <= now:
        recent.popleft()
    reset = (recent[0] if recent else now) + _RATE_WINDOW
    if len(recent) >= limit:
        return refusals.rate_limited(limit, reset, math.ceil(reset - now))
    recent.append(now)
    exchange.rate_headers = refusals.rate_headers(limit, limit - len(recent), reset)
    return None


_CONFLICTS = (Fault.CONFLICT, Fault.CONFLICT_WITH_ID)
_IMMEDIATE_409S: dict[Fault | None, Response] = {
    Fault.IN_PROGRESS: refusals.IN_PROGRESS,
    Fault.CONFLICT: refusals.conflict(None),
}


def admit_send(
    world: World, org: Organisation, exchange: Exchange, operation: Operation
) -> Response | None:
    """Return the reply to a send, or None if a handler has started and will reply."""
    now, fault = world.clock.now, exchange.request.fault
    if org.live_handlers >= MAX_OPEN_EXECUTIONS:
        return refusals.too_many_executions(MAX_OPEN_EXECUTIONS, now, 30)
    key = None if "keys" in world.ignores else exchange.request.idempotency_key
    fingerprint = json.dumps(operation.body, sort_keys=True)
    held = org.idempotency.get((operation.kind, key))
    if held and held.expires_at > now:
        return _IMMEDIATE_409S.get(fault) or _replay(held, fingerprint, fault)

    wei, field = operation.wei, operation.value_field
    if wei is None:
        return Response(400, {"error": f"Invalid {field}", "field": field})
    day = int(now // DAY)
    spent = org.wei_by_day.get(day, 0) + wei
    if wei and world.daily_cap is not None and spent > world.daily_cap:
        return refusals.DAILY_CAP
    org.wei_by_day[day] = spent

    # Under an injected 409, this execution stands for another client's, which got there first.
    record = IdempotencyRecord("another spelling" if fault in _CONFLICTS else fingerprint)
    if key:
        org.idempotency[operation.kind, key] = record
    Handler(world, org, exchange, operation, record).start()
    return _IMMEDIATE_409S.get(fault)


def _replay(record: IdempotencyRecord, fingerprint: str, fault: Fault | None) -> Response:
    if record.fingerprint != fingerprint or fault is Fault.CONFLICT_WITH_ID:
        return refusals.conflict(record.completed_id)
    if record.reply is None:
        return refusals.IN_PROGRESS
    return Response(202, {**record.reply, "idempotentReplay": True})
