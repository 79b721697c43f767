"""Tasks that outlive the frame that starts them.

A task group cannot be held open across an async generator's ``yield``, and a batch's calls must
go on while its consumer handles an outcome.
"""

import contextvars
import sys
from collections.abc import Callable, Coroutine
from typing import Any

import anyio

from .._loops import asyncio_loop


class Background:
    """One task, which must not raise. It is in ``tasks`` for as long as it runs."""

    def __init__(
        self, work: Callable[[], Coroutine[Any, Any, None]], tasks: "set[Background]"
    ) -> None:
        self._tasks = tasks
        tasks.add(self)
        self.ended = anyio.Event()
        self._scope = anyio.CancelScope()
        if loop := asyncio_loop():
            self._task = loop.create_task(self._run(work))  # The loop keeps it only weakly.
        else:
            spawn = sys.modules["trio"].lowlevel.spawn_system_task
            spawn(self._run, work, context=contextvars.copy_context())

    async def _run(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        try:
            with self._scope:
                await work()
        finally:
            self._tasks.remove(self)
            self.ended.set()

    def cancel(self) -> None:
        self._scope.cancel()
