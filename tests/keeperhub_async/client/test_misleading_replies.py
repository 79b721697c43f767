"""Replies that look like proof and are not, and other places where KeeperHub misleads."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from keeperhub_async import MemoryJournal
from keeperhub_core import BatchStopped, Failed, ResolutionRefused, Succeeded, Unknown
from keeperhub_core.testing import Fault
from tests.keeperhub_async.client.in_process import NODE_URL, InProcess
from tests.support import PAYEE, Killed, at, die, invoice, kinds, sends

TASK = "invoice-42"
MINUTE, DAY = 60, 86_400
TRANSFER_EVENT = "0xddf252ad1be2c89b69c2b068fc378daa952ba7f163c4a11628f55a4df523b3ef"


@pytest.fixture
def server():
    return InProcess()


@pytest.fixture
def service(server):
    return server.service


@pytest.fixture
def hub(server):
    return server.connect()


def connect_with_node(server, *, receipt_error=None):
    """Return a client whose node shows the transactions and payments of the model's ledger."""
    service = server.service

    def node(method, *params):
        if method != "eth_getTransactionReceipt":
            return {"result": hex({"eth_chainId": 84532, "eth_blockNumber": 2_000_000}[method])}
        if receipt_error:
            return {"error": receipt_error, "result": None}
        mined = service.receipt(params[0])
        logs = [
            {
                "address": paid.token,
                "topics": [TRANSFER_EVENT, *(f"0x{a[2:]:0>64}" for a in (paid.sender, PAYEE))],
                "data": hex(int(paid.amount * 10**6)),
            }
            for paid in service.payments
            if paid.hash == params[0]
        ]
        receipt = {"transactionHash": params[0], "from": service.wallet, "to": invoice().token}
        numbers = {"status": mined.ok, "blockNumber": mined.block, "gasUsed": mined.gas}
        return {"result": receipt | {k: hex(v) for k, v in numbers.items()} | {"logs": logs}}

    server.node = node
    return server.connect(rpc_urls={"base-sepolia": NODE_URL})


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (Fault.FALLBACK_GAS_SHORTFALL, "insufficient_gas"),
        (Fault.FALLBACK_LANDS_LATE, "insufficient_gas"),
        (Fault.FALLBACK_TOKEN_SHORTFALL, "unproven"),
        (Fault.SAFE_INNER_FAILURE_BUT_PAID, "unproven"),
    ],
)
def test_a_paid_send_that_is_reported_as_failed_is_not_paid_again(service, hub, fault, reason):
    service.inject(fault)
    outcome = hub.transfer(invoice())
    assert (type(outcome), outcome.reason, outcome.next_step) == (Unknown, reason, "resolve")
    for wait in (0, 10 * MINUTE, 2 * DAY):
        service.advance(wait)
        assert type(hub.transfer(invoice())) is Unknown
    assert len(service.payments) == 1


@pytest.mark.parametrize(
    ("fault", "asset"), [(Fault.GAS_SHORTFALL, "ETH"), (Fault.FALLBACK_TOKEN_SHORTFALL, "USDC")]
)
def test_a_shortfall_says_what_to_fund(service, hub, fault, asset):
    service.inject(fault)
    outcome = hub.transfer(invoice())
    assert (type(outcome), asset in outcome.message) == (Unknown, True)
    assert "fund" in outcome.message.lower()


@pytest.mark.parametrize(
    "text",
    [
        None,
        "Failed to initialize organization wallet: timeout",
        "Token transfer failed: Error(Stablecoin transfer of 200.00 USDC exceeds the 100.00 USD "
        "per-transaction limit)",
    ],
)
def test_an_unlisted_text_does_not_prove_that_nothing_was_broadcast(server, service, hub, text):
    service.inject(Fault.FALLBACK_GAS_SHORTFALL)
    server.edit_status = lambda body: body.update(error=text)
    outcome = hub.transfer(invoice())
    assert (type(outcome), outcome.reason) == (Unknown, "unproven")


