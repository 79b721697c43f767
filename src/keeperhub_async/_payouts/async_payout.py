"""The payout for the async client."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Concatenate, ParamSpec, Protocol, Self, cast

import anyio
import anyio.from_thread
from anyio.to_thread import run_sync

from keeperhub_core import Outcome, Transfer

from .._client.async_client import AsyncKeeperHub
from .._client.sync_and_async import Async
from .._client.sync_client import KeeperHub
from .payout import BasePayout, Payout
from .run import Run

P = ParamSpec("P")


class _BlockingClient:
    """Lets a worker thread call the async client as if it were the blocking one.

    Planning and bookkeeping block on the journal, so they run in worker threads. They only read
    through this adapter. Payments run on the event loop, where cancellation stops them.
    """

    def __init__(self, hub: AsyncKeeperHub) -> None:
        self._hub = hub
        self.journal = hub.journal

    def __getattr__(self, name: str) -> Callable[..., Any]:
        method = getattr(self._hub, name)
        return lambda *args, **kwargs: anyio.from_thread.run(partial(method, *args, **kwargs))


def _blocking(hub: AsyncKeeperHub) -> KeeperHub:
    return cast(KeeperHub, _BlockingClient(hub))


class _FromThread:
    """Takes each transfer in a worker thread, since that may wait for the results file."""

    def __init__(self, transfers: Iterator[Transfer]) -> None:
        self._transfers = transfers

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Transfer:
        if transfer := await run_sync(lambda: next(self._transfers, None)):
            return transfer
        raise StopAsyncIteration


class _Prepare(Protocol[P]):
    async def __call__(
        self, hub: AsyncKeeperHub, *args: P.args, **kwargs: P.kwargs
    ) -> "AsyncPayout": ...


def _in_thread(prepare: Callable[Concatenate[KeeperHub, P], Payout]) -> _Prepare[P]:
    """Make a class method with the arguments and the docstring of ``Payout.prepare``."""

    @functools.wraps(prepare)
    async def prepare_async(cls: Any, hub: AsyncKeeperHub, *args: Any, **kwargs: Any) -> Any:
        payout = await run_sync(partial(prepare, _blocking(hub), *args, **kwargs))
        return cls(hub, payout.plan)

    cls, hub, *_ = inspect.signature(prepare_async, follow_wrapped=False).parameters.values()
    _, *others = inspect.signature(prepare).parameters.values()
    signature = inspect.Signature([cls, hub, *others], return_annotation=Self)
    prepare_async.__signature__ = signature  # type: ignore[attr-defined]
    return classmethod(prepare_async)  # type: ignore[return-value]


class AsyncPayout(BasePayout[AsyncKeeperHub], Async):
    """A payout file that has been planned for the async client. Get one from ``prepare``.

    Attributes:
        plan: What ``run`` would do, with the warnings to consider first.
    """

    prepare = _in_thread(Payout.prepare)

    def _blocking_hub(self) -> KeeperHub:
        return _blocking(self._hub)

    async def _transfer_many(
        self, transfers: Iterator[Transfer], record: Callable[[Outcome], None]
    ) -> None:
        async with contextlib.aclosing(self._outcomes(_FromThread(transfers))) as outcomes:
            async for outcome in outcomes:
                record(outcome)

    async def _finish(self, run: Run, error: BaseException | None) -> None:
        with anyio.CancelScope(shield=True):
            await run_sync(run.finish, error)
