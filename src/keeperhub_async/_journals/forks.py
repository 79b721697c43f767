"""Locks that a forked child finds free, over state that it finds whole."""

import os
import threading
import weakref


class Guarded:
    """No fork happens while ``_lock`` is held."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        with _registry:
            _guarded.add(self)

    def _before_fork(self) -> None:
        """Called with the lock held."""

    def _in_child(self) -> None:
        """Called with the lock held."""


_registry = threading.Lock()
_guarded: weakref.WeakSet[Guarded] = weakref.WeakSet()
_held: list[Guarded] = []


def _before() -> None:
    _registry.acquire()
    for each in _guarded:
        each._lock.acquire()
        _held.append(each)
        each._before_fork()


def _after() -> None:
    while _held:
        _held.pop()._lock.release()
    _registry.release()


def _after_in_child() -> None:
    try:
        for each in _held:
            each._in_child()
    finally:
        _after()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_after, after_in_child=_after_in_child)
