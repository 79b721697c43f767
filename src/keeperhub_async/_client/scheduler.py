"""Shares one core among a client's concurrent calls.

The core is not thread-safe, so a lock lets one call at a time advance its machine. Stopping a
call takes no lock, because it can happen in a signal handler or in the garbage collector, on a
thread that already holds the lock.
"""

import abc
import os
import threading
import time
from collections.abc import Callable
from typing import Any, Generic, TypeAlias, TypeVar

from keeperhub_core.machine import Command, Core, Event, Finish, Instant, Machine

T = TypeVar("T")

MakeMachine: TypeAlias = Callable[[Core], Machine[T]]


class Scheduler:
    """One process's core, with the calls that are running on it."""

    def __init__(self, core: Core) -> None:
        self.core = core
        self.pid = os.getpid()
        self.lock = threading.Lock()
        self.calls: dict[Machine[Any], Call[Any]] = {}

    def wake_calls(self) -> None:
        """Wake the calls whose turn may have come. The caller holds the lock."""
        for machine in self.core.take_woken():
            if call := self.calls.get(machine):
                call.wake()


class Call(abc.ABC, Generic[T]):
    """One running machine. Each driver has a subclass that knows how to sleep and be woken."""

    def __init__(self, scheduler: Scheduler, make: MakeMachine[T]) -> None:
        self._scheduler = scheduler
        self.is_stopped = False
        with scheduler.lock:
            self.machine = make(scheduler.core)
            scheduler.calls[self.machine] = self

    @property
    def is_running(self) -> bool:
        return self.machine in self._scheduler.calls

    @abc.abstractmethod
    def wake(self) -> None:
        """End the call's current ``Wait`` early."""

    def advance(self, event: Event) -> Command | Finish[T]:
        with self._scheduler.lock:
            now = Instant(wall=time.time(), monotonic=time.monotonic())
            command = self.machine.advance(event, now)
            self._scheduler.wake_calls()
            return command

    def stop(self) -> None:
        """Ask the call to finish soon and to send nothing more."""
        self.is_stopped = True
        self.machine.stop()
        self.wake()

    def close(self) -> None:
        """Release whatever the call holds. It is safe to call this again."""
        with self._scheduler.lock:
            self.machine.close()
            self._scheduler.calls.pop(self.machine, None)
            self._scheduler.wake_calls()
