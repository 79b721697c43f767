"""Asking the user's own RPC node what became of an execution's transactions."""

from attrs import evolve

from .._operations.base import Finding, NodeResult
from .._runtime.commands import CallNode, Flow
from .._runtime.context import CallContext
from .._runtime.replies import NoReply, Reply
from .._task.record import Record
from .._values.executions import ExecutionSnapshot, Receipt
from .._wire import node
from .._wire.account import SAFES_PATH, read_all_safes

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
        return deciding, evolve(snapshot, receipts=tuple(receipts))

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
