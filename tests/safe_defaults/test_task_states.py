"""Every view calls a task failed only if it moved no money and waits for nobody."""

import csv
import sqlite3
from contextlib import closing
from pathlib import Path

from keeperhub_async import JournalClient, KeeperHub
from keeperhub_async.testing import Fault
from keeperhub_core import Limits
from tests.keeperhub_cli.conftest import cli, sandbox  # noqa: F401
from tests.support import PAYEE, QUICK, invoice

FIRST_RELEASE = Path(__file__).parents[1] / "keeperhub_async/client/failed_in_first_release.sql"
MAY_BE_PAID = ["fallback_gas_shortfall", "fallback_token_shortfall", "safe_inner_failure_but_paid"]


def ids(tasks):
    return [task["task_id"] for task in tasks]


def test_a_failure_without_proof_is_unresolved_in_every_view(cli):  # noqa: F811
    with closing(sqlite3.connect("old.db")) as database:
        database.executescript(FIRST_RELEASE.read_text())
    old = "--journal old.db --base-url http://127.0.0.1:9 --json"
    assert ids(cli(f"export --state unresolved {old}").json["rows"]) == MAY_BE_PAID
    assert ids(cli(f"list --state failed {old}").json["tasks"]) == ["not_broadcast", "revert"]
    assert cli(f"show {MAY_BE_PAID[0]} {old}").json["state"] == "unresolved"
    with JournalClient("old.db", "http://127.0.0.1:9") as journal:
        (budget,) = journal.budgets(Limits(daily_budget={"USDC": 10}))
        assert (budget.used, journal.check()) == (4.5, [])


def test_a_held_row_is_held_in_every_view(cli):  # noqa: F811
    Path("rows.csv").write_text(f"recipient,amount,reference\n{PAYEE},2,big\n")
    Path("limits.toml").write_text('ask_above = { USDC = "1" }')
    pay = "payout rows.csv --batch b --chain base-sepolia --token USDC --yes --limits limits.toml"
    assert cli(f"{pay} --out results.csv").code == 1
    with open("results.csv") as results:
        assert [row["outcome"] for row in csv.DictReader(results)] == ["held"]
    assert ids(cli("list --state held --json").json["tasks"]) == ["b:84532:ref:big"]
    assert [row["state"] for row in cli("export --json").json["rows"]] == ["held"]
    assert cli("list --state failed --json").json["tasks"] == []

    fingerprint = cli("approvals --json").json["fingerprint"]
    assert cli(f"approve --batch b --by finance --fingerprint {fingerprint}").code == 0
    assert cli(pay).code == 0


def test_a_task_is_held_until_it_is_rejected_or_tried(sandbox):  # noqa: F811
    with KeeperHub(policy=QUICK, limits=Limits(ask_above={"USDC": 1})) as hub:
        request = hub.request_approval(invoice("big"))
        sandbox.inject(Fault.REVERT)
        for step, state in [
            (lambda: hub.reject("big", by="ops"), "failed"),
            (lambda: hub.withdraw("big", by="ops"), "held"),
            (lambda: hub.approve("big", fingerprint=request.fingerprint, by="ops"), "held"),
            (lambda: hub.transfer(invoice("big")), "failed"),
            (lambda: hub.transfer(invoice("big")), "paid"),
        ]:
            step()
            assert [task.task_id for task in hub.list(state)] == ["big"]
