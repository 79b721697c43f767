"""Contract tools that take an amount of a token, and grant its allowance first."""

import contextlib
import json
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest
from hypothesis import HealthCheck, given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

import keeperhub_agentkit as kit
from keeperhub_async import AsyncKeeperHub, KeeperHub
from keeperhub_async.testing import Sandbox
from keeperhub_core import AllowedCall, ConfigurationError, ContractCall, Limits
from keeperhub_core.testing import Fault, Revert
from tests.keeperhub_agentkit.support import CONTEXT, sends, verdict
from tests.vault import CHAIN, DEPOSIT, USDC, VAULT

pytestmark = pytest.mark.slow

APPROVE = "approve(address,uint256)"
CALLS = [
    AllowedCall(contract="USDC", function=APPROVE),
    AllowedCall(contract=VAULT, function=DEPOSIT),
]
AMOUNT = {"argument": "assets", "token": "USDC"}
OTHER_TOKEN = "0x" + "d4" * 20


@pytest.fixture
def vault(sandbox):
    return add_vault(sandbox)


def add_vault(sandbox):
    """A vault that draws on its allowance. Set ``vault["closed"]`` to make it revert."""
    settings = {"closed": False, "token": USDC}

    def deposit(context, assets):
        function = "transferFrom(address,address,uint256) returns (bool)"
        context.call(settings["token"], function, context.sender, context.contract, assets)
        if settings["closed"]:
            raise Revert("closed")
        return assets

    functions = {DEPOSIT: deposit, "withdraw(uint256)": None, "buy((uint256,bool))": None}
    sandbox.add_contract(CHAIN, VAULT, functions)
    return settings


def build(hub, **changes):
    usual = {"chain": CHAIN, "contract": VAULT, "function": DEPOSIT, "amount": AMOUNT}
    factory = kit.contract_call_tool(name="act", description="Acts.", client=hub, **usual | changes)
    return kit.build_tools(CONTEXT, [factory])["act"]


@pytest.fixture
def hub(settings, vault):
    with KeeperHub(**settings) as hub:
        yield hub


def deposit(tool, assets="8", task_id="d"):
    text = tool.call({"assets": assets, "task_id": task_id})
    assert len(text) < 450
    return json.loads(text)


def made(sandbox):
    return [("approve" if len(call.args) == 2 else "call", call.args[-1]) for call in sandbox.calls]


BOTH = [("approve", 8_000_000), ("call", 8_000_000)]


def test_one_call_grants_and_deposits_and_counts_once(hub, sandbox):
    limits = Limits(calls=CALLS, daily_budget={"USDC": "10"})
    tool = build(hub, limits=limits)
    first, again = deposit(tool), deposit(tool)
    assert (first["paid_earlier"], again["paid_earlier"]) == (False, True)
    assert first["message"].startswith("For 8 USDC: ")
    assert [budget.used for budget in hub.budgets(limits=limits)] == [8]
    assert verdict(deposit(tool, "3", "e")) == ("refused", "over_budget")
    assert verdict(deposit(tool, "1")) == ("refused", "task_conflict")
    assert verdict(deposit(tool, "8", "d-retry")) == ("refused", "duplicate")
    assert made(sandbox) == BOTH


def test_a_standing_allowance_does_not_get_round_the_budget(hub, sandbox):
    kit.contract_call_tool(
        name="grant", description="x", chain=CHAIN, contract="USDC", function=APPROVE, client=hub
    )(CONTEXT)[0].call({"arg0": VAULT, "arg1": "50000000", "task_id": "standing"})
    tool = build(hub, limits=Limits(calls=CALLS, max_per_transfer={"USDC": "5"}))
    assert verdict(deposit(tool)) == ("refused", "not_allowed")
    assert made(sandbox) == [("approve", 50_000_000)]


