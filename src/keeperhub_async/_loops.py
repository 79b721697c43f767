"""Waiting on asyncio's own futures, which anyio's cancellation reaches all the same.

A transfer waits seven times, and anyio's events and cancel scopes would add a tenth to its CPU.
"""

import asyncio
import sys
from typing import Self

import anyio


def asyncio_loop() -> asyncio.AbstractEventLoop | None:
    """The loop that runs this task, or None under trio."""
    # A running loop alone does not tell: trio may be run from inside one, as in a notebook.
    if "trio" in sys.modules and anyio.get_cancelled_exc_class() is not asyncio.CancelledError:
        return None
    return asyncio.get_running_loop()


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
