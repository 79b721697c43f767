"""Idle connections, kept for the next request to their origin."""

import contextlib
import os
import socket
import ssl
from collections import deque
from typing import NamedTuple

from ._exchange import Origin
from ._limits import Stopwatch

# Long enough to span the pause between polls, and too short for a NAT to forget the connection.
IDLE_SECONDS = 15.0
MAX_IDLE = 256


class _Idle(NamedTuple):
    sock: socket.socket
    pid: int
    since: Stopwatch

    def is_current(self) -> bool:
        return self.pid == os.getpid() and self.since.elapsed() < IDLE_SECONDS


class Pool:
    """Safe between threads with no lock for a fork to leave held: a deque's pop is atomic.

    Sockets are only ever closed, never shut down. That sends nothing while another process holds
    them, so a forked child can drop its parent's.
    """

    def __init__(self) -> None:
        self._idle: dict[Origin, deque[_Idle]] = {}
        self._closed = False

    def take(self, origin: Origin) -> socket.socket | None:
        with contextlib.suppress(KeyError, IndexError):
            while True:
                idle = self._idle[origin].pop()
                if idle.is_current() and _is_quiet(idle.sock):
                    return idle.sock
                idle.sock.close()
        return None

    def keep(self, origin: Origin, sock: socket.socket) -> None:
        self._idle.setdefault(origin, deque()).append(_Idle(sock, os.getpid(), Stopwatch()))
        self._sweep()

    def close(self) -> None:
        self._closed = True
        self._sweep()

    __del__ = close

    def _sweep(self) -> None:
        for queue in self._idle.copy().values():
            with contextlib.suppress(IndexError):
                while self._closed or len(queue) > MAX_IDLE or not queue[0].is_current():
                    queue.popleft().sock.close()


def _is_quiet(sock: socket.socket) -> bool:
    """A peer that has closed, or has spoken unasked, would turn a request into an open send."""
    try:
        sock.recv(1)
    except OSError as error:
        return isinstance(error, BlockingIOError | ssl.SSLWantReadError)
    return False
