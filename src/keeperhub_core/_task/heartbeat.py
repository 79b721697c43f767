"""The fact in which the active worker says that it is running, and what is stopping it."""

import json
from collections.abc import Mapping
from typing import Self

import attrs

from .._values.queue import WorkerStatus
from .._values.time import as_datetime

HEARTBEAT = "worker"
"""The fact's name."""
HEARTBEAT_INTERVAL = 10.0
"""Seconds between writes."""
_MISSED_BEATS = 3


@attrs.frozen
class Stop:
    """Why a worker begins no attempt on one chain, and until when."""

    reason: str
    message: str
    until: float
    times: int
    """How many stops in a row have had this reason."""


@attrs.frozen
class Heartbeat:
    at: float
    is_running: bool
    stops: Mapping[int, Stop]

    def encode(self) -> str:
        return json.dumps(attrs.asdict(self))

    @classmethod
    def decode(cls, text: str | None) -> Self | None:
        """Return None if there is no heartbeat, or if it is damaged. The next one replaces it."""
        try:
            fields = json.loads(text or "")
            stops = {int(chain): Stop(**stop) for chain, stop in fields["stops"].items()}
            return cls(float(fields["at"]), fields["is_running"], stops)
        except (ValueError, LookupError, TypeError, AttributeError):
            return None

    def status(self, now: float) -> WorkerStatus:
        return WorkerStatus(
            is_running=self.is_running and now - self.at < _MISSED_BEATS * HEARTBEAT_INTERVAL,
            seen_at=as_datetime(self.at),
            problems=tuple(dict.fromkeys(stop.message for stop in self.stops.values())),
        )
