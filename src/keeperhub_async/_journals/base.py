"""The interface that every journal implements."""

import abc
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import ClassVar

import attrs

from keeperhub_core import JournalError, TaskEvent
from keeperhub_core._shared import TaskQuery
from keeperhub_core.machine import Stored, UseJournal

Sums = dict[tuple[int, str], Decimal]
"""An amount for each chain's id and asset."""


class NeverReached(JournalError):
    """The journal's server has never answered, so every other use would fail in the same way."""


@attrs.frozen(kw_only=True)
class Entry:
    """A task's document, with the id and state that the journal stores beside it."""

    task_id: str
    state: str
    document: str


class Journal(abc.ABC):
    """A store of tasks, which several clients and threads may share.

    Only this package's own journals implement it, and its methods may change in any release.

    A ``scope`` names the tasks of one service and namespace. Each method returns within its
    ``timeout``, in seconds, or raises ``JournalTimeout``, unless it has to migrate the journal. It
    raises nothing else but ``JournalError``, or the exception that a command's ``change`` raised.
    """

    blocks: ClassVar[bool] = True
    """Whether the async client must call the journal from a worker thread."""

    @property
    @abc.abstractmethod
    def location(self) -> str:
        """Where the journal is, in a form that is safe to print."""

    @abc.abstractmethod
    def use(self, scope: str, command: UseJournal) -> Stored:
        """Run the command as one transaction, which is durable when this method returns."""

    @abc.abstractmethod
    def entries(
        self, scope: str, *, state: str | None, after: str, limit: int, timeout: float
    ) -> list[Entry]:
        """Return up to ``limit`` tasks whose ids follow ``after``, in the order of their ids.

        If ``state`` is given, only the tasks in that state are returned.
        """

    @abc.abstractmethod
    def events(self, scope: str, *, after: int, limit: int, timeout: float) -> list[TaskEvent]:
        """Return up to ``limit`` events whose ids follow ``after``, in order.

        An event must never become visible after one with a greater id.
        """

    @abc.abstractmethod
    def search(
        self, scope: str, query: TaskQuery, *, limit: int, timeout: float
    ) -> list[tuple[float, Entry]]:
        """Return up to ``limit`` selected tasks with their times, by descending time and id."""

    @abc.abstractmethod
    def count(self, scope: str, query: TaskQuery, *, timeout: float) -> dict[str, int]:
        """Return how many of the selected tasks are in each state that has any."""

    @abc.abstractmethod
    def paid_after(self, scope: str, times: Sequence[float], *, timeout: float) -> list[Sums]:
        """Return what the tasks that were paid after each time spent, all from one snapshot."""

    @abc.abstractmethod
    def update_fact(
        self, scope: str, name: str, change: Callable[[str | None], str], *, timeout: float
    ) -> str:
        """Replace a fact with what ``change`` makes of it, in one transaction, and return that."""

    @abc.abstractmethod
    def scopes(self, *, timeout: float) -> list[str]:
        """Return the scopes that have tasks, in order."""

    @abc.abstractmethod
    def pin(self, scope: str, name: str, value: str | None, *, timeout: float) -> str | None:
        """Return the first value ever given for this name. A ``value`` of None only reads."""

    @abc.abstractmethod
    def set_pause(self, scope: str, document: str | None, *, timeout: float) -> None:
        """Store the scope's pause, for ``Stored.pause`` to return. None ends the pause.

        A transaction that read the earlier value must not commit after this method returns.
        """

    @abc.abstractmethod
    def check(self, *, timeout: float) -> list[str]:
        """Look for damage in every scope, and describe each problem in a sentence."""

    @abc.abstractmethod
    def rebuild_totals(self, *, timeout: float) -> None:
        """Compute the stored running totals again from the tasks."""

    @abc.abstractmethod
    def close(self) -> None:
        """Release files and connections. The journal reopens them if it is used again.

        It must not wait for a transaction to end, since a signal handler may call it during one.
        """
