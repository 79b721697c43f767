import threading
import time
from pathlib import Path

import pytest

from keeperhub_async import JournalClient, KeeperHub
from keeperhub_async.testing import Fault
from keeperhub_cli._terminal import Terminal
from keeperhub_core import Limits
from tests.keeperhub_cli.running import PAY, leave_unanswered
from tests.support import OTHER, PAYEE, invoice, sends

pytestmark = pytest.mark.slow

LIMITS = 'daily_budget = { USDC = "5" }\nask_above = { USDC = "1" }\n'
LIMITED = f"{PAY} --limits limits.toml"


@pytest.fixture(autouse=True)
def limits_file(sandbox):
    Path("limits.toml").write_text(LIMITS)


def hold(*transfers):
    with KeeperHub(limits=Limits.from_file("limits.toml")) as hub:
        return [hub.request_approval(each) for each in transfers]


def states():
    with JournalClient() as journal:
        return {each.task_id: each.state for each in journal.approvals(None)}


def test_a_held_payment_is_reviewed_without_a_key_and_then_paid(cli, sandbox, monkeypatch):
    held = cli(LIMITED, "--json")
    assert (held.code, held.json["reason"], sends(sandbox)) == (1, "awaiting_approval", [])
    with monkeypatch.context() as without_key:
        without_key.delenv("KEEPERHUB_API_KEY")
        listed = cli("approvals").out
        for fact in ("1.5 USDC on base-sepolia", PAYEE, "No, never", "over 1 USDC", "5 left of 5"):
            assert fact in listed
        (review,) = held.json["next_commands"]
        approved = cli(review, "--by", "finance", "--note", "PO 118", typed="y\n")
    assert f"Approve 1.5 USDC to {PAYEE}? [y/N]" in approved.err
    assert (approved.code, sends(sandbox)) == (0, [])
    assert (cli(LIMITED).code, len(sandbox.payments)) == (0, 1)
    assert "Approved by finance: PO 118" in cli("show inv-1").out
    assert cli("export --json").json["rows"][0]["approved_by"] == "finance"
    assert cli("budget --limits limits.toml --json").json["budgets"][0]["left"] == "3.5"


@pytest.mark.parametrize("typed", [None, "", "\n", "no\n", "y"])
def test_nothing_is_approved_without_a_yes(cli, typed):
    hold(invoice("inv-1"))
    result = cli("approve inv-1 --json", typed=typed)
    assert (result.code, result.json["error"]["kind"]) == (2, "not_confirmed")
    assert states() == {"inv-1": "waiting"}


def test_a_script_needs_the_fingerprint_of_the_current_request(cli):
    (old,) = hold(invoice("inv-1"))
    (new,) = hold(invoice("inv-1", recipient=OTHER))
    for wrong in (old.fingerprint, "", new.fingerprint[:8]):
        result = cli("approve inv-1 --json --fingerprint", wrong, typed="y\n")
        assert (result.code, result.json["error"]["kind"]) == (2, "approval_refused")
    assert states() == {"inv-1": "waiting"}
    assert cli("approve inv-1 --fingerprint", new.fingerprint).code == 0
    assert states() == {"inv-1": "approved"}


def test_a_yes_covers_only_what_was_shown(cli, monkeypatch):
    hold(invoice("b:1"), invoice("b:2"))

    def change_and_agree(*_):
        hold(invoice("b:1", recipient=OTHER), invoice("b:3"))
        return "y"

    monkeypatch.setattr(Terminal, "ask", change_and_agree)
    result = cli("approve --batch b --json", typed="")
    assert (result.code, [each["task_id"] for each in result.json["refused"]]) == (2, ["b:1"])
    assert states() == {"b:1": "waiting", "b:2": "approved", "b:3": "waiting"}


