"""The blocking client."""

import builtins
import threading
import time
from collections.abc import Callable, Generator, Iterable
from typing import TYPE_CHECKING, Any, Self, TypeVar

from keeperhub_core import ContractCall, Outcome, Transfer
from keeperhub_core._shared import Batch
from keeperhub_core.machine import Core, Machine

from .batch import run_batch
from .driver import log, start_thread
from .methods import Methods
from .scheduler import Call
from .sync_and_async import Sync
from .sync_driver import SyncDriver

if TYPE_CHECKING:
    import httpx  # noqa: F401

T = TypeVar("T")


class KeeperHub(
    Methods[
        "httpx.Client",
        SyncDriver,
        Iterable[Transfer],
        Iterable[ContractCall],
        Generator[Outcome, None, None],
    ],
    Sync,
):
    """The blocking client, which pays each task through KeeperHub at most once.

    It needs no event loop, can be shared between threads, and works after a fork. Share one client
    in each process, because its calls take turns at KeeperHub's rate limit.
    """

    _driver_class = SyncDriver

    def close(self) -> None:
        """Stop new sends, let those in flight finish, and close the connections and the journal.

        Calls that have not sent end with the reason ``client_closed``. Those that have get up to
        ``Policy.close_timeout`` to record their outcomes. It is safe to call this from a signal
        handler. A call that is made after it has returned works as usual.
        """
        self._driver.close(self.policy.close_timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def _drive(self, make: Callable[[Core], Machine[T]]) -> T:
        return self._driver.run(self._driver.open(make))

    def _start(self, make: Callable[[Core], Machine[Any]]) -> Call[Any]:
        def run() -> None:
            call.thread = threading.current_thread()
            try:
                self._driver.run(call)
            except Exception:
                log.exception("A task was set aside for a while, after this error.")

        call = self._driver.open(make)
        call.thread = None
        start_thread(run)
        return call

    async def _in_thread(self, work: Callable[..., T], *args: object) -> T:
        return work(*args)

    async def _sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def _run_batch(
        self, items: Iterable[T], make: Callable[[Core, T], Machine[Outcome]], batch: Batch
    ) -> Generator[Outcome, None, None]:
        return run_batch(self._driver, items, make, batch)

    async def _collect(self, outcomes: Iterable[Outcome]) -> builtins.list[Outcome]:
        return list(outcomes)
