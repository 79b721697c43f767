"""Tasks that outlive the frame that starts them.

A task group cannot be held open across an async generator's ``yield``, and a batch's calls must
go on while its consumer handles an outcome.
"""

import asyncio
import contextvars
import sys
from collections.abc import Callable, Coroutine
from typing import Any

import anyio


def running_trio() -> Any:
    """Trio's low-level module, if trio is what is running."""
    is_asyncio = anyio.get_cancelled_exc_class() is asyncio.CancelledError
    return None if is_asyncio else sys.modules["trio"].lowlevel


class Background:
    """One task, which must not raise. It is in ``tasks`` for as long as it runs."""

    def __init__(
        self, work: Callable[[], Coroutine[Any, Any, None]], tasks: "set[Background]"
    ) -> None:
        self._tasks = tasks
        tasks.add(self)
        self.ended = anyio.Event()
        self._scope = anyio.CancelScope()
        if trio := running_trio():
            trio.spawn_system_task(self._run, work, context=contextvars.copy_context())
        else:
            self._task = asyncio.create_task(self._run(work))  # The loop keeps it only weakly.

    async def _run(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        try:
            with self._scope:
                await work()
        finally:
            self._tasks.remove(self)
            self.ended.set()

    def cancel(self) -> None:
        self._scope.cancel()
