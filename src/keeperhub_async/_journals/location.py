"""Turns the ``journal`` setting, or the environment, into a journal."""

import contextlib
import os
import sys
from typing import TypeAlias

from keeperhub_core import ConfigurationError, JournalError
from keeperhub_core._shared import POSTGRES_SCHEMES, check_unquoted

from .base import Journal
from .memory import MemoryJournal
from .sql import moving
from .sql.journal import SQLJournal
from .sqlite import SQLiteJournal, resolve_path

JournalSetting: TypeAlias = Journal | str | os.PathLike[str] | None

VARIABLE = "KEEPERHUB_JOURNAL"
_DEFAULT_FILE = os.path.join("keeperhub-sdk", "journal.db")


def default_path() -> str:
    """Return the path of the journal in this platform's folder for application state."""
    if sys.platform == "win32":
        return os.path.join(os.environ.get("LOCALAPPDATA") or "~/AppData/Local", _DEFAULT_FILE)
    if sys.platform == "darwin":
        return os.path.join("~/Library/Application Support", _DEFAULT_FILE)
    folder = os.environ.get("XDG_STATE_HOME", "")
    if folder.strip():
        resolve_path("XDG_STATE_HOME", folder)
    # The XDG specification says to ignore a value that is empty or relative.
    return os.path.join(folder if os.path.isabs(folder) else "~/.local/state", _DEFAULT_FILE)


def open_journal(setting: str | os.PathLike[str]) -> Journal:
    """Return the journal for a path, a URL or ``":memory:"``, without connecting to it."""
    if isinstance(setting, os.PathLike):
        return SQLiteJournal(setting)
    if not isinstance(setting, str):
        raise ConfigurationError("journal must be a path, a postgresql:// URL or a Journal.")
    if setting == ":memory:":
        return MemoryJournal()
    if setting.startswith(POSTGRES_SCHEMES):
        from .postgres.journal import PostgresJournal

        return PostgresJournal(setting)
    path = setting.removeprefix("sqlite:///")
    if "://" in path:  # The errors do not show the URL, which may hold a password.
        check_unquoted("journal", path)
        raise ConfigurationError("A journal's URL must start with postgresql:// or sqlite:///.")
    return SQLiteJournal(path)


def copy_journal(source: str | os.PathLike[str], destination: str | os.PathLike[str]) -> int:
    """Move everything in a journal to an unused one, and return the number of tasks.

    The copy is checked, and the source is then retired: every client refuses it, even one that has
    it open. If this is interrupted, call it again with the same two journals.

    Args:
        source: The journal's path or ``postgresql://`` URL.
        destination: A new file's path, or the URL of a database or schema with no journal's rows.

    Raises:
        ConfigurationError: A setting is neither a path nor such a URL.
        JournalError: The source has no tasks or has moved elsewhere, the destination has been used,
            or either cannot be used.
    """
    old, new = open_journal(source), open_journal(destination)
    if not (isinstance(old, SQLJournal) and isinstance(new, SQLJournal)):
        raise ConfigurationError("A journal in memory cannot be copied, or copied to.")
    if isinstance(old, SQLiteJournal) and not os.path.exists(old.path):
        raise JournalError(f"There is no journal at {old.path}.")
    with contextlib.closing(old), contextlib.closing(new):
        return moving.move(old, new)
