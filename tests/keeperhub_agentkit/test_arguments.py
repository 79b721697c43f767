"""Arguments in the forms in which models really send them, and the schemas for Gemini."""

import json
from decimal import Decimal
from enum import StrEnum
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from keeperhub_agentkit import ToolContext, ToolRegistrationError, build_tools, keeperhub_tools
from keeperhub_async import AsyncKeeperHub
from keeperhub_core import Limits
from tests.keeperhub_agentkit.support import CONTEXT, INVOICE, Agent, sends, tool, verdict


def agent_on(chain, **options):
    tools = build_tools(ToolContext(chain=chain), [keeperhub_tools(**options)])
    return Agent(*(each.call for each in tools.values()))


@pytest.fixture
def agent(settings):
    return agent_on("base-sepolia", **settings | {"journal": ":memory:"})


def test_the_coins_name_means_the_native_coin(sandbox, agent):
    assert agent.pay(token="eth", amount="0.002")["outcome"] == "succeeded"
    assert agent.pay(token="native", amount="0.002")["paid_earlier"] is True
    assert [(each.token, each.amount) for each in sandbox.payments] == [
        ("native", Decimal("0.002"))
    ]


@pytest.mark.parametrize("chain", ["polygon-amoy", "tempo-testnet"])
def test_another_chains_coin_is_refused(sandbox, settings, chain):
    answer = agent_on(chain, **settings).pay(token="ETH", amount="0.002")
    assert verdict(answer) == ("refused", "invalid_input")
    assert sandbox.requests == []


def test_usdc_stays_the_token_where_the_coin_has_that_name(settings):
    assert agent_on("arc-testnet", **settings).pay()["transfer"]["token"] == "USDC"


def test_an_integer_is_taken_as_its_digits(sandbox, agent):
    assert agent.pay(amount=5, task_id=31)["task_id"] == "31"
    assert agent.pay(amount="5", task_id="31")["paid_earlier"] is True
    assert agent.status(task_id=31)["outcome"] == "succeeded"
    assert [each.amount for each in sandbox.payments] == [5]


@pytest.mark.parametrize(
    ("changes", "example"),
    [
        ({"amount": 2.5}, '"2.5"'),
        ({"amount": 5.0}, '"5.0"'),
        ({"amount": 1e-7}, '"0.0000001"'),
        ({"task_id": 2**53 + 1}, '"9007199254740993"'),
        ({"amount": True}, "valid string"),
    ],
)
def test_a_number_that_may_be_inexact_is_refused_with_an_example(sandbox, agent, changes, example):
    answer = agent.pay(**changes)
    assert verdict(answer) == ("refused", "invalid_input")
    assert example in answer["message"]
    assert sandbox.requests == []


def test_a_null_word_is_an_absent_id_and_never_a_task_id(sandbox, agent):
    execution_id = agent.pay()["execution_id"]
    for word in ("null", "None", " NULL ", "undefined", ""):
        assert agent.status(task_id="invoice-42", execution_id=word)["outcome"] == "succeeded"
        assert agent.status(task_id=word, execution_id=execution_id)["task_id"] == "invoice-42"
        assert verdict(agent.pay(task_id=word, amount="2")) == ("refused", "invalid_input")
    assert sends(sandbox) == 1


def test_two_ids_must_name_the_same_task(agent):
    first, second = agent.pay(), agent.pay(task_id="other", amount="2")
    answer = agent.status(task_id="invoice-42", execution_id=first["execution_id"])
    assert (answer["outcome"], answer["task_id"]) == ("succeeded", "invoice-42")
    answer = agent.status(task_id="invoice-42", execution_id=second["execution_id"])
    assert verdict(answer) == ("refused", "invalid_input")


@pytest.mark.anyio
async def test_two_ids_work_with_an_async_client(settings):
    async with AsyncKeeperHub(**settings) as hub:
        transfer, status = build_tools(CONTEXT, [keeperhub_tools(client=hub)]).values()
        paid = json.loads(await transfer.acall(INVOICE))
        ids = {name: paid[name] for name in ("task_id", "execution_id")}
        assert json.loads(await status.acall(ids))["outcome"] == "succeeded"


@pytest.mark.parametrize(
    ("changes", "limits"),
    [
        ({"amount": "25000000"}, None),
        ({"amount": 25000000}, Limits(max_per_transfer={"USDC": 50})),
        ({"amount": "2000000000000000", "token": "ETH"}, None),
    ],
)
def test_base_units_pay_nothing_and_can_be_corrected(sandbox, settings, changes, limits):
    agent = agent_on("base-sepolia", **settings, limits=limits)
    conclusion = agent.pay(**changes)["conclusion"]
    assert "is in whole units" in conclusion
    assert "fund" not in conclusion
    assert sandbox.payments == []
    assert agent.pay(amount="25")["outcome"] == "succeeded"


def test_an_ordinary_amount_over_the_cap_is_not_called_base_units(agent):
    answer = agent.pay(amount="250")
    assert answer["outcome"] == "failed"
    assert "base units" not in answer["conclusion"]


def test_the_gemini_schemas_have_no_refused_keyword_and_strays_are_still_refused(settings):
    transfer, status = build_tools(CONTEXT, [keeperhub_tools(**settings)]).values()
    assert transfer.gemini_schema.keys() == {"type", "required", "properties"}
    assert transfer.gemini_schema["properties"]["amount"].keys() == {"type", "description"}
    task_id = status.gemini_schema["properties"]["task_id"]
    assert task_id == {"type": "string", "nullable": True, "description": task_id["description"]}
    answer = json.loads(transfer.call(INVOICE | {"network": "base-mainnet"}))
    assert verdict(answer) == ("refused", "invalid_input")


def test_a_gemini_schema_inlines_nested_models():
    class Size(StrEnum):
        SMALL = "small"
        LARGE = "large"

    class Line(BaseModel, extra="forbid"):
        title: Size = Field(description="How big.")
        pair: tuple[int, str]

    class Order(BaseModel):
        lines: list[Line] | None = None
        version: Literal[1] = 1

    pair = {"anyOf": [{"type": "integer"}, {"type": "string"}]}
    line = {
        "title": {"type": "string", "enum": ["small", "large"], "description": "How big."},
        "pair": {"type": "array", "minItems": 2, "maxItems": 2, "items": pair},
    }
    assert tool(input_model=Order).gemini_schema["properties"] == {
        "lines": {
            "type": "array",
            "nullable": True,
            "items": {"type": "object", "required": ["title", "pair"], "properties": line},
        },
        "version": {"type": "integer"},
    }


def test_a_recursive_model_has_no_gemini_schema():
    class Tree(BaseModel):
        children: list["Tree"]

    with pytest.raises(ToolRegistrationError, match="Tree contains itself"):
        _ = tool(input_model=Tree).gemini_schema
