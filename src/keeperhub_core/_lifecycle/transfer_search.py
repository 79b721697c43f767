"""Searching the user's node for a token's transfers from the organisation to one recipient.

The search is whole, or it raises ``Unreadable``: one that failed or was cut short proves nothing.
"""

import attrs

from .._runtime.commands import Flow
from .._runtime.context import CallContext
from .._runtime.task_view import TaskView
from .._task.record import CLOCK_MARGIN, KEY_LOCK, ChainWatch, Record
from .._values.time import HOUR, MINUTE
from .._values.transfer import NATIVE, Transfer
from .._wire import node as rpc
from .._wire.request_errors import RequestError
from .candidates import list_runs
from .node_verifier import NodeVerifier

_MAX_LAG = 5 * MINUTE
_LOOK_BACK = HOUR
"""A chain that is catching up dates its blocks in the past, so a payment can seem to be older."""
_FIRST_STEP_BACK = 64
_BLOCK_RANGES = (10_000, 2_000, 500, 100, 10)
"""The limits that hosted nodes put on one ``eth_getLogs``. Each words its refusal differently."""
_MAX_REQUESTS = 400


@attrs.frozen
class ChainTransfer:
    """A transaction in which the organisation paid the token to the recipient."""

    hash: str
    mined_at: float
    run_id: str | None = None
    """The run that shows this hash, if KeeperHub lists one."""
    owner: str | None = None
    """The other task of the journal whose transaction it is."""


def can_search(context: CallContext, record: Record) -> bool:
    """Only a token transfer is certain to leave a log."""
    transfer = record.operation.value
    is_token = isinstance(transfer, Transfer) and transfer.token != NATIVE
    has_node = transfer.chain.id in context.client.verification.chain_ids
    return is_token and has_node and record.wallet is not None


def unowned_transfers(
    context: CallContext, task: TaskView, record: Record, watch: ChainWatch
) -> Flow[list[ChainTransfer]]:
    """Return the transfers that no other task owns, and that have not been ruled out."""
    transfers = yield from search_transfers(context, task, record, watch.since)
    return [each for each in transfers if not each.owner and each.hash not in watch.ruled_out]


def search_transfers(
    context: CallContext, task: TaskView, record: Record, since: float
) -> Flow[list[ChainTransfer]]:
    """Return the transfers, of any amount, from an hour before ``since`` until now."""
    transfer, since = record.operation.value, since - _LOOK_BACK
    assert isinstance(transfer, Transfer)
    assert record.wallet
    node = NodeVerifier(context, transfer.chain.id)
    yield context.notify("searching", "Searching the token's logs for the payment.")
    yield from node.check_chain()
    safes = yield from node.list_safes()
    if safes is None:
        raise rpc.Unreadable("KeeperHub's list of the Safes that may have paid cannot be read.")
    head = yield from _recent_head(context, node)

    senders = {record.wallet, *safes, *node.paying_accounts}
    query = rpc.transfer_filter(transfer.token, senders, transfer.recipient)
    first = yield from _block_before(node, head, since)
    found: dict[str, ChainTransfer] = {}
    for each in (yield from _read_logs(node, query, first, head.number)):
        # Anyone can make a token log a transfer of nothing from any account.
        if each.log.units and each.hash not in found:
            block = yield from node.block(hex(each.block_number))
            found[each.hash] = ChainTransfer(each.hash, block.time)
    # A server that lacks the blocks may answer with no logs, and the URL can lead to several.
    yield from _recent_head(context, node)
    recent = [each for each in found.values() if each.mined_at >= since]
    return (yield from with_owners(context, task, recent))


def _recent_head(context: CallContext, node: NodeVerifier) -> Flow[rpc.Block]:
    head = yield from node.block("latest")
    if not context.server_clock_synced:  # This machine has slept, and its own clock may be wrong.
        raise rpc.Unreadable("The node's age cannot be checked against KeeperHub's clock.")
    if head.time < (context.stamp().server or context.now.wall) - _MAX_LAG:
        raise rpc.Unreadable("The node is over 5 minutes behind the chain.")
    return head


def _block_before(node: NodeVerifier, head: rpc.Block, time: float) -> Flow[int]:
    """Return a block from before this time, going back at most twice as far as is needed."""
    block, step = head, _FIRST_STEP_BACK
    while block.time >= time and step < 2 * head.number:
        block = yield from node.block(hex(max(head.number - step, 0)))
        step *= 2
    return block.number if block.time < time else 0


def _read_logs(
    node: NodeVerifier, query: dict[str, object], first: int, last: int
) -> Flow[list[rpc.FoundTransfer]]:
    """Ask for all the blocks at once, and for smaller ranges each time that the node refuses."""
    found: list[rpc.FoundTransfer] = []
    size = last - first + 1
    while first <= last:
        end = min(first + size - 1, last)
        blocks = {"fromBlock": hex(first), "toBlock": hex(end)}
        try:
            found += rpc.read_transfers((yield from node.request("eth_getLogs", query | blocks)))
            first = end + 1
        except rpc.Unreadable:
            size = next((each for each in _BLOCK_RANGES if each < size), 0)
            if last - first >= size * _MAX_REQUESTS:
                message = "The node fails to search its logs, or searches too few blocks at a time."
                raise rpc.Unreadable(message) from None
    return found


def with_owners(
    context: CallContext, task: TaskView, transfers: list[ChainTransfer]
) -> Flow[list[ChainTransfer]]:
    """Find each transaction's run among those that began shortly before it, and the run's task."""
    periods = [(each.mined_at - KEY_LOCK, each.mined_at + CLOCK_MARGIN) for each in transfers]
    runs = yield from list_runs(context, periods)
    if isinstance(runs, RequestError):
        raise rpc.Unreadable(f"KeeperHub's runs cannot be read. {runs.problem.message}")
    run_ids = {run.candidate.transaction_hash: run.candidate.execution_id for run in runs}
    transfers = [attrs.evolve(each, run_id=run_ids.get(each.hash)) for each in transfers]
    names = (name for each in transfers for name in (each.hash, each.run_id) if name)
    owners = yield from task.find_owners(tuple(names))
    others = {name: owner for name, owner in owners.items() if owner != task.record.task_id}
    return [
        attrs.evolve(each, owner=others.get(each.hash) or others.get(each.run_id or ""))
        for each in transfers
    ]
