"""The KeeperHub tools in an async LangChain program, with no AgentKit.

    pip install ".[tools]" langchain-core
    python examples/agent_without_agentkit.py

Any framework is joined in the same way: give it a tool's name, description and JSON Schema, and
hand the model's arguments to ``acall``. This runs against the sandbox, with no keys.
"""

import asyncio
import json
import tempfile
from pathlib import Path

from langchain_core.tools import StructuredTool

from keeperhub_agentkit import ToolContext, build_tools, keeperhub_tools
from keeperhub_async import AsyncKeeperHub
from keeperhub_async.testing import Sandbox
from keeperhub_core import Limits

ADA = "0x" + "ad" * 20
RENT = {"recipient_address": ADA, "amount": "40", "token": "USDC", "task_id": "rent-2026-03"}

# In place of a model's tool calls.
CALLS = [
    ("keeperhub_transfer", RENT),
    ("keeperhub_transfer", RENT),
    ("keeperhub_transfer", RENT | {"task_id": "deposit", "amount": "400"}),
    ("keeperhub_transfer", RENT | {"chain": "base-mainnet"}),
    ("keeperhub_get_execution_status", {"task_id": "rent-2026-03"}),
]


def for_langchain(tool):
    async def run(**arguments):
        return await tool.acall(arguments)

    # Given a JSON Schema, LangChain leaves the checking to the tool, which answers in words.
    return StructuredTool(
        name=tool.name, description=tool.description, args_schema=tool.input_schema, coroutine=run
    )


async def main():
    with Sandbox() as sandbox, tempfile.TemporaryDirectory() as folder:
        journal = Path(folder, "journal.db")
        hub = AsyncKeeperHub(api_key=sandbox.api_key, base_url=sandbox.url, journal=journal)
        async with hub:
            factory = keeperhub_tools(client=hub, limits=Limits(max_per_transfer={"USDC": 50}))
            built = build_tools(ToolContext(chain="base-sepolia"), [factory])
            tools = {name: for_langchain(tool) for name, tool in built.items()}
            for name, arguments in CALLS:
                result = json.loads(await tools[name].ainvoke(arguments))
                print(f"{name}: {result['outcome']}. {result['conclusion']}")
        print(f"Payments made: {len(sandbox.payments)}")


if __name__ == "__main__":
    asyncio.run(main())
