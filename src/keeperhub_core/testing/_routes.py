"""Which route a request takes, and the order in which the service checks it."""

import json
import math
import re
from typing import Any
from urllib.parse import parse_qsl

from . import _lookups as lookups
from . import _refusals as refusals
from ._dry_run import check_schema, simulate
from ._faults import Fault, Kind
from ._http import Answer, Exchange, Request
from ._sends import Sends
from ._state import MAX_OPEN_EXECUTIONS, ApiKey, World

_WINDOW = 60
_STATUS_PATH = re.compile(r"/api/execute/([^/]+)/status")
_KINDS: dict[str, Kind] = {"/api/analytics/runs": "runs", "/api/user": "user"}
_PUBLIC = {"GET /api/chains": lookups.chains, "GET /api/supported-tokens": lookups.supported_tokens}
_ACCOUNT = {
    "GET /api/analytics/spend-cap": lookups.spend_cap,
    "GET /api/user/wallet/balances": lookups.balances,
    "GET /api/user/safe": lookups.safes,
    "GET /api/keys": lookups.keys,
}
_REFUSALS: dict[Fault | None, Answer] = {
    Fault.SERVER_ERROR: refusals.SERVER_ERROR,
    Fault.BLOCKED: refusals.BLOCKED,
    Fault.UNAUTHORIZED: refusals.UNAUTHORIZED,
    Fault.PLAN_LIMIT: refusals.PLAN_LIMIT,
    Fault.DAILY_CAP: refusals.DAILY_CAP,
    Fault.NO_WALLET: refusals.NO_WALLET,
    Fault.SIMULATOR_DOWN: refusals.SIMULATOR_DOWN,
    Fault.NOT_FOUND: refusals.NO_EXECUTION,
}
# On a send, these three are played out by a twin.
_CLASHES: dict[Fault | None, Answer] = {
    Fault.IN_PROGRESS: refusals.IN_PROGRESS,
    Fault.CONFLICT: refusals.conflict(None),
    Fault.CONFLICT_WITH_ID: refusals.conflict(None),
}


def classify(method: str, target: str, body: bytes) -> tuple[Kind, dict[str, Any] | None]:
    """The request's kind, and a transfer's body if it is a JSON object."""
    path = target.partition("?")[0]
    if method == "POST" and path == "/api/execute/transfer":
        try:
            fields = json.loads(body)
        except (ValueError, RecursionError):
            fields = None
        if not isinstance(fields, dict):
            return "send", None
        return "simulate" if fields.get("simulate") is True else "send", fields
    if method != "GET":
        return "other", None
    return "status" if _STATUS_PATH.fullmatch(path) else _KINDS.get(path, "other"), None


class Routes:
    def __init__(self, world: World, retry_after: float) -> None:
        self.keys: dict[str, ApiKey] = {}
        self.sends = Sends(world)
        self._world = world
        self._retry_after = retry_after

    def handle(self, exchange: Exchange, fields: dict[str, Any] | None) -> None:
        fault = exchange.request.fault
        if fault is Fault.REQUEST_LOST:
            exchange.lose()
            return
        if fault is Fault.GATEWAY_TIMEOUT:
            exchange.answer(refusals.GATEWAY_TIMEOUT)
        if answer := self._injected(exchange.request) or self._route(exchange, fields):
            exchange.answer(answer)

    def _injected(self, request: Request) -> Answer | None:
        now, wait = self._world.clock.now, self._retry_after
        if request.fault is Fault.RATE_LIMITED:
            return refusals.rate_limited(self._world.rate_limit or 60, now + wait, wait)
        if request.fault is Fault.TOO_MANY_EXECUTIONS:
            return refusals.too_many_executions(MAX_OPEN_EXECUTIONS, now, wait)
        if request.kind != "send" and request.fault in _CLASHES:
            return _CLASHES[request.fault]
        return _REFUSALS.get(request.fault)

    def _route(self, exchange: Exchange, fields: dict[str, Any] | None) -> Answer | None:
        request, world = exchange.request, self._world
        scheme, _, secret = request.headers.get("authorization", "").partition(" ")
        key = self.keys.get(secret) if scheme == "Bearer" else None
        path, _, query_text = request.target.partition("?")
        query = dict(parse_qsl(query_text))
        route = f"{request.method} {path}"
        if route in _PUBLIC:
            return _PUBLIC[route](world)
        if request.kind == "other" and route not in _ACCOUNT:
            return refusals.no_route(request.method, path)
        if key is None:
            return refusals.UNAUTHORIZED
        match request.kind:
            case "simulate" | "send":
                return self._transfer(exchange, key, fields)
            case "status":
                return self._status(exchange, key, path)
            case "runs":
                miscounted = request.fault is Fault.RUNS_MISCOUNTED
                return lookups.runs(world, key.organisation, query, miscounted)
            case "user":
                return lookups.user(key)
            case "other":
                return _ACCOUNT[route](world, key.organisation, query)

    def _transfer(
        self, exchange: Exchange, key: ApiKey, fields: dict[str, Any] | None
    ) -> Answer | None:
        if fields is None:
            return Answer(400, {"error": "Invalid JSON body"})
        if not isinstance(fields.get("simulate", False), bool):
            return Answer(400, {"error": "simulate must be a boolean", "field": "simulate"})
        dry = exchange.request.kind == "simulate"
        if key.read_only and not dry:
            return refusals.READ_ONLY
        if refusal := self._count(exchange, key) or check_schema(fields):
            return refusal
        if dry:
            return simulate(self._world, key.organisation.wallet, fields)
        answer = self.sends.admit(exchange, key.organisation, fields)
        return answer and _with_rate(exchange, answer)

    def _status(self, exchange: Exchange, key: ApiKey, path: str) -> Answer:
        if refusal := self._count(exchange, key):
            return refusal
        row = key.organisation.executions.get(path.split("/")[3])
        answer = lookups.status(self._world, row) if row else refusals.NO_EXECUTION
        return _with_rate(exchange, answer)

    def _count(self, exchange: Exchange, key: ApiKey) -> Answer | None:
        """Count the request against the key's rate limit, or refuse it without counting."""
        limit, now, recent = self._world.rate_limit, self._world.clock.now, key.recent
        if limit is None:
            return None
        while recent and recent[0] + _WINDOW <= now:
            recent.popleft()
        reset = (recent[0] if recent else now) + _WINDOW
        if len(recent) >= limit:
            return refusals.rate_limited(limit, reset, math.ceil(reset - now))
        recent.append(now)
        exchange.rate_headers = refusals.rate_headers(limit, limit - len(recent), reset)
        return None


def _with_rate(exchange: Exchange, answer: Answer) -> Answer:
    return answer._replace(headers={**exchange.rate_headers, **answer.headers})
