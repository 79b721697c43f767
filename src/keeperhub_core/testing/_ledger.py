"""The interface between the modelled service and a chain, and the values that cross it."""

from decimal import Decimal
from typing import Any, Literal, NamedTuple, Protocol

import attrs

from ._abi import Function, decode, encode_call, parse_function
from ._chains import NATIVE
from ._formats import to_text

Failure = Literal["reverted", "safe_inner_failure"]
"""The ways in which a fault can make a mined transaction fail."""

GAS_STATION = "0x5af5194b4b0909eb978e3cf1e25333852277f07d"
"""The contract through which the gas sponsor's relayer makes a wallet's calls."""

_TRANSFER = parse_function("transfer(address,uint256)")


@attrs.frozen(kw_only=True)
class Payment:
    """Money that really left the paying account. Addresses are in lower case."""

    chain_id: int
    token: str
    """The token's address, or ``"native"``."""
    sender: str
    recipient: str
    amount: Decimal
    """The amount in whole units, such as 1.5 for 1.5 USDC."""
    execution_id: str
    hash: str
    idempotency_key: str | None


@attrs.frozen(kw_only=True)
class ExecutedCall:
    """A contract call that was mined and did not revert. Addresses are in lower case."""

    chain_id: int
    sender: str
    contract: str
    function: str
    """The canonical signature, such as ``deposit(uint256,address)``."""
    args: tuple[Any, ...]
    """The decoded arguments. Arrays are lists, and structs are tuples."""
    value: Decimal
    """The native coin sent with the call, in whole units."""
    execution_id: str
    hash: str
    idempotency_key: str | None


class Asset(NamedTuple):
    """A token, or a chain's native coin if ``address`` is ``"native"``."""

    address: str
    symbol: str
    decimals: int
    returns: bool | None = None
    """What the token's ``transfer`` returns. A token that returns False moves nothing."""
    stablecoin: bool = False
    listed: bool = True
    """Whether the service lists it among its supported tokens."""


class Transaction(NamedTuple):
    """A transfer or a contract call that the service is ready to simulate or sign.

    A contract call is a native transfer of its value to the contract, with ``function`` set.
    """

    chain_id: int
    sender: str
    asset: Asset
    recipient: str
    units: int
    function: Function | None = None
    calldata: bytes = b""
    execution_id: str = ""
    idempotency_key: str | None = None
    signer: str = ""
    """The wallet that signs. It differs from ``sender`` when a Safe pays."""
    sponsored: bool = False

    def as_message(self) -> tuple[str, int, bytes]:
        """Return the address, the value in wei and the data that go on the chain."""
        if self.asset.address == NATIVE:
            return self.recipient, self.units, self.calldata
        return self.asset.address, 0, _TRANSFER.calldata(self.recipient, self.units)

    def as_sponsored(self, deadline: int) -> bytes:
        """Return the data of the relayer's call to the gas station. Its signature is blank."""
        to, value, data = self.as_message()
        signed = bytes(65 + 16) + deadline.to_bytes(4) + data
        return encode_call("execute(address,address,uint256,bytes)", self.sender, to, value, signed)

    def as_payment(self, tx_hash: str) -> Payment:
        """Return the record of the money that this transaction moves."""
        return Payment(
            chain_id=self.chain_id,
            token=self.asset.address,
            sender=self.sender,
            recipient=self.recipient,
            amount=Decimal(to_text(self.units, self.asset.decimals)),
            execution_id=self.execution_id,
            hash=tx_hash,
            idempotency_key=self.idempotency_key,
        )

    def as_call(self, tx_hash: str) -> ExecutedCall:
        """Return the record of the contract call that this transaction makes."""
        assert self.function is not None
        return ExecutedCall(
            chain_id=self.chain_id,
            sender=self.sender,
            contract=self.recipient,
            function=self.function.signature,
            args=tuple(decode(self.function.inputs, self.calldata[4:])),
            value=Decimal(to_text(self.units, 18)),
            execution_id=self.execution_id,
            hash=tx_hash,
            idempotency_key=self.idempotency_key,
        )


class SimulatedResult(NamedTuple):
    """What a transaction would do if it were mined now."""

    gas: int = 0
    output: bytes = b""
    """The return data, or the revert data if ``error`` is set."""
    error: str | None = None


class ChainReceipt(NamedTuple):
    """The chain's record of a mined transaction."""

    ok: bool
    block: int
    gas: int


class LedgerUnavailable(Exception):
    """The chain cannot be reached, or it refused a request."""


class Ledger(Protocol):
    """A chain for ``Service`` to settle on. All but ``receipt`` may raise ``LedgerUnavailable``."""

    @property
    def payments(self) -> list[Payment]:
        """The payments made by mined transactions, oldest first."""

    @property
    def calls(self) -> list[ExecutedCall]:
        """The contract calls made by mined transactions, oldest first."""

    def token(self, chain_id: int, address: str) -> Asset | None:
        """Return the ERC-20 token at an address, or None if there is none."""

    def balance(self, chain_id: int, asset: Asset, holder: str) -> int:
        """Return an account's balance in base units."""

    def set_balance(self, chain_id: int, asset: Asset, holder: str, units: int) -> None:
        """Set an account's balance in base units."""

    def simulate(self, transaction: Transaction) -> SimulatedResult:
        """Run a transaction without keeping its effects."""

    def broadcast(self, transaction: Transaction, *, failure: Failure | None, delay: float) -> str:
        """Send a transaction to be mined after ``delay`` seconds, and return its hash.

        With ``failure``, the transaction is made to fail in that way.
        """

    def receipt(self, tx_hash: str) -> ChainReceipt | None:
        """Return a transaction's receipt, or None if it is not known to be mined."""
