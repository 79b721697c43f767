"""The blocking driver: a loop that carries out one call's commands on the caller's thread."""

from __future__ import annotations

import contextlib
import inspect
import queue
import threading
import time
from collections.abc import Awaitable
from typing import TYPE_CHECKING, Any, TypeVar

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

from .._transports import Transport
from .driver import CLOSE_POLL_INTERVAL, Driver, approval_failed, start_thread
from .scheduler import Call, MakeMachine, Scheduler

if TYPE_CHECKING:
    import httpx

T = TypeVar("T")


class SyncCall(Call[T]):
    def __init__(self, scheduler: Scheduler, make: MakeMachine[T]) -> None:
        # Unlike Event.set, SimpleQueue.put is safe in a signal handler and in a finaliser.
        self._wakeups: queue.SimpleQueue[None] = queue.SimpleQueue()
        self.thread: threading.Thread | None = threading.current_thread()
        super().__init__(scheduler, make)

    def is_current(self) -> bool:
        return self.thread is threading.current_thread()

    def wake(self) -> None:
        if self._wakeups.empty():
            self._wakeups.put(None)

    def sleep(self, seconds: float) -> None:
        with contextlib.suppress(queue.Empty):
            self._wakeups.get(timeout=seconds)


class SyncDriver(Driver):
    def _set_up(self, http_client: httpx.Client | None) -> None:
        self._transport = Transport(http_client)

    def open(self, make: MakeMachine[T]) -> SyncCall[T]:
        """Create a call, which the caller must pass to ``run``."""
        self._endpoints.check_allowed()
        return SyncCall(self._scheduler, make)

    def run(self, call: SyncCall[T]) -> T:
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
                            event = self._use_journal(call, command)
                        case CallService() | CallNode():
                            event = self._exchange(call, command)
                        case Wait():
                            call.sleep(command.seconds)
                        case Approve():
                            event = _ask_approval(call, command)
                        case Finish():
                            observer.finish(command.result)
                            return command.result
        finally:
            try:
                call.close()
            finally:  # A Ctrl-C during the first attempt must not leave a turn held for ever.
                call.close()

    def close(self, timeout: float) -> None:
        with self._closing(timeout) as should_wait:
            while should_wait():
                time.sleep(CLOSE_POLL_INTERVAL)
            self._transport.close()
            self._journal.close()

    def _use_journal(self, call: SyncCall[Any], command: UseJournal) -> Stored | JournalError:
        gate, use = call.scheduler.journal_gate, call.join_journal_gate(command)
        while gate.must_wait(use) and (left := use.time_left) > 0:
            call.sleep(left)
        if gate.may_run(use):
            gate.run(use)
        call.leave_journal_gate()
        return gate.result(use)

    def _exchange(self, call: SyncCall[Any], command: CallService | CallNode) -> Reply | NoReply:
        request = self._endpoints.request(command)
        with self._sending(call, command) as options:
            answer = self._transport.exchange(request, timeout=command.timeout, **options)
        return self._endpoints.without_key(answer)


def _ask_approval(call: SyncCall[Any], command: Approve) -> bool | Exception:
    """Run the callback on another thread, so that the deadline holds if it never returns."""
    answers: list[bool | Exception] = []

    def ask() -> None:
        try:
            answer = command.approve(command.transfer, command.simulation)
            answers.append((_run_async(answer) if inspect.isawaitable(answer) else answer) is True)
        except Exception as error:
            answers.append(approval_failed(error))
        call.wake()

    start_thread(ask)
    until = time.monotonic() + command.timeout
    while not (answers or call.is_draining) and (left := until - time.monotonic()) > 0:
        call.sleep(left)
    return answers[0] if answers else False


def _run_async(awaitable: Awaitable[T]) -> T:
    import anyio  # Imported late, so that a script with no async callback starts faster.

    async def wait() -> T:
        return await awaitable

    return anyio.run(wait)