def test_a_listed_text_still_proves_it(service, hub):
    service.inject(Fault.NOT_BROADCAST)
    outcome = hub.transfer(invoice())
    assert (type(outcome), outcome.reason) == (Failed, "not_broadcast")
    assert (type(hub.transfer(invoice())), len(service.payments)) == (Succeeded, 1)


def test_a_gas_shortfall_can_be_declared_unpaid_after_the_wait(service, hub):
    service.inject(Fault.GAS_SHORTFALL)
    hub.transfer(invoice())
    service.advance(30 * MINUTE)
    with pytest.raises(ResolutionRefused):
        hub.resolve(TASK, declare="unpaid", note="The wallet had no gas")
    service.advance(91 * MINUTE)
    assert type(hub.resolve(TASK, declare="unpaid", note="The wallet had no gas")) is Failed
    assert (type(hub.transfer(invoice())), len(service.payments)) == (Succeeded, 1)


def test_a_person_can_skip_that_wait_and_the_history_says_so(service, hub):
    service.inject(Fault.GAS_SHORTFALL)
    hub.transfer(invoice())
    declared = hub.resolve(TASK, declare="unpaid", skip_wait=True, note="No sponsor here")
    assert type(declared) is Failed
    (entry,) = [each for each in hub.show(TASK).history if each.kind == "resolved"]
    assert "wait" in entry.message
    assert (type(hub.transfer(invoice())), len(service.payments)) == (Succeeded, 1)


def test_the_wait_cannot_be_skipped_for_a_transaction_that_was_broadcast(server, service, hub):
    service.inject(Fault.LANDS_AFTER_A_DAY)
    with pytest.raises(Killed):
        server.connect(on_step=at("unsettled", die)).transfer(invoice())
    service.advance(20 * MINUTE)
    with pytest.raises(ResolutionRefused):
        hub.resolve(TASK, declare="unpaid", skip_wait=True, note="I am in a hurry")


def test_a_wallet_without_gas_stops_a_batch(service, hub):
    service.inject(Fault.GAS_SHORTFALL, times=None)
    with pytest.raises(BatchStopped):
        list(hub.transfer_many([invoice(f"row-{n}") for n in range(20)], concurrency=2))
    assert len(sends(service)) <= 2


def test_a_safes_inner_failure_is_unknown_without_a_node(service, hub):
    service.inject(Fault.SAFE_INNER_FAILURE)
    outcome = hub.transfer(invoice())
    assert (type(outcome), outcome.reason) == (Unknown, "unproven")


def test_a_node_shows_that_an_inner_failure_paid(server, service):
    service.inject(Fault.SAFE_INNER_FAILURE_BUT_PAID)
    outcome = connect_with_node(server).transfer(invoice())
    assert (type(outcome), outcome.vouched_by) == (Succeeded, "chain")


def test_a_node_shows_that_an_inner_failure_did_not_pay(server, service):
    service.inject(Fault.SAFE_INNER_FAILURE)
    outcome = connect_with_node(server).transfer(invoice())
    assert (type(outcome), outcome.vouched_by) == (Failed, "chain")


# The first release stored one failed task for each of these faults, in this order.
STORED_AS_FAILED = [
    Fault.FALLBACK_GAS_SHORTFALL,
    Fault.FALLBACK_TOKEN_SHORTFALL,
    Fault.SAFE_INNER_FAILURE_BUT_PAID,
    Fault.NOT_BROADCAST,
    Fault.REVERT,
]


def fail_one_task_per_fault(service, hub):
    for fault in STORED_AS_FAILED:
        service.inject(fault)
        hub.transfer(invoice(fault.value), allow_repeat=True)


@pytest.fixture
def released_hub(server, service, tmp_path):
    """A client on the first release's journal, and a service with the same executions."""
    fail_one_task_per_fault(service, server.connect(journal=MemoryJournal()))
    with closing(sqlite3.connect(tmp_path / "journal.db")) as database:
        database.executescript(Path(__file__).with_name("failed_in_first_release.sql").read_text())
    with server.connect(journal=tmp_path / "journal.db") as hub:
        yield hub


