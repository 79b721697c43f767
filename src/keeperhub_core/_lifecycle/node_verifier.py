"""Asking the user's own RPC node about an execution's transactions, and about its chain."""

import math
from collections import Counter
from decimal import Decimal

from attrs import evolve

from .._operations.base import Finding, NodeResult
from .._operations.call import CallOperation
from .._operations.run_details import Arrival, RunDetails
from .._operations.transfer_receipts import read_decimals
from .._runtime.commands import CallNode, Flow
from .._runtime.context import CallContext
from .._task.record import Record
from .._values.amounts import from_units
from .._values.chains import find_chain
from .._values.executions import ExecutionSnapshot, Receipt
from .._values.transfer import NATIVE
from .._wire import node
from .._wire.account import SAFES_PATH, read_all_safes
from .._wire.replies import NoReply, Reply

_TIMEOUT = 5.0
_TRIES = 2


class NodeVerifier:
    """One call's connection to one chain's node. It checks the node's chain id before all else."""

    def __init__(self, context: CallContext, chain_id: int) -> None:
        self.has_answered = False
        self._context = context
        self._chain_id = chain_id
        self._chain_checked = False
        self.paying_accounts = context.client.verification.paying_accounts

    def list_safes(self) -> Flow[set[str] | None]:
        return read_all_safes((yield from self._context.request(SAFES_PATH)), self._chain_id)

    def check_chain(self) -> Flow[None]:
        """Raise ``Unreadable`` unless the node serves this chain."""
        if not self._chain_checked:
            chain_id = node.read_number((yield from self.request("eth_chainId")))
            if chain_id != self._chain_id:
                raise node.Unreadable(f"The node serves chain {chain_id}, not {self._chain_id}.")
            self._chain_checked = True

    def inspect_execution(
        self, snapshot: ExecutionSnapshot, record: Record | None, sponsored: bool
    ) -> Flow[tuple[Finding, ExecutionSnapshot]]:
        """Return the deciding finding, and the snapshot with the node's receipts added."""
        assert snapshot.hash
        blocks = {snapshot.hash: None} | {
            each.hash: each.block_number for each in snapshot.receipts
        }
        findings = []
        for hash, block in blocks.items():
            findings.append((yield from self.inspect(hash, block, record, sponsored)))
        receipts = [each for each in snapshot.receipts if each.source != "chain"]
        receipts += [each.receipt for each in findings if each.receipt]
        deciding = min(findings, key=lambda each: each.result)
        snapshot = evolve(snapshot, receipts=tuple(receipts))
        if record and deciding.result is NodeResult.NOT_MINED:
            snapshot = yield from self._with_expiry(snapshot, record)
        return deciding, snapshot

    def _with_expiry(self, snapshot: ExecutionSnapshot, record: Record) -> Flow[ExecutionSnapshot]:
        """Note a pending transaction's nonce or deadline, which a node that drops it forgets."""
        try:
            answer = yield from self.request("eth_getTransactionByHash", snapshot.hash)
            sent = node.read_transaction(answer)
        except node.Unreadable:
            return snapshot
        if sent.sender != record.wallet:
            return snapshot
        return evolve(snapshot, nonce=sent.nonce, deadline=sent.deadline)

    def describe(self, hash: str, wallet: str | None, known: RunDetails) -> Flow[RunDetails]:
        """Add what a transaction shows of a run's request. A node that fails adds nothing."""
        try:
            yield from self.check_chain()
            sent = node.read_transaction(
                (yield from self.request("eth_getTransactionByHash", hash))
            )
            answer = yield from self.request("eth_getTransactionReceipt", hash)
            mined = node.read_receipt(answer, hash)
        except node.Unreadable:
            return evolve(known, node_answered=False)
        known = evolve(known, node_answered=mined is not None)
        if sent.sender == wallet and (sent.has_input or sent.value):
            known = evolve(known, target=sent.target, value=sent.value, input=sent.input)
            if known.kind != CallOperation.kind:
                known = yield from self._with_transfer(known, sent)
        if known.kind == CallOperation.kind or known.contract or not mined:
            return known
        units: Counter[tuple[str, str]] = Counter()
        for log in mined.transfer_logs:
            units[log.token, log.recipient] += log.units
        arrivals = []
        for (token, recipient), count in (+units).items():
            arrivals.append(Arrival(token, recipient, (yield from self._amount(token, count))))
        return evolve(known, arrivals=tuple(arrivals))

    def missing_until(self, hash: str) -> Flow[float]:
        """Return the time of the node's latest block if it has no receipt, or else ``-inf``."""
        try:
            yield from self.check_chain()
            head = yield from self.block("latest")
            answer = yield from self.request("eth_getTransactionReceipt", hash)
            return head.time if node.read_receipt(answer, hash) is None else -math.inf
        except node.Unreadable:
            return -math.inf

    def _with_transfer(self, known: RunDetails, sent: node.Transaction) -> Flow[RunDetails]:
        """Add the token, recipient and amount of a transfer that did not go through a Safe."""
        if asked := sent.token_transfer:
            token, recipient = asked.token, asked.recipient
            amount = yield from self._amount(token, asked.units)
        elif sent.value and not sent.has_input:
            token, recipient, amount = NATIVE, sent.target, from_units(sent.value, 18)
        else:
            return known
        return evolve(
            known,
            contract=known.contract or token,
            recipient=known.recipient or recipient,
            amount=known.amount or amount,
        )

    def _amount(self, token: str, units: int) -> Flow[Decimal | None]:
        chain = find_chain(str(self._chain_id))
        if chain and token == chain.usdc:
            return from_units(units, chain.usdc_decimals)
        decimals = yield from read_decimals(self, token)
        return None if decimals is None else from_units(units, decimals)

    def block(self, number_or_tag: str) -> Flow[node.Block]:
        return node.read_block(
            (yield from self.request("eth_getBlockByNumber", number_or_tag, False))
        )

    def final_block(self) -> Flow[node.Block | None]:
        """Return the latest block that cannot be reorganised, or None if the node does not say."""
        try:
            return (yield from self.block("finalized"))
        except node.Unreadable:
            return None

    def nonce(self, account: str, block: str) -> Flow[int]:
        return node.read_number(
            (yield from self.request("eth_getTransactionCount", account, block))
        )

    def has_pending_nonce(self, account: str) -> Flow[bool]:
        return (yield from self.nonce(account, "pending")) > (
            yield from self.nonce(account, "latest")
        )

    def inspect(
        self, hash: str, block: int | None, record: Record | None, sponsored: bool
    ) -> Flow[Finding]:
        """Inspect one transaction. ``block`` is where KeeperHub says that it was mined."""
        for _ in range(_TRIES):
            try:
                yield from self.check_chain()
                finding = yield from self._read_transaction(hash, block, record, sponsored)
            except node.Unreadable as error:
                message = str(error)
                continue
            self.has_answered = True
            return finding
        return Finding(NodeResult.NO_ANSWER, message)

    def request(self, method: str, *params: object) -> Flow[Reply | NoReply]:
        # A node that hangs must leave enough time to answer from KeeperHub's report.
        context = self._context
        timeout = min(_TIMEOUT, context.client.policy.request_timeout, context.time_left / 3)
        if timeout <= 0:
            raise node.Unreadable
        command = CallNode(
            chain_id=self._chain_id, body=node.request(method, *params), timeout=timeout
        )
        answer: Reply | NoReply = yield command
        return answer

    def _read_transaction(
        self, hash: str, block: int | None, record: Record | None, sponsored: bool
    ) -> Flow[Finding]:
        # The head is read first, so a receipt that is read after it has survived that many blocks.
        head = node.read_number((yield from self.request("eth_blockNumber")))
        answer = yield from self.request("eth_getTransactionReceipt", hash)
        mined = node.read_receipt(answer, hash)
        if mined is None:
            if block is not None and head >= block:
                message = f"The node, at block {head}, has no such receipt."
                return Finding(NodeResult.MISSING, message)
            return Finding(NodeResult.NOT_MINED, f"The node, at block {head}, has no receipt yet.")

        confirmations = max(head - mined.block_number + 1, 1)
        needed = self._context.client.verification.confirmations
        if confirmations < needed:
            message = f"It has {confirmations} of {needed} confirmations."
            finding = Finding(NodeResult.TOO_FEW_CONFIRMATIONS, message)
        elif not mined.succeeded:
            finding = Finding(NodeResult.REVERTED, "The node shows it reverted.")
        elif record is None:
            message = "The node shows it mined; the journal does not say what it was to pay."
            finding = Finding(NodeResult.CANNOT_TELL, message)
        else:
            finding = yield from record.operation.check_receipt(
                self, mined, record.wallet, sponsored
            )
        receipt = Receipt(
            hash=hash,
            status="success" if mined.succeeded else "reverted",
            source="chain",
            block_number=mined.block_number,
            gas_used=mined.gas_used,
        )
        return evolve(finding, receipt=receipt)
