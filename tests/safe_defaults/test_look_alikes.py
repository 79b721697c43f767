"""One debt under two task ids is paid once, and equal payments that are meant are paid unasked."""

import contextlib
import functools
import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import keeperhub_cli
from keeperhub_agentkit import ToolContext, build_tools, keeperhub_tools
from keeperhub_async import KeeperHub
from keeperhub_async.payouts import Payout
from keeperhub_async.testing import Fault, Sandbox
from keeperhub_core import Limits
from keeperhub_core.payouts import PayoutRefused
from tests.keeperhub_cli.running import run
from tests.support import OTHER, PAYEE, QUICK, invoice

THIRD = "0x" + "e6" * 20
ROWS = (f"1,{PAYEE},2", f"2,{OTHER},3")
PAID, HELD = ["succeeded"] * 2, ["duplicate"] * 2
MINUTE, DAY = 60, 86_400
cli = functools.partial(run, keeperhub_cli.main)


@pytest.fixture
def sandbox(monkeypatch, tmp_path):
    with Sandbox(poll_interval=0.01, retry_after=0, rate_limit=None) as sandbox:
        monkeypatch.setenv("KEEPERHUB_API_KEY", sandbox.api_key)
        monkeypatch.setenv("KEEPERHUB_BASE_URL", sandbox.url)
        monkeypatch.chdir(tmp_path)
        yield sandbox


@pytest.fixture
def hub(sandbox):
    with KeeperHub(policy=QUICK) as hub:
        yield hub


@pytest.fixture
def later(sandbox, monkeypatch):
    def later(seconds):
        before = time.time
        monkeypatch.setattr(time, "time", lambda: before() + seconds)
        sandbox.advance(seconds)

    return later


def word(outcome):
    return getattr(outcome, "reason", outcome.outcome)


def prepare(hub, batch, *rows, header="reference,recipient,amount", **options):
    data = "\n".join([header, *(rows or ROWS)]).encode()
    options = {"chain": "base-sepolia", "token": "USDC"} | options
    return Payout.prepare(hub, data, batch=batch, **options)


def pay_out(*args, **options):
    return [word(each.outcome) for each in prepare(*args, **options).run()]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("INV-42", "inv-42"),
        ("INV-42", "inv\u200b-4\u200b2"),
        ("INV-42", "\uff29\uff2e\uff36-\uff14\uff12"),
        ("caf\u00e9-42", "cafe\u0301-42"),
        ("INV-42", "invoice-042"),
        ("pay_invoice_42_retry", "INV-42"),
    ],
)
def test_a_respelt_id_is_held_until_a_person_approves_it(sandbox, hub, later, first, second):
    hub.transfer(invoice(first))
    later(400 * DAY)
    outcome = hub.transfer(invoice(second))
    assert (word(outcome), len(sandbox.payments)) == ("duplicate", 1)
    (request,) = hub.approvals()
    assert outcome.related_task_id == request.repeats_task_id == first
    hub.approve(second, fingerprint=request.fingerprint, by="finance")
    assert (word(hub.transfer(invoice(second))), len(sandbox.payments)) == ("succeeded", 2)


def test_a_fresh_id_after_unknown_is_held(sandbox, hub):
    sandbox.inject(Fault.REPLY_LOST)
    sandbox.inject(Fault.BLOCKED, times=None)
    assert hub.transfer(invoice("first-try")).outcome == "unknown"
    sandbox.clear_faults()
    with KeeperHub(policy=QUICK) as restarted:
        assert word(restarted.transfer(invoice("something-else"))) == "duplicate"
    assert len(sandbox.payments) == 1


def test_numbered_refunds_are_paid_even_at_the_same_moment(sandbox):
    def pay(number):
        with KeeperHub(policy=QUICK) as hub:
            return word(hub.transfer(invoice(f"refund-{number}")))

    assert pay(6) == "succeeded"
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(pay, (7, 8))) == PAID


def test_a_respelt_batch_is_held_and_its_plan_says_why(sandbox, hub, later):
    pay_out(hub, "payroll-2027-01")
    later(10 * DAY)
    payout = prepare(hub, "payroll-2027-1")
    assert [word(each.outcome) for each in payout.run()] == HELD
    assert [each.repeats_task_id for each in payout.plan.rows] == [
        f"payroll-2027-01:84532:ref:{number}" for number in (1, 2)
    ]
    assert "names look alike" in payout.plan.to_dict()["rows"][0]["look_alike"]
    assert pay_out(hub, "payroll-2027-1", allow_repeat=True) == PAID


def test_a_second_mainnet_is_held_but_the_first_after_a_rehearsal_is_not(hub):
    assert pay_out(hub, "grants") == PAID
    prepare(hub, "grants", chain="base-mainnet").plan.refuse_warnings()
    assert pay_out(hub, "grants", chain="base-mainnet") == PAID
    assert pay_out(hub, "grants", chain="arbitrum-mainnet") == HELD


@pytest.mark.parametrize(
    ("first", "second", "days"),
    [
        ("payroll-2027-w01", "payroll-2027-w02", 7),
        ("payroll-jan-2027", "payroll-feb-2027", 31),
        ("daily-2027-01-31", "daily-2027-02-01", 1),
    ],
)
def test_a_recurring_payroll_is_paid_unasked(hub, later, first, second, days):
    pay_out(hub, first)
    later(days * DAY)
    assert pay_out(hub, second) == PAID


def test_a_renamed_batch_is_held_unless_the_repeat_is_allowed(hub):
    pay_out(hub, "payroll")
    assert pay_out(hub, "wages") == HELD
    assert pay_out(hub, "bonus", allow=["repeats_batch"]) == PAID


