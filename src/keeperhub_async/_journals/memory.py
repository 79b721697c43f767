"""The journal that forgets."""

import threading
from collections import defaultdict
from itertools import islice

from keeperhub_core._commands import Stored, UseJournal
from keeperhub_core._shelf import Shelf

from .base import Journal


class MemoryJournal(Journal):
    """For tests. Once the process ends, only KeeperHub's 24-hour key stops a second payment."""

    blocks = False

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._shelves: defaultdict[str, Shelf] = defaultdict(Shelf)
        self._pins: dict[tuple[str, str], str] = {}

    def use(self, scope: str, command: UseJournal) -> Stored:
        with self._lock:
            return self._shelves[scope].use(command)

    def page(
        self, scope: str, *, state: str | None, after: str, limit: int, timeout: float
    ) -> list[str]:
        with self._lock:
            documents = (
                row.document
                for row in self._shelves[scope]
                if row.summary.task_id > after and state in (None, row.summary.state)
            )
            return list(islice(documents, limit))

    def pin(self, scope: str, name: str, value: str | None, *, timeout: float) -> str | None:
        with self._lock:
            if value is not None:
                self._pins.setdefault((scope, name), value)
            return self._pins.get((scope, name))
