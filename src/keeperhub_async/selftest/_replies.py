"""The checks of the replies that the SDK parses. A failure here stops work, and loses no money."""

import json
from typing import Any

from ._connection import Exchange
from ._probe import CALL, TRANSFER, CheckFailed, CouldNotRun, Probe

_MORE_THAN_ANYONE_HAS = "1" + "0" * 15
_RATE_HEADERS = ("x-ratelimit-limit", "x-ratelimit-remaining", "x-ratelimit-reset")
# For each route: the array that holds its rows, if any, and the fields that each row needs.
_LOOKUPS = {
    "/api/chains": ((), ("chainId", "isEnabled")),
    "/api/supported-tokens": (("tokens",), ("chainId", "tokenAddress", "decimals", "isStablecoin")),
    "/api/user": (None, ("walletAddress",)),
    "/api/user/safe": (("safes",), ("id", "chainId", "safeAddress", "status", "isSigningActive")),
    "/api/user/wallet/balances": (("balances",), ("chainId", "nativeBalanceRaw")),
    "/api/analytics/spend-cap": (None, ("effectiveDailyCapWei", "dailyUsedWei")),
    "/api/keys": (("items",), ("keyPrefix", "scope")),
    "/api/analytics/runs": (("runs",), ("id", "status", "startedAt")),
}


def check_overdraft(probe: Probe) -> str:
    plan = probe.plan
    if not plan.has_coin:
        raise CouldNotRun(f"{plan.chain_name} has no native coin to overdraw.")
    if not probe.dry_runs_are_harmless:
        raise CouldNotRun("It simulates a huge transfer, so the check of dry runs must pass first.")
    body = {"chainId": plan.chain_id, "recipientAddress": plan.recipient}
    reply = probe.simulate(TRANSFER, {**body, "amount": _MORE_THAN_ANYONE_HAS})
    shape = reply.status, reply.field("code"), reply.field("wouldRevert")
    if shape != (400, "insufficient_balance", True) or not reply.field("from"):
        raise CheckFailed(f"An overdraft gave {reply}, without the fields of a shortfall.")
    return "A simulated overdraft was refused as insufficient_balance."


def check_rate_headers(probe: Probe) -> str:
    _, send, status = probe.first_payment()
    for kind, reply in (("send", send), ("status", status)):
        if missing := [h for h in _RATE_HEADERS if not reply.headers.get(h, "").isdecimal()]:
            raise CheckFailed(f"The reply to a {kind} has no number in {', '.join(missing)}.")
    return f"Replies give the rate limit, {int(send.headers[_RATE_HEADERS[0]])} requests a minute."


def check_read(probe: Probe) -> str:
    reply = probe.simulate(CALL, _balance_of(probe, "view", [{"name": "", "type": "uint256"}]))
    if "RPC failed" in str(reply.field("error")):
        raise CouldNotRun(f"KeeperHub could not reach the chain: it gave {reply}.")
    result = reply.field("result")
    if reply.status != 200 or not (isinstance(result, str) and result.isdecimal()):
        raise CheckFailed(f"Reading a token's balance gave {reply}, without an integer result.")
    return "A token's balanceOf was read as an integer."


def check_call(probe: Probe) -> str:
    # Declared as a write, balanceOf is sent in a real transaction that can change nothing.
    body = _balance_of(probe, "nonpayable", [])
    simulated = probe.simulate(CALL, body)
    if (simulated.field("status"), simulated.field("success")) != ("simulated", True):
        raise CheckFailed(f"The dry run of a contract call gave {simulated}, and not a pass.")
    request = probe.send_request("call", CALL, body)
    sent = probe.await_completion("call", probe.send_until_answered(request))
    statuses = [receipt.get("receiptStatus") for receipt in sent.status.rows("receipts")]
    if sent.status.field("type") != "contract-call" or statuses != ["success"]:
        raise CheckFailed("A completed call's status lacks its type or its successful receipt.")
    if probe.send_until_answered(request).field("executionId") != sent.execution_id:
        raise CheckFailed("The same key and body did not replay the call. It may have run twice.")
    return "A harmless call was simulated, sent and replayed under its key."


def check_lookups(probe: Probe) -> str:
    problems, errors = [], []
    for path, (array, fields) in _LOOKUPS.items():
        try:
            reply = probe.get(path, source="direct") if "runs" in path else probe.get(path)
        except CouldNotRun as error:
            errors.append(error)
            continue
        if (path, reply.status) == ("/api/user", 400):
            continue  # An old API key has no user, and the SDK reads the balances instead.
        if problem := _lookup_problem(reply, array, fields):
            problems.append(f"{path} {problem}.")
    if problems:
        raise CheckFailed(" ".join(problems))
    if errors:
        raise errors[0]
    return f"All {len(_LOOKUPS)} look-ups have the fields that the SDK reads."


def _lookup_problem(
    reply: Exchange, array: tuple[str, ...] | None, fields: tuple[str, ...]
) -> str | None:
    rows = [reply.body] if array is None else reply.field(*array)
    if reply.status != 200:
        return f"gave {reply}"
    if not (isinstance(rows, list) and all(isinstance(row, dict) for row in rows)):
        return "does not have the expected shape"
    missing = [field for field in fields if any(field not in row for row in rows)]
    return f"lacks {', '.join(missing)}" if missing else None


def _balance_of(probe: Probe, mutability: str, outputs: list[dict[str, str]]) -> dict[str, Any]:
    plan = probe.plan
    if plan.contract is None:
        raise CouldNotRun(f"KeeperHub lists no token on {plan.chain_name} to call.")
    inputs = [{"name": "holder", "type": "address"}]
    function = {"type": "function", "name": "balanceOf", "stateMutability": mutability}
    return {
        "chainId": plan.chain_id,
        "contractAddress": plan.contract,
        "abi": json.dumps([{**function, "inputs": inputs, "outputs": outputs}]),
        "functionName": "balanceOf",
        "functionArgs": json.dumps([plan.payer]),
    }
