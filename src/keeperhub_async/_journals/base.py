"""What every journal does."""

import abc
from typing import ClassVar

from keeperhub_core.machine import Stored, UseJournal


class Journal(abc.ABC):
    """A store of tasks, which several clients and threads may share.

    A ``scope`` keeps one service's and one namespace's tasks from another's. Each method answers
    within its time-out, and raises only ``JournalError``, or what a ``change`` raised.
    """

    blocks: ClassVar[bool] = True
    """Whether the async client must call it from a thread."""

    @abc.abstractmethod
    def use(self, scope: str, command: UseJournal) -> Stored:
        """Obey the command as one transaction, which is durable once this returns."""

    @abc.abstractmethod
    def page(
        self, scope: str, *, state: str | None, after: str, limit: int, timeout: float
    ) -> list[str]:
        """The documents of the tasks whose ids follow ``after``, in the order of their ids."""

    @abc.abstractmethod
    def pin(self, scope: str, name: str, value: str | None, *, timeout: float) -> str | None:
        """The first value ever given for this name. A ``value`` of None only reads."""

    def close(self) -> None:  # noqa: B027
        """Let go of files and connections. Using the journal again takes them up again."""
