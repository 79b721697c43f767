"""Runs the model on the real clock, and shares it between threads."""

import json
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from keeperhub_core.testing import Delivery, Service

_CLOCK_PATH = "/sandbox/advance"


class LiveService:
    """``advance_node`` moves the clock of an outside node along with the model's."""

    def __init__(self, service: Service, advance_node: Callable[[float], None] | None) -> None:
        self._service, self._advance_node = service, advance_node
        self._changed = threading.Condition()
        self._synced_at = time.monotonic()
        self._stopped = False

    @contextmanager
    def locked(self) -> Iterator[Service]:
        """Lock the model for this thread, and bring its clock up to date."""
        with self._changed:
            due = self._service.next_event
            self._catch_up()
            yield self._service
            if due is not None or self._service.next_event is not None:
                self._changed.notify_all()

    def exchange(
        self, method: str, target: str, headers: Mapping[str, str], body: bytes
    ) -> Delivery | None:
        """Handle a request and wait for its reply. Return None if the sandbox stops first."""
        if (method, target) == ("POST", _CLOCK_PATH):
            return self._advance_on_request(body)
        with self.locked() as service:
            delivery = service.receive(method, target, headers, body)
        with self._changed:
            self._changed.wait_for(lambda: delivery.ready or self._stopped)
        return delivery if delivery.ready else None

    def advance(self, seconds: float) -> None:
        with self.locked() as service:
            service.advance(seconds)
            if self._advance_node:
                self._advance_node(seconds)

    def _advance_on_request(self, body: bytes) -> Delivery:
        """Let another process move the clock, as ``keeperhub sandbox --advance`` does."""
        try:
            self.advance(json.loads(body)["seconds"])
        except (ValueError, TypeError, KeyError):
            return Delivery(ready=True, status=400)
        with self.locked() as service:
            return Delivery(ready=True, status=200, body=json.dumps({"now": service.now}).encode())

    def run_clock(self) -> None:
        """Run the model's scheduled work on time until ``stop``, even when idle."""
        with self._changed:
            while not self._stopped:
                self._catch_up()
                self._changed.notify_all()
                due = self._service.next_event
                self._changed.wait(None if due is None else due - self._service.now)

    def stop(self) -> None:
        with self._changed:
            self._stopped = True
            self._changed.notify_all()

    def _catch_up(self) -> None:
        if not self._stopped:
            then, self._synced_at = self._synced_at, time.monotonic()
            self._service.advance(max(self._synced_at - then, 0))
