"""Tasks that outlive the frame that starts them.

A task group cannot be held open across an async generator's ``yield``, and a batch's calls must
go on while its consumer handles an outcome.
"""

import contextvars
import sys
from collections.abc import Callable, Coroutine
from typing import Any

import anyio


class Background:
    """One task, which must not raise. It is in ``tasks`` for as long as it runs."""

    def __init__(
        self, work: Callable[[], Coroutine[Any, Any, None]], tasks: "set[Background]"
    ) -> None:
        self._tasks = tasks
        tasks.add(self)
        self.ended = anyio.Event()
        self._scope = anyio.CancelScope()
        self._task: object  # asyncio keeps only a weak reference.
        if anyio.get_cancelled_exc_class().__module__.startswith("trio"):
            spawn = sys.modules["trio"].lowlevel.spawn_system_task
            self._task = spawn(self._run, work, context=contextvars.copy_context())
        else:
            import asyncio

            self._task = asyncio.create_task(self._run(work))

    async def _run(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        try:
            with self._scope:
                await work()
        finally:
            self._tasks.remove(self)
            self.ended.set()

    def cancel(self) -> None:
        self._scope.cancel()
