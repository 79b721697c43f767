"""What the sync and async drivers share. A driver carries out the commands of the core."""

import abc
import logging
import os
from collections.abc import Callable
from typing import Any

from keeperhub_core import Step
from keeperhub_core.machine import Core

from .endpoints import Endpoints
from .journal_client import JournalClient
from .scheduler import Scheduler

log = logging.getLogger("keeperhub")
log.addHandler(logging.NullHandler())


class Driver(abc.ABC):
    def __init__(
        self,
        new_core: Callable[[], Core],
        endpoints: Endpoints,
        journal: JournalClient,
        on_step: Callable[[Step], object] | None,
        http_client: Any,
    ) -> None:
        self._new_core = new_core
        self._endpoints = endpoints
        self._journal = journal
        self._on_step = on_step
        self._current_scheduler = Scheduler(new_core())
        self._set_up(http_client)

    @abc.abstractmethod
    def _set_up(self, http_client: Any) -> None:
        """Create the transport, and whatever else this kind of driver needs."""

    @property
    def _scheduler(self) -> Scheduler:
        # A forked child must neither wait for its parent's calls nor reuse its send ids.
        if self._current_scheduler.pid != os.getpid():
            self._current_scheduler = Scheduler(self._new_core())
        return self._current_scheduler

    def _notify(self, step: Step) -> None:
        level = logging.WARNING if step.kind == "journal_failed" else logging.INFO
        log.log(level, "%s %s: %s", step.task_id or step.execution_id, step.phase, step.message)
        if self._on_step:
            try:
                self._on_step(step)
            except Exception:
                log.exception("The on_step hook raised an error. The call continues.")


def approval_failed(error: Exception) -> Exception:
    """Log the error of an approval callback, and return it as the answer to ``Approve``."""
    log.error("The approval callback raised an error, so nothing was sent.", exc_info=error)
    return error
