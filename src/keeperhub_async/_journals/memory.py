"""The journal that forgets."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

from keeperhub_core import JournalTimeout
from keeperhub_core.machine import MemoryStore, Stored, UseJournal

from .base import Journal
from .forks import Guarded


class MemoryJournal(Journal, Guarded):
    """For tests. Once the process ends, only KeeperHub's 24-hour key stops a second payment."""

    blocks = False

    def __init__(self) -> None:
        self._stores: defaultdict[str, MemoryStore] = defaultdict(MemoryStore)
        self._pins: dict[tuple[str, str], str] = {}
        super().__init__()

    @property
    def location(self) -> str:
        return ":memory:"

    @contextlib.contextmanager
    def _alone(self, timeout: float) -> Iterator[None]:
        if not self._lock.acquire(timeout=max(timeout, 0)):
            raise JournalTimeout("The journal in memory stayed locked by another thread.")
        try:
            yield
        finally:
            self._lock.release()

    def use(self, scope: str, command: UseJournal) -> Stored:
        with self._alone(command.timeout):
            return self._stores[scope].use(command, time.monotonic())

    def page(
        self, scope: str, *, state: str | None, after: str, limit: int, timeout: float
    ) -> list[str]:
        with self._alone(timeout):
            documents = (
                row.document
                for row in self._stores[scope]
                if row.summary.task_id > after and state in (None, row.summary.state)
            )
            return list(islice(documents, limit))

    def set_pause(self, scope: str, document: str | None, *, timeout: float) -> None:
        with self._alone(timeout):
            self._stores[scope].pause = document

    def pin(self, scope: str, name: str, value: str | None, *, timeout: float) -> str | None:
        with self._alone(timeout):
            if value is not None:
                self._pins.setdefault((scope, name), value)
            return self._pins.get((scope, name))
