"""The few requests and replies of Ethereum's JSON-RPC that verification needs."""

import json
import re
from typing import Any

import attrs

from .._runtime.replies import NoReply, Reply
from .._values.executions import Log
from .decoding import decode

_TRANSFER_TOPIC = "0xddf252ad1be2c89b69c2b068fc378daa952ba7f163c4a11628f55a4df523b3ef"
_QUANTITY = re.compile(r"0x[0-9a-fA-F]{1,64}")
_HEX = re.compile(r"0x[0-9a-fA-F]*")
DECIMALS_CALL = "0x313ce567"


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


@attrs.frozen
class _TransactionReply:
    result: _Transaction


@attrs.frozen
class TransferLog:
    token: str
    sender: str
    recipient: str
    units: int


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
    sender: str
    target: str
    value: int
    input: str
    """The calldata, as lower-case hex."""

    @property
    def has_input(self) -> bool:
        return self.input not in ("", "0x")


class Unreadable(Exception):
    """The node gave no usable answer. Its error text is dropped, since that can hold its URL."""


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
    transfer_logs = tuple(
        TransferLog(
            log.address.lower(),
            "0x" + log.topics[1][-40:].lower(),
            "0x" + log.topics[2][-40:].lower(),
            int(log.data, 16),
        )
        for log in receipt.logs
        # An NFT's Transfer has the same first topic, and a fourth.
        if len(log.topics) == 3
        and log.topics[0].lower() == _TRANSFER_TOPIC
        and _QUANTITY.fullmatch(log.data)
        and not log.removed
    )
    return MinedTransaction(
        hash,
        status == 1,
        _quantity(receipt.block_number),
        None if receipt.gas_used is None else _quantity(receipt.gas_used),
        receipt.from_.lower(),
        (receipt.to or "").lower(),
        transfer_logs,
        tuple(
            Log(log.address.lower(), tuple(map(str.lower, log.topics)), log.data.lower())
            for log in receipt.logs
            if not log.removed and all(map(_HEX.fullmatch, [log.address, log.data, *log.topics]))
        ),
    )


def read_transaction(answer: Reply | NoReply) -> Transaction:
    fields: _Transaction = _body(answer, _TransactionReply)
    return Transaction(
        fields.from_.lower(),
        (fields.to or "").lower(),
        _quantity(fields.value),
        fields.input.lower(),
    )
