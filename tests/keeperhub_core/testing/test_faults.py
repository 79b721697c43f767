"""Each fault over real sockets: what the caller sees, and what the money did."""

import http.client
import threading

import pytest

from keeperhub_async.testing import Fault, Sandbox
from tests.keeperhub_core.testing.plain import TRANSFER, Wired, body

DAY = 86_400
# What the first send gets, and the payments made by then.
REQUESTS = {
    Fault.REQUEST_LOST: (ConnectionError, 0),
    Fault.REPLY_LOST: (ConnectionError, 1),
    Fault.REPLY_CUT: (http.client.IncompleteRead, 1),
    Fault.GATEWAY_TIMEOUT: ((524, b"<html>"), 1),
    Fault.HTML_PAGE: ((200, b"<html>"), 1),
    Fault.SERVER_ERROR: ((500, b""), 0),
    Fault.BLOCKED: ((403, b"<html>"), 0),
    Fault.UNAUTHORIZED: ((401, b"Unauthorized"), 0),
    Fault.RATE_LIMITED: ((429, b"Rate limit exceeded"), 0),
    Fault.TOO_MANY_EXECUTIONS: ((429, b"Too many concurrent executions"), 0),
    Fault.PLAN_LIMIT: ((429, b"Monthly execution limit exceeded"), 0),
    Fault.DAILY_CAP: ((403, b"Daily spending cap exceeded"), 0),
    Fault.NO_WALLET: ((422, b"WALLET_NOT_CONFIGURED"), 0),
    Fault.SIMULATOR_DOWN: ((503, b"unavailable"), 0),
    Fault.NOT_FOUND: ((404, b"Execution not found"), 0),
    Fault.IN_PROGRESS: ((409, b"idempotency_in_progress"), 1),
    Fault.CONFLICT: ((409, b'"originalExecutionId": null'), 1),
    Fault.CONFLICT_WITH_ID: ((409, b'"originalExecutionId": "'), 1),
    Fault.BILLING_REFUSED: ((403, b"pay-as-you-go"), 0),
}
# The status at first; then, ten minutes on: the status, its receipt, whether it has a hash,
# the payments made, and whether the same key executes again.
EXECUTIONS = {
    Fault.REVERT: ("failed", "failed", "reverted", True, 0, True),
    Fault.SAFE_INNER_FAILURE: ("failed", "failed", "safe_inner_failure", True, 0, True),
    Fault.NOT_BROADCAST: ("failed", "failed", None, False, 0, True),
    Fault.UNCONFIRMED: ("unconfirmed", "completed", "success", True, 1, False),
    Fault.UNCONFIRMED_THEN_REVERT: ("unconfirmed", "failed", "reverted", True, 0, False),
    Fault.UNCONFIRMED_NO_HASH: ("unconfirmed", "unconfirmed", None, False, 1, False),
    Fault.DROPPED: ("unconfirmed", "unconfirmed", "not_found", True, 0, False),
    Fault.FAILED_BUT_LANDED: ("failed", "failed", "not_found", True, 1, False),
    Fault.FAILED_NO_HASH_BUT_LANDED: ("failed", "failed", None, False, 1, False),
    Fault.NO_RECEIPTS: ("completed", "completed", None, True, 1, False),
    Fault.UNKNOWN_STATUS: ("finalizing", "completed", "success", True, 1, False),
    Fault.CRASH_BEFORE_BROADCAST: ("running", "running", None, False, 0, True),
    Fault.CRASH_AFTER_BROADCAST: ("running", "running", None, False, 1, True),
    Fault.CRASH_BEFORE_KEY_STORED: ("completed", "completed", "success", True, 1, True),
    Fault.GAS_SHORTFALL: ("failed", "failed", None, False, 0, True),
    Fault.FALLBACK_GAS_SHORTFALL: ("failed", "failed", None, False, 1, True),
    Fault.FALLBACK_TOKEN_SHORTFALL: ("failed", "failed", None, False, 1, True),
    Fault.FALLBACK_LANDS_LATE: ("failed", "failed", None, False, 1, True),
    Fault.SAFE_INNER_FAILURE_BUT_PAID: ("failed", "failed", "safe_inner_failure", True, 1, True),
    Fault.LANDS_AFTER_A_DAY: ("unconfirmed", "unconfirmed", "not_found", True, 0, False),
    Fault.UNCONFIRMED_NO_ECHO: ("unconfirmed", "completed", "success", True, 1, False),
}


@pytest.fixture
def sandbox():
    with Sandbox(retry_after=0.25) as sandbox:
        yield sandbox


@pytest.fixture
def client(sandbox):
    return Wired(sandbox)


def test_no_fault_is_left_out():
    tested_alone = {Fault.HANG, Fault.DRIP, Fault.SLOW, Fault.RUNS_MISCOUNTED}
    assert {*REQUESTS, *EXECUTIONS, *tested_alone} == set(Fault)


