"""The driver for asyncio and trio: a loop that carries out one call's commands in its task."""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING, Any, TypeVar

import anyio
import anyio.lowlevel
import anyio.to_thread

from keeperhub_core import JournalError, JournalTimeout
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
from .background import BackgroundTasks
from .driver import Driver, approval_failed
from .scheduler import Call, MakeMachine

if TYPE_CHECKING:
    import httpx

T = TypeVar("T")

# The journal's own time-out knows the cause, so it gets this much longer to fire first.
_JOURNAL_GRACE = 0.02
_JOURNAL_THREADS = 40
# The journal has its own limiter, so that the host's blocking work cannot delay a payment's record.
_journal_limiter = anyio.lowlevel.RunVar[anyio.CapacityLimiter]("keeperhub_journal_limiter")


class AsyncCall(Call[T]):
    _woken: anyio.Event | None = None
    approval_scope: anyio.CancelScope | None = None

    def wake(self) -> None:
        if self._woken:
            self._woken.set()

    def stop(self) -> None:
        super().stop()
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
        return AsyncCall(self._scheduler, make)

    async def run(self, call: AsyncCall[T]) -> T:
        event: Event = None
        try:
            while True:
                command, event = call.advance(event), None
                match command:
                    case Notify():
                        self._notify(command.step)
                    case UseJournal():
                        event = await self._use_journal(command)
                    case CallService() | CallNode():
                        event = await self._exchange(command)
                    case Wait():
                        await call.sleep(command.seconds)
                    case Approve():
                        event = await _ask_approval(call, command)
                    case Finish():
                        return command.result
        finally:
            call.close()

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):
            await self.background.cancel()
            await self._transport.aclose()
            await anyio.to_thread.run_sync(self._journal.close)

    async def _use_journal(self, command: UseJournal) -> Stored | JournalError:
        if not self._journal.journal.blocks:
            await anyio.lowlevel.checkpoint()
            return self._journal.use(command)
        if (limiter := _journal_limiter.get(None)) is None:
            _journal_limiter.set(limiter := anyio.CapacityLimiter(_JOURNAL_THREADS))
        with anyio.move_on_after(command.timeout + _JOURNAL_GRACE):
            return await anyio.to_thread.run_sync(
                self._journal.use, command, abandon_on_cancel=True, limiter=limiter
            )
        return JournalTimeout("The journal did not answer in time.")

    async def _exchange(self, command: CallService | CallNode) -> Reply | NoReply:
        answer = await self._transport.exchange(
            self._endpoints.request(command),
            timeout=command.timeout,
            write_within=command.write_within if isinstance(command, CallService) else None,
        )
        return self._endpoints.without_key(answer)


async def _ask_approval(call: AsyncCall[Any], command: Approve) -> bool | Exception:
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