def test_a_person_approves_once_and_the_amount_cannot_change(hub, sandbox):
    tool = build(hub, limits=Limits(calls=CALLS, ask_above={"USDC": "5"}))
    assert verdict(deposit(tool)) == ("refused", "awaiting_approval")
    assert verdict(deposit(tool, "4")) == ("refused", "task_conflict")
    (request,) = hub.approvals()
    assert (request.task_id, request.spending.amount) == ("d:allowance", 8)
    hub.approve(request.task_id, fingerprint=request.fingerprint, by="finance")
    assert deposit(tool)["outcome"] == "succeeded"
    assert made(sandbox) == BOTH


@pytest.mark.parametrize("is_granted", [False, True])
def test_an_approval_covers_only_the_call_that_the_person_saw(hub, sandbox, is_granted):
    function, pool, closed = "supply(uint256 assets, address receiver)", "0x" + "77" * 20, [True]
    seen, other = "0x" + "11" * 20, "0x" + "22" * 20

    def supply(context, assets, receiver):
        if closed:
            raise Revert("closed")

    def act(receiver):
        return json.loads(tool.call({"assets": "8", "receiver": receiver, "task_id": "d"}))

    def approve(receiver):
        (request,) = hub.approvals()
        assert receiver in request.operation.memo
        hub.approve(request.task_id, fingerprint=request.fingerprint, by="finance")

    sandbox.add_contract(CHAIN, pool, {function: supply})
    calls = [CALLS[0], AllowedCall(contract=pool, function=function)]
    limits = Limits(calls=calls, ask_above={"USDC": "5"})
    tool = build(hub, contract=pool, function=function, limits=limits)
    act(seen)
    approve(seen)
    if is_granted:
        assert act(seen)["reason"] == "would_revert"
    closed.clear()
    assert act(other)["reason"] == ("awaiting_approval" if is_granted else "task_conflict")
    if is_granted:
        approve(other)
    receiver = other if is_granted else seen
    assert act(receiver)["outcome"] == "succeeded"
    assert [call.args for call in sandbox.calls if call.contract == pool] == [(8_000_000, receiver)]


def test_an_amount_that_the_wallet_lacks_takes_nothing_from_the_budget(hub, sandbox):
    sandbox.set_balance(CHAIN, USDC, 8)
    tool = build(hub, limits=Limits(calls=CALLS, daily_budget={"USDC": "10"}))
    assert deposit(tool, "9")["reason"] == "insufficient_balance"
    assert deposit(tool)["outcome"] == "succeeded"
    assert made(sandbox) == BOTH


def test_nothing_is_granted_for_a_call_that_the_limits_forbid(hub, sandbox):
    assert deposit(build(hub, limits=Limits(calls=CALLS[:1])))["reason"] == "not_allowed"
    assert sends(sandbox) == 0


def test_an_allowance_that_is_still_there_is_not_granted_again(hub, sandbox, vault):
    tool, vault["closed"] = build(hub), True
    assert [deposit(tool)["reason"] for _ in range(2)] == ["would_revert"] * 2
    vault["closed"] = False
    assert deposit(tool)["outcome"] == "succeeded"
    assert made(sandbox) == BOTH


@pytest.mark.parametrize(("other_id", "then"), [("e", BOTH), ("d", None)])
def test_an_allowance_that_is_gone_or_of_another_amount_is_replaced(
    hub, sandbox, vault, other_id, then
):
    tool, vault["closed"] = build(hub), True
    deposit(tool)
    vault["closed"] = False
    assert deposit(tool, "5", other_id)["outcome"] == "succeeded"
    assert deposit(tool)["outcome"] == ("succeeded" if then else "refused")
    assert made(sandbox) == [BOTH[0], ("approve", 5_000_000), ("call", 5_000_000), *(then or [])]


@pytest.mark.parametrize("step", [0, 1])
@pytest.mark.parametrize("fault", [Fault.REPLY_LOST, Fault.REVERT, "stop"])
def test_a_fault_in_either_step_ends_in_one_deposit(settings, sandbox, vault, step, fault):
    interfered = []

    def interfere(event):
        if event.kind == "sending" and (event.task_id == "d") == bool(step) and not interfered:
            interfered.append(event)
            if fault == "stop":
                raise KeyboardInterrupt
            sandbox.inject(fault)

    with KeeperHub(**settings, on_step=interfere) as hub, contextlib.suppress(KeyboardInterrupt):
        deposit(build(hub))
    assert interfered
    with KeeperHub(**settings) as hub:
        assert deposit(build(hub))["outcome"] == "succeeded"
    assert made(sandbox) == BOTH


