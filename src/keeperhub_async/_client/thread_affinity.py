"""Finds out whether a batch's input must be read on the caller's own thread.

An input is usually read on a helper thread, in case it blocks. But sqlite3 refuses any thread other
than the one that connected, and a generator that has raised that error cannot be resumed. So the
objects that the input refers to are searched for a sqlite3 connection first.
"""

import gc
import sqlite3
import types

from .._journals.base import Journal

_MAX_OBJECTS = 500
_MAX_REFERENTS_PER_OBJECT = 50


def uses_sqlite(source: object) -> bool:
    """Tell whether a sqlite3 connection or cursor is among the objects nearest to ``source``."""
    found, seen = [source], {id(source)}
    for each in found:
        # isinstance would read ``__class__``, which makes a lazy proxy run its owner's code.
        if issubclass(type(each), sqlite3.Connection | sqlite3.Cursor):
            return True
        if len(found) < _MAX_OBJECTS:
            for referent in _referents(each)[:_MAX_REFERENTS_PER_OBJECT]:
                if id(referent) not in seen:
                    seen.add(id(referent))
                    found.append(referent)
    return False


def _referents(value: object) -> list[object]:
    # Any thread may use a journal's connection. Classes and modules lead to the whole program.
    if issubclass(type(value), Journal | type | types.ModuleType):
        return []
    if type(value) is types.FunctionType:
        named_globals = map(value.__globals__.get, value.__code__.co_names)
        return [*(value.__closure__ or ()), *named_globals]
    return gc.get_referents(value)
