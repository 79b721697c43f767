"""The examples for the frameworks and MCP, and the agent loops that the guide shows."""

import runpy

import pytest

from tests.keeperhub_agentkit.support import INVOICE
from tests.paths import ROOT
from tests.test_docs import run_page, text_of

pytestmark = [pytest.mark.slow, pytest.mark.frameworks]


def run_example(name):
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")


@pytest.mark.usefixtures("loops")
@pytest.mark.parametrize("name", ["agent_langchain.py", "agent_openai.py", "agent_pydantic_ai.py"])
def test_a_frameworks_example_waits_and_then_pays_once(name, capsys):
    run_example(name)
    expected = "Waiting for approval: invoice-42\nIt is paid.\nPayments made: 1\n"
    assert capsys.readouterr().out == expected


def test_the_mcp_example_pays_once(mcp, capfd, monkeypatch):
    from mcp.client import stdio

    inherited = [*stdio.DEFAULT_INHERITED_ENV_VARS, "PYTHONPATH"]
    monkeypatch.setattr(stdio, "DEFAULT_INHERITED_ENV_VARS", inherited)
    run_example("agent_mcp.py")
    lines = capfd.readouterr().out.splitlines()
    assert [line.split(".")[0] for line in lines[:3]] == ["succeeded", "succeeded", "refused"]
    assert "The wallet holds 975 USDC." in lines


@pytest.mark.anyio
async def test_the_guides_loops_pay_only_what_the_person_approves(loops, sandbox, monkeypatch):
    monkeypatch.setenv("KEEPERHUB_API_KEY", sandbox.api_key)
    monkeypatch.setenv("KEEPERHUB_BASE_URL", sandbox.url)
    guide = run_page(text_of("frameworks.md"), sandbox)
    guide["input"] = lambda question: "yes" if question.startswith("Pay 1") else "no"

    def turns(*amounts):
        changes = [{"task_id": f"task-{each}", "amount": each} for each in amounts]
        return [[("keeperhub_transfer", INVOICE | each) for each in changes]]

    async with guide["hub"]:
        model = loops.LangChainLoop([], turns("11", "91")).model
        assert await guide["run_langchain"](model, loops.InMemorySaver(), "Pay.") == "Done."
        model = loops.OpenAIAgentsLoop([], turns("12", "92")).agent.model
        assert await guide["run_openai"](model, "Pay.") == "Done."
        model = loops.PydanticAILoop([], turns("13", "93")).agent.model
        assert await guide["run_pydantic_ai"](model, "Pay.") == "Done."
    assert [payment.amount for payment in sandbox.payments] == [11, 12, 13]
