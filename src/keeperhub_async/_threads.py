"""Threads for the async client's journal.

A transfer uses the journal four times, and with ``anyio.to_thread`` the hand-overs would cost more
CPU than the lifecycle itself. Threads of our own also keep the host's blocking work from holding up
a payment's record.
"""

import contextvars
import functools
import os
import queue
import sys
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import anyio
import anyio.lowlevel

from ._loops import Alarm, asyncio_loop

T = TypeVar("T")

MOST_THREADS = 40


class _Job(Generic[T]):
    report: Callable[[], object]
    """Wakes the caller, from any thread."""

    def __init__(self, work: Callable[[], T]) -> None:
        self._work, self._context = work, contextvars.copy_context()
        self.wanted = True
        self.result: T | None = None
        self.failure: BaseException | None = None

    def run(self) -> None:
        try:
            self.result = self._context.run(self._work) if self.wanted else None
        except BaseException as error:
            self.failure = error


class _Pool:
    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[_Job[Any]] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._threads = self._unfinished = 0

    def submit(self, job: _Job[Any]) -> None:
        with self._lock:
            if self._threads < min(self._unfinished + 1, MOST_THREADS):
                threading.Thread(target=self._serve, name="keeperhub-journal", daemon=True).start()
                self._threads += 1
            self._unfinished += 1
        self._jobs.put(job)

    def _serve(self) -> None:
        while True:
            self._do(self._jobs.get())

    def _do(self, job: _Job[Any]) -> None:
        job.run()
        with self._lock:
            self._unfinished -= 1
        # Last of all, so that the woken loop does not wait for the interpreter's lock.
        try:
            job.report()
        except RuntimeError:  # The loop has ended.
            return


@functools.cache
def _pool(pid: int) -> _Pool:  # By process, since threads do not survive a fork.
    return _Pool()


async def in_thread(work: Callable[[], T], timeout: float) -> T | None:
    """What ``work`` gives, or None after ``timeout``. Work abandoned in the queue is dropped."""
    await anyio.lowlevel.checkpoint_if_cancelled()
    job, pool = _Job(work), _pool(os.getpid())
    try:
        if loop := asyncio_loop():
            with Alarm(loop, timeout) as alarm:
                job.report = functools.partial(loop.call_soon_threadsafe, alarm.ring)
                pool.submit(job)
                await alarm.rung
        else:
            done, token = anyio.Event(), sys.modules["trio"].lowlevel.current_trio_token()
            job.report = functools.partial(token.run_sync_soon, done.set)
            with anyio.move_on_after(timeout):
                pool.submit(job)
                await done.wait()
    finally:
        job.wanted = False
    if job.failure:
        raise job.failure
    return job.result
