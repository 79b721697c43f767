"""The public methods of both clients, each defined once.

To add one, write it here as an ``async def`` under ``@method``, and await only the operations that
``BaseClient`` leaves to each client. If it needs only the journal, write it in ``JournalClient``
and name it here with ``journal_method``.
"""

import builtins
import functools
import time
from collections.abc import Callable, Iterable
from datetime import date, datetime
from functools import partial
from typing import Any, Concatenate, Generic, Literal, ParamSpec, TypeVar

from keeperhub_core import (
    Abi,
    Account,
    ApprovalRequest,
    Arguments,
    Audit,
    Balance,
    Chain,
    ContractCall,
    ContractFunction,
    DailyCap,
    JournalError,
    Limits,
    Outcome,
    Simulation,
    SupportedToken,
    Task,
    Transfer,
)
from keeperhub_core._shared import CONCURRENCY, Batch, parse_period
from keeperhub_core.machine import Core, Machine

from .base import BaseClient, D, HttpClient, Outcomes
from .journal_client import JournalClient, UnreadableTask
from .sync_and_async import method
from .worker import Delivery, run_worker

P = ParamSpec("P")
T = TypeVar("T")
Transfers = TypeVar("Transfers")
Calls = TypeVar("Calls")


def journal_method(definition: Callable[Concatenate[JournalClient, P], T]) -> method[P, T]:
    """Give both clients a method of ``JournalClient``, with its arguments and its docstring."""

    @functools.wraps(definition)
    async def on_journal(
        self: BaseClient[Any, Any, Any], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        return await self._in_thread(partial(definition, self.journal, *args, **kwargs))

    return method(on_journal)


class Methods(
    BaseClient[HttpClient, D, Outcomes], Generic[HttpClient, D, Transfers, Calls, Outcomes]
):
    """A batch reads ``Transfers`` or ``Calls``, and returns ``Outcomes``."""

    @method
    async def transfer(
        self,
        transfer: Transfer,
        *,
        deadline: float | None = None,
        limits: Limits | None = None,
        wait_for_approval: bool = False,
        allow_repeat: bool = False,
    ) -> Outcome:
        """Pay a transfer, unless its task is already paid. It is always safe to call again.

        Args:
            transfer: What to pay, and the task id that identifies the payment.
            deadline: Seconds for the whole call. The default is the policy's.
            limits: Limits that apply in addition to the client's own.
            wait_for_approval: If the transfer is held, wait until the deadline for a person's
                decision, and pay it if they approve.
            allow_repeat: Pay it even if it looks like another task's payment.

        Returns:
            ``Succeeded``, ``Failed`` (no money moved) or ``Unknown`` (money may have moved).

        Raises:
            TaskConflict: The task id already names different work that is paid or may be.
            JournalError: The journal cannot be used. This call sent nothing.
            ClientBusy: ``Policy.max_waiting`` calls are already waiting for the journal. It is a
                ``JournalError``, and any method that takes a ``deadline`` can raise it.
            ConfigurationError: An argument is invalid.
        """
        return await self._run(
            lambda core: core.transfer(
                transfer,
                deadline=deadline,
                limits=limits,
                wait_for_approval=wait_for_approval,
                allow_repeat=allow_repeat,
            )
        )

    @method
    async def call(
        self,
        call: ContractCall,
        *,
        deadline: float | None = None,
        limits: Limits | None = None,
        wait_for_approval: bool = False,
        allow_repeat: bool = False,
    ) -> Outcome:
        """Make a contract call, unless its task is already done. It is always safe to repeat.

        The other arguments, the outcomes and the errors are those of ``transfer``. Any ``Limits``
        refuses the call unless its ``calls`` allows it.
        """
        return await self._run(
            lambda core: core.call(
                call,
                deadline=deadline,
                limits=limits,
                wait_for_approval=wait_for_approval,
                allow_repeat=allow_repeat,
            )
        )

    @method
    async def simulate(
        self,
        transfer: Transfer | ContractCall,
        *,
        deadline: float | None = None,
        limits: Limits | None = None,
        allow_repeat: bool = False,
    ) -> Simulation:
        """Preview a transfer or a contract call with a dry run, which moves no money.

        Args:
            transfer: What to preview.
            deadline: Seconds for the whole call. The default is the policy's.
            limits: Limits that apply in addition to the client's own.
            allow_repeat: As for ``transfer``.

        Raises:
            JournalError: The journal cannot be used.
            ConfigurationError: An argument is invalid.
        """
        return await self._run(
            lambda core: core.simulate(
                transfer, deadline=deadline, limits=limits, allow_repeat=allow_repeat
            )
        )

    @method
    async def request_approval(
        self,
        operation: Transfer | ContractCall,
        *,
        deadline: float | None = None,
        limits: Limits | None = None,
        allow_repeat: bool = False,
    ) -> ApprovalRequest | None:
        """Hold an operation for approval if ``transfer`` or ``call`` would, but never send it.

        This is for a host that must know whether a person is needed before it makes the call. The
        arguments and errors are those of ``transfer``.

        Returns:
            The request, if the operation is now waiting for a decision. None says only that it is
            not waiting: it may need no approval, be approved or rejected, or fail its dry run.
        """
        request = await self._run(
            lambda core: core.request_approval(
                operation, deadline=deadline, limits=limits, allow_repeat=allow_repeat
            )
        )
        # Reading the request again shows its look-alike as that stands now.
        return request and (
            await self._in_thread(self.journal.approval, request.task_id) or request
        )

    @method
    async def status(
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
        return await self._run(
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
        transfers: Transfers,
        *,
        deadline: float | None = None,
        concurrency: int = CONCURRENCY,
        allow_repeat: bool = False,
    ) -> Outcomes:
        """Pay each transfer, and yield the outcomes in the order that they finish.

        The result is a generator, or in the async client an async generator. Nothing is paid until
        you iterate over it. To stop early, close it. A task that is cancelled or given up after
        this call is reported as failed, however much later the batch reaches it.

        Args:
            transfers: An iterable, which is read on your thread as fast as the transfers finish.
                While it blocks, no outcome is yielded. The async client also takes an async
                iterable, which can wait without holding back outcomes.
            deadline: Seconds for each transfer, not counting the wait for its turn.
            concurrency: How many transfers may be under way at once.
            allow_repeat: As for ``transfer``.

        Raises:
            BatchStopped: KeeperHub gave a refusal that would apply to every remaining transfer.
            ClientClosed: The client was closed before the input ended.
            JournalError: The journal cannot be used.
            ConfigurationError: An argument or an item is invalid.

        An error is raised only after the outcomes of the transfers under way have been yielded.
        """
        make = partial(Core.transfer, deadline=deadline, queued=True, allow_repeat=allow_repeat)
        return self._pay_many(transfers, make, concurrency)

    def call_many(
        self,
        calls: Calls,
        *,
        deadline: float | None = None,
        concurrency: int = CONCURRENCY,
        allow_repeat: bool = False,
    ) -> Outcomes:
        """Make each contract call, as ``transfer_many`` pays transfers.

        The calls run in no fixed order. If one depends on another, use ``call`` for each in turn.
        """
        make = partial(Core.call, deadline=deadline, queued=True, allow_repeat=allow_repeat)
        return self._pay_many(calls, make, concurrency)

    def _pay_many(
        self, items: Any, make: Callable[..., Machine[Outcome]], concurrency: int
    ) -> Outcomes:
        batch = Batch(concurrency, stoppable=True)
        make = partial(make, breaker=batch.breaker, asked_at=time.time())
        return self._run_batch(items, make, batch)

    @method
    async def work(self, *, until_idle: bool = False, deliveries: Iterable[Delivery] = ()) -> None:
        """Pay the submitted tasks and recover the unresolved ones, until the client is closed.

        Cancelling it, or Ctrl-C, also stops it. Sends in flight then get ``Policy.close_timeout``
        to record their outcomes. If several workers share a journal, one works and the rest wait.

        Args:
            until_idle: Return once nothing is due within a minute.
            deliveries: Plain functions that pass events on. The active worker calls each about
                once a second, on a thread of its own. Each returns the seconds until it has more
                to do, or None if nothing is waiting.

        Raises:
            JournalError: The journal cannot be opened or, with ``until_idle``, has failed.
            ConfigurationError: With ``until_idle``, the client cannot pay until it is put right.
        """
        await run_worker(self, until_idle, deliveries)

    @method
    async def reconcile(self, *, deadline: float | None = None) -> builtins.list[Outcome]:
        """Read the status of every unresolved task, and record it. It never sends.

        Args:
            deadline: Seconds for each task, not counting the wait for its turn.

        Raises:
            JournalError: The journal cannot be used.
            ClientClosed: The client was closed before every task had been started.
        """
        return await self._settle(
            None, lambda core, task_id: core.status(task_id=task_id, deadline=deadline, queued=True)
        )

    @method
    async def resume(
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
        return await self._settle(task_ids, partial(Core.resume, deadline=deadline, queued=True))

    @method
    async def resolve(
        self,
        task_id: str,
        *,
        note: str,
        execution_id: str | None = None,
        declare: Literal["paid", "unpaid"] | None = None,
        deadline: float | None = None,
        ruled_out: Iterable[str] = (),
        skip_wait: bool = False,
        transaction_hash: str | None = None,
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
            transaction_hash: With ``"paid"``, the transaction that paid. Your node checks it.
            by: Your name, which is kept in the task's history.

        Raises:
            ResolutionRefused: The decision could lead to a second payment.
            JournalError: The journal cannot be used.
            ConfigurationError: An argument is invalid.
        """
        return await self._run(
            lambda core: core.resolve(
                task_id,
                note=note,
                execution_id=execution_id,
                declare=declare,
                deadline=deadline,
                ruled_out=ruled_out,
                skip_wait=skip_wait,
                transaction_hash=transaction_hash,
                by=by,
            )
        )

    @method
    async def audit(
        self,
        *,
        since: date | datetime | None = None,
        until: date | datetime | None = None,
        deadline: float | None = None,
    ) -> Audit:
        """Compare the journal with KeeperHub's runs and with your nodes. It never sends.

        Args:
            since: The first day or moment. A day, or a time without a zone, is in UTC. By default,
                it covers every task, and the runs from 90 days before the journal's first use.
            until: The last day or moment.
            deadline: Seconds for each step. The whole takes about a second for each new run.

        Raises:
            LookupFailed: KeeperHub's runs cannot be read. What was read until then is kept.
            JournalError: The journal cannot be used, or one of its tasks cannot be read.
            ConfigurationError: An argument is invalid.
        """
        first, last = parse_period(since, until)
        unresolved, paid_ids = await self._in_thread(self._tasks_to_audit, first, last)
        start, end = first.timestamp() if since else None, last.timestamp()
        return await self._run(
            lambda core: core.audit(unresolved, paid_ids, since=start, until=end, deadline=deadline)
        )

    def _tasks_to_audit(
        self, first: datetime, last: datetime
    ) -> tuple[builtins.list[Task], builtins.list[str]]:
        """Return every unresolved task, and the ids of the period's paid ones that have a node."""

        def refuse(task: UnreadableTask) -> None:
            raise JournalError(str(task))

        nodes = self._chains_with_nodes
        paid_ids = [
            task.task_id
            for task in (self.journal.tasks("paid", on_unreadable=refuse) if nodes else ())
            if task.operation.chain.id in nodes and task.transaction_hash
            if task.paid_at and first <= task.paid_at <= last
        ]
        return self.journal.list("unresolved", on_unreadable=refuse), paid_ids

    @method
    async def read(
        self,
        *,
        chain: Chain | str | int,
        contract: str,
        function: str | ContractFunction,
        args: Arguments = (),
        abi: Abi | None = None,
        deadline: float | None = None,
    ) -> Any:
        """Return what a function gives at the latest block. A read never sends a transaction.

        Args:
            chain: A chain's name or id.
            contract: The contract's address, or ``"USDC"`` for the chain's USDC.
            function: A signature with its outputs, such as ``"balanceOf(address) returns
                (uint256)"``. With ``abi``, the name is enough unless the function is overloaded.
            args: Python values, as a list or as a mapping by name.
            abi: A compiler's JSON ABI or build artifact, or a list of signatures.
            deadline: Seconds for the whole call. The default is the policy's.

        Returns:
            The one output, or a tuple of several. An address is a lower-case str, an array is a
            list, and a struct is a tuple.

        Raises:
            ReadReverted: The contract reverted.
            ReadFailed: There was an outage, or the address does not answer as declared.
            InvalidCall: An argument is wrong.
        """
        return await self._run(
            lambda core: core.read(
                chain=chain,
                contract=contract,
                function=function,
                args=args,
                abi=abi,
                deadline=deadline,
            )
        )

    @method
    async def account(self, *, deadline: float | None = None) -> Account:
        """Read whether the API key may pay, the signing wallet, and the Safes that pay.

        Args:
            deadline: Seconds for the whole call. The default is the policy's.

        Raises:
            LookupFailed: KeeperHub refused the key or gave no usable answer.
        """
        return await self._run(lambda core: core.account(deadline=deadline))

    @method
    async def balances(
        self, chain: Chain | str | int | None = None, *, deadline: float | None = None
    ) -> tuple[Balance, ...]:
        """Read what the paying account holds: a chain's Safe if one is active, else the wallet.

        The result covers the native coin and the tokens that KeeperHub tracks. A balance that
        KeeperHub could not read has ``amount=None``, never zero.

        Args:
            chain: Report only this chain. The default is every chain.
            deadline: Seconds for the whole call. The default is the policy's.

        Raises:
            LookupFailed: KeeperHub gave no usable answer.
            InvalidTransfer: ``chain`` is not a supported chain.
        """
        return await self._run(lambda core: core.balances(chain, deadline=deadline))

    @method
    async def daily_cap(self, *, deadline: float | None = None) -> DailyCap:
        """Read KeeperHub's daily cap on native coin, and how much of it is left today.

        Args:
            deadline: Seconds for the whole call. The default is the policy's.

        Raises:
            LookupFailed: KeeperHub gave no usable answer.
        """
        return await self._run(lambda core: core.daily_cap(deadline=deadline))

    @method
    async def supported_tokens(
        self, chain: Chain | str | int, *, deadline: float | None = None
    ) -> tuple[SupportedToken, ...]:
        """Read the tokens that KeeperHub lists on a chain.

        Args:
            chain: A chain's name or id, or a ``Chain``.
            deadline: Seconds for the whole call. The default is the policy's.

        Raises:
            LookupFailed: KeeperHub gave no usable answer.
            InvalidTransfer: ``chain`` is not a supported chain.
        """
        return await self._run(lambda core: core.supported_tokens(chain, deadline=deadline))

    @method
    async def has_direct_runs(self, *, deadline: float | None = None) -> bool:
        """Tell whether KeeperHub lists any transfer or call that the organisation has sent.

        Args:
            deadline: Seconds for the whole call. The default is the policy's.

        Raises:
            LookupFailed: KeeperHub gave no usable answer.
        """
        return await self._run(lambda core: core.has_direct_runs(deadline=deadline))

    @method
    async def node_chain_id(
        self, chain: Chain | str | int, *, deadline: float | None = None
    ) -> int:
        """Ask the node that ``rpc_urls`` gives for a chain which chain it really serves.

        Args:
            chain: One of the keys of ``rpc_urls``.
            deadline: Seconds for the whole call. The default is the policy's.

        Raises:
            LookupFailed: The node gave no usable answer.
            ConfigurationError: ``rpc_urls`` has no node for the chain.
        """
        return await self._run(lambda core: core.node_chain_id(chain, deadline=deadline))

    submit = journal_method(JournalClient.submit)
    cancel = journal_method(JournalClient.cancel)
    worker_status = journal_method(JournalClient.worker_status)
    show = journal_method(JournalClient.show)
    list = journal_method(JournalClient.list)
    approvals = journal_method(JournalClient.approvals)
    approval = journal_method(JournalClient.approval)
    approve = journal_method(JournalClient.approve)
    reject = journal_method(JournalClient.reject)
    withdraw = journal_method(JournalClient.withdraw)
    withdraw_rejection = journal_method(JournalClient.withdraw_rejection)
    pause = journal_method(JournalClient.pause)
    unpause = journal_method(JournalClient.unpause)
    paused = journal_method(JournalClient.paused)
    set_limits = journal_method(JournalClient.set_limits)
    stored_limits = journal_method(JournalClient.stored_limits)
    limits_history = journal_method(JournalClient.limits_history)
    accept_runs = journal_method(JournalClient.accept_runs)
    set_other_programs = journal_method(JournalClient.set_other_programs)
    budgets = journal_method(JournalClient.budgets)

    async def _run(self, make: Callable[[Core], Machine[T]]) -> T:
        self._driver.check_capacity(self.policy.max_waiting)
        return await self._drive(make)

    async def _settle(
        self, task_ids: Iterable[str] | None, make: Callable[[Core, str], Machine[Outcome]]
    ) -> builtins.list[Outcome]:
        close_watch = self._watch_for_close()
        task_ids, unreadable = await self._in_thread(self.journal.to_settle, task_ids)
        batch = Batch(CONCURRENCY, stoppable=False)
        outcomes = await self._collect(
            self._run_batch(close_watch.until_closed(task_ids), make, batch)
        )
        return outcomes + [task.as_outcome() for task in unreadable]
