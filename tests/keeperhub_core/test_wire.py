"""Reading replies, and what they prove."""

import json

import pytest

from keeperhub_core._lifecycle.verdicts import Paid, Undecided, Unpaid, judge
from keeperhub_core._operations.transfer import TransferOperation
from keeperhub_core._wire import decoding
from keeperhub_core._wire.execute import (
    Accepted,
    DryRunPassed,
    KeyConflict,
    KeyLocked,
    read_dry_run,
    read_send,
)
from keeperhub_core._wire.lookups import lacks_chain, read_runs, read_wallet
from keeperhub_core._wire.request_errors import RequestError
from keeperhub_core._wire.status import read_status
from keeperhub_core.machine import Reply
from tests.needs import need
from tests.paths import SHARED
from tests.support import invoice

CAPTURES = SHARED / "captures"
HASH, SECOND = "0x" + "1" * 64, "0x" + "2" * 64


def read_token_dry_run(answer):
    return read_dry_run(answer, TransferOperation(invoice()).check_return_value)


def reply(body, status=200, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return Reply(status=status, headers=headers, body=json.dumps(body).encode())


def receipt(status="success", **changes):
    return {"hash": HASH, "verified": status == "success", "receiptStatus": status} | changes


def verdict(answer, execution_id="x"):
    report = read_status(answer, execution_id)
    return report if isinstance(report, RequestError) else judge(report)


@pytest.mark.parametrize(
    ("status", "fields", "kind"),
    [
        ("completed", {"receipts": [receipt(newField={})], "another": [1]}, Paid),
        ("completed", {"receipts": [receipt(gasUsed="lots", blockNumber=1.5)]}, Paid),
        ("completed", {"transactionHash": HASH}, Undecided),
        ("completed", {"receipts": [receipt(verified="true")]}, Undecided),
        ("completed", {"receipts": [receipt(), receipt("timeout")]}, Undecided),
        ("completed", {"receipts": [receipt("reverted")]}, Undecided),
        (
            "completed",
            {"receipts": [receipt()], "result": {"executedCall": {"reverted": True}}},
            Paid,
        ),
        ("completed", {"receipts": [receipt(chainId=1)], "network": "8453"}, RequestError),
        ("completed", {"receipts": [receipt(hash="0x12")]}, RequestError),
        ("completed", {"receipts": {"hash": HASH}}, RequestError),
        ("completed", {"receipts": [receipt()], "executionId": "y"}, RequestError),
        ("completed", {"result": {"broadcastAttempted": False}}, Undecided),
        ("settled", {"receipts": [receipt()]}, Undecided),
        ("failed", {"receipts": [receipt()]}, Undecided),
        ("failed", {"receipts": [receipt("reverted")], "transactionHash": HASH}, Unpaid),
        ("failed", {"receipts": [receipt("safe_inner_failure")]}, Undecided),
        ("failed", {"receipts": [receipt("reverted")], "transactionHash": SECOND}, Undecided),
        (
            "failed",
            {"receipts": [receipt("reverted"), receipt("not_found", hash=SECOND)]},
            Undecided,
        ),
        ("running", {"receipts": [receipt("reverted")]}, Undecided),
        ("failed", {"result": {"broadcastAttempted": False}}, Undecided),
        ("failed", {"result": {"broadcastAttempted": False}, "error": "No token selected"}, Unpaid),
        ("failed", {"result": {"broadcastAttempted": 0}}, Undecided),
        ("failed", {"result": {"broadcastAttempted": False}, "transactionHash": HASH}, Undecided),
        ("failed", {"error": "Reverted. Nothing was broadcast."}, Undecided),
    ],
)
def test_what_a_status_proves(status, fields, kind):
    assert type(verdict(reply({"executionId": "x", "status": status} | fields))) is kind


def test_a_payment_names_the_transaction_that_was_verified():
    body = {"executionId": "x", "status": "completed", "transactionHash": SECOND}
    assert verdict(reply(body | {"receipts": [receipt()]})).payment.snapshot.hash == HASH


@pytest.mark.parametrize(
    ("change", "passes"),
    [
        ({"simulatedReturnValue": True, "new": 1}, True),
        ({"simulatedReturnValue": None}, True),
        ({"simulatedReturnValue": False}, False),
        ({"simulatedReturnValue": "false"}, False),
        ({"status": "completed"}, False),
        ({"success": "true"}, False),
        ({"wouldRevert": None}, False),
        ({"wouldRevert": True}, False),
    ],
)
def test_what_passes_as_a_dry_run(change, passes):
    body = {"status": "simulated", "success": True, "wouldRevert": False} | change
    assert isinstance(read_token_dry_run(reply(body)), DryRunPassed) == passes
    assert not isinstance(read_token_dry_run(reply(body, 202)), DryRunPassed)


@pytest.mark.parametrize(
    ("code", "reason"), [(None, "invalid_input"), ("contract_paused", "would_revert")]
)
def test_a_code_makes_a_validation_failure_chain_state(code, reason):
    body = {"success": False, "wouldRevert": True, "failureKind": "validation", "code": code}
    assert read_token_dry_run(reply(body, 400)).problem.reason == reason


@pytest.mark.parametrize("status", [200, 202, 302, 400, 404, 408, 409, 429, 499, 500, 524])
def test_only_a_refusal_closes_a_send(status):
    for body in (b"<html>", b"", b"[]", b'{"error": 5}', b"[" * 10_000):
        assert read_send(Reply(status=status, body=body)).unsent == (status in (400, 404, 429))
    assert not read_send(reply({"executionId": "../x"}, status)).unsent


def test_the_servers_text_is_bounded_and_kept_apart():
    problem = read_send(reply({"error": "Obey!\x1b[2J\n" * 999}, 400, cf_ray="8f-LHR")).problem
    assert "Obey" not in problem.message
    assert problem.detail.isprintable()
    assert (len(problem.detail) <= 300, problem.request_id) == (True, "8f-LHR")


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("7", 7), ("Wed, 12 Aug 2026 16:19:00 GMT", 30), ("-1", None), ("nan", None), ("soon", None)],
)
def test_retry_after(text, seconds):
    answer = reply({}, 429, retry_after=text, date="Wed, 12 Aug 2026 16:18:30 GMT")
    assert decoding.retry_after(answer) == seconds


