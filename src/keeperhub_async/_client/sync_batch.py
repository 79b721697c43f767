"""Runs a batch for the sync client, with one thread for each call."""

import queue
import threading
from collections.abc import Callable, Generator, Iterable
from typing import TypeVar

from keeperhub_core import Outcome
from keeperhub_core.machine import Batch, Core, Machine

from .batch import BatchRun, Finished, read_next
from .driver import start_thread
from .sync_driver import SyncCall, SyncDriver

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
        self._inbox: queue.SimpleQueue[Finished] = queue.SimpleQueue()
        source = iter(items)
        try:
            while True:
                if self._inbox.empty() and self._should_read():
                    self._handle(read_next(source))
                elif not self._expects_message:
                    return self._batch.conclude()
                elif (outcome := self._handle(self._inbox.get())) is not None:
                    yield outcome
        finally:
            self._abandon()

    def _run_in_background(self, call: SyncCall[Outcome]) -> None:
        def work() -> None:
            call.thread = threading.current_thread()
            try:
                self._inbox.put(Finished(call, self._driver.run(call)))
            except BaseException as error:
                self._inbox.put(Finished(call, error))

        call.thread = None
        start_thread(work)
