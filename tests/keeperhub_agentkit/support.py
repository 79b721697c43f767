"""What the tests of the tools share."""

import json
import subprocess
import sys

from pydantic import BaseModel

import keeperhub_agentkit as kit
from keeperhub_agentkit import Tool, ToolContext
from tests.paths import ROOT

CONTEXT = ToolContext(chain="base-sepolia")
ADA = "0x" + "ad" * 20
INVOICE = {"recipient_address": ADA, "amount": "1.5", "token": "USDC", "task_id": "invoice-42"}


class Greeting(BaseModel):
    who: str
    times: int = 2


def tool(name="greet", **fields):
    defaults = {"description": "Greets.", "input_model": Greeting, "function": lambda args: args}
    return Tool(name=name, **defaults | fields)


def offering(*tools):
    return lambda context: tools


def actions_of(*providers, wallet_chain="base-sepolia", wallet=None):
    # Imported here, so that collecting the suite does not wait for it.
    from coinbase_agentkit import AgentKit, AgentKitConfig

    wallet = wallet or kit.KeylessWalletProvider(chain=wallet_chain)
    config = AgentKitConfig(wallet_provider=wallet, action_providers=list(providers))
    return AgentKit(config).get_actions()


class Agent:
    """Calls the two KeeperHub tools as a model does, by default about ``INVOICE``."""

    def __init__(self, transfer, status):
        self.call_transfer, self.call_status = transfer, status

    def pay(self, **changes):
        return json.loads(self.call_transfer(INVOICE | changes))

    def status(self, **ids):
        return json.loads(self.call_status(ids or {"task_id": INVOICE["task_id"]}))


def verdict(answer):
    return answer["outcome"], answer["reason"]


def sends(sandbox):
    return sum(request.kind == "send" for request in sandbox.requests)


def run_python(code):
    """Runs code in a new interpreter, held to loopback like the suite, and gives its output."""
    guarded = f"from tests.conftest import _refused\n{code}\nassert not _refused, _refused"
    done = subprocess.run(
        [sys.executable, "-c", guarded],
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
