"""A journal in memory, for tests."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import islice
from typing import TypeVar

from keeperhub_core import JournalTimeout, TaskEvent
from keeperhub_core._shared import TaskQuery, total
from keeperhub_core.machine import MemoryStore, Row, Stored, UseJournal

from .base import Entry, Journal, Sums
from .locks import ForkSafe, LockTimeout, call_locked

T = TypeVar("T")


class MemoryJournal(Journal, ForkSafe):
    """A journal for tests, which threads can share.

    It forgets everything when the process ends. After that, only KeeperHub's 24-hour idempotency
    key prevents a second payment.
    """

    blocks = False

    def __init__(self) -> None:
        self._store = MemoryStore()
        self._pins: dict[tuple[str, str], str] = {}
        super().__init__()

    @property
    def location(self) -> str:
        return ":memory:"

    def use(self, scope: str, command: UseJournal) -> Stored:
        return self._locked(
            lambda: self._store.in_scope(scope).use(command, time.monotonic()), command.timeout
        )

    def entries(
        self, scope: str, *, state: str | None, after: str, limit: int, timeout: float
    ) -> list[Entry]:
        def read() -> list[Entry]:
            entries = (
                _entry(row)
                for row in self._store.in_scope(scope)
                if row.summary.task_id > after and state in (None, row.summary.state)
            )
            return list(islice(entries, limit))

        return self._locked(read, timeout)

    def events(self, scope: str, *, after: int, limit: int, timeout: float) -> list[TaskEvent]:
        return self._locked(
            lambda: self._store.in_scope(scope).events[after : after + limit], timeout
        )

    def search(
        self, scope: str, query: TaskQuery, *, limit: int, timeout: float
    ) -> list[tuple[float, Entry]]:
        rows = self._select(scope, query, timeout)
        rows.sort(key=lambda row: (row.summary.at, row.summary.task_id), reverse=True)
        return [(row.summary.at, _entry(row)) for row in rows[:limit]]

    def count(self, scope: str, query: TaskQuery, *, timeout: float) -> dict[str, int]:
        return Counter(row.summary.state for row in self._select(scope, query, timeout))

    def paid_after(self, scope: str, times: Sequence[float], *, timeout: float) -> list[Sums]:
        sums: list[Sums] = [{} for _ in times]
        for row in self._select(scope, TaskQuery(state="paid"), timeout):
            task = row.summary
            for since, each in zip(times, sums, strict=True):
                if task.at > since:
                    key = (task.chain_id, task.asset)
                    each[key] = total([each[key], task.amount]) if key in each else task.amount
        return sums

    def update_fact(
        self, scope: str, name: str, change: Callable[[str | None], str], *, timeout: float
    ) -> str:
        def update() -> str:
            store = self._store.in_scope(scope)
            stored = store.use(UseJournal(task_id=None, timeout=timeout, read_facts=(name,)))
            value = change(stored.facts.get(name))
            store.use(UseJournal(task_id=None, timeout=timeout, write_facts={name: value}))
            return value

        return self._locked(update, timeout)

    def scopes(self, *, timeout: float) -> list[str]:
        return self._locked(self._store.scopes, timeout)

    def pin(self, scope: str, name: str, value: str | None, *, timeout: float) -> str | None:
        if value is None:
            return self._pins.get((scope, name))
        return self._locked(lambda: self._pins.setdefault((scope, name), value), timeout)

    def set_pause(self, scope: str, document: str | None, *, timeout: float) -> None:
        self._locked(lambda: setattr(self._store.in_scope(scope), "pause", document), timeout)

    def check(self, *, timeout: float) -> list[str]:
        return []  # There is no storage to be damaged.

    def rebuild_totals(self, *, timeout: float) -> None:
        """The totals in memory cannot differ from the tasks."""

    def close(self) -> None:
        """It holds no file or connection."""

    def _select(self, scope: str, query: TaskQuery, timeout: float) -> list[Row]:
        return self._locked(
            lambda: [row for row in self._store.in_scope(scope) if query.matches(row.summary)],
            timeout,
        )

    def _locked(self, work: Callable[[], T], timeout: float) -> T:
        try:
            return call_locked(self._lock, timeout, work)
        except LockTimeout:
            raise JournalTimeout("The journal in memory stayed locked by another thread.") from None


def _entry(row: Row) -> Entry:
    return Entry(task_id=row.summary.task_id, state=row.summary.state, document=row.document)
