"""The two transports, which pass each request either to our own sockets or to httpx.

httpx and anyio are imported only when they are needed, so that a plain script starts quickly.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from keeperhub_core.machine import NoReply, Reply

from ._environment import Proxies, check_tls_settings
from ._exchange import Deadline, Exchange, ExchangeError, HttpRequest, no_reply
from ._sync_sockets import SyncSockets

if TYPE_CHECKING:
    import httpx


class Transport:
    """The blocking transport. It can be shared between threads and used after a fork."""

    def __init__(self, client: httpx.Client | None = None) -> None:
        self._client, self._proxies, self._sockets = client, Proxies(), SyncSockets()
        check_tls_settings()
        if client is not None or self._proxies.is_any_set:
            from . import _httpx

            self._httpx = _httpx
            _httpx.check_client(client, is_async=False)

    def exchange(
        self,
        request: HttpRequest,
        *,
        timeout: float,
        write_within: float | None = None,
        is_withdrawn: Callable[[], bool] = lambda: False,
    ) -> Reply | NoReply:
        """Send ``request`` at most once, and return within ``timeout`` seconds.

        Nothing is written once ``write_within`` seconds have passed or ``is_withdrawn()`` is true.
        A failure of the network or of the server is returned as ``NoReply``, and never raised.
        """
        deadline = Deadline(timeout, write_within, is_withdrawn)
        try:
            exchange = Exchange(request)
        except ExchangeError as error:
            return no_reply(error, sent=False)
        if route := self._client or self._proxies.for_origin(exchange.origin):
            return self._httpx.send(route, exchange, deadline)
        return self._sockets.send(exchange, deadline)

    def close(self) -> None:
        """Close the idle connections. A user's httpx client stays open."""
        self._sockets.close()


class AsyncTransport:
    """``Transport`` for asyncio and trio. It needs no event loop until it is used."""

    def __init__(self, client: httpx.AsyncClient | None = None) -> None:
        from ._async_sockets import AsyncSockets

        self._client, self._proxies, self._sockets = client, Proxies(), AsyncSockets()
        check_tls_settings()
        if client is not None or self._proxies.is_any_set:
            from . import _httpx

            self._httpx = _httpx
            _httpx.check_client(client, is_async=True)

    async def exchange(
        self,
        request: HttpRequest,
        *,
        timeout: float,
        write_within: float | None = None,
        is_withdrawn: Callable[[], bool] = lambda: False,
    ) -> Reply | NoReply:
        deadline = Deadline(timeout, write_within, is_withdrawn)
        try:
            exchange = Exchange(request)
        except ExchangeError as error:
            return no_reply(error, sent=False)
        if route := self._client or self._proxies.for_origin(exchange.origin):
            return await self._httpx.send_async(route, exchange, deadline)
        return await self._sockets.send(exchange, deadline)

    async def aclose(self) -> None:
        await self._sockets.aclose()
