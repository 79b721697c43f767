"""The default journal: one SQLite file, shared by the processes of one machine."""

import contextlib
import os
import re
import sqlite3
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from keeperhub_core import ConfigurationError, JournalError, JournalTimeout
from keeperhub_core.parsing import check_unquoted

from ..locks import CLOSE_WAIT, ForkSafe, LockTimeout, call_locked
from ..sql.journal import SQLJournal, WriteLocks
from ..sql.tables import TABLES, VERSION, Execute, check_version
from . import files, totals

T = TypeVar("T")

_APPLICATION_ID = 0x4B484A31  # "KHJ1"
_LOCK_ERRORS = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_PROTOCOL")
_EXPLANATIONS = {
    "SQLITE_READONLY": "is read-only; make it, its folder and any -wal and -shm files writable",
    "SQLITE_FULL": "is on a full disk; free some space",
    "SQLITE_IOERR": "cannot be read or written; check its disk, and that it is not full",
    "SQLITE_CANTOPEN": "cannot be opened; check that it is a file, and its permissions",
    "SQLITE_NOTADB": "is corrupt, or not a journal; check the path, or restore it from a backup",
    "SQLITE_CORRUPT": "is corrupt; restore it from a backup, since it records what was paid",
}
# A mistyped database URL that was taken for a path would give each worker a journal of its own.
_LOOKS_LIKE_A_DATABASE = re.compile(
    r"""[\s'"]*(postgres(ql)?(:|/+[^/]*@)|(host|hostaddr|port|dbname|user|password|service) *=)""",
    re.IGNORECASE,
)

# Closing any descriptor of a file drops all of the process's locks on that file. So no thread may
# connect while another still holds the descriptor with which it created the file.
_opening_lock = threading.Lock()


def advice_for_quoted_path(path: str | os.PathLike[str]) -> str:
    """Say how to correct a quoted setting that has so far selected the file at ``path``."""
    path = os.path.expanduser(path)
    each = "" if os.path.isabs(path) else " (and another under each other working directory)"
    return (
        f"So far it has meant the file {os.path.abspath(path)}{each}. If that file exists, it "
        "records what was paid: stop the programs that use it and move it, with its -wal file, to "
        "the intended path before you remove the quotes."
    )


