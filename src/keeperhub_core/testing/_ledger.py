"""Where the money is: what the service needs of a chain, and a chain kept in memory."""

from decimal import Decimal
from typing import Literal, NamedTuple, Protocol

import attrs

from ._chains import NATIVE, NETWORKS, WITHOUT_COIN
from ._clock import Clock
from ._formats import made_up, to_text

Failure = Literal["reverted", "safe_inner_failure"]


@attrs.frozen(kw_only=True)
class Payment:
    """Money that moved, whatever the service said about it. Addresses are in lower case."""

    chain_id: int
    token: str
    """The contract's address, or ``"native"``."""
    sender: str
    recipient: str
    amount: Decimal
    """In whole units."""
    execution_id: str
    hash: str
    idempotency_key: str | None


class Asset(NamedTuple):
    address: str
    symbol: str
    decimals: int
    returns: bool | None = None
    """What its ``transfer`` returns; a token that returns False moves nothing."""
    stablecoin: bool = False
    listed: bool = True
    """Whether the service lists it among its supported tokens."""


class Order(NamedTuple):
    """A transfer that the service has understood."""

    chain_id: int
    wallet: str
    asset: Asset
    recipient: str
    units: int
    execution_id: str = ""
    key: str | None = None

    def payment(self, tx_hash: str) -> Payment:
        return Payment(
            chain_id=self.chain_id,
            token=self.asset.address,
            sender=self.wallet,
            recipient=self.recipient,
            amount=Decimal(to_text(self.units, self.asset.decimals)),
            execution_id=self.execution_id,
            hash=tx_hash,
            idempotency_key=self.key,
        )


class Trial(NamedTuple):
    """What a transfer would do."""

    gas: int = 0
    returned: bool | str | None = None
    revert: str | None = None


class Mined(NamedTuple):
    ok: bool
    block: int
    gas: int


class LedgerDown(Exception):
    """The chain cannot be asked."""


class Ledger(Protocol):
    """A chain. Any method but ``receipt`` may raise ``LedgerDown``."""

    @property
    def payments(self) -> list[Payment]: ...

    def token(self, chain_id: int, address: str) -> Asset | None: ...

    def balance(self, chain_id: int, asset: Asset, holder: str) -> int: ...

    def set_balance(self, chain_id: int, asset: Asset, holder: str, units: int) -> None: ...

    def try_out(self, order: Order) -> Trial: ...

    def broadcast(self, order: Order, *, failure: Failure | None, delay: float) -> str:
        """Send the transaction, made to fail if so asked, and give its hash."""

    def receipt(self, tx_hash: str) -> Mined | None: ...


class MemoryLedger:
    """Every chain at once. The service's wallets start with 10 coins and 1,000 USDC on each."""

    def __init__(self, clock: Clock) -> None:
        self.payments: list[Payment] = []
        self.wallets: set[str] = set()
        self.tokens: dict[tuple[int, str], Asset] = {}
        self.recipients: dict[tuple[int, str], str] = {}
        self._clock = clock
        self._balances: dict[tuple[int, str, str], int] = {}
        self._receipts: dict[str, Mined] = {}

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

    def try_out(self, order: Order) -> Trial:
        if order.asset.returns is not False and order.units > self.balance(
            order.chain_id, order.asset, order.wallet
        ):
            return Trial(revert="transfer amount exceeds balance")
        if order.asset.address == NATIVE:
            return Trial(_gas(order), self.recipients.get((order.chain_id, order.recipient)))
        return Trial(_gas(order), order.asset.returns)

    def broadcast(self, order: Order, *, failure: Failure | None, delay: float) -> str:
        tx_hash = "0x" + made_up("transaction", order.execution_id)
        moves = failure is None and order.asset.returns is not False
        if moves:
            # Transactions are mined in nonce order, so no later one can spend this money.
            self._add(order, order.wallet, -order.units)
        mined = Mined(failure != "reverted", 1_000_000 + len(self._receipts), _gas(order))
        if delay:
            self._clock.at(self._clock.now + delay, self._mine, order, tx_hash, mined, moves)
        else:
            self._mine(order, tx_hash, mined, moves)
        return tx_hash

    def receipt(self, tx_hash: str) -> Mined | None:
        return self._receipts.get(tx_hash)

    def _mine(self, order: Order, tx_hash: str, mined: Mined, moves: bool) -> None:
        self._receipts[tx_hash] = mined
        if moves:
            self._add(order, order.recipient, order.units)
            self.payments.append(order.payment(tx_hash))

    def _add(self, order: Order, holder: str, units: int) -> None:
        units += self.balance(order.chain_id, order.asset, holder)
        self.set_balance(order.chain_id, order.asset, holder, units)


def _gas(order: Order) -> int:
    return 21_000 if order.asset.address == NATIVE else 45_000
