"""Enforces the transport's guarantees on one httpx request, however the client is configured."""

import contextlib
import contextvars
import copy
import logging
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import httpx

from keeperhub_core.machine import NoReply, Reply

from ._environment import is_plain_loopback
from ._exchange import (
    TIMED_OUT,
    Deadline,
    Exchange,
    ExchangeError,
    check_size,
    make_reply,
    no_reply,
)

C = TypeVar("C", httpx.Client, httpx.AsyncClient)

# These default headers are meant for the user's other services, or would corrupt our request.
_NOT_INHERITED = ("authorization", "cookie", "content-length", "transfer-encoding")

_is_our_request = contextvars.ContextVar("keeperhub_request", default=False)

# These loggers record URLs, hosts or headers, and a node's URL often contains its password.
for _name in (
    "httpx",
    *(f"httpcore.{part}" for part in ("connection", "http11", "http2", "proxy", "socks")),
    "hpack.hpack",
    "hpack.table",
):
    logging.getLogger(_name).addFilter(lambda _: not _is_our_request.get())


class RequestGuard:
    """Lets a request be written once and in time, and records how far it got."""

    def __init__(self, exchange: Exchange, deadline: Deadline) -> None:
        self._exchange, self._deadline = exchange, deadline
        # The lock ensures that httpx's thread cannot start writing once the caller has given up.
        self._lock = threading.Lock()
        self._ended = False
        self._hooks_run = True  # False if a subclass overrides send(), and so may skip our hooks.
        self._is_standard_transport = False
        self._reached_transport = self._traced = self._written = False
        self._body = bytearray()
        self._error: BaseException = ExchangeError(TIMED_OUT)
        self.reply: Reply | None = None

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Silence httpx's logs, and catch any error, since a user's hook may raise anything."""
        token = _is_our_request.set(True)
        try:
            yield
        except Exception as error:
            self._error = error
        finally:
            _is_our_request.reset(token)

    def prepare(
        self, client: C, before: Callable[..., Any], after: Callable[..., Any]
    ) -> tuple[C, httpx.Request]:
        """Return a copy of ``client`` with our hooks next to the transport, and the request."""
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
            extensions={"timeout": httpx.Timeout(self._deadline.time_left()).as_dict()},
        )

        copied = copy.copy(client)  # This shares the connections but not the settings.
        copied.cookies = httpx.Cookies()
        copied.event_hooks = {
            "request": [*client.event_hooks["request"], before],
            "response": [after, *client.event_hooks["response"]],
        }
        if client.trust_env and is_plain_loopback(origin):
            remove_proxies(copied)
        self._is_standard_transport = uses_standard_transport(copied, request.url)
        with self._lock:
            self._check_write()
            sender = getattr(copied.send, "__func__", None)
            self._hooks_run = sender in (httpx.Client.send, httpx.AsyncClient.send)
        return copied, request

    def before_transport(self, request: httpx.Request, trace: Callable[..., Any]) -> None:
        """Run after the user's request hooks. With a custom transport, this is our last check."""
        request.headers.update(
            [h for h in self._exchange.headers if h[0].lower() == "authorization"]
        )
        request.extensions["trace"] = trace
        with self._lock:
            self._check_write()
            self._reached_transport = True

    def trace(self, event: str, info: dict[str, Any]) -> None:
        """httpcore calls this before and after each step. An error raised here stops the step."""
        with self._lock:
            self._traced = True
            if event.endswith(".send_request_headers.started"):
                if info["request"].method != b"CONNECT":  # Opening a tunnel sends none of it.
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
        self._deadline.check_write()

    def receive(self, chunk: bytes) -> None:
        if self._ended:
            raise ExchangeError(TIMED_OUT)
        self._body += chunk
        check_size(self._body)

    def complete(self, response: httpx.Response) -> None:
        """Save the reply before the user's hooks run, since one may call raise_for_status."""
        decoded = response.is_stream_consumed
        body = response.content if decoded else bytes(self._body)
        self.reply = make_reply(response.status_code, response.headers.raw, body, decoded=decoded)
        if not decoded:
            response.stream = httpx.ByteStream(body)

    def end(self) -> Reply | NoReply:
        """Forbid any later write, and return the result."""
        with self._lock:
            self._ended = True
            seen_unwritten = self._is_standard_transport and self._traced and not self._written
            unsent = self._hooks_run and (seen_unwritten or not self._reached_transport)
        return self.reply or no_reply(self._error, sent=not unsent)


# These two use httpx's private attributes, because it has no public way to do either thing.


def remove_proxies(client: httpx.Client | httpx.AsyncClient) -> None:
    """Make ``client``, which must be our own copy, connect directly instead of through a proxy."""
    client._mounts = {  # type: ignore[assignment]
        pattern: transport
        for pattern, transport in client._mounts.items()
        if "Proxy" not in type(getattr(transport, "_pool", None)).__name__
    }


def uses_standard_transport(client: httpx.Client | httpx.AsyncClient, url: httpx.URL) -> bool:
    """Tell whether httpx's own transport, which reports every write, would handle ``url``."""
    return type(client._transport_for_url(url)) in (httpx.HTTPTransport, httpx.AsyncHTTPTransport)
