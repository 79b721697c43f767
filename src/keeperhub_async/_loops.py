"""Waiting on asyncio's own futures, which anyio's cancellation reaches all the same.

A transfer waits seven times, and anyio's events and cancel scopes would add a tenth to its CPU.
"""

import asyncio
from typing import Self


def asyncio_loop() -> asyncio.AbstractEventLoop | None:
    """The loop that runs this task, or None under trio."""
    try:
        task = asyncio.current_task()
    except RuntimeError:
        return None
    return task.get_loop() if task else None


class Alarm:
    """Await ``rung``, which ends at ``ring`` or after the seconds."""

    def __init__(self, loop: asyncio.AbstractEventLoop, seconds: float) -> None:
        self.rung: asyncio.Future[None] = loop.create_future()
        self._timer = loop.call_later(seconds, self.ring)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._timer.cancel()

    def ring(self) -> None:
        if not self.rung.done():
            self.rung.set_result(None)
