"""The default transport of the sync client: an h11 exchange over a blocking socket."""

import contextlib
import socket
import ssl
import threading
from concurrent.futures import Future

from keeperhub_core.machine import NoReply, Reply

from ._environment import tls_context
from ._exchange import Deadline, Exchange, ExchangeError, Origin, no_reply
from ._pool import Pool, is_quiet

# A host's addresses are tried in order, so a dead one must not use up the whole deadline.
SECONDS_PER_ADDRESS = 2.0
_READ_SIZE = 64 * 1024


class SyncSockets:
    """Sockets are closed but never shut down, so a forked child can safely drop its parent's."""

    def __init__(self) -> None:
        self._pool: Pool[socket.socket] = Pool()

    def send(self, exchange: Exchange, deadline: Deadline) -> Reply | NoReply:
        sock, sent, reusable = None, False, False
        try:
            sock = self._reuse(exchange.origin) or _connect(exchange.origin, deadline)
            deadline.check_write()
            sent = True
            written = _write(sock, exchange.outgoing, deadline)
            reply = None
            while reply is None:
                sock.settimeout(deadline.time_left())
                reply = exchange.receive(sock.recv(_READ_SIZE))
            reusable = written and exchange.reusable
            return reply
        except (ExchangeError, OSError) as error:
            return no_reply(error, sent=sent)
        finally:
            if sock and reusable:
                self._pool.keep(exchange.origin, sock)
            elif sock:
                sock.close()
            self._close_unwanted()

    def close(self) -> None:
        self._pool.is_closed = True
        self._close_unwanted()

    __del__ = close

    def _reuse(self, origin: Origin) -> socket.socket | None:
        for sock, is_fresh in self._pool.take(origin):
            if is_fresh and is_quiet(sock.fileno()):
                return sock
            sock.close()
        return None

    def _close_unwanted(self) -> None:
        for sock in self._pool.take_unwanted():
            sock.close()


def _write(sock: socket.socket, data: bytes, deadline: Deadline) -> bool:
    """Return whether all of ``data`` was written."""
    rest = memoryview(data)
    # A server may answer and close before it has read everything, and that answer still counts.
    with contextlib.suppress(ConnectionError, ssl.SSLEOFError):
        while rest:
            sock.settimeout(deadline.time_left())
            rest = rest[sock.send(rest) :]
    return not rest


def _connect(origin: Origin, deadline: Deadline) -> socket.socket:
    """Connect on a thread that can be abandoned, because a DNS look-up has no time-out."""
    connected: Future[tuple[socket.socket, ssl.SSLContext | None]] = Future()
    timeout = deadline.time_left()

    def work() -> None:
        try:
            context = tls_context() if origin.scheme == "https" else None
            address = origin.host, origin.port
            sock = socket.create_connection(address, min(timeout, SECONDS_PER_ADDRESS))
            connected.set_result((sock, context))
        except Exception as error:
            connected.set_exception(error)

    try:
        threading.Thread(target=work, name="keeperhub-connect", daemon=True).start()
    except RuntimeError:
        raise ExchangeError("no thread could be started to connect to the host") from None
    try:
        sock, context = connected.result(timeout)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sock.settimeout(deadline.time_left())
        return context.wrap_socket(sock, server_hostname=origin.server_name) if context else sock
    except BaseException:
        connected.add_done_callback(_close_abandoned)
        raise


def _close_abandoned(connected: Future[tuple[socket.socket, ssl.SSLContext | None]]) -> None:
    if not connected.exception():
        connected.result()[0].close()
