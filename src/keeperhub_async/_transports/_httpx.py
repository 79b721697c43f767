"""Makes an exchange through httpx, with the user's own client or with ours for a proxy.

``route`` is either the user's client or a proxy's URL. Our client for a proxy lasts for only one
exchange, because httpx's connections survive neither a fork nor the end of their event loop.
"""

import contextlib
import contextvars
import threading
from typing import Any, TypeVar

import anyio
import anyio.to_thread
import httpx

from keeperhub_core import ConfigurationError
from keeperhub_core.machine import NoReply, Reply

from ._environment import tls_context
from ._exchange import Deadline, Exchange, ExchangeError
from ._httpx_guard import RequestGuard

C = TypeVar("C", httpx.Client, httpx.AsyncClient)

# An auth flow would replace our key, and may send the request twice.
_SEND_OPTIONS: dict[str, Any] = {"stream": True, "auth": httpx.Auth(), "follow_redirects": False}


def check_client(client: object, *, is_async: bool) -> None:
    expected = httpx.AsyncClient if is_async else httpx.Client
    if client is not None and not isinstance(client, expected):
        given = f"{type(client).__module__}.{type(client).__qualname__}"
        raise ConfigurationError(
            f"http_client must be an httpx.{expected.__name__} here, not {given}"
        )


def send(route: httpx.Client | str, exchange: Exchange, deadline: Deadline) -> Reply | NoReply:
    """httpx limits each read but not the total, so it runs on a thread that can be abandoned."""
    guard = RequestGuard(exchange, deadline)

    def read_body(response: httpx.Response) -> None:
        if not response.is_stream_consumed:
            assert isinstance(response.stream, httpx.SyncByteStream)
            with contextlib.closing(response.stream) as stream:
                for chunk in stream:
                    guard.receive(chunk)
        guard.complete(response)

    def work() -> None:
        with guard.running(), contextlib.ExitStack() as stack:
            client = route
            if isinstance(client, str):
                client = stack.enter_context(_proxy_client(httpx.Client, client))
            copied, request = guard.prepare(
                client, lambda r: guard.before_transport(r, guard.trace), read_body
            )
            with contextlib.closing(copied.send(request, **_SEND_OPTIONS)) as response:
                if guard.reply is None:
                    read_body(response)

    context = contextvars.copy_context()
    thread = threading.Thread(target=context.run, args=[work], name="keeperhub-httpx", daemon=True)
    try:
        with contextlib.suppress(ExchangeError, RuntimeError):  # No time or no thread is left.
            thread.start()
            thread.join(deadline.time_left())
    finally:
        result = guard.end()
    return result


async def send_async(
    route: httpx.AsyncClient | str, exchange: Exchange, deadline: Deadline
) -> Reply | NoReply:
    guard = RequestGuard(exchange, deadline)
    connected: list[Any] = []

    async def trace(event: str, info: dict[str, Any]) -> None:
        guard.trace(event, info)
        if event.endswith(".connect_tcp.complete"):
            connected.append(info["return_value"])
        elif event.endswith(".start_tls.failed") and connected:
            # httpcore leaves the socket open when a handshake is cancelled.
            with anyio.CancelScope(shield=True):
                await connected.pop().aclose()

    async def before(request: httpx.Request) -> None:
        guard.before_transport(request, trace)

    async def read_body(response: httpx.Response) -> None:
        if not response.is_stream_consumed:
            assert isinstance(response.stream, httpx.AsyncByteStream)
            async with contextlib.aclosing(response.stream) as stream:
                async for chunk in stream:
                    guard.receive(chunk)
        guard.complete(response)

    try:
        with guard.running(), anyio.move_on_after(deadline.time_left()):
            async with contextlib.AsyncExitStack() as stack:
                client = route
                if isinstance(client, str):
                    await anyio.to_thread.run_sync(tls_context, abandon_on_cancel=True)
                    client = _proxy_client(httpx.AsyncClient, client)
                    await stack.enter_async_context(client)
                copied, request = guard.prepare(client, before, read_body)
                response = await copied.send(request, **_SEND_OPTIONS)
                async with contextlib.aclosing(response):
                    if guard.reply is None:
                        await read_body(response)
    finally:
        result = guard.end()
    return result


def _proxy_client(kind: type[C], url: str) -> C:
    context = tls_context()
    try:
        proxy = httpx.Proxy(url, ssl_context=context if url.startswith("https:") else None)
        return kind(proxy=proxy, verify=context, trust_env=False)
    except ImportError:
        raise ExchangeError("a SOCKS proxy needs httpx[socks] installed", permanent=True) from None
    except (ValueError, httpx.InvalidURL):
        raise ExchangeError("the environment's proxy is not a valid URL", permanent=True) from None
