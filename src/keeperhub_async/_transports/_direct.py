"""The default transport: an h11 exchange over a socket of our own."""

import contextlib
import functools
import socket
import ssl

from keeperhub_core.machine import NoReply, Reply

from ._connecting import Connector, when_ready
from ._exchange import Exchange, ExchangeError
from ._failures import no_reply
from ._limits import Limits
from ._pool import Pool
from ._waiting import Steps, Wait

_READ_SIZE = 64 * 1024


class Direct:
    def __init__(self) -> None:
        self._pool = Pool()
        self._connector = Connector()

    def carry(self, exchange: Exchange, limits: Limits) -> Steps[Reply | NoReply]:
        sock, sent, reusable = None, False, False
        try:
            sock = self._pool.take(exchange.origin)
            if sock is None:
                sock = yield from self._connector.connect(exchange.origin, limits)
            limits.check_write()
            sent = True
            written = yield from _write(sock, exchange.outgoing, limits)
            reply = yield from _read(sock, exchange, limits)
            reusable = written and exchange.reusable
            return reply
        except (ExchangeError, OSError) as error:
            return no_reply(error, sent=sent)
        finally:
            if sock is not None:
                if reusable:
                    self._pool.keep(exchange.origin, sock)
                else:
                    sock.close()

    def close(self) -> None:
        self._pool.close()


def _write(sock: socket.socket, data: bytes, limits: Limits) -> Steps[bool]:
    rest = memoryview(data)
    # A server may answer and close without reading it all, and its answer still counts.
    with contextlib.suppress(ConnectionError, ssl.SSLEOFError):
        while rest:
            send = functools.partial(sock.send, rest)
            rest = rest[(yield from when_ready(sock, send, limits, to_write=True)) :]
    return not rest


def _read(sock: socket.socket, exchange: Exchange, limits: Limits) -> Steps[Reply]:
    receive = functools.partial(sock.recv, _READ_SIZE)
    while True:
        # Waiting before every read keeps a peer that never pauses from outrunning the deadline.
        if not (isinstance(sock, ssl.SSLSocket) and sock.pending()):
            yield Wait(sock.fileno(), limits.left(), written=True)
        reply = exchange.receive((yield from when_ready(sock, receive, limits)))
        if reply is not None:
            return reply
