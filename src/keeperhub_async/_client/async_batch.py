"""Runs a batch for the async client, with one background task for each call."""

from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Iterable
from typing import TypeVar

import anyio

from keeperhub_core import Outcome
from keeperhub_core.machine import Batch, Core, Machine

from .async_driver import AsyncCall, AsyncDriver

T = TypeVar("T")


async def run_batch(
    driver: AsyncDriver,
    items: Iterable[T] | AsyncIterable[T],
    make: Callable[[Core, T], Machine[Outcome]],
    batch: Batch,
) -> AsyncGenerator[Outcome, None]:
    """Run one call for each item, and yield the outcomes in the order that they finish."""
    source = aiter(items) if isinstance(items, AsyncIterable) else _as_async(items)
    running: dict[AsyncCall[Outcome], T] = {}
    done: deque[tuple[AsyncCall[Outcome], Outcome | BaseException]] = deque()
    ready = anyio.Semaphore(0)

    async def work(call: AsyncCall[Outcome]) -> None:
        result: Outcome | BaseException = RuntimeError("The client was closed.")
        try:
            result = await driver.run(call)
        except Exception as error:
            result = error
        finally:
            done.append((call, result))
            ready.release()

    def start(item: T) -> None:
        call = driver.open(lambda core: make(core, item))
        running[call] = item
        driver.background.start(work, call)
        batch.started()

    try:
        while True:
            try:
                while batch.wants_more and not done:
                    start(await anext(source))
            except StopAsyncIteration:
                batch.stop_feeding()
            except Exception as error:
                batch.stop_feeding(error)
            if not batch.running:
                break
            await ready.acquire()
            call, result = done.popleft()
            if (outcome := batch.finished(running.pop(call), result)) is not None:
                yield outcome
        batch.conclude()
    finally:
        for call in running:
            call.stop()


async def _as_async(items: Iterable[T]) -> AsyncGenerator[T, None]:
    for item in items:
        yield item
