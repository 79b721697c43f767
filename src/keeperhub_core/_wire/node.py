"""The few requests and replies of Ethereum's JSON-RPC that verification needs."""

import json
import re
from collections.abc import Iterable
from typing import Any

import attrs

from .._values.executions import Log
from .decoding import as_hash, decode
from .replies import NoReply, Reply

_TRANSFER_TOPIC = "0xddf252ad1be2c89b69c2b068fc378daa952ba7f163c4a11628f55a4df523b3ef"
_QUANTITY = re.compile(r"0x[0-9a-fA-F]{1,64}")
_HEX = re.compile(r"0x[0-9a-fA-F]*")
DECIMALS_CALL = "0x313ce567"

_TOKEN_TRANSFER = re.compile(r"0xa9059cbb0{24}(?P<recipient>\w{40})(?P<units>\w{64})")
_GAS_STATIONS = ("0x5af5194b4b0909eb978e3cf1e25333852277f07d",)
"""The contracts that KeeperHub's gas sponsor is known to use. Each reverts if its call fails."""
# This is execute(address wallet, address to, uint256 value, bytes data) in the standard encoding.
_SPONSORED_CALL = re.compile(
    r"0x9aefaff80{24}(?P<wallet>\w{40})0{24}(?P<to>\w{40})(?P<value>\w{64})0{62}80"
    r"(?P<size>\w{64})(?P<data>\w*)"
)
# Its data is a signature of 65 bytes, a nonce of 16, a deadline of 4, and the inner call's data.
_SIGNED_CALL = re.compile(r"\w{130}\w{32}(?P<deadline>\w{8})(?P<input>\w*)")


@attrs.frozen
class _Envelope:
    error: Any = None


@attrs.frozen
class _Number:
    result: str


@attrs.frozen
class _Log:
    address: str
    topics: list[str]
    data: str
    removed: Any = False
    transaction_hash: Any = None
    block_number: Any = None


@attrs.frozen
class _LogsReply:
    result: list[_Log]


@attrs.frozen
class _Block:
    number: str
    timestamp: str


@attrs.frozen
class _BlockReply:
    result: _Block


@attrs.frozen
class _Receipt:
    transaction_hash: str
    status: str
    block_number: str | None
    from_: str
    logs: list[_Log]
    to: str | None = None
    gas_used: Any = None
    block_hash: Any = None


@attrs.frozen
class _ReceiptReply:
    result: _Receipt | None


@attrs.frozen
class _Transaction:
    from_: str
    value: str
    input: str
    to: str | None = None
    nonce: Any = None


@attrs.frozen
class _TransactionReply:
    result: _Transaction | None


@attrs.frozen
class Block:
    number: int
    time: int


@attrs.frozen
class TransferLog:
    token: str
    sender: str
    recipient: str
    units: int


@attrs.frozen
class FoundTransfer:
    """A token's ``Transfer`` log that a search returned."""

    log: TransferLog
    hash: str
    block_number: int


@attrs.frozen
class MinedTransaction:
    hash: str
    succeeded: bool
    block_number: int
    gas_used: int | None
    sender: str
    target: str
    transfer_logs: tuple[TransferLog, ...]
    logs: tuple[Log, ...]


@attrs.frozen
class Transaction:
    """What an account asked the chain to do. For a sponsored one, that is the wallet's own call."""

    sender: str
    target: str
    value: int
    input: str
    """The calldata, as lower-case hex."""
    nonce: int | None = None
    deadline: int | None = None
    """A sponsored transaction has a deadline, in epoch seconds, in place of the sender's nonce."""

    @property
    def is_sponsored(self) -> bool:
        return self.deadline is not None

    @property
    def token_transfer(self) -> TransferLog | None:
        """The transfer that it asks for, if it calls an ERC-20 ``transfer``."""
        if not (call := _TOKEN_TRANSFER.match(self.input)):
            return None
        recipient, units = "0x" + call["recipient"], int(call["units"], 16)
        return TransferLog(self.target, self.sender, recipient, units)

    @property
    def has_input(self) -> bool:
        return self.input not in ("", "0x")


class Unreadable(Exception):
    """The node gave no usable answer. Its error text is dropped, since that can hold its URL."""

    def __init__(self, message: str = "The node could not be read.") -> None:
        super().__init__(message)


def request(method: str, *params: object) -> bytes:
    return json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode()


def _quantity(text: object) -> int:
    if not isinstance(text, str) or not _QUANTITY.fullmatch(text):
        raise Unreadable
    return int(text, 16)


