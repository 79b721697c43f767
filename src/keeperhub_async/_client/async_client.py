"""The driver for asyncio and trio."""

from __future__ import annotations

import builtins
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Literal, Self, TypeVar

import anyio
import anyio.lowlevel
import anyio.to_thread

from keeperhub_core import (
    JournalError,
    JournalTimeout,
    Limits,
    Outcome,
    Simulation,
    Task,
    TaskState,
    Transfer,
)
from keeperhub_core.machine import (
    CONCURRENCY,
    Approve,
    Batch,
    CallNode,
    CallService,
    Core,
    Event,
    Finish,
    Machine,
    NoReply,
    Notify,
    Reply,
    Stored,
    UseJournal,
    Wait,
)

from .._threads import in_thread
from .._transports import open_async_transport
from . import approval as _approval
from .account import AsyncAccountMethods
from .background import Background
from .base import Client, Scheduler

if TYPE_CHECKING:
    import httpx

T = TypeVar("T")

_THREAD_GRACE = 0.02  # So that a journal's own time-out, which knows the cause, comes first.


class AsyncKeeperHub(AsyncAccountMethods, Client["httpx.AsyncClient", anyio.Event]):
    """``KeeperHub`` for asyncio and trio: the same arguments and methods, with ``await``."""

    async def transfer(
        self, transfer: Transfer, *, deadline: float | None = None, limits: Limits | None = None
    ) -> Outcome:
        """Pay, unless the task is paid already. Calling again is always safe."""
        return await self._call(
            lambda core: core.transfer(transfer, deadline=deadline, limits=limits)
        )

    async def simulate(self, transfer: Transfer, *, deadline: float | None = None) -> Simulation:
        """Preview a transfer. It sends nothing."""
        return await self._call(lambda core: core.simulate(transfer, deadline=deadline))

    async def status(
        self,
        *,
        execution_id: str | None = None,
        task_id: str | None = None,
        wait: bool = False,
        deadline: float | None = None,
    ) -> Outcome:
        """What is known now or, with ``wait``, once it settles. It never sends."""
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
        """Use it with ``async for``. See ``KeeperHub.transfer_many``."""
        make = partial(Core.transfer, deadline=deadline, queued=True)
        return self._each(transfers, make, Batch(concurrency, stoppable=True))

    async def list(
        self, state: TaskState | None = None, *, after: str = "", limit: int | None = None
    ) -> builtins.list[Task]:
        """The journal's tasks, in the order of their ids."""
        return await anyio.to_thread.run_sync(
            partial(self.journal.list, state, after=after, limit=limit)
        )

    async def show(self, task_id: str) -> Task | None:
        """One task with its history, from the journal alone."""
        return await anyio.to_thread.run_sync(self.journal.show, task_id)

    async def reconcile(self, *, deadline: float | None = None) -> builtins.list[Outcome]:
        """Read the status of every unresolved task. It never sends."""
        return await self._settle(
            None, lambda core, task_id: core.status(task_id=task_id, deadline=deadline, queued=True)
        )

    async def resume(
        self, task_ids: Iterable[str] | None = None, *, deadline: float | None = None
    ) -> builtins.list[Outcome]:
        """Recover these tasks, or all that are unresolved. This can pay."""
        return await self._settle(task_ids, partial(Core.resume, deadline=deadline, queued=True))

    async def resolve(
        self,
        task_id: str,
        *,
        note: str,
        execution_id: str | None = None,
        declare: Literal["paid", "unpaid"] | None = None,
        deadline: float | None = None,
    ) -> Outcome:
        """Record a person's decision. See ``KeeperHub.resolve``."""
        return await self._call(
            lambda core: core.resolve(
                task_id, note=note, execution_id=execution_id, declare=declare, deadline=deadline
            )
        )

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):
            tasks = tuple(self._background)  # Of a batch that was left part-way.
            for task in tasks:
                task.cancel()
            for task in tasks:
                await task.ended.wait()
            await self._transport.aclose()
            await anyio.to_thread.run_sync(self.journal.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def _connect(self, http_client: httpx.AsyncClient | None, urls: builtins.list[str]) -> None:
        self._transport = open_async_transport(http_client, urls)
        self._background: set[Background] = set()

    def _new_signal(self) -> anyio.Event:
        return anyio.Event()

    async def _call(self, make: Callable[[Core], Machine[T]]) -> T:
        scheduler = self._scheduler
        return await self._drive(scheduler, scheduler.open(make))

    async def _drive(self, scheduler: Scheduler[anyio.Event], machine: Machine[T]) -> T:
        event: Event = None
        try:
            while True:
                command, event = scheduler.advance(machine, event), None
                match command:
                    case Notify():
                        self._notify(command.step)
                    case UseJournal():
                        event = await self._use_journal(command)
                    case CallService() | CallNode():
                        event = await self._exchange(command)
                    case Wait():
                        with anyio.move_on_after(command.seconds):
                            await scheduler.signals[machine].wait()
                    case Approve():
                        event = await _approval.ask_async(command)
                    case Finish():
                        return command.result
        finally:
            scheduler.close(machine)

    async def _use_journal(self, command: UseJournal) -> Stored | JournalError:
        if not self.journal.journal.blocks:
            await anyio.lowlevel.checkpoint()
            return self.journal.use(command)
        use = partial(self.journal.use, command)
        answer = await in_thread(use, command.timeout + _THREAD_GRACE)
        return answer or JournalTimeout("The journal did not answer in time.")

    async def _exchange(self, command: CallService | CallNode) -> Reply | NoReply:
        answer = await self._transport.exchange(
            self._endpoints.request(command),
            timeout=command.timeout,
            write_within=command.write_within if isinstance(command, CallService) else None,
        )
        return self._endpoints.without_key(answer)

    async def _settle(
        self, task_ids: Iterable[str] | None, make: Callable[[Core, str], Machine[Outcome]]
    ) -> builtins.list[Outcome]:
        task_ids, unreadable = await anyio.to_thread.run_sync(self.journal.to_settle, task_ids)
        batch = Batch(CONCURRENCY, stoppable=False)
        outcomes = [outcome async for outcome in self._each(task_ids, make, batch)]
        return [*outcomes, *(task.as_outcome() for task in unreadable)]

    async def _each(
        self,
        items: Iterable[T] | AsyncIterable[T],
        make: Callable[[Core, T], Machine[Outcome]],
        batch: Batch,
    ) -> AsyncGenerator[Outcome, None]:
        scheduler = self._scheduler
        source = aiter(items) if isinstance(items, AsyncIterable) else _one_by_one(items)
        running: set[Machine[Outcome]] = set()
        done: deque[tuple[T, Outcome | BaseException]] = deque()
        ready = anyio.Semaphore(0)

        def start(item: T) -> None:
            machine = scheduler.open(lambda core: make(core, item))

            async def work() -> None:
                result: Outcome | BaseException = RuntimeError("The client was closed.")
                try:
                    result = await self._drive(scheduler, machine)
                except Exception as error:
                    result = error
                finally:
                    running.remove(machine)
                    done.append((item, result))
                    ready.release()

            running.add(machine)
            Background(work, self._background)
            batch.started()

        try:
            while True:
                try:
                    while batch.wants_more and not done:
                        start(await anext(source))
                except StopAsyncIteration:
                    batch.stop_feeding()
                except Exception as error:
                    batch.stop_feeding(error)
                if not batch.running:
                    break
                await ready.acquire()
                if (outcome := batch.finished(*done.popleft())) is not None:
                    yield outcome
            batch.conclude()
        finally:
            for machine in running:
                scheduler.stop(machine)


async def _one_by_one(items: Iterable[T]) -> AsyncGenerator[T, None]:
    for item in items:
        yield item
