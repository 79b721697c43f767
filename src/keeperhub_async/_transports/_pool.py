"""Keeps idle connections for the next request to their origin."""

import contextlib
import os
import selectors
from collections import deque
from collections.abc import Iterator
from typing import Generic, NamedTuple, TypeVar

from ._exchange import Origin, Stopwatch

C = TypeVar("C")

# This spans the pause between status polls, and is too short for a NAT to forget the connection.
IDLE_SECONDS = 15.0
MAX_IDLE = 256

# select() fails on descriptors above 1023, but Windows has nothing else.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


class _Idle(NamedTuple, Generic[C]):
    connection: C
    pid: int
    since: Stopwatch

    def is_fresh(self) -> bool:
        return self.pid == os.getpid() and self.since.elapsed() < IDLE_SECONDS


class Pool(Generic[C]):
    """Does the bookkeeping only. The caller closes every connection that it is handed back.

    Threads can share it because a deque's pop is atomic, so there is no lock that a fork could
    leave held.
    """

    def __init__(self) -> None:
        self._idle: dict[Origin, deque[_Idle[C]]] = {}
        self.is_closed = False

    def take(self, origin: Origin) -> Iterator[tuple[C, bool]]:
        """Remove connections one by one, newest first, and say whether each is fresh."""
        with contextlib.suppress(KeyError, IndexError):
            while True:
                idle = self._idle[origin].pop()
                yield idle.connection, idle.is_fresh()

    def keep(self, origin: Origin, connection: C) -> None:
        self._idle.setdefault(origin, deque()).append(_Idle(connection, os.getpid(), Stopwatch()))

    def take_unwanted(self) -> Iterator[C]:
        """Remove the expired and surplus connections, or all of them if the pool is closed."""
        for queue in self._idle.copy().values():
            with contextlib.suppress(IndexError):
                while self.is_closed or len(queue) > MAX_IDLE or not queue[0].is_fresh():
                    yield queue.popleft().connection


def is_quiet(fileno: int) -> bool:
    """Tell whether an idle socket is still open and has received nothing.

    Writing to a connection that the server has closed would leave a send in doubt for no reason.
    """
    if fileno < 0:
        return False
    with _Selector() as selector:
        selector.register(fileno, selectors.EVENT_READ)
        return not selector.select(0)
