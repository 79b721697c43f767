"""A JSON-RPC node for the in-memory chains, with the limits that hosted nodes have."""

import json
from collections.abc import Callable
from typing import Any

from ._abi import encode_call
from ._chains import NATIVE
from ._clock import Clock
from ._formats import fake_hash, keccak256
from ._http import Response
from ._ledger import GAS_STATION, Transaction
from ._memory_ledger import Broadcast, MemoryLedger

_MAX_BLOCK_RANGE = 10_000
_MAX_LOGS = 10_000
_FINALITY = 900
"""A block is final after this many seconds, much as on Ethereum and its rollups."""
_RELAYER = "0x" + fake_hash("relayer")[:40]
_TRANSFER = "0x" + keccak256(b"Transfer(address,address,uint256)").hex()
_INNER_FAILURE = "0x" + keccak256(b"ExecutionFailure(bytes32,uint256)").hex()


class _RpcError(Exception):
    """Its arguments are a JSON-RPC error's code and message."""


class MemoryNode:
    """Shows each chain as it was ``lag`` seconds ago."""

    def __init__(self, ledger: MemoryLedger, clock: Clock) -> None:
        self.lag = 0.0
        self._ledger, self._clock = ledger, clock

    def answer(self, chain_id: int, body: bytes) -> Response:
        view = _ChainView(self._ledger, chain_id, self._clock.now - self.lag)
        reply: dict[str, Any] = {"jsonrpc": "2.0", "id": None}
        try:
            request = json.loads(body)
            reply["id"] = request.get("id")
            reply["result"] = view.method(request["method"])(*request.get("params", ()))
        except _RpcError as error:
            reply["error"] = dict(zip(("code", "message"), error.args, strict=True))
        except (AttributeError, LookupError, TypeError, ValueError):
            reply["error"] = {"code": -32602, "message": "invalid request"}
        return Response(200, reply)


