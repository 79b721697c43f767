"""Runs a worker for either client: the core chooses the tasks, and each runs in the background."""

import queue
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeAlias

from keeperhub_core import ConfigurationError, JournalError, JournalTimeout
from keeperhub_core._shared import IDLE_HORIZON
from keeperhub_core.machine import Core, Worker

from .base import BaseClient
from .driver import CLOSE_POLL_INTERVAL, log, start_thread
from .scheduler import Call

Delivery: TypeAlias = Callable[[], float | None]
"""Passes on whatever is due, and returns the seconds until more is, or None if nothing waits."""

# These are in seconds.
_DELIVERY_INTERVAL = 1.0
_AFTER_DELIVERY_ERROR = 2 * IDLE_HORIZON
_AFTER_JOURNAL_ERROR = 2.0


async def run_worker(
    client: BaseClient[Any, Any, Any], until_idle: bool, deliveries: Iterable[Delivery]
) -> None:
    worker, close_watch = Worker(), client._watch_for_close()
    couriers = [_Courier(delivery, worker) for delivery in deliveries]
    calls: list[Call[Any]] = []
    has_polled, idle_since = False, None
    try:
        for courier in couriers:
            start_thread(courier.run)
        while not close_watch.was_closed:
            try:
                task_id = await client._drive(partial(Core.poll, worker=worker))
            except JournalError as error:
                # A journal that has never worked is more likely a wrong setting than an outage.
                if until_idle or not (has_polled or isinstance(error, JournalTimeout)):
                    raise
                log.warning("The worker is waiting for the journal. %s", error)
                await client._sleep(_AFTER_JOURNAL_ERROR)
                continue
            has_polled, calls = True, [call for call in calls if call.is_running]
            if task_id and not close_watch.was_closed:
                calls.append(client._start(partial(Core.work_on, worker=worker, task_id=task_id)))
            idle_since = (idle_since or time.monotonic()) if worker.is_idle else None
            if until_idle and idle_since and all(each.is_idle(idle_since) for each in couriers):
                if worker.obstacle:
                    raise ConfigurationError(f"The worker cannot pay. {worker.obstacle.message}")
                return
    finally:
        for courier in couriers:
            courier.stop()
        with client._shield():
            await _finish(client, calls)
            await client._drive(partial(Core.retire, worker=worker))


async def _finish(client: BaseClient[Any, Any, Any], calls: list[Call[Any]]) -> None:
    """Begin no more sends, and give those in flight the time to record their outcomes."""
    for call in calls:
        call.drain()
    until = time.monotonic() + client.policy.close_timeout
    while any(call.is_running for call in calls) and time.monotonic() < until:
        await client._sleep(CLOSE_POLL_INTERVAL)


class _Courier:
    """Makes one delivery again and again on a thread of its own, so that it delays no payment."""

    def __init__(self, deliver: Delivery, worker: Worker) -> None:
        if not callable(deliver):
            raise ConfigurationError("each of deliveries must be a plain function")
        self._deliver, self._worker = deliver, worker
        self._stopped: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._found_nothing_at = 0.0
        """When the latest call began, if it left nothing that is due within a minute."""

    def run(self) -> None:
        while True:
            began, due_in = time.monotonic(), None
            try:
                due_in = self._deliver() if self._worker.is_active else None
            except Exception:
                log.exception("A delivery raised an error. The worker continues.")
                due_in = _AFTER_DELIVERY_ERROR
            self._found_nothing_at = began if due_in is None or due_in > IDLE_HORIZON else 0.0
            try:
                wait = _DELIVERY_INTERVAL if due_in is None else min(due_in, _DELIVERY_INTERVAL)
                return self._stopped.get(timeout=max(wait, 0))
            except queue.Empty:
                continue

    def is_idle(self, since: float) -> bool:
        """Return whether it has seen the events up to this time, and has nothing more to do."""
        return self._found_nothing_at >= since

    def stop(self) -> None:
        self._stopped.put(None)
