"""The methods of a payout, each defined once, and the payout for the blocking client."""

import abc
import contextlib
import os
import sys
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, Generic, Self, TypeVar

from keeperhub_core import Chain, Outcome, Reason, Simulation, Task, Transfer
from keeperhub_core._shared import CONCURRENCY, Batch, check_seconds, parse_chain
from keeperhub_core.machine import Core, Machine
from keeperhub_core.payouts import DryRun, PayoutRow, Plan, RowResult, read_payouts
from keeperhub_core.payouts._shared import row_contexts

from .._client.driver import CloseWatch
from .._client.methods import Methods
from .._client.sync_and_async import Sync, method
from .._client.sync_client import KeeperHub
from .pins import TokenLookup, pinned_scheme
from .planning import plan_payout
from .run import Run, submit_rows

Hub = TypeVar("Hub", bound=Methods[Any, Any, Any, Any, Any])

_LOCK_POLL_SECONDS = 0.1
_APPROVAL_POLL_SECONDS = 1.0
_ENDS_A_DRY_RUN = (
    *(Reason.UNAUTHORIZED, Reason.FORBIDDEN, Reason.NO_WALLET, Reason.PLAN_LIMIT),
    *(Reason.WRONG_ENDPOINT, Reason.UNSUPPORTED_CHAIN, Reason.UNREACHABLE, Reason.UNAVAILABLE),
    Reason.PAUSED,
)
"""The refusals that concern the account or the service, which every later row would meet too."""


def _do_nothing(*_: object) -> None:
    pass


class BasePayout(abc.ABC, Generic[Hub]):
    def __init__(self, hub: Hub, plan: Plan) -> None:
        self._hub = hub
        self.plan = plan
        self._run: Run | None = None
        self._rows = row_contexts(plan.file)
        self._run_began_at = 0.0

    @property
    def results(self) -> tuple[RowResult, ...]:
        """Each row's result in the latest run, in the file's order, even if ``run`` raised."""
        return self._run.results if self._run else ()

    @method
    async def dry_run(
        self, *, on_simulation: Callable[[Simulation], object] = _do_nothing
    ) -> DryRun:
        """Simulate each new row. Nothing is sent.

        Args:
            on_simulation: Called with each row's simulation as it finishes.

        Raises:
            TaskConflict: Since ``prepare``, a row's task was sent with other details.
            JournalError: The journal cannot be read.
        """
        simulations: list[tuple[PayoutRow, Simulation]] = []
        for row in self.plan.rows_in("new"):
            simulations.append((row, simulation := await self._simulate(row.transfer)))
            on_simulation(simulation)
            if simulation.reason in _ENDS_A_DRY_RUN:
                break
        return DryRun(self.plan, tuple(simulations))

    @method
    async def submit(self, *, hold: bool = False, by: str | None = None) -> list[Task]:
        """Put each unpaid row in the queue, for a worker to pay, and return their tasks.

        It makes no request. Submitting a payout again, even after a crash, pays no row twice.

        Args:
            hold: Whatever the limits say, wait until someone other than ``by`` approves each row.
            by: Your name, which is kept in each task's history.

        Raises:
            PayoutRefused: Another run has changed the batch since ``prepare``.
            TaskConflict: A row's task has just been given other details. Earlier rows are queued.
            JournalError: The journal failed. Submit the payout again.
        """
        return await self._hub._in_thread(submit_rows, self._hub.journal, self.plan, hold, by)

    @method
    async def run(
        self,
        *,
        out: str | os.PathLike[str] | None = None,
        on_outcome: Callable[[Outcome], object] = _do_nothing,
        on_wait: Callable[[], object] = _do_nothing,
        approval_timeout: float | None = None,
    ) -> tuple[RowResult, ...]:
        """Settle the unresolved rows, pay the new ones, and return ``results``.

        Running a payout again, or two at once, pays no row twice.

        Args:
            out: A CSV file in which to keep the results up to date.
            on_outcome: Called with the outcome of each of those rows as it finishes.
            on_wait: Called once if the run must first wait for another that has the same ``out``.
            approval_timeout: Seconds to wait, after the other rows, for decisions on the rows that
                are held. Each is paid once it is approved, and ``on_outcome`` is called again.

        Raises:
            BatchStopped: A refusal, such as a bad key, a pause or the daily cap, left rows unsent.
            TaskConflict: Another wallet began this batch. Nothing was sent.
            PayoutRefused: Another run has changed the batch since ``prepare``. Nothing was sent.
            ConfigurationError: ``out`` cannot be used. Nothing was sent.
            ClientClosed: The client was closed before the run ended.
            ResultsNotWritten: Writing ``out`` failed, and the run stopped.
            JournalError: The journal failed.
        """
        wait = (
            0 if approval_timeout is None else check_seconds("approval_timeout", approval_timeout)
        )
        hub, close_watch = self._hub, self._hub._watch_for_close()
        self._run_began_at = time.time()
        run = self._run = await hub._in_thread(Run, self._blocking_hub(), self.plan, out)
        try:
            if not run.try_lock():
                on_wait()
                while not run.try_lock():
                    await hub._sleep(_LOCK_POLL_SECONDS)
                    close_watch.check()
            await hub._in_thread(run.start)
            await self._pay(run, on_outcome, close_watch)
            give_up_at = time.monotonic() + wait
            while run.held and (left := give_up_at - time.monotonic()) > 0:
                await hub._sleep(min(left, _APPROVAL_POLL_SECONDS))
                close_watch.check()
                await hub._in_thread(run.requeue_decided)
                await self._pay(run, on_outcome, close_watch)
        finally:
            await self._finish(run, sys.exception())
        return self.results

    async def _pay(
        self, run: Run, on_outcome: Callable[[Outcome], object], close_watch: CloseWatch
    ) -> None:
        def record(outcome: Outcome) -> None:
            run.record(outcome)
            on_outcome(outcome)

        for transfers in run.groups():
            with run.deferring_stops():
                await self._transfer_many(close_watch.until_closed(transfers), record)

    async def _simulate(self, transfer: Transfer) -> Simulation:
        allow_repeat, row = self.plan.allow_repeat, self._rows[transfer.task_id]
        return await self._hub._run(
            lambda core: core.simulate(transfer, allow_repeat=allow_repeat, row=row)
        )

    def _outcomes(self, transfers: object) -> Any:
        """Do what ``transfer_many`` does, and tell the check for look-alikes about the file."""
        batch, allow_repeat = Batch(CONCURRENCY, stoppable=True), self.plan.allow_repeat

        def start(core: Core, transfer: Transfer) -> Machine[Outcome]:
            row = self._rows[transfer.task_id]
            return core.transfer(
                transfer,
                queued=True,
                allow_repeat=allow_repeat,
                row=row,
                breaker=batch.breaker,
                asked_at=self._run_began_at,
            )

        return self._hub._run_batch(transfers, start, batch)

    @abc.abstractmethod
    def _blocking_hub(self) -> KeeperHub:
        """Return the client as code that blocks can call it."""

    @abc.abstractmethod
    async def _transfer_many(
        self, transfers: Iterator[Transfer], record: Callable[[Outcome], None]
    ) -> None:
        """Pay the transfers and record their outcomes. Taking the next transfer may block."""

    @abc.abstractmethod
    async def _finish(self, run: Run, error: BaseException | None) -> None:
        """Call ``run.finish``, even if the caller has been cancelled."""


