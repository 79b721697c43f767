import json
from decimal import Decimal
from importlib.util import find_spec

import anyio
import pytest

import keeperhub_agentkit as kit
from keeperhub_core import Chain, KeeperHubError
from tests.keeperhub_agentkit.support import (
    CONTEXT,
    Greeting,
    actions_of,
    offering,
    run_python,
    tool,
)
from tests.needs import need

pytestmark = pytest.mark.slow

need(find_spec("coinbase_agentkit"), "the extra 'agentkit'")


def action_of(tool):
    (action,) = actions_of(kit.tool_action_provider(CONTEXT, [offering(tool)]))
    return action


def test_a_tool_reaches_the_model_as_written_and_runs_silently(capfd, refused_hosts):
    action = action_of(tool())
    assert (action.name, action.description, action.args_schema) == ("greet", "Greets.", Greeting)
    assert json.loads(action.invoke({"who": "Ada", "other": 1})) == {"who": "Ada", "times": 2}
    assert capfd.readouterr() == ("", "")
    assert refused_hosts == []


def test_no_factories_give_no_actions_rather_than_the_wallets_own():
    assert actions_of(kit.tool_action_provider(CONTEXT)) == []


def test_supports_chain_is_asked_once_about_the_contexts_chain():
    asked = []

    def supports_chain(chain_id):
        asked.append(chain_id)
        return chain_id == 84532

    unsupported = tool("unsupported", supports_chain=lambda chain_id: chain_id == 1)
    provider = kit.tool_action_provider(
        CONTEXT, [offering(tool(supports_chain=supports_chain), unsupported)]
    )
    for _ in range(2):
        (action,) = actions_of(provider, wallet_chain=1)
        assert action.name == "greet"
        action.invoke({"who": "Ada"})
    assert asked == [84532]


def test_providers_share_nothing():
    def where(context):
        return [tool("chain", function=lambda _: context.chain_id)]

    main = kit.tool_action_provider(kit.ToolContext(chain=8453), [where], prefix="main_")
    test = kit.tool_action_provider(CONTEXT, [where], prefix="test_")
    actions_of(main)[0].name = "renamed"
    answers = [(action.name, action.invoke({"who": ""})) for action in actions_of(main, test)]
    assert answers == [("main_chain", "8453"), ("test_chain", "84532")]


def test_registration_fails_when_the_provider_is_made():
    with pytest.raises(kit.ToolRegistrationError, match="two tools are named 'greet'"):
        kit.tool_action_provider(CONTEXT, [offering(tool(), tool())])


def test_invoke_checks_its_arguments():
    with pytest.raises(kit.InvalidToolArguments, match="who: Field required"):
        action_of(tool()).invoke({})
    assert action_of(tool(on_invalid_arguments=lambda _: "refused")).invoke({}) == '"refused"'


@pytest.mark.anyio
async def test_an_async_tool_is_invoked_on_a_running_loop():
    async def later(args):
        await anyio.sleep(0)
        return args.who

    assert action_of(tool(function=later)).invoke({"who": "Ada"}) == '"Ada"'


def test_one_tool_becomes_an_action_without_asking_supports_chain():
    action = kit.to_agentkit_action(tool(supports_chain=pytest.fail))
    assert json.loads(action.invoke({"who": "Ada"}))["who"] == "Ada"
    with pytest.raises(kit.ToolRegistrationError, match="not a Tool"):
        kit.to_agentkit_action(offering())


@pytest.mark.parametrize(
    ("chain", "network_id", "chain_id"),
    [(84532, "base-sepolia", "84532"), (Chain(id=31337, name="anvil"), "anvil", "31337")],
)
def test_the_keyless_wallet_names_its_chain(chain, network_id, chain_id):
    network = kit.KeylessWalletProvider(chain=chain).get_network()
    assert dict(network) == {
        "protocol_family": "evm",
        "network_id": network_id,
        "chain_id": chain_id,
    }


@pytest.mark.parametrize(
    ("method", "args"),
    [
        ("get_address", ()),
        ("get_balance", ()),
        ("sign_message", ("hello",)),
        ("native_transfer", ("0x" + "11" * 20, Decimal(1))),
    ],
)
def test_the_keyless_wallet_makes_nothing_up(method, args):
    with pytest.raises(KeeperHubError, match="the keyless wallet"):
        getattr(kit.KeylessWalletProvider(chain=1), method)(*args)


def test_tools_run_where_asyncio_is_patched_as_the_adapters_patch_it():
    need(find_spec("nest_asyncio"), "nest_asyncio, which comes with AgentKit's adapters")
    # This runs in another process, because the patch cannot be undone.
    code = """
import asyncio, nest_asyncio
from tests.keeperhub_agentkit.support import tool
nest_asyncio.apply()

async def later(args):
    await asyncio.sleep(0)
    return args.who

greet = tool(function=later)

async def on_the_loop():
    print(greet.call({"who": "b"}), await asyncio.to_thread(greet.call, {"who": "c"}))

print(greet.call({"who": "a"}))
asyncio.run(on_the_loop())
"""
    assert run_python(code).split() == ['"a"', '"b"', '"c"']
