"""A payout on the async client."""

import contextlib
import os
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from typing import Any, Self, cast

import anyio
import anyio.from_thread
from anyio.to_thread import run_sync

from keeperhub_core import Chain, Outcome, Simulation, Transfer
from keeperhub_core.parsing import check_seconds
from keeperhub_core.payouts import DryRun, PayoutRow, Plan, RowResult

from .._client.async_client import AsyncKeeperHub
from .._client.closing import CloseWatch
from .._client.sync_client import KeeperHub
from .payout import ENDS_A_DRY_RUN, Payout, do_nothing
from .run import APPROVAL_POLL_SECONDS, LOCK_POLL_SECONDS, Run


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


class AsyncPayout:
    """``Payout`` for ``AsyncKeeperHub``: the same attributes and methods, with ``await``."""

    def __init__(self, hub: AsyncKeeperHub, plan: Plan) -> None:
        self._hub = hub
        self.plan = plan
        self._run: Run | None = None

    @property
    def results(self) -> tuple[RowResult, ...]:
        """Each row's result in the latest run. See ``Payout.results``."""
        return self._run.results if self._run else ()

    @classmethod
    async def prepare(
        cls,
        hub: AsyncKeeperHub,
        data: bytes,
        *,
        batch: str,
        chain: Chain | str | int,
        token: str | None = None,
        columns: Mapping[str, str] | None = None,
        ignore_columns: Collection[str] = (),
        round_down: bool = False,
    ) -> Self:
        """Read a payout file and plan it. See ``Payout.prepare``."""
        prepare = partial(
            Payout.prepare,
            batch=batch,
            chain=chain,
            token=token,
            columns=columns,
            ignore_columns=ignore_columns,
            round_down=round_down,
        )
        return cls(hub, (await run_sync(prepare, _blocking(hub), data)).plan)

    async def dry_run(
        self, *, on_simulation: Callable[[Simulation], object] = do_nothing
    ) -> DryRun:
        """Simulate each new row. See ``Payout.dry_run``."""
        simulations: list[tuple[PayoutRow, Simulation]] = []
        for row in self.plan.rows_in("new"):
            simulations.append((row, simulation := await self._hub.simulate(row.transfer)))
            on_simulation(simulation)
            if simulation.reason in ENDS_A_DRY_RUN:
                break
        return DryRun(self.plan, tuple(simulations))

    async def run(
        self,
        *,
        out: str | os.PathLike[str] | None = None,
        on_outcome: Callable[[Outcome], object] = do_nothing,
        on_wait: Callable[[], object] = do_nothing,
        approval_timeout: float | None = None,
    ) -> tuple[RowResult, ...]:
        """Settle the unresolved rows and pay the new ones. See ``Payout.run``."""
        wait = (
            0 if approval_timeout is None else check_seconds("approval_timeout", approval_timeout)
        )
        close_watch = self._hub._watch_for_close()
        run = self._run = await run_sync(Run, _blocking(self._hub), self.plan, out)
        try:
            if not run.try_lock():
                on_wait()
                while not run.try_lock():
                    await anyio.sleep(LOCK_POLL_SECONDS)
                    close_watch.check()
            await run_sync(run.start)
            await self._pay(run, on_outcome, close_watch)
            give_up_at = anyio.current_time() + wait
            while run.held and (left := give_up_at - anyio.current_time()) > 0:
                await anyio.sleep(min(left, APPROVAL_POLL_SECONDS))
                close_watch.check()
                await run_sync(run.requeue_decided)
                await self._pay(run, on_outcome, close_watch)
        finally:
            with anyio.CancelScope(shield=True):
                await run_sync(run.finish, sys.exception())
        return self.results

    async def _pay(
        self, run: Run, on_outcome: Callable[[Outcome], object], close_watch: CloseWatch
    ) -> None:
        for transfers in run.groups():
            outcomes = self._hub.transfer_many(_FromThread(close_watch.until_closed(transfers)))
            with run.deferring_stops():
                async with contextlib.aclosing(outcomes):
                    async for outcome in outcomes:
                        run.record(outcome)
                        on_outcome(outcome)
