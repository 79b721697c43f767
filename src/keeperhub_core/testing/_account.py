"""The routes that describe the deployment and an organisation's account."""

import math
from typing import Any

from ._chains import NATIVE, NETWORKS, SOLANA, Network
from ._formats import to_fixed
from ._http import Response
from ._ledger import Asset, LedgerUnavailable
from ._state import DAY, ApiKey, Organisation, World

# The spend-cap route has no way to say that there is no cap.
_UNCAPPED = 2**256 - 1


def chains(world: World) -> Response:
    listed = [
        {
            "id": network.slug,
            "chainId": network.id,
            "name": network.slug.replace("-", " ").title(),
            "symbol": network.symbol,
            "chainType": "solana" if network.id in SOLANA else "evm",
            "explorerUrl": network.explorer,
            "isTestnet": network.testnet,
            "isEnabled": True,
        }
        for network in NETWORKS.values()
    ]
    return Response(200, listed)


def supported_tokens(world: World) -> Response:
    listed = [
        {"chainId": network.id, **_token(asset), "isStablecoin": asset.stablecoin}
        for network in NETWORKS.values()
        for asset in world.listed_tokens(network).values()
    ]
    return Response(200, {"tokens": listed})


def _token(asset: Asset) -> dict[str, Any]:
    return {"tokenAddress": asset.address, "symbol": asset.symbol, "decimals": asset.decimals}


def user(key: ApiKey) -> Response:
    if not key.has_creator:
        return Response(400, {"error": "API key has no associated user"})
    person = {"id": "sandbox", "name": "Sandbox", "email": "sandbox@example.com", "image": None}
    account = {"isAnonymous": False, "providerId": "credential"}
    return Response(200, {**person, **account, "walletAddress": key.organisation.wallet})


def safes(world: World, org: Organisation, query: dict[str, str]) -> Response:
    listed = [
        {
            "id": safe.id,
            "chainId": chain_id,
            "safeAddress": safe.address,
            "status": "deployed",
            "isSigningActive": safe.active,
        }
        for chain_id, safe in org.safes.items()
    ]
    return Response(200, {"safes": listed})


def keys(world: World, org: Organisation, query: dict[str, str]) -> Response:
    try:
        size = min(max(int(query.get("limit", 50)), 1), 200)
        page = max(int(query.get("page", 1)), 1)
    except ValueError:
        size, page = 50, 1
    items = [
        {
            "id": f"key-{number}",
            "name": f"Key {number}",
            "keyPrefix": key.prefix,
            "scope": "mcp:read" if key.read_only else None,
            "createdByName": "Sandbox" if key.has_creator else None,
            "createdByEmail": "sandbox@example.com" if key.has_creator else None,
        }
        for number, key in enumerate(org.keys, 1)
    ]
    pages = math.ceil(len(items) / size)
    meta = {"total": len(items), "page": page, "pageSize": size, "totalPages": pages}
    return Response(200, {"items": items[(page - 1) * size :][:size], "meta": meta, "_links": {}})


def spend_cap(world: World, org: Organisation, query: dict[str, str]) -> Response:
    cap = _UNCAPPED if world.daily_cap is None else world.daily_cap
    used = org.wei_by_day.get(int(world.clock.now // DAY), 0)
    name = "dailyCapWei" if world.ignores else "effectiveDailyCapWei"
    return Response(200, {name: str(cap), "dailyUsedWei": str(used)})


def balances(world: World, org: Organisation, query: dict[str, str]) -> Response:
    holder, networks = org.wallet, [n for n in NETWORKS.values() if n.id not in SOLANA]
    if "safeId" in query:
        chain_id = next((c for c, safe in org.safes.items() if safe.id == query["safeId"]), None)
        if chain_id is None:
            return Response(404, {"error": "Safe not found"})
        holder, networks = org.safes[chain_id].address, [NETWORKS[chain_id]]
    listed = [_holdings(world, network, holder) for network in networks]
    return Response(200, {"walletAddress": holder, "balances": listed})


def _holdings(world: World, network: Network, holder: str) -> dict[str, Any]:
    holdings: dict[str, Any] = {"chainId": network.id, "tokens": [], "supportedTokens": []}
    coin = _read_balance(world, network, Asset(NATIVE, network.symbol, 18), holder)
    if coin is None:
        holdings["error"] = f"Could not read balances on chain {network.id}"
    else:
        for asset in world.listed_tokens(network).values():
            # A token that could not be read has no error, only a zero without decimal places.
            text, raw = _read_balance(world, network, asset, holder) or ("0", "0")
            holdings["supportedTokens"].append(
                {**_token(asset), "balance": text, "balanceRaw": raw}
            )
    text, raw = coin or ("0", "0")
    return {**holdings, "nativeBalance": text, "nativeBalanceRaw": raw}


def _read_balance(
    world: World, network: Network, asset: Asset, holder: str
) -> tuple[str, str] | None:
    """Return a balance as rounded text and in base units, or None if it cannot be read."""
    if (network.id, asset.address) in world.unreadable:
        return None
    try:
        units = world.ledger.balance(network.id, asset, holder)
    except (LedgerUnavailable, ValueError):
        return None
    return to_fixed(units, asset.decimals, 6), str(units)
