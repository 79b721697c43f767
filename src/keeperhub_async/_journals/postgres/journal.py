"""The journal for workers on several machines.

A transaction that only reads sees one snapshot. One that writes takes its locks first and reads
after, so it decides on the latest facts:

    a change of one task      its scope's lock, shared, and then the task's own
    one that looks at others  its scope's lock, alone

Locks and settings last for one transaction, so none outlives its worker's connection.
"""

import hashlib
import json
import random
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from keeperhub_core import ConfigurationError, JournalError, JournalTimeout

from ..sql import TABLES, VERSION, Query, SQLJournal, Writing, check_version
from .errors import NO_SUCH_TABLE, PostgresError

if TYPE_CHECKING:
    from .connection import Link

T = TypeVar("T")

_STALL = 5.0
"""The server ends the transaction of a worker that is silent for so long, and frees its locks."""
_COMMIT_TIME = 0.1
"""Kept back from a time-out, so that a commit which starts is also heard of."""

_BEGIN = """BEGIN ISOLATION LEVEL {isolation};
    SET LOCAL statement_timeout = {wait};
    SET LOCAL idle_in_transaction_session_timeout = {stall};
    SET LOCAL tcp_user_timeout = {stall};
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
    """Tables in a PostgreSQL database. It connects, and creates them, on first use."""

    def __init__(self, url: str) -> None:
        try:
            from .pool import Pool
            from .url import Address
        except ImportError as error:
            raise ConfigurationError(
                "a PostgreSQL journal needs psycopg 3: pip install 'keeperhub-sdk[postgres]'"
            ) from error
        address = Address(url)
        self._name = str(address)
        self._pool = Pool(address)
        self._has_tables = False

    def __repr__(self) -> str:
        return f"<PostgresJournal at {self._name}>"

    @property
    def location(self) -> str:
        return self._name

    def close(self) -> None:
        self._pool.close()

    def _transact(self, work: Callable[[Query], T], writing: Writing | None, timeout: float) -> T:
        end, pause = time.monotonic() + timeout, 0.002
        causes: list[str] = []
        while True:
            try:
                with self._pool.lend(end) as link:
                    if not self._has_tables:
                        self._create_tables(link, end)
                    return self._attempt(link, work, writing, end)
            except PostgresError as error:
                if error.code == NO_SUCH_TABLE:  # New ones would have forgotten every payment.
                    raise self._unusable(f"{error}; restore it from a backup") from None
                if not error.passing:
                    raise self._unusable(str(error)) from None
                # The last try is often cut short, and the one before it knows more.
                causes = [*(cause for cause in causes[-1:] if cause != str(error)), str(error)]
            time.sleep(max(min(pause * random.uniform(0.5, 1), end - time.monotonic()), 0))
            if time.monotonic() >= end:
                raise JournalTimeout(
                    f"The journal {self._name} stayed locked or out of reach: {'; '.join(causes)}."
                )
            pause = min(pause * 2, 0.25)

    def _attempt(
        self, link: "Link", work: Callable[[Query], T], writing: Writing | None, end: float
    ) -> T:
        began = self._begin(link, "READ COMMITTED" if writing else "REPEATABLE READ", end)
        # Each time, since a newer release may migrate the tables under a running process. The
        # read holds off one that locks this table first.
        locks = _locks(writing) if writing else []
        rows = link.script(";".join([*locks, _VERSION]), end)
        check_version(self._name, rows[-1][0])
        result = work(lambda sql, values: link.query(sql, values, end))
        link.script(_commit(began, end) if writing else "COMMIT", end)
        return result

    def _begin(self, link: "Link", isolation: str, end: float) -> float:
        """Gives a time by which the server's transaction had begun."""
        wait = min(max(end - time.monotonic(), 0.001), 3600)
        sql = _BEGIN.format(isolation=isolation, wait=int(wait * 1000), stall=int(_STALL * 1000))
        ((read_only, _),) = link.script(sql, end)
        # Even to read: a standby that has not yet heard of a send would call its task failed.
        if read_only == "on":
            raise self._unusable("it is read-only or a standby; give the writable primary's URL")
        return time.monotonic()

    def _create_tables(self, link: "Link", end: float) -> None:
        self._begin(link, "READ COMMITTED", end)
        if not link.script(_HAS_TABLES, end):
            link.script(_lock("tables"), end)
            if not link.script(_HAS_TABLES, end):
                # "C" orders ids by code point, as SQLite and Python do, in any database's locale.
                statements = [
                    *(table.format(text='TEXT COLLATE "C"', compact="") for table in TABLES),
                    "CREATE TABLE keeperhub_version (version INTEGER PRIMARY KEY)",
                    f"INSERT INTO keeperhub_version VALUES ({VERSION})",
                ]
                link.script(";".join(statements), end)
        link.script("COMMIT", end)
        self._has_tables = True

    def _unusable(self, why: str) -> JournalError:
        return JournalError(f"The journal {self._name} cannot be used: {why}.")


def _lock(*name: str, shared: bool = False) -> str:
    # Part of the format: releases that share a database must derive the same numbers.
    digest = hashlib.sha256(json.dumps(["keeperhub", *name]).encode()).digest()
    number = int.from_bytes(digest[:8]) >> 1
    return f"SELECT pg_advisory_xact_lock{'_shared' if shared else ''}({number})"


def _locks(writing: Writing) -> list[str]:
    scope = _lock("scope", writing.scope, shared=not writing.whole_scope)
    if writing.whole_scope or writing.task_id is None:
        return [scope]
    return [scope, _lock("task", writing.scope, writing.task_id)]


def _commit(began: float, end: float) -> str:
    left = end - began
    return _COMMIT.format(within=left - min(_COMMIT_TIME, left / 4))
