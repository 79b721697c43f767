"""Tools that the host declares from one contract and one function."""

import json

import anyio
import pytest

import keeperhub_agentkit as kit
from keeperhub_async import AsyncKeeperHub, KeeperHub
from keeperhub_async.testing import Fault
from keeperhub_core import AllowedCall, ConfigurationError, Limits
from tests.keeperhub_agentkit.support import ADA, CONTEXT
from tests.vault import CHAIN, DEPOSIT, ERRORS, TIP, VAULT, add_vault

ORDER = "order((address to, uint256 _amount)[] legs, bool, bytes task_id, string note)"
LEG = {"to": ADA, "amount": "5"}
AN_ORDER = {"legs": [LEG], "arg1": False, "arg2": "0x", "note": "hi", "task_id": "t"}
BOUNDS = {
    "legs": {"max_items": 2},
    "legs._amount": {"min": 1, "max": "9"},
    "legs.to": {"one_of": [ADA]},
}


@pytest.fixture
def declare(sandbox, settings):
    add_vault(sandbox)
    with KeeperHub(**settings) as hub:

        def declare(function=DEPOSIT, make=kit.contract_call_tool, **more):
            usual = {"chain": CHAIN, "contract": VAULT, "abi": ERRORS, "client": hub}
            factory = make(name="vault", description="Uses it.", function=function, **usual | more)
            return kit.build_tools(CONTEXT, [factory])["vault"]

        yield declare


def ask(tool, **arguments):
    return json.loads(tool.call(arguments))


def test_a_call_is_made_once_despite_a_lost_reply(sandbox, declare):
    tool = declare()
    sandbox.inject(Fault.REPLY_LOST)
    first, again = (ask(tool, assets="100", task_id="t") for _ in range(2))
    assert (first["outcome"], again["paid_earlier"]) == ("succeeded", True)
    assert first["call"]["args"] == ["100"]
    assert [call.args for call in sandbox.calls] == [(100,)]


def test_a_retry_under_a_new_task_id_is_refused_but_other_arguments_are_not(sandbox, declare):
    tool = declare()
    ask(tool, assets="100", task_id="a")
    assert ask(tool, assets="100", task_id="b")["related_task_id"] == "a"
    assert ask(tool, assets="101", task_id="c")["outcome"] == "succeeded"
    assert len(sandbox.calls) == 2


def test_other_arguments_under_one_task_id_are_refused(sandbox, declare):
    tool = declare()
    ask(tool, assets="100", task_id="a")
    answer = ask(tool, assets="101", task_id="a")
    assert (answer["outcome"], answer["reason"]) == ("refused", "task_conflict")
    assert len(sandbox.calls) == 1


def test_a_revert_is_untrusted_text_and_the_conclusion_names_this_tool(declare):
    answer = ask(declare(), assets="1", task_id="t")
    assert (answer["outcome"], answer["untrusted_detail"]) == ("failed", "TooSmall(1, 10)")
    assert "TooSmall" not in answer["conclusion"] + answer["message"]
    assert "keeperhub_transfer" not in answer["conclusion"]


def test_the_schema_has_only_the_free_arguments_with_integers_as_strings(declare):
    tool = declare(ORDER, fixed={"legs.to": ADA, "note": "x"}, bounds={"legs._amount": {"max": 9}})
    schema = tool.input_schema
    assert list(schema["properties"]) == ["legs", "arg1", "arg2", "task_id"]
    assert schema["additionalProperties"] is False
    (amount,) = schema["$defs"]["legs"]["properties"].values()
    assert (amount["type"], "at most 9" in amount["description"]) == ("string", True)


def test_fixed_arguments_are_filled_in(sandbox, declare):
    tool = declare(ORDER, fixed={"legs.to": ADA, "note": "x"})
    ask(tool, legs=[{"amount": "1"}, {"amount": 2}], arg1=True, arg2="0xab", task_id="t")
    (made,) = sandbox.calls
    assert [tuple(leg) for leg in made.args[0]] == [(ADA, 1), (ADA, 2)]
    assert made.args[1:] == (True, b"\xab", "x")


@pytest.mark.parametrize(
    "change",
    [
        {"legs": [LEG, {"to": ADA, "amount": "10"}]},
        {"legs": [LEG] * 3},
        {"legs": [{"to": ADA, "amount": "0"}]},
        {"legs": [{"to": VAULT, "amount": "5"}]},
        *({"legs": [{"to": ADA, "amount": each}]} for each in ("1.5", 5.0, True, "0x5", "5e0")),
        *({"arg1": each} for each in ("no", "1", 1)),
        {"arg2": "0xa"},
        {"note": ""},
        *({name: "x"} for name in ("contract", "abi", "data", "function", "native_value")),
    ],
)
def test_the_model_cannot_leave_the_bounds(sandbox, declare, change):
    tool = declare(ORDER, bounds=BOUNDS)
    assert ask(tool, **AN_ORDER | change)["outcome"] == "refused"
    assert sandbox.requests == []


