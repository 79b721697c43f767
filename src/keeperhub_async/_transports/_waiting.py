"""The blocking shell. It and `_awaiting` are all that differs between the two transports.

Socket work is written once, as generators that use non-blocking sockets and yield a `Wait`
where they would block. Such a socket belongs to no event loop, so a pooled one outlives the loop
that opened it, and nothing buffers a write: a byte leaves when we send it, or never.
"""

import selectors
from collections.abc import Generator
from typing import NamedTuple, TypeAlias, TypeVar

T = TypeVar("T")


class Wait(NamedTuple):
    """Resume when the socket is ready or the seconds have passed, whichever is first."""

    fileno: int
    seconds: float
    to_write: bool = False
    written: bool = False
    """The request has left, so the next step only reads."""


Steps: TypeAlias = Generator[Wait, None, T]

# select() fails on descriptors above 1023, but Windows has nothing else.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


def run(steps: Steps[T]) -> T:
    try:
        while True:
            wait = next(steps)
            with _Selector() as selector:
                event = selectors.EVENT_WRITE if wait.to_write else selectors.EVENT_READ
                selector.register(wait.fileno, event)
                selector.select(wait.seconds)
    except StopIteration as finished:
        result: T = finished.value
        return result
    finally:
        steps.close()
