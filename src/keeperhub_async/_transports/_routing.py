"""The two transports, which hand each request to h11 or to httpx."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

from keeperhub_core import ConfigurationError
from keeperhub_core.machine import NoReply, Reply

from ._direct import Direct
from ._exchange import Exchange, ExchangeError, HttpRequest
from ._failures import no_reply
from ._limits import Limits
from ._proxies import Proxies
from ._waiting import run

if TYPE_CHECKING:
    import httpx


class Transport:
    """Blocking. It can be shared between threads and used after a fork."""

    def __init__(self, client: httpx.Client | None, proxies: Proxies) -> None:
        self._client, self._proxies, self._direct = client, proxies, Direct()

    def exchange(
        self, request: HttpRequest, *, timeout: float, write_within: float | None = None
    ) -> Reply | NoReply:
        """Send ``request`` at most once, and come back within ``timeout`` seconds.

        Nothing is written once ``write_within`` seconds have passed. Whatever the network or the
        peer does is a result, never an exception.
        """
        limits = Limits(timeout, write_within)
        try:
            exchange = Exchange(request)
        except ExchangeError as error:
            return no_reply(error, sent=False)
        route = self._client or self._proxies.for_origin(exchange.origin)
        if route is None:
            return run(self._direct.carry(exchange, limits))
        from ._httpx import carry

        return carry(route, exchange, limits)

    def close(self) -> None:
        """Close the idle connections. A client of the caller's stays open."""
        self._direct.close()


class AsyncTransport:
    """`Transport` for asyncio and trio. It is tied to no event loop."""

    def __init__(self, client: httpx.AsyncClient | None, proxies: Proxies) -> None:
        # Here, so that the blocking client never pays for importing anyio.
        from ._awaiting import run_async

        self._client, self._proxies, self._direct = client, proxies, Direct()
        self._run = run_async

    async def exchange(
        self, request: HttpRequest, *, timeout: float, write_within: float | None = None
    ) -> Reply | NoReply:
        limits = Limits(timeout, write_within)
        try:
            exchange = Exchange(request)
        except ExchangeError as error:
            return no_reply(error, sent=False)
        route = self._client or self._proxies.for_origin(exchange.origin)
        if route is None:
            return await self._run(self._direct.carry(exchange, limits))
        from ._httpx import carry_async

        return await carry_async(route, exchange, limits)

    async def aclose(self) -> None:
        self._direct.close()


def open_transport(http_client: httpx.Client | None, urls: Sequence[str]) -> Transport:
    """A blocking transport. ``urls`` are those expected; others work too."""
    return Transport(http_client, _prepare(http_client, "Client", urls))


def open_async_transport(
    http_client: httpx.AsyncClient | None, urls: Sequence[str]
) -> AsyncTransport:
    """An async transport, which needs no event loop until it is used."""
    return AsyncTransport(http_client, _prepare(http_client, "AsyncClient", urls))


def _prepare(client: object, kind: str, urls: Sequence[str]) -> Proxies:
    proxies = Proxies()
    if client is not None or any(_is_proxied(url, proxies) for url in urls):
        # Now, so that the slow import is not taken out of an exchange's time.
        importlib.import_module("keeperhub_async._transports._httpx")
        import httpx

        if client is not None and not isinstance(client, getattr(httpx, kind)):
            given = f"{type(client).__module__}.{type(client).__qualname__}"
            raise ConfigurationError(f"http_client must be an httpx.{kind} here, not {given}")
    return proxies


def _is_proxied(url: str, proxies: Proxies) -> bool:
    with contextlib.suppress(ExchangeError):  # the exchange itself will report a bad URL
        origin = Exchange(HttpRequest(method="GET", url=url, headers=())).origin
        return proxies.for_origin(origin) is not None
    return False
