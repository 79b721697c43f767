"""A send, from the look-up of its key until the reconciler is done with it.

    key locked, row running -> wait for the nonce lock -> broadcast -> row final -> key stored

The broadcast comes half-way through the handler's time. A handler that dies leaves every
later step undone.
"""

import json
from typing import Any

from . import _refusals as refusals
from ._chains import NATIVE, NETWORKS, find_network
from ._dry_run import Obstacle, chain_of, prepare
from ._faults import Fault
from ._formats import made_up, to_units
from ._http import Answer, Exchange
from ._ledger import Failure, LedgerDown, Order, Payment
from ._state import DAY, MAX_OPEN_EXECUTIONS, Claim, Execution, Organisation, World

_KEY_LOCK = 600
_HEARTBEAT = 120
_NONCE_WAIT = 120
_RECONCILE_EVERY = 120
_SLOW = 900

_FAILURES: dict[Fault | None, Failure] = {
    Fault.REVERT: "reverted",
    Fault.UNCONFIRMED_THEN_REVERT: "reverted",
    Fault.SAFE_INNER_FAILURE: "safe_inner_failure",
}
_MINED_LATE: dict[Fault | None, float] = {
    Fault.UNCONFIRMED: 60,
    Fault.UNCONFIRMED_THEN_REVERT: 60,
    Fault.UNCONFIRMED_NO_HASH: 60,
    Fault.UNCONFIRMED_NO_ECHO: 60,
    Fault.FALLBACK_LANDS_LATE: 300,
    Fault.LANDS_AFTER_A_DAY: DAY + 7200,
}
_FALLBACKS = {
    Fault.FALLBACK_GAS_SHORTFALL,
    Fault.FALLBACK_TOKEN_SHORTFALL,
    Fault.FALLBACK_LANDS_LATE,
}
_INNER_FAILURES = {Fault.SAFE_INNER_FAILURE, Fault.SAFE_INNER_FAILURE_BUT_PAID}
_LEAST_FEE = 231 * 10**9
_CONFLICTS = {Fault.CONFLICT, Fault.CONFLICT_WITH_ID}