class _ChainView:
    """The node's methods, for one chain at one moment."""

    def __init__(self, ledger: MemoryLedger, chain_id: int, at: float) -> None:
        self._ledger, self._chain_id, self._at = ledger, chain_id, at
        self._head = ledger.block_at(at)

    def method(self, name: str) -> Callable[..., object]:
        methods: dict[str, Callable[..., object]] = {
            "eth_chainId": lambda: hex(self._chain_id),
            "eth_blockNumber": lambda: hex(self._head),
            "eth_getBlockByNumber": self._block,
            "eth_getCode": self._code,
            "eth_call": self._call,
            "eth_getTransactionCount": self._nonce,
            "eth_getTransactionByHash": self._transaction,
            "eth_getTransactionReceipt": self._receipt,
            "eth_getLogs": self._search_logs,
        }
        if name not in methods:
            raise _RpcError(-32601, "the method does not exist")
        return methods[name]

    def _number(self, block: str) -> int:
        final = self._ledger.block_at(self._at - _FINALITY)
        tags = {"earliest": 0, "finalized": final, "safe": final}
        tags |= {"latest": self._head, "pending": self._head}
        return tags[block] if block in tags else int(block, 16)

    def _block(self, block: str, full: bool = False) -> object:
        number = self._number(block)
        if number > self._head:
            return None
        hashes = [
            sent.hash
            for sent in self._ledger.broadcasts.values()
            if self._known(sent) and self._mined_in(sent) == number
        ]
        return {
            "number": hex(number),
            "timestamp": hex(self._ledger.time_of(number)),
            "transactions": list(map(self._transaction, hashes)) if full else hashes,
        }

    def _code(self, address: str, block: str) -> str:
        return "0x60" if self._ledger.has_code(self._chain_id, address.lower()) else "0x"

    def _call(self, call: dict[str, str], block: str) -> str:
        data = bytes.fromhex(call.get("data", "0x")[2:])
        result = self._ledger.read(self._chain_id, call["to"].lower(), data)
        if result.error:
            raise _RpcError(3, result.error)
        return "0x" + result.output.hex()

    def _known(self, sent: Broadcast) -> bool:
        return sent.transaction.chain_id == self._chain_id and sent.at <= self._at

    def _mined_in(self, sent: Broadcast) -> int | None:
        return sent.receipt.block if sent.receipt and sent.mined_at <= self._at else None

    def _nonce(self, address: str, block: str) -> str:
        last = self._number(block)
        own = [
            self._mined_in(sent)
            for sent in self._ledger.broadcasts.values()
            if self._known(sent) and sent.nonce_account == address.lower()
        ]
        waiting = (nonce for nonce, mined in enumerate(own) if mined is None or mined > last)
        return hex(len(own) if block == "pending" else next(waiting, len(own)))

    def _transaction(self, tx_hash: str) -> dict[str, Any] | None:
        sent = self._ledger.broadcasts.get(tx_hash)
        if not sent or not self._known(sent):
            return None
        sender, to, value, data = _outer_message(sent)
        block = self._mined_in(sent)
        return {
            "hash": tx_hash,
            "blockNumber": None if block is None else hex(block),
            "nonce": hex(sent.nonce),
            "from": sender,
            "to": to,
            "value": hex(value),
            "input": "0x" + data.hex(),
        }

    def _receipt(self, tx_hash: str) -> object:
        transaction = self._transaction(tx_hash)
        if not transaction or transaction["blockNumber"] is None:
            return None
        sent = self._ledger.broadcasts[tx_hash]
        assert sent.receipt
        return {
            "transactionHash": tx_hash,
            "status": hex(sent.receipt.ok),
            "gasUsed": hex(sent.receipt.gas),
            "logs": _logs(sent),
            **{name: transaction[name] for name in ("blockNumber", "from", "to")},
        }

    def _search_logs(self, query: dict[str, Any]) -> object:
        first, last = (self._number(query.get(end, "latest")) for end in ("fromBlock", "toBlock"))
        if last - first >= _MAX_BLOCK_RANGE:
            raise _RpcError(-32614, f"the block range is limited to {_MAX_BLOCK_RANGE} blocks")
        # Like many real nodes, this does not mention that it lacks the blocks after its head.
        found = [
            log
            for sent in self._ledger.broadcasts.values()
            if self._known(sent) and first <= (self._mined_in(sent) or -1) <= last
            for log in _logs(sent)
            if _allows(query.get("address"), log["address"])
            and all(map(_allows, query.get("topics", ()), log["topics"]))
        ]
        if len(found) > _MAX_LOGS:
            raise _RpcError(-32005, f"the query returned more than {_MAX_LOGS} results")
        return sorted(found, key=lambda log: int(log["blockNumber"], 16))


def _allows(wanted: str | list[str] | None, value: str) -> bool:
    choices = [wanted] if isinstance(wanted, str) else wanted
    return not choices or value in map(str.lower, choices)


def _outer_message(sent: Broadcast) -> tuple[str, str, int, bytes]:
    """Return the sender, target, value and data that the chain shows for a transaction."""
    transaction = sent.transaction
    if transaction.sponsored:
        return _RELAYER, GAS_STATION, 0, transaction.as_sponsored(sent.deadline)
    if sent.nonce_account == transaction.sender:
        return transaction.sender, *transaction.as_message()
    data = encode_call("execute(address,uint256,bytes)", *transaction.as_message())
    return sent.nonce_account, transaction.sender, 0, data


def _logs(sent: Broadcast) -> list[dict[str, Any]]:
    assert sent.receipt
    logs = [_transfer_log(move) for move in sent.moves if move.asset.address != NATIVE]
    if sent.failure == "safe_inner_failure":
        logs.append({"address": sent.transaction.sender, "topics": [_INNER_FAILURE], "data": "0x"})
    place = {"transactionHash": sent.hash, "blockNumber": hex(sent.receipt.block)}
    return [log | place for log in logs]


def _transfer_log(move: Transaction) -> dict[str, Any]:
    parties = (f"0x{address[2:]:0>64}" for address in (move.sender, move.recipient))
    data = f"0x{move.units:064x}"
    return {"address": move.asset.address, "topics": [_TRANSFER, *parties], "data": data}
