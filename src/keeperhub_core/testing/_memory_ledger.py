"""The default ledger, which keeps every chain in memory."""

import copy
from collections import Counter
from functools import partial
from typing import Any

import attrs

from ._chains import NATIVE, NETWORKS, WITHOUT_COIN
from ._clock import Clock
from ._contracts import Contract, ContractContext, Erc20, Revert, run_contract
from ._formats import fake_hash
from ._ledger import (
    Asset,
    ChainReceipt,
    ExecutedCall,
    Failure,
    Payment,
    SimulatedResult,
    Transaction,
)

_OVERDRAFT = "ERC20: transfer amount exceeds balance"
_FIRST_BLOCK = 1_000_000
# These two are in seconds.
_BLOCK_TIME = 2
_SIGNATURE_LIFETIME = 3600


@attrs.define(kw_only=True)
class Broadcast:
    """A transaction that has been sent to a chain."""

    hash: str
    transaction: Transaction
    failure: Failure | None
    at: float
    deadline: int
    """When the gas station stops accepting it, if it is sponsored."""
    nonce: int = 0
    receipt: ChainReceipt | None = None
    mined_at: float = 0
    moves: list[Transaction] = attrs.field(factory=list)
    """The transfers that it made."""

    @property
    def nonce_account(self) -> str:
        """The wallet whose nonce it uses. A sponsored transaction uses no wallet's."""
        return "" if self.transaction.sponsored else self.transaction.signer


