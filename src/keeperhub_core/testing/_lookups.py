"""The routes that only read."""

import math
from bisect import bisect_left
from typing import Any

from ._chains import NATIVE, NETWORKS, SOLANA, Network
from ._formats import iso_time, milliseconds, parse_milliseconds, to_fixed
from ._http import Answer
from ._ledger import Asset, LedgerDown
from ._state import DAY, ApiKey, Execution, Organisation, World

_GAS_PRICE = 6_000_000
_RANGES = {"1h": 3600, "24h": DAY, "7d": 7 * DAY, "30d": 30 * DAY}
_RUN_WORDS = {"completed": "success", "failed": "error"}
# A number, because the route has no way to say "no cap".
_UNCAPPED = 2**256 - 1


def status(world: World, row: Execution) -> Answer:
    hint = world.poll_interval if row.completed_at is None else 0
    price = 1 if row.sponsored else _GAS_PRICE  # A sponsored send reports units as wei.
    body = {
        "executionId": row.id,
        "status": row.status,
        "type": "transfer",
        "network": row.network_text,
        "transactionHash": row.hash,
        "transactionLink": row.link,
        "sponsored": row.sponsored,
        "receipts": [_receipt(row)] if row.receipt_status else [],
        "result": row.result,
        "error": row.error,
        "gasUsedWei": str(row.mined.gas * price) if row.mined else None,
        "gasPriceWei": str(_GAS_PRICE) if row.mined else None,
        "estimatedCostUsd": None,
        "retryCount": 0,
        "createdAt": iso_time(row.created_at),
        "completedAt": _completed_at(row),
    }
    hinted = {} if world.legacy else {"pollIntervalHint": hint}
    return Answer(200, {**body, **hinted}, {"x-poll-interval-hint": f"{hint:g}"})


def _completed_at(row: Execution) -> str | None:
    return None if row.completed_at is None else iso_time(row.completed_at)


def _receipt(row: Execution) -> dict[str, Any]:
    receipt = {
        "hash": row.hash,
        "chainId": row.network and row.network.id,
        "verified": row.receipt_status == "success",
        "receiptStatus": row.receipt_status,
        "verifiedAt": _completed_at(row) or iso_time(row.created_at),
    }
    if row.mined:
        receipt |= {"blockNumber": row.mined.block, "gasUsed": str(row.mined.gas)}
    return receipt


def runs(world: World, org: Organisation, query: dict[str, str], miscounted: bool) -> Answer:
    try:
        rows = _matching(world.clock.now, org.runs, query)
        size = min(max(int(query.get("limit", 50)), 1), 100)
        number = min(max(int(query.get("page", 1)), 1), 200)
        end = len(rows) - (number - 1) * size
        if "cursor" in query:
            # The cursor is a time, so it skips the rest of the runs of that millisecond.
            end = bisect_left(rows, parse_milliseconds(query["cursor"]), key=_started)
    except (KeyError, ValueError):
        return Answer(400, {"error": "Invalid query"})
    shown = [_run(row) for row in reversed(rows[max(end - size, 0) : max(end, 0)])]
    cursor = shown[-1]["startedAt"] if end > size else None
    total = len(rows) + miscounted
    return Answer(
        200,
        {"runs": shown, "nextCursor": cursor, "total": total, "page": number, "pageSize": size},
    )


def _started(row: Execution) -> int:
    return milliseconds(row.created_at)


def _matching(now: float, rows: list[Execution], query: dict[str, str]) -> list[Execution]:
    if query.get("source", "direct") != "direct":
        return []
    end = milliseconds(now) + 1
    if query.get("range") == "custom":
        start = parse_milliseconds(query["customStart"])
        end = parse_milliseconds(query["customEnd"]) if "customEnd" in query else end
    else:
        start = milliseconds(now - _RANGES.get(query.get("range", ""), DAY))
    rows = rows[bisect_left(rows, start, key=_started) : bisect_left(rows, end, key=_started)]
    if word := query.get("status"):
        rows = [row for row in rows if _RUN_WORDS.get(row.status, "running") == word]
    if chain := query.get("network"):
        rows = [r for r in rows if chain in (r.network_text, r.network and str(r.network.id))]
    return rows


def _run(row: Execution) -> dict[str, Any]:
    return {
        "id": row.id,
        "source": "direct",
        "status": _RUN_WORDS.get(row.status, "running"),
        "startedAt": iso_time(row.created_at),
        "completedAt": _completed_at(row),
        "directType": "transfer",
        "network": row.network_text,
        "transactionHashes": [{"hash": row.hash}] if row.hash else [],
    }


def chains(world: World) -> Answer:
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
    return Answer(200, listed)


def supported_tokens(world: World) -> Answer:
    listed = [
        {"chainId": network.id, **_token(asset), "isStablecoin": asset.stablecoin}
        for network in NETWORKS.values()
        for asset in world.listed_tokens(network).values()
    ]
    return Answer(200, {"tokens": listed})


def _token(asset: Asset) -> dict[str, Any]:
    return {"tokenAddress": asset.address, "symbol": asset.symbol, "decimals": asset.decimals}


def user(key: ApiKey) -> Answer:
    if not key.has_creator:
        return Answer(400, {"error": "API key has no associated user"})
    person = {"id": "sandbox", "name": "Sandbox", "email": "sandbox@example.com", "image": None}
    account = {"isAnonymous": False, "providerId": "credential"}
    return Answer(200, {**person, **account, "walletAddress": key.organisation.wallet})


def safes(world: World, org: Organisation, query: dict[str, str]) -> Answer:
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
    return Answer(200, {"safes": listed})


def keys(world: World, org: Organisation, query: dict[str, str]) -> Answer:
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
    return Answer(200, {"items": items[(page - 1) * size :][:size], "meta": meta, "_links": {}})


def spend_cap(world: World, org: Organisation, query: dict[str, str]) -> Answer:
    cap = _UNCAPPED if world.daily_cap is None else world.daily_cap
    used = org.wei_by_day.get(int(world.clock.now // DAY), 0)
    return Answer(200, {"effectiveDailyCapWei": str(cap), "dailyUsedWei": str(used)})


def balances(world: World, org: Organisation, query: dict[str, str]) -> Answer:
    holder, networks = org.wallet, [n for n in NETWORKS.values() if n.id not in SOLANA]
    if "safeId" in query:
        chain_id = next((c for c, safe in org.safes.items() if safe.id == query["safeId"]), None)
        if chain_id is None:
            return Answer(404, {"error": "Safe not found"})
        holder, networks = org.safes[chain_id].address, [NETWORKS[chain_id]]
    listed = [_holdings(world, network, holder) for network in networks]
    return Answer(200, {"walletAddress": holder, "balances": listed})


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
    except (LedgerDown, ValueError):
        return None
    return to_fixed(units, asset.decimals, 6), str(units)
