"""The public methods of the blocking client."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Generator, Iterable
from functools import partial
from typing import TYPE_CHECKING, Literal, Self, TypeVar

from keeperhub_core import (
    ApprovalRequest,
    ContractCall,
    Limits,
    Outcome,
    Simulation,
    Task,
    TaskState,
    Transfer,
)
from keeperhub_core.machine import (
    CONCURRENCY,
    Batch,
    Core,
    Machine,
)

from .account import AccountMethods
from .base import BaseClient
from .contracts import ContractMethods
from .controls import ControlMethods
from .journal_client import JournalClient
from .scheduler import MakeMachine
from .sync_batch import run_batch
from .sync_driver import SyncDriver

if TYPE_CHECKING:
    import httpx  # noqa: F401

T = TypeVar("T")


class KeeperHub(
    AccountMethods, ContractMethods, ControlMethods, BaseClient["httpx.Client", SyncDriver]
):
    """The blocking client, which pays each task through KeeperHub at most once.

    It needs no event loop, can be shared between threads, and works after a fork. Share one client
    in each process, because its calls take turns at KeeperHub's rate limit.
    """

    _driver_class = SyncDriver

    def transfer(
        self,
        transfer: Transfer,
        *,
        deadline: float | None = None,
        limits: Limits | None = None,
        wait_for_approval: bool = False,
    ) -> Outcome:
        """Pay a transfer, unless its task is already paid. It is always safe to call again.

        Args:
            transfer: What to pay, and the task id that identifies the payment.
            deadline: Seconds for the whole call. The default is the policy's.
            limits: Limits that apply in addition to the client's own.
            wait_for_approval: If the transfer is held, wait until the deadline for a person's
                decision, and pay it if they approve.

        Returns:
            ``Succeeded``, ``Failed`` (no money moved) or ``Unknown`` (money may have moved).

        Raises:
            TaskConflict: The task id already names different work that is paid or may be.
            JournalError: The journal cannot be used. This call sent nothing.
            ClientBusy: ``Policy.max_waiting`` calls are already waiting for the journal. It is a
                ``JournalError``, and any method that takes a ``deadline`` can raise it.
            ConfigurationError: An argument is invalid.
        """
        return self._call(
            lambda core: core.transfer(
                transfer, deadline=deadline, limits=limits, wait_for_approval=wait_for_approval
            )
        )

    def call(
        self,
        call: ContractCall,
        *,
        deadline: float | None = None,
        limits: Limits | None = None,
        wait_for_approval: bool = False,
    ) -> Outcome:
        """Make a contract call, unless its task is already done. It is always safe to repeat.

        The other arguments, the outcomes and the errors are those of ``transfer``. Any ``Limits``
        refuses the call unless its ``calls`` allows it.
        """
        return self._call(
            lambda core: core.call(
                call, deadline=deadline, limits=limits, wait_for_approval=wait_for_approval
            )
        )

    def simulate(
        self,
        transfer: Transfer | ContractCall,
        *,
        deadline: float | None = None,
        limits: Limits | None = None,
    ) -> Simulation:
        """Preview a transfer or a contract call with a dry run, which moves no money.

        Args:
            transfer: What to preview.
            deadline: Seconds for the whole call. The default is the policy's.
            limits: Limits that apply in addition to the client's own.

        Raises:
            JournalError: The limits need the journal, and it cannot be used.
            ConfigurationError: An argument is invalid.
        """
        return self._call(lambda core: core.simulate(transfer, deadline=deadline, limits=limits))

    def request_approval(
        self,
        operation: Transfer | ContractCall,
        *,
        deadline: float | None = None,
        limits: Limits | None = None,
    ) -> ApprovalRequest | None:
        """Hold an operation for approval if ``transfer`` or ``call`` would, but never send it.

        This is for a host that must know whether a person is needed before it makes the call. The
        arguments and errors are those of ``transfer``.

        Returns:
            The request, if the operation is now waiting for a decision. None says only that it is
            not waiting: it may need no approval, be approved or rejected, or fail its dry run.
        """
        request = self._call(
            lambda core: core.request_approval(operation, deadline=deadline, limits=limits)
        )
        # Reading the request again shows whether it repeats a rejected task.
        return request and (self.approval(request.task_id) or request)

    def status(
        self,
        *,
        execution_id: str | None = None,
        task_id: str | None = None,
        wait: bool = False,
        deadline: float | None = None,
    ) -> Outcome:
        """Read the outcome of a task or of an execution. It never sends.

        Args:
            execution_id: KeeperHub's id for an execution. Give either this or ``task_id``.
            task_id: A task in the journal.
            wait: Whether to keep polling until the outcome is final or the deadline passes.
            deadline: Seconds for the whole call. The default is the policy's.

        Raises:
            JournalError: The journal cannot be used.
            ConfigurationError: Both ids or neither were given, or an argument is invalid.
        """
        return self._call(
            partial(
                Core.status,
                execution_id=execution_id,
                task_id=task_id,
                wait=wait,
                deadline=deadline,
            )
        )

    def transfer_many(
        self,
        transfers: Iterable[Transfer],
        *,
        deadline: float | None = None,
        concurrency: int = CONCURRENCY,
    ) -> Generator[Outcome, None, None]:
        """Pay each transfer, and yield the outcomes in the order that they finish.

        Nothing is paid until you iterate over the result. To stop early, close the generator.

        Args:
            transfers: What to pay. It is read only as fast as the transfers finish, and may be read
                on a helper thread, so that an input which blocks holds back no outcome.
            deadline: Seconds for each transfer, not counting the wait for its turn.
            concurrency: How many transfers may be under way at once.

        Raises:
            BatchStopped: KeeperHub gave a refusal that would apply to every remaining transfer.
            ClientClosed: The client was closed before the input ended.
            JournalError: The journal cannot be used.
            ConfigurationError: An argument or an item is invalid.

        An error is raised only after the outcomes of the transfers under way have been yielded.
        """
        make = partial(Core.transfer, deadline=deadline, queued=True)
        return run_batch(self._driver, transfers, make, Batch(concurrency, stoppable=True))

    def call_many(
        self,
        calls: Iterable[ContractCall],
        *,
        deadline: float | None = None,
        concurrency: int = CONCURRENCY,
    ) -> Generator[Outcome, None, None]:
        """Make each contract call, as ``transfer_many`` pays transfers.

        The calls run in no fixed order. If one depends on another, use ``call`` for each in turn.
        """
        make = partial(Core.call, deadline=deadline, queued=True)
        return run_batch(self._driver, calls, make, Batch(concurrency, stoppable=True))

    def list(
        self, state: TaskState | None = None, *, after: str = "", limit: int | None = None
    ) -> builtins.list[Task]:
        """Return the journal's tasks, in the order of their ids.

        Args:
            state: Return only the tasks that are ``"paid"``, ``"failed"`` or ``"unresolved"``.
            after: Start after this task id.
            limit: Return at most this many.

        Raises:
            JournalError: The journal cannot be used.
            ConfigurationError: An argument is invalid.
        """
        return self.journal.list(state, after=after, limit=limit)

    def show(self, task_id: str) -> Task | None:
        """Return one task with its history, or None if the journal has no such task.

        Args:
            task_id: The task to look up. KeeperHub is not asked.

        Raises:
            JournalError: The journal cannot be used, or the task cannot be read.
        """
        return self.journal.show(task_id)

    def reconcile(self, *, deadline: float | None = None) -> builtins.list[Outcome]:
        """Read the status of every unresolved task, and record it. It never sends.

        Args:
            deadline: Seconds for each task, not counting the wait for its turn.

        Raises:
            JournalError: The journal cannot be used.
            ClientClosed: The client was closed before every task had been started.
        """
        return self._settle(
            None, lambda core, task_id: core.status(task_id=task_id, deadline=deadline, queued=True)
        )

    def resume(
        self, task_ids: Iterable[str] | None = None, *, deadline: float | None = None
    ) -> builtins.list[Outcome]:
        """Recover unresolved tasks by repeating their open sends. This can pay.

        A task that has failed is not tried again.

        Args:
            task_ids: The tasks to recover. The default is every unresolved task.
            deadline: Seconds for each task, not counting the wait for its turn.

        Raises:
            JournalError: The journal cannot be used.
            ClientClosed: The client was closed before every task had been started.
        """
        return self._settle(task_ids, partial(Core.resume, deadline=deadline, queued=True))

    def resolve(
        self,
        task_id: str,
        *,
        note: str,
        execution_id: str | None = None,
        declare: Literal["paid", "unpaid"] | None = None,
        deadline: float | None = None,
        ruled_out: Iterable[str] = (),
        skip_wait: bool = False,
        by: str | None = None,
    ) -> Outcome:
        """Record a person's decision about a task that evidence has not settled.

        Args:
            task_id: The unresolved task.
            note: The reason for the decision, which is kept in the task's history.
            execution_id: The execution that the task's send became. Its result settles the task.
            declare: ``"paid"`` or ``"unpaid"``. Give either this or ``execution_id``.
            deadline: Seconds for the whole call. The default is the policy's.
            ruled_out: With ``"unpaid"``, executions that you have checked are not this task's
                payment: a candidate that paid something else, or one that KeeperHub has lost.
            skip_wait: With ``"unpaid"``, do not wait out an execution that KeeperHub says it did
                not broadcast. If its transaction lands after all, the task can be paid twice.
            by: Your name, which is kept in the task's history.

        Raises:
            ResolutionRefused: The decision could lead to a second payment.
            JournalError: The journal cannot be used.
            ConfigurationError: An argument is invalid.
        """
        return self._call(
            lambda core: core.resolve(
                task_id,
                note=note,
                execution_id=execution_id,
                declare=declare,
                deadline=deadline,
                ruled_out=ruled_out,
                skip_wait=skip_wait,
                by=by,
            )
        )

    def close(self) -> None:
        """Stop new sends, let those in flight finish, and close the connections and the journal.

        Calls that have not sent end with the reason ``client_closed``. Those that have get up to
        ``Policy.close_timeout`` to record their outcomes. It is safe to call this from a signal
        handler. A call that is made after it has returned works as usual.
        """
        self._driver.close(self.policy.close_timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def _journal_client(self) -> JournalClient:
        return self.journal

    def _call(self, make: MakeMachine[T]) -> T:
        self._driver.check_capacity(self.policy.max_waiting)
        return self._driver.run(self._driver.open(make))

    def _settle(
        self, task_ids: Iterable[str] | None, make: Callable[[Core, str], Machine[Outcome]]
    ) -> builtins.list[Outcome]:
        close_watch = self._watch_for_close()
        task_ids, unreadable = self.journal.to_settle(task_ids)
        task_ids = close_watch.until_closed(task_ids)
        outcomes = run_batch(self._driver, task_ids, make, Batch(CONCURRENCY, stoppable=False))
        return [*outcomes, *(task.as_outcome() for task in unreadable)]
