"""The default journal: one SQLite file, shared by the processes of one machine."""

import contextlib
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable
from typing import TypeVar

from keeperhub_core._errors import JournalError, JournalTimeout

from .sql import TABLES, VERSION, Query, SQLJournal, Writing

T = TypeVar("T")

_APPLICATION_ID = 0x4B484A31  # "KHJ1"
_CONTENDED = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_PROTOCOL")
_CURES = {
    "SQLITE_READONLY": "is read-only; make it and its folder writable",
    "SQLITE_FULL": "is on a full disk; free some space",
    "SQLITE_CANTOPEN": "cannot be opened; check that it is a file, and its permissions",
    "SQLITE_NOTADB": "is corrupt, or not a journal; check the path, or restore it from a backup",
    "SQLITE_CORRUPT": "is corrupt; restore it from a backup, since it records what was paid",
}

_registry = threading.Lock()
_journals: "weakref.WeakSet[SQLiteJournal]" = weakref.WeakSet()
_held_over_fork: "list[SQLiteJournal]" = []
# Closing any descriptor of a file drops the whole process's locks on it, so none may connect
# while another thread still holds the one that created the file.
_opening = threading.Lock()


class SQLiteJournal(SQLJournal):
    """A file on a local disk, readable by its owner only. It is opened on first use."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = os.path.abspath(os.path.expanduser(path))
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None
        with _registry:
            _journals.add(self)

    def __repr__(self) -> str:
        return f"SQLiteJournal({self.path!r})"

    def close(self) -> None:
        with self._lock:
            self._disconnect()

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def _transact(self, work: Callable[[Query], T], writing: Writing | None, timeout: float) -> T:
        end, pause = time.monotonic() + timeout, 0.001
        # The waiting is done here rather than in SQLite, so that other threads can read meanwhile.
        while self._lock.acquire(timeout=max(end - time.monotonic(), 0)):
            try:
                return self._attempt(work, writing is not None)
            except (sqlite3.Error, OSError) as error:
                code = "_".join(getattr(error, "sqlite_errorname", "").split("_")[:2])
                if code not in _CONTENDED:
                    self._disconnect()
                    cure = _CURES.get(code, f"cannot be used: {error}")
                    raise JournalError(f"The journal {self.path} {cure}.") from error
            finally:
                self._lock.release()
            if (left := end - time.monotonic()) <= 0:
                break
            time.sleep(min(pause, left))
            pause = min(pause * 2, 0.02)
        raise JournalTimeout(f"The journal {self.path} stayed locked by something else.")

    def _attempt(self, work: Callable[[Query], T], writes: bool) -> T:
        connection = self._connection = self._connection or self._connect()
        with connection:
            connection.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
            # Each time, since a newer release may migrate the file under a running process.
            self._check_version(connection.execute("PRAGMA user_version").fetchone()[0])
            return work(lambda sql, values: connection.execute(sql, values).fetchall())

    def _check_version(self, version: int) -> None:
        if version > VERSION:
            raise JournalError(
                f"The journal {self.path} is in format {version}, from a newer keeperhub-sdk; "
                "upgrade to use it."
            )

    def _connect(self) -> sqlite3.Connection:
        os.makedirs(os.path.dirname(self.path), mode=0o700, exist_ok=True)
        with _opening:
            with contextlib.suppress(FileExistsError):
                os.close(os.open(self.path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
            connection = sqlite3.connect(
                self.path, timeout=0, isolation_level=None, check_same_thread=False
            )
        try:
            # A send must survive a power cut; on macOS, only fullfsync reaches the disk.
            connection.executescript("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")
            if self._is_empty(connection):
                self._create(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    def _is_empty(self, connection: sqlite3.Connection) -> bool:
        application, version, tables = connection.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) "
            "FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if application == _APPLICATION_ID:
            self._check_version(version)
            return False
        if application or tables:
            raise JournalError(f"{self.path} is another program's database, not a journal.")
        return True

    def _create(self, connection: sqlite3.Connection) -> None:
        os.chmod(self.path, 0o600)  # Before the -wal and -shm files, which copy its mode.
        connection.execute("PRAGMA journal_mode = WAL")
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            if self._is_empty(connection):
                for table in TABLES:
                    connection.execute(table.format(text="TEXT", compact="WITHOUT ROWID"))
                connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
                connection.execute(f"PRAGMA user_version = {VERSION}")


def _before_fork() -> None:
    # A child that inherits a connection believes it holds locks that only its parent holds, and
    # can lose committed writes. So none is open at the fork, and each side connects afresh.
    _registry.acquire()
    for journal in _journals:
        journal._lock.acquire()
        _held_over_fork.append(journal)
        journal._disconnect()


def _after_fork() -> None:
    while _held_over_fork:
        _held_over_fork.pop()._lock.release()
    _registry.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )
