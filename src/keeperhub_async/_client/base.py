"""What the two clients share: their settings, and the core that their calls take turns at."""

import abc
import inspect
import logging
import os
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Generic, Protocol, TypeVar

from keeperhub_core import ConfigurationError, Limits, Policy, Step
from keeperhub_core.machine import (
    Command,
    Core,
    Event,
    Finish,
    Instant,
    Machine,
    Verification,
    Wait,
)

from .._journals.location import JournalSetting
from .endpoints import Endpoints
from .journal_client import JournalClient

T = TypeVar("T")
HttpClient = TypeVar("HttpClient")

log = logging.getLogger("keeperhub")
log.addHandler(logging.NullHandler())


class Signal(Protocol):
    def set(self) -> None: ...


S = TypeVar("S", bound=Signal)


class Scheduler(Generic[S]):
    """Lets one call at a time at the core, and wakes those whose turn has come."""

    def __init__(self, core: Core, new_signal: Callable[[], S], hooked: bool) -> None:
        self.pid = os.getpid()
        self._core = core
        self._new_signal = new_signal
        self._hooked = hooked
        self._lock = threading.Lock()
        self.signals: dict[Machine[Any], S] = {}
        """Set when the machine's latest ``Wait`` should end early."""

    def open(self, make: Callable[[Core], Machine[T]]) -> Machine[T]:
        with self._lock:
            machine = make(self._core)
        if not (self._hooked or log.isEnabledFor(logging.INFO)):
            machine.mute()
        return machine

    def advance(self, machine: Machine[T], event: Event) -> Command | Finish[T]:
        with self._lock:
            now = Instant(wall=time.time(), monotonic=time.monotonic())
            command = machine.advance(event, now)
            if isinstance(command, Wait):
                self.signals[machine] = self._new_signal()
            self._wake(self._core.take_woken())
            return command

    def stop(self, machine: Machine[Any]) -> None:
        with self._lock:
            machine.stop()
            self._wake([machine])

    def close(self, machine: Machine[Any]) -> None:
        with self._lock:
            machine.close()
            self.signals.pop(machine, None)
            self._wake(self._core.take_woken())

    def _wake(self, machines: Iterable[Machine[Any]]) -> None:
        for machine in machines:
            if (signal := self.signals.get(machine)) is not None:
                signal.set()


class Client(abc.ABC, Generic[HttpClient, S]):
    def __init__(
        self,
        *,
        api_key: str | None = None,
        base_url: str | None = None,
        journal: JournalSetting = None,
        namespace: str | None = None,
        policy: Policy | None = None,
        limits: Limits | None = None,
        on_step: Callable[[Step], object] | None = None,
        http_client: HttpClient | None = None,
        rpc_urls: Mapping[Any, str] | None = None,
        confirmations: int = 1,
        require_chain: bool = False,
        paying_accounts: Sequence[str] = (),
    ) -> None:
        if on_step is not None and (not callable(on_step) or inspect.iscoroutinefunction(on_step)):
            raise ConfigurationError("on_step must be a plain function that takes a Step")
        self._on_step = on_step
        self._endpoints = endpoints = Endpoints(api_key, base_url, rpc_urls)
        self.journal = JournalClient(journal, endpoints.base_url, namespace)
        """The client's journal. Its methods block, in the async client too."""
        self._policy, self._limits = policy, limits
        self._verification = Verification(
            chain_ids=frozenset(endpoints.nodes),
            confirmations=confirmations,
            require_chain=require_chain,
            paying_accounts=paying_accounts,
        )
        self._current_scheduler = self._new_scheduler()
        self._connect(http_client, [endpoints.base_url, *endpoints.nodes.values()])

    def __repr__(self) -> str:
        return f"<{type(self).__name__} for {self._endpoints.base_url}>"

    @abc.abstractmethod
    def _connect(self, http_client: HttpClient | None, urls: list[str]) -> None: ...

    @abc.abstractmethod
    def _new_signal(self) -> S: ...

    def _new_scheduler(self) -> Scheduler[S]:
        core = Core(
            api_key=self._endpoints.api_key,
            seed=os.urandom(8).hex(),
            policy=self._policy,
            limits=self._limits,
            verification=self._verification,
        )
        return Scheduler(core, self._new_signal, hooked=self._on_step is not None)

    @property
    def _scheduler(self) -> Scheduler[S]:
        # A forked child must neither wait for its parent's calls nor reuse its send ids.
        if self._current_scheduler.pid != os.getpid():
            self._current_scheduler = self._new_scheduler()
        return self._current_scheduler

    def _notify(self, step: Step) -> None:
        level = logging.WARNING if step.kind == "journal_failed" else logging.INFO
        log.log(level, "%s %s: %s", step.task_id or step.execution_id, step.phase, step.message)
        if self._on_step:
            try:
                self._on_step(step)
            except Exception:
                log.exception("The on_step hook raised; the call goes on.")
