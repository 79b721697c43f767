"""Holds one request through httpx to our contract, whatever the client was set up to do."""

import contextlib
import contextvars
import copy
import logging
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import httpx

from keeperhub_core.machine import NoReply, Reply

from ._exchange import Exchange, ExchangeError, check_size, make_reply
from ._failures import no_reply
from ._limits import TIMED_OUT, Limits
from ._proxies import is_plain_loopback

C = TypeVar("C", httpx.Client, httpx.AsyncClient)

# A client's defaults are meant for its owner's other services, or would break our framing.
_NOT_INHERITED = ("authorization", "cookie", "content-length", "transfer-encoding")

_ours = contextvars.ContextVar("keeperhub_request", default=False)

# These log URLs, hosts or headers, and a node's URL is often its password.
for _name in (
    "httpx",
    *(f"httpcore.{part}" for part in ("connection", "http11", "http2", "proxy", "socks")),
    "hpack.hpack",
    "hpack.table",
):
    logging.getLogger(_name).addFilter(lambda _: not _ours.get())


class Watch:
    """Lets a request be written once and in time, and records how far it got."""

    def __init__(self, exchange: Exchange, limits: Limits) -> None:
        self._exchange, self._limits = exchange, limits
        # Makes "ended" and "written" exclude each other, between the caller and the thread.
        self._lock = threading.Lock()
        self._ended = False
        self._hooks_run = True  # whether the client's send() is the one that calls our hooks
        self._stock = False  # whether its transport is httpx's own, which traces every write
        self._handed_over = self._traced = self._written = False
        self._body = bytearray()
        self._error: BaseException = ExchangeError(TIMED_OUT)
        self.reply: Reply | None = None

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Silence httpx's logs, and keep what is raised: hooks and transports raise anything."""
        token = _ours.set(True)
        try:
            yield
        except Exception as error:
            self._error = error
        finally:
            _ours.reset(token)

    def prepare(
        self, client: C, before: Callable[..., Any], after: Callable[..., Any]
    ) -> tuple[C, httpx.Request]:
        """The request, and a view of ``client`` with our hooks nearest to the wire."""
        exchange, origin = self._exchange, self._exchange.origin
        headers = httpx.Headers(client.headers)
        for name in _NOT_INHERITED:
            headers.pop(name, None)
        headers.update(exchange.headers)
        request = httpx.Request(
            exchange.method,
            f"{origin.scheme}://{origin.authority}{exchange.target}",
            headers=headers,
            content=exchange.body,
            extensions={"timeout": httpx.Timeout(self._limits.left()).as_dict()},
        )

        view = copy.copy(client)  # shares the connections, and leaves the owner's settings alone
        view.cookies = httpx.Cookies()
        view.event_hooks = {
            "request": [*client.event_hooks["request"], before],
            "response": [after, *client.event_hooks["response"]],
        }
        # httpx has no public way to skip a proxy, or to ask which transport a URL gets.
        if client.trust_env and is_plain_loopback(origin):
            view._mounts = {
                pattern: mounted
                for pattern, mounted in client._mounts.items()
                if "Proxy" not in type(getattr(mounted, "_pool", None)).__name__
            }
        transport = view._transport_for_url(request.url)
        self._stock = type(transport) in (httpx.HTTPTransport, httpx.AsyncHTTPTransport)
        with self._lock:
            self._check_write()
            sender = getattr(view.send, "__func__", None)
            self._hooks_run = sender in (httpx.Client.send, httpx.AsyncClient.send)
        return view, request

    def hand_over(self, request: httpx.Request, trace: Callable[..., Any]) -> None:
        """The last word before the transport, and the only one with a transport of the user's."""
        request.headers.update(
            [h for h in self._exchange.headers if h[0].lower() == "authorization"]
        )
        request.extensions["trace"] = trace
        with self._lock:
            self._check_write()
            self._handed_over = True

    def trace(self, event: str, info: dict[str, Any]) -> None:
        """Told of each step by httpcore. Raising here stops the step."""
        with self._lock:
            self._traced = True
            if event.endswith(".send_request_headers.started"):
                if info["request"].method != b"CONNECT":  # a tunnel holds none of our request
                    self._check_write()
                    self._written = True
            elif event.endswith(".send_request_body.started") and self._ended:
                raise ExchangeError(TIMED_OUT)

    def _check_write(self) -> None:
        if self._ended:
            raise ExchangeError(TIMED_OUT)
        if self._written:
            # The answer to a hidden retry would be taken for the answer to the first send.
            raise ExchangeError("the httpx client tried to repeat the request")
        self._limits.check_write()

    def receive(self, chunk: bytes) -> None:
        if self._ended:
            raise ExchangeError(TIMED_OUT)
        self._body += chunk
        check_size(self._body)

    def complete(self, response: httpx.Response) -> None:
        """Keep the reply before the user's hooks see it: one may raise for its status."""
        decoded = response.is_stream_consumed
        body = response.content if decoded else bytes(self._body)
        self.reply = make_reply(response.status_code, response.headers.raw, body, decoded=decoded)
        if not decoded:
            response.stream = httpx.ByteStream(body)

    def end(self) -> Reply | NoReply:
        """Forbid any later write, and say what happened."""
        with self._lock:
            self._ended = True
            seen_unwritten = self._stock and self._traced and not self._written
            unsent = self._hooks_run and (seen_unwritten or not self._handed_over)
        return self.reply or no_reply(self._error, sent=not unsent)
