"""Pay through KeeperHub, once per task: the clients and their journals."""

import importlib
from typing import TYPE_CHECKING

from ._client.driver import escape_logs as _escape_logs
from ._client.endpoints import DEFAULT_BASE_URL
from ._client.health import Health, HealthProblem
from ._client.journal_client import JournalClient, UnreadableTask
from ._client.reports import DailySpending, TaskPage
from ._client.sync_client import KeeperHub
from ._journals.base import Journal
from ._journals.location import copy_journal
from ._journals.memory import MemoryJournal
from ._journals.sqlite import SQLiteJournal
from ._version import __version__

if TYPE_CHECKING:
    from ._client.async_client import AsyncKeeperHub
    from ._journals.postgres.journal import PostgresJournal

__all__ = [
    "DEFAULT_BASE_URL",
    "AsyncKeeperHub",
    "DailySpending",
    "Health",
    "HealthProblem",
    "Journal",
    "JournalClient",
    "KeeperHub",
    "MemoryJournal",
    "PostgresJournal",
    "SQLiteJournal",
    "TaskPage",
    "UnreadableTask",
    "__version__",
    "copy_journal",
]

_escape_logs()

if not TYPE_CHECKING:  # A script should not pay for importing anyio.
    _LAZY = {
        "AsyncKeeperHub": "._client.async_client",
        "PostgresJournal": "._journals.postgres.journal",
    }

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(_LAZY[name], __name__), name)
