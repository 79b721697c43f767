"""One execution, from the creation of its row until the reconciler has settled it.

The service's handler takes these steps in order:

1. It inserts a ``running`` row, while the idempotency key is locked.
2. It waits for the wallet's nonce lock on that chain.
3. Half-way through its running time, it broadcasts the transaction.
4. It writes the result to the row.
5. It stores the reply under the key, or releases the key after a certain failure, and replies.

A handler that crashes leaves the later steps undone, and its key stays locked for ten minutes.
The *reconciler* is the service's background job that checks unconfirmed transactions again.
"""

from typing import Any

from . import _refusals as refusals
from ._chains import NATIVE, NETWORKS
from ._faults import Fault
from ._formats import fake_hash
from ._http import Exchange, Response
from ._ledger import Failure, LedgerUnavailable, Payment, Transaction
from ._operations import Operation, Rejection
from ._state import DAY, Execution, IdempotencyRecord, Organisation, World

# Durations are in seconds.
_KEY_LOCK = 600
_LOCK_RENEWAL = 120
_NONCE_WAIT = 120
_RECONCILE_EVERY = 120
_SLOW_SEND = 900
_MINING_DELAYS: dict[Fault | None, float] = {
    Fault.UNCONFIRMED: 60,
    Fault.UNCONFIRMED_THEN_REVERT: 60,
    Fault.UNCONFIRMED_NO_HASH: 60,
    Fault.UNCONFIRMED_NO_ECHO: 60,
    Fault.FALLBACK_LANDS_LATE: 300,
    Fault.DROPPED: DAY,
    Fault.LANDS_AFTER_A_DAY: DAY + 7200,
}
_CHAIN_FAILURES: dict[Fault | None, Failure] = {
    Fault.REVERT: "reverted",
    Fault.UNCONFIRMED_THEN_REVERT: "reverted",
    Fault.SAFE_INNER_FAILURE: "safe_inner_failure",
}
_FALLBACKS = (
    Fault.FALLBACK_GAS_SHORTFALL,
    Fault.FALLBACK_TOKEN_SHORTFALL,
    Fault.FALLBACK_LANDS_LATE,
)
_GAS_FEE_WEI = 231 * 10**9