class MemoryLedger:
    """A ``Ledger`` on which each of ``wallets`` starts with 10 coins and 1,000 USDC per chain."""

    def __init__(self, clock: Clock) -> None:
        self.payments: list[Payment] = []
        self.calls: list[ExecutedCall] = []
        self.wallets: set[str] = set()
        # These are keyed by chain id and address.
        self.tokens: dict[tuple[int, str], Asset] = {}
        self.contracts: dict[tuple[int, str], Contract] = {}
        self.recipient_outputs: dict[tuple[int, str], bytes] = {}
        self._storage: dict[tuple[int, str], dict[Any, Any]] = {}
        self._clock = clock
        self._balances: dict[tuple[int, str, str], int] = {}
        self.broadcasts: dict[str, Broadcast] = {}
        """Every transaction by its hash, oldest first."""
        self._nonces: Counter[tuple[int, str]] = Counter()
        self._genesis = int(clock.now) - _FIRST_BLOCK * _BLOCK_TIME

    def block_at(self, time: float) -> int:
        return max(int(time - self._genesis) // _BLOCK_TIME, 0)

    def time_of(self, block: int) -> int:
        return self._genesis + block * _BLOCK_TIME

    def has_code(self, chain_id: int, address: str) -> bool:
        place = chain_id, address
        return bool(self.token(*place)) or place in (*self.contracts, *self.recipient_outputs)

    def read(self, chain_id: int, address: str, calldata: bytes) -> SimulatedResult:
        """Call a contract from nobody's account, without keeping the effects."""
        coin, nobody = Asset(NATIVE, "", 18), "0x" + "0" * 40
        call = Transaction(chain_id, nobody, coin, address, 0, calldata=calldata)
        return self._run_call(call, keep=False)[0]

    def token(self, chain_id: int, address: str) -> Asset | None:
        usdc = Asset(address, "USDC", 6, True) if address == NETWORKS[chain_id].usdc else None
        return self.tokens.get((chain_id, address), usdc)

    def balance(self, chain_id: int, asset: Asset, holder: str) -> int:
        units = self._balances.get((chain_id, asset.address, holder))
        if units is not None or holder not in self.wallets:
            return units or 0
        if asset.address == NATIVE:
            return 0 if chain_id in WITHOUT_COIN else 10 * 10**18
        return 1000 * 10**6 if asset.address == NETWORKS[chain_id].usdc else 0

    def set_balance(self, chain_id: int, asset: Asset, holder: str, units: int) -> None:
        self._balances[chain_id, asset.address, holder] = units

    def receipt(self, tx_hash: str) -> ChainReceipt | None:
        sent = self.broadcasts.get(tx_hash)
        return sent.receipt if sent else None

    def simulate(self, transaction: Transaction) -> SimulatedResult:
        if transaction.function:
            return self._run_call(transaction, keep=False)[0]
        chain_id, sender, asset, recipient, units, *_ = transaction
        if asset.returns is not False and units > self.balance(chain_id, asset, sender):
            return SimulatedResult(error=_OVERDRAFT)
        if asset.address == NATIVE:
            output = self.recipient_outputs.get((chain_id, recipient), b"")
        else:
            output = b"" if asset.returns is None else asset.returns.to_bytes(32)
        return SimulatedResult(_gas(transaction), output)

    def broadcast(self, transaction: Transaction, *, failure: Failure | None, delay: float) -> str:
        tx_hash = "0x" + fake_hash("transaction", transaction.execution_id)
        takes_effect = failure is None and transaction.asset.returns is not False
        if takes_effect and not transaction.function:
            # Transactions are mined in nonce order, so no later one can spend this money.
            self._credit(transaction, transaction.sender, -transaction.units)
        now = self._clock.now
        sent = self.broadcasts[tx_hash] = Broadcast(
            hash=tx_hash,
            transaction=transaction,
            failure=failure,
            at=now,
            deadline=int(now + max(_SIGNATURE_LIFETIME, delay)),
        )
        account = transaction.chain_id, sent.nonce_account
        sent.nonce = self._nonces[account]
        self._nonces[account] += 1
        if delay:
            self._clock.call_at(now + delay, self._mine, sent, takes_effect)
        else:
            self._mine(sent, takes_effect)
        return tx_hash

    def _mine(self, sent: Broadcast, takes_effect: bool) -> None:
        transaction, ok = sent.transaction, sent.failure != "reverted"
        if takes_effect and transaction.function:
            result, moves = self._run_call(transaction, keep=True)
            if ok := result.error is None:
                self.calls.append(transaction.as_call(sent.hash))
                sent.moves = [move for move in moves if move.units]
        elif takes_effect:
            self._credit(transaction, transaction.recipient, transaction.units)
            sent.moves = [transaction]
        paid = [move for move in sent.moves if move.sender == transaction.sender]
        self.payments += [move.as_payment(sent.hash) for move in paid]
        sent.mined_at = self._clock.now
        sent.receipt = ChainReceipt(ok, self.block_at(sent.mined_at), _gas(transaction))

    def _credit(self, transfer: Transaction, holder: str, units: int) -> None:
        units += self.balance(transfer.chain_id, transfer.asset, holder)
        self.set_balance(transfer.chain_id, transfer.asset, holder, units)

    def _run_call(
        self, call: Transaction, *, keep: bool
    ) -> tuple[SimulatedResult, list[Transaction]]:
        """Run a contract call, and return its result and the transfers that it made."""
        before = dict(self._balances), copy.deepcopy(self._storage)
        moves: list[Transaction] = []
        try:
            output = self._send(call, moves, call.sender, *call.as_message())
            result = SimulatedResult(_gas(call), output)
        except Revert as revert:
            result = SimulatedResult(output=revert.data, error="execution reverted")
        if result.error or not keep:
            self._balances, self._storage = before
        return result, moves

    def _send(
        self,
        call: Transaction,
        moves: list[Transaction],
        sender: str,
        target: str,
        wei: int,
        calldata: bytes,
    ) -> bytes:
        """Deliver one message of ``call``: its own, or one that a contract sends in turn."""
        self._move(call, moves, call.asset, sender, target, wei)
        place = call.chain_id, target
        contract = self.contracts.get(place, {})
        if token := self.token(*place):
            balance = partial(self.balance, call.chain_id, token)
            move = partial(self._move, call, moves, token)
            contract = Erc20(token, balance, move).contract() | contract
        elif place not in self.contracts:  # An address with no code accepts any message.
            return b""
        storage = self._storage.setdefault(place, {})
        context = ContractContext(sender, target, wei, storage, partial(self._send, call, moves))
        return run_contract(contract, context, calldata) if calldata else b""

    def _move(
        self,
        call: Transaction,
        moves: list[Transaction],
        asset: Asset,
        sender: str,
        recipient: str,
        units: int,
    ) -> None:
        if units > self.balance(call.chain_id, asset, sender):
            raise Revert(None if asset.address == NATIVE else _OVERDRAFT)
        move = call._replace(asset=asset, sender=sender, recipient=recipient, units=units)
        self._credit(move, sender, -units)
        self._credit(move, recipient, units)
        moves.append(move)


def _gas(transaction: Transaction) -> int:
    is_plain = transaction.asset.address == NATIVE and not transaction.function
    return 21_000 if is_plain else 45_000
