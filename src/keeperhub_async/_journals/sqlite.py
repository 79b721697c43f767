"""The default journal: one SQLite file, shared by the processes of one machine.

It uses SQLite's rollback journal and not its write-ahead log, so that the one file holds every
commit. The price is that a commit must wait for the readers, so no read here lasts long.
"""

import contextlib
import os
import random
import re
import sqlite3
import stat
import threading
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from keeperhub_core import ConfigurationError, JournalError, JournalTimeout
from keeperhub_core._shared import check_unquoted

from .locks import CLOSE_WAIT, ForkSafe, LockTimeout, call_locked
from .sql import schema
from .sql.journal import SQLJournal, WriteLocks
from .sql.tables import Dialect, Execute

T = TypeVar("T")

_APPLICATION_ID = 0x4B484A31  # "KHJ1"
_LOCK_ERRORS = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_PROTOCOL")
_EXPLANATIONS = {
    "SQLITE_READONLY": "is read-only; make it and its folder writable",
    "SQLITE_FULL": "is on a full disk; free some space",
    "SQLITE_IOERR": "cannot be read or written; check its disk, and that it is not full",
    "SQLITE_CANTOPEN": "cannot be opened; check that it is a file, and its permissions",
    "SQLITE_NOTADB": "is corrupt, or not a journal; check the path, or restore it from a backup",
    "SQLITE_CORRUPT": "is corrupt; restore it from a backup, since it records what was paid",
}
_SMALLEST_PAGE = 512
_WAL_PATIENCE = 3.0
"""How many seconds to wait for the other programs that have the file open in WAL mode."""

# Closing any descriptor of a file drops all of the process's locks on that file. So no thread may
# connect while another still holds the descriptor with which it created the file.
_opening_lock = threading.Lock()


class _OpenInWALMode(Exception):
    """The file cannot leave WAL mode, because another connection has it open."""