STEP_FAULTS = [Fault.REQUEST_LOST, Fault.REPLY_LOST, Fault.NOT_BROADCAST, Fault.REVERT, "stop"]


@pytest.mark.parametrize("of_allowance", STEP_FAULTS)
@pytest.mark.parametrize("of_call", STEP_FAULTS)
def test_every_pair_of_faults_with_restarts_counts_once(
    settings, sandbox, vault, of_allowance, of_call
):
    faults = {"d:allowance": of_allowance, "d": of_call}
    limits = Limits(calls=CALLS, daily_budget={"USDC": "10"})

    def interfere(event):
        if event.kind == "sending" and (fault := faults.pop(event.task_id, None)):
            if fault == "stop":
                raise KeyboardInterrupt
            sandbox.inject(fault)

    for _ in range(3):
        outcome = None
        with KeeperHub(**settings, on_step=interfere) as hub:
            with contextlib.suppress(KeyboardInterrupt):
                outcome = deposit(build(hub, limits=limits))["outcome"]
            used = [budget.used for budget in hub.budgets(limits=limits)]
        assert outcome != "succeeded" or made(sandbox) == BOTH
        assert outcome not in ("failed", "refused") or BOTH[1] not in made(sandbox)
    assert (outcome, used, faults) == ("succeeded", [8], {})


def test_parallel_calls_take_turns(hub, sandbox):
    tool = build(hub)
    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(lambda n: deposit(tool, n, f"d-{n}"), "123"))
    assert [each["outcome"] for each in answers] == ["succeeded"] * 3
    assert len(sandbox.calls) == 6


@pytest.mark.anyio
async def test_and_so_they_do_on_an_async_client(settings, sandbox, vault):
    async with AsyncKeeperHub(**settings) as hub, anyio.create_task_group() as group:
        tool = build(hub)
        for amount in "12":
            group.start_soon(tool.acall, {"assets": amount, "task_id": f"d-{amount}"})
    assert [name for name, _ in made(sandbox)] == ["approve", "call"] * 2


@pytest.mark.parametrize("assets", ["0", "0.0000001", "10.5", "0.5", "1e1", "8 USDC", 1.5])
def test_a_wrong_amount_sends_nothing(hub, sandbox, assets):
    bounds = {} if assets == "0.0000001" else {"min": 1, "max": "10"}
    answer = deposit(build(hub, amount=AMOUNT | bounds), assets)
    assert (answer["reason"], sends(sandbox)) == ("invalid_input", 0)


def test_another_tokens_decimals_are_read(hub, sandbox, vault):
    sandbox.add_token(CHAIN, OTHER_TOKEN, symbol="DAI", decimals=18)
    sandbox.set_balance(CHAIN, OTHER_TOKEN, 10)
    vault["token"] = OTHER_TOKEN
    deposit(build(hub, amount=AMOUNT | {"token": OTHER_TOKEN}), "1.5")
    assert made(sandbox) == [("approve", 15 * 10**17), ("call", 15 * 10**17)]


def test_an_amount_that_needs_no_allowance(hub, sandbox):
    alone = AMOUNT | {"allowance": False}
    deposit(build(hub, function="withdraw(uint256 assets)", amount=alone))
    in_struct = alone | {"argument": "order.assets"}
    tool = build(hub, function="buy((uint256 assets, bool now) order)", amount=in_struct)
    tool.call({"order": {"assets": "2", "now": True}, "task_id": "b"})
    function = "approve(address spender, uint256 assets)"
    deposit(build(hub, contract="USDC", function=function, fixed={"spender": VAULT}), "3", "c")
    assert [call.args for call in sandbox.calls] == [
        (8_000_000,),
        ((2_000_000, True),),
        (VAULT, 3_000_000),
    ]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"amount": AMOUNT | {"argument": "asset"}}, "cannot be applied"),
        ({"amount": AMOUNT | {"maximum": 5}}, "unknown"),
        ({"amount": AMOUNT | {"max": 1.5}}, "float"),
        ({"amount": AMOUNT | {"token": "native"}}, "not an address"),
        ({"amount": "assets"}, "table"),
        ({"bounds": {"assets": {"max": 5_000_000}}}, "whole units"),
        ({"function": "deposit(uint256[] assets)"}, "not one uint"),
        ({"function": "f((uint256 n)[] a)", "amount": AMOUNT | {"argument": "a.n"}}, "an array"),
        ({"chain": "base-mainnet"}, "daily_budget"),
    ],
)
def test_a_wrong_declaration_is_refused(hub, changes, words):
    with pytest.raises(ConfigurationError, match=words):
        build(hub, **changes)


