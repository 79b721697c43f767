"""The async shell: runs socket steps on asyncio or trio."""

import asyncio

import anyio
from anyio.lowlevel import checkpoint_if_cancelled

from .._loops import Alarm, asyncio_loop
from ._waiting import Steps, T, Wait


async def run_async(steps: Steps[T]) -> T:
    loop = asyncio_loop()
    try:
        await checkpoint_if_cancelled()
        while True:
            wait = next(steps)
            if isinstance(loop, asyncio.SelectorEventLoop):
                await _on_selector(loop, wait)
            else:
                with anyio.move_on_after(wait.seconds):
                    ready = anyio.wait_writable if wait.to_write else anyio.wait_readable
                    await ready(wait.fileno)
            if not wait.written:  # The next step may write, which a cancelled task must not.
                await checkpoint_if_cancelled()
    except StopIteration as finished:
        result: T = finished.value
        return result
    finally:
        steps.close()


async def _on_selector(loop: asyncio.SelectorEventLoop, wait: Wait) -> None:
    with Alarm(loop, wait.seconds) as alarm:
        (loop.add_writer if wait.to_write else loop.add_reader)(wait.fileno, alarm.ring)
        try:
            await alarm.rung
        finally:
            (loop.remove_writer if wait.to_write else loop.remove_reader)(wait.fileno)
