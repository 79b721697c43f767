"""Simulating and executing, through both clients, over sockets."""

import json
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from decimal import Decimal

import pytest

from keeperhub_async.testing import Fault
from keeperhub_core import Chain, Failed, Policy, Succeeded, TaskConflict
from tests.support import OTHER, PAYEE, at, invoice, kinds, sends


def test_a_clean_transfer_takes_three_requests_and_a_repeat_none(connect, sandbox):
    paid = connect().transfer(invoice())
    assert kinds(sandbox) == ["simulate", "send", "status"]
    (payment,) = sandbox.payments
    assert (payment.recipient, payment.amount) == (PAYEE, Decimal("1.5"))
    assert (paid.execution_id, paid.vouched_by) == (payment.execution_id, "keeperhub")
    assert paid.explorer_link == f"https://sepolia.basescan.org/tx/{payment.hash}"
    assert [(each.hash, each.status) for each in paid.receipts] == [(payment.hash, "success")]
    assert not paid.paid_earlier

    sandbox.advance(400 * 86400)
    again = connect().transfer(invoice(amount="01.50", recipient=PAYEE.upper().replace("X", "x")))
    assert (again.paid_earlier, again.receipts) == (True, paid.receipts)
    assert len(kinds(sandbox)) == 3


def test_the_dry_run_and_the_send_differ_only_in_the_flag_and_the_key(hub, sandbox):
    transfer = invoice(token="native", amount="0.0100")
    hub.transfer(transfer).raise_for_outcome()
    dry_run, send, _ = sandbox.requests[-3:]
    body = {"chainId": 84532, "recipientAddress": PAYEE, "amount": "0.01"}
    assert json.loads(send.body) == body
    assert json.loads(dry_run.body) == body | {"simulate": True}
    assert send.headers["idempotency-key"] == transfer.idempotency_key
    assert "idempotency-key" not in dry_run.headers


def test_a_failed_simulation_sends_nothing_and_tells_chain_state_from_bad_input(hub, sandbox):
    sandbox.set_balance("base-sepolia", "USDC", 1)
    sandbox.add_token("base-sepolia", OTHER, returns=False)
    outcomes = [
        hub.transfer(invoice("poor")),
        hub.transfer(invoice("false", token=OTHER)),
        hub.transfer(invoice("cap", chain="base-mainnet", amount=101)),
        hub.transfer(invoice("chain", chain=Chain(id=100, name="gnosis"), token="native")),
    ]
    assert [(type(each), each.reason, each.next_step) for each in outcomes] == [
        (Failed, "insufficient_balance", "later"),
        (Failed, "would_revert", "later"),
        (Failed, "transfer_cap", "fix"),
        (Failed, "unsupported_chain", "fix"),
    ]
    assert not sends(sandbox)
    assert hub.status(task_id="poor").reason == "insufficient_balance"


def test_only_a_real_pass_opens_the_gate(hub, sandbox):
    faults = [Fault.HTML_PAGE, Fault.REPLY_LOST, Fault.SIMULATOR_DOWN, Fault.RATE_LIMITED]
    for fault in faults:
        sandbox.inject(fault, on="simulate")
    hub.transfer(invoice()).raise_for_outcome()
    assert [kind for kind in kinds(sandbox) if kind != "other"] == [
        *["simulate"] * 5,
        "send",
        "status",
    ]


def test_a_preview_sends_nothing_and_does_not_simulate_open_or_paid_work(hub, sandbox, abandon):
    preview = hub.simulate(invoice())
    assert (preview.passed, preview.wallet, kinds(sandbox)) == (True, sandbox.wallet, ["simulate"])
    assert hub.list() == []
    abandon()
    assert hub.simulate(invoice()).reason == "unresolved"
    hub.transfer(invoice())
    assert hub.simulate(invoice()).reason == "already_paid"
    assert kinds(sandbox).count("simulate") == 2
    with pytest.raises(TaskConflict):
        hub.simulate(invoice(amount=2))


@pytest.mark.sockets
def test_every_send_is_committed_with_its_body_before_it_leaves(connect, sandbox, tmp_path):
    seen = []

    def look(step):
        if step.kind in ("sending", "resending"):
            with closing(sqlite3.connect(tmp_path / "journal.db")) as other:
                task = json.loads(
                    other.execute("SELECT document FROM keeperhub_tasks").fetchone()[0]
                )
            seen.append((len(task["sends"]), len(sends(sandbox)), task["body"].encode()))

    sandbox.inject(Fault.REPLY_LOST)
    connect(on_step=look).transfer(invoice())
    body = sends(sandbox)[0].body
    assert seen == [(1, 0, body), (2, 1, body)]