class SQLiteJournal(SQLJournal, ForkSafe):
    """A journal in a file on a local disk, which only its owner can read.

    Args:
        path: The file. It is opened on first use, and created with its folder if need be.

    Raises:
        ConfigurationError: If the path is in quotes, or looks like a mistyped database URL.
    """

    _totals = totals.TOTALS
    _has_totals = staticmethod(totals.has_totals)
    _build_totals = staticmethod(totals.build_totals)

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if _LOOKS_LIKE_A_DATABASE.match(os.fspath(path)):  # It may hold a password, so hide it.
            raise ConfigurationError(
                "The journal's path looks like a database; give that as text, in the form "
                "postgresql://user:password@host:5432/database."
            )
        check_unquoted("journal", os.fspath(path), advice_for_quoted_path(path))
        self.path = os.path.abspath(os.path.expanduser(path))
        self._connection: sqlite3.Connection | None = None
        self._files: files.Files = {}
        self._close_requested = False
        super().__init__()

    def __repr__(self) -> str:
        return f"SQLiteJournal({self.path!r})"

    @property
    def location(self) -> str:
        return self.path

    def close(self) -> None:
        self._close_requested = True
        with contextlib.suppress(LockTimeout):
            call_locked(self._lock, CLOSE_WAIT, self._close_if_requested)

    def _close_if_requested(self) -> None:
        if self._close_requested:
            self._disconnect()
            self._files, self._close_requested = {}, False

    def _before_fork(self) -> None:
        # A child that inherits a connection believes that it holds its parent's file locks, and
        # can lose committed writes. So the parent disconnects, and each process connects again.
        self._disconnect()

    def _now(self, execute: Execute) -> float:
        return time.time()

    def _check_storage(self, execute: Execute) -> list[str]:
        return [
            f"SQLite's integrity check says: {' '.join(finding.split())}. "
            "Restore the journal from a backup."
            for (finding,) in execute("PRAGMA integrity_check(10)", ())
            if finding != "ok"
        ]

    def _transact(
        self, work: Callable[[Execute], T], locks: WriteLocks | None, timeout: float
    ) -> T:
        # This loop does the waiting, and not SQLite, so that other threads can read meanwhile.
        end, delay = time.monotonic() + timeout, 0.001
        while True:
            try:
                wait = end - time.monotonic()
                return call_locked(self._lock, wait, lambda: self._attempt(work, locks))
            except LockTimeout:
                holder = "another thread of this process"
            except (sqlite3.Error, OSError, UnicodeError) as error:
                if (code := _error_code(error)) not in _LOCK_ERRORS:
                    explanation = _EXPLANATIONS.get(code, f"cannot be used: {error}")
                    raise JournalError(f"The journal {self.path} {explanation}.") from error
                holder = "something else"
            if (left := end - time.monotonic()) <= 0:
                raise JournalTimeout(f"The journal {self.path} stayed locked by {holder}.")
            time.sleep(min(delay, left))
            delay = min(delay * 2, 0.02)

    def _attempt(self, work: Callable[[Execute], T], locks: WriteLocks | None) -> T:
        try:
            self._check_files()
            connection = self._connection or self._connect()
            if locks:
                # A send must survive a power cut, but a lease need not.
                connection.execute(
                    f"PRAGMA synchronous = {'NORMAL' if locks.lease_only else 'FULL'}"
                )
            with connection:
                connection.execute("BEGIN IMMEDIATE" if locks else "BEGIN")
                # A newer release may migrate the file while this process runs.
                check_version(self.path, connection.execute("PRAGMA user_version").fetchone()[0])
                result = work(lambda sql, values: connection.execute(sql, values).fetchall())
            if locks:
                self._check_files()  # The commit may have gone to a file that was just deleted.
            return result
        except (sqlite3.Error, OSError, KeyboardInterrupt) as error:
            if _error_code(error) not in _LOCK_ERRORS:
                self._disconnect()
            raise
        finally:
            self._close_if_requested()

    def _check_files(self) -> None:
        """SQLite would go on writing to a deleted file, where no later process could find it."""
        if lost := files.lost(self._files):
            self._disconnect()
            if self.path in lost:
                advice = "put the right file there and start again"
            else:
                advice = 'stop every program that uses the journal, and run "keeperhub doctor"'
            raise JournalError(
                f"The journal's file {lost[0]} was deleted or replaced while in use; {advice}."
            )

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection is None:
            return
        with contextlib.closing(connection):
            lost = files.lost(self._files)
            if not lost:
                # The -wal and -shm files may be new ones by the time of the next connection.
                self._files = {path: self._files[path] for path in self._files.keys() & {self.path}}
            elif not any(map(os.path.exists, lost)):
                # This connection can still read the commits in a deleted -wal file, so it copies
                # them into the main file. That is not safe if another process has made a new one.
                with contextlib.suppress(sqlite3.Error):
                    connection.executescript(
                        "PRAGMA busy_timeout = 1000; PRAGMA wal_checkpoint(FULL)"
                    )

    def _connect(self) -> sqlite3.Connection:
        os.makedirs(os.path.dirname(self.path), mode=0o700, exist_ok=True)
        files.check_before_opening(self.path)
        with _opening_lock:
            with contextlib.suppress(FileExistsError):
                os.close(os.open(self.path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
            connection = sqlite3.connect(
                self.path, timeout=0, isolation_level=None, check_same_thread=False
            )
        try:
            connection.text_factory = _decode
            # On macOS, only fullfsync reaches the disk.
            connection.executescript("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")
            if self._is_empty(connection):
                self._create_tables(connection)
            self._files = files.snapshot(self.path)
        except BaseException:
            connection.close()
            raise
        self._connection = connection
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

    def _create_tables(self, connection: sqlite3.Connection) -> None:
        os.chmod(self.path, 0o600)  # The -wal and -shm files copy this mode when they are created.
        connection.execute("PRAGMA journal_mode = WAL")
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            if self._is_empty(connection):
                for table in TABLES:
                    connection.execute(table.format(text="TEXT", compact="WITHOUT ROWID"))
                connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
                connection.execute(f"PRAGMA user_version = {VERSION}")


def _error_code(error: BaseException) -> str:
    """Return SQLite's primary error code, such as ``SQLITE_BUSY``, or "" for another error."""
    return "_".join(getattr(error, "sqlite_errorname", "").split("_")[:2])


def _decode(text: bytes) -> str:
    """Decode a stored text. A damaged one makes its own task unreadable, and not the whole page."""
    try:
        return text.decode()
    except UnicodeDecodeError:
        return repr(text)
