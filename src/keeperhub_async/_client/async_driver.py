"""The driver for asyncio and trio: a loop that carries out one call's commands in its task."""

from __future__ import annotations

import asyncio
import contextvars
import inspect
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, TypeVar

import anyio
import anyio.lowlevel
import anyio.to_thread

from keeperhub_core import JournalError
from keeperhub_core.machine import (
    Approve,
    CallNode,
    CallService,
    Event,
    Finish,
    NoReply,
    Notify,
    Reply,
    Stored,
    UseJournal,
    Wait,
)

from .._transports import AsyncTransport
from .driver import CLOSE_POLL_INTERVAL, Driver, approval_failed
from .journal_gate import JournalGate, JournalUse
from .scheduler import Call, MakeMachine

if TYPE_CHECKING:
    import httpx

T = TypeVar("T")

# The journal's own time-out knows the cause, so it gets this much longer to fire first.
_JOURNAL_GRACE = 0.02


class AsyncCall(Call[T]):
    _woken: anyio.Event | None = None
    approval_scope: anyio.CancelScope | None = None

    def is_current(self) -> bool:
        return False  # Hooks are not async, so they cannot await aclose.

    def wake(self) -> None:
        if self._woken:
            self._woken.set()

    def drain(self) -> None:
        super().drain()
        if self.approval_scope:
            self.approval_scope.cancel()

    async def sleep(self, seconds: float) -> None:
        self._woken = anyio.Event()
        with anyio.move_on_after(seconds):
            await self._woken.wait()


class AsyncDriver(Driver):
    def _set_up(self, http_client: httpx.AsyncClient | None) -> None:
        self._transport = AsyncTransport(http_client)
        self.background = BackgroundTasks()

    def open(self, make: MakeMachine[T]) -> AsyncCall[T]:
        """Create a call, which the caller must pass to ``run``."""
        self._endpoints.check_allowed()
        return AsyncCall(self._scheduler, make)

    async def run(self, call: AsyncCall[T]) -> T:
        event: Event = None
        try:
            with self.observe(call.machine.method) as observer:
                while True:
                    command, event = call.advance(event), None
                    match command:
                        case Notify():
                            observer.step(command.step)
                            self._notify(command.step)
                        case UseJournal():
                            event = await self._use_journal(call, command)
                        case CallService() | CallNode():
                            event = await self._exchange(call, command)
                        case Wait():
                            await call.sleep(command.seconds)
                        case Approve():
                            event = await _ask_approval(call, command)
                        case Finish():
                            observer.finish(command.result)
                            return command.result
        finally:
            call.close()

    async def aclose(self, timeout: float) -> None:
        with anyio.CancelScope(shield=True), self._closing(timeout) as should_wait:
            while should_wait():
                await anyio.sleep(CLOSE_POLL_INTERVAL)
            await self.background.cancel()
            await self._transport.aclose()
            await anyio.to_thread.run_sync(self._journal.close)

    async def _use_journal(
        self, call: AsyncCall[Any], command: UseJournal
    ) -> Stored | JournalError:
        gate, use = call.scheduler.journal_gate, call.join_journal_gate(command)
        while gate.must_wait(use) and (left := use.time_left) > 0:
            await call.sleep(left)
        if gate.may_run(use):
            await self._run_journal(gate, use)
        call.leave_journal_gate()
        return gate.result(use)

    async def _run_journal(self, gate: JournalGate, use: JournalUse) -> None:
        if not self._journal.journal.blocks:
            await anyio.lowlevel.checkpoint()
            gate.run(use)
            return
        with anyio.move_on_after(use.timeout + _JOURNAL_GRACE):
            # With a limiter of its own, the host's blocking work cannot delay the journal.
            await anyio.to_thread.run_sync(
                gate.run, use, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(1)
            )

    async def _exchange(
        self, call: AsyncCall[Any], command: CallService | CallNode
    ) -> Reply | NoReply:
        request = self._endpoints.request(command)
        with self._sending(call, command) as options:
            answer = await self._transport.exchange(request, timeout=command.timeout, **options)
        return self._endpoints.without_key(answer)


async def _ask_approval(call: AsyncCall[Any], command: Approve) -> bool | Exception:
    if call.is_draining:
        return False
    with anyio.move_on_after(command.timeout) as call.approval_scope:
        try:
            # A plain callback may block, so it runs on a thread. An async one only creates its
            # coroutine there, which is returned in a list because trio refuses a bare coroutine.
            [answer] = await anyio.to_thread.run_sync(
                lambda: [command.approve(command.transfer, command.simulation)],
                abandon_on_cancel=True,
            )
            return (await answer if inspect.isawaitable(answer) else answer) is True
        except Exception as error:
            return approval_failed(error)
    return False


class BackgroundTasks:
    """Tasks that outlive the function that starts them.

    A batch's calls must continue while its consumer handles an outcome, and a task group cannot
    stay open across an async generator's ``yield``. anyio has no other way to start a task, so this
    uses asyncio and trio directly.
    """

    def __init__(self) -> None:
        self._running: dict[anyio.CancelScope, anyio.Event] = {}
        self._asyncio_tasks: set[asyncio.Task[None]] = set()  # The loop keeps only weak references.

    def start(self, work: Callable[..., Awaitable[None]], *args: object) -> anyio.CancelScope:
        """Start ``work``, which must not raise. Cancelling the returned scope cancels it."""
        scope = anyio.CancelScope()
        self._running[scope] = anyio.Event()

        def end(*_: object) -> None:
            if ended := self._running.pop(scope, None):
                ended.set()

        async def run() -> None:
            try:
                with scope:
                    await work(*args)
            finally:
                end()

        if anyio.get_cancelled_exc_class() is asyncio.CancelledError:
            task = asyncio.create_task(run())
            self._asyncio_tasks.add(task)
            task.add_done_callback(self._asyncio_tasks.discard)
            task.add_done_callback(end)  # A task that is cancelled before it starts never runs.
        else:
            import trio

            trio.lowlevel.spawn_system_task(run, context=contextvars.copy_context())
        return scope

    async def cancel(self) -> None:
        """Cancel the tasks that are running now, and wait for them to end."""
        running = self._running.copy()
        for scope in running:
            scope.cancel()
        for ended in running.values():
            await ended.wait()