def test_the_bounds_are_inclusive(declare):
    legs = [{"to": ADA, "amount": "1"}, {"to": ADA, "amount": "9"}]
    assert ask(declare(ORDER, bounds=BOUNDS), **AN_ORDER | {"legs": legs})["outcome"] == "succeeded"


def test_an_array_has_bounds_on_its_length_and_on_each_element(sandbox, declare):
    add_vault(sandbox, {"f(uint8[][])": None})
    tool = declare("f(uint8[][] ids)", bounds={"ids": {"max": 5, "max_items": 1}})
    outcomes = [
        ask(tool, ids=ids, task_id="t")["outcome"]
        for ids in ([["6"]], [["1", "2"]], [["1"], ["2"]], [["5"]])
    ]
    assert outcomes == ["refused"] * 3 + ["succeeded"]


def test_a_tuple_whose_fields_are_all_fixed_is_not_in_the_schema(sandbox, declare):
    add_vault(sandbox, {"f((uint8,bool))": None})
    tool = declare("f((uint8 a, bool b) pair)", fixed={"pair.a": 1, "pair.b": True})
    assert ask(tool, task_id="t")["call"]["args"] == [{"a": "1", "b": True}]


def test_the_native_value_is_fixed_or_bounded(sandbox, declare):
    bounded = declare(TIP, max_value="0.002")
    assert ask(bounded, native_value="0.0021", task_id="a")["outcome"] == "refused"
    ask(bounded, native_value="0.002", task_id="b")
    ask(declare(TIP, value="0.001"), task_id="c")
    assert [str(payment.amount) for payment in sandbox.payments] == ["0.002", "0.001"]


def test_declaring_a_tool_does_not_widen_the_hosts_limits(sandbox, declare):
    answer = ask(declare(limits=Limits(daily_budget={"USDC": 5})), assets="100", task_id="t")
    assert (answer["outcome"], answer["reason"]) == ("refused", "not_allowed")
    allowed = Limits(calls=[AllowedCall(contract=VAULT, function=DEPOSIT)])
    assert ask(declare(limits=allowed), assets="100", task_id="t")["outcome"] == "succeeded"


@pytest.mark.parametrize(
    ("settings_", "message"),
    [
        ({"fixed": {"asset": 1}}, "'asset' cannot be applied. The arguments are assets"),
        ({"fixed": {"assets": 1.5}}, r"fixed\.assets"),
        ({"bounds": {"assets": {"maximum": 5}}}, "takes the keys"),
        ({"bounds": {"assets": None}}, "takes the keys"),
        ({"bounds": {"assets": {"max": -1}}}, "out of range"),
        ({"fixed": {"assets": 1}, "bounds": {"assets": {"max": 5}}}, "cannot be applied"),
        ({"function": ORDER, "bounds": {"legs": {"max": 5}}}, "by its fields"),
        ({"function": ORDER, "bounds": {"note": {"max": "z"}}}, "takes the keys"),
        ({"bounds": {"assets": {"min": 2, "max": 1}}}, "greater than max"),
        ({"bounds": {"assets": {"one_of": []}}}, "is empty"),
        ({"bounds": {"assets": {"max_items": 2}}}, "takes the keys"),
        ({"function": ORDER, "bounds": {"legs": {"max_items": 0}}}, "max_items"),
        ({"function": ORDER, "fixed": {"legs.to": ADA, "legs._amount": 1}}, "whole array"),
        ({"function": "f(uint8 arg1, uint8)", "bounds": {"arg1": {"max": 5}}}, "two arguments"),
        ({"max_value": "1"}, "not payable"),
        ({"function": "total() view returns (uint256)"}, "read tool"),
        ({"contract": "0x12"}, "not an address"),
    ],
)
def test_a_wrong_declaration_is_an_error(declare, settings_, message):
    with pytest.raises(ConfigurationError, match=message):
        declare(**settings_)


def test_a_read_tool_tells_a_value_from_a_revert_and_an_outage(sandbox, declare):
    total = declare("total() returns (uint256)", kit.contract_read_tool)
    assert (total.read_only, ask(total)["result"]) == (True, "0")
    reverted = ask(declare("closed() returns (bool)", kit.contract_read_tool))
    assert (reverted["reason"], reverted["result"]) == ("would_revert", None)
    assert "The vault is closed" in reverted["untrusted_detail"]
    sandbox.inject(Fault.SIMULATOR_DOWN, times=None)
    outage = ask(total)
    assert (outage["outcome"], outage["reason"], outage["result"]) == ("error", "unavailable", None)


