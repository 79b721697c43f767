"""A payout file that says that our reading is wrong pays nobody, and an ordinary one is paid."""

import json
import re
import shlex
from decimal import Decimal
from pathlib import Path

import pytest

from keeperhub_async import KeeperHub
from keeperhub_async.payouts import Payout
from keeperhub_core.payouts import InvalidPayouts
from tests.keeperhub_cli import conftest
from tests.needs import need
from tests.paths import SHARED
from tests.support import QUICK

cli, sandbox = conftest.cli, conftest.sandbox

A, B, LISTED = ("0x" + pair * 20 for pair in ("1a", "2b", "70"))
DEAD = "0x000000000000000000000000000000000000dEaD"
PAY = "payout pay.csv --batch jan --chain base-sepolia --token USDC --yes"
ROWS = f"{A},5\n{B},6"
DOUBTFUL = {
    "not approved": f"to,amount,Approved\n{A},5,yes\n{B},6,no",
    "pending KYC": f"to,amount,Status\n{A},5,\n{B},6,pending KYC",
    "a note says paid": f"to,amount,Notes\n{A},5,\n{B},6,paid",
    "a hash": f"to,amount,Tx\n{A},5,\n{B},6,0x{'9f' * 32}",
    "a stream": f"to,amount,Start,End\n{A},5,2027-01-01,2028-01-01\n{B},6,2027-01-01,2028-01-01",
    "gross beside net": f"to,Net to receive,Tax,Gross amount\n{A},5,2,7\n{B},6,2,8",
    "a title's chain": f"// Network: Polygon\n{ROWS}",
    "a title's token": f"# token: ARB\nto,amount\n{ROWS}",
    "a comment says paid": f"to,amount\n# already paid\n{ROWS}",
}


def paid(sandbox):
    return sorted((each.recipient.lower(), Decimal(each.amount)) for each in sandbox.payments)


def pay(cli, text, *flags):
    Path("pay.csv").write_text(text)
    return cli(PAY, *flags)


@pytest.mark.parametrize("text", DOUBTFUL.values(), ids=DOUBTFUL)
def test_a_doubt_is_refused_and_its_cure_works(cli, sandbox, text):
    refused = pay(cli, text, "--json")
    assert (refused.code, sandbox.payments) == (2, [])
    (problem,) = refused.json["error"]["problems"]
    flags = re.findall(
        r'--(?:ignore-column|allow|column) (?:\w+=)?(?:"[^"]+"|\w+)', problem["cure"]
    )
    chosen = [flag for flag in flags if "Gross" not in flag]
    assert pay(cli, text, "--strict", *shlex.split(" ".join(chosen))).code == 0
    assert paid(sandbox) == [(A, 5), (B, 6)]


@pytest.mark.parametrize("text", DOUBTFUL.values(), ids=DOUBTFUL)
def test_python_refuses_a_doubt_in_prepare_and_shows_the_argument(sandbox, text):
    cure = r"(ignore_columns|allow|columns)=[\[{]"
    with KeeperHub(policy=QUICK) as hub, pytest.raises(InvalidPayouts, match=cure):
        Payout.prepare(hub, text.encode(), batch="jan", chain="base-sepolia", token="USDC")


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        (f"Polygon Address,amount\n{ROWS}", ["--column", "recipient=Polygon Address"]),
        (f"to,percent of pool\n{ROWS}", ["--column", "amount=percent of pool"]),
        (f"to,amount\n{A},1840000000\n{B},73", []),
        (f"to,amount\n{A},1840000000\n{B},0.5", []),
        (f"to,amount\n{A},5\n{DEAD},6", []),
        (f"to,amount\n{A},5\n{LISTED},6", []),
    ],
    ids=["chosen chain", "percentages", "base units", "base units and dust", "burn", "token"],
)
def test_one_wrong_header_or_row_stops_the_whole_file(cli, sandbox, text, flags):
    sandbox.add_token("base-sepolia", LISTED)
    assert (pay(cli, text, *flags).code, sandbox.payments) == (2, [])


def test_a_burn_or_a_huge_row_can_be_meant(cli, sandbox):
    assert pay(cli, f"{DEAD},6", "--allow-burn").code == 0
    assert pay(cli, f"{A},200000\n{B},73", "--allow", "base_units").code == 1
    assert paid(sandbox) == [(DEAD.lower(), 6), (B, 73)]


def test_an_ordinary_file_pays_with_no_flag_and_its_plan_shows_what_is_skipped(cli, sandbox):
    result = pay(
        cli,
        "January payroll\nName,Email,Dept,Invoice no,Date,Wallet,Amount,Notes\n"
        f"Dai,dai@example.com,OPS,INV-7,2027-01-04,{A},5,paid leave in May\n"
        f"Sol,sol@example.com,ENG,INV-8,2027-01-05,{B},6,Polygon bridge audit\n"
        "Total,,,,,,11,",
        "--strict",
    )
    assert (result.code, paid(sandbox)) == (0, [(A, 5), (B, 6)])
    assert "line 1  January payroll" in result.out + result.err
    assert "line 5  Total 11 (a totals row" in result.out + result.err


def test_a_batch_that_ran_without_references_keeps_its_task_ids(cli, sandbox):
    text = f"Invoice #,to,amount\nINV-7,{A},5\nINV-8,{B},6"
    assert pay(cli, text, "--ignore-column", "Invoice #").code == 0
    again = pay(cli, text, "--json")
    assert [row["state"] for row in again.json["plan"]["rows"]] == ["paid", "paid"]
    assert len(sandbox.payments) == 2


def test_a_batch_that_ran_with_invoice_numbers_still_needs_them(cli, sandbox):
    first = pay(cli, f"Invoice,to,amount\nINV-7,{A},5", "--json")
    assert first.json["outcomes"][0]["task_id"] == "jan:84532:ref:inv-7"
    second = pay(cli, f"Invoice,to,amount\nINV-7,{A},5\n,{B},6")
    assert (second.code, "no reference" in second.err, len(sandbox.payments)) == (2, True, 1)


def test_sample_files(cli, sandbox):
    need(SHARED.is_dir(), "the sample payout files")
    cases = json.loads((SHARED / "inputs/cases.json").read_text())
    cases = [case for case in cases if case.get("args", [""])[0] == "payout"]
    assert cases
    for number, case in enumerate(cases):
        path, before = str(SHARED / "inputs" / case["file"]), paid(sandbox)
        words = [word.replace("run-1", f"run-{number}").format(file=path) for word in case["args"]]
        code = cli("", *words).code
        right = [(each["recipient"], Decimal(each["amount"])) for each in case["right"]["payments"]]
        assert (code, paid(sandbox)) == (0 if right else 2, sorted(before + right)), case["file"]
