"""A model cannot empty a wallet on a mainnet, replace a request, or miss a payment's date."""

import json
from datetime import UTC, datetime

import pytest

from keeperhub_agentkit import ToolContext, build_tools, contract_call_tool, keeperhub_tools
from keeperhub_async import KeeperHub
from keeperhub_async.testing import Sandbox
from keeperhub_core import (
    AllowedCall,
    Budget,
    Chain,
    ConfigurationError,
    CountLimit,
    Limits,
    Transfer,
)

ADA, BOB, VAULT = "0x" + "ad" * 20, "0x" + "b0" * 20, "0x" + "7a" * 20
RENT = {"recipient_address": ADA, "amount": "20", "token": "USDC", "task_id": "rent"}
TEN = {"USDC": "10"}
EACH = Budget(token="USDC", amount="10", window="1d", per_recipient=True)
TWICE = [CountLimit(count=2, window="1d")]


@pytest.fixture
def sandbox():
    with Sandbox(poll_interval=0.01, retry_after=0.01, rate_limit=None) as sandbox:
        yield sandbox


@pytest.fixture
def connect(sandbox):
    hubs = []

    def connect(**settings):
        hubs.append(KeeperHub(api_key=sandbox.api_key, base_url=sandbox.url, **settings))
        return hubs[-1]

    yield connect
    for hub in hubs:
        hub.close()


def transfer_tool(hub, chain="base-sepolia", **settings):
    tools = build_tools(ToolContext(chain=chain), [keeperhub_tools(client=hub, **settings)])
    return lambda **changes: json.loads(tools["keeperhub_transfer"].call(RENT | changes))


@pytest.mark.parametrize(
    "limits",
    [
        {},
        {"recipients": [ADA]},
        {"ask_above": TEN},
        {"max_per_transfer": TEN},
        {"count_limits": TWICE},
        {"budgets": [EACH]},
        {"approve": lambda transfer, _: transfer.amount < 10},
        {"daily_budget": TEN, "tokens": ["USDC", "native"]},
        {"daily_budget": TEN, "max_per_transfer": {"native": "1"}},
    ],
)
def test_a_mainnet_needs_a_limit_on_the_total(connect, limits):
    with pytest.raises(ConfigurationError, match=r"daily_budget = \{ .*(USDC|native) = "):
        transfer_tool(connect(limits=Limits(**limits)), "base-mainnet")


def test_a_budget_for_usdcs_contract_does_not_bound_a_native_coin_that_is_usdc(connect):
    by_address = {"0x36" + "00" * 19: "10"}
    with pytest.raises(ConfigurationError, match=r"daily_budget = \{ native = "):
        transfer_tool(
            connect(limits=Limits(daily_budget=by_address, max_per_transfer=TEN)), "arc-mainnet"
        )
    for budget in (by_address, TEN):
        transfer_tool(connect(limits=Limits(daily_budget=budget)), "arc-mainnet")


@pytest.mark.parametrize(
    ("chain", "token"), [("optimism-mainnet", "native"), ("tempo-mainnet", "TOKEN_ADDRESS")]
)
def test_the_advice_names_a_token_that_the_chain_has(connect, chain, token):
    with pytest.raises(ConfigurationError, match=rf"daily_budget = \{{ {token} = "):
        transfer_tool(connect(), chain)


@pytest.mark.parametrize("on_the_client", [True, False])
@pytest.mark.parametrize(
    "limits",
    [
        {"daily_budget": TEN},
        {"ask_above_total": [Budget(token="USDC", amount="10", window="7d")]},
        {"max_per_transfer": {"USDC": "5"}, "count_limits": TWICE},
        {"budgets": [EACH], "recipients": [ADA]},
    ],
)
def test_a_limit_that_is_accepted_does_bound_the_total(connect, sandbox, limits, on_the_client):
    given = {"limits": Limits(**limits)}
    hub = connect(**given) if on_the_client else connect()
    pay = transfer_tool(hub, "base-mainnet", **{} if on_the_client else given)
    answers = [pay(amount=f"4.{n}", task_id=f"part-{n}") for n in range(3)]
    answers.append(pay(token="native", amount="0.001", task_id="coin"))
    assert [each["outcome"] for each in answers] == ["succeeded"] * 2 + ["refused"] * 2


def test_the_limits_of_the_client_and_of_the_tools_count_together(connect):
    hub = connect(limits=Limits(tokens=["USDC"]))
    limits = Limits(tokens=["USDC", "native"], daily_budget=TEN)
    assert transfer_tool(hub, "base-mainnet", limits=limits)(amount="1")["outcome"] == "succeeded"


