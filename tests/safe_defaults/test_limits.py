"""Limits cannot be forgotten: the journal keeps them, and a batch remembers that it had some."""

import contextlib
import json
import sqlite3
from pathlib import Path

import pytest

from keeperhub_agentkit import ToolContext, build_tools, keeperhub_tools
from keeperhub_async import JournalClient, KeeperHub
from keeperhub_core import ConfigurationError, JournalError, Limits
from tests.keeperhub_cli import conftest
from tests.support import PAYEE, QUICK, invoice

cli, sandbox = conftest.cli, conftest.sandbox

A, B, BLOCKED = ("0x" + pair * 20 for pair in ("1a", "2b", "3c"))
PAYOUT = "payout pay.csv --batch jan --chain base-sepolia --token USDC --yes"
TWO_A_DAY = Limits(daily_budget={"USDC": 2})


@pytest.fixture
def hub(sandbox):
    with KeeperHub(policy=QUICK) as hub:
        yield hub


def store(limits, **settings):
    with JournalClient(**settings) as journal:
        journal.set_limits(limits, by="ops")


@pytest.fixture
def stopped_batch(cli, sandbox):
    Path("pay.csv").write_text(f"to,amount\n{A},60\n{B},60\n{BLOCKED},55\n")
    Path("limits.toml").write_text(
        f'daily_budget = {{ USDC = "100" }}\nblocked_recipients = ["{BLOCKED}"]'
    )
    assert cli(f"{PAYOUT} --limits limits.toml").code == 1
    assert len(sandbox.payments) == 1


def test_a_batch_is_refused_without_the_limits_that_it_ran_under(cli, sandbox, stopped_batch):
    ended = cli(PAYOUT)
    assert (ended.code, len(sandbox.payments)) == (2, 1)
    assert "Add --limits FILE" in ended.err
    store(Limits(ask_above={"USDC": 1000}))  # Other stored limits do not stand in for the batch's.
    assert (cli(PAYOUT).code, len(sandbox.payments)) == (2, 1)


@pytest.mark.parametrize(
    ("before", "options", "payments"),
    [
        (None, "--limits raised.toml", 2),
        (None, "--allow no_limits", 3),
        ("limits set limits.toml --yes", "", 1),
    ],
)
def test_each_cure_lets_the_batch_run(cli, sandbox, stopped_batch, before, options, payments):
    Path("raised.toml").write_text(Path("limits.toml").read_text().replace("100", "500"))
    assert not before or cli(before).code == 0
    assert cli(f"{PAYOUT} {options}").code != 2
    assert len(sandbox.payments) == payments


def test_stored_limits_bind_a_running_client_until_they_are_removed(hub):
    assert hub.transfer(invoice("a")).outcome == "succeeded"
    store(TWO_A_DAY)
    generous = Limits(daily_budget={"USDC": 99})
    assert hub.transfer(invoice("b", amount=1), limits=generous).reason == "over_budget"
    assert [str(each) for each in hub.budgets()] == ["0.5 left of 2 USDC in any 24 hours"]
    store(None)
    assert hub.transfer(invoice("b", amount=1)).outcome == "succeeded"
    assert [each.limits for each in hub.limits_history()] == [TWO_A_DAY, None]


@pytest.mark.parametrize(
    ("limits", "reason"),
    [
        (Limits(blocked_recipients=[PAYEE]), "not_allowed"),
        (Limits(ask_above={"USDC": 1}), "awaiting_approval"),
    ],
)
def test_limits_that_are_stored_after_the_dry_run_stop_the_send(sandbox, limits, reason):
    with KeeperHub(on_step=lambda step: step.kind == "simulated" and store(limits)) as hub:
        assert hub.transfer(invoice()).reason == reason
    assert not sandbox.payments


def test_a_namespace_is_no_way_round_them(sandbox):
    store(Limits(max_per_transfer={"USDC": 2}))
    store(Limits(max_per_transfer={"USDC": 1}), namespace="small")
    with KeeperHub(namespace="other") as other, KeeperHub(namespace="small") as small:
        assert other.transfer(invoice("a", amount=3)).reason == "not_allowed"
        assert small.transfer(invoice("b")).reason == "not_allowed"
        assert other.transfer(invoice("c")).outcome == "succeeded"


def pay_in(namespace, task_id, amount, **settings):
    with KeeperHub(policy=QUICK, namespace=namespace, **settings) as hub:
        return getattr(hub.transfer(invoice(task_id, amount=amount)), "reason", "paid")