TURNS = st.tuples(
    st.sampled_from("de"),
    st.sampled_from("358"),
    st.booleans(),
    st.sampled_from([None, Fault.REPLY_LOST, Fault.REPLY_CUT, Fault.REVERT]),
)


@hypothesis_settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(TURNS, min_size=2, max_size=6))
def test_no_order_of_calls_and_faults_deposits_twice_or_passes_the_budget(settings, turns):
    limits = Limits(calls=CALLS, daily_budget={"USDC": "12"})
    with Sandbox(poll_interval=0.01, retry_after=0.01, rate_limit=None) as sandbox:
        vault, done = add_vault(sandbox), {}
        own = {"api_key": sandbox.api_key, "base_url": sandbox.url, "journal": ":memory:"}
        with KeeperHub(**settings | own) as hub:
            for task_id, assets, vault["closed"], fault in turns:
                if fault:
                    sandbox.inject(fault)
                if deposit(build(hub, limits=limits), assets, task_id)["outcome"] == "succeeded":
                    assert done.setdefault(task_id, assets) == assets
        deposited = [units for name, units in made(sandbox) if name == "call"]
    assert deposited == [int(assets) * 10**6 for assets in done.values()]
    assert sum(deposited) <= 12 * 10**6


def test_a_worker_makes_a_held_call_unless_it_needs_an_allowance(hub, sandbox, tmp_path):
    tables = [
        f"[[call]]\nname = '{name}'\ndescription = 'Acts.'\nchain = '{CHAIN}'\n"
        f"contract = '{VAULT}'\nfunction = '{name}(uint256 assets)'\n"
        f"amount = {{ argument = 'assets', token = 'USDC', allowance = {allowance} }}\n"
        for name, allowance in (("withdraw", "false"), ("deposit", "true"))
    ]
    (path := tmp_path / "tools.toml").write_text("".join(tables))
    asks = AllowedCall(contract=VAULT, function="withdraw(uint256)", ask=True)
    limits = Limits(calls=[*CALLS, asks], ask_above={"USDC": "5"})
    factory = kit.contract_tools_from_file(path, client=hub, limits=limits, queue_held=True)
    tools = kit.build_tools(CONTEXT, [factory])
    assert verdict(deposit(tools["withdraw"], "2", "w")) == ("unknown", "queued")
    assert verdict(deposit(tools["deposit"])) == ("refused", "awaiting_approval")
    hub.work(until_idle=True)
    assert made(sandbox) == []
    for request in hub.approvals():
        hub.approve(request.task_id, fingerprint=request.fingerprint, by="finance")
    hub.work(until_idle=True)
    assert made(sandbox) == [("call", 2_000_000)]
    assert deposit(tools["deposit"])["outcome"] == "succeeded"
    assert made(sandbox)[1:] == BOTH


def test_a_call_that_a_worker_will_make_is_not_reported_as_refused(hub, sandbox):
    tool = build(hub, limits=Limits(calls=CALLS))
    hub.submit(ContractCall(task_id="d", chain=CHAIN, contract=VAULT, function=DEPOSIT, args=[8]))
    hub.pause()
    assert verdict(deposit(tool, "0.000008")) == ("unknown", "queued")
    assert verdict(deposit(tool, "3", "e")) == ("refused", "paused")
    assert made(sandbox) == []