class SQLiteJournal(SQLJournal, ForkSafe):
    """A journal in a file on a local disk, which only its owner can read.

    Args:
        path: The file. It is opened on first use, and created with its folder if need be.

    Raises:
        ConfigurationError: If the path is empty, is in quotes, holds an unexpanded variable, or
            looks like a mistyped database URL.
    """

    _dialect = Dialect(
        key_type="TEXT",
        compact_table="WITHOUT ROWID",
        searched_columns=", state, chain_id, search_text",
        add_integers="add_integers({}, {})",
        drop_triggers=tuple(
            f"DROP TRIGGER IF EXISTS keeperhub_totals_{event}"
            for event in ("insert", "update", "delete")
        ),
    )

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = resolve_path("journal", os.fspath(path))
        self._connection: sqlite3.Connection | None = None
        self._opened_file: os.stat_result | None = None
        self._close_requested = False
        super().__init__()

    def __repr__(self) -> str:
        return f"SQLiteJournal({self.path!r})"

    @property
    def location(self) -> str:
        return self.path

    def scopes(self, *, timeout: float) -> list[str]:
        # Asking whether a journal is in use must not create one.
        return super().scopes(timeout=timeout) if os.path.lexists(self.path) else []

    def close(self) -> None:
        self._close_requested = True
        with contextlib.suppress(LockTimeout):
            call_locked(self._lock, CLOSE_WAIT, self._close_if_requested)

    def _close_if_requested(self) -> None:
        if self._close_requested:
            self._disconnect()
            self._opened_file, self._close_requested = None, False

    def _before_fork(self) -> None:
        # A child that inherits a connection believes that it holds its parent's file locks, and
        # can lose committed writes. So the parent disconnects, and each process connects again.
        self._disconnect()

    def _now(self, execute: Execute) -> float:
        return time.time()

    def _inspect(self, find_problems: Callable[[Execute], list[str]], timeout: float) -> list[str]:
        # Copying the pages to a temporary file takes far less time than checking them.
        def take_copy(_: Execute) -> None:
            assert self._connection
            self._connection.backup(copy)

        with contextlib.closing(sqlite3.connect("")) as copy:
            copy.text_factory = _decode
            self._transact(take_copy, None, timeout)
            try:
                return [
                    f"SQLite's integrity check says: {' '.join(finding.split())}. "
                    "Restore the journal from a backup."
                    for (finding,) in copy.execute("PRAGMA integrity_check(10)")
                    if finding != "ok"
                ] or find_problems(_executor(copy))
            except sqlite3.Error as error:
                raise self._explain(error) from error

    def _transact(
        self, work: Callable[[Execute], T], locks: WriteLocks | None, timeout: float
    ) -> T:
        # This loop does the waiting, and not SQLite, so that other threads can read meanwhile.
        start, holder = time.monotonic(), "something else"
        end = start + timeout
        for _ in _attempts_until(end):
            try:
                wait = end - time.monotonic()
                return call_locked(self._lock, wait, lambda: self._attempt(work, locks, end))
            except LockTimeout:
                holder = "another thread of this process"
            except _OpenInWALMode:
                holder = "a program that has it open in WAL mode, such as an older keeperhub-sdk"
                if time.monotonic() - start > _WAL_PATIENCE:
                    raise JournalError(
                        f"The journal {self.path} cannot be migrated while it is held by {holder}. "
                        "Stop that program, and upgrade it."
                    ) from None
            except (sqlite3.Error, OSError, UnicodeError) as error:
                if _error_code(error) not in _LOCK_ERRORS:
                    raise self._explain(error) from error
                holder = "something else"
        raise JournalTimeout(f"The journal {self.path} stayed locked by {holder}.")

    def _explain(self, error: Exception) -> JournalError:
        explanation = _EXPLANATIONS.get(_error_code(error), f"cannot be used: {error}")
        return JournalError(f"The journal {self.path} {explanation}.")

    def _attempt(self, work: Callable[[Execute], T], locks: WriteLocks | None, end: float) -> T:
        try:
            self._check_file()
            connection = self._connection or self._connect()
            with connection:
                connection.execute("BEGIN IMMEDIATE" if locks else "BEGIN")
                # A newer release may migrate the file while this process runs.
                (version,) = connection.execute("PRAGMA user_version").fetchone()
                schema.check_version(self.path, version)
                result = work(_executor(connection))
                _commit(connection, end)
            if locks:
                self._check_file()  # The commit may have gone to a file that was just deleted.
            return result
        except (sqlite3.Error, OSError, KeyboardInterrupt) as error:
            if _error_code(error) not in _LOCK_ERRORS:
                self._disconnect()
            raise
        finally:
            self._close_if_requested()

    def _check_file(self) -> None:
        """SQLite would go on using a deleted file, where no later process could find its work."""
        with contextlib.suppress(FileNotFoundError):
            if not self._opened_file or os.path.samestat(os.stat(self.path), self._opened_file):
                return
        self._disconnect()
        raise JournalError(
            f"The journal's file {self.path} was deleted or replaced while in use; put the right "
            "file there and start again."
        )

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()

    def _connect(self) -> sqlite3.Connection:
        os.makedirs(os.path.dirname(self.path), mode=0o700, exist_ok=True)
        with _opening_lock:
            with contextlib.suppress(FileExistsError):
                os.close(os.open(self.path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
            _check_before_opening(self.path)
            connection = sqlite3.connect(
                self.path, timeout=0, isolation_level=None, check_same_thread=False
            )
        try:
            connection.text_factory = _decode
            connection.create_function("add_integers", 2, lambda a, b: str(int(a) + int(b)))
            # EXTRA also syncs the folder after deleting the rollback journal, which is the act that
            # commits. On macOS, only fullfsync reaches the disk.
            connection.executescript("PRAGMA synchronous = EXTRA; PRAGMA fullfsync = ON")
            version = self._find_version(connection)
            _leave_wal_mode(connection)
            if version < schema.VERSION:
                self._migrate(connection)
            self._opened_file = os.stat(self.path)
        except BaseException:
            connection.close()
            raise
        self._connection = connection
        return connection

    def _find_version(self, connection: sqlite3.Connection) -> int:
        """Return the format of the tables, or 0 if there are none. Refuse one that is unusable."""
        application, version, tables = connection.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) "
            "FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if application == _APPLICATION_ID:
            schema.check_version(self.path, version, oldest=1)
            return int(version)
        if application or tables:
            raise JournalError(f"{self.path} is another program's database, not a journal.")
        return 0

    def _migrate(self, connection: sqlite3.Connection) -> None:
        with connection:
            connection.execute("BEGIN EXCLUSIVE")
            version = self._find_version(connection)  # Another process may have been quicker.
            if version == 0:
                os.chmod(self.path, 0o600)
            if version < schema.VERSION:
                schema.migrate(_executor(connection), self._dialect, version)
                connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
                connection.execute(f"PRAGMA user_version = {schema.VERSION}")


def _check_before_opening(path: str) -> None:
    """Refuse what SQLite would wait on for ever, or would take for a new journal."""
    with contextlib.suppress(FileNotFoundError):  # SQLite creates the target of a dangling link.
        found = os.stat(path)
        if not stat.S_ISREG(found.st_mode):
            raise JournalError(f"The journal {path} is not a file; give a file's path.")
        if 0 < found.st_size < _SMALLEST_PAGE:
            raise JournalError(
                f"The journal {path} is corrupt, or not a journal: it is too short. Check the "
                "path, or restore it from a backup."
            )


def _leave_wal_mode(connection: sqlite3.Connection) -> None:
    """Format 1 used a write-ahead log. Leaving that mode moves its commits into the file."""
    if connection.execute("PRAGMA journal_mode").fetchone() == ("wal",):
        try:
            connection.execute("PRAGMA journal_mode = DELETE").fetchone()
        except sqlite3.Error as error:
            if _error_code(error) in _LOCK_ERRORS:
                raise _OpenInWALMode from error
            raise


def _commit(connection: sqlite3.Connection, end: float) -> None:
    """Wait for the present readers to finish. A commit that has been tried keeps new ones out."""
    for _ in _attempts_until(end):
        try:
            return connection.commit()
        except sqlite3.Error as error:
            if _error_code(error) not in _LOCK_ERRORS:
                raise
    connection.commit()


def _attempts_until(end: float) -> Iterator[None]:
    """Yield at once, and again after each of some short, random waits, until ``end``."""
    delay = 0.001
    yield
    while (left := end - time.monotonic()) > 0:
        time.sleep(min(delay * random.uniform(0.5, 1), left))
        delay = min(delay * 2, 0.02)
        yield


def _executor(connection: sqlite3.Connection) -> Execute:
    return lambda sql, values: connection.execute(sql, values).fetchall()


def _error_code(error: BaseException) -> str:
    """Return SQLite's primary error code, such as ``SQLITE_BUSY``, or "" for another error."""
    return "_".join(getattr(error, "sqlite_errorname", "").split("_")[:2])


def _decode(text: bytes) -> str:
    """Decode a stored text. A damaged one makes its own task unreadable, and not the whole page."""
    try:
        return text.decode()
    except UnicodeDecodeError:
        return repr(text)


_VARIABLE = re.compile(r"\$[A-Za-z_{(]|%[A-Za-z_]\w*%|\{\{")
_DATABASE = re.compile(
    r"""\s*( postgres(ql)?/+[^/]*@
        | (?![A-Za-z]:[\\/]) (//)? [^/\\]* (: | @.*/)   # user:password@, user@host/ or host:port
        | (host|hostaddr|port|dbname|user|password|service) \s* =
        | .*\?\w+= )""",
    re.IGNORECASE | re.VERBOSE,
)


def resolve_path(name: str, path: str) -> str:
    """Return the absolute path that a setting means, or raise ``ConfigurationError``.

    A path that is a slip is refused, since it would open a new journal that knows of no payment.
    No error shows the value, which may be a database's URL with its password.
    """
    check_unquoted(name, path)
    expanded = os.path.expanduser(path)
    if not path.strip() or "\0" in path:
        why = "is empty or is not a path. Give a path or a postgresql:// URL, or leave it unset."
    elif _DATABASE.match(path):
        why = (
            "looks like a database; give that as text, in the form "
            "postgresql://user:password@host:5432/database. If it is a file, give its full path."
        )
    elif _VARIABLE.search(path) or expanded.startswith("~"):
        why = "holds a variable or a ~ that nothing has expanded. Write the full path instead."
    else:
        return os.path.abspath(expanded)
    raise ConfigurationError(f"The value of {name} {why}")
