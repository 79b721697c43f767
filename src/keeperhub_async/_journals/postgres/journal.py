"""The journal for workers on several machines.

A transaction that only reads sees one snapshot. A transaction that writes takes advisory locks
first and reads afterwards, so that it decides on the latest data:

    a change to one task               the scope's lock (shared), then the task's lock
    a change that reads other tasks    the scope's lock (exclusive)
    a request for a lease              the lease's lock, after any others

Every lock and setting lasts for one transaction. So none outlives a worker's connection, and the
journal works through a connection pooler in transaction mode.
"""

import hashlib
import json
import random
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from keeperhub_core import ConfigurationError, JournalError, JournalTimeout

from ..base import NeverReached
from ..sql.journal import SQLJournal, WriteLocks
from ..sql.tables import TABLES, VERSION, Execute, check_version
from . import totals
from .errors import NO_SUCH_TABLE, PostgresError

if TYPE_CHECKING:
    from .connection import Connection

T = TypeVar("T")

_IDLE_TIMEOUT = 5.0
"""The server ends the transaction of a worker that is silent for this long, and frees its locks."""
_COMMIT_TIME = 0.1
"""The part of a time-out that is reserved for receiving the answer to a commit."""

_BEGIN = """BEGIN ISOLATION LEVEL {isolation};
    SET LOCAL statement_timeout = {wait};
    SET LOCAL idle_in_transaction_session_timeout = {idle};
    SET LOCAL tcp_user_timeout = {idle};
    SET LOCAL extra_float_digits = 3;
    SELECT current_setting('transaction_read_only'), set_config('synchronous_commit',
        CASE current_setting('synchronous_commit') WHEN 'remote_apply' THEN 'remote_apply'
        ELSE 'on' END, true)"""
# The server checks the time itself, since this may reach it long after the caller has given up.
_COMMIT = """DO $$ BEGIN
    IF clock_timestamp() > transaction_timestamp() + interval '{within:.3f} seconds' THEN
        RAISE query_canceled USING MESSAGE = 'it was too late to commit';
    END IF; END $$; COMMIT"""
_VERSION = "SELECT coalesce(max(version), 0) FROM keeperhub_version"
_HAS_TABLES = """SELECT 1 FROM pg_tables
    WHERE tablename = 'keeperhub_version' AND schemaname = ANY (current_schemas(false))"""