def test_a_joint_fingerprint_covers_exactly_its_requests(cli):
    hold(invoice("b:1"), invoice("b:2"), invoice("b2:1"))
    of_two = cli("approvals --batch b --json").json["fingerprint"]
    hold(invoice("b:3"))
    assert cli("approve --batch b --fingerprint", of_two).code == 2
    assert set(states().values()) == {"waiting"}
    cli("reject b:3")
    assert cli("approve --batch b --fingerprint", of_two).code == 0
    assert states() == {"b:1": "approved", "b:2": "approved", "b:3": "rejected", "b2:1": "waiting"}
    assert cli("withdraw --batch b").code == 0
    assert states() == {"b:1": "waiting", "b:2": "waiting", "b:3": "rejected", "b2:1": "waiting"}


def test_a_rejection_holds_without_limits_and_its_repeat_is_pointed_out(cli, sandbox):
    hold(invoice("inv-1"), invoice("inv-2"))
    assert cli("reject inv-1 --by finance --note", "Not our supplier").code == 0
    assert (cli(PAY, "--json").json["reason"], sends(sandbox)) == ("not_approved", [])
    assert "Rejected by finance: Not our supplier" in cli("show inv-1").out
    assert "Task 'inv-1' is the same payment, and was rejected." in cli("approve inv-2").out
    assert [line.split()[0] for line in cli("list").out.splitlines()[1:]] == ["rejected", "held"]


def test_only_a_person_who_saw_a_rejection_can_approve_over_it(cli, monkeypatch):
    (request,) = hold(invoice("inv-1"))

    def reject_and_agree(*_):
        with JournalClient() as journal:
            journal.reject("inv-1", by="audit")
        return "y"

    with monkeypatch.context() as racing:
        racing.setattr(Terminal, "ask", reject_and_agree)
        assert cli("approve inv-1", typed="").code == 2
    assert cli("approve inv-1 --fingerprint", request.fingerprint).code == 2
    assert states() == {"inv-1": "rejected"}
    assert "and so lift a rejection?" in cli("approve inv-1", typed="y\n").err
    assert states() == {"inv-1": "approved"}


@pytest.mark.parametrize("command", ["approve", "reject", "withdraw"])
def test_a_decision_that_comes_after_the_send_is_refused(cli, command):
    cli(PAY)
    result = cli(f"{command} inv-1 --json", typed="y\n")
    assert (result.code, result.json["error"]["kind"]) == (2, "approval_refused")
    assert "is paid" in result.json["error"]["message"]


def test_nobody_is_asked_about_an_expired_request(cli):
    Path("limits.toml").write_text(LIMITS + "approval_lifetime = 0.2")
    hold(invoice("inv-1"))
    time.sleep(0.25)
    result = cli("approve inv-1", typed="y\n")
    assert (result.code, "expired" in result.err, "[y/N]" in result.err) == (2, True, False)


def test_a_callers_text_stays_text(cli):
    hold(invoice("[red]$(reboot)[/red] 'x'"))
    (request,) = cli("approvals --json").json["requests"]
    review = cli("approvals", typed="").out.splitlines()[-2]
    assert cli(review.strip(), "--note", "\x1b[2J\u202eok", typed="y\n").code == 0
    for command in (["approvals --state all"], ["show", request["task_id"]]):
        shown = cli(*command, typed="").out
        assert request["task_id"] in shown
        assert "\\x1b[2J\\u202eok" in shown
        assert shown.replace("\n", "").isprintable()


@pytest.mark.parametrize("typed", [None, ""], ids=["piped", "terminal"])
@pytest.mark.parametrize("blank", [" ", "\u2800", "\u3164", " \ufe00"], ids=ascii)
def test_a_padded_task_id_cannot_pass_for_a_field(cli, blank, typed):
    hold(invoice(f"x --a '{blank * 60}Amount{blank * 7}0.01 USDC'"))
    shown = cli("approvals", typed=typed).out
    assert f"Amount{blank * 2}" not in shown.replace("  Amount       1.5 USDC", "")
    assert "0.01" in shown


def test_a_waiting_transfer_pays_once_it_is_approved(cli, sandbox):
    def approve():
        with JournalClient() as journal:
            while not (requests := journal.approvals()):
                time.sleep(0.01)
            journal.approve("inv-1", fingerprint=requests[0].fingerprint, by="finance")

    threading.Thread(target=approve, daemon=True).start()
    assert (cli(LIMITED, "--wait-for-approval").code, len(sandbox.payments)) == (0, 1)