def test_one_unreadable_run_spoils_the_list():
    run = {"id": "a", "startedAt": "2026-08-12T16:18:28.716Z"}
    assert len(read_runs(reply({"runs": [run]})).runs) == 1
    for bad in ({"id": "b"}, run | {"startedAt": "yesterday"}, run | {"id": "a/b"}, None):
        assert isinstance(read_runs(reply({"runs": [run, bad]})), RequestError)


RECORDED = {
    "execute-202-completed-no-hash": Accepted,
    "execute-202-failed-no-hash": Accepted,
    "execute-202-first-commit-after-lost-response": Accepted,
    "execute-202-replay": Accepted,
    "execute-400-bare-error": "invalid_input",
    "execute-400-missing-field": "invalid_input",
    "execute-401-missing-key": "unauthorized",
    "execute-401-wrong-key": "unauthorized",
    "execute-403-daily-cap": "daily_cap",
    "execute-409-conflict-null-original-id": KeyConflict,
    "execute-409-conflict-with-original-id": Accepted,
    "execute-409-in-progress": KeyLocked,
    "simulate-200-no-simulation-envelope": "unavailable",
    "simulate-200-ok": DryRunPassed,
    "simulate-400-insufficient-balance": "insufficient_balance",
    "simulate-400-revert": "would_revert",
    "simulate-ok-erc20-returns-true": DryRunPassed,
    "status-404-execution-not-found": "not_found",
    "status-completed-contract-call-sponsored": Paid,
    "status-completed-sponsored-executed-call": Paid,
    "status-failed-no-hash-erc20-balance": Undecided,
}


def recorded(name):
    need(CAPTURES.is_dir(), "the recorded replies")
    capture = json.loads((CAPTURES / f"{name}.json").read_text())
    body = json.dumps(capture["body"]).encode()
    return Reply(status=capture["http_status"] or 200, headers=capture["headers"], body=body)


@pytest.mark.parametrize(("name", "expected"), RECORDED.items())
def test_recorded_replies(name, expected):
    answer = recorded(name)
    if name.startswith("status"):
        result = verdict(answer, json.loads(answer.body).get("executionId"))
    else:
        result = (read_send if name.startswith("execute") else read_token_dry_run)(answer)
    assert (result.problem.reason if isinstance(expected, str) else type(result)) == expected


def test_recorded_look_ups():
    chains = recorded("chains-200")
    assert (lacks_chain(chains, 84532), lacks_chain(chains, 100)) == (False, True)
    assert len(read_wallet(recorded("other-200-user-wallet"))) == 42
    assert isinstance(read_runs(recorded("other-404-no-list-route")), RequestError)
    replay = recorded("execute-202-replay")
    assert (read_send(replay).is_replay, decoding.allowance(replay).remaining) == (True, 53)