class Handler:
    """Runs one execution, whatever becomes of the connection that started it."""

    def __init__(
        self,
        world: World,
        org: Organisation,
        exchange: Exchange,
        operation: Operation,
        record: IdempotencyRecord,
    ) -> None:
        self._world, self._org, self._exchange = world, org, exchange
        self._operation, self._record = operation, record
        self._key = exchange.request.idempotency_key
        self._fault: Fault | None = None
        self._transaction: Transaction | None = None
        self._tx_hash: str | None = None
        self._error: str | None = None
        self._error_is_undecoded = False
        # This is what the service reports, and it is wrong after a fallback.
        self._broadcast_attempted = False
        self._alive = True

        world.executions_started += 1
        network = operation.network
        self._row = Execution(
            id=fake_hash("execution", world.id_seed, world.executions_started)[:21],
            kind=operation.kind,
            network=network,
            network_text=network.slug if network and world.legacy else str(operation.chain),
            created_at=world.clock.now,
            sponsored=world.sponsored and org.payer(network) == org.wallet,
        )

    def in_flight(self) -> Payment | None:
        """Return the payment that this execution may still make."""
        unmined = self._tx_hash and not self._world.ledger.receipt(self._tx_hash)
        if self._transaction and (self._alive or unmined):
            return self._transaction.as_payment(self._tx_hash or "")
        return None

    def start(self) -> None:
        world, org, row = self._world, self._org, self._row
        org.executions[row.id] = row
        org.runs.append(row)
        org.live_handlers += 1
        world.unsettled[row.id] = self.in_flight
        self._prepare()

        now, chain = world.clock.now, row.network.slug if row.network else ""
        turn = max(now, org.nonce_free_at.get(chain, now))
        if turn - now > _NONCE_WAIT:
            world.clock.call_at(now + _NONCE_WAIT, self._crash, refusals.SERVER_ERROR)
            self._exchange.expect_reply_at(now + _NONCE_WAIT)
            return
        self._fault = world.faults.take("execution")
        if self._fault is Fault.BILLING_REFUSED:
            self._refuse_billing()
            return
        duration = _SLOW_SEND if self._fault is Fault.SLOW else world.send_time
        org.nonce_free_at[chain] = turn + duration
        world.clock.call_at(turn + duration / 2, self._broadcast)
        world.clock.call_at(turn + duration, self._finish)
        self._exchange.expect_reply_at(turn + duration)

    def _refuse_billing(self) -> None:
        self._fail(refusals.BILLING_LIMIT)
        self._row.result = None
        self._release_key()
        self._reply(Response(403, {"error": refusals.BILLING_LIMIT}))

    def _prepare(self) -> None:
        payer = self._org.payer(self._row.network)
        try:
            transaction, result = self._operation.prepare(payer, dry_run=False)
            if not self._row.sponsored:
                self._operation.check_output(result.output)
        except Rejection as rejection:
            self._error, self._error_is_undecoded = rejection.send_error, rejection.undecoded
        else:
            self._error, self._error_is_undecoded = None, False
            self._transaction = transaction._replace(
                execution_id=self._row.id,
                idempotency_key=self._key,
                signer=self._org.wallet,
                sponsored=self._row.sponsored,
            )

    def _broadcast(self) -> None:
        fault = self._fault
        if self._world.clock.now > self._row.created_at or self._org.live_handlers > 1:
            self._prepare()  # A send ahead in the queue may have emptied the wallet.
        if fault is Fault.NOT_BROADCAST:
            self._error, self._error_is_undecoded = refusals.WALLET_LOOKUP_FAILED, False
        self._broadcast_attempted = self._error_is_undecoded
        if self._transaction is None or self._error or fault is Fault.CRASH_BEFORE_BROADCAST:
            return
        if fault is Fault.GAS_SHORTFALL or fault in _FALLBACKS:
            self._error, self._row.sponsored = self._shortfall(self._transaction), False
            is_from_wallet = self._transaction.sender == self._org.wallet
            self._transaction = self._transaction._replace(sponsored=is_from_wallet)
        else:
            self._broadcast_attempted = True
        if fault is Fault.DROPPED:
            self._tx_hash = "0x" + fake_hash("dropped", self._row.id)
        elif fault is not Fault.GAS_SHORTFALL:
            failure, delay = _CHAIN_FAILURES.get(fault), _MINING_DELAYS.get(fault, 0)
            try:
                ledger = self._world.ledger
                self._tx_hash = ledger.broadcast(self._transaction, failure=failure, delay=delay)
            except LedgerUnavailable as error:
                self._error = str(error)

    def _shortfall(self, transaction: Transaction) -> str:
        if self._fault is Fault.FALLBACK_TOKEN_SHORTFALL:
            if transaction.function:
                return f"Contract call failed: {refusals.TOKEN_OVERDRAFT}"
            if transaction.asset.address != NATIVE:
                return refusals.token_shortfall(transaction.asset, 0, transaction.units)
        need = (self._operation.wei or 0) + _GAS_FEE_WEI
        symbol = NETWORKS[transaction.chain_id].symbol
        return refusals.gas_shortfall(symbol, 0, need, transaction.sender)

    def _finish(self) -> None:
        if self._fault in (Fault.CRASH_BEFORE_BROADCAST, Fault.CRASH_AFTER_BROADCAST):
            self._crash(refusals.BAD_GATEWAY)
            return
        self._write_row()
        if self._fault is Fault.CRASH_BEFORE_KEY_STORED:
            self._crash(refusals.BAD_GATEWAY)
            return

        row, record = self._row, self._record
        reply: dict[str, Any] = {"executionId": row.id, "status": row.status}
        if row.hash and not self._world.legacy:
            reply |= {"transactionHash": row.hash, "transactionLink": row.link}
        if row.error:
            reply["error"] = row.error
        record.reply, record.expires_at = reply, self._world.clock.now + DAY
        if self._failed_for_certain() and not self._world.legacy:
            self._release_key()
        if self._exchange.request.fault is Fault.CONFLICT_WITH_ID:
            self._reply(refusals.conflict(record.completed_id))
        else:
            self._reply(Response(202, reply))

    def _release_key(self) -> None:
        self._org.idempotency.pop((self._operation.kind, self._key), None)

    def _crash(self, response: Response) -> None:
        now = self._world.clock.now
        last_renewal = now - (now - self._row.created_at) % _LOCK_RENEWAL
        self._record.expires_at = last_renewal + _KEY_LOCK
        self._exchange.rate_headers = {}
        self._reply(response)

    def _reply(self, response: Response) -> None:
        self._alive = False
        self._org.live_handlers -= 1
        self._exchange.reply(self._exchange.with_rate_headers(response))
        self._forget_if_settled()

    def _forget_if_settled(self) -> None:
        if self._row.mined or not self.in_flight():
            self._world.unsettled.pop(self._row.id, None)

    def _failed_for_certain(self) -> bool:
        return not self._broadcast_attempted or self._row.receipt_status in _CHAIN_FAILURES.values()

    def _write_row(self) -> None:
        row, fault, clock = self._row, self._fault, self._world.clock
        if self._error_is_undecoded and not self._world.legacy:
            row.status, row.error = "unconfirmed", self._error
            row.result = {"success": False, "broadcastAttempted": True}
        elif self._error or fault is Fault.FAILED_NO_HASH_BUT_LANDED:
            self._fail(self._error or "The relayer did not answer in time")
        elif fault is Fault.UNCONFIRMED_NO_HASH:
            row.status = "unconfirmed"
            clock.call_at(clock.now + _RECONCILE_EVERY, self._forget_if_settled)
        elif fault is Fault.UNKNOWN_STATUS:
            row.hash, row.status = self._tx_hash, "finalizing"
            clock.call_at(clock.now + _RECONCILE_EVERY, self._reconcile)
        elif fault is Fault.FAILED_BUT_LANDED:
            row.hash, row.receipt_status = self._tx_hash, "not_found"
            self._fail("The transaction's receipt was not found")
        elif fault in _MINING_DELAYS:
            row.hash = self._tx_hash
            self._reconcile_later()
        else:
            row.hash = self._tx_hash
            self._reconcile()

    def _reconcile_later(self) -> None:
        self._row.status, self._row.receipt_status = "unconfirmed", "not_found"
        # The checks that would come before the transaction is mined are skipped.
        wait = max(_MINING_DELAYS.get(self._fault, 0), _RECONCILE_EVERY)
        self._world.clock.call_at(self._world.clock.now + wait, self._reconcile)

    def _reconcile(self) -> None:
        assert self._tx_hash is not None
        row = self._row
        row.mined = self._world.ledger.receipt(self._tx_hash)
        inner_failure = self._fault in (Fault.SAFE_INNER_FAILURE, Fault.SAFE_INNER_FAILURE_BUT_PAID)
        if row.mined is None:
            if self._world.clock.now < row.created_at + DAY:
                self._reconcile_later()
                return
            self._fail("The transaction was not mined within 24 hours")
        elif inner_failure or not row.mined.ok:
            row.receipt_status = "safe_inner_failure" if inner_failure else "reverted"
            self._fail("The transaction failed on chain")
        else:
            self._complete()
        self._world.unsettled.pop(row.id, None)

    def _complete(self) -> None:
        assert self._transaction is not None
        row = self._row
        row.status, row.completed_at = "completed", self._world.clock.now
        row.receipt_status = None if self._fault is Fault.NO_RECEIPTS else "success"
        if self._fault is Fault.UNCONFIRMED_NO_ECHO:
            row.result = {"broadcastAttempted": True}
            return
        row.result = {"success": True, "transactionHash": row.hash, "transactionLink": row.link}
        row.result |= self._operation.echo(self._transaction, sponsored=row.sponsored)

    def _fail(self, error: str) -> None:
        row = self._row
        row.status, row.error, row.completed_at = "failed", error, self._world.clock.now
        if not self._world.legacy:
            row.result = {"success": False, "broadcastAttempted": self._broadcast_attempted}
        if self._failed_for_certain():
            self._org.wei_by_day[int(row.created_at // DAY)] -= self._operation.wei or 0
