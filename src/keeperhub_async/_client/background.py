"""Tasks that outlive the function that starts them.

A batch's calls must continue while its consumer handles an outcome, and a task group cannot stay
open across an async generator's ``yield``. anyio has no other way to start a task, so this module
uses asyncio and trio directly.
"""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable

import anyio


class BackgroundTasks:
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
