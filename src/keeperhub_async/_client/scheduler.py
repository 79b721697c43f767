"""Shares one core, and one gate to the journal, among a client's concurrent calls.

The core is not thread-safe, so a lock lets one call at a time advance its machine. Stopping a call
takes no lock, because it can happen in a signal handler or in the garbage collector, on a thread
that already holds the lock.
"""

import abc
import itertools
import os
import threading
import time
from collections.abc import Callable
from typing import Any, Generic, TypeAlias, TypeVar

from keeperhub_core.machine import Command, Core, Event, Finish, Instant, Machine, UseJournal

from .journal_client import JournalClient
from .journal_gate import JournalGate, JournalUse

T = TypeVar("T")

MakeMachine: TypeAlias = Callable[[Core], Machine[T]]


class Scheduler:
    """One process's core, with the calls that are running on it."""

    def __init__(self, core: Core, journal: JournalClient) -> None:
        self.core = core
        self.pid = os.getpid()
        self.lock = threading.Lock()
        self.numbers = itertools.count()
        self.calls: dict[Machine[Any], Call[Any]] = {}
        self.journal_gate = JournalGate(journal)
        self.closers: set[object] = set()
        """One entry for each ``close`` that is in progress."""

    def wake_calls(self) -> None:
        """Wake the calls whose turn may have come. The caller holds the lock."""
        for machine in self.core.take_woken():
            if call := self.calls.get(machine):
                call.wake()


class Call(abc.ABC, Generic[T]):
    """One running machine. Each driver has a subclass that knows how to sleep and be woken."""

    def __init__(self, scheduler: Scheduler, make: MakeMachine[T]) -> None:
        self.scheduler = scheduler
        self.is_draining = False
        self.has_sent = False
        self._journal_use: JournalUse | None = None
        with scheduler.lock:
            self._number = next(scheduler.numbers)
            self.machine = make(scheduler.core)
            scheduler.calls[self.machine] = self
        if scheduler.closers:
            self.drain()

    @property
    def is_running(self) -> bool:
        return self.machine in self.scheduler.calls

    @abc.abstractmethod
    def wake(self) -> None:
        """End the call's current sleep early."""

    @abc.abstractmethod
    def is_current(self) -> bool:
        """Tell whether the code that is running now has interrupted this call, or is its hook."""

    def advance(self, event: Event) -> Command | Finish[T]:
        with self.scheduler.lock:
            now = Instant(wall=time.time(), monotonic=time.monotonic())
            command = self.machine.advance(event, now)
            self.scheduler.wake_calls()
            return command

    def join_journal_gate(self, command: UseJournal) -> JournalUse:
        self._journal_use = use = JournalUse(command, self._number, self.wake)
        self.scheduler.journal_gate.join(use)
        return use

    def leave_journal_gate(self) -> None:
        if self._journal_use:
            self.scheduler.journal_gate.leave(self._journal_use)
            self._journal_use = None

    def drain(self) -> None:
        """Let the call record the outcome of a send in flight, but make no new send."""
        self.is_draining = True
        self.machine.drain()
        self.wake()

    def close(self) -> None:
        """Release whatever the call holds. It is safe to call this again."""
        self.leave_journal_gate()
        with self.scheduler.lock:
            self.machine.close()
            self.scheduler.calls.pop(self.machine, None)
            self.scheduler.wake_calls()
