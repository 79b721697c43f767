"""The queue, approvals, the pause switch and limits. They use only the journal, and no API key."""

import abc
import time
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import chain
from typing import Literal, get_args

from keeperhub_core import (
    ApprovalRequest,
    ApprovalState,
    BudgetStatus,
    ConfigurationError,
    ContractCall,
    Limits,
    LimitsChange,
    OutsideRun,
    Pause,
    Task,
    TaskState,
    Transfer,
    WorkerStatus,
)
from keeperhub_core._shared import (
    HEARTBEAT,
    HISTORY_FACT,
    SUBMISSION_LIFETIME,
    BudgetReport,
    Duration,
    Heartbeat,
    RequestReport,
    RowContext,
    accept_runs_command,
    approve_command,
    cancel_command,
    check_flag,
    decode_limits,
    encode_pause,
    other_programs_command,
    outside_runs_command,
    parse_task_id,
    quote_value,
    read_limits_history,
    read_outside_runs,
    read_pause,
    reject_command,
    set_limits_command,
    submit_command,
    withdraw_command,
    withdraw_rejection_command,
)
from keeperhub_core.machine import Stored, UseJournal, read_task

TIMEOUT = 30.0
"""The seconds that a method waits for a journal that is locked or out of reach."""


class ControlMethods(abc.ABC):
    """The part of ``JournalClient`` that people use to decide what may be sent."""

    limits: Limits | None
    namespace: str | None

    @abc.abstractmethod
    def tasks(self, state: TaskState | None = None) -> Iterator[Task]: ...

    @abc.abstractmethod
    def _transact(self, command: UseJournal) -> Stored: ...

    @abc.abstractmethod
    def _set_pause(self, document: str | None) -> None: ...

    @abc.abstractmethod
    def _require_tasks_to_pause(self) -> None: ...

    def submit(
        self,
        operation: Transfer | ContractCall,
        *,
        limits: Limits | None = None,
        expires_after: Duration = SUBMISSION_LIFETIME,
        allow_repeat: bool = False,
        hold: bool = False,
        by: str | None = None,
        _row: RowContext | None = None,
    ) -> Task:
        """Put a payment in the queue, for a worker to pay. It makes one durable write.

        A task that is already submitted, paid or rejected is left as it is. One that has failed or
        was cancelled is queued again.

        Args:
            operation: What to pay, and the task id that identifies the payment.
            limits: Limits for the worker to obey, besides this client's, its own and the journal's.
            expires_after: When the worker gives up, if it is still unpaid. The default is 7 days.
            allow_repeat: Pay it even if it looks like another task's payment.
            hold: Whatever the limits say, wait until someone other than ``by`` approves it.
            by: Your name, which is kept in the task's history.

        Raises:
            TaskConflict: The task id already names different work that is queued, paid or may be.
            ConfigurationError: An argument is invalid, or the limits have an ``approve`` function.
            JournalError: The journal cannot be used. Submit again, since the write may be stored.
        """
        command = submit_command(
            operation,
            limits=[each for each in (self.limits, limits) if each is not None],
            expires_after=expires_after,
            allow_repeat=allow_repeat,
            hold=hold,
            by=by,
            row=_row,
            now=time.time(),
            timeout=TIMEOUT,
        )
        return self._change(command)

    def cancel(self, task_id: str, *, by: str | None = None) -> Task:
        """Make a task that has not been sent finally failed, and end its request for approval.

        Args:
            task_id: The task to cancel.
            by: Your name, which is kept in the task's history.

        Raises:
            CancelRefused: The task has been sent, or the journal has no such task.
            JournalError: The journal cannot be used.
        """
        return self._change(cancel_command(task_id, by=by, now=time.time(), timeout=TIMEOUT))

    def worker_status(self) -> WorkerStatus:
        """Return whether a worker is running for this journal, by this machine's clock.

        Raises:
            JournalError: The journal cannot be used.
        """
        stored = self._transact(UseJournal(task_id=None, timeout=TIMEOUT, read_facts=(HEARTBEAT,)))
        heartbeat = Heartbeat.decode(stored.facts.get(HEARTBEAT))
        return heartbeat.status(time.time()) if heartbeat else WorkerStatus()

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
        # Only an approved request can belong to a queued task, and there may be very many of those.
        may_be_queued = state not in ("waiting", "rejected")
        states: list[TaskState] = (
            ["held", "queued", "failed"] if may_be_queued else ["held", "failed"]
        )
        # A task can change its state between the reads, and must not be listed twice.
        unsent = chain(*map(self._requests, states))
        ids = dict.fromkeys(each.task_id for each in unsent if state in (None, each.state_at(now)))
        current = filter(None, map(self.approval, ids))
        wanted = (each for each in current if state in (None, each.state_at(now)))
        return sorted(wanted, key=lambda each: each.requested_at)

    def approval(self, task_id: str) -> ApprovalRequest | None:
        """Return an unsent task's request for approval, even an expired one, or None.

        Args:
            task_id: The task that was held.

        Raises:
            JournalError: The journal cannot be used.
        """
        command = UseJournal(task_id=parse_task_id(task_id), timeout=TIMEOUT)
        if (document := self._transact(command).document) is None:
            return None
        report = RequestReport(document, time.time(), TIMEOUT)
        return report.read(self._transact(report.command))

    def approve(
        self,
        task_id: str,
        *,
        fingerprint: str,
        by: str,
        note: str | None = None,
        lift_rejection: bool = False,
        pay: bool = False,
    ) -> ApprovalRequest:
        """Approve a held operation. This sends nothing: a worker or the task's next call does.

        Each different person who approves is recorded. The request that is returned is still
        ``waiting`` if it needs more of them.

        Args:
            task_id: The task that was held.
            fingerprint: The fingerprint of the request that you looked at.
            by: Your name, which is kept in the task's history.
            note: The reason for the decision, which is kept there too.
            lift_rejection: Whether to overrule a rejection, if the task has one.
            pay: Whether to submit the task too, so that a worker pays it.

        Raises:
            ApprovalRefused: The request has changed or expired, the task has been sent, it has
                been rejected and ``lift_rejection`` is false, or ``by`` may not approve it.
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
            pay=pay,
            limits=[self.limits] if self.limits else [],
        )
        request = self._decide(command)
        assert request
        return request

    def reject(
        self, task_id: str, *, by: str, note: str | None = None, fingerprint: str | None = None
    ) -> ApprovalRequest:
        """Stop every client of the journal from sending a task, even one that was approved.

        The arguments are those of ``approve``. Without a ``fingerprint``, it rejects whatever the
        task asks for now. The rejection lasts until a person lifts it.

        Raises:
            ApprovalRefused: The journal has no such task, the task has been sent, or its request
                has another fingerprint.
            ConfigurationError: ``by`` or ``note`` is empty or too long.
            JournalError: The journal cannot be used.
        """
        command = reject_command(
            task_id, by=by, note=note, now=time.time(), timeout=TIMEOUT, fingerprint=fingerprint
        )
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

    def withdraw_rejection(
        self, task_id: str, *, fingerprint: str, by: str, note: str | None = None
    ) -> ApprovalRequest | None:
        """Take back your own rejection. The task stays rejected while anyone else's stands.

        The arguments and the result are those of ``approve`` and ``withdraw``.

        Raises:
            ApprovalRefused: ``by`` has not rejected this request, or it has changed.
            ConfigurationError: ``by`` or ``note`` is empty or too long.
            JournalError: The journal cannot be used.
        """
        command = withdraw_rejection_command(
            task_id, fingerprint=fingerprint, by=by, note=note, now=time.time(), timeout=TIMEOUT
        )
        return self._decide(command)

    def pause(
        self, *, note: str | None = None, by: str | None = None, allow_empty: bool = False
    ) -> None:
        """Stop every process that shares the journal from beginning a new send.

        A client with a namespace pauses that namespace, and a client with none pauses them all.

        Args:
            note: The reason, for whoever looks at ``paused()``.
            by: Your name.
            allow_empty: Whether to pause although the journal has no tasks there yet, which usually
                means that it is the wrong journal. It is not needed for a ``Journal`` object, or
                by a paying client with any journal but the default one.

        Raises:
            ConfigurationError: The journal has no tasks that the pause would cover, or ``by`` or
                ``note`` is empty or too long.
            JournalError: The journal cannot be used.
        """
        document = encode_pause(note, by, time.time())
        if not allow_empty:
            self._require_tasks_to_pause()
        self._set_pause(document)

    def unpause(self) -> None:
        """Lift the pause that was set with this client's namespace, if there is one.

        Raises:
            ConfigurationError: The namespace stays paused by a pause of all namespaces.
            JournalError: The journal cannot be used.
        """
        self._set_pause(None)
        if self.namespace and self.paused():
            raise ConfigurationError(
                "Sending is still paused, by a pause that covers every namespace. To lift that "
                "one, unpause with no namespace."
            )

    def paused(self) -> Pause | None:
        """Return the pause that is in force, or None.

        Raises:
            JournalError: The journal cannot be used.
        """
        document = self._transact(UseJournal(task_id=None, timeout=TIMEOUT, read_pause=True)).pause
        return None if document is None else read_pause(document)

    def set_limits(self, limits: Limits | None, *, by: str, note: str | None = None) -> None:
        """Store limits that every client of the journal obeys, as well as its own.

        They replace those that were stored with this client's namespace. With no namespace, they
        bind every namespace. No send is recorded under the old limits once this has returned.

        Args:
            limits: The new limits, or None to remove the stored ones.
            by: Your name, which is kept in ``limits_history``.
            note: The reason for the change, which is kept there too.

        Raises:
            ConfigurationError: ``limits`` has an ``approve`` function, or ``by`` or ``note`` is
                empty or too long.
            JournalError: The journal cannot be used.
        """
        command = set_limits_command(limits, by=by, note=note, now=time.time(), timeout=TIMEOUT)
        self._transact(command)

    def stored_limits(self) -> list[Limits]:
        """Return the stored limits that bind this client: its namespace's, and those for all.

        Raises:
            JournalError: The journal cannot be used, or its limits cannot be read.
        """
        stored = self._transact(UseJournal(task_id=None, timeout=TIMEOUT, read_limits=True))
        return [decode_limits(document) for document in stored.limits]

    def limits_history(self) -> list[LimitsChange]:
        """Return each use of ``set_limits`` with this client's namespace, oldest first.

        Raises:
            JournalError: The journal cannot be used, or the history cannot be read.
        """
        command = UseJournal(task_id=None, timeout=TIMEOUT, read_facts=(HISTORY_FACT,))
        return read_limits_history(self._transact(command).facts.get(HISTORY_FACT, ""))

    def outside_runs(self) -> list[OutsideRun]:
        """Return the unaccepted runs that no task owns, as far as payments and audits have read.

        Raises:
            JournalError: The journal cannot be used.
        """
        return read_outside_runs(self._transact(outside_runs_command(timeout=TIMEOUT)))

    def accept_runs(
        self, execution_ids: Iterable[str], *, note: str | None = None, by: str | None = None
    ) -> None:
        """Record that these outside runs are other work. They then hold no task and use no budget.

        If one of them did pay a task of yours, that task can be paid again.

        Args:
            execution_ids: The runs, as ``audit`` lists them.
            note: How you know.
            by: Your name.

        Raises:
            ConfigurationError: An argument is invalid.
            JournalError: The journal cannot be used.
        """
        now = time.time()
        self._transact(
            accept_runs_command(execution_ids, note=note, by=by, now=now, timeout=TIMEOUT)
        )

    def set_other_programs(self, has_any: bool) -> None:
        """Say whether other programs pay from the wallet. If so, only an exact match holds a task.

        Args:
            has_any: True makes the statement, and False withdraws it.

        Raises:
            JournalError: The journal cannot be used.
        """
        self._transact(other_programs_command(check_flag("has_any", has_any), timeout=TIMEOUT))

    def budgets(
        self, limits: Limits | None = None, *, recipient: str | None = None
    ) -> list[BudgetStatus]:
        """Return what is left of each budget and count limit, by this machine's clock.

        Args:
            limits: Limits to report in addition to the client's own and the journal's.
            recipient: Whom to report the limits per recipient for. The default is each recipient in
                the allow-list, if there is one.

        Raises:
            JournalError: The journal cannot be used.
        """
        all_limits = [each for each in (self.limits, limits) if each]
        stored = self._transact(UseJournal(task_id=None, timeout=TIMEOUT, read_limits=True))
        all_limits += [each for each in map(decode_limits, stored.limits) if each not in all_limits]
        report = BudgetReport(all_limits, recipient, time.time(), TIMEOUT, stored.service_limits)
        return report.read(self._transact(report.command))

    def _requests(self, state: TaskState) -> Iterator[ApprovalRequest]:
        return (task.approval for task in self.tasks(state) if task.approval)

    def _decide(self, command: UseJournal) -> ApprovalRequest | None:
        return self._change(command).approval

    def _change(self, command: UseJournal) -> Task:
        document = self._transact(command).document
        assert document is not None
        return read_task(document)
