"""The blocking driver."""

from __future__ import annotations

import builtins
import contextvars
import queue
import threading
from collections.abc import Callable, Generator, Iterable
from functools import partial
from typing import TYPE_CHECKING, Literal, Self, TypeVar

from keeperhub_core import Limits, Outcome, Simulation, Task, TaskState, Transfer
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
    UseJournal,
    Wait,
)

from .._transports import open_transport
from . import approval as _approval
from .account import AccountMethods
from .base import Client, Scheduler

if TYPE_CHECKING:
    import httpx

T = TypeVar("T")


class KeeperHub(AccountMethods, Client["httpx.Client", threading.Event]):
    """Pays through KeeperHub, once per task.

    It needs no event loop, can be shared between threads, and works after a fork. Every argument
    is optional; docs/reference/configuration.md lists them.
    """

    def transfer(
        self, transfer: Transfer, *, deadline: float | None = None, limits: Limits | None = None
    ) -> Outcome:
        """Pay, unless the task is paid already. Calling again is always safe.

        ``limits`` apply on top of the client's own.
        """
        return self._call(lambda core: core.transfer(transfer, deadline=deadline, limits=limits))

    def simulate(self, transfer: Transfer, *, deadline: float | None = None) -> Simulation:
        """Preview a transfer. It sends nothing."""
        return self._call(lambda core: core.simulate(transfer, deadline=deadline))

    def status(
        self,
        *,
        execution_id: str | None = None,
        task_id: str | None = None,
        wait: bool = False,
        deadline: float | None = None,
    ) -> Outcome:
        """What is known now or, with ``wait``, once it settles. It never sends."""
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
        """Pay each, as the result is iterated, and give the outcomes as they finish.

        ``deadline`` is each transfer's own, and waiting for a turn does not use it up. A refusal
        that would hit every transfer raises ``BatchStopped``, after the outcomes under way.
        """
        make = partial(Core.transfer, deadline=deadline, queued=True)
        return self._each(transfers, make, Batch(concurrency, stoppable=True))

    def list(
        self, state: TaskState | None = None, *, after: str = "", limit: int | None = None
    ) -> builtins.list[Task]:
        """The journal's tasks, in the order of their ids."""
        return self.journal.list(state, after=after, limit=limit)

    def show(self, task_id: str) -> Task | None:
        """One task with its history, from the journal alone."""
        return self.journal.show(task_id)

    def reconcile(self, *, deadline: float | None = None) -> builtins.list[Outcome]:
        """Read the status of every unresolved task. It never sends."""
        return self._settle(
            None, lambda core, task_id: core.status(task_id=task_id, deadline=deadline, queued=True)
        )

    def resume(
        self, task_ids: Iterable[str] | None = None, *, deadline: float | None = None
    ) -> builtins.list[Outcome]:
        """Recover these tasks, or all that are unresolved.

        An open send is repeated, so this can pay. A task that failed is not tried again.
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
    ) -> Outcome:
        """Record a person's decision: the task's execution, or that it is paid or unpaid.

        Raises ``ResolutionRefused`` where the decision could lead to a second payment.
        """
        return self._call(
            lambda core: core.resolve(
                task_id, note=note, execution_id=execution_id, declare=declare, deadline=deadline
            )
        )

    def close(self) -> None:
        for machine in tuple(self._in_batches):  # Of a batch that was left part-way.
            self._scheduler.stop(machine)
        self._transport.close()
        self.journal.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _connect(self, http_client: httpx.Client | None, urls: builtins.list[str]) -> None:
        self._transport = open_transport(http_client, urls)
        self._in_batches: set[Machine[Outcome]] = set()

    def _new_signal(self) -> threading.Event:
        return threading.Event()

    def _call(self, make: Callable[[Core], Machine[T]]) -> T:
        scheduler = self._scheduler
        return self._drive(scheduler, scheduler.open(make))

    def _drive(self, scheduler: Scheduler[threading.Event], machine: Machine[T]) -> T:
        event: Event = None
        try:
            while True:
                command, event = scheduler.advance(machine, event), None
                match command:
                    case Notify():
                        self._notify(command.step)
                    case UseJournal():
                        event = self.journal.use(command)
                    case CallService() | CallNode():
                        event = self._exchange(command)
                    case Wait():
                        scheduler.signals[machine].wait(command.seconds)
                    case Approve():
                        event = _approval.ask(command)
                    case Finish():
                        return command.result
        finally:
            scheduler.close(machine)

    def _exchange(self, command: CallService | CallNode) -> Reply | NoReply:
        answer = self._transport.exchange(
            self._endpoints.request(command),
            timeout=command.timeout,
            write_within=command.write_within if isinstance(command, CallService) else None,
        )
        return self._endpoints.without_key(answer)

    def _settle(
        self, task_ids: Iterable[str] | None, make: Callable[[Core, str], Machine[Outcome]]
    ) -> builtins.list[Outcome]:
        task_ids, unreadable = self.journal.to_settle(task_ids)
        outcomes = self._each(task_ids, make, Batch(CONCURRENCY, stoppable=False))
        return [*outcomes, *(task.as_outcome() for task in unreadable)]

    def _each(
        self, items: Iterable[T], make: Callable[[Core, T], Machine[Outcome]], batch: Batch
    ) -> Generator[Outcome, None, None]:
        scheduler, source = self._scheduler, iter(items)
        running: dict[Machine[Outcome], T] = {}
        done: queue.SimpleQueue[tuple[Machine[Outcome], Outcome | BaseException]]
        done = queue.SimpleQueue()

        def work(machine: Machine[Outcome]) -> None:
            try:
                done.put((machine, self._drive(scheduler, machine)))
            except BaseException as error:
                done.put((machine, error))
            finally:
                self._in_batches.discard(machine)

        def start(item: T) -> None:
            machine = scheduler.open(lambda core: make(core, item))
            running[machine] = item
            self._in_batches.add(machine)
            run = contextvars.copy_context().run
            threading.Thread(target=run, args=(work, machine), daemon=True).start()
            batch.started()

        try:
            while True:
                try:
                    while batch.wants_more and done.empty():
                        start(next(source))
                except StopIteration:
                    batch.stop_feeding()
                except Exception as error:
                    batch.stop_feeding(error)
                if not batch.running:
                    return batch.conclude()
                machine, result = done.get()
                if (outcome := batch.finished(running.pop(machine), result)) is not None:
                    yield outcome
        finally:
            for machine in running:
                scheduler.stop(machine)
