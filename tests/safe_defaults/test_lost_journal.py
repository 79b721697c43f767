"""A journal that is lost, old or the wrong one pays nothing again, and honest work is not held."""

import functools
import shutil
from pathlib import Path

import pytest

import keeperhub_cli
from keeperhub_async import KeeperHub
from keeperhub_async.testing import Fault, Sandbox
from keeperhub_core import KeeperHubError, Limits, ResolutionRefused
from tests.keeperhub_cli.running import run
from tests.support import OTHER, PAYEE, QUICK, invoice, kinds

DAY = 86_400
COIN = {"token": "native", "amount": "0.001"}
HELD = ("unknown", "outside_payment", "resolve")
cli = functools.partial(run, keeperhub_cli.main)


@pytest.fixture
def sandbox(monkeypatch, tmp_path):
    with Sandbox(poll_interval=0.01, rate_limit=None) as sandbox:
        monkeypatch.setenv("KEEPERHUB_API_KEY", sandbox.api_key)
        monkeypatch.setenv("KEEPERHUB_BASE_URL", sandbox.url)
        monkeypatch.chdir(tmp_path)
        yield sandbox


def pay(journal, transfer=None, **settings):
    with KeeperHub(journal=journal, policy=QUICK, **settings) as hub:
        return hub.transfer(transfer or invoice())


def node(sandbox):
    return {"rpc_urls": {"base-sepolia": sandbox.rpc_url("base-sepolia")}}


def why(outcome):
    return outcome.outcome, getattr(outcome, "reason", None), getattr(outcome, "next_step", None)


@pytest.mark.parametrize("details", [{}, COIN], ids=["token", "coin"])
def test_a_new_journal_does_not_pay_again_a_day_later(sandbox, details):
    first = pay("old.db", invoice(**details))
    sandbox.advance(2 * DAY)
    again = pay("new.db", invoice(**details))
    assert (why(again), len(sandbox.payments)) == (HELD, 1)
    assert [each.execution_id for each in again.candidates] == [first.execution_id]
    with KeeperHub(journal="new.db") as hub:
        assert why(hub.status(task_id="invoice-42")) == HELD
        attached = hub.resolve("invoice-42", execution_id=first.execution_id, note="It is ours.")
        assert (attached.transaction_hash, hub.audit().agrees) == (first.transaction_hash, True)


def test_a_restored_backup_does_not_pay_again(sandbox):
    pay("journal.db", invoice("before", amount="1"))
    shutil.copy("journal.db", "backup.db")
    pay("journal.db")
    sandbox.advance(2 * DAY)
    assert (why(pay("backup.db")), len(sandbox.payments)) == (HELD, 2)
    assert pay("backup.db", invoice("after", amount="2")).outcome == "succeeded"


def test_a_task_that_emptied_the_wallet_is_not_reported_failed(sandbox):
    sandbox.set_balance("base-sepolia", "USDC", "1.5")
    first = pay("old.db")
    again = pay("new.db")
    assert (again.outcome, again.execution_id) == ("succeeded", first.execution_id)
    assert again.paid_earlier


def test_a_budget_holds_across_restarts(sandbox):
    limits = Limits(daily_budget={"USDC": 100})
    outcomes = [
        pay(":memory:", invoice(f"task-{amount}", amount=amount), limits=limits)
        for amount in (90, 91, 10)
    ]
    assert [why(each)[1] for each in outcomes] == [None, "over_budget", None]
    with KeeperHub(journal="new.db", limits=limits) as hub:
        runs = hub.audit().outside_runs
        assert hub.budgets()[0].used == 100
        hub.accept_runs(run.execution_id for run in runs)
        assert hub.budgets()[0].used == 0


@pytest.mark.parametrize("fault", [Fault.SERVER_ERROR, Fault.BLOCKED])
def test_nothing_is_sent_while_the_list_cannot_be_read(sandbox, fault):
    sandbox.inject(fault, on="runs", times=None)
    with KeeperHub(journal="new.db", policy=QUICK) as hub:
        assert why(hub.transfer(invoice(), deadline=0.5))[0] == "unknown"
        assert (set(kinds(sandbox)) - {"user"}, hub.list()) == (set(), [])
        sandbox.clear_faults()
        assert hub.transfer(invoice()).outcome == "succeeded"


@pytest.mark.parametrize("details", [{}, COIN], ids=["token", "coin"])
def test_a_weekly_payroll_on_a_kept_journal_is_paid(sandbox, details):
    for week in range(3):
        assert pay("journal.db", invoice(f"week-{week}", **details)).outcome == "succeeded"
        sandbox.advance(7 * DAY)
    assert (len(sandbox.payments), kinds(sandbox).count("status")) == (3, 3)


def test_a_second_program_with_other_token_payments_is_paid_and_reads_each_run_once(sandbox):
    for number in range(1, 4):
        assert pay("a.db", invoice(f"a-{number}", amount=number)).outcome == "succeeded"
        assert pay("b.db", invoice(f"b-{number}", amount=10 + number)).outcome == "succeeded"
    assert kinds(sandbox).count("status") == 6 + 5


def test_a_payment_after_the_self_test_is_not_held(sandbox):
    assert cli("selftest --chain base-sepolia --yes").code == 0
    assert [pay(None, invoice(**COIN)).outcome, cli("audit").code] == ["succeeded", 0]


def test_the_self_test_holds_no_payment_of_another_journal(sandbox):
    assert cli("selftest --chain base-sepolia --yes").code == 0
    outcomes = [pay("app.db", invoice("coin", **COIN)), pay("app.db")]
    assert [each.outcome for each in outcomes] == ["succeeded"] * 2