@pytest.mark.parametrize("chain", [Chain(id=59144, name="linea"), Chain(id=8453, name="testnet")])
def test_a_chain_of_ones_own_is_taken_for_a_mainnet(connect, chain):
    with pytest.raises(ConfigurationError, match="real money"):
        transfer_tool(connect(), chain)


def test_a_testnet_needs_no_limits(connect):
    assert transfer_tool(connect())()["outcome"] == "succeeded"
    transfer_tool(connect(), Chain(id=59141, name="linea-sepolia"))
    transfer_tool(connect(), Chain(id=31337, name="anvil"))


def call_tool(hub, function, *, contract=VAULT, ask=False, limits=None, **declared):
    allowed = AllowedCall(contract=contract, function=function, ask=ask)
    factory = contract_call_tool(
        name="act",
        description="Acts.",
        chain="base-mainnet",
        contract=contract,
        function=function,
        client=hub,
        limits=Limits(calls=[allowed], **limits or {}),
        **declared,
    )
    return build_tools(ToolContext(chain="base-sepolia"), [factory])


@pytest.mark.parametrize(
    ("function", "declared", "advice", "cure"),
    [
        ("deposit(uint256 n)", {"limits": {"daily_budget": TEN}}, "count_limits", {"ask": True}),
        (
            "deposit(uint256 n)",
            {"limits": {"count_limits": TWICE}},
            "bound n",
            {"bounds": {"n": {"max": 5}}},
        ),
        (
            "pay(uint256[] n)",
            {"limits": {"count_limits": TWICE}, "bounds": {"n": {"max": 5}}},
            "bound n",
            {"bounds": {"n": {"max": 5, "max_items": 2}}},
        ),
        (
            "run(bytes data)",
            {"limits": {"count_limits": TWICE}},
            "bound data",
            {"fixed": {"data": "0x01"}},
        ),
        (
            "approve(address spender, uint256 n)",
            {"contract": "USDC", "limits": {"count_limits": TWICE}},
            "USDC = ",
            {"limits": {"daily_budget": TEN}},
        ),
        (
            "wrap() payable",
            {"max_value": "1"},
            "native = ",
            {"limits": {"daily_budget": {"native": "1"}}},
        ),
    ],
)
def test_a_contract_tool_on_a_mainnet_needs_one_too(connect, function, declared, advice, cure):
    with pytest.raises(ConfigurationError, match=advice):
        call_tool(connect(), function, **declared)
    assert list(call_tool(connect(), function, **declared | cure)) == ["act"]


@pytest.mark.parametrize("approved", [False, True])
def test_a_model_cannot_replace_a_request(connect, approved):
    hub = connect(limits=Limits(ask_above=TEN))
    pay = transfer_tool(hub)
    assert pay()["reason"] == pay()["reason"] == "awaiting_approval"
    request = hub.approval("rent")
    if approved:
        hub.approve("rent", fingerprint=request.fingerprint, by="finance")
    for changes in ({"recipient_address": BOB}, {"amount": "1"}):
        answer = pay(**changes)
        assert (answer["outcome"], answer["reason"]) == ("refused", "task_conflict")
        assert "has not been paid" in answer["conclusion"]
    assert hub.approval("rent").fingerprint == request.fingerprint
    assert pay()["outcome"] == ("succeeded" if approved else "refused")


@pytest.mark.parametrize("amount", ["30", "1"])
def test_nor_one_that_is_made_during_its_dry_run(connect, amount):
    limits = Limits(ask_above=TEN)
    other, answers = transfer_tool(connect(limits=limits)), []

    def overtake(step):
        if step.kind == "simulated":
            answers.append(other())

    hub = connect(limits=limits, on_step=overtake)
    assert transfer_tool(hub)(amount=amount)["reason"] == "task_conflict"
    assert [each["reason"] for each in answers] == ["awaiting_approval"]
    assert hub.approval("rent").operation.amount == 20


def test_the_host_can_still_correct_a_request(connect):
    hub = connect(limits=Limits(ask_above=TEN))
    transfer_tool(hub)()
    hub.transfer(Transfer(task_id="rent", chain=84532, recipient=ADA, amount=21, token="USDC"))
    assert hub.approval("rent").operation.amount == 21


def test_an_earlier_payment_is_reported_with_its_date(connect):
    hub = connect()
    pay = transfer_tool(hub)
    first, again = pay(), pay()
    day = hub.show("rent").paid_at.astimezone(UTC).date()
    assert str(day) in again["conclusion"]
    assert str(day) not in first["conclusion"]
    assert datetime.fromisoformat(again["paid_at"]).date() == day
    assert str(day) in pay(amount="21")["conclusion"]