@pytest.mark.parametrize(("first", "second"), [(None, "sails"), ("sales", None), ("a", "b")])
def test_a_budget_that_is_stored_for_every_namespace_counts_them_all(sandbox, first, second):
    store(TWO_A_DAY)
    assert [pay_in(first, "a", "1.5"), pay_in(second, "b", "1")] == ["paid", "over_budget"]
    with JournalClient(namespace=second) as journal:
        assert [str(each.left) for each in journal.budgets()] == ["0.5"]
    assert pay_in(second, "c", "0.5") == "paid"


def test_each_namespaces_own_budget_counts_only_its_tasks(sandbox):
    for namespace in ("a", "b"):
        store(TWO_A_DAY, namespace=namespace)
        assert pay_in(namespace, namespace, "1.5") == "paid"


@pytest.mark.parametrize("other", [None, "sails"])
def test_a_wallet_cannot_leave_its_limits_by_forgetting_its_namespace(sandbox, other):
    store(TWO_A_DAY, namespace="sales")
    assert [pay_in("sales", "a", "1.5"), pay_in(other, "b", "1")] == ["paid", "not_allowed"]
    assert pay_in("theirs", "c", "3", api_key=sandbox.add_key(wallet=B)) == "paid"
    store(None, namespace=other)
    assert pay_in(other, "b", "1") == "paid"


@pytest.mark.parametrize(
    "damage",
    [
        "''",
        "substr(value, 1, 40)",
        "json_remove(value, '$.daily_budget')",
        "json_set(value, '$.format', 2)",
        "json_set(value, '$.weekly_budget', 1)",
    ],
)
def test_limits_that_cannot_be_read_stop_only_new_sends(hub, damage):
    store(Limits(daily_budget={"USDC": 99}))
    hub.transfer(invoice("a")).raise_for_outcome()
    with contextlib.closing(sqlite3.connect(hub.journal.path)) as database, database:
        database.execute(f"UPDATE keeperhub_facts SET value = {damage} WHERE name = 'limits'")
    assert hub.transfer(invoice("b", amount=2)).reason == "journal_unavailable"
    assert hub.transfer(invoice("a")).outcome == "succeeded"
    with pytest.raises(JournalError):
        hub.budgets()
    store(Limits(daily_budget={"USDC": 99}))
    assert hub.transfer(invoice("b", amount=2)).outcome == "succeeded"


def test_a_function_cannot_be_stored(hub):
    with pytest.raises(ConfigurationError, match="cannot store"):
        hub.set_limits(Limits(approve=lambda transfer, simulation: False), by="ops")


def test_the_commands_ask_first_and_keep_a_history(cli):
    Path("limits.toml").write_text('daily_budget = { USDC = "2" }\napprovals_needed = 2')
    assert cli("limits set limits.toml").code == 2
    assert cli("limits set limits.toml", typed="n\n").code == 2
    assert cli("limits show --json").json == {"limits": [], "history": []}
    assert cli("limits set limits.toml --by Ada --note Audit", typed="y\n").code == 0
    shown = cli("limits show").out
    assert "daily_budget      2 USDC" in shown
    assert "Set by Ada: Audit" in shown
    assert "2 left of 2 USDC" in cli("budget").out
    assert cli("limits clear --yes --by Bob").code == 0
    assert [each["by"] for each in cli("limits show --json").json["history"]] == ["Ada", "Bob"]


def test_a_tool_on_a_mainnet_is_bounded_while_it_relies_on_stored_limits(sandbox):
    removals = []

    def remove_limits(step):
        if step.kind == "started" and removals:
            store(removals.pop())

    with KeeperHub(policy=QUICK, on_step=remove_limits) as hub:
        context, factory = ToolContext(chain="base-mainnet"), keeperhub_tools(client=hub)
        with pytest.raises(ConfigurationError, match="keeperhub limits set"):
            build_tools(context, [factory])
        store(TWO_A_DAY)
        tool = build_tools(context, [factory])["keeperhub_transfer"]

        def pay(task_id, amount):
            arguments = {"recipient_address": A, "token": "USDC", "amount": amount}
            return json.loads(tool.call(arguments | {"task_id": task_id}))

        assert pay("a", "1")["outcome"] == "succeeded"
        removals.append(None)  # They go after the tool has looked, and before its send.
        assert pay("b", "5")["reason"] == "not_allowed"
        assert pay("c", "0.5")["reason"] == "not_allowed"
        assert pay("a", "1")["outcome"] == "succeeded"
        store(Limits(daily_budget={"USDC": 10}))
        assert pay("b", "5")["outcome"] == "succeeded"
    assert len(sandbox.payments) == 2
