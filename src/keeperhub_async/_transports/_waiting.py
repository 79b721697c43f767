"""The two shells: all that differs between the blocking transport and the async one.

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


async def run_async(steps: Steps[T]) -> T:
    import anyio.lowlevel  # here, so that the blocking client never pays for it

    try:
        while True:
            # Any step may be the one that writes, which a cancelled task must not.
            await anyio.lowlevel.checkpoint_if_cancelled()
            wait = next(steps)
            with anyio.move_on_after(wait.seconds):
                await (anyio.wait_writable if wait.to_write else anyio.wait_readable)(wait.fileno)
    except StopIteration as finished:
        result: T = finished.value
        return result
    finally:
        steps.close()
