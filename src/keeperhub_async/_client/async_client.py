"""The client for asyncio and trio."""

import builtins
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Iterable
from typing import TYPE_CHECKING, Any, Self, TypeVar

import anyio
import anyio.to_thread

from keeperhub_core import ContractCall, Outcome, Transfer
from keeperhub_core._shared import Batch
from keeperhub_core.machine import Core, Machine

from .async_batch import run_batch
from .async_driver import AsyncDriver
from .driver import log
from .methods import Methods
from .scheduler import Call
from .sync_and_async import Async

if TYPE_CHECKING:
    import httpx  # noqa: F401

T = TypeVar("T")


class AsyncKeeperHub(
    Methods[
        "httpx.AsyncClient",
        AsyncDriver,
        Iterable[Transfer] | AsyncIterable[Transfer],
        Iterable[ContractCall] | AsyncIterable[ContractCall],
        AsyncGenerator[Outcome, None],
    ],
    Async,
):
    """The client for asyncio and trio, which pays each task through KeeperHub at most once.

    Use it from one event loop at a time. Share one client in each process, because its calls take
    turns at KeeperHub's rate limit.
    """

    _driver_class = AsyncDriver

    async def aclose(self) -> None:
        """Stop new sends, let those in flight finish, and close the connections and the journal.

        Calls that have not sent end with the reason ``client_closed``. Those that have get up to
        ``Policy.close_timeout`` to record their outcomes. A call that is made after it has
        returned works as usual.
        """
        await self._driver.aclose(self.policy.close_timeout)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _drive(self, make: Callable[[Core], Machine[T]]) -> T:
        return await self._driver.run(self._driver.open(make))

    def _start(self, make: Callable[[Core], Machine[Any]]) -> Call[Any]:
        async def run() -> None:
            try:
                await self._driver.run(call)
            except Exception:
                log.exception("A task was set aside for a while, after this error.")

        call = self._driver.open(make)
        self._driver.background.start(run)
        return call

    def _shield(self) -> anyio.CancelScope:
        return anyio.CancelScope(shield=True)

    async def _in_thread(self, work: Callable[..., T], *args: object) -> T:
        return await anyio.to_thread.run_sync(work, *args)

    async def _sleep(self, seconds: float) -> None:
        await anyio.sleep(seconds)

    def _run_batch(
        self,
        items: Iterable[T] | AsyncIterable[T],
        make: Callable[[Core, T], Machine[Outcome]],
        batch: Batch,
    ) -> AsyncGenerator[Outcome, None]:
        return run_batch(self._driver, items, make, batch)

    async def _collect(self, outcomes: AsyncIterable[Outcome]) -> builtins.list[Outcome]:
        return [outcome async for outcome in outcomes]
