"""Fuzzes the bytes of a reply, through h11 and then through every decoder, including the node's.

Only ``ExchangeError`` and the node's ``Unreadable`` are raised. How the bytes are cut into packets
changes nothing. No decoder claims more than the raw JSON proves, and what one passes on is safe
to print.
"""

import math
import random
import re
from contextlib import suppress

import atheris

from keeperhub_async._transports._exchange import Exchange, ExchangeError, HttpRequest
from keeperhub_core._lifecycle.verdicts import Paid, Unpaid, judge
from keeperhub_core._operations.transfer import TransferOperation
from keeperhub_core._values.executions import ExecutionSnapshot
from keeperhub_core._wire import decoding, execute, lookups, node, request_errors, status
from tests.harness import replies as raw
from tests.support import invoice

from .tampering import tamper

DEEP = {
    "broken HTTP",
    "simulation passed",
    "send accepted",
    "send refused",
    "verified success",
    "definite failure",
    "runs listed",
    "wallet",
    "chain lacking",
    "node: number",
    "node: transaction",
    "node: token moved",
    "node: reverted",
}

_EXECUTION = "exec_1"
_HASH = "0x" + "ab" * 32
_USDC_TRANSFER = TransferOperation(invoice())
_REQUEST = HttpRequest(method="POST", url="http://127.0.0.1/", headers=(), body=b"{}")
_STATUSES = (200, 202, 204, 301, 400, 401, 403, 404, 408, 409, 422, 429, 499, 500, 503, 524)


def check(data):
    reply = _receive(data, len(data) or 1)
    assert _receive(data, 7 + len(data) % 90) == reply, "the packets' sizes changed the reply"
    if reply is None:
        return {"broken HTTP"}
    _headers(reply)
    return {*_dry_run(reply), *_send(reply), *_status(reply), *_lookups(reply), *_node(reply)}


def mutate(data, max_size, seed):
    choose = random.Random(seed).randrange
    head, gap, body = data.partition(b"\r\n\r\n")
    way = choose(8)
    if way < 4:
        data = head + gap + tamper(body, choose(1000), choose(1000))
    elif way == 4:
        data = b"HTTP/1.1 %d" % _STATUSES[choose(len(_STATUSES))] + data[12:]
    else:
        data = atheris.Mutate(data, max_size)
    return data[:max_size]


def _receive(data, size):
    exchange = Exchange(_REQUEST)
    packets = [data[start : start + size] for start in range(0, len(data), size)]
    for packet in (*packets, b""):
        try:
            if reply := exchange.receive(packet):
                return reply
        except ExchangeError:
            return None
    raise AssertionError("the exchange still waits, though the peer has closed")


def _is_seconds(value):
    return value is None or 0 <= value < math.inf


def _is_safe_id(value):
    return re.fullmatch(r"[\w-]{1,128}", value, re.ASCII)


def _printable(*texts):
    for text in filter(None, texts):
        assert text.isprintable(), f"unprintable text: {text!r}"
        assert len(text) <= 500, f"unbounded text: {text!r}"


def _check_error(error, reply):
    assert not error.unsent or raw.is_refusal(reply), "unsent, with no refusal"
    assert _is_seconds(error.retry_after)
    _printable(error.problem.message, error.problem.detail, error.problem.request_id)


def _headers(reply):
    assert _is_seconds(decoding.server_time(reply))
    if allowance := decoding.allowance(reply):
        assert 0 <= allowance.remaining <= allowance.limit
    _check_error(request_errors.read_request_error(reply), reply)


def _dry_run(reply):
    result = execute.read_dry_run(reply, _USDC_TRANSFER.check_return_value)
    if isinstance(result, execute.DryRunPassed):
        assert raw.passes_simulation(reply), "passed, though the simulation did not"
        yield "simulation passed"
    elif isinstance(result, ExecutionSnapshot):
        assert result.id == raw.fields_of(reply).get("executionId")
        assert _is_safe_id(result.id)
    else:
        _check_error(result, reply)


def _send(reply):
    result, fields = execute.read_send(reply), raw.fields_of(reply)
    if isinstance(result, execute.Accepted):
        assert result.snapshot.id in (fields.get("executionId"), fields.get("originalExecutionId"))
        assert _is_safe_id(result.snapshot.id)
        assert not result.snapshot.receipts, "a send's answer proves nothing"
        _printable(result.snapshot.status, result.snapshot.hash, result.snapshot.link)
        yield "send accepted"
        return
    _check_error(result, reply)
    if result.unsent:
        assert fields.get("executionId") is None, "unsent, though it names an execution"
        yield "send refused"


def _status(reply):
    report = status.read_status(reply, _EXECUTION)
    if isinstance(report, request_errors.RequestError):
        _check_error(report, reply)
        return
    assert _is_seconds(report.poll_hint)
    _printable(
        report.error,
        report.symbol,
        report.snapshot.status,
        report.snapshot.hash,
        report.snapshot.link,
    )
    verdict = judge(report)
    if isinstance(verdict, Paid):
        assert raw.proves_paid(reply, _EXECUTION), "paid, with no verified receipt"
        yield "verified success"
    elif isinstance(verdict, Unpaid):
        assert raw.proves_unpaid(reply, _EXECUTION), "unpaid, with no proof"
        yield "definite failure"


def _lookups(reply):
    fields = raw.fields_of(reply)
    if isinstance(wallet := lookups.read_wallet(reply), str):
        assert re.fullmatch("0x[0-9a-f]{40}", wallet)
        assert (reply.status, wallet) == (200, fields["walletAddress"].lower())
        yield "wallet"
    if lookups.lacks_chain(reply, 84532):
        assert not fields, "a list of chains is an array"
        yield "chain lacking"
    if isinstance(page := lookups.read_runs(reply), lookups.RunsPage):
        # A skipped run could be the crashed one that forbids a resend.
        ids = [run.candidate.execution_id for run in page.runs]
        assert (reply.status, ids) == (200, [run["id"] for run in fields["runs"]])
        assert page.has_more or not fields.get("nextCursor"), "a further page was missed"
        assert all(map(_is_safe_id, ids))
        if ids:
            yield "runs listed"


def _node(reply):
    result = raw.fields_of(reply).get("result")
    with suppress(node.Unreadable):
        assert node.read_number(reply) == raw.quantity(result)
        yield "node: number"
    with suppress(node.Unreadable):
        sent = node.read_transaction(reply)
        assert sent.is_sponsored or sent.value == raw.quantity(result["value"])
        yield "node: transaction"
    with suppress(node.Unreadable):
        assert node.read_block(reply).time == raw.quantity(result["timestamp"])
    with suppress(node.Unreadable):
        found = node.read_transfers(reply)
        assert len(found) == sum(log.get("removed") is not True for log in result)
    with suppress(node.Unreadable):
        if mined := node.read_receipt(reply, _HASH):
            assert raw.receipt_status(reply, _HASH) == int(mined.succeeded)
            for move in mined.transfer_logs:
                seen = (move.token, move.sender, move.recipient, move.units)
                assert seen in raw.token_moves(reply), "a payment with no Transfer log"
                yield "node: token moved"
            if not mined.succeeded:
                yield "node: reverted"