@pytest.mark.parametrize(
    "change", [{"amount": 2}, {"recipient": OTHER}, {"chain": 8453}, {"token": "native"}]
)
def test_other_details_under_a_task_id_conflict(hub, sandbox, abandon, change):
    abandon()
    for state in ("unresolved", "paid"):
        with pytest.raises(TaskConflict, match=f"1.5 USDC .* {state}") as raised:
            hub.transfer(invoice(**change))
        assert (raised.value.earlier, raised.value.state) == (invoice(), state)
        hub.transfer(invoice())
    assert len(sandbox.payments) == 1


def test_a_task_that_failed_for_certain_takes_new_details(hub, sandbox):
    sandbox.inject(Fault.REVERT)
    assert hub.transfer(invoice()).reason == "reverted"
    hub.transfer(invoice(amount=2)).raise_for_outcome()
    assert [payment.amount for payment in sandbox.payments] == [2]
    assert len(hub.show("invoice-42").execution_ids) == 2


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (Fault.REVERT, "reverted"),
        (Fault.NOT_BROADCAST, "not_broadcast"),
        (Fault.UNAUTHORIZED, "unauthorized"),
        (Fault.BLOCKED, "forbidden"),
        (Fault.PLAN_LIMIT, "plan_limit"),
        (Fault.DAILY_CAP, "daily_cap"),
        (Fault.NO_WALLET, "no_wallet"),
    ],
)
def test_a_call_ends_at_a_definite_failure_and_the_next_starts_afresh(hub, sandbox, fault, reason):
    sandbox.inject(fault)
    failed = hub.transfer(invoice())
    assert (type(failed), failed.reason, failed.vouched_by) == (Failed, reason, "keeperhub")
    assert (len(sends(sandbox)), sandbox.payments) == (1, [])

    before = len(sandbox.requests)
    hub.transfer(invoice()).raise_for_outcome()
    assert kinds(sandbox, before) == ["simulate", "send", "status"]
    assert len({send.headers["idempotency-key"] for send in sends(sandbox)}) == 1


@pytest.mark.parametrize("options", [{"legacy": True}])
def test_a_key_that_the_server_still_holds_is_named_with_its_end(hub, sandbox):
    sandbox.inject(Fault.REVERT)
    first = hub.transfer(invoice())
    held = hub.transfer(invoice())
    assert (held.reason, held.execution_id) == ("key_held", first.execution_id)
    assert held.retry_at.timestamp() == pytest.approx(sandbox.now + 86400, abs=60)
    assert f"{held.retry_at:%Y-%m-%d %H:%M}" in held.message
    sandbox.advance(86401)
    assert isinstance(hub.transfer(invoice()), Succeeded)


def test_an_unsettled_execution_is_only_read(connect, hub, sandbox):
    sandbox.inject(Fault.DROPPED)
    assert (
        connect(on_step=at("waiting", lambda: sandbox.advance(90000))).transfer(invoice()).reason
        == "unproven"
    )
    before = len(sandbox.requests)
    assert hub.transfer(invoice()).next_step == "resolve"
    assert kinds(sandbox, before) == ["status"]


@pytest.mark.parametrize("options", [{"send_time": 0.15}])
@pytest.mark.parametrize("width", [1, 2])
@pytest.mark.sockets
@pytest.mark.slow
def test_one_send_is_in_flight_per_chain(connect, sandbox, width):
    peaks = []
    hub = connect(policy=Policy(sends_per_chain=width))
    with ThreadPoolExecutor(3) as pool:
        calls = [pool.submit(hub.transfer, invoice(f"task-{n}")) for n in range(3)]
        while not all(call.done() for call in calls):
            peaks.append(len(sandbox.in_flight))
            time.sleep(0.002)
    assert max(peaks) == width
    assert len(sandbox.payments) == 3


@pytest.mark.sockets
def test_concurrent_calls_for_one_task_pay_once(connect, sandbox):
    hubs = [connect() for _ in range(3)] * 2
    with ThreadPoolExecutor(6) as pool:
        outcomes = list(pool.map(lambda hub: hub.transfer(invoice()), hubs))
    assert {outcome.execution_id for outcome in outcomes} == {sandbox.payments[0].execution_id}
    assert sorted(outcome.paid_earlier for outcome in outcomes) == [False] + [True] * 5
    assert len(sandbox.payments) == 1


def test_a_simulation_that_fails_because_another_caller_paid_is_no_failure(connect, sandbox):
    sandbox.set_balance("base-sepolia", "USDC", "1.5")
    other = connect("sync")
    late = connect(on_step=at("simulating", lambda: other.transfer(invoice())))
    assert late.transfer(invoice()).paid_earlier
    assert len(sends(sandbox)) == 1


def test_two_callers_with_different_details_cannot_both_send(connect, sandbox):
    other = connect("sync")
    late = connect(on_step=at("simulated", lambda: other.transfer(invoice(amount=2))))
    with pytest.raises(TaskConflict):
        late.transfer(invoice())
    assert [payment.amount for payment in sandbox.payments] == [2]