def interrupt_the_wait(monkeypatch, first=lambda: None):
    """Ctrl-C comes as the command begins to wait for the decision."""

    def show_step(page, step):
        if step.kind == "approving":
            first()
            raise KeyboardInterrupt

    monkeypatch.setattr("keeperhub_cli._transfer.show_step", show_step)


def test_ctrl_c_while_waiting_for_approval_reports_the_hold(cli, sandbox, monkeypatch):
    interrupt_the_wait(monkeypatch)
    result = cli(LIMITED, "--wait-for-approval", "--json")
    assert (result.code, result.json["reason"], sends(sandbox)) == (1, "awaiting_approval", [])
    assert states() == {"inv-1": "waiting"}


def test_ctrl_c_while_waiting_is_unknown_if_another_client_has_sent(cli, sandbox, monkeypatch):
    def approve_and_send():
        sandbox.inject(Fault.NO_RECEIPTS)
        with KeeperHub() as hub:
            request = hub.approval("inv-1")
            hub.approve("inv-1", fingerprint=request.fingerprint, by="finance")
            hub.transfer(request.operation)

    interrupt_the_wait(monkeypatch, approve_and_send)
    result = cli(LIMITED, "--wait-for-approval", "--json")
    assert (result.code, result.json["reason"], len(sandbox.payments)) == (3, "interrupted", 1)


def test_a_pause_stops_new_sends_until_it_is_lifted(cli, sandbox):
    paused = cli("pause --allow-empty --by ops --note", "Incident 12", "--json")
    assert (paused.json["pause"]["by"], paused.json["empty_journal"]) == ("ops", True)
    assert (cli(PAY, "--json").json["reason"], sends(sandbox)) == ("paused", [])
    assert "paused by ops" in cli("doctor").out
    assert cli("unpause --json").json["lifted"]["note"] == "Incident 12"
    assert cli("unpause --json").json["lifted"] is None
    assert cli(PAY).code == 0


def test_the_command_that_continues_a_payment_keeps_its_limits(cli, sandbox):
    Path("limits.toml").write_text('daily_budget = { USDC = "5" }')
    (again,) = leave_unanswered(cli, sandbox, LIMITED).json["next_commands"]
    assert f"--limits {Path('limits.toml').absolute()}" in again
    assert (cli("resume --yes --limits limits.toml").code, len(sandbox.payments)) == (0, 1)


def test_a_call_needs_the_limits_to_allow_it(cli, sandbox):
    line = "call --task-id c --chain base-sepolia --contract USDC --limits limits.toml --json"
    result = cli(line, "--function", "transfer(address,uint256)", PAYEE, "5")
    assert (result.json["reason"], sends(sandbox)) == ("not_allowed", [])


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--limits typo.toml", "did you mean ask_above"),
        ("--limits missing.toml", "cannot be read"),
        ("--limits ''", "cannot be read"),
        ("--limits typo.toml --limits limits.toml", "give it once"),
    ],
)
def test_limits_that_cannot_be_used_stop_the_command(cli, sandbox, flags, cause):
    Path("typo.toml").write_text('ask_abov = { USDC = "1" }')
    result = cli(f"{PAY} {flags}")
    assert (result.code, cause in result.err, list(sandbox.requests)) == (2, True, [])


def test_a_payouts_held_rows_are_approved_together_and_then_paid(cli, sandbox):
    Path("pay.csv").write_text(f"reference,to,amount\na,{PAYEE},0.5\nb,{PAYEE},2\nc,{OTHER},2.25")
    line = "payout pay.csv --batch jan --chain base-sepolia --token USDC --limits limits.toml --yes"
    assert "1 would pass, 2 would be held for approval." in cli(line, "--dry-run").out
    first = cli(line, "--json")
    assert (first.code, len(sandbox.payments)) == (1, 1)
    reviewed = cli(first.json["review_command"], typed="y\n")
    assert ("4.25 USDC on base-sepolia" in reviewed.out, reviewed.code) == (True, 0)
    (again,) = first.json["next_commands"]
    assert "3 rows: 2 paid, 1 paid earlier." in cli(again).out
    assert len(sandbox.payments) == 3
