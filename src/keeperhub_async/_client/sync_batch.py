"""Runs a batch for the sync client, with one thread for each call."""

import queue
from collections.abc import Callable, Generator, Iterable
from typing import TypeVar

from keeperhub_core import Outcome
from keeperhub_core.machine import Batch, Core, Machine

from .sync_driver import SyncCall, SyncDriver, start_thread

T = TypeVar("T")


def run_batch(
    driver: SyncDriver,
    items: Iterable[T],
    make: Callable[[Core, T], Machine[Outcome]],
    batch: Batch,
) -> Generator[Outcome, None, None]:
    """Run one call for each item, and yield the outcomes in the order that they finish."""
    source = iter(items)
    running: dict[SyncCall[Outcome], T] = {}
    done: queue.SimpleQueue[tuple[SyncCall[Outcome], Outcome | BaseException]] = queue.SimpleQueue()

    def work(call: SyncCall[Outcome]) -> None:
        try:
            done.put((call, driver.run(call)))
        except BaseException as error:
            done.put((call, error))

    def start(item: T) -> None:
        call = driver.open(lambda core: make(core, item))
        running[call] = item
        start_thread(work, call)
        batch.started()

    try:
        while True:
            try:
                while batch.wants_more and done.empty():
                    start(next(source))
            except StopIteration:
                batch.stop_feeding()
            except Exception as error:
                batch.stop_feeding(error)
            if not batch.running:
                return batch.conclude()
            call, result = done.get()
            if (outcome := batch.finished(running.pop(call), result)) is not None:
                yield outcome
    finally:
        for call in running:
            call.stop()
