"""The default journal: one SQLite file, shared by the processes of one machine."""

import contextlib
import os
import re
import sqlite3
import stat
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from keeperhub_core import ConfigurationError, JournalError, JournalTimeout
from keeperhub_core.parsing import check_unquoted

from .forks import Guarded
from .sql import TABLES, VERSION, Query, SQLJournal, Writing, check_version

T = TypeVar("T")

_APPLICATION_ID = 0x4B484A31  # "KHJ1"
_CONTENDED = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_PROTOCOL")
_CURES = {
    "SQLITE_READONLY": "is read-only; make it, its folder and any -wal and -shm files writable",
    "SQLITE_FULL": "is on a full disk; free some space",
    "SQLITE_IOERR": "cannot be read or written; check its disk, and that it is not full",
    "SQLITE_CANTOPEN": "cannot be opened; check that it is a file, and its permissions",
    "SQLITE_NOTADB": "is corrupt, or not a journal; check the path, or restore it from a backup",
    "SQLITE_CORRUPT": "is corrupt; restore it from a backup, since it records what was paid",
}
# As a file's name, a mistyped database would give each worker a journal of its own.
_DATABASE = re.compile(
    r"""[\s'"]*(postgres(ql)?(:|/+[^/]*@)|(host|hostaddr|port|dbname|user|password|service) *=)""",
    re.IGNORECASE,
)

# Closing any descriptor of a file drops the whole process's locks on it, so none may connect
# while another thread still holds the one that created the file.
_opening = threading.Lock()


def advice_for_quoted_path(path: str | os.PathLike[str]) -> str:
    """Say how to correct a quoted setting that has so far selected the file at ``path``."""
    each = "" if os.path.isabs(os.path.expanduser(path)) else " (one for each working directory)"
    return (
        f"So far it has meant the file {os.path.abspath(os.path.expanduser(path))}{each}. If that "
        "file exists, it records what was paid: stop its programs and move it, with its -wal "
        "file, to the intended path before you remove the quotes."
    )


class SQLiteJournal(SQLJournal, Guarded):
    """A file on a local disk, readable by its owner only. It is opened on first use."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if _DATABASE.match(os.fspath(path)):  # Not shown: it may hold a password.
            raise ConfigurationError(
                "the journal's path looks like a database; give that as text, in the form "
                "postgresql://user:password@host:5432/database"
            )
        check_unquoted("journal", os.fspath(path), advice_for_quoted_path(path))
        self.path = os.path.abspath(os.path.expanduser(path))
        self._connection: sqlite3.Connection | None = None
        self._file: os.stat_result | None = None
        super().__init__()

    def __repr__(self) -> str:
        return f"SQLiteJournal({self.path!r})"

    @property
    def location(self) -> str:
        return self.path

    def close(self) -> None:
        with self._lock:
            self._disconnect()
            self._file = None

    def _before_fork(self) -> None:
        # A child that inherits a connection believes it holds locks that only its parent holds,
        # and can lose committed writes. So none is open at the fork, and each side connects afresh.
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
        self._check_file()
        connection = self._connection = self._connection or self._connect()
        with connection:
            connection.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
            # Each time, since a newer release may migrate the file under a running process.
            check_version(self.path, connection.execute("PRAGMA user_version").fetchone()[0])
            result = work(lambda sql, values: connection.execute(sql, values).fetchall())
            connection.execute("COMMIT")  # The block's own would be compiled anew each time.
        return result

    def _check_file(self) -> None:
        """SQLite would go on writing to a deleted file, where no later process could find it."""
        try:
            found = os.stat(self.path)
        except FileNotFoundError:
            found = None
        if self._file and not (found and os.path.samestat(found, self._file)):
            raise JournalError(
                f"The journal {self.path} was deleted or replaced while in use; "
                "put the right file there and start again."
            )
        if found and not stat.S_ISREG(found.st_mode):
            raise JournalError(f"The journal {self.path} is not a file; give a file's path.")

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
            self._file = os.stat(self.path)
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
            check_version(self.path, version)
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
