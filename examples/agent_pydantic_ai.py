"""A Pydantic AI agent whose large payment waits for a person, and is then paid once.

    pip install ".[pydantic-ai]"
    python examples/agent_pydantic_ai.py

It needs no keys and no network: KeeperHub is the sandbox, and the model follows a script.
"""

import asyncio

from pydantic_ai import Agent, DeferredToolRequests, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from keeperhub_agentkit import ToolContext, build_tools, keeperhub_tools
from keeperhub_agentkit.pydantic_ai import pydantic_ai_tools, retry_held_payments
from keeperhub_async import AsyncKeeperHub
from keeperhub_async.testing import Sandbox
from keeperhub_core import Limits, Transfer

Agent.instrument_all(False)  # This is the default: no traces are exported.

PAYEE = "0x" + "ad" * 20
PROMPT = "Pay invoice-42."
INVOICE = Transfer(
    task_id="invoice-42", chain="base-sepolia", recipient=PAYEE, amount="25", token="USDC"
)
LIMITS = Limits(daily_budget={"USDC": "200"}, ask_above={"USDC": "10"})


def scripted_model():
    parts = iter([ToolCallPart("keeperhub_pay", {"id": "invoice-42"}), TextPart("It is paid.")])
    return FunctionModel(lambda messages, info: ModelResponse([next(parts)]))


async def run_agent(hub, tools):
    agent = Agent(
        scripted_model(), tools=pydantic_ai_tools(tools), output_type=[str, DeferredToolRequests]
    )
    paused = await agent.run(PROMPT)

    for metadata in paused.output.metadata.values():
        request = metadata["keeperhub"]
        print(f"Waiting for approval: {request['task_id']}")
        # A person would decide here, or with `keeperhub approve` in another process.
        await hub.approve(request["task_id"], fingerprint=request["fingerprint"], by="finance")

    result = await agent.run(
        message_history=paused.all_messages(),
        deferred_tool_results=retry_held_payments(paused.output),
    )
    return result.output


async def main():
    # For the real service, AsyncKeeperHub(limits=LIMITS) reads KEEPERHUB_API_KEY, and keeps its
    # journal on disk. Never use ":memory:" with real money.
    with Sandbox() as sandbox:
        settings = {"api_key": sandbox.api_key, "base_url": sandbox.url, "journal": ":memory:"}
        async with AsyncKeeperHub(limits=LIMITS, **settings) as hub:
            factory = keeperhub_tools(client=hub, payables=lambda: [INVOICE])
            tools = build_tools(ToolContext(chain="base-sepolia"), [factory])
            print(await run_agent(hub, tools))
        print(f"Payments made: {len(sandbox.payments)}")


if __name__ == "__main__":
    asyncio.run(main())