def _body(answer: Reply | NoReply, shape: Any) -> Any:
    if not isinstance(answer, Reply) or answer.status != 200:
        raise Unreadable
    envelope, body = decode(answer, _Envelope), decode(answer, shape)
    # Some nodes send a null result beside an error, and that must not be read as "no receipt".
    if envelope is None or envelope.error is not None or body is None:
        raise Unreadable
    return body.result


def read_number(answer: Reply | NoReply) -> int:
    return _quantity(_body(answer, _Number))


def read_has_code(answer: Reply | NoReply) -> bool:
    code: str = _body(answer, _Number)
    if not _HEX.fullmatch(code):
        raise Unreadable
    return code not in ("0x", "0x0")


def read_receipt(answer: Reply | NoReply, hash: str) -> MinedTransaction | None:
    receipt: _Receipt | None = _body(answer, _ReceiptReply)
    if receipt is None or receipt.block_number is None:
        return None
    if receipt.block_hash == "0x" + "0" * 64:  # A sequencer's preview is in no block yet.
        return None
    status = _quantity(receipt.status)
    if receipt.transaction_hash.lower() != hash or status > 1:
        raise Unreadable
    return MinedTransaction(
        hash,
        status == 1,
        _quantity(receipt.block_number),
        None if receipt.gas_used is None else _quantity(receipt.gas_used),
        receipt.from_.lower(),
        (receipt.to or "").lower(),
        tuple(filter(None, map(_transfer_log, receipt.logs))),
        tuple(
            Log(log.address.lower(), tuple(map(str.lower, log.topics)), log.data.lower())
            for log in receipt.logs
            if not log.removed and all(map(_HEX.fullmatch, [log.address, log.data, *log.topics]))
        ),
    )


def _transfer_log(log: _Log) -> TransferLog | None:
    # An NFT's Transfer has the same first topic, and a fourth.
    is_transfer = len(log.topics) == 3 and log.topics[0].lower() == _TRANSFER_TOPIC
    if not is_transfer or not _QUANTITY.fullmatch(log.data) or log.removed:
        return None
    sender, recipient = ("0x" + topic[-40:].lower() for topic in log.topics[1:])
    return TransferLog(log.address.lower(), sender, recipient, int(log.data, 16))


def transfer_filter(token: str, senders: Iterable[str], recipient: str) -> dict[str, object]:
    """Return a filter for ``eth_getLogs``, without its range of blocks."""
    *from_topics, to_topic = (f"0x{each[2:]:0>64}" for each in (*sorted(senders), recipient))
    return {"address": token, "topics": [_TRANSFER_TOPIC, from_topics, to_topic]}


def read_transfers(answer: Reply | NoReply) -> list[FoundTransfer]:
    """Read a search's result. A log that cannot be read may be the payment, so it spoils all."""
    found = []
    for fields in _body(answer, _LogsReply):
        if fields.removed is True:
            continue
        log, hash = _transfer_log(fields), as_hash(fields.transaction_hash)
        if not log or not hash:
            raise Unreadable
        found.append(FoundTransfer(log, hash, _quantity(fields.block_number)))
    return found


def read_block(answer: Reply | NoReply) -> Block:
    block: _Block = _body(answer, _BlockReply)
    return Block(_quantity(block.number), _quantity(block.timestamp))


def read_transaction(answer: Reply | NoReply) -> Transaction:
    """Read a transaction. If a known gas station relayed it, return the call that is inside."""
    fields: _Transaction | None = _body(answer, _TransactionReply)
    if fields is None or not (fields.input == "" or _HEX.fullmatch(fields.input)):
        raise Unreadable
    outer = Transaction(
        fields.from_.lower(),
        (fields.to or "").lower(),
        _quantity(fields.value),
        fields.input.lower(),
        nonce=None if fields.nonce is None else _quantity(fields.nonce),
    )
    return _sponsored_call(outer) or outer


def _sponsored_call(outer: Transaction) -> Transaction | None:
    call = _SPONSORED_CALL.fullmatch(outer.input) if outer.target in _GAS_STATIONS else None
    if not call or (size := 2 * int(call["size"], 16)) > len(call["data"]):
        return None
    if not (signed := _SIGNED_CALL.fullmatch(call["data"][:size])):
        return None
    return Transaction(
        "0x" + call["wallet"],
        "0x" + call["to"],
        int(call["value"], 16),
        "0x" + signed["input"],
        deadline=int(signed["deadline"], 16),
    )
