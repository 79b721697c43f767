"""The model's virtual clock, and the callbacks scheduled on it."""

import heapq
from collections.abc import Callable
from functools import partial


class Clock:
    """Callbacks must be bound methods rather than closures, so that a model can be deep-copied."""

    def __init__(self, now: float) -> None:
        self.now = now
        self._due: list[tuple[float, int, Callable[[], None]]] = []
        self._count = 0

    @property
    def next_event(self) -> float | None:
        return self._due[0][0] if self._due else None

    def call_at(self, when: float, work: Callable[..., None], *args: object) -> None:
        self._count += 1
        call: Callable[[], None] = partial(work, *args)
        heapq.heappush(self._due, (when, self._count, call))

    def advance(self, seconds: float) -> None:
        until = self.now + seconds
        while self._due and self._due[0][0] <= until:
            self.now, _, work = heapq.heappop(self._due)
            work()
        self.now = until