class Sends:
    """Admits sends, and knows which of them could still move money."""

    def __init__(self, world: World) -> None:
        self.world = world
        self.unsettled: dict[str, Handler] = {}

    def in_flight(self) -> list[Payment]:
        return [
            handler.order.payment(handler.tx_hash or "")
            for handler in self.unsettled.values()
            if handler.order and handler.in_flight()
        ]

    def admit(self, exchange: Exchange, org: Organisation, body: dict[str, Any]) -> Answer | None:
        """The answer, or None if a handler has started and will give it."""
        now, fault = self.world.clock.now, exchange.request.fault
        if org.live_handlers >= MAX_OPEN_EXECUTIONS:
            return refusals.too_many_executions(MAX_OPEN_EXECUTIONS, now, 30)
        key = exchange.request.headers.get("idempotency-key", "").strip() or None
        fingerprint = json.dumps(body, sort_keys=True)
        held = org.claims.get(key) if key else None
        if held and held.expires_at > now:
            return _injected(fault) or _from_claim(held, fingerprint, fault)

        wei = 0 if "tokenAddress" in body else to_units(body["amount"], 18)
        if wei is None:
            return Answer(400, {"error": "Invalid amount", "field": "amount"})
        day, cap = int(now // DAY), self.world.daily_cap
        spent = org.wei_by_day.get(day, 0) + wei
        if wei and cap is not None and spent > cap:
            return refusals.DAILY_CAP
        org.wei_by_day[day] = spent

        claim = Claim(fingerprint="spelled differently" if fault in _CONFLICTS else fingerprint)
        if key:
            org.claims[key] = claim
        Handler(self, exchange, org, body, key, claim, wei).start()
        return _injected(fault)


def _injected(fault: Fault | None) -> Answer | None:
    if fault is Fault.IN_PROGRESS:
        return refusals.IN_PROGRESS
    return refusals.conflict(None) if fault is Fault.CONFLICT else None


def _from_claim(claim: Claim, fingerprint: str, fault: Fault | None) -> Answer:
    if claim.fingerprint != fingerprint or fault is Fault.CONFLICT_WITH_ID:
        return refusals.conflict(claim.completed_id)
    if claim.answer is None:
        return refusals.IN_PROGRESS
    return Answer(202, {**claim.answer, "idempotentReplay": True})


class Handler:
    """One execution. It goes on whatever becomes of the connection that started it."""

    def __init__(
        self,
        sends: Sends,
        exchange: Exchange,
        org: Organisation,
        body: dict[str, Any],
        key: str | None,
        claim: Claim,
        wei: int,
    ) -> None:
        self._sends, self._world, self._exchange = sends, sends.world, exchange
        self._org, self._body, self._key, self._claim, self._wei = org, body, key, claim, wei
        self._fault: Fault | None = None
        self._obstacle: str | None = None
        self._attempted = False
        self._alive = True
        self.order: Order | None = None
        self.tx_hash: str | None = None

        world = self._world
        world.executions_started += 1
        network = find_network(chain_of(body))
        self._row = Execution(
            id=made_up("execution", world.id_seed, world.executions_started)[:21],
            network=network,
            network_text=network.slug if network and world.legacy else str(chain_of(body)),
            created_at=world.clock.now,
            sponsored=world.sponsored and org.payer(network) == org.wallet,
        )

    def in_flight(self) -> bool:
        if self._alive:
            return True
        return self.tx_hash is not None and self._world.ledger.receipt(self.tx_hash) is None

    def start(self) -> None:
        world, org, row = self._world, self._org, self._row
        org.executions[row.id] = row
        org.runs.append(row)
        org.live_handlers += 1
        self._sends.unsettled[row.id] = self
        self._prepare()

        now, chain = world.clock.now, row.network.slug if row.network else ""
        turn = max(now, org.nonce_free_at.get(chain, now))
        if turn - now > _NONCE_WAIT:
            end = now + _NONCE_WAIT
            world.clock.at(end, self._die, refusals.SERVER_ERROR)
        else:
            self._fault = world.faults.take("execution")
            if self._fault is Fault.BILLING_REFUSED:
                self._refuse_billing()
                return
            takes = _SLOW if self._fault is Fault.SLOW else world.send_time
            end = org.nonce_free_at[chain] = turn + takes
            world.clock.at(turn + takes / 2, self._broadcast)
            world.clock.at(end, self._finish)
        self._exchange.promise(end)

    def _refuse_billing(self) -> None:
        self._fail(refusals.BILLING_TEXT)
        self._row.result = None
        self._org.claims.pop(self._key or "", None)
        self._end(Answer(403, {"error": refusals.BILLING_TEXT}))

    def _shortfall(self, order: Order) -> str:
        if self._fault is Fault.FALLBACK_TOKEN_SHORTFALL and order.asset.address != NATIVE:
            return refusals.token_shortfall(order.asset, 0, order.units)
        symbol = NETWORKS[order.chain_id].symbol
        return refusals.gas_shortfall(symbol, 0, self._wei + _LEAST_FEE, order.wallet)

    def _prepare(self) -> None:
        found = prepare(self._world, self._org.payer(self._row.network), self._body)
        if isinstance(found, Obstacle):
            self._obstacle = found.send_reason or found.reason
        else:
            self._obstacle = None
            self.order = found[0]._replace(execution_id=self._row.id, key=self._key)

    def _broadcast(self) -> None:
        fault = self._fault
        if self._world.clock.now > self._row.created_at or self._org.live_handlers > 1:
            self._prepare()  # A send ahead in the queue may have emptied the wallet.
        if fault is Fault.NOT_BROADCAST:
            self._obstacle = "Failed to get wallet address: the database did not answer"
        if self.order is None or self._obstacle or fault is Fault.CRASH_BEFORE_BROADCAST:
            return
        if fault is Fault.GAS_SHORTFALL or fault in _FALLBACKS:
            self._obstacle, self._row.sponsored = self._shortfall(self.order), False
        if fault is Fault.GAS_SHORTFALL:
            return
        self._attempted = fault not in _FALLBACKS
        if fault is Fault.DROPPED:
            self.tx_hash = "0x" + made_up("dropped", self._row.id)
            return
        try:
            self.tx_hash = self._world.ledger.broadcast(
                self.order, failure=_FAILURES.get(fault), delay=_MINED_LATE.get(fault, 0)
            )
        except LedgerDown as error:
            self._obstacle = str(error)

    def _finish(self) -> None:
        if self._fault in (Fault.CRASH_BEFORE_BROADCAST, Fault.CRASH_AFTER_BROADCAST):
            self._die(refusals.BAD_GATEWAY)
            return
        self._write_row()
        if self._fault is Fault.CRASH_BEFORE_KEY_STORED:
            self._die(refusals.BAD_GATEWAY)
            return

        row, claim = self._row, self._claim
        answer: dict[str, Any] = {"executionId": row.id, "status": row.status}
        if row.hash and not self._world.legacy:
            answer |= {"transactionHash": row.hash, "transactionLink": row.link}
        if row.error:
            answer["error"] = row.error
        claim.answer, claim.expires_at = answer, self._world.clock.now + DAY
        if self._key and self._failed_for_certain() and not self._world.legacy:
            del self._org.claims[self._key]
        rate = self._exchange.rate_headers
        if self._exchange.request.fault is Fault.CONFLICT_WITH_ID:
            self._end(refusals.conflict(claim.completed_id)._replace(headers=rate))
        else:
            self._end(Answer(202, answer, rate))

    def _die(self, answer: Answer) -> None:
        now = self._world.clock.now
        last_heartbeat = now - (now - self._row.created_at) % _HEARTBEAT
        self._claim.expires_at = last_heartbeat + _KEY_LOCK
        self._end(answer)

    def _end(self, answer: Answer) -> None:
        self._alive = False
        self._org.live_handlers -= 1
        self._exchange.answer(answer)
        self._forget_if_settled()

    def _forget_if_settled(self) -> None:
        if self._row.mined or not self.in_flight():
            self._sends.unsettled.pop(self._row.id, None)

    def _failed_for_certain(self) -> bool:
        return not self._attempted or self._row.receipt_status in _FAILURES.values()

    def _write_row(self) -> None:
        row, fault, clock = self._row, self._fault, self._world.clock
        if self.tx_hash is None or fault is Fault.FAILED_NO_HASH_BUT_LANDED:
            self._fail(self._obstacle or "The relayer did not answer in time")
        elif fault in _FALLBACKS:
            self._fail(self._obstacle or "")
        elif fault is Fault.UNCONFIRMED_NO_HASH:
            row.status = "unconfirmed"
            clock.at(clock.now + _RECONCILE_EVERY, self._forget_if_settled)
        elif fault is Fault.UNKNOWN_STATUS:
            row.hash, row.status = self.tx_hash, "finalizing"
            clock.at(clock.now + _RECONCILE_EVERY, self._reconcile)
        elif fault is Fault.FAILED_BUT_LANDED:
            row.hash, row.receipt_status = self.tx_hash, "not_found"
            self._fail("The transaction's receipt was not found")
        elif fault in _MINED_LATE:
            row.hash = self.tx_hash
            self._look_later()
        else:
            row.hash = self.tx_hash
            self._reconcile()

    def _look_later(self) -> None:
        self._row.status, self._row.receipt_status = "unconfirmed", "not_found"
        # No look in between could find a dropped transaction.
        delay = DAY if self._fault is Fault.DROPPED else _MINED_LATE.get(self._fault, 0)
        wait = max(delay, _RECONCILE_EVERY)
        self._world.clock.at(self._world.clock.now + wait, self._reconcile)

    def _reconcile(self) -> None:
        assert self.tx_hash is not None
        row = self._row
        row.mined = self._world.ledger.receipt(self.tx_hash)
        if row.mined is None:
            if self._world.clock.now < row.created_at + DAY:
                self._look_later()
                return
            self._fail("The transaction was not mined within 24 hours")
        elif self._fault in _INNER_FAILURES or not row.mined.ok:
            inner = self._fault in _INNER_FAILURES
            row.receipt_status = "safe_inner_failure" if inner else "reverted"
            self._fail("The transaction failed on chain")
        else:
            self._complete()
        self._sends.unsettled.pop(row.id, None)

    def _complete(self) -> None:
        assert self.order is not None
        row, asset = self._row, self.order.asset
        row.status, row.completed_at = "completed", self._world.clock.now
        row.receipt_status = None if self._fault is Fault.NO_RECEIPTS else "success"
        row.result = {"success": True, "transactionHash": row.hash, "transactionLink": row.link}
        if self._fault is Fault.UNCONFIRMED_NO_ECHO:
            row.result = {"broadcastAttempted": True}
        elif asset.address != NATIVE:
            row.result["amount"] = self._body["amount"]
            row.result["recipient"] = self._body["recipientAddress"]
            row.result["symbol"] = asset.symbol

    def _fail(self, error: str) -> None:
        row = self._row
        row.status, row.error, row.completed_at = "failed", error, self._world.clock.now
        if not self._world.legacy:
            row.result = {"success": False, "broadcastAttempted": self._attempted}
        if self._failed_for_certain():
            self._org.wei_by_day[int(row.created_at // DAY)] -= self._wei
