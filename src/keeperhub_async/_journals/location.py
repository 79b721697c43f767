"""Turns the ``journal`` setting, or the environment, into a journal."""

import os
import sys
from typing import TypeAlias

from keeperhub_core import ConfigurationError
from keeperhub_core._shared import check_unquoted

from .base import Journal
from .memory import MemoryJournal
from .paths import resolve_path
from .sqlite import SQLiteJournal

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
    if setting.startswith(("postgresql://", "postgres://")):
        from .postgres.journal import PostgresJournal

        return PostgresJournal(setting)
    path = setting.removeprefix("sqlite:///")
    if "://" in path:  # The errors do not show the URL, which may hold a password.
        check_unquoted("journal", path)
        raise ConfigurationError("A journal's URL must start with postgresql:// or sqlite:///.")
    return SQLiteJournal(path)
