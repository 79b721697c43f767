"""What the user's own node says of a transaction."""

import enum
from decimal import Decimal

import attrs

from .._runtime.commands import CallNode, Flow
from .._runtime.context import CallContext
from .._runtime.replies import NoReply, Reply
from .._task.record import Record
from .._values.amounts import MAX_DECIMALS, format_amount, from_units, to_units
from .._values.outcomes import Receipt
from .._values.transfer import NATIVE, Transfer
from .._wire import node

_TIMEOUT = 5.0
_TRIES = 2


class Found(enum.IntEnum):
    """Where an execution has several transactions, the lowest finding speaks for all."""

    PAID = enum.auto()
    SILENT = enum.auto()
    """The node is down, unreadable or on another chain."""
    MISSING = enum.auto()
    """No receipt, though the node has reached the block that KeeperHub named."""
    UNSEEN = enum.auto()
    SHALLOW = enum.auto()
    """Mined, with too few confirmations."""
    OPAQUE = enum.auto()
    """Mined with status 1, and the payment is an inner call, which receipts do not show."""
    NO_PAYMENT = enum.auto()
    """Mined with status 1, and the payment is not where it should be."""
    REVERTED = enum.auto()


@attrs.frozen
class Finding:
    found: Found
    words: str
    receipt: Receipt | None = None
    received: Decimal | None = None
    other_payer: bool = False
    """The token reached the recipient from an account that may be the organisation's Safe."""


class NodeVerifier:
    """One call's dealings with one chain's node."""

    def __init__(self, call: CallContext, chain_id: int) -> None:
        self.has_spoken = False
        self._call = call
        self._chain_id = chain_id
        self._right_chain = False

    def inspect(
        self, hash: str, block: int | None, record: Record | None, sponsored: bool
    ) -> Flow[Finding]:
        for _ in range(_TRIES):
            try:
                if not self._right_chain:
                    chain_id = node.read_number((yield from self._ask("eth_chainId")))
                    if chain_id != self._chain_id:
                        words = f"The node serves chain {chain_id}, not {self._chain_id}."
                        return Finding(Found.SILENT, words)
                    self._right_chain = True
                finding = yield from self._inspect(hash, block, record, sponsored)
            except node.Unreadable:
                continue
            self.has_spoken = True
            return finding
        return Finding(Found.SILENT, "The node could not be read.")

    def _ask(self, method: str, *params: object) -> Flow[Reply | NoReply]:
        # A node that hangs must leave time to answer on KeeperHub's word.
        timeout = min(_TIMEOUT, self._call.client.policy.request_timeout, self._call.time_left / 3)
        if timeout <= 0:
            raise node.Unreadable
        body = node.request(method, *params)
        answer: Reply | NoReply = yield CallNode(
            chain_id=self._chain_id, body=body, timeout=timeout
        )
        return answer

    def _inspect(
        self, hash: str, block: int | None, record: Record | None, sponsored: bool
    ) -> Flow[Finding]:
        # The head is read first, so a receipt that follows it has survived that many blocks.
        head = node.read_number((yield from self._ask("eth_blockNumber")))
        mined = node.read_receipt((yield from self._ask("eth_getTransactionReceipt", hash)), hash)
        if mined is None:
            if block is not None and head >= block:
                return Finding(Found.MISSING, f"The node, at block {head}, has no such receipt.")
            return Finding(Found.UNSEEN, f"The node, at block {head}, has no receipt yet.")

        receipt = Receipt(
            hash=hash,
            status="success" if mined.succeeded else "reverted",
            source="chain",
            block_number=mined.block_number,
            gas_used=mined.gas_used,
        )
        depth = max(head - mined.block_number + 1, 1)
        needed = self._call.client.verification.confirmations
        if depth < needed:
            finding = Finding(Found.SHALLOW, f"It has {depth} of {needed} confirmations.")
        elif not mined.succeeded:
            finding = Finding(Found.REVERTED, "The node shows it reverted.")
        elif record is None:
            words = "The node shows it mined; the journal does not say what it was to pay."
            finding = Finding(Found.OPAQUE, words)
        elif record.transfer.token == NATIVE:
            finding = yield from self._coin(hash, record, sponsored)
        else:
            finding = yield from self._token(mined, record)
        return attrs.evolve(finding, receipt=receipt)

    def _coin(self, hash: str, record: Record, sponsored: bool) -> Flow[Finding]:
        transfer = record.transfer
        sent = node.read_transaction((yield from self._ask("eth_getTransactionByHash", hash)))
        if sponsored or sent.has_input or sent.sender != record.wallet:
            words = "The node shows it mined, but cannot see inside a relayed or Safe transaction."
            return Finding(Found.OPAQUE, words)
        if (sent.target, sent.value) != (transfer.recipient, to_units(transfer.amount, 18)):
            return Finding(Found.NO_PAYMENT, "The node shows another recipient or value.")
        return Finding(Found.PAID, "", received=transfer.amount)

    def _token(self, mined: node.Mined, record: Record) -> Flow[Finding]:
        transfer = record.transfer
        payers = {record.wallet, *self._call.client.verification.paying_accounts}
        if mined.sender == record.wallet and mined.target != transfer.token:
            payers.add(mined.target)  # The Safe that the wallet called.
        moves = [move for move in mined.movements if move.token == transfer.token]
        arrived = sum(
            move.units
            for move in moves
            if move.recipient == transfer.recipient and move.sender in payers
        )
        if not arrived:
            words = "The node shows it mined, with no Transfer from the payer to the recipient."
            for move in moves:
                if move.recipient == transfer.recipient and move.units:
                    words += f" It shows one from {move.sender}: if that is yours, add it to "
                    return Finding(Found.NO_PAYMENT, f"{words}paying_accounts.", other_payer=True)
            return Finding(Found.NO_PAYMENT, words)
        if transfer.recipient not in payers:  # Some tokens take their fee from the recipient.
            arrived -= sum(move.units for move in moves if move.sender == transfer.recipient)
        return (yield from self._arrival(transfer, max(arrived, 0)))

    def _arrival(self, transfer: Transfer, units: int) -> Flow[Finding]:
        decimals = transfer.decimals
        if decimals is None:
            call = {"to": transfer.token, "data": node.DECIMALS_CALL}
            try:
                decimals = node.read_number((yield from self._ask("eth_call", call, "latest")))
            except node.Unreadable:
                decimals = None
        if decimals is None or decimals > MAX_DECIMALS:
            return Finding(Found.PAID, f"{units} base units arrived; the decimals are unknown.")
        received = from_units(units, decimals)
        gap = units - to_units(transfer.amount, decimals)
        words = (
            f"{format_amount(received)} arrived, {format_amount(from_units(abs(gap), decimals))} "
            f"{'more' if gap > 0 else 'less'} than was sent; do not send it again."
        )
        return Finding(Found.PAID, words if gap else "", received=received)
