"""Runs a batch for the async client, with one background task for each call."""

from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Callable, Iterable
from typing import TypeVar

import anyio

from keeperhub_core import Outcome
from keeperhub_core._shared import Batch
from keeperhub_core.machine import Core, Machine

from .async_driver import AsyncCall, AsyncDriver
from .batch import BatchRun, EndOfInput, Finished, Item, Message, read_next
from .driver import closed_error

T = TypeVar("T")

_READ_PATIENCE = 0.25
"""Seconds to wait for an item of an async iterable before outcomes may overtake it.

So the consumer's code never runs at the same time as an input that answers promptly, and the two
can share a database connection.
"""


async def run_batch(
    driver: AsyncDriver,
    items: Iterable[T] | AsyncIterable[T],
    make: Callable[[Core, T], Machine[Outcome]],
    batch: Batch,
) -> AsyncGenerator[Outcome, None]:
    """Run one call for each item, and yield the outcomes in the order that they finish."""
    run = _AsyncBatchRun(driver, items, make, batch)
    try:
        while (outcome := await run.next_outcome()) is not None:
            yield outcome
    finally:
        run.abandon()


class _AsyncBatchRun(BatchRun[T]):
    _driver: AsyncDriver

    def __init__(
        self,
        driver: AsyncDriver,
        items: Iterable[T] | AsyncIterable[T],
        make: Callable[[Core, T], Machine[Outcome]],
        batch: Batch,
    ) -> None:
        super().__init__(driver, make, batch)
        self._inbox: deque[Message] = deque()
        self._arrived = anyio.Semaphore(0)
        self._wanted = anyio.Semaphore(0)
        self._was_read = anyio.Event()
        self._source = None if isinstance(items, AsyncIterable) else iter(items)
        self._reader = None
        if isinstance(items, AsyncIterable):
            self._reader = driver.background.start(self._read_async, aiter(items))

    async def next_outcome(self) -> Outcome | None:
        while True:
            if not self._inbox and self._should_read():
                await self._read()
            if not self._expects_message:
                self._batch.conclude()
                return None
            await self._arrived.acquire()
            if (outcome := self._handle(self._inbox.popleft())) is not None:
                return outcome

    def abandon(self) -> None:
        self._abandon()
        if self._reader:
            self._reader.cancel()
        for message in self._inbox:
            self._discard(message)

    def _put(self, message: Message) -> None:
        self._inbox.append(message)
        self._arrived.release()
        if not isinstance(message, Finished):
            self._was_read.set()

    async def _read(self) -> None:
        if self._source is None:
            self._was_read = anyio.Event()
            self._wanted.release()
            with anyio.move_on_after(_READ_PATIENCE):
                await self._was_read.wait()
        else:
            self._put(read_next(self._source))

    async def _read_async(self, source: AsyncIterator[T]) -> None:
        """One task makes every read, since an async generator may hold a cancel scope open."""
        end = EndOfInput(closed_error())  # Closing the client cancels this task.
        try:
            while True:
                await self._wanted.acquire()
                self._put(Item(await anext(source)))
        except StopAsyncIteration:
            end = EndOfInput()
        except Exception as error:
            end = EndOfInput(error)
        finally:
            self._put(end)

    def _run_in_background(self, call: AsyncCall[Outcome]) -> None:
        async def work() -> None:
            result: Outcome | BaseException = closed_error()
            try:
                result = await self._driver.run(call)
            except Exception as error:
                result = error
            finally:
                self._put(Finished(call, result))

        self._driver.background.start(work)
