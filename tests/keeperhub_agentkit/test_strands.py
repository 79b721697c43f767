"""The provider through AgentKit's Strands adapter, which drops the arguments it does not know."""

import json
from importlib.util import find_spec

import pytest

from tests.keeperhub_agentkit.support import run_python

# The adapter holds other packages back, so no extra has it. CI installs it for this file alone.
_IS_ABSENT = not find_spec("coinbase_agentkit_strands_agents")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(_IS_ABSENT, reason="needs the Strands adapter")]

# Importing the adapter patches asyncio, so this runs in an interpreter of its own.
PROGRAM = """
import asyncio, json
from keeperhub_agentkit import keeperhub_action_provider
from keeperhub_async.testing import Sandbox
from tests.keeperhub_agentkit.support import INVOICE, actions_of

async def use(tool, arguments):
    request = {"toolUseId": "1", "name": tool.tool_name, "input": arguments}
    return [event async for event in tool.stream(request, {})][-1].tool_result["content"][0]["text"]

with Sandbox(poll_interval=0.01) as sandbox:
    settings = {"api_key": sandbox.api_key, "base_url": sandbox.url, "journal": ":memory:"}
    actions = actions_of(keeperhub_action_provider(**settings))
    from coinbase_agentkit_strands_agents.strands_agents_tools import create_strands_tool

    transfer, status = map(create_strands_tool, actions)
    seen = []
    for more in ({"dry_run": True}, {"dryRun": True}, {"simulate": True}, {"dry_run": False}):
        text = asyncio.run(use(transfer, INVOICE | {"payee": None, "memo": None} | more))
        seen.append((len(sandbox.payments), text))
    seen.append((1, asyncio.run(use(status, {"task_id": "invoice-42", "execution_id": None}))))
print(json.dumps(seen))
"""


def test_only_a_call_that_says_it_is_no_dry_run_pays():
    payments, answers = zip(*json.loads(run_python(PROGRAM)), strict=True)
    assert payments == (0, 0, 0, 1, 1)
    assert "no dry run" in json.loads(answers[0])["conclusion"]
    assert all("dry_run" in each for each in answers[1:3])
    assert [json.loads(each)["outcome"] for each in answers[3:]] == ["succeeded"] * 2
