"""An exchange through httpx: the caller's own client, or ours for a proxy.

Ours lasts for one exchange, because httpx's connections survive neither a fork nor their loop.
"""

import contextlib
import contextvars
import threading
from typing import Any, TypeVar

import anyio
import anyio.to_thread
import httpx

from keeperhub_core.machine import NoReply, Reply

from ._exchange import Exchange, ExchangeError
from ._httpx_watch import Watch
from ._limits import Limits
from ._tls import tls_context

C = TypeVar("C", httpx.Client, httpx.AsyncClient)

# An auth flow would replace our key, and may send the request twice.
_ONE_PLAIN_SEND: dict[str, Any] = {"stream": True, "auth": httpx.Auth(), "follow_redirects": False}


def carry(route: httpx.Client | str, exchange: Exchange, limits: Limits) -> Reply | NoReply:
    """httpx times each read, not the whole, so it runs in a thread that can be abandoned."""
    watch = Watch(exchange, limits)

    def after(response: httpx.Response) -> None:
        if not response.is_stream_consumed:
            assert isinstance(response.stream, httpx.SyncByteStream)
            with contextlib.closing(response.stream) as stream:
                for chunk in stream:
                    watch.receive(chunk)
        watch.complete(response)

    def work() -> None:
        with watch.running(), contextlib.ExitStack() as stack:
            client = route
            if isinstance(client, str):
                client = stack.enter_context(_proxy_client(httpx.Client, client))
            view, request = watch.prepare(client, lambda r: watch.hand_over(r, watch.trace), after)
            with contextlib.closing(view.send(request, **_ONE_PLAIN_SEND)) as response:
                if watch.reply is None:
                    after(response)

    context = contextvars.copy_context()
    thread = threading.Thread(target=context.run, args=[work], name="keeperhub-httpx", daemon=True)
    try:
        with contextlib.suppress(ExchangeError, RuntimeError):  # no time left, or no thread
            thread.start()
            thread.join(limits.left())
    finally:
        result = watch.end()
    return result


async def carry_async(
    route: httpx.AsyncClient | str, exchange: Exchange, limits: Limits
) -> Reply | NoReply:
    watch = Watch(exchange, limits)
    connected: list[Any] = []

    async def trace(event: str, info: dict[str, Any]) -> None:
        watch.trace(event, info)
        if event.endswith(".connect_tcp.complete"):
            connected.append(info["return_value"])
        elif event.endswith(".start_tls.failed") and connected:
            # httpcore leaves the socket open when a handshake is cancelled.
            with anyio.CancelScope(shield=True):
                await connected.pop().aclose()

    async def before(request: httpx.Request) -> None:
        watch.hand_over(request, trace)

    async def after(response: httpx.Response) -> None:
        if not response.is_stream_consumed:
            assert isinstance(response.stream, httpx.AsyncByteStream)
            async with contextlib.aclosing(response.stream) as stream:
                async for chunk in stream:
                    watch.receive(chunk)
        watch.complete(response)

    try:
        with watch.running(), anyio.move_on_after(limits.left()):
            async with contextlib.AsyncExitStack() as stack:
                client = route
                if isinstance(client, str):
                    await anyio.to_thread.run_sync(tls_context, abandon_on_cancel=True)
                    client = _proxy_client(httpx.AsyncClient, client)
                    await stack.enter_async_context(client)
                view, request = watch.prepare(client, before, after)
                response = await view.send(request, **_ONE_PLAIN_SEND)
                async with contextlib.aclosing(response):
                    if watch.reply is None:
                        await after(response)
    finally:
        result = watch.end()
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