FILE = f"""
[[call]]
name = "deposit"
description = "Deposits."
chain = "{CHAIN}"
contract = "{VAULT}"
function = "deposit"
abi = "vault.json"
bounds = {{ assets = {{ max = 100 }} }}

[[read]]
name = "total"
description = "All deposits."
chain = "{CHAIN}"
contract = "{VAULT}"
function = "total() returns (uint256)"
"""


@pytest.fixture
def tools_file(tmp_path):
    (tmp_path / "vault.json").write_text(json.dumps([DEPOSIT]))
    (tmp_path / "tools.toml").write_text(FILE, "utf-8-sig")
    return tmp_path / "tools.toml"


def test_tools_from_a_file_on_the_async_client(sandbox, settings, tools_file):
    async def run():
        async with AsyncKeeperHub(**settings) as hub:
            tools = kit.build_tools(CONTEXT, [kit.contract_tools_from_file(tools_file, client=hub)])
            await tools["deposit"].acall({"assets": "101", "task_id": "too much"})
            await tools["deposit"].acall({"assets": "100", "task_id": "t"})
            return json.loads(await tools["total"].acall({}))

    add_vault(sandbox)
    assert anyio.run(run)["result"] == "100"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("bounds =", "bound =", "'bound' is unknown; did you mean bounds"),
        ("[[read]]", "[[reads]]", "'reads' is unknown"),
        ("[[read]]", "[read]", "two brackets"),
        ('name = "total"', "", r"read\[0\].name: it is missing"),
        ('name = "deposit"', "name = 5", "name"),
        ('name = "total"', 'name = "two words"', "name"),
        ("Deposits.", "Dépôt", "not UTF-8"),
        ('"Deposits."', "5", "description"),
        ("vault.json", "missing.json", "missing.json"),
        ("100", "[" * 5000 + "]" * 5000, "nested more than 32 deep"),
        ('abi = "vault.json"', "client = 1", "'client' is unknown"),
        ("100", "1e2", r"bounds\.assets"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_in_the_file_is_named(settings, tools_file, old, new, message):
    tools_file.write_text(FILE.replace(old, new), "cp1252")
    with KeeperHub(**settings) as hub, pytest.raises(ConfigurationError, match=message):
        kit.contract_tools_from_file(tools_file, client=hub)


@pytest.mark.parametrize(
    "change",
    [
        {"legs": json.dumps([LEG])},
        {"legs": json.dumps([{"to": ADA, "amount": 5}])},
        {"legs": [json.dumps(LEG)]},
        {"arg1": "false"},
    ],
)
def test_json_that_a_client_turned_into_a_string_makes_the_same_call(sandbox, declare, change):
    tool = declare(ORDER, bounds=BOUNDS)
    assert ask(tool, **AN_ORDER | change | {"note": "[1]"})["outcome"] == "succeeded"
    assert ask(tool, **AN_ORDER | {"note": "[1]"})["paid_earlier"]
    assert sandbox.calls[0].args[-1] == "[1]"


@pytest.mark.parametrize(
    "legs", [json.dumps([LEG] * 3), json.dumps([LEG | {"amount": 10}]), "[" * 9999]
)
def test_such_a_string_is_held_to_the_same_bounds(declare, legs):
    answer = ask(declare(ORDER, bounds=BOUNDS), **AN_ORDER | {"legs": legs})
    assert answer["reason"] == "invalid_input"


def test_a_dotted_key_in_toml_names_a_field(sandbox, settings, tmp_path):
    add_vault(sandbox)
    (tmp_path / "tools.toml").write_text(f"""
        [[call]]
        name = "order"
        description = "Orders."
        chain = "{CHAIN}"
        contract = "{VAULT}"
        function = "{ORDER}"
        fixed = {{ legs.to = "{ADA}" }}
        bounds = {{ legs.max_items = 1, legs._amount = {{ max = 9 }} }}
    """)
    with KeeperHub(**settings) as hub:
        factory = kit.contract_tools_from_file(tmp_path / "tools.toml", client=hub)
        tool = kit.build_tools(CONTEXT, [factory])["order"]
        for legs in ([{"amount": "10"}], [{"amount": "1"}] * 2, [LEG]):
            assert ask(tool, **AN_ORDER | {"legs": legs})["reason"] == "invalid_input"
        assert ask(tool, **AN_ORDER | {"legs": [{"amount": "9"}]})["outcome"] == "succeeded"


def test_an_allowance_and_the_call_after_it_are_told_to_use_two_ids(declare):
    allow = declare("approve(address spender, uint256 n)", contract="USDC", abi=None)
    assert "its own task_id" in ask(declare(), assets="1", task_id="t")["conclusion"]
    ask(allow, spender=VAULT, n="100", task_id="t")
    assert "another task_id" in ask(declare(), assets="100", task_id="t")["conclusion"]
    changed = ask(allow, spender=VAULT, n="101", task_id="t")["conclusion"]
    assert "never send it under another id" in changed
