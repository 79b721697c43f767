"""Reading a transfer's body, and finding out what it would do."""

from typing import Any, NamedTuple

from . import _refusals as refusals
from ._chains import NATIVE, SOLANA, find_network
from ._formats import checksummed, is_address, to_fixed, to_units
from ._http import Answer
from ._ledger import Asset, LedgerDown, Order, Trial
from ._state import World


class Obstacle(NamedTuple):
    """Why a transfer would not go through."""

    kind: str
    reason: str
    facts: dict[str, str] | None = None
    send_reason: str | None = None
    """What a send says, where that differs from what a dry run says."""


def chain_of(body: dict[str, Any]) -> object:
    return body.get("network") if body.get("chainId") is None else body["chainId"]


def check_schema(body: dict[str, Any]) -> Answer | None:
    """Unknown keys pass, so a misspelt ``tokenAddress`` sends the native coin."""
    if chain_of(body) is None:
        return refusals.invalid("chainId", "chainId is required", "Missing required field")
    for field in ("recipientAddress", "amount"):
        if body.get(field) is None:
            return refusals.invalid(field, f"{field} is required", "Missing required field")
    for field in ("recipientAddress", "amount", "tokenAddress"):
        if field in body and not (isinstance(body[field], str) and body[field]):
            return refusals.invalid(field, f"{field} must be a non-empty string")
    if not is_address(body["recipientAddress"]):
        return refusals.invalid("recipientAddress", "not an address, or its checksum is wrong")
    return None


def prepare(world: World, wallet: str, body: dict[str, Any]) -> tuple[Order, Trial] | Obstacle:
    """The checks that a dry run and a send share."""
    try:
        return _prepare(world, wallet, body)
    except LedgerDown as error:
        return Obstacle("unavailable", str(error))


def _prepare(world: World, wallet: str, body: dict[str, Any]) -> tuple[Order, Trial] | Obstacle:
    network = find_network(chain_of(body))
    if network is None:
        return Obstacle("unavailable", f"No RPC endpoint for chain {chain_of(body)}")
    if network.id in SOLANA:
        return Obstacle("validation", "Solana transfers cannot be simulated")
    asset: Asset | None = Asset(NATIVE, network.symbol, 18)
    if "tokenAddress" in body:
        if not is_address(body["tokenAddress"]):
            return Obstacle("validation", f"Invalid token address: {body['tokenAddress']}")
        asset = world.ledger.token(network.id, body["tokenAddress"].lower())
    if asset is None:
        return Obstacle("validation", "There is no ERC-20 token at that address")
    units = to_units(body["amount"], asset.decimals)
    listed = world.listed_tokens(network).get(asset.address)
    stablecoin = listed is not None and listed.stablecoin
    if units is None:
        text = f"Invalid {asset.symbol} amount: {body['amount']}" if stablecoin else None
        return Obstacle("validation", f"Invalid amount for {asset.decimals} decimals", None, text)
    cap = world.stablecoin_cap
    if cap is not None and stablecoin and units * 10**18 > cap * 10**asset.decimals:
        return Obstacle(
            "validation",
            f"Stablecoin transfer of {to_fixed(units, asset.decimals, 2)} {asset.symbol} "
            f"exceeds the {to_fixed(cap, 18, 2)} USD per-transaction limit",
        )
    order = Order(network.id, wallet, asset, body["recipientAddress"].lower(), units)
    trial = world.ledger.try_out(order)
    return (order, trial) if trial.revert is None else _explain(world, order, trial.revert)


def _explain(world: World, order: Order, revert: str) -> Obstacle:
    asset = order.asset
    have = world.ledger.balance(order.chain_id, asset, order.wallet)
    if have >= order.units:
        return Obstacle("revert", f"Simulation reverted: {revert}")
    if asset.address != NATIVE:
        reason = "Error(ERC20: transfer amount exceeds balance)"
        shortfall = refusals.token_shortfall(asset, have, order.units)
        return Obstacle("revert", reason, {"code": "insufficient_token_balance"}, shortfall)
    return Obstacle(
        "validation",
        refusals.gas_shortfall(asset.symbol, have, order.units, order.wallet),
        {
            "code": "insufficient_balance",
            "balanceWei": str(have),
            "requiredWei": str(order.units),
            "shortfallWei": str(order.units - have),
            "nativeSymbol": asset.symbol,
        },
    )


def simulate(world: World, wallet: str, body: dict[str, Any]) -> Answer:
    found = prepare(world, wallet, body)
    to = body.get("tokenAddress", body["recipientAddress"])
    reply = {
        "status": "simulated",
        "from": wallet,
        "to": checksummed(to) if is_address(to) else to,
        "value": "0" if "tokenAddress" in body else str(to_units(body["amount"], 18) or 0),
    }
    if not isinstance(found, Obstacle):
        _, trial = found
        passed = {"gasEstimate": str(trial.gas), "simulatedReturnValue": trial.returned}
        return Answer(200, {"success": True, **reply, **passed, "wouldRevert": False})
    if found.kind == "unavailable":
        return refusals.SIMULATOR_DOWN
    reply |= {"revertReason": found.reason, "error": found.reason, **(found.facts or {})}
    if not world.legacy:
        reply["failureKind"] = found.kind
    return Answer(400, {"success": False, **reply, "wouldRevert": True})
