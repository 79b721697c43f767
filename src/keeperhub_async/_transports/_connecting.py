"""Opens a connection without ever blocking: the name, the TCP connection, the TLS handshake."""

import contextlib
import itertools
import os
import socket
import ssl
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, TypeAlias, TypeVar

from ._exchange import ExchangeError, Origin
from ._limits import Limits
from ._tls import tls_context
from ._waiting import Steps, Wait

T = TypeVar("T")
_Addresses: TypeAlias = Sequence[tuple[Any, ...]]
_Found: TypeAlias = tuple[_Addresses, ssl.SSLContext | None]

# How long one address has to answer before the next is tried beside it (RFC 8305).
_HEAD_START = 0.25


class Connector:
    """Opens connections. A burst to one origin shares one look-up."""

    def __init__(self) -> None:
        # By process too: the thread behind a look-up does not survive a fork.
        self._lookups: dict[tuple[int, Origin], Future[_Found]] = {}

    def connect(self, origin: Origin, limits: Limits) -> Steps[socket.socket]:
        addresses, context = yield from self._look_up(origin, limits)
        sock = yield from _first_to_answer(addresses, limits)
        try:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if context is not None:
                sock = context.wrap_socket(
                    sock, server_hostname=origin.host.rstrip("."), do_handshake_on_connect=False
                )
                yield from when_ready(sock, sock.do_handshake, limits)
        except BaseException:
            sock.close()
            raise
        return sock

    def _look_up(self, origin: Origin, limits: Limits) -> Steps[_Found]:
        if origin.scheme == "http" and (literal := _literal_address(origin)):
            return literal, None
        key = os.getpid(), origin
        lookup = self._lookups.get(key)
        if lookup is None or lookup.done():
            lookup = self._lookups[key] = _start_lookup(origin)
        try:
            yield from _until_done(lookup, limits)
        finally:
            # A look-up that outlasted its caller may be stuck, so the next caller starts afresh.
            if self._lookups.get(key) is lookup:
                self._lookups.pop(key, None)
        return lookup.result()


def when_ready(
    sock: socket.socket, operation: Callable[[], T], limits: Limits, *, to_write: bool = False
) -> Steps[T]:
    """Repeat ``operation`` until it does not block. TLS may need either direction for any."""
    while True:
        try:
            return operation()
        except BlockingIOError:
            direction = to_write
        except (ssl.SSLWantReadError, ssl.SSLWantWriteError) as wanted:
            direction = isinstance(wanted, ssl.SSLWantWriteError)
        yield Wait(sock.fileno(), limits.left(), direction)


def _literal_address(origin: Origin) -> _Addresses:
    for family in (socket.AF_INET, socket.AF_INET6):
        with contextlib.suppress(OSError):
            socket.inet_pton(family, origin.host)
            return [(family, (origin.host, origin.port))]
    return []


def _start_lookup(origin: Origin) -> Future[_Found]:
    """The resolver cannot be interrupted, so it gets a thread that nothing has to wait for."""
    lookup: Future[_Found] = Future()

    def work() -> None:
        try:
            context = tls_context() if origin.scheme == "https" else None
            found = socket.getaddrinfo(origin.host, origin.port, type=socket.SOCK_STREAM)
            lookup.set_result((_alternate([(entry[0], entry[4]) for entry in found]), context))
        except Exception as error:
            lookup.set_exception(error)

    try:
        threading.Thread(target=work, name="keeperhub-lookup", daemon=True).start()
    except RuntimeError:
        raise ExchangeError("no thread could be started to look up the host") from None
    return lookup


def _alternate(addresses: _Addresses) -> _Addresses:
    """Take the families in turn, so that a dead IPv6 route costs one head start."""
    first = [address for address in addresses if address[0] == addresses[0][0]]
    rest = [address for address in addresses if address[0] != addresses[0][0]]
    return [address for pair in itertools.zip_longest(first, rest) for address in pair if address]


def _until_done(future: Future[Any], limits: Limits) -> Steps[None]:
    """Turn a thread's end into a readable socket, the one thing that both shells can wait for."""
    listener, bell = socket.socketpair()

    def ring(_: object) -> None:
        with bell, contextlib.suppress(OSError):
            bell.shutdown(socket.SHUT_WR)  # a close alone is not heard if a fork holds a copy

    with listener:
        future.add_done_callback(ring)
        while not future.done():
            yield Wait(listener.fileno(), limits.left())


def _first_to_answer(addresses: _Addresses, limits: Limits) -> Steps[socket.socket]:
    untried = deque(addresses)
    trying: deque[socket.socket] = deque()
    failure = OSError()
    try:
        while untried or trying:
            if untried:
                family, address = untried.popleft()
                try:
                    trying.append(_dial(family, address))
                except OSError as error:
                    failure = error
                    continue
            else:
                trying.rotate()
            yield Wait(trying[-1].fileno(), min(limits.left(), _HEAD_START), to_write=True)
            for sock in list(trying):
                if code := sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                    failure = OSError(code, os.strerror(code))
                    trying.remove(sock)
                    sock.close()
                    continue
                with contextlib.suppress(OSError):
                    sock.getpeername()  # raises while it is still connecting
                    trying.remove(sock)
                    return sock
        raise failure
    finally:
        for sock in trying:
            sock.close()


def _dial(family: int, address: tuple[Any, ...]) -> socket.socket:
    sock = socket.socket(family, socket.SOCK_STREAM)
    try:
        sock.setblocking(False)
        with contextlib.suppress(BlockingIOError):
            sock.connect(address)
    except BaseException:
        sock.close()
        raise
    return sock
