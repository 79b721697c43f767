"""Derives a blocking method and an async method from one definition.

The definition is an ``async def`` under ``@method``, in a base class. A subclass that also inherits
``Async`` gets it as it is. One that inherits ``Sync`` gets a plain function that runs it to its
end. That needs no event loop, because whatever a ``Sync`` class awaits blocks and never suspends.

Both get ordinary functions, so ``help``, ``inspect`` and ``unittest.mock`` work as usual.
"""

import functools
import inspect
from collections.abc import Callable, Coroutine, Iterator
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, TypeVar, overload

P = ParamSpec("P")
T = TypeVar("T")


class Sync:
    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name, definition in _definitions(cls):
            setattr(cls, name, _blocking(definition))


class Async:
    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name, definition in _definitions(cls):
            setattr(cls, name, definition)


class method(Generic[P, T]):
    """Marks a definition, and tells type checkers what each kind of class makes of it."""

    def __init__(self, definition: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]) -> None:
        self.definition = definition

    if TYPE_CHECKING:

        @overload
        def __get__(self, instance: Sync, owner: object) -> Callable[P, T]: ...
        @overload
        def __get__(
            self, instance: Async, owner: object
        ) -> Callable[P, Coroutine[Any, Any, T]]: ...
        @overload
        def __get__(
            self, instance: None, owner: type[Sync]
        ) -> Callable[Concatenate[Any, P], T]: ...
        @overload
        def __get__(
            self, instance: None, owner: type[Async]
        ) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]: ...
        def __get__(self, instance: object, owner: object) -> object: ...


def _definitions(cls: type) -> Iterator[tuple[str, Callable[..., Any]]]:
    for name in dir(cls):
        if isinstance(member := inspect.getattr_static(cls, name), method):
            yield name, member.definition


def _blocking(definition: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
    @functools.wraps(definition)
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            definition(*args, **kwargs).send(None)
        except StopIteration as end:
            result: T = end.value
            return result
        raise RuntimeError(f"{definition.__name__} awaited something that needs an event loop")

    return run
