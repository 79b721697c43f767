"""The default transport of the async client: an h11 exchange over an anyio stream."""

import contextlib
from collections.abc import AsyncGenerator
from typing import NamedTuple

import anyio
import anyio.lowlevel
import anyio.to_thread
from anyio.abc import ByteStream, SocketAttribute
from anyio.streams.tls import TLSStream

from keeperhub_core.machine import NoReply, Reply

from ._environment import tls_context
from ._exchange import Deadline, Exchange, ExchangeError, Origin, no_reply
from ._pool import Pool, is_quiet


class _LoopPool(NamedTuple):
    """A stream works only on the event loop that opened it, so each loop has its own pool."""

    loop: object
    pool: Pool[ByteStream]
    closer: AsyncGenerator[None, None]


class AsyncSockets:
    def __init__(self) -> None:
        self._current: _LoopPool | None = None
        self._is_closed = False

    async def send(self, exchange: Exchange, deadline: Deadline) -> Reply | NoReply:
        pool, origin = await self._pool(), exchange.origin
        stream, sent, reusable = None, False, False
        try:
            with anyio.fail_after(deadline.time_left()):
                stream = await _reuse(pool, origin) or await _connect(origin)
                deadline.check_write()
                sent = True
                written = await _write(stream, exchange.outgoing)
                reply = None
                while reply is None:
                    reply = exchange.receive(await anext(stream, b""))
            reusable = written and exchange.reusable and not self._is_closed
            return reply
        except (ExchangeError, OSError, anyio.BrokenResourceError) as error:
            return no_reply(error, sent=sent)
        finally:
            if stream and reusable:
                pool.keep(origin, stream)
            elif stream:
                await _close(stream)
            await _close_unwanted(pool)

    async def aclose(self) -> None:
        self._is_closed = True
        current, self._current = self._current, None
        if current and current.loop == anyio.lowlevel.current_token():
            await current.closer.aclose()

    async def _pool(self) -> Pool[ByteStream]:
        loop, current = anyio.lowlevel.current_token(), self._current
        if self._is_closed:
            return Pool()
        if current is None or current.loop != loop:
            pool: Pool[ByteStream] = Pool()
            current = self._current = _LoopPool(loop, pool, _close_when_finalised(pool))
            await anext(current.closer)
        return current.pool


async def _close_when_finalised(pool: Pool[ByteStream]) -> AsyncGenerator[None, None]:
    """An event loop finalises its async generators before it ends, which closes this pool too."""
    try:
        yield
    finally:
        pool.is_closed = True
        await _close_unwanted(pool)


async def _reuse(pool: Pool[ByteStream], origin: Origin) -> ByteStream | None:
    for stream, is_fresh in pool.take(origin):
        if is_fresh and is_quiet(stream.extra(SocketAttribute.raw_socket).fileno()):
            return stream
        await _close(stream)
    return None


async def _connect(origin: Origin) -> ByteStream:
    if origin.scheme == "http":
        return await anyio.connect_tcp(origin.host, origin.port)
    context = await anyio.to_thread.run_sync(tls_context, abandon_on_cancel=True)
    stream = await anyio.connect_tcp(origin.host, origin.port)
    try:
        # HTTP marks the end of a reply itself, and many servers skip TLS's closing handshake.
        return await TLSStream.wrap(
            stream, hostname=origin.server_name, ssl_context=context, standard_compatible=False
        )
    except BaseException as error:
        await _close(stream)
        if isinstance(error, anyio.EndOfStream):
            raise ExchangeError("the connection closed during the TLS handshake") from None
        raise


async def _write(stream: ByteStream, data: bytes) -> bool:
    """Return whether all of ``data`` was written."""
    # A server may answer and close before it has read everything, and that answer still counts.
    with contextlib.suppress(anyio.BrokenResourceError):
        await stream.send(data)
        return True
    return False


async def _close(stream: ByteStream) -> None:
    # A close that was cancelled half-way would let asyncio go on writing its buffer.
    with anyio.CancelScope(shield=True):
        await stream.aclose()


async def _close_unwanted(pool: Pool[ByteStream]) -> None:
    for stream in pool.take_unwanted():
        await _close(stream)
