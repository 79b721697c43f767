"""Counts the self-test's payments on the chain, without relying on anything KeeperHub reported.

Every block since the start is searched for each transfer's amount. A balance would not show a
transfer from a wallet to itself, and KeeperHub does not give the hash of a payment that it hides.
"""

import re
from collections import Counter
from functools import partial
from typing import Any

from ._connection import objects_in
from ._plan import AMOUNTS, PAID_AMOUNTS, Plan
from ._probe import CheckFailed, CouldNotRun, Probe

_MAX_BLOCKS = 1500
_MAX_WAITS = 15
_QUANTITY = re.compile(r"0x[0-9a-fA-F]{1,64}")


def note_first_block(probe: Probe) -> None:
    """Read the chain's height before anything is sent."""
    try:
        served = _ask_number(probe, "eth_chainId")
        if served != probe.plan.chain_id:
            raise CouldNotRun(f"The node serves chain {served}, and not {probe.plan.chain_name}.")
        probe.first_block = _ask_number(probe, "eth_blockNumber") + 1
    except CouldNotRun as error:
        probe.first_block = error


def check_chain(probe: Probe) -> str:
    if isinstance(probe.first_block, CouldNotRun):
        raise probe.first_block
    reported = [name for name in PAID_AMOUNTS if name in probe.completed]
    counts = _count_payments(probe, range(probe.first_block, _last_block(probe) + 1))
    for name in AMOUNTS:
        most = int(name in PAID_AMOUNTS)
        if counts[name] > most or (name in reported and not counts[name]):
            raise CheckFailed(
                f"The chain shows {counts[name]} payments for the {name} transfer, and not {most}."
            )
    if len(reported) < len(PAID_AMOUNTS):
        raise CouldNotRun(f"Only {len(reported)} of the {len(PAID_AMOUNTS)} transfers completed.")
    return f"The chain shows {len(reported)} payments, one for each key."


def _last_block(probe: Probe) -> int:
    """Return the node's height, once it has reached every block that KeeperHub named."""
    receipts = [each for sent in probe.completed.values() for each in sent.status.rows("receipts")]
    named = [block for each in receipts if type(block := each.get("blockNumber")) is int]
    for _ in range(_MAX_WAITS):
        height = _ask_number(probe, "eth_blockNumber")
        if height >= max(named, default=0):
            return height
        probe.wait()
    raise CouldNotRun(f"The node is at block {height}, behind the blocks that KeeperHub named.")


def _count_payments(probe: Probe, blocks: range) -> Counter[str]:
    if len(blocks) > _MAX_BLOCKS:
        raise CouldNotRun(f"The test spanned {len(blocks)} blocks, which is too many to search.")
    counts: Counter[str] = Counter()
    find = partial(_find_transfers, probe.plan)
    for block in blocks:
        for found in probe.ask_node("eth_getBlockByNumber", hex(block), True, summarise=find):
            status = probe.ask_node("eth_getTransactionReceipt", found["hash"], summarise=_status)
            counts[found["transfer"]] += status == "0x1"
    return counts


def _find_transfers(plan: Plan, block: Any) -> list[dict[str, Any]] | None:
    """Return the hash and the name of each of our transfers in a block."""
    if not isinstance(block, dict) or "transactions" not in block:
        return None
    return [
        {"hash": transaction.get("hash"), "transfer": name}
        for transaction in objects_in(block["transactions"])
        for name in AMOUNTS
        if _pays(plan, plan.units(name), transaction)
    ]


def _pays(plan: Plan, units: int, transaction: dict[str, Any]) -> bool:
    # A relayer or a Safe carries the payment's details somewhere in its own calldata.
    target, data = (str(transaction.get(field)).lower() for field in ("to", "input"))
    recipient = str(plan.recipient)[2:]
    if plan.token:
        calldata = f"a9059cbb{recipient:0>64}{units:064x}"
        return calldata in data and plan.token[2:] in target + data
    amount_appears = transaction.get("value") == hex(units) or f"{units:x}" in data
    return amount_appears and recipient in target + data


def _status(receipt: Any) -> object:
    return receipt.get("status") if isinstance(receipt, dict) else None


def _ask_number(probe: Probe, method: str) -> int:
    result = probe.ask_node(method)
    if not (isinstance(result, str) and _QUANTITY.fullmatch(result)):
        raise CouldNotRun(f"The node's answer to {method} is not a number.")
    return int(result, 16)
