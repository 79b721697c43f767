"""The public methods of the client for asyncio and trio."""

from __future__ import annotations

import builtins
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Literal, Self, TypeVar

import anyio.to_thread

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

from .account import AsyncAccountMethods
from .async_batch import run_batch
from .async_controls import AsyncControlMethods
from .async_driver import AsyncDriver
from .base import BaseClient
from .contracts import AsyncContractMethods
from .scheduler import MakeMachine

if TYPE_CHECKING:
    import httpx  # noqa: F401

T = TypeVar("T")


class AsyncKeeperHub(
    AsyncControlMethods,
    AsyncAccountMethods,
    AsyncContractMethods,
    BaseClient["httpx.AsyncClient", AsyncDriver],
):
    """The client for asyncio and trio.

    It has the same arguments, methods and errors as ``KeeperHub``, which documents them. Use it
    from one event loop at a time.
    """

    _driver_class = AsyncDriver

    async def transfer(
        self,
        transfer: Transfer,
        *,
        deadline: float | None = None,
        limits: Limits | None = None,
        wait_for_approval: bool = False,
    ) -> Outcome:
        """Pay a transfer, unless its task is already paid. It is always safe to call again.

        See ``KeeperHub.transfer``.
        """
        return await self._call(
            lambda core: core.transfer(
                transfer, deadline=deadline, limits=limits, wait_for_approval=wait_for_approval
            )
        )

    async def call(
        self,
        call: ContractCall,
        *,
        deadline: float | None = None,
        limits: Limits | None = None,
        wait_for_approval: bool = False,
    ) -> Outcome:
        """Make a contract call, unless its task is already done. See ``KeeperHub.call``."""
        return await self._call(
            lambda core: core.call(
                call, deadline=deadline, limits=limits, wait_for_approval=wait_for_approval
            )
        )

    async def simulate(
        self,
        transfer: Transfer | ContractCall,
        *,
        deadline: float | None = None,
        limits: Limits | None = None,
    ) -> Simulation:
        """Preview a transfer or a contract call with a dry run, which moves no money.

        See ``KeeperHub.simulate``.
        """
        return await self._call(
            lambda core: core.simulate(transfer, deadline=deadline, limits=limits)
        )

    async def request_approval(
        self,
        operation: Transfer | ContractCall,
        *,
        deadline: float | None = None,
        limits: Limits | None = None,
    ) -> ApprovalRequest | None:
        """Hold an operation if it needs approval. See ``KeeperHub.request_approval``."""
        request = await self._call(
            lambda core: core.request_approval(operation, deadline=deadline, limits=limits)
        )
        return request and (await self.approval(request.task_id) or request)

    async def status(
        self,
        *,
        execution_id: str | None = None,
        task_id: str | None = None,
        wait: bool = False,
        deadline: float | None = None,
    ) -> Outcome:
        """Read the outcome of a task or of an execution. It never sends.

        See ``KeeperHub.status``.
        """
        return await self._call(
            lambda core: core.status(
                execution_id=execution_id, task_id=task_id, wait=wait, deadline=deadline
            )
        )

    def transfer_many(
        self,
        transfers: Iterable[Transfer] | AsyncIterable[Transfer],
        *,
        deadline: float | None = None,
        concurrency: int = CONCURRENCY,
    ) -> AsyncGenerator[Outcome, None]:
        """Pay each transfer, and yield the outcomes in the order that they finish.

        A plain iterable is read on the event loop, so give an input that blocks as an async
        iterable. For the rest, see ``KeeperHub.transfer_many``.
        """
        make = partial(Core.transfer, deadline=deadline, queued=True)
        return run_batch(self._driver, transfers, make, Batch(concurrency, stoppable=True))

    def call_many(
        self,
        calls: Iterable[ContractCall] | AsyncIterable[ContractCall],
        *,
        deadline: float | None = None,
        concurrency: int = CONCURRENCY,
    ) -> AsyncGenerator[Outcome, None]:
        """Make each contract call, in no fixed order. See ``KeeperHub.call_many``."""
        make = partial(Core.call, deadline=deadline, queued=True)
        return run_batch(self._driver, calls, make, Batch(concurrency, stoppable=True))

    async def list(
        self, state: TaskState | None = None, *, after: str = "", limit: int | None = None
    ) -> builtins.list[Task]:
        """Return the journal's tasks, in the order of their ids.

        See ``KeeperHub.list``.
        """
        return await anyio.to_thread.run_sync(
            partial(self.journal.list, state, after=after, limit=limit)
        )

    async def show(self, task_id: str) -> Task | None:
        """Return one task with its history, or None if the journal has no such task.

        See ``KeeperHub.show``.
        """
        return await anyio.to_thread.run_sync(self.journal.show, task_id)

    async def reconcile(self, *, deadline: float | None = None) -> builtins.list[Outcome]:
        """Read the status of every unresolved task, and record it. It never sends.

        See ``KeeperHub.reconcile``.
        """
        return await self._settle(
            None, lambda core, task_id: core.status(task_id=task_id, deadline=deadline, queued=True)
        )

    async def resume(
        self, task_ids: Iterable[str] | None = None, *, deadline: float | None = None
    ) -> builtins.list[Outcome]:
        """Recover unresolved tasks by repeating their open sends. This can pay.

        See ``KeeperHub.resume``.
        """
        return await self._settle(task_ids, partial(Core.resume, deadline=deadline, queued=True))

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
        by: str | None = None,
    ) -> Outcome:
        """Record a person's decision about a task that evidence has not settled.

        See ``KeeperHub.resolve``.
        """
        return await self._call(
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

    async def aclose(self) -> None:
        """Stop new sends, let those in flight finish, and close the connections and the journal.

        See ``KeeperHub.close``.
        """
        await self._driver.aclose(self.policy.close_timeout)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _call(self, make: MakeMachine[T]) -> T:
        self._driver.check_capacity(self.policy.max_waiting)
        return await self._driver.run(self._driver.open(make))

    async def _settle(
        self, task_ids: Iterable[str] | None, make: Callable[[Core, str], Machine[Outcome]]
    ) -> builtins.list[Outcome]:
        close_watch = self._watch_for_close()
        task_ids, unreadable = await anyio.to_thread.run_sync(self.journal.to_settle, task_ids)
        task_ids = close_watch.until_closed(task_ids)
        outcomes = run_batch(self._driver, task_ids, make, Batch(CONCURRENCY, stoppable=False))
        return [outcome async for outcome in outcomes] + [task.as_outcome() for task in unreadable]
