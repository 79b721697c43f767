"""The rules of ``POST /api/execute/transfer``."""

from typing import Any

from . import _refusals as refusals
from ._chains import NATIVE, Network
from ._formats import is_address, to_units
from ._http import Response
from ._ledger import Asset, Transaction
from ._operations import Operation, Prepared, Rejection


class TransferOperation(Operation):
    kind = "transfer"
    value_field = "amount"

    @property
    def chain(self) -> object:
        body = self.body
        return body.get("network") if body.get("chainId") is None else body["chainId"]

    @property
    def target(self) -> str:
        return str(self.body.get("tokenAddress", self.body["recipientAddress"]))

    @property
    def wei(self) -> int | None:
        return 0 if "tokenAddress" in self.body else to_units(self.body["amount"], 18)

    def check_schema(self) -> Response | None:
        body = self.body
        if self.chain is None:
            return refusals.missing("chainId")
        for field in ("recipientAddress", "amount"):
            if body.get(field) is None:
                return refusals.missing(field)
        for field in ("recipientAddress", "amount", "tokenAddress"):
            if field in body and not (isinstance(body[field], str) and body[field]):
                return refusals.invalid(field, f"{field} must be a non-empty string")
        if not is_address(body["recipientAddress"]):
            return refusals.invalid("recipientAddress", "not an address, or its checksum is wrong")
        return None

    def build(self, network: Network, sender: str, *, dry_run: bool) -> Transaction:
        asset, amount = self._asset(network), self.body["amount"]
        stablecoin, units = (
            self.stablecoin(network, asset.address),
            to_units(amount, asset.decimals),
        )
        if units is None:
            label = f"{asset.symbol} amount" if stablecoin else "amount format"
            reason = f"Invalid amount for {asset.decimals} decimals"
            raise Rejection("validation", reason, f"Invalid {label}: {amount}")
        self.check_stablecoin_limit(stablecoin, units, "transfer")
        return Transaction(network.id, sender, asset, self.body["recipientAddress"].lower(), units)

    def _asset(self, network: Network) -> Asset:
        if "tokenAddress" not in self.body:
            return Asset(NATIVE, network.symbol, 18)
        if not is_address(self.target):
            raise Rejection("validation", f"Invalid token address: {self.target}")
        token = self.world.ledger.token(network.id, self.target.lower())
        if token is None:
            raise Rejection("validation", "There is no ERC-20 token at that address")
        return token

    def explain_revert(self, prepared: Prepared) -> Rejection:
        return Rejection("revert", f"Simulation reverted: {prepared.result.error}")

    def return_value(self, output: bytes) -> object:
        return any(output) if "tokenAddress" in self.body else "0x" + output.hex()

    def echo(self, transaction: Transaction, *, sponsored: bool) -> dict[str, Any]:
        if transaction.asset.address == NATIVE:
            return {}
        amount, recipient = self.body["amount"], self.body["recipientAddress"]
        return {"amount": amount, "recipient": recipient, "symbol": transaction.asset.symbol}
