"""Stops work that makes many calls, such as a batch or a payout, when its client is closed.

Closing drains the calls that are running, but a call that is made afterwards works as usual. So
work that outlasts a ``close`` must notice it, and make no more calls.
"""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from keeperhub_core import ClientClosed

from .driver import Driver

T = TypeVar("T")


class CloseWatch:
    """Tells whether the client was closing when this was created, or has been closed since."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        # Closing sets ``is_closing`` and then counts itself, so reading in this order misses none.
        self._times_closed = driver.times_closed
        self._was_closing = driver.is_closing

    @property
    def was_closed(self) -> bool:
        return self._was_closing or self._driver.times_closed != self._times_closed

    def check(self) -> None:
        """Raise ``ClientClosed`` if the client was closed."""
        if self.was_closed:
            raise closed_error()

    def until_closed(self, items: Iterable[T]) -> Iterator[T]:
        """Yield the items, but raise ``ClientClosed`` in place of any that follows a close."""
        for item in items:
            self.check()
            yield item


def closed_error() -> ClientClosed:
    return ClientClosed("The client was closed before the batch ended. Run the batch again.")
