"""Thread locks that stay usable after Ctrl-C and after a fork."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

CLOSE_WAIT = 0.05
"""How long ``close()`` waits for a transaction, before leaving the closing to that thread.

It must not wait for long, because a signal handler can call it on the thread that holds the lock.
"""


class LockTimeout(Exception):
    """The lock stayed held for the whole time-out."""


def call_locked(lock: threading.Lock, timeout: float, work: Callable[[], T]) -> T:
    """Call ``work`` with the lock held, or raise ``LockTimeout``."""
    acquired: list[bool] = []
    try:
        # In `acquired = lock.acquire(...)`, a KeyboardInterrupt can arrive before the assignment,
        # and the lock is then never released. Python runs no signal handler between map() making
        # the call and extend() storing its result.
        acquired.extend(map(lock.acquire, [True], [min(max(timeout, 0), threading.TIMEOUT_MAX)]))
        if not acquired[0]:
            raise LockTimeout
        return work()
    finally:
        if True in acquired:
            lock.release()


class ForkSafe:
    """A base class whose ``_lock`` is held across a fork, so the child inherits a whole state."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        with _registry_lock:
            _instances.add(self)

    def _before_fork(self) -> None:
        """Runs in the parent, with the lock held."""

    def _after_fork_in_child(self) -> None:
        """Runs in the child, with the lock held."""


_registry_lock = threading.Lock()
_instances: weakref.WeakSet[ForkSafe] = weakref.WeakSet()
_locked: list[ForkSafe] = []


def _lock_all() -> None:
    _registry_lock.acquire()
    for instance in _instances:
        instance._lock.acquire()
        _locked.append(instance)
        instance._before_fork()


def _unlock_all() -> None:
    while _locked:
        _locked.pop()._lock.release()
    _registry_lock.release()


def _unlock_all_in_child() -> None:
    try:
        for instance in _locked:
            instance._after_fork_in_child()
    finally:
        _unlock_all()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock_all, after_in_parent=_unlock_all, after_in_child=_unlock_all_in_child
    )
