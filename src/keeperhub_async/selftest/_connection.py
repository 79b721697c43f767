"""Sends the self-test's requests and records them, or answers them from a saved report.

Nothing here retries a send or interprets a reply: the checks must see what the server did.
"""

import json
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from typing import Any, Protocol

import attrs

from keeperhub_core._shared import hide_secrets, load_json
from keeperhub_core.machine import CallNode, CallService, NoReply, Reply

from .._client.endpoints import Endpoints
from .._transports import Transport

NODE = "node"
"""Stands in for the path of a request to the user's RPC node."""

_REQUEST_TIMEOUT = 60
# KeeperHub allows 60 requests a minute to the execution routes. Some are left for other programs.
_REQUESTS_PER_MINUTE = 50
_KEPT_HEADERS = ("date", "content-type", "cf-ray", "retry-after", "x-ratelimit-", "x-poll-")


@attrs.frozen(kw_only=True)
class Exchange:
    """One request, and its reply if there was one."""

    path: str
    request: Any = None
    """The JSON body of a POST. It is None for a GET."""
    idempotency_key: str | None = None
    check: str = ""
    """The name of the check that made the request."""
    status: int | None = None
    headers: dict[str, str] = attrs.field(factory=dict)
    body: Any = None
    """The reply's JSON, or None if it was not JSON."""
    failure: str | None = None
    """Why there was no reply."""
    sent: bool = True

    def field(self, *names: str) -> Any:
        """Return a nested field of the reply, or None if it is missing."""
        value = self.body
        for name in names:
            value = value.get(name) if isinstance(value, dict) else None
        return value

    def rows(self, *names: str) -> list[dict[str, Any]]:
        """Return the objects in a nested array of the reply."""
        return objects_in(self.field(*names))

    def __str__(self) -> str:
        if self.status is None:
            return f"no reply ({self.failure})"
        error = self.field("error")  # KeeperHub's text can quote the URL of its own node.
        return f"HTTP {self.status}" + (f" ({hide_secrets(str(error)[:200])!r})" if error else "")


def objects_in(array: object) -> list[dict[str, Any]]:
    return [item for item in array if isinstance(item, dict)] if isinstance(array, list) else []


class Connection(Protocol):
    def exchange(self, *requests: Exchange, cut: bool = False) -> list[Exchange]:
        """Send the requests at the same moment, and return them with their replies.

        With ``cut``, the connection is closed before the reply is read.
        """

    def ask_node(self, request: Exchange, summarise: Callable[[Any], Any]) -> Exchange:
        """Send a JSON-RPC request, and keep only what ``summarise`` makes of its result."""

    def sleep(self, seconds: float) -> None: ...


class LiveConnection:
    def __init__(self, endpoints: Endpoints, chain_id: int, cut_after: float) -> None:
        self.log: list[Exchange] = []
        self._endpoints, self._chain_id, self._cut_after = endpoints, chain_id, cut_after
        self._transport = Transport()
        self._recent: deque[float] = deque(maxlen=_REQUESTS_PER_MINUTE)
        self._ends_at = 0.0

    def set_deadline(self, seconds: float) -> None:
        """Refuse every request, and end every wait, once this many seconds have passed."""
        self._ends_at = time.monotonic() + seconds

    def exchange(self, *requests: Exchange, cut: bool = False) -> list[Exchange]:
        for request in requests:
            if request.path.startswith("/api/execute/"):
                self._keep_to_rate_limit()
        results = list(requests)

        def send(index: int) -> None:
            results[index] = self._send(requests[index], cut)

        # Daemon threads let Ctrl-C end the program while a send is still waiting.
        others = [
            threading.Thread(target=send, args=(index,), daemon=True)
            for index in range(1, len(requests))
        ]
        for thread in others:
            thread.start()
        send(0)
        for thread in others:
            thread.join()
        self.log += results
        return results

    def ask_node(self, request: Exchange, summarise: Callable[[Any], Any]) -> Exchange:
        answered = self._send(request, cut=False)
        # A node's error text can quote its URL, whose secret may be in any part, so it is dropped.
        body = None
        if answered.field("error"):
            code = answered.field("error", "code")
            body = {"error": f"error {code}" if type(code) is int else "an error"}
        elif answered.field("result") is not None:
            body = {"result": summarise(answered.field("result"))}
        answered = attrs.evolve(answered, body=body)
        self.log.append(answered)
        return answered

    def sleep(self, seconds: float) -> None:
        time.sleep(max(min(seconds, self._ends_at - time.monotonic()), 0))

    def close(self) -> None:
        self._transport.close()

    def _keep_to_rate_limit(self) -> None:
        if len(self._recent) == _REQUESTS_PER_MINUTE:
            self.sleep(self._recent[0] + 60 - time.monotonic())
        self._recent.append(time.monotonic())

    def _send(self, request: Exchange, cut: bool) -> Exchange:
        time_left = self._ends_at - time.monotonic()
        if time_left <= 0:
            return attrs.evolve(request, failure="the self-test ran out of time", sent=False)
        timeout = min(time_left, self._cut_after if cut else _REQUEST_TIMEOUT)
        http_request = self._endpoints.request(self._command(request, timeout))
        answer = self._endpoints.without_key(
            self._transport.exchange(http_request, timeout=timeout)
        )
        if isinstance(answer, NoReply):
            return attrs.evolve(request, failure=answer.cause, sent=answer.sent)
        if cut:
            return attrs.evolve(request, failure="the reply came before the cut, and was discarded")
        headers = {k: v for k, v in answer.headers.items() if k.startswith(_KEPT_HEADERS)}
        return attrs.evolve(request, status=answer.status, headers=headers, body=_parse(answer))

    def _command(self, request: Exchange, timeout: float) -> CallService | CallNode:
        body = b"" if request.request is None else json.dumps(request.request).encode()
        if request.path == NODE:
            return CallNode(chain_id=self._chain_id, body=body, timeout=timeout)
        key = request.idempotency_key
        return CallService(
            method="POST" if body else "GET",
            path=request.path,
            headers=(("Idempotency-Key", key),) if key else (),
            body=body,
            timeout=timeout,
        )


def _parse(reply: Reply) -> Any:
    try:
        return load_json(reply.body)
    except (ValueError, RecursionError):
        return None


class ReplayConnection:
    """Gives each check the replies that it got from each route, in the recorded order."""

    def __init__(self, recorded: Iterable[Exchange]) -> None:
        self._queues: defaultdict[tuple[str, str], deque[Exchange]] = defaultdict(deque)
        for exchange in recorded:
            self._queue(exchange).append(exchange)

    def exchange(self, *requests: Exchange, cut: bool = False) -> list[Exchange]:
        return [self._next(request) for request in requests]

    def ask_node(self, request: Exchange, summarise: Callable[[Any], Any]) -> Exchange:
        return self._next(request)

    def sleep(self, seconds: float) -> None:
        pass

    def _queue(self, exchange: Exchange) -> deque[Exchange]:
        return self._queues[exchange.check, exchange.path.partition("?")[0]]

    def _next(self, request: Exchange) -> Exchange:
        if queue := self._queue(request):
            return queue.popleft()
        return attrs.evolve(request, failure="the report has no such exchange", sent=False)
