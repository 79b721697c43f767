"""The journal for workers on several machines.

A transaction that only reads sees one snapshot. A transaction that writes takes advisory locks
first and reads afterwards, so that it decides on the latest data:

    the journal's lock    exclusive for a change that involves other scopes, and otherwise shared
    the scope's lock      exclusive for a change that reads other tasks, and otherwise shared
    the task id's lock    for a change to a task
    the lease's lock      for a request for a lease, which needs none of the others
    the events' lock      last of all, for a change of a task's state

Every lock and setting lasts for one transaction. So none outlives a worker's connection, and the
journal works through a connection pooler in transaction mode.
"""

import hashlib
import json
import random
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from keeperhub_core import ConfigurationError, JournalError, JournalTimeout

from ..base import NeverReached
from ..sql import totals
from ..sql.journal import SQLJournal, WriteLocks
from ..sql.schema import VERSION, check_version
from ..sql.tables import Execute
from . import migration
from .errors import NO_SUCH_TABLE, PostgresError

if TYPE_CHECKING:
    from .connection import Connection

T = TypeVar("T")

_IDLE_TIMEOUT = 5.0
"""The server ends the transaction of a worker that is silent for this long, and frees its locks."""
_COMMIT_TIME = 0.1
"""The part of a time-out that is reserved for receiving the answer to a commit."""
_MIGRATION_TIMEOUT = 3600.0

_BEGIN = """BEGIN ISOLATION LEVEL {isolation};
    SET LOCAL statement_timeout = {wait};
    SET LOCAL idle_in_transaction_session_timeout = {idle};
    SET LOCAL tcp_user_timeout = {idle};
    SET LOCAL extra_float_digits = 3;
    SELECT current_setting('transaction_read_only'), set_config('synchronous_commit',
        CASE current_setting('synchronous_commit') WHEN 'remote_apply' THEN 'remote_apply'
        ELSE 'on' END, true)"""
# Work on the whole journal can keep the server waiting while this process counts.
_ALLOW_LONG_WORK = """SELECT set_config('statement_timeout', '0', true),
    set_config('idle_in_transaction_session_timeout', '5min', true)"""
# The server checks the time itself, since this may reach it long after the caller has given up.
_COMMIT = """DO $$ BEGIN
    IF clock_timestamp() > transaction_timestamp() + interval '{within:.3f} seconds' THEN
        RAISE query_canceled USING MESSAGE = 'it was too late to commit';
    END IF; END $$; COMMIT"""


class PostgresJournal(SQLJournal):
    """A journal in a PostgreSQL database. It connects on first use, and prepares its tables then.

    Args:
        url: A ``postgresql://`` URL. It takes libpq's parameters, and ``schema=NAME``.

    Raises:
        ConfigurationError: If the URL is malformed, or psycopg is not installed.
    """

    _dialect = migration.DIALECT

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
        self._is_prepared = False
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

    def _lock_events(self, execute: Execute, scope: str) -> None:
        execute(_lock("events", scope), ())

    def rebuild_totals(self, *, timeout: float) -> None:
        work = partial(totals.rebuild, dialect=self._dialect)
        self._transact(partial(_at_length, work), WriteLocks(whole_journal=True), timeout)

    def exclusively(self, work: Callable[[Execute], T], timeout: float) -> T:
        def alone(execute: Execute) -> T:
            # Every transaction reads this table first. The journal's advisory lock would not do,
            # since a journal in another schema shares it, and may be the copy's destination.
            execute("LOCK TABLE keeperhub_version", ())
            return _at_length(work, execute)

        return self._transact(alone, WriteLocks(), timeout)

    def _inspect(self, find_problems: Callable[[Execute], list[str]], timeout: float) -> list[str]:
        return self._transact(partial(_at_length, find_problems), None, timeout)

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
        if not self._is_prepared:
            self._prepare(connection, end)
        began = self._begin(connection, "READ COMMITTED" if locks else "REPEATABLE READ", end)
        # A newer release may migrate the tables while this process runs. Reading the version also
        # holds off a migration that starts by locking that table.
        statements = [*(_take(locks) if locks else []), migration.READ_VERSION]
        rows = connection.script(";".join(statements), end)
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

    def _prepare(self, connection: "Connection", end: float) -> None:
        """Create or migrate the tables, if they need it, in one transaction."""

        def execute(sql: str, values: Sequence[object]) -> list[Any]:
            return connection.execute(sql, values, end)

        self._begin(connection, "READ COMMITTED", end)
        if migration.find_version(execute, self.location) < VERSION:
            # Two transactions that had both read the version would deadlock on locking its table.
            connection.script("COMMIT", end)
            self._begin(connection, "READ COMMITTED", end)
            connection.script(_lock("tables"), end)
            if (version := migration.find_version(execute, self.location)) < VERSION:
                if version:
                    migration.lock_tables(execute, self.location)
                    # A large journal would never be migrated within the time-out of one call.
                    end = time.monotonic() + _MIGRATION_TIMEOUT
                connection.script(_ALLOW_LONG_WORK, end)
                migration.migrate(execute, version)
        connection.script("COMMIT", end)
        self._is_prepared = True

    def _unusable(self, why: str) -> JournalError:
        return JournalError(f"The journal {self.location} cannot be used: {why}.")


def _at_length(work: Callable[[Execute], T], execute: Execute) -> T:
    execute(_ALLOW_LONG_WORK, ())
    return work(execute)


def _lock(*name: str, shared: bool = False) -> str:
    # This is part of the format: all releases that use it must derive the same numbers.
    digest = hashlib.sha256(json.dumps(["keeperhub", *name]).encode()).digest()
    number = int.from_bytes(digest[:8]) >> 1
    return f"SELECT pg_advisory_xact_lock{'_shared' if shared else ''}({number})"


def _take(locks: WriteLocks) -> list[str]:
    lease = [] if locks.lease is None else [_lock("lease", locks.scope, locks.lease)]
    if locks.lease_only:
        return [*lease, "SET LOCAL synchronous_commit = off"]
    return [
        _lock("journal", shared=not locks.whole_journal),
        _lock("scope", locks.scope, shared=not locks.whole_scope),
        *([] if locks.task_id is None else [_lock("task", locks.task_id)]),
        *([] if locks.name is None else [_lock("name", locks.scope, locks.name)]),
        *lease,
    ]


def _commit(began: float, end: float) -> str:
    left = end - began
    return _COMMIT.format(within=left - min(_COMMIT_TIME, left / 4))
