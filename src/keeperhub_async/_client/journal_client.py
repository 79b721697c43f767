"""One service's tasks in one journal."""

import os
import sys
from collections.abc import Iterator
from typing import TypeAlias, get_args

from keeperhub_core import ConfigurationError, JournalError, Task, TaskState
from keeperhub_core.formatting import quote_value
from keeperhub_core.machine import Stored, UseJournal, read_task
from keeperhub_core.parsing import parse_task_id

from .._journals.base import Journal
from .._journals.memory import MemoryJournal
from .._journals.sqlite import SQLiteJournal

JournalSetting: TypeAlias = Journal | str | os.PathLike[str] | None

TIMEOUT = 30.0
_PAGE = 500


def _default_path() -> str:
    if sys.platform == "win32":
        folder = os.environ.get("LOCALAPPDATA") or "~/AppData/Local"
    elif sys.platform == "darwin":
        folder = "~/Library/Application Support"
    else:
        folder = os.environ.get("XDG_STATE_HOME", "")
        folder = folder if os.path.isabs(folder) else "~/.local/state"
    return os.path.join(folder, "keeperhub-sdk", "journal.db")


def _open(setting: str | os.PathLike[str] | None) -> Journal:
    if setting is None:
        setting = os.environ.get("KEEPERHUB_JOURNAL", "").strip() or _default_path()
    if isinstance(setting, os.PathLike):
        return SQLiteJournal(setting)
    if not isinstance(setting, str) or not setting.strip() or "\0" in setting:
        raise ConfigurationError("journal must be a path, a postgresql:// URL or a Journal")
    if setting == ":memory:":
        return MemoryJournal()
    if setting.startswith(("postgresql://", "postgres://")):
        from .._journals.postgres.journal import PostgresJournal

        return PostgresJournal(setting)
    path = setting.removeprefix("sqlite:///")
    if "://" in path or not path:  # Not shown: it may hold a password.
        raise ConfigurationError("a journal's URL must start with postgresql:// or sqlite:///")
    return SQLiteJournal(path)


class JournalClient:
    """Every method blocks."""

    def __init__(self, journal: JournalSetting, base_url: str, namespace: str | None) -> None:
        if namespace is not None and not (isinstance(namespace, str) and namespace.isprintable()):
            raise ConfigurationError(
                f"namespace must be printable text, not {quote_value(namespace)}"
            )
        self._owned = not isinstance(journal, Journal)
        self.journal = journal if isinstance(journal, Journal) else _open(journal)
        # Never the API key: rotating one must forget nothing.
        self.scope = f"{base_url} {(namespace or '').strip()}".strip()

    def use(self, command: UseJournal) -> Stored | JournalError:
        try:
            return self.journal.use(self.scope, command)
        except JournalError as error:
            return error
        except Exception as error:  # After a send, even a journal's bug must not hide the outcome.
            failure = JournalError(f"The journal failed: {error!r}")
            failure.__cause__ = error
            return failure

    def task(self, task_id: str) -> Task | None:
        command = UseJournal(task_id=parse_task_id(task_id), timeout=TIMEOUT)
        document = self.journal.use(self.scope, command).document
        return None if document is None else read_task(document)

    def tasks(self, state: TaskState | None = None, after: str = "") -> Iterator[Task]:
        if state not in (None, *get_args(TaskState)):
            raise ConfigurationError(
                f"state is one of {get_args(TaskState)}, not {quote_value(state)}"
            )
        while page := self.journal.page(
            self.scope, state=state, after=after, limit=_PAGE, timeout=TIMEOUT
        ):
            for task in map(read_task, page):
                after = task.task_id
                yield task

    def pin(self, name: str, value: str | None = None) -> str | None:
        return self.journal.pin(self.scope, name, value, timeout=TIMEOUT)

    def close(self) -> None:
        if self._owned:
            self.journal.close()
