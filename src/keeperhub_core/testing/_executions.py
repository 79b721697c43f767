"""The routes that report on executions: one execution's status, and the list of runs."""

from bisect import bisect_left
from typing import Any

from . import _refusals as refusals
from ._formats import iso_time, milliseconds, parse_milliseconds
from ._http import Response
from ._state import DAY, Execution, Organisation, World

_GAS_PRICE = 6_000_000
_RANGES = {"1h": 3600, "24h": DAY, "7d": 7 * DAY, "30d": 30 * DAY}
_RUN_WORDS = {"completed": "success", "failed": "error"}


def status(world: World, org: Organisation, execution_id: str) -> Response:
    row = org.executions.get(execution_id)
    if row is None:
        return refusals.NO_EXECUTION
    hint = world.poll_interval if row.completed_at is None else 0
    price = 1 if row.sponsored else _GAS_PRICE  # A sponsored send reports units as wei.
    body = {
        "executionId": row.id,
        "status": row.status,
        "type": row.kind,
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
    return Response(200, {**body, **hinted}, {"x-poll-interval-hint": f"{hint:g}"})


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


def runs(world: World, org: Organisation, query: dict[str, str], miscounted: bool) -> Response:
    try:
        rows = _filter_runs(world.clock.now, org.runs, query)
        size = min(max(int(query.get("limit", 50)), 1), 100)
        number = min(max(int(query.get("page", 1)), 1), 200)
        end = len(rows) - (number - 1) * size
        if "cursor" in query:
            # The cursor is a time, so it skips the rest of the runs of that millisecond.
            end = bisect_left(rows, parse_milliseconds(query["cursor"]), key=_started)
    except (KeyError, ValueError):
        return Response(400, {"error": "Invalid query"})
    shown = [_run(row) for row in reversed(rows[max(end - size, 0) : max(end, 0)])]
    cursor = shown[-1]["startedAt"] if end > size else None
    total = len(rows) + miscounted
    return Response(
        200,
        {"runs": shown, "nextCursor": cursor, "total": total, "page": number, "pageSize": size},
    )


def _started(row: Execution) -> int:
    return milliseconds(row.created_at)


def _filter_runs(now: float, rows: list[Execution], query: dict[str, str]) -> list[Execution]:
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
        "directType": row.kind,
        "network": row.network_text,
        "transactionHashes": [{"hash": row.hash}] if row.hash else [],
    }
