"""Threads for the async client's journal.

A transfer uses the journal four times, and ``anyio.to_thread`` would add an eighth to its CPU.
Threads of our own also keep the host's blocking work from holding up a payment's record.
"""

import asyncio
import contextlib
import contextvars
import functools
import os
import queue
import threading
from collections.abc import Callable
from typing import TypeVar

import anyio
import anyio.lowlevel

from ._background import running_trio

T = TypeVar("T")

MOST_THREADS = 40
IDLE_SECONDS = 10.0


class _Pool:
    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._threads = self._unfinished = 0

    def submit(self, job: Callable[[], None]) -> None:
        with self._lock:
            if self._threads < min(self._unfinished + 1, MOST_THREADS):
                threading.Thread(target=self._serve, name="keeperhub-journal", daemon=True).start()
                self._threads += 1
            self._unfinished += 1
        self._jobs.put(job)

    def _serve(self) -> None:
        while True:
            try:
                self._jobs.get(timeout=IDLE_SECONDS)()
            except queue.Empty:
                with self._lock:
                    if self._threads > self._unfinished:
                        self._threads -= 1
                        return
            else:
                with self._lock:
                    self._unfinished -= 1


@functools.cache
def _pool(pid: int) -> _Pool:  # By process, since threads do not survive a fork.
    return _Pool()


async def in_thread(work: Callable[[], T], timeout: float) -> T | None:
    """What ``work`` gives, or None after ``timeout``. Work abandoned in the queue is dropped."""
    await anyio.lowlevel.checkpoint_if_cancelled()
    if trio := running_trio():
        call_soon = trio.current_trio_token().run_sync_soon
    else:
        call_soon = asyncio.get_running_loop().call_soon_threadsafe
    done, context = anyio.Event(), contextvars.copy_context()
    result: T | None = None
    failure: BaseException | None = None
    wanted = True

    def job() -> None:
        nonlocal result, failure
        try:
            result = context.run(work) if wanted else None
        except BaseException as error:
            failure = error
        with contextlib.suppress(RuntimeError):  # The loop has ended.
            call_soon(done.set)

    _pool(os.getpid()).submit(job)
    try:
        with anyio.move_on_after(timeout):
            await done.wait()
    finally:
        wanted = False
    if failure:
        raise failure
    return result
