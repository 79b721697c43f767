import re

import pytest

import keeperhub_agentkit
from tests.keeperhub_agentkit.support import run_python

pytestmark = pytest.mark.slow


def test_the_registry_loads_no_agentkit():
    code = """
import sys
from keeperhub_agentkit import Tool, ToolContext, build_tools, keeperhub_tools
print("coinbase_agentkit" in sys.modules)
"""
    assert run_python(code) == "False\n"


def test_a_missing_extra_is_named():
    code = """
import sys
sys.modules["pydantic"] = sys.modules["coinbase_agentkit"] = None
import keeperhub_agentkit, keeperhub_core
for name in keeperhub_agentkit._LAZY:
    try:
        getattr(keeperhub_agentkit, name)
    except ImportError as error:
        assert isinstance(error, keeperhub_core.KeeperHubError)
        print(error)
"""
    output = run_python(code)
    for extra, names in {
        "tools": ["Tool", "ToolContext", "build_tools", "keeperhub_tools"],
        "agentkit": [
            "KeylessWalletProvider",
            "keeperhub_action_provider",
            "tool_action_provider",
            "to_agentkit_action",
        ],
    }.items():
        for name in names:
            assert f'.{name} needs the extra "{extra}": pip install "keeperhub-sdk[' in output


def test_each_adapter_and_the_mcp_command_name_their_missing_extra():
    code = """
import importlib, sys
for name in ("mcp", "langchain_core", "agents", "pydantic_ai", "pydantic"):
    sys.modules[name] = None
for name in ("langchain", "openai_agents", "pydantic_ai"):
    try:
        importlib.import_module(f"keeperhub_agentkit.{name}")
    except ImportError as error:
        print(error)
from click.testing import CliRunner
from keeperhub_agentkit._mcp_command import main
print(CliRunner().invoke(main, ["--sandbox"]).stderr)
"""
    extras = re.findall(r'pip install "keeperhub-sdk\[(.*?)\]"', run_python(code))
    assert extras == ["langchain", "openai-agents", "pydantic-ai", "mcp"]


def test_a_star_import_needs_no_agentkit():
    code = """
import sys
sys.modules["coinbase_agentkit"] = None
from keeperhub_agentkit import *
print(keeperhub_tools.__name__, "keeperhub_action_provider" in dir())
"""
    assert run_python(code) == "keeperhub_tools False\n"


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="Tools"):
        _ = keeperhub_agentkit.Tools