class PostgresJournal(SQLJournal):
    """A journal in a PostgreSQL database. It connects, and creates its tables, on first use.

    Args:
        url: A ``postgresql://`` URL. It takes libpq's parameters, and ``schema=NAME``.

    Raises:
        ConfigurationError: If the URL is malformed, or psycopg is not installed.
    """

    _totals = totals.TOTALS
    _has_totals = staticmethod(totals.has_totals)
    _build_totals = staticmethod(totals.build_totals)

    def __init__(self, url: str) -> None:
        try:
            from .pool import Pool
            from .url import DatabaseURL
        except ImportError as error:
            raise ConfigurationError(
                'A PostgreSQL journal needs psycopg 3 (pip install "keeperhub-sdk[postgres]").'
            ) from error
        self._url = DatabaseURL(url)
        self._pool = Pool(self._url)
        self._has_tables = False
        self._was_reached = False

    def __repr__(self) -> str:
        return f"<PostgresJournal at {self._url.database}>"

    @property
    def location(self) -> str:
        return self._url.redacted

    def close(self) -> None:
        self._pool.close()

    def _now(self, execute: Execute) -> float:
        return float(execute("SELECT extract(epoch FROM clock_timestamp())", ())[0][0])

    def _transact(
        self, work: Callable[[Execute], T], locks: WriteLocks | None, timeout: float
    ) -> T:
        start, delay = time.monotonic(), 0.002
        end = start + timeout
        attempt = partial(self._attempt, work, locks, end)
        causes: list[str] = []

        def give_up_at() -> float:
            # A server that has never answered is more likely a wrong setting than an outage.
            return (
                end if self._was_reached else min(end, start + self._url.first_connection_timeout)
            )

        while True:
            try:
                return self._pool.run(attempt, give_up_at())
            except PostgresError as error:
                if error.code == NO_SUCH_TABLE:  # New tables would have forgotten every payment.
                    raise self._unusable(f"{error}; restore it from a backup") from None
                if not error.transient:
                    raise self._unusable(str(error)) from None
                self._was_reached |= error.is_from_server
                # The last attempt is often cut short, so the cause before it is reported too.
                causes = [*(cause for cause in causes[-1:] if cause != str(error)), str(error)]
            time.sleep(max(min(delay * random.uniform(0.5, 1), give_up_at() - time.monotonic()), 0))
            delay = min(delay * 2, 0.25)
            if time.monotonic() >= end:
                raise JournalTimeout(
                    f"The journal {self.location} stayed locked or out of reach: "
                    f"{'; '.join(causes)}."
                )
            if time.monotonic() >= give_up_at():
                raise NeverReached(
                    f"The journal {self.location} could not be reached: {'; '.join(causes)}. "
                    "Check its host and port, and that the server is running."
                )

    def _attempt(
        self,
        work: Callable[[Execute], T],
        locks: WriteLocks | None,
        end: float,
        connection: "Connection",
    ) -> T:
        self._was_reached = True
        if not self._has_tables:
            self._create_tables(connection, end)
        began = self._begin(connection, "READ COMMITTED" if locks else "REPEATABLE READ", end)
        # A newer release may migrate the tables while this process runs. Reading the version also
        # holds off a migration that starts by locking that table.
        rows = connection.script(";".join([*(_take(locks) if locks else []), _VERSION]), end)
        check_version(self.location, rows[-1][0])
        result = work(lambda sql, values: connection.execute(sql, values, end))
        connection.script(_commit(began, end) if locks else "COMMIT", end)
        return result

    def _begin(self, connection: "Connection", isolation: str, end: float) -> float:
        """Start a transaction, and return a time by which the server had started it."""
        wait = min(max(end - time.monotonic(), 0.001), 3600)
        sql = _BEGIN.format(
            isolation=isolation, wait=int(wait * 1000), idle=int(_IDLE_TIMEOUT * 1000)
        )
        if schema := self._url.schema:
            sql += ';SET LOCAL search_path = "{}"'.format(schema.replace('"', '""'))
        ((read_only, _),) = connection.script(sql, end)
        # Even reading is refused: a standby that lacks a send would report its task as failed.
        if read_only == "on":
            raise self._unusable("it is read-only or a standby; give the writable primary's URL")
        return time.monotonic()

    def _create_tables(self, connection: "Connection", end: float) -> None:
        self._begin(connection, "READ COMMITTED", end)
        if not connection.script(_HAS_TABLES, end):
            connection.script(_lock("tables"), end)
            if not connection.script(_HAS_TABLES, end):
                # "C" orders ids by code point, as SQLite and Python do, in any database's locale.
                statements = [
                    *(table.format(text='TEXT COLLATE "C"', compact="") for table in TABLES),
                    "CREATE TABLE keeperhub_version (version INTEGER PRIMARY KEY)",
                    f"INSERT INTO keeperhub_version VALUES ({VERSION})",
                ]
                connection.script(";".join(statements), end)
        connection.script("COMMIT", end)
        self._has_tables = True

    def _unusable(self, why: str) -> JournalError:
        return JournalError(f"The journal {self.location} cannot be used: {why}.")


def _lock(*name: str, shared: bool = False) -> str:
    # This is part of the format: releases that share a database must derive the same numbers.
    digest = hashlib.sha256(json.dumps(["keeperhub", *name]).encode()).digest()
    number = int.from_bytes(digest[:8]) >> 1
    return f"SELECT pg_advisory_xact_lock{'_shared' if shared else ''}({number})"


def _take(locks: WriteLocks) -> list[str]:
    lease = [] if locks.lease is None else [_lock("lease", locks.scope, locks.lease)]
    if locks.lease_only:
        return [*lease, "SET LOCAL synchronous_commit = off"]
    scope = _lock("scope", locks.scope, shared=not locks.whole_scope)
    if locks.whole_scope or locks.task_id is None:
        return [scope, *lease]
    return [scope, _lock("task", locks.scope, locks.task_id), *lease]


def _commit(began: float, end: float) -> str:
    left = end - began
    return _COMMIT.format(within=left - min(_COMMIT_TIME, left / 4))
