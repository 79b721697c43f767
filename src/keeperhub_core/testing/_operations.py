"""What the transfer route and the contract-call route share, including the dry run's reply."""

import abc
from typing import Any, ClassVar, NamedTuple

from . import _refusals as refusals
from ._chains import NATIVE, SOLANA, Network, find_network
from ._formats import checksummed, is_address, to_fixed
from ._http import Response
from ._ledger import Asset, LedgerUnavailable, SimulatedResult, Transaction
from ._state import World


class Rejection(Exception):
    """The operation cannot go ahead.

    Args:
        kind: A dry run's ``failureKind``.
        reason: A dry run's error text.
        send_error: A send's error text, where it differs from ``reason``.
        undecoded: The service cannot tell that this failure came before the broadcast, so a send
            stays unconfirmed for ever.
        fields: Further fields of a dry run's reply.
    """

    def __init__(
        self,
        kind: str,
        reason: str,
        send_error: str | None = None,
        undecoded: bool = False,
        **fields: str,
    ) -> None:
        super().__init__(kind, reason)
        self.kind, self.reason, self.fields = kind, reason, fields
        self.send_error, self.undecoded = send_error or reason, undecoded


class Prepared(NamedTuple):
    transaction: Transaction
    result: SimulatedResult


class Operation(abc.ABC):
    """The JSON body of one request to an execution route."""

    kind: ClassVar[str]
    """The last part of the route's path, which is also the execution's ``type``."""
    value_field: ClassVar[str]

    def __init__(self, world: World, body: dict[str, Any]) -> None:
        self.world, self.body = world, body

    @property
    @abc.abstractmethod
    def chain(self) -> object:
        """The chain as the request spells it."""

    @property
    @abc.abstractmethod
    def target(self) -> str:
        """The address that the transaction goes to."""

    @property
    @abc.abstractmethod
    def wei(self) -> int | None:
        """The native coin that is sent, or None if the amount is invalid."""

    @abc.abstractmethod
    def check_schema(self) -> Response | None:
        """Return the 400 for a malformed body. Unknown keys are ignored."""

    @abc.abstractmethod
    def build(self, network: Network, sender: str, *, dry_run: bool) -> Transaction:
        """Return the transaction to sign, or raise ``Rejection``."""

    @abc.abstractmethod
    def explain_revert(self, prepared: Prepared) -> Rejection: ...

    @abc.abstractmethod
    def return_value(self, output: bytes) -> object:
        """Return a dry run's ``simulatedReturnValue`` for data that is not empty."""

    @abc.abstractmethod
    def echo(self, transaction: Transaction, *, sponsored: bool) -> dict[str, Any]:
        """Return what a completed execution's ``result`` says about the request."""

    def read(self) -> Response | None:
        """Return the reply if the request only reads the chain."""
        return None

    def check_output(self, output: bytes) -> None:  # noqa: B027
        """Raise ``Rejection`` if a send that pays its own gas would not accept this output."""

    @property
    def network(self) -> Network | None:
        return find_network(self.chain)

    def prepare(self, sender: str, *, dry_run: bool) -> Prepared:
        """Run the checks that a dry run and a send share, or raise ``Rejection``."""
        network = self.network
        if network is None:
            raise Rejection("unavailable", f"No RPC endpoint for chain {self.chain}")
        if network.id in SOLANA:
            raise Rejection("validation", "Solana transactions cannot be simulated")
        try:
            transaction = self.build(network, sender, dry_run=dry_run)
            prepared = Prepared(transaction, self.world.ledger.simulate(transaction))
            if prepared.result.error is not None:
                self._check_balance(transaction)
                raise self.explain_revert(prepared)
        except LedgerUnavailable as error:
            raise Rejection("unavailable", str(error)) from error
        return prepared

    def dry_run(self, wallet: str) -> Response:
        reply = {
            "status": "simulated",
            "from": wallet,
            "to": checksummed(self.target) if is_address(self.target) else self.target,
            "value": str(self.wei or 0),
        }
        try:
            gas, output, _ = self.prepare(wallet, dry_run=True).result
        except Rejection as rejection:
            if rejection.kind == "unavailable":
                return refusals.SIMULATOR_DOWN
            reply |= {"revertReason": rejection.reason, "error": rejection.reason}
            reply |= rejection.fields
            if not self.world.legacy:
                reply["failureKind"] = rejection.kind
            return Response(400, {"success": False, **reply, "wouldRevert": True})
        returned = self.return_value(output) if output else None
        passed = {"gasEstimate": str(gas), "simulatedReturnValue": returned}
        return Response(200, {"success": True, **reply, **passed, "wouldRevert": False})

    def stablecoin(self, network: Network, address: str) -> Asset | None:
        token = self.world.listed_tokens(network).get(address)
        return token if token and token.stablecoin else None

    def check_stablecoin_limit(self, token: Asset | None, units: int, verb: str) -> None:
        cap = self.world.stablecoin_cap
        if token and cap is not None and units * 10**18 > cap * 10**token.decimals:
            raise Rejection(
                "validation",
                f"Stablecoin {verb} of {to_fixed(units, token.decimals, 2)} {token.symbol} "
                f"exceeds the {to_fixed(cap, 18, 2)} USD per-transaction limit",
            )

    def _check_balance(self, transaction: Transaction) -> None:
        chain_id, sender, asset, _, need, *_ = transaction
        have = self.world.ledger.balance(chain_id, asset, sender)
        if have >= need:
            return
        if asset.address != NATIVE:
            shortfall = refusals.token_shortfall(asset, have, need)
            code = "insufficient_token_balance"
            raise Rejection("revert", refusals.TOKEN_OVERDRAFT, shortfall, code=code)
        raise Rejection(
            "validation",
            refusals.gas_shortfall(asset.symbol, have, need, sender),
            code="insufficient_balance",
            balanceWei=str(have),
            requiredWei=str(need),
            shortfallWei=str(need - have),
            nativeSymbol=asset.symbol,
        )
