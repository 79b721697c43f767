"""Runs a batch: what both clients share, and the sync client's way, with a thread for each call.

A batch handles one message at a time: the result of a call, an item of the input, or its end.
"""

import abc
import queue
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from keeperhub_core import Outcome
from keeperhub_core._shared import Batch
from keeperhub_core.machine import Core, Machine

from .driver import CloseWatch, Driver, closed_error, log, start_thread
from .scheduler import Call
from .sync_driver import SyncCall, SyncDriver

T = TypeVar("T")


class Finished(NamedTuple):
    call: Call[Outcome]
    result: Outcome | BaseException


class Item(NamedTuple):
    value: Any


class EndOfInput(NamedTuple):
    error: BaseException | None = None


Message: TypeAlias = Finished | Item | EndOfInput


def read_next(source: Iterator[object]) -> Item | EndOfInput:
    try:
        return Item(next(source))
    except StopIteration:
        return EndOfInput()
    except Exception as error:
        return EndOfInput(error)


class BatchRun(abc.ABC, Generic[T]):
    """Runs one call for each item. A subclass reads the input, and starts threads or tasks."""

    def __init__(
        self, driver: Driver, make: Callable[[Core, T], Machine[Outcome]], batch: Batch
    ) -> None:
        self._driver, self._make, self._batch = driver, make, batch
        self._close_watch = CloseWatch(driver)
        self._running: dict[Call[Outcome], T] = {}
        self._is_reading = False

    @abc.abstractmethod
    def _run_in_background(self, call: Any) -> None:
        """Start running one of the driver's calls. Its ``Finished`` must be handled."""

    def _should_read(self) -> bool:
        """Tell whether to ask for the next item. If so, its message must be handled."""
        if self._is_reading or not self._batch.wants_more:
            return False
        self._is_reading = True
        return True

    @property
    def _expects_message(self) -> bool:
        return bool(self._running) or (self._is_reading and self._batch.is_feeding)

    def _handle(self, message: Message) -> Outcome | None:
        """Act on a message, and return the outcome to yield, if there is one."""
        if isinstance(message, Finished):
            return self._batch.finished(self._running.pop(message.call), message.result)
        self._is_reading = False
        if isinstance(message, EndOfInput):
            self._batch.stop_feeding(message.error)
            return None
        if self._close_watch.was_closed:
            self._batch.stop_feeding(closed_error())
        if not self._batch.is_feeding:
            self._discard(message)
            return None
        try:
            self._start_call(message.value)
        except Exception as error:
            self._batch.stop_feeding(error)
        return None

    def _start_call(self, item: T) -> None:
        call = self._driver.open(lambda core: self._make(core, item))
        # The call is listed before it can run, so that a Ctrl-C at any later moment drains it.
        self._running[call] = item
        if self._close_watch.was_closed:  # Another thread closed the client since the last check.
            call.drain()
        try:
            self._run_in_background(call)
        except Exception:
            del self._running[call]
            call.close()
            raise
        self._batch.started()

    def _abandon(self) -> None:
        """Make no more sends. This can run in the garbage collector, so it takes no lock."""
        for call in self._running:
            call.drain()

    def _discard(self, message: Message) -> None:
        if isinstance(message, Item):
            task_id = getattr(message.value, "task_id", message.value)
            log.warning("%s was read from a batch's input too late, and was not started.", task_id)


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
