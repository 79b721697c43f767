"""Runs a batch for the sync client, with one thread for each call."""

import contextvars
import queue
import threading
from collections.abc import Callable, Collection, Generator, Iterable, Iterator
from typing import TypeVar

from keeperhub_core import Outcome
from keeperhub_core.machine import Batch, Core, Machine

from .batch import READ_PATIENCE, BatchRun, EndOfInput, Finished, Item, Message
from .driver import start_thread
from .sync_driver import SyncCall, SyncDriver
from .thread_affinity import uses_sqlite

T = TypeVar("T")


def run_batch(
    driver: SyncDriver,
    items: Iterable[T],
    make: Callable[[Core, T], Machine[Outcome]],
    batch: Batch,
) -> Generator[Outcome, None, None]:
    """Run one call for each item, and yield the outcomes in the order that they finish."""
    yield from _SyncBatchRun(driver, make, batch).outcomes(items)


class _SyncBatchRun(BatchRun[T]):
    _driver: SyncDriver

    def outcomes(self, items: Iterable[T]) -> Generator[Outcome, None, None]:
        self._inbox: queue.SimpleQueue[Message] = queue.SimpleQueue()
        source, context = iter(items), contextvars.copy_context()
        try:
            while True:
                if self._inbox.empty() and self._should_read():
                    if isinstance(items, Collection) or not self._running or uses_sqlite(source):
                        self._read(source, context, Exception)
                    else:  # The input may block, and a running call may finish meanwhile.
                        reader = start_thread(self._read, source, context, BaseException)
                        reader.join(READ_PATIENCE)
                if not self._expects_message:
                    return self._batch.conclude()
                if (outcome := self._handle(self._inbox.get())) is not None:
                    yield outcome
        finally:
            self._abandon()
            while not self._inbox.empty():
                self._discard(self._inbox.get())

    def _read(
        self, source: Iterator[T], context: contextvars.Context, errors: type[BaseException]
    ) -> None:
        message: Message
        try:
            message = Item(context.run(next, source))
        except StopIteration:
            message = EndOfInput()
        except errors as error:
            message = EndOfInput(error)
        if self._is_abandoned:
            self._discard(message)
        else:
            self._inbox.put(message)

    def _run_in_background(self, call: SyncCall[Outcome]) -> None:
        def work() -> None:
            call.thread = threading.current_thread()
            try:
                self._inbox.put(Finished(call, self._driver.run(call)))
            except BaseException as error:
                self._inbox.put(Finished(call, error))

        call.thread = None
        start_thread(work)