def test_a_node_tells_payments_of_the_coin_apart(sandbox):
    pay("other.db", invoice("theirs", recipient=OTHER, **COIN))
    assert why(pay("new.db", invoice(**COIN))) == HELD
    assert pay("new.db", invoice(**COIN), **node(sandbox)).outcome == "succeeded"


def test_after_the_statement_about_other_programs_only_an_exact_match_holds(sandbox):
    pay("other.db", invoice("token", amount="7"))
    pay("other.db", invoice("coin", **COIN))
    assert cli("audit --other-programs").code == 2
    assert why(pay(None)) == HELD
    assert cli("audit --other-programs --yes --json").json["has_other_programs"]
    assert pay(None).outcome == "succeeded"
    assert why(pay(None, invoice("seven", amount="7"))) == HELD


def test_accepting_a_run_releases_the_tasks_that_it_holds(sandbox):
    theirs = pay("other.db", invoice("theirs"))
    assert why(pay(None)) == HELD
    shown = cli("audit")
    assert (shown.code, theirs.transaction_hash in shown.out, PAYEE in shown.out) == (1, True, True)
    assert [cli("audit --accept").code, cli("audit --accept mistyped --yes").code] == [2, 2]
    assert cli("audit --accept --yes").code == 0
    assert (pay(None).outcome, len(sandbox.payments)) == ("succeeded", 2)


def test_a_run_that_is_ruled_out_for_one_task_still_holds_another(sandbox):
    january = pay("old.db", invoice("rent-january"))
    sandbox.advance(30 * DAY)
    assert why(pay("new.db", invoice("rent-february"))) == HELD
    with KeeperHub(journal="new.db") as hub:
        unpaid = functools.partial(hub.resolve, "rent-february", declare="unpaid", note="Too old.")
        with pytest.raises(ResolutionRefused, match=january.execution_id):
            unpaid()
        unpaid(ruled_out=[january.execution_id])
    assert pay("new.db", invoice("rent-february")).outcome == "succeeded"
    assert why(pay("new.db", invoice("rent-january"))) == HELD


def test_one_command_attaches_every_row_that_has_one_matching_run(sandbox):
    rows = [("a", 1), ("b", 2), ("twin-1", 3), ("twin-2", 3)]
    lines = [f"{reference},{PAYEE},{amount}" for reference, amount in rows]
    Path("pay.csv").write_text("\n".join(["reference,recipient,amount", *lines]))
    payout = "payout pay.csv --batch may --chain base-sepolia --token USDC --yes"
    assert cli(payout, "--journal", "old.db").code == 0
    sandbox.advance(2 * DAY)
    again = cli(payout)
    assert (again.code, "keeperhub audit" in again.out) == (3, True)
    result = cli("audit --attach --yes --json").json
    assert sorted(result["attached"]) == ["may:84532:ref:a", "may:84532:ref:b"]
    assert (len(result["outside_runs"]), len(result["unresolved"])) == (2, 2)
    assert len(sandbox.payments) == 4


def test_an_audit_covers_its_dates_and_can_look_further_back(sandbox):
    pay("old.db")
    sandbox.advance(100 * DAY)
    assert [cli("audit").code, cli("audit --since 2020-01-01").code] == [0, 1]
    assert cli("audit --since 2020-01-01 --until 2020-02-01").code == 0


def test_an_audit_finds_a_paid_task_that_the_node_does_not_show(sandbox):
    sandbox.advance(600)
    paid = pay("journal.db")
    with KeeperHub(journal="journal.db", **node(sandbox)) as hub:
        assert (hub.audit().agrees, hub.audit().confirmed) == (True, 1)
        sandbox.set_node_lag(300)
        (missing,) = hub.audit().unconfirmed
    assert (missing.transaction_hash, missing.node_answered) == (paid.transaction_hash, True)


def test_the_node_checks_the_hash_of_a_declared_payment(sandbox):
    ours = pay("journal.db", invoice("equal-task"))
    wrong = pay("old.db", invoice("other", amount="2"))
    with KeeperHub(journal="old.db") as hub:
        hub.accept_runs([ours.execution_id])
        right = hub.transfer(invoice())
    sandbox.advance(2 * DAY)
    assert why(pay("journal.db")) == HELD
    with KeeperHub(journal="journal.db", **node(sandbox)) as hub:
        declare = functools.partial(hub.resolve, "invoice-42", declare="paid", note="Seen.")
        for hash, words in [
            ("0x" + "12" * 32, "does not confirm"),
            (wrong.transaction_hash, "another amount"),
            (ours.transaction_hash, "belongs to task 'equal-task'"),
        ]:
            with pytest.raises(ResolutionRefused, match=words):
                declare(transaction_hash=hash)
        declare()
        declare(transaction_hash=right.transaction_hash)
        assert hub.show("invoice-42").transaction_hash == right.transaction_hash
        assert [run.execution_id for run in hub.audit().outside_runs] == [wrong.execution_id]


def test_a_task_that_may_be_paid_cannot_be_cancelled(sandbox):
    pay("old.db")
    sandbox.advance(2 * DAY)
    with KeeperHub(journal="new.db", policy=QUICK) as hub:
        hub.submit(invoice())
        assert why(hub.transfer(invoice())) == HELD
        with pytest.raises(KeeperHubError, match="outside this journal"):
            hub.cancel("invoice-42")


def test_doctor_points_to_the_audit(sandbox):
    pay("old.db")
    doctor = cli("doctor")
    assert "the journal is empty" in doctor.out
    assert "keeperhub audit" in doctor.out
