"""Reading the reply of the status route."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import attrs

from .._values.amounts import from_units
from .._values.chains import find_chain
from .._values.executions import ExecutionSnapshot, Receipt
from .._values.reasons import Problem, Reason
from .decoding import (
    as_address,
    as_count,
    as_detail,
    as_hash,
    as_link,
    as_seconds,
    as_time,
    as_word,
    decode,
    request_id,
)
from .replies import NoReply, Reply
from .request_errors import RequestError, read_request_error

_OLD_NAMES = {"mainnet": 1, "ethereum": 1, "sepolia": 11155111, "base": 8453}
_ECHOED = {"recipient", "amount", "symbol"}


def status_path(execution_id: str) -> str:
    return f"/api/execute/{execution_id}/status"


@attrs.frozen
class _Receipt:
    hash: str
    receipt_status: Any = None
    verified: Any = None
    chain_id: Any = None
    block_number: Any = None
    gas_used: Any = None


@attrs.frozen
class _Status:
    execution_id: str
    status: str
    type: Any = None
    network: Any = None
    transaction_hash: str | None = None
    transaction_link: Any = None
    sponsored: Any = None
    receipts: list[_Receipt] | None = None
    result: Any = None
    error: Any = None
    gas_used_wei: Any = None
    created_at: Any = None
    completed_at: Any = None
    poll_interval_hint: Any = None


@attrs.frozen
class StatusReport:
    """What KeeperHub reports about one execution."""

    snapshot: ExecutionSnapshot
    kind: str | None = None
    chain_id: int | None = None
    sponsored: bool = False
    broadcast_attempted: bool | None = None
    """False is the server's default, so it is not proof by itself. See ``verdicts.py``."""
    recipient: str | None = None
    amount: str | None = None
    symbol: str | None = None
    """A token transfer usually echoes these three. A missing echo proves nothing."""
    looks_like_coin_transfer: bool = False
    """The send itself succeeded, and echoed none of the three."""
    contract: str | None = None
    caller: str | None = None
    """The contract that was called and the account that called it, if the server traced them."""
    function: str | None = None
    arguments: Mapping[str, object] | None = None
    """The traced call's signature, and its arguments as text by name. Both are untrusted."""
    fee: Decimal | None = None
    """The gas fee in the native coin, unless a sponsor paid it."""
    error: str | None = None
    created_at: float | None = None
    completed_at: float | None = None
    poll_hint: float | None = None


def chain_id_of(network: object) -> int | None:
    """Return the id for a chain's id or name. None means unknown, and rules no chain out."""
    if isinstance(network, str) and (chain := find_chain(network)):
        return chain.id
    return as_count(network) or _OLD_NAMES.get(str(network))


def _receipt(fields: _Receipt) -> Receipt:
    status = as_word(fields.receipt_status)
    return Receipt(
        hash=fields.hash.lower(),
        status="unverified" if status == "success" and fields.verified is not True else status,
        block_number=as_count(fields.block_number),
        gas_used=as_count(fields.gas_used),
    )


def read_status(answer: Reply | NoReply, execution_id: str) -> StatusReport | RequestError:
    if isinstance(answer, Reply) and answer.status == 404:
        message = f"KeeperHub does not show execution {execution_id} to this API key."
        return RequestError(Problem(Reason.NOT_FOUND, message, request_id=request_id(answer)))
    if isinstance(answer, NoReply) or answer.status != 200:
        return read_request_error(answer)
    body = decode(answer, _Status)
    if not body or body.execution_id != execution_id:
        return read_request_error(answer)
    receipts = body.receipts or []
    hashes = [receipt.hash for receipt in receipts] + list(filter(None, [body.transaction_hash]))
    chains = {as_count(receipt.chain_id) for receipt in receipts} | {chain_id_of(body.network)}
    chains.discard(None)
    if not all(map(as_hash, hashes)) or len(chains) > 1:
        return read_request_error(answer)

    result = body.result if isinstance(body.result, dict) else {}
    call = traced if isinstance(traced := result.get("executedCall"), dict) else {}
    signature, arguments = call.get("functionSignature"), call.get("args")
    attempted = result.get("broadcastAttempted")
    # For a sponsored send, older servers put the gas units in this field.
    fee_wei = as_count(body.gas_used_wei) if body.sponsored is False else None
    hint = answer.headers.get("x-poll-interval-hint", body.poll_interval_hint)
    return StatusReport(
        ExecutionSnapshot(
            execution_id,
            as_word(body.status),
            hashes[-1].lower() if hashes else None,
            as_link(body.transaction_link),
            tuple(map(_receipt, receipts)),
        ),
        kind=body.type if isinstance(body.type, str) else None,
        chain_id=next(iter(chains), None),
        sponsored=body.sponsored is True,
        broadcast_attempted=attempted if isinstance(attempted, bool) else None,
        recipient=as_address(result.get("recipient")),
        amount=as_detail(result.get("amount")),
        contract=as_address(call.get("contractAddress")),
        caller=as_address(call.get("from")),
        function=signature if isinstance(signature, str) else None,
        arguments=arguments if isinstance(arguments, dict) else None,
        fee=None if fee_wei is None else from_units(fee_wei, 18),
        symbol=as_detail(result.get("symbol")),
        looks_like_coin_transfer=result.get("success") is True and not result.keys() & _ECHOED,
        error=as_detail(body.error),
        created_at=as_time(body.created_at),
        completed_at=as_time(body.completed_at),
        poll_hint=as_seconds(hint),
    )
