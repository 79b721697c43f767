"""The connections of one PostgreSQL journal."""

import contextlib
import threading
import time
from collections.abc import Iterator

from ..forks import Guarded
from .connection import Link
from .errors import PostgresError
from .url import Address

SIZE = 4
"""Transactions are brief, and a whole fleet must fit in the server's ``max_connections``."""


class Pool(Guarded):
    def __init__(self, address: Address) -> None:
        self._address = address
        self._places = threading.Semaphore(SIZE)
        self._idle: list[Link] = []
        self._lent: set[Link] = set()
        self._closings = 0
        super().__init__()

    @contextlib.contextmanager
    def lend(self, end: float) -> Iterator[Link]:
        """A block that raises closes its connection, and so rolls its transaction back."""
        places = self._places
        if not places.acquire(timeout=max(end - time.monotonic(), 0)):
            raise PostgresError("all of its connections stayed busy", passing=True)
        try:
            with self._lock:
                link, closings = self._idle.pop() if self._idle else None, self._closings
                if link:
                    self._lent.add(link)
            link, sound = link or self._open(end), False
            try:
                yield link
                sound = True
            finally:
                with self._lock:
                    self._lent.discard(link)
                    if sound and closings == self._closings:
                        self._idle.append(link)
                    else:
                        link.close()
        finally:
            places.release()

    def close(self) -> None:
        """Connections that are in use close when they come back."""
        with self._lock:
            self._closings += 1
            self._close_idle()

    def _open(self, end: float) -> Link:
        link = Link(self._address, end)
        with self._lock:
            self._lent.add(link)
        return link

    def _close_idle(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _in_child(self) -> None:
        # A socket left open here would keep the parent's locks alive after the parent's death.
        for link in (*self._idle, *self._lent):
            link.disown()
        self._close_idle()
        self._lent.clear()
        self._places = threading.Semaphore(SIZE)