def test_a_task_stored_as_failed_without_proof_is_judged_again(service, released_hub):
    outcomes = [
        released_hub.transfer(invoice(fault.value), allow_repeat=True) for fault in STORED_AS_FAILED
    ]
    assert [type(each) for each in outcomes] == [Unknown] * 3 + [Succeeded] * 2
    assert len(service.payments) == 5


@pytest.mark.parametrize("fault", STORED_AS_FAILED[:3])
def test_such_a_task_is_not_sent_while_its_execution_is_unreadable(service, released_hub, fault):
    service.inject(Fault.SERVER_ERROR, on="status", times=None)
    outcome = released_hub.transfer(invoice(fault.value), deadline=0.1)
    assert (type(outcome), len(service.payments)) == (Unknown, 3)


def test_a_clean_transfer_from_a_safe_takes_three_requests(service, hub):
    safe = service.add_safe("base-sepolia")
    service.set_balance("base-sepolia", "USDC", 5, wallet=safe)
    assert type(hub.transfer(invoice())) is Succeeded
    assert kinds(service) == ["simulate", "send", "status"]
    assert [payment.sender for payment in service.payments] == [safe]
    assert hub.show(TASK).wallet.lower() == service.wallet


@pytest.mark.parametrize("token", ["USDC", "native"])
@pytest.mark.parametrize("method", ["transfer", "simulate"])
@pytest.mark.parametrize("active", [True, False])
def test_funding_advice_names_the_safe_that_pays(service, hub, token, method, active):
    safe = service.add_safe("base-sepolia", active=active)
    service.set_balance("base-sepolia", token, 0)
    result = getattr(hub, method)(invoice(token=token, amount="0.01"))
    assert result.reason == "insufficient_balance"
    assert service.wallet in result.message.lower()
    assert (safe in result.message.lower()) == active


def test_the_row_of_a_billing_refusal_is_not_taken_for_a_crash(server, service, hub):
    service.inject(Fault.BILLING_REFUSED)
    assert type(hub.transfer(invoice("another"))) is Failed
    service.advance(5)
    service.inject(Fault.GATEWAY_TIMEOUT)
    service.inject(Fault.SLOW)
    with pytest.raises(Killed):
        server.connect(on_step=at("no_answer", die, occurrence=2)).transfer(invoice())
    service.advance(20 * MINUTE)
    assert (type(hub.transfer(invoice())), len(service.payments)) == (Succeeded, 1)


def test_a_list_of_runs_with_a_wrong_total_is_read_again(server, service, hub):
    service.inject(Fault.REPLY_LOST)
    with pytest.raises(Killed):
        server.connect(on_step=at("no_answer", die)).transfer(invoice())
    service.advance(20 * MINUTE)
    service.inject(Fault.RUNS_MISCOUNTED)
    assert (type(hub.transfer(invoice())), len(service.payments)) == (Succeeded, 1)


def test_a_recipient_that_returns_zero_bytes_can_be_paid_in_coin(service, hub):
    service.add_recipient("base-sepolia", PAYEE, returns=bytes(32))
    assert type(hub.transfer(invoice(token="native", amount="0.01"))) is Succeeded


def test_a_nodes_error_with_a_null_result_is_not_a_disagreement(server):
    hub = connect_with_node(server, receipt_error={"code": -32005, "message": "Rate limited"})
    outcome = hub.transfer(invoice(), deadline=0.5)
    assert (type(outcome), outcome.vouched_by) == (Succeeded, "keeperhub")


@pytest.mark.parametrize("reverted", [True, False])
@pytest.mark.parametrize(("faults", "expected"), [([], Succeeded), ([Fault.REVERT], Failed)])
def test_no_verdict_rests_on_the_traced_calls_flag(server, hub, reverted, faults, expected):
    for fault in faults:
        server.service.inject(fault)
    server.edit_status = lambda body: body["result"].update(executedCall={"reverted": reverted})
    assert type(hub.transfer(invoice())) is expected
