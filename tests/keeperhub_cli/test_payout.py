import csv
import os
from pathlib import Path

import pytest

from keeperhub_async.testing import Fault
from keeperhub_core import JournalError
from keeperhub_core._shared import spreadsheet_cell
from keeperhub_core.payouts._shared import MAX_BYTES
from tests.keeperhub_async.selftest import broken_servers as broken
from tests.keeperhub_cli.running import leave_unanswered
from tests.support import sends

pytestmark = pytest.mark.slow

A, B, C = ("0x" + digits * 20 for digits in ("a1", "b2", "c3"))
PLAN = "payout pay.csv --batch jan --chain base-sepolia --token USDC"
PAYOUT = f"{PLAN} --yes"
ROWS = (f"inv-1,{A},12.5", f"inv-2,{B},3", f"inv-3,{C},40")


def write(*rows, header="reference,recipient,amount"):
    Path("pay.csv").write_text("\n".join([header, *rows]))


def results():
    with open("out.csv", newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def warnings(result):
    return {warning["kind"]: warning for warning in result.json["plan"]["warnings"]}


def outcomes(result):
    return [each["outcome"] for each in result.json["outcomes"]]


def test_a_sorted_and_longer_file_pays_only_its_new_rows(cli, sandbox):
    write(*ROWS[:2])
    first = cli(PLAN, typed="yes\n")
    assert first.code == 0
    assert "15.5 USDC. The balance is 1000." in first.out
    assert "Pay 2 rows? [y/N]" in first.err
    write(*reversed(ROWS))
    second = cli(PAYOUT, "--out", "out.csv")
    assert "3 rows: 1 paid, 2 paid earlier." in second.out
    assert "1/1 succeeded jan:84532:ref:inv-3" in second.err
    paid = {payment.recipient: payment for payment in sandbox.payments}
    assert (len(sandbox.payments), len(results())) == (3, 3)
    for row in results():
        assert row["execution_id"] == paid[row["recipient"]].execution_id
        assert row["explorer_link"].endswith(paid[row["recipient"]].hash)

    requests = len(sandbox.requests)
    assert cli(PLAN).code == 0  # With nothing to pay, there is nothing to confirm.
    assert len(sandbox.requests) == requests


@pytest.mark.parametrize("typed", [None, "", "\n", "no\n", "y"])
def test_an_unconfirmed_plan_leaves_no_trace(cli, sandbox, typed):
    write(*ROWS)
    earlier = '"line","reference","task_id","chain","recipient","amount"'
    Path("out.csv").write_text(earlier)
    result = cli(PLAN, "--out", "out.csv", "--json", typed=typed)
    assert (result.code, result.json["error"]["kind"], sends(sandbox)) == (2, "not_confirmed", [])
    assert result.json["plan"]["totals"][0]["new"] == "55.5"
    assert A in result.err
    assert ("add --yes" in result.err) == (typed is None)
    assert Path("out.csv").read_text() == earlier
    write(f"{A},1", header="recipient,amount")
    assert cli(PAYOUT).code == 0


def test_every_problem_is_reported_before_any_request(cli, sandbox):
    write(ROWS[0], "inv-2,\x1b[2J[bold]x,1", f"inv-3,{C},-1")
    result = cli(PAYOUT, "--json")
    assert (result.code, sandbox.requests) == (2, [])
    assert [problem["line"] for problem in result.json["error"]["problems"]] == [3, 4]
    assert "\\x1b[2J[bold]x" in result.err


def test_a_huge_file_is_not_read_whole(cli):
    write(*ROWS)
    os.truncate("pay.csv", 4096 * MAX_BYTES)
    result = cli(PAYOUT)
    assert (result.code, "16 MiB" in result.err) == (2, True)


@pytest.mark.parametrize("order", [1, -1])
def test_a_batch_keeps_its_scheme(cli, sandbox, order):
    files = [("reference,recipient,amount", ROWS[0]), ("recipient,amount", f"{A},12.5")][::order]
    for header, row in files:
        write(row, header=header)
        result = cli(PAYOUT, "--json")
    assert (result.code, result.json["error"]["kind"]) == (2, "scheme_changed")
    assert len(sandbox.payments) == 1


def test_an_edited_amount_is_flagged_and_the_rest_are_paid(cli, sandbox):
    write(ROWS[0])
    cli(PAYOUT)
    write(f"inv-1,{A},13", ROWS[1])
    result = cli(PAYOUT, "--json")
    assert (result.code, outcomes(result)) == (3, ["unknown", "succeeded"])
    assert "paid as 12.5 USDC" in warnings(result)["edited"]["details"][0]
    assert [payment.recipient for payment in sandbox.payments] == [A, B]
    assert cli(result.json["outcomes"][0]["next_commands"][0]).code == 0


def test_a_failed_row_may_be_corrected(cli, sandbox):
    write(f"inv-1,{A},125", ROWS[1])
    first = cli(PAYOUT, "--json")
    assert (first.code, outcomes(first)) == (1, ["failed", "succeeded"])
    assert warnings(first)["transfer_cap"]["details"] == ["Line 2 pays 125 USDC."]
    write(*ROWS[:2])
    assert (cli(PAYOUT).code, len(sandbox.payments)) == (0, 2)


def test_a_sent_row_under_a_new_reference_is_refused_even_with_yes(cli, sandbox):
    write(f"inv-7,{A},12.5")
    cli(PAYOUT)
    write(f"8,{C},3", f"7,{A},12.50")
    refused = cli(PAYOUT, "--json")
    assert (refused.code, refused.json["error"]["kind"]) == (2, "reference_changed")
    assert (refused.json["lines"], len(sandbox.payments)) == ([3], 1)
    write(f"inv-7,{A},12.5", f"7,{A},12.5")
    assert (cli(PAYOUT).code, len(sandbox.payments)) == (0, 2)


@pytest.mark.parametrize(
    ("before", "after", "lines"),
    [
        ([f"{A},10", f"{B},20"], [f"{A},10", f"{C},40", f"{B},20"], [4]),
        ([f"{A},500", f"{B},20", f"{C},30"], [f"{B},20", f"{C},30"], [2]),
    ],
    ids=["a row inserted", "a failed row deleted"],
)
def test_numbers_filled_down_again_are_refused(cli, sandbox, before, after, lines):
    for rows in (before, after):
        write(*(f"{number},{row}" for number, row in enumerate(rows, 1)))
        result = cli(PAYOUT, "--json")
    assert (result.code, result.json["error"]["kind"]) == (2, "reference_changed")
    assert (result.json["lines"], len(sandbox.payments)) == (lines, 2)


def test_a_row_that_moved_and_changed_its_amount_is_refused(cli):
    write(f"1,{A},10")
    cli(PAYOUT)
    write(f"1,{B},20", f"2,{A},11")
    assert cli(PLAN, "--json").json["error"]["kind"] == "reference_changed"
    assert warnings(cli(PLAN, "--json", "--allow", "missing"))["missing"]["details"] == [
        "jan:84532:ref:1 is paid: 10 USDC. Line 3 would pay the same recipient again."
    ]
    write(f"1,{A},11", f"2,{B},20")
    assert list(warnings(cli(PLAN, "--json"))) == ["edited"]


def test_the_plan_warns_of_what_could_pay_twice(cli):
    write(*ROWS[:2])
    cli(PAYOUT)
    write(f"inv-01,{A},12.6", f"inv-9,{C},3")
    assert warnings(cli(PLAN, "--json", "--allow", "missing"))["missing"]["details"] == [
        "jan:84532:ref:inv-1 is paid: 12.5 USDC. Line 2 would pay the same recipient again.",
        "jan:84532:ref:inv-2 is paid: 3 USDC. Line 3 would pay the same amount to someone else.",
    ]
    assert "despite 1 warning?" in cli(PLAN, "--allow", "missing", typed="n\n").err
    elsewhere = warnings(cli(PLAN.replace("base-sepolia", "ethereum-sepolia"), "--json"))
    assert "2 payments on base-sepolia" in elsewhere["other_chain"]["message"]
    assert warnings(cli(PLAN.replace("jan", "ja"), "--json")) == {}


def test_the_plan_warns_of_the_balance_and_needs_no_answer_about_it(cli, sandbox, monkeypatch):
    write(*ROWS)
    sandbox.set_balance("base-sepolia", "USDC", "55.499999")
    assert list(warnings(cli(PLAN, "--json"))) == ["insufficient_balance"]
    sandbox.set_balance("base-sepolia", "USDC", "55.5")
    assert warnings(cli(PLAN, "--json")) == {}
    broken.install(monkeypatch, broken.editing("/balances", dict.clear))
    result = cli(PAYOUT, "--json")
    assert (result.code, list(warnings(result))) == (0, ["unchecked"])


def test_the_daily_cap_stops_the_run_and_the_next_day_finishes_it(cli, sandbox):
    write(*(f"inv-{number},{A},0.004" for number in range(10)))
    result = cli(PAYOUT.replace("USDC", "native"), "--out", "out.csv", "--json")
    assert (result.code, list(warnings(result))) == (1, ["daily_cap"])
    assert "daily spending cap" in result.json["stopped"]
    assert [row["outcome"] for row in results()] == outcomes(result)
    assert (outcomes(result).count("succeeded"), outcomes(result)[-1]) == (5, "not_sent")
    sandbox.advance(86_400)
    assert cli(*result.json["next_commands"]).code == 0
    assert len(sandbox.payments) == 10


def test_unresolved_rows_are_settled_before_new_ones(cli, sandbox):
    write(ROWS[2])
    leave_unanswered(cli, sandbox, PAYOUT, Fault.REQUEST_LOST)
    write(*ROWS)
    result = cli(PAYOUT, "--json")
    assert [row["state"] for row in result.json["plan"]["rows"]] == ["new", "new", "unresolved"]
    assert result.json["plan"]["totals"][0]["unresolved"] == "40"
    assert (result.code, len(sandbox.payments), sandbox.payments[0].recipient) == (0, 3, C)


def test_unknown_outranks_failed(cli, sandbox):
    write(f"inv-1,{A},101", ROWS[1])
    sandbox.inject(Fault.NO_RECEIPTS)
    result = cli(PAYOUT)
    assert result.code == 3
    assert "1 failed, 1 unknown" in result.out
    assert "keeperhub resolve jan:84532:ref:inv-2 --declare paid" in result.out


def test_another_wallet_does_not_take_over_a_batch(cli, sandbox, monkeypatch):
    write(ROWS[0])
    cli(PAYOUT, "--out", "out.csv")
    write(*ROWS)
    monkeypatch.setenv("KEEPERHUB_API_KEY", sandbox.add_key(wallet=B))
    assert (cli(PAYOUT, "--out", "out.csv").code, len(sandbox.payments)) == (2, 1)
    assert [row["outcome"] for row in results()] == ["succeeded"]


@pytest.mark.parametrize("error", [JournalError("The disk is full."), ZeroDivisionError()])
def test_a_run_that_breaks_accounts_for_every_row(cli, sandbox, monkeypatch, error):
    def break_after_one(payout, transfers):
        for transfer in transfers:
            payout._hub.transfer(transfer)
            raise error
        yield from ()

    write(*ROWS)
    monkeypatch.setattr("keeperhub_async.payouts.Payout._outcomes", break_after_one)
    assert cli(PAYOUT, "--out", "out.csv").code == 3
    assert [row["outcome"] for row in results()] == ["unknown", "not_sent", "not_sent"]


@pytest.mark.parametrize(
    "out",
    ["pay.csv", "link.csv", "default-journal.db", "default-journal.db-wal", "no/out.csv", "."],
)
def test_a_bad_results_path_is_refused_before_paying(cli, sandbox, out):
    write(*ROWS)
    os.link("pay.csv", "link.csv")
    result = cli(PAYOUT, "--out", out)
    assert (result.code, "--out" in result.err, sandbox.requests) == (2, True, [])


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_lost_results_are_not_passed_over(cli):
    write(ROWS[0])
    result = cli(PAYOUT, "--out", "/dev/full", "--json")
    assert (result.code, outcomes(result)) == (3, ["succeeded"])
    assert "could not be written" in result.json["stopped"]


def test_results_are_never_a_payout_file(cli, sandbox):
    write(ROWS[0])
    cli(PAYOUT, "--out", "out.csv")
    assert cli(PAYOUT.replace("pay.csv", "out.csv")).code == 2


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\uff1d1"])
def test_a_formula_stays_text(text):
    assert spreadsheet_cell(text) == f"'{text}"


def test_the_plan_shows_what_was_read_within_80_columns(cli, sandbox):
    write(
        f"Al,a-very-long-invoice-number-1042,{A},9,1.0000009", header="Name,ref,to,Total,Fee earned"
    )
    refused = cli(PAYOUT, typed="")
    assert (refused.code, '--column amount="Fee earned"' in refused.err) == (2, True)
    result = cli(PLAN, "--column", "amount=fee earned", "--round-down", typed="y\n")
    lines = result.out.splitlines()
    assert {"  amount:     Fee earned", "  ignored:    Name, Total"} <= set(lines)
    assert f"  line 2  {A}  1 USDC  ...ce-number-1042" in lines
    assert "cut 0.0000009 USDC" in result.out
    assert "about 6 seconds" in result.out
    assert max(map(len, lines)) < 80
    assert [payment.amount for payment in sandbox.payments] == [1]


def test_strict_refuses_a_repeated_batch_that_yes_alone_holds(cli, sandbox):
    write(f"fee,{A},12.5")
    assert cli(PAYOUT, "--strict").code == 0
    february = PAYOUT.replace("jan", "feb")
    refused = cli(february, "--strict", "--json")
    assert (refused.code, refused.json["kinds"], len(sandbox.payments)) == (2, ["repeats_batch"], 1)
    assert refused.json["error"]["message"].endswith("--allow repeats_batch")
    assert cli(february, "--strict", "--allow", "repeats_batch").code == 0
    assert (cli(PAYOUT.replace("jan", "mar")).code, len(sandbox.payments)) == (1, 2)


def test_a_dry_run_sends_nothing_and_gives_the_command_that_pays(cli, sandbox):
    flags = "--dry-run --out out.csv --column 'amount=My fee' --ignore-column Cliff --round-down"
    write(f"{A},101,1", f"{B},102,1", f"{C},3,1", header="to,My fee,Cliff")
    failing = cli(f"{PAYOUT} {flags}")
    assert (failing.code, "Lines 2, 3 would fail for the same reason" in failing.out) == (1, True)
    write(f"{A},1.0000001,1", header="to,My fee,Cliff")
    passing = cli(f"{PAYOUT} {flags}")
    assert (passing.code, sends(sandbox), os.path.exists("out.csv")) == (0, [], False)
    assert (cli(passing.out.splitlines()[-1].strip()).code, len(sandbox.payments)) == (0, 1)


@pytest.mark.parametrize("flag", ["--column amount", "--column sum=x", "--allow everything"])
def test_a_mistyped_flag_is_refused(cli, sandbox, flag):
    write(ROWS[0])
    assert (cli(f"{PAYOUT} {flag}").code, sandbox.requests) == (2, [])
