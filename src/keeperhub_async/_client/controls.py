"""Approvals, the pause switch and budget reports. They use only the journal, and no API key."""

import abc
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import chain
from typing import Literal, Protocol, get_args

from keeperhub_core import (
    ApprovalRequest,
    ApprovalState,
    BudgetStatus,
    ConfigurationError,
    Limits,
    Pause,
    Task,
    TaskState,
)
from keeperhub_core.formatting import quote_value
from keeperhub_core.machine import (
    BudgetReport,
    Stored,
    UseJournal,
    approve_command,
    encode_pause,
    mark_repeats,
    read_pause,
    read_task,
    reject_command,
    withdraw_command,
)

TIMEOUT = 30.0
"""The seconds that a method waits for a journal that is locked or out of reach."""


class JournalAccess(Protocol):
    """The part of ``JournalClient`` that these methods are built on."""

    limits: Limits | None

    def tasks(self, state: TaskState | None = None) -> Iterator[Task]: ...

    def show(self, task_id: str) -> Task | None: ...

    def _transact(self, command: UseJournal) -> Stored: ...

    def _set_pause(self, document: str | None) -> None: ...


class ControlMethods(abc.ABC):
    """Every method blocks, and raises ``JournalError`` if the journal cannot be used."""

    @property
    @abc.abstractmethod
    def _journal_client(self) -> JournalAccess: ...

    def approvals(
        self, state: ApprovalState | Literal["expired"] | None = "waiting"
    ) -> list[ApprovalRequest]:
        """Return the requests for approval of the tasks that have not been sent, oldest first.

        Args:
            state: ``"waiting"``, ``"approved"``, ``"rejected"``, ``"expired"``, or None for all. A
                request that has expired is neither waiting nor approved.

        Raises:
            ConfigurationError: ``state`` is none of these.
            JournalError: The journal cannot be used.
        """
        choices = (*get_args(ApprovalState), "expired")
        if state not in (None, *choices):
            raise ConfigurationError(f"state is one of {choices}, not {quote_value(state)}")
        now = datetime.fromtimestamp(time.time(), UTC)
        # A task can change its state between the two reads, and must not be listed twice.
        unsent = chain(self._requests("held"), self._requests("failed"))
        requests = mark_repeats({each.task_id: each for each in unsent}.values())
        wanted = (each for each in requests if state in (None, each.state_at(now)))
        return sorted(wanted, key=lambda each: each.requested_at)

    def approval(self, task_id: str) -> ApprovalRequest | None:
        """Return an unsent task's request for approval, even an expired one, or None.

        Args:
            task_id: The task that was held.

        Raises:
            JournalError: The journal cannot be used.
        """
        task = self._journal_client.show(task_id)
        if not task or not task.approval or task.state == "unresolved":
            return None
        # It may repeat a rejected task, and those are among the failed ones.
        return mark_repeats([task.approval, *self._requests("failed")])[0]

    def approve(
        self,
        task_id: str,
        *,
        fingerprint: str,
        by: str,
        note: str | None = None,
        lift_rejection: bool = False,
    ) -> ApprovalRequest:
        """Approve a held operation. This sends nothing: the next call for the task does.

        Each different person who approves is recorded. The first approval decides when it expires.

        Args:
            task_id: The task that was held.
            fingerprint: The fingerprint of the request that you looked at.
            by: Your name, which is kept in the task's history.
            note: The reason for the decision, which is kept there too.
            lift_rejection: Whether to overrule a rejection, if the task has one.

        Raises:
            ApprovalRefused: The request has changed or expired, the task has been sent, or it has
                been rejected and ``lift_rejection`` is false.
            ConfigurationError: ``by`` or ``note`` is empty or too long.
            JournalError: The journal cannot be used.
        """
        command = approve_command(
            task_id,
            fingerprint=fingerprint,
            by=by,
            note=note,
            now=time.time(),
            timeout=TIMEOUT,
            lift_rejection=lift_rejection,
        )
        request = self._decide(command)
        assert request
        return request

    def reject(self, task_id: str, *, by: str, note: str | None = None) -> ApprovalRequest:
        """Stop every client of the journal from sending a task, even one that was approved.

        The arguments are those of ``approve``. The rejection lasts until a person lifts it.

        Raises:
            ApprovalRefused: The journal has no such task, or the task has been sent.
            ConfigurationError: ``by`` or ``note`` is empty or too long.
            JournalError: The journal cannot be used.
        """
        command = reject_command(task_id, by=by, note=note, now=time.time(), timeout=TIMEOUT)
        request = self._decide(command)
        assert request
        return request

    def withdraw(self, task_id: str, *, by: str, note: str | None = None) -> ApprovalRequest | None:
        """Take back an approval, or lift a rejection, so that the task waits for a new decision.

        The arguments are those of ``approve``. It returns None for a task that was never held.

        Raises:
            ApprovalRefused: There is no decision to take back, or the task has been sent.
            ConfigurationError: ``by`` or ``note`` is empty or too long.
            JournalError: The journal cannot be used.
        """
        command = withdraw_command(task_id, by=by, note=note, now=time.time(), timeout=TIMEOUT)
        return self._decide(command)

    def pause(self, *, note: str | None = None, by: str | None = None) -> None:
        """Stop every process that shares the journal and namespace from beginning a new send.

        A send that is already open is still recovered.

        Args:
            note: The reason, for whoever looks at ``paused()``.
            by: Your name.

        Raises:
            ConfigurationError: ``by`` or ``note`` is empty or too long.
            JournalError: The journal cannot be used, or is a custom one that cannot store a pause.
        """
        self._journal_client._set_pause(encode_pause(note, by, time.time()))

    def unpause(self) -> None:
        """Allow new sends again. It does nothing if sending is not paused.

        Raises:
            JournalError: The journal cannot be used.
        """
        self._journal_client._set_pause(None)

    def paused(self) -> Pause | None:
        """Return the pause that is in force, or None.

        Raises:
            JournalError: The journal cannot be used.
        """
        document = self._journal_client._transact(
            UseJournal(task_id=None, timeout=TIMEOUT, read_pause=True)
        ).pause
        return None if document is None else read_pause(document)

    def budgets(
        self, limits: Limits | None = None, *, recipient: str | None = None
    ) -> list[BudgetStatus]:
        """Return what is left of each budget and count limit, by this machine's clock.

        Args:
            limits: Limits to report in addition to the client's own.
            recipient: Whom to report the limits per recipient for. The default is each recipient in
                the allow-list, if there is one.

        Raises:
            JournalError: The journal cannot be used.
        """
        all_limits = [each for each in (self._journal_client.limits, limits) if each]
        report = BudgetReport(all_limits, recipient, time.time(), TIMEOUT)
        return report.read(self._journal_client._transact(report.command))

    def _requests(self, state: TaskState) -> Iterator[ApprovalRequest]:
        return (task.approval for task in self._journal_client.tasks(state) if task.approval)

    def _decide(self, command: UseJournal) -> ApprovalRequest | None:
        document = self._journal_client._transact(command).document
        assert document is not None
        return read_task(document).approval
