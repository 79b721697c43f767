"""The routes that only read."""

from bisect import bisect_left
from typing import Any
from urllib.parse import parse_qsl

from ._chains import NATIVE, NETWORKS, SOLANA, Network
from ._formats import iso_time, milliseconds, parse_milliseconds, to_text
from ._http import Answer
from ._ledger import Asset, LedgerDown
from ._state import DAY, Execution, Organisation, World

_GAS_PRICE = 6_000_000
_RANGES = {"1h": 3600, "24h": DAY, "7d": 7 * DAY, "30d": 30 * DAY}
_RUN_WORDS = {"completed": "success", "failed": "error"}
# A number, because the route has no way to say "no cap".
_UNCAPPED = 2**256 - 1


def status(world: World, row: Execution) -> Answer:
    hint = world.poll_interval if row.completed_at is None else 0
    price = 1 if world.sponsored else _GAS_PRICE  # A sponsored send reports units as wei.
    body = {
        "executionId": row.id,
        "status": row.status,
        "type": "transfer",
        "network": row.network_text,
        "transactionHash": row.hash,
        "transactionLink": row.link,
        "sponsored": world.sponsored,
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


def runs(world: World, org: Organisation, query_text: str) -> Answer:
    query = dict(parse_qsl(query_text))
    try:
        rows = _matching(world.clock.now, org.runs, query)
        size = min(max(int(query.get("limit", 50)), 1), 100)
        number = max(int(query.get("page", 1)), 1)
        end = len(rows) - (number - 1) * size
        if "cursor" in query:
            # The cursor is a time, so it skips the rest of the runs of that millisecond.
            end = bisect_left(rows, parse_milliseconds(query["cursor"]), key=_started)
    except (KeyError, ValueError):
        return Answer(400, {"error": "Invalid query"})
    shown = [_run(row) for row in reversed(rows[max(end - size, 0) : max(end, 0)])]
    cursor = shown[-1]["startedAt"] if end > size else None
    return Answer(
        200,
        {"runs": shown, "nextCursor": cursor, "total": len(rows), "page": number, "pageSize": size},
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


def chains() -> Answer:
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


def supported_tokens() -> Answer:
    usdc = {"symbol": "USDC", "decimals": 6, "isStablecoin": True}
    listed = [
        {"chainId": n.id, "tokenAddress": n.usdc, **usdc} for n in NETWORKS.values() if n.usdc
    ]
    return Answer(200, {"tokens": listed})


def user(org: Organisation) -> Answer:
    person = {"id": "sandbox", "name": "Sandbox", "email": "sandbox@example.com", "image": None}
    account = {"isAnonymous": False, "providerId": "credential", "walletAddress": org.wallet}
    return Answer(200, {**person, **account})


def keys(world: World, org: Organisation) -> Answer:
    """Clients call this only to learn whether their key is good."""
    return Answer(200, [])


def spend_cap(world: World, org: Organisation) -> Answer:
    cap = _UNCAPPED if world.daily_cap is None else world.daily_cap
    used = org.wei_by_day.get(int(world.clock.now // DAY), 0)
    return Answer(200, {"effectiveDailyCapWei": str(cap), "dailyUsedWei": str(used)})


def balances(world: World, org: Organisation) -> Answer:
    listed = [_holdings(world, n, org.wallet) for n in NETWORKS.values() if n.id not in SOLANA]
    return Answer(200, {"walletAddress": org.wallet, "balances": listed})


def _holdings(world: World, network: Network, wallet: str) -> dict[str, Any]:
    holdings: dict[str, Any] = {"chainId": network.id, "tokens": [], "supportedTokens": []}
    try:
        wei = world.ledger.balance(network.id, Asset(NATIVE, network.symbol, 18), wallet)
        if network.usdc and (usdc := world.ledger.token(network.id, network.usdc)):
            units = world.ledger.balance(network.id, usdc, wallet)
            holdings["supportedTokens"].append(
                {
                    "tokenAddress": usdc.address,
                    "symbol": usdc.symbol,
                    "decimals": usdc.decimals,
                    "balance": to_text(units, usdc.decimals),
                    "balanceRaw": str(units),
                }
            )
    except LedgerDown as error:
        wei, holdings["error"] = 0, str(error)
    return {**holdings, "nativeBalance": to_text(wei, 18), "nativeBalanceRaw": str(wei)}
