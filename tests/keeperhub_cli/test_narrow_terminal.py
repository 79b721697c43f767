"""The commands' output at a terminal of 80 columns."""

from pathlib import Path

from keeperhub_async.testing import Fault
from tests.keeperhub_cli.running import PAY

PAYOUT = "payout rows.csv --batch payroll-2027-01 --chain base-sepolia --token USDC --yes"


def write_rows(*amounts):
    rows = (f"0x{f'c{number}' * 20},{amount}" for number, amount in enumerate(amounts))
    Path("rows.csv").write_text("\n".join(["recipient,amount", *rows]))


def fitting_lines(result):
    lines = result.out.splitlines()
    # A command is never cut, so that it can be copied.
    assert all(len(line) <= 80 or line.startswith("  keeperhub ") for line in lines), result.out
    return lines


def test_list_gives_each_task_one_line_and_counts_them(cli):
    write_rows(1, 2, 3)
    cli(PAYOUT)
    lines = fitting_lines(cli("list", typed=""))
    assert ("0xc2c2" in lines[3], lines[4]) == (True, "3 tasks on base-sepolia: 3 paid.")
    cli(PAY.replace("base-sepolia", "arbitrum-sepolia").replace("USDC", f"0x{'12' * 20}"))
    assert fitting_lines(cli("list", typed=""))[5] == "4 tasks: 3 paid, 1 failed."
    assert all(task["task_id"] in cli("list").out for task in cli("list --json").json["tasks"])


def test_reconcile_explains_a_shared_cause_once(cli, sandbox):
    write_rows(*range(1, 9))
    sandbox.inject(Fault.NO_RECEIPTS, times=None)
    cli(PAYOUT)
    lines = fitting_lines(cli("reconcile", typed=""))
    assert (len(lines) < 20, lines[-1]) == (True, "8 tasks: 8 unknown.")
    assert cli(next(line for line in lines if "keeperhub status" in line).strip()).code == 3


def test_a_dry_run_lists_only_the_rows_that_would_not_pass(cli, sandbox):
    write_rows(1, 2, 30)
    sandbox.set_balance("base-sepolia", "USDC", 10)
    (line,) = cli(f"{PAYOUT} --dry-run").err.splitlines()
    assert ("would fail" in line, "c2c2" in line) == (True, True)


def test_doctor_shows_only_the_chains_that_have_funds_or_tasks(cli, sandbox):
    cli(PAY)
    for chain in ("base-sepolia", "polygon-amoy", "ethereum-sepolia"):
        for token in ("USDC", "native"):
            sandbox.set_balance(chain, token, 0)
    sandbox.fail_balance_reads("polygon-amoy", "USDC")
    out = cli("doctor").out
    assert ("polygon-amoy" in out, "ethereum-sepolia" in out) == (False, False)
    assert "0 ETH, 0 USDC" in out
    assert "1 chain with no tasks could not be read" in out
