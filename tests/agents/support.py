"""What the tests of the registry share."""

import subprocess
import sys
from pathlib import Path

from pydantic import BaseModel

from keeperhub_agentkit import Tool, ToolContext

CONTEXT = ToolContext(chain="base-sepolia")


class Greeting(BaseModel):
    who: str
    times: int = 2


def tool(name="greet", **fields):
    defaults = {"description": "Greets.", "input_model": Greeting, "function": lambda args: args}
    return Tool(name=name, **defaults | fields)


def offering(*tools):
    return lambda context: tools


def run_python(code):
    """Runs code in a new interpreter, held to loopback like the suite, and gives its output."""
    guarded = f"from tests.conftest import _refused\n{code}\nassert not _refused, _refused"
    done = subprocess.run(
        [sys.executable, "-c", guarded],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
