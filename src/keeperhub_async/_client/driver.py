"""What the sync and async drivers share. A driver carries out the commands of the core."""

import _thread
import abc
import contextlib
import contextvars
import logging
import os
import queue
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from keeperhub_core import ApprovalRequest, ClientBusy, ClientClosed, Step
from keeperhub_core._shared import printable
from keeperhub_core.machine import CallNode, CallService, Core, UseJournal

from .endpoints import Endpoints
from .journal_client import JournalClient
from .scheduler import Call, MakeMachine, Scheduler

T = TypeVar("T")

log = logging.getLogger("keeperhub")
log.addHandler(logging.NullHandler())

CLOSE_POLL_INTERVAL = 0.01
_CLOSE_TIMEOUT_WITHOUT_SEND = 1.0
"""How long ``close`` waits for a call that has sent nothing, and so has nothing to record."""


class Observer:
    """Reports one call to telemetry. This base class ignores it."""

    def step(self, step: Step) -> None:
        """The call took a step."""

    def finish(self, result: object) -> None:
        """The call is about to return ``result``."""


def _unobserved(method: str) -> contextlib.AbstractContextManager[Observer]:
    return contextlib.nullcontext(Observer())


class Driver(abc.ABC):
    def __init__(
        self,
        new_core: Callable[[], Core],
        endpoints: Endpoints,
        journal: JournalClient,
        on_step: Callable[[Step], object] | None,
        on_approval_request: Callable[[ApprovalRequest], object] | None,
        http_client: Any,
    ) -> None:
        self._new_core = new_core
        self._endpoints = endpoints
        self._journal = journal
        self._on_step = on_step
        self._on_approval_request = on_approval_request
        self._current_scheduler = Scheduler(new_core(), journal)
        self.times_closed = 0
        self.observe: Callable[[str], contextlib.AbstractContextManager[Observer]] = _unobserved
        """Is given a method's name, and wraps one call of that method."""
        self._set_up(http_client)

    @abc.abstractmethod
    def _set_up(self, http_client: Any) -> None:
        """Create the transport, and whatever else this kind of driver needs."""

    @abc.abstractmethod
    def open(self, make: MakeMachine[T]) -> Call[T]:
        """Create a call, which the caller must pass to ``run``."""

    @property
    def is_closing(self) -> bool:
        return bool(self._scheduler.closers)

    @property
    def _scheduler(self) -> Scheduler:
        # A forked child must neither wait for its parent's calls nor reuse its send ids.
        if self._current_scheduler.pid != os.getpid():
            self._current_scheduler = Scheduler(self._new_core(), self._journal)
        return self._current_scheduler

    def check_capacity(self, max_waiting: int) -> None:
        """Refuse a new call, at almost no cost, if too many are waiting to read the journal."""
        if len(self._scheduler.journal_gate) >= max_waiting:
            raise ClientBusy(
                f"{max_waiting:,} calls are already waiting in this client, which is the limit "
                "(Policy.max_waiting). This call did nothing. Try again, or use transfer_many."
            )

    @contextlib.contextmanager
    def _closing(self, timeout: float) -> Iterator[Callable[[], bool]]:
        """Drain every call, and yield a function that tells whether to keep waiting for them.

        Nothing here takes a lock, so it is safe in a signal handler.
        """
        scheduler, closer, started = self._scheduler, object(), time.monotonic()

        def should_wait() -> bool:
            waited = time.monotonic() - started
            return waited < timeout and any(
                call.has_sent or waited < _CLOSE_TIMEOUT_WITHOUT_SEND
                for call in calls
                if call.is_running and not call.is_current()
            )

        try:
            scheduler.closers.add(closer)
            self.times_closed += 1
            calls = list(scheduler.calls.copy().values())
            for call in calls:
                call.drain()
            yield should_wait
        finally:
            scheduler.closers.discard(closer)

    @contextlib.contextmanager
    def _sending(
        self, call: Call[Any], command: CallService | CallNode
    ) -> Iterator[dict[str, Any]]:
        """Yield the transport's options for a request. During a send, keep its lease alive."""
        if isinstance(command, CallNode) or command.write_within is None:
            yield {}
            return
        # A Ctrl-C can corrupt a threading.Event, and Thread.start waits on one. These are safe.
        ended: queue.SimpleQueue[None] = queue.SimpleQueue()
        call.has_sent = True
        try:
            if command.keep_alive:
                work = (self._keep_alive, command.keep_alive, ended, command.timeout)
                with contextlib.suppress(RuntimeError):  # With no thread left, the lease expires.
                    _thread.start_new_thread(contextvars.copy_context().run, work)
            yield {"write_within": command.write_within, "is_withdrawn": lambda: call.is_draining}
        finally:
            ended.put(None)

    def _keep_alive(
        self, renewal: UseJournal, ended: queue.SimpleQueue[None], timeout: float
    ) -> None:
        """Renew a lease until its send ends. ``timeout`` applies if a Ctrl-C loses that signal."""
        assert renewal.lease
        until = time.monotonic() + timeout
        while time.monotonic() < until:
            with contextlib.suppress(queue.Empty):
                return ended.get(timeout=renewal.lease.seconds * 0.3)
            self._journal.use(renewal)

    def _notify(self, step: Step) -> None:
        level = logging.WARNING if step.kind == "journal_failed" else logging.INFO
        log.log(level, "%s %s: %s", step.task_id or step.execution_id, step.phase, step.message)
        _call_hook("on_step", self._on_step, step)
        if step.approval:
            _call_hook("on_approval_request", self._on_approval_request, step.approval)


class CloseWatch:
    """Tells whether the client was closing when this was created, or has been closed since.

    Closing drains the calls that are running, but a call that is made afterwards works as usual. So
    work that outlasts a ``close``, such as a batch, must notice it and make no more calls.
    """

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


def _call_hook(name: str, hook: Callable[[Any], object] | None, argument: object) -> None:
    try:
        if hook:
            hook(argument)
    except Exception:
        log.exception("The %s hook raised an error. The call continues.", name)


def approval_failed(error: Exception) -> Exception:
    """Log the error of an approval callback, and return it as the answer to ``Approve``."""
    log.error("The approval callback raised an error, so nothing was sent.", exc_info=error)
    return error


def start_thread(work: Callable[..., object], *args: object) -> threading.Thread:
    """Run ``work`` with the caller's context variables, on a thread that can be abandoned."""
    run = contextvars.copy_context().run
    thread = threading.Thread(target=run, args=(work, *args), name="keeperhub", daemon=True)
    thread.start()
    return thread


def escape_logs() -> None:
    """Keep each log record to one printable line, whatever a task id or an error holds."""
    # A filter sees only the records that are made on its own logger, and not those of children.
    for name in ("keeperhub", "keeperhub.mcp"):
        logging.getLogger(name).addFilter(_escape)


def _escape(record: logging.LogRecord) -> bool:
    if not (message := record.getMessage()).isprintable():
        record.msg, record.args = printable(message), ()
    return True
