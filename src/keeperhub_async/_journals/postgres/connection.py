"""One PostgreSQL connection, on which every operation has a deadline.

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

from .errors import PostgresError, connection_error, statement_error
from .url import DatabaseURL

_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)
_NUMBERS: dict[int, Callable[[bytes], object]] = {20: int, 23: int, 701: float}  # By type OID.
_NO_ANSWER = "the server did not answer"


class Connection:
    """A connection whose methods raise ``PostgresError``. After an error it must be closed.

    Each ``end`` is a deadline on the monotonic clock.
    """

    def __init__(self, url: DatabaseURL, end: float) -> None:
        self._connection = _connect(url, end)
        self._pq = self._connection.pgconn
        self._pq.nonblocking = 1

    def script(self, sql: str, end: float) -> list[Any]:
        """Run several statements in one round trip, and return all their rows."""
        return self._exchange(lambda: self._pq.send_query(sql.encode()), end)

    def execute(self, sql: str, values: Sequence[object], end: float) -> list[Any]:
        """Run one statement, whose parameters are written ``?``, and return its rows."""
        numbers = itertools.count(1)
        statement = re.sub(r"\?", lambda _: f"${next(numbers)}", sql).encode()
        texts = [None if value is None else str(value).encode() for value in values]
        return self._exchange(lambda: self._pq.send_query_params(statement, texts), end)

    def close(self) -> None:
        """Disconnect. The server rolls back whatever was not committed."""
        self._connection.close()

    def abandon(self) -> None:
        """In a forked child, close the parent's socket without sending anything on it."""
        with contextlib.suppress(psycopg.Error), open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), self._pq.socket, inheritable=False)
        self.close()

    def _exchange(self, send: Callable[[], None], end: float) -> list[Any]:
        pq = self._pq
        rows: list[Any] = []
        if time.monotonic() >= end:
            raise PostgresError("no time was left", transient=True)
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
            raise PostgresError(str(error), transient=True) from None

    def _wait(self, events: int, end: float) -> None:
        left = end - time.monotonic()
        if left <= 0:
            raise PostgresError(_NO_ANSWER, transient=True)
        with _Selector() as selector:
            selector.register(self._pq.socket, events)
            selector.select(min(left, 60))
        self._pq.consume_input()


def _rows(result: PGresult) -> list[Any]:
    if result.status == ExecStatus.FATAL_ERROR:
        code = result.error_field(DiagnosticField.SQLSTATE) or b""
        text = result.error_field(DiagnosticField.MESSAGE_PRIMARY) or result.error_message
        raise statement_error(code.decode(), text.decode(errors="replace"))
    readers = [_NUMBERS.get(result.ftype(column), bytes.decode) for column in range(result.nfields)]

    def cell(row: int, column: int) -> object:
        value = result.get_value(row, column)
        return None if value is None else readers[column](value)

    return [
        tuple(cell(row, column) for column in range(result.nfields))
        for row in range(result.ntuples)
    ]


def _connect(url: DatabaseURL, end: float) -> psycopg.Connection[Any]:
    # This runs in a thread that can be abandoned, because a name look-up has no time-out, and
    # libpq's time-out for connecting is at least two seconds.
    attempt: Future[psycopg.Connection[Any] | PostgresError] = Future()

    def connect() -> None:
        settings: dict[str, Any] = url.settings
        try:
            attempt.set_result(psycopg.connect(**settings))
        except Exception as error:  # Keep only the text, since the object holds the password.
            permanent = not isinstance(error, psycopg.OperationalError)
            attempt.set_result(
                connection_error(
                    str(error), permanent=permanent, several_hosts=url.has_several_hosts
                )
            )

    def discard(_: object) -> None:
        if not isinstance(late := attempt.result(), PostgresError):
            late.close()

    threading.Thread(target=connect, name="keeperhub-journal", daemon=True).start()
    try:
        result = attempt.result(max(end - time.monotonic(), 0))
    except BaseException as error:
        attempt.add_done_callback(discard)
        if isinstance(error, TimeoutError):
            raise PostgresError(_NO_ANSWER, transient=True) from None
        raise
    if isinstance(result, PostgresError):
        raise result
    return result
