import functools

import pytest

from keeperhub_agentkit import ToolContext, ToolRegistrationError, build_tools
from keeperhub_core import Chain, KeeperHubError
from tests.keeperhub_agentkit.support import CONTEXT, offering, tool


def test_a_context_takes_a_chain_in_any_form():
    assert ToolContext(chain=84532) == CONTEXT
    assert ToolContext(chain=Chain(id=31337, name="anvil")).chain_id == 31337
    with pytest.raises(KeeperHubError, match="bnb-mainnet, bnb-testnet"):
        ToolContext(chain="bnb")


def test_no_factories_give_no_tools():
    assert build_tools(CONTEXT) == build_tools(CONTEXT, []) == {}


def test_factories_run_once_with_the_context_and_keep_their_order():
    seen = []

    def generating(context):
        seen.append(context)
        yield tool("z")
        yield tool("Mixed-Case")

    assert list(build_tools(CONTEXT, [generating, offering(tool("a"))])) == ["z", "Mixed-Case", "a"]
    assert seen == [CONTEXT]


def test_supports_chain_chooses_between_tools_of_one_name():
    main = tool(supports_chain=lambda chain_id: chain_id == 8453)
    test = tool(supports_chain=lambda chain_id: chain_id == 84532)
    assert build_tools(CONTEXT, [offering(main, test)]) == {"greet": test}
    assert build_tools(ToolContext(chain=1), [offering(main, test)]) == {}


def test_a_prefix_renames_a_copy():
    greet = tool()
    assert build_tools(CONTEXT, [offering(greet)], prefix="eu_")["eu_greet"].name == "eu_greet"
    assert greet.name == "greet"


@pytest.mark.parametrize("prefix", ["eu.", "x" * 60])
def test_a_prefix_must_leave_a_valid_name(prefix):
    with pytest.raises(ToolRegistrationError, match=f"'{prefix}greet'"):
        build_tools(CONTEXT, [offering(tool())], prefix=prefix)


def test_a_duplicate_names_both_factories():
    def first(context):
        return [tool()]

    with pytest.raises(ToolRegistrationError, match=r"'greet'.*\[0\] \(first\).*\[1\] \(<lambda"):
        build_tools(CONTEXT, [first, offering(tool())])


def test_a_failing_factory_is_named_without_its_settings():
    error = OSError("no price feed")

    def prices(context, api_key):
        yield tool()
        raise error

    with pytest.raises(ToolRegistrationError, match=r"\(prices\) failed: .*price feed") as caught:
        build_tools(CONTEXT, [functools.partial(prices, api_key="kh_secret")])
    assert caught.value.__cause__ is error
    assert "kh_secret" not in str(caught.value)


async def async_factory(context):
    return []


@pytest.mark.parametrize(
    ("factory", "problem"),
    [
        (lambda _: None, "must give a list of tools, not None"),
        (lambda _: tool(), "must give a list of tools, not Tool"),
        (lambda _: ["greet"], "'greet', which is not a Tool"),
        (lambda _: [tool("a b")], "tool 'a b'"),
        (async_factory, "is async"),
        (tool(), "not callable"),
        (offering(tool(supports_chain=lambda _: 1 / 0)), "'greet'.*ZeroDivisionError"),
        (offering(tool(supports_chain=lambda _: None)), "'greet'.*True or False, not None"),
    ],
)
def test_a_broken_factory_or_supports_chain_is_named(factory, problem):
    with pytest.raises(ToolRegistrationError, match=problem) as caught:
        build_tools(CONTEXT, [offering(), factory])
    assert "factories[1]" in str(caught.value)


@pytest.mark.parametrize(
    ("name", "value"), [("context", 84532), ("factories", offering()), ("prefix", None)]
)
def test_a_wrong_argument_is_named(name, value):
    with pytest.raises(ToolRegistrationError, match=f"^{name} must be"):
        build_tools(**{"context": CONTEXT, name: value})


def test_a_factory_is_told_the_prefix_and_the_callers_context_is_left_alone():
    def pointing(context):
        return [tool(description=f"See {context.prefix}other.")]

    assert build_tools(CONTEXT, [pointing], prefix="eu_")["eu_greet"].description == "See eu_other."
    assert build_tools(CONTEXT, [pointing])["greet"].description == "See other."