class Payout(BasePayout[KeeperHub], Sync):
    """A payout file that has been read and planned. Get one from ``prepare``.

    Attributes:
        plan: What ``run`` would do, with the warnings to consider first.
    """

    @classmethod
    def prepare(
        cls,
        hub: KeeperHub,
        data: bytes,
        *,
        batch: str,
        chain: Chain | str | int,
        token: str | None = None,
        columns: Mapping[str, str] | None = None,
        ignore_columns: Collection[str] = (),
        round_down: bool = False,
        sheet: str | None = None,
        allow: Collection[str] = (),
        allow_burn: bool = False,
        allow_repeat: bool = False,
    ) -> Self:
        """Read a payout file, and compare it with the journal and the account. Nothing is sent.

        Args:
            hub: The client to pay with. Its limits apply to every row.
            data: The file's contents.
            batch: The payout's name. A row is paid once under one name.
            chain: The chain to pay on.
            token: A symbol, an address or ``native``, if the file does not name its tokens.
            columns: The column to read for a field, as in ``{"amount": "Fee earned"}``.
            ignore_columns: Columns that are neither read nor checked.
            round_down: Cut the decimals that a token does not have, and do not refuse them.
            sheet: The sheet to read, if a workbook has several that are filled.
            allow: The kinds of doubt to accept, as a refusal names them. Each stays in the plan as
                a warning.
            allow_burn: Lets a recipient be a burn address.
            allow_repeat: Pay a row even if it looks like another task's payment.

        Raises:
            InvalidPayouts: The file has mistakes, or text that casts doubt on how it was read.
            PayoutRefused: Paying the file could pay someone twice, or it is in base units.
            ConfigurationError: ``batch``, ``columns`` or ``allow`` is not valid.
            InvalidTransfer: ``chain`` or ``token`` is not known.
            LookupFailed: The file names a token by symbol, and KeeperHub's list cannot be read.
            JournalError: The journal cannot be read.
        """
        chain = parse_chain(chain)
        tokens = TokenLookup(hub, batch, chain)
        file = read_payouts(
            data,
            batch=batch,
            chain=chain,
            token=token,
            columns=columns,
            ignore_columns=ignore_columns,
            round_down=round_down,
            sheet=sheet,
            allow=allow,
            allow_burn=allow_burn,
            scheme=pinned_scheme(hub.journal, batch, chain),
            find_tokens=tokens.find,
        )
        return cls(hub, plan_payout(hub, file, tokens, allow_repeat))

    def _blocking_hub(self) -> KeeperHub:
        return self._hub

    async def _transfer_many(
        self, transfers: Iterator[Transfer], record: Callable[[Outcome], None]
    ) -> None:
        with contextlib.closing(self._outcomes(transfers)) as outcomes:
            for outcome in outcomes:
                record(outcome)

    async def _finish(self, run: Run, error: BaseException | None) -> None:
        run.finish(error)