@pytest.mark.parametrize("fault", REQUESTS)
def test_request_faults(sandbox, client, fault):
    seen, paid = REQUESTS[fault]
    sandbox.inject(fault, on="send")
    if isinstance(seen, tuple):
        reply = client.send()
        assert reply.status == seen[0]
        assert seen[1] in reply.body
        waits = fault in (Fault.RATE_LIMITED, Fault.TOO_MANY_EXECUTIONS)
        assert reply.headers.get("retry-after") == ("0.25" if waits else None)
    else:
        with pytest.raises(seen):
            client.send()
    assert len(sandbox.payments) == paid
    again = client.send().json
    [payment] = sandbox.payments
    named_in = "originalExecutionId" if "CONFLICT" in fault.name else "executionId"
    assert again[named_in] == payment.execution_id


@pytest.mark.parametrize("fault", EXECUTIONS)
def test_execution_faults(sandbox, client, fault):
    first, later, receipt, has_hash, paid, executes_again = EXECUTIONS[fault]
    sandbox.inject(fault)
    assert client.send().status == (502 if "CRASH" in fault.name else 202)
    assert client.latest()["status"] == first
    assert bool(sandbox.in_flight) == (first == "unconfirmed" or fault is Fault.FALLBACK_LANDS_LATE)
    sandbox.advance(600)
    status = client.latest()
    assert (status["status"], bool(status["transactionHash"])) == (later, has_hash)
    assert (status["completedAt"] is None) == (later in ("running", "unconfirmed"))
    receipts = [(r["receiptStatus"], r["verified"]) for r in status["receipts"]]
    assert receipts == ([(receipt, receipt == "success")] if receipt else [])
    if later == "failed":
        attempted = has_hash or fault is Fault.FAILED_NO_HASH_BUT_LANDED
        assert status["result"]["broadcastAttempted"] == attempted
    pending = fault in (Fault.DROPPED, Fault.LANDS_AFTER_A_DAY)
    assert (len(sandbox.payments), bool(sandbox.in_flight)) == (paid, pending)
    again = client.send().json
    assert again["status"] == ("completed" if executes_again else first)
    assert len(sandbox.payments) == paid + executes_again


def test_a_dropped_transaction_is_given_up_after_a_day(sandbox, client):
    sandbox.inject(Fault.DROPPED)
    client.send()
    sandbox.advance(DAY)
    assert (client.latest()["status"], sandbox.in_flight, sandbox.payments) == ("failed", [], [])


def test_a_dead_handlers_lock_holds_for_ten_minutes(sandbox, client):
    sandbox.inject(Fault.CRASH_AFTER_BROADCAST)
    client.send()
    sandbox.advance(590)
    assert client.send().json["code"] == "idempotency_in_progress"


def test_a_slow_handler_keeps_its_lock_after_the_gateway_gives_up(sandbox, client):
    sandbox.inject(Fault.SLOW)
    sandbox.inject(Fault.GATEWAY_TIMEOUT)
    assert client.send().status == 524
    sandbox.advance(800)
    assert client.send().json["code"] == "idempotency_in_progress"
    sandbox.advance(100)
    assert client.send().json["idempotentReplay"]
    assert len(sandbox.payments) == 1


def test_advance_wakes_a_waiting_send(sandbox, client):
    sandbox.inject(Fault.SLOW)
    replies = []
    sender = threading.Thread(target=lambda: replies.append(client.send()))
    sender.start()
    while not sandbox.in_flight:
        sender.join(0.005)
    sandbox.advance(900)
    sender.join()
    assert replies[0].json["status"] == "completed"


def test_hang(sandbox, client):
    sandbox.inject(Fault.HANG)
    client.timeout = 0.2
    with pytest.raises(TimeoutError):
        client.send()
    assert len(sandbox.payments) == 1


def test_drip(sandbox, client):
    sandbox.inject(Fault.DRIP)
    with client.connect() as connection:
        connection.request("POST", TRANSFER, body(), client.auth)
        reply = connection.getresponse()
        assert [reply.read1() for _ in range(3)] == [b"{", b'"', b"e"]
    assert len(sandbox.payments) == 1


def test_faults_queue_by_kind_and_executions_wait_for_a_real_start(sandbox, client):
    sandbox.inject(Fault.REVERT)
    sandbox.inject(Fault.UNAUTHORIZED, times=2)
    sandbox.inject(Fault.SERVER_ERROR)
    sandbox.inject(Fault.SIMULATOR_DOWN, times=None)
    assert [client.send().status for _ in range(3)] == [401, 401, 500]
    assert client.send().json["status"] == "failed"
    assert [client.simulate().status for _ in range(3)] == [503] * 3
    sandbox.clear_faults()
    assert client.simulate().status == 200


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (("nonsense",), "not a valid Fault"),
        ((Fault.HANG, "sends"), "on must be"),
        ((Fault.REVERT, "status"), "only a send"),
        ((Fault.HANG, "send", -1), "negative"),
    ],
)
def test_a_fault_that_could_never_happen_is_refused(sandbox, arguments, complaint):
    with pytest.raises(ValueError, match=complaint):
        sandbox.inject(*arguments)
