"""One PostgreSQL connection, on which nothing outlasts a deadline.

psycopg's cursors wait for as long as the server likes, so statements go through its
non-blocking libpq layer instead.
"""

import contextlib
import itertools
import os
import re
import selectors
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

import psycopg
from psycopg.pq import DiagnosticField, ExecStatus
from psycopg.pq.abc import PGresult

from .errors import PostgresError, failure_to_connect, failure_with_code
from .url import Address

_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)
_NUMBERS: dict[int, Callable[[bytes], object]] = {20: int, 23: int, 701: float}  # By type OID.
_SILENT = "the server did not answer"


class Link:
    """Its methods raise ``PostgresError``, after which it is fit only to be closed.

    Each ``end`` is a reading of the monotonic clock.
    """

    def __init__(self, address: Address, end: float) -> None:
        self._connection = _connect(address, end)
        self._pq = self._connection.pgconn
        self._pq.nonblocking = 1

    def script(self, sql: str, end: float) -> list[Any]:
        """Run several statements in one round trip, and give the rows of them all."""
        return self._exchange(lambda: self._pq.send_query(sql.encode()), end)

    def query(self, sql: str, values: Sequence[object], end: float) -> list[Any]:
        numbers = itertools.count(1)
        statement = re.sub(r"\?", lambda _: f"${next(numbers)}", sql).encode()
        texts = [str(value).encode() for value in values]
        return self._exchange(lambda: self._pq.send_query_params(statement, texts), end)

    def close(self) -> None:
        """The server rolls back whatever was not committed."""
        self._connection.close()

    def disown(self) -> None:
        """In a forked child, let go of the parent's socket without a word to the server."""
        with contextlib.suppress(psycopg.Error), open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), self._pq.socket, inheritable=False)

    def _exchange(self, send: Callable[[], None], end: float) -> list[Any]:
        pq = self._pq
        rows: list[Any] = []
        if time.monotonic() >= end:
            raise PostgresError("no time was left", passing=True)
        try:
            send()
            while pq.flush():
                self._wait(selectors.EVENT_READ | selectors.EVENT_WRITE, end)
            while True:
                while pq.is_busy():
                    self._wait(selectors.EVENT_READ, end)
                if (result := pq.get_result()) is None:
                    return rows
                rows += _rows(result)
        except psycopg.OperationalError as error:
            raise PostgresError(str(error), passing=True) from None

    def _wait(self, events: int, end: float) -> None:
        left = end - time.monotonic()
        if left <= 0:
            raise PostgresError(_SILENT, passing=True)
        with _Selector() as selector:
            selector.register(self._pq.socket, events)
            selector.select(min(left, 60))
        self._pq.consume_input()


def _rows(result: PGresult) -> list[Any]:
    if result.status == ExecStatus.FATAL_ERROR:
        code = result.error_field(DiagnosticField.SQLSTATE) or b""
        words = result.error_field(DiagnosticField.MESSAGE_PRIMARY) or result.error_message
        raise failure_with_code(code.decode(), words.decode(errors="replace"))
    readers = [_NUMBERS.get(result.ftype(column), bytes.decode) for column in range(result.nfields)]
    return [
        tuple(read(result.get_value(row, column) or b"") for column, read in enumerate(readers))
        for row in range(result.ntuples)
    ]


def _connect(address: Address, end: float) -> psycopg.Connection[Any]:
    # In a thread that can be abandoned: a name look-up has no time-out, and libpq's own for
    # connecting is at least two seconds.
    made: Future[psycopg.Connection[Any] | PostgresError] = Future()

    def connect() -> None:
        settings: dict[str, Any] = address.settings
        try:
            made.set_result(psycopg.connect(**settings))
        except Exception as error:  # Only its words are kept: the object holds the password.
            lasting = not isinstance(error, psycopg.OperationalError)
            made.set_result(failure_to_connect(str(error), lasting, address.has_several_hosts))

    def discard(_: object) -> None:
        if not isinstance(late := made.result(), PostgresError):
            late.close()

    threading.Thread(target=connect, name="keeperhub-journal", daemon=True).start()
    try:
        result = made.result(max(end - time.monotonic(), 0))
    except BaseException as error:
        made.add_done_callback(discard)
        if isinstance(error, TimeoutError):
            raise PostgresError(_SILENT, passing=True) from None
        raise
    if isinstance(result, PostgresError):
        raise result
    return result
