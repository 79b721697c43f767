"""The interface that every journal implements."""

import abc
from typing import ClassVar

import attrs

from keeperhub_core import JournalError
from keeperhub_core.machine import Stored, UseJournal


class NeverReached(JournalError):
    """The journal's server has never answered, so every other use would fail in the same way."""


@attrs.frozen(kw_only=True)
class Entry:
    """A task's document, with the id and state that the journal stores beside it, if any."""

    document: str
    task_id: str | None = None
    state: str | None = None


class Journal(abc.ABC):
    """A store of tasks, which several clients and threads may share.

    A subclass must implement ``use``, ``page`` and ``pin``. The other methods are optional.

    Each method takes a ``scope``, which separates the tasks of one service and namespace from all
    others. Each returns within its ``timeout``, in seconds, or raises ``JournalTimeout``. It raises
    nothing else but ``JournalError``, or the exception that a command's ``change`` raised.
    """

    blocks: ClassVar[bool] = True
    """Whether the async client must call the journal from a worker thread."""

    @property
    def location(self) -> str:
        """Where the journal is, in a form that is safe to print."""
        return type(self).__name__

    @abc.abstractmethod
    def use(self, scope: str, command: UseJournal) -> Stored:
        """Run the command as one transaction, which is durable when this method returns."""

    @abc.abstractmethod
    def page(
        self, scope: str, *, state: str | None, after: str, limit: int, timeout: float
    ) -> list[str]:
        """Return the documents of up to ``limit`` tasks whose ids follow ``after``, in id order.

        If ``state`` is given, only the tasks in that state are returned.
        """

    @abc.abstractmethod
    def pin(self, scope: str, name: str, value: str | None, *, timeout: float) -> str | None:
        """Return the first value ever given for this name. A ``value`` of None only reads."""

    def entries(
        self, scope: str, *, state: str | None, after: str, limit: int, timeout: float
    ) -> list[Entry]:
        """Return what ``page`` does, with ids and states, so an unreadable task can be named."""
        documents = self.page(scope, state=state, after=after, limit=limit, timeout=timeout)
        return [Entry(document=document, state=state) for document in documents]

    def set_pause(self, scope: str, document: str | None, *, timeout: float) -> None:
        """Store the document that ``Stored.pause`` returns from now on. None ends the pause.

        A transaction that read the earlier value must not commit after this method returns.
        """
        raise JournalError(f"The journal {self.location} cannot store a pause.")

    def check(self, *, timeout: float) -> list[str] | None:
        """Look for damage in every scope, and describe each problem in a sentence.

        None means that the journal has no checks of its own. ``timeout`` applies to each step.
        """
        return None

    def rebuild_totals(self, *, timeout: float) -> None:  # noqa: B027
        """Compute any stored running totals again from the tasks."""

    def close(self) -> None:  # noqa: B027
        """Release files and connections. The journal reopens them if it is used again.

        It must not wait for a transaction to end, since a signal handler may call it during one.
        """


class IndexedJournal(Journal):
    """The base class of the built-in journals, which store an id and a state for each document."""

    @abc.abstractmethod
    def entries(
        self, scope: str, *, state: str | None, after: str, limit: int, timeout: float
    ) -> list[Entry]: ...

    def page(
        self, scope: str, *, state: str | None, after: str, limit: int, timeout: float
    ) -> list[str]:
        entries = self.entries(scope, state=state, after=after, limit=limit, timeout=timeout)
        return [entry.document for entry in entries]
