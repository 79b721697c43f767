"""The interface through which a driver reports a call to telemetry."""

import contextlib

from keeperhub_core import Step


class Observer:
    """Watches one call. This base class ignores it."""

    def step(self, step: Step) -> None:
        """The call took a step."""

    def finish(self, result: object) -> None:
        """The call is about to return ``result``."""


_NOBODY = contextlib.nullcontext(Observer())


def unobserved(method: str) -> contextlib.AbstractContextManager[Observer]:
    return _NOBODY
