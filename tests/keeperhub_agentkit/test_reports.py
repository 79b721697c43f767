"""The read-only tools that ``include`` adds."""

import json
from unittest import mock

import pytest

from keeperhub_agentkit import build_tools, keeperhub_tools
from keeperhub_async import JournalClient
from keeperhub_core import ConfigurationError, Limits
from keeperhub_core._lifecycle import outcomes
from keeperhub_core.testing import Fault
from tests.keeperhub_agentkit.support import CONTEXT, INVOICE, sends
from tests.keeperhub_async.journals.support import invoice


@pytest.fixture
def call(settings):
    factory = keeperhub_tools(
        include=["preview", "balances", "budget", "payments"],
        limits=Limits(max_per_transfer={"USDC": 50}, daily_budget={"USDC": 200}),
        **settings | {"journal": ":memory:"},
    )
    tools = build_tools(CONTEXT, [factory])
    return lambda name, arguments="": json.loads(tools[f"keeperhub_{name}"].call(arguments))


def test_only_the_tools_that_are_asked_for_are_added(settings):
    def names(**options):
        return list(build_tools(CONTEXT, [keeperhub_tools(**settings, **options)]))

    assert names() == ["keeperhub_transfer", "keeperhub_get_execution_status"]
    assert names(include=["budget"], prefix="eu_")[2:] == ["eu_keeperhub_get_budget"]
    for wrong in (["approve"], "budget", None):
        with pytest.raises(ConfigurationError, match="preview, balances, budget, payments"):
            names(include=wrong)


def test_a_preview_applies_the_tools_limits_and_sends_nothing(call, sandbox):
    assert call("preview_transfer", INVOICE)["passed"] is True
    refused = call("preview_transfer", INVOICE | {"amount": "60"})
    assert (refused["passed"], refused["reason"]) == (False, "not_allowed")
    assert "whole units" in call("preview_transfer", INVOICE | {"amount": "25000000"})["message"]
    assert (sends(sandbox), call("list_payments")["payments"]) == (0, [])


def test_a_preview_tells_whether_the_payment_would_be_held(settings, sandbox):
    limits = Limits(ask_above={"USDC": 10})
    factory = keeperhub_tools(include=["preview"], limits=limits, **settings)
    tool = build_tools(CONTEXT, [factory])["keeperhub_preview_transfer"]
    small, large, over_cap = (
        json.loads(tool.call(INVOICE | {"amount": amount})) for amount in ("10", "11", "101")
    )
    assert (small["approval_reasons"], "held" in small["message"]) == ([], False)
    assert (large["passed"], large["approval_reasons"]) == (True, ["The amount is over 10 USDC."])
    assert "held until a person approves" in large["message"]
    assert (over_cap["approval_reasons"], "held" in over_cap["message"]) == (None, False)
    assert sends(sandbox) == 0


def test_balances_the_budget_and_the_list_follow_a_payment(call):
    call("transfer", INVOICE)
    call("transfer", INVOICE | {"task_id": "later", "amount": "2"})
    balances = {each["asset"]: each["amount"] for each in call("get_balances")["balances"]}
    assert balances["USDC"] == "996.5"
    assert [each["left"] for each in call("get_budget")["budgets"]] == ["196.5"]
    listed = [(each["task_id"], each["state"]) for each in call("list_payments")["payments"]]
    assert listed == [("later", "paid"), ("invoice-42", "paid")]


def test_a_balance_that_cannot_be_read_is_never_zero(call, sandbox):
    sandbox.fail_balance_reads("base-sepolia", "USDC")
    balances = {each["asset"]: each["amount"] for each in call("get_balances")["balances"]}
    assert balances["USDC"] is None
    sandbox.inject(Fault.SERVER_ERROR, on="other", times=None)
    report = call("get_balances")
    assert (report["outcome"], report["reason"], report["balances"]) == (
        "error",
        "unavailable",
        None,
    )


def test_the_list_shows_held_tasks_and_only_the_latest_twenty(settings):
    limits = Limits(ask_above={"USDC": 1})
    settings |= {"journal": ":memory:"}
    tools = build_tools(CONTEXT, [keeperhub_tools(include=["payments"], limits=limits, **settings)])
    for number in range(2, 23):
        tools["keeperhub_transfer"].call(INVOICE | {"task_id": number, "amount": number})
    listed = json.loads(tools["keeperhub_list_payments"].call({}))["payments"]
    assert [each["task_id"] for each in listed] == [str(number) for number in range(22, 2, -1)]
    assert {(each["state"], each["approval"]) for each in listed} == {("held", "waiting")}


def test_the_list_reads_no_more_tasks_than_it_shows(settings, monkeypatch):
    with JournalClient(settings["journal"], settings["base_url"]) as journal:
        for number in range(30):
            journal.submit(invoice(f"task-{number}"))
    tools = build_tools(CONTEXT, [keeperhub_tools(include=["payments"], **settings)])
    decode = mock.Mock(wraps=outcomes.decode)
    monkeypatch.setattr(outcomes, "decode", decode)
    listed = json.loads(tools["keeperhub_list_payments"].call({}))["payments"]
    assert (listed[0]["task_id"], len(listed), decode.call_count) == ("task-29", 20, 20)
