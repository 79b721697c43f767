"""The examples, and LangChain's own agent loop over AgentKit's adapter."""

import json
import re
from importlib.util import find_spec

import pytest

from tests.keeperhub_agentkit.support import run_python
from tests.needs import need

pytestmark = pytest.mark.slow

need(find_spec("coinbase_agentkit_langchain"), "coinbase-agentkit-langchain, of the extra 'dev'")

# This runs in another process, because the adapter permanently patches asyncio.
PROGRAM = """
import os, runpy, sys
os.environ["LANGSMITH_TRACING_V2"] = "false"
runpy.run_path("examples/agent_without_agentkit.py", run_name="__main__")
assert "coinbase_agentkit" not in sys.modules
print("---")
runpy.run_path("examples/agent.py", run_name="__main__")
print("---")
runpy.run_module("tests.keeperhub_agentkit.forgetful_agent", run_name="__main__")
"""


def outcomes_in(output):
    return re.findall(r": +(succeeded|failed|unknown|refused)\.", output)


# One test covers all three programs, because each process takes seconds to import AgentKit.
def test_the_examples_and_an_agent_that_loses_a_result_each_pay_once():
    without_agentkit, example, forgetful = run_python(PROGRAM).split("---\n")

    expected = ["succeeded", "succeeded", "refused", "refused", "succeeded"]
    assert outcomes_in(without_agentkit) == expected
    assert without_agentkit.endswith("Payments made: 1\n")

    assert "the tool timed out" in example
    assert outcomes_in(example) == ["refused", "refused", "succeeded", "succeeded"]
    assert example.endswith("Payments made: 1\n")

    report = json.loads(forgetful)
    lost, misspelt, invented, repeated = report["seen"]
    assert lost == {"error": "timed out"}
    assert (misspelt["reason"], misspelt["outcome"]) == ("invalid_input", "refused")
    assert "tokenAddress" in misspelt["message"]
    assert (invented["reason"], invented["related_task_id"]) == ("duplicate", "invoice-42")
    assert (repeated["outcome"], repeated["paid_earlier"]) == ("succeeded", True)
    assert report["paid"] == [repeated["transaction_hash"]]
