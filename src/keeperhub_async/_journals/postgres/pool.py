"""The connections of one PostgreSQL journal."""

import contextlib
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from ..locks import ForkSafe, LockTimeout, call_locked
from .connection import Connection
from .errors import PostgresError
from .url import DatabaseURL

T = TypeVar("T")

SIZE = 4
"""Transactions are brief, and a whole fleet must fit in the server's ``max_connections``."""
_POLL = 0.005


class _Slot:
    """A place for one connection, which only the thread that holds ``lock`` may use."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.connection: Connection | None = None
        self.must_close = False

    def run(self, url: DatabaseURL, work: Callable[[Connection], T], end: float) -> T:
        self.close_if_needed()
        try:
            self.connection = self.connection or Connection(url, end)
            return work(self.connection)
        except BaseException:
            self.must_close = True  # The server then rolls the transaction back.
            raise
        finally:
            self.close_if_needed()

    def close_if_needed(self) -> None:
        if self.must_close:
            connection, self.connection, self.must_close = self.connection, None, False
            if connection:
                connection.close()


class Pool(ForkSafe):
    """Lends up to ``SIZE`` connections to threads, and opens each when it is first needed."""

    def __init__(self, url: DatabaseURL) -> None:
        self._url = url
        self._slots = [_Slot() for _ in range(SIZE)]
        super().__init__()

    def run(self, work: Callable[[Connection], T], end: float) -> T:
        """Call ``work`` with a connection, waiting for one until ``end`` on the monotonic clock."""
        wait = 0.0
        while True:
            for slot in self._slots:
                with contextlib.suppress(LockTimeout):
                    return call_locked(slot.lock, wait, partial(slot.run, self._url, work, end))
            if time.monotonic() >= end:
                raise PostgresError("this process kept all its connections busy", transient=True)
            wait = _POLL

    def close(self) -> None:
        """Close the idle connections. One that is in use is closed when its transaction ends."""
        for slot in self._slots:
            slot.must_close = True
            with contextlib.suppress(LockTimeout):
                call_locked(slot.lock, 0, slot.close_if_needed)

    def _after_fork_in_child(self) -> None:
        # A socket that stayed open here would keep the parent's locks alive after the parent died.
        for slot in self._slots:
            if slot.connection:
                slot.connection.abandon()
        self._slots = [_Slot() for _ in range(SIZE)]