def test_equal_rows_of_one_file_never_hold_each_other(hub):
    rows = (f"tip,{PAYEE},2", f"tip-again,{PAYEE},2")
    assert pay_out(hub, "tips", rows[0]) == ["succeeded"]
    assert pay_out(hub, "tips", *rows) == PAID


def test_a_row_is_not_paid_again_as_a_transfer(sandbox, hub):
    pay_out(hub, "january", f"inv-101,{PAYEE},2")
    line = f"transfer --task-id inv-101 --chain base-sepolia --to {PAYEE} --amount 2 --token USDC"
    held = cli(line)
    assert (held.code, len(sandbox.payments)) == (1, 1)
    assert "--allow-repeat" in held.out
    assert (cli(line, "--allow-repeat").code, len(sandbox.payments)) == (0, 2)


@pytest.mark.parametrize(
    ("header", "old", "new"),
    [
        ("reference", "inv-7", "inv-8"),
        ("Invoice no", "7", "8"),
        ("Invoice #", "A-7", "A-8"),
        ("id,Invoice", "1,A-7", "2,A-8"),
        pytest.param("reference,Invoice", f"1,{'7' * 5000}", "2,8", id="a very long number"),
    ],
)
def test_an_invoice_left_in_next_months_file_is_held(hub, later, header, old, new):
    header += ",recipient,amount"
    pay_out(hub, "bills-2027-01", f"{old},{PAYEE},2", header=header)
    later(31 * DAY)
    rows = f"{old},{PAYEE},2", f"{new},{PAYEE},2"
    assert pay_out(hub, "bills-2027-02", *rows, header=header) == ["duplicate", "succeeded"]


def test_two_rival_runs_of_a_renumbered_file_pay_each_payee_once(sandbox):
    payees = [f"0x{f'a{digit}' * 20}" for digit in range(8)]
    with KeeperHub(policy=QUICK) as one, KeeperHub(policy=QUICK) as other:
        payouts = [
            prepare(hub, "grants", *(f"{n},{to},1" for n, to in enumerate(payees, first)))
            for hub, first in ((one, 1), (other, 101))
        ]

        def run_unless_refused(payout):
            with contextlib.suppress(PayoutRefused):  # The other has paid a row before this begins.
                payout.run()

        with ThreadPoolExecutor() as pool:
            list(pool.map(run_unless_refused, payouts))
    assert sorted(payment.recipient for payment in sandbox.payments) == payees


@pytest.mark.parametrize("edited", [f"9,Ada,{PAYEE},2.5", f"9,ada,{THIRD},2"])
def test_an_edited_row_is_refused_unless_the_file_is_a_further_part(hub, edited):
    header = "reference,name,recipient,amount"
    pay_out(hub, "fees", f"1,Ada,{PAYEE},2", header=header)
    with pytest.raises(PayoutRefused, match="--allow missing"):
        prepare(hub, "fees", edited, header=header)
    assert pay_out(hub, "fees", edited, header=header, allow=["missing"]) == ["succeeded"]


def test_a_batch_split_over_two_files_is_paid_unasked(hub):
    header = "reference,name,recipient,amount"
    pay_out(hub, "fees", f"1,Ada,{PAYEE},2", header=header)
    assert pay_out(hub, "fees", f"2,Bob,{OTHER},2", header=header) == ["succeeded"]


def test_a_further_part_that_repeats_a_payment_is_held(sandbox, hub):
    pay_out(hub, "fees")
    Path("part.csv").write_text(f"reference,recipient,amount\n3,{PAYEE},2\n4,{THIRD},2\n")
    ended = cli("payout part.csv --batch fees --chain 84532 --token USDC --yes --allow missing")
    assert (ended.code, len(sandbox.payments)) == (1, 3)
    said = " ".join(ended.out.split())
    assert "To hold for a person" in said
    assert "in this batch, but not in this file" in said


@pytest.fixture
def ask(hub):
    tools = build_tools(ToolContext(chain="base-sepolia"), [keeperhub_tools(client=hub)])
    order = {"recipient_address": PAYEE, "amount": "20", "token": "USDC"}
    return lambda **more: json.loads(tools["keeperhub_transfer"].call(order | more))


def test_a_model_that_renames_an_invoice_later_cannot_pay_it_again(sandbox, ask, later):
    ask(task_id="acme-march")
    later(13 * MINUTE)
    assert ask(task_id="bill-from-acme")["outcome"] == "refused"
    assert ask(task_id="third-name", allow_repeat=True)["outcome"] == "refused"
    assert len(sandbox.payments) == 1


def test_a_models_second_real_invoice_is_not_reported_as_paid(sandbox, hub, ask):
    ask(task_id="inv-1")
    answer = ask(task_id="inv-2")
    assert "has NOT been made" in answer["conclusion"]
    assert "a person will decide" in answer["conclusion"]
    hub.approve("inv-2", fingerprint=hub.approval("inv-2").fingerprint, by="finance")
    assert (ask(task_id="inv-2")["outcome"], len(sandbox.payments)) == ("succeeded", 2)


def test_a_request_shows_its_look_alike_and_recipient_as_they_stand(hub):
    hub.transfer(invoice("INV-42"), limits=Limits(ask_above={"USDC": 1}))
    request = hub.approval("INV-42")
    assert (request.repeats_task_id, request.paid_before) == (None, False)
    hub.transfer(invoice("inv-42"), allow_repeat=True)
    (request,) = hub.approvals()
    assert (request.repeats_task_id, request.paid_before) == ("inv-42", True)
    assert "'inv-42' is the same payment, and is paid" in " ".join(cli("approvals").out.split())
