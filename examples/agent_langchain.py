"""A LangChain agent whose large payment waits for a person, and is then paid once.

    pip install ".[langchain]"
    python examples/agent_langchain.py

It needs no keys and no network: KeeperHub is the sandbox, and the model follows a script.
"""

import asyncio
import os

from langchain.agents import create_agent
from langchain_core.language_models import FakeMessagesListChatModel
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver

from keeperhub_agentkit import ToolContext, build_tools, keeperhub_tools
from keeperhub_agentkit.langchain import langchain_tools
from keeperhub_async import AsyncKeeperHub
from keeperhub_async.testing import Sandbox
from keeperhub_core import Limits, Transfer

os.environ["LANGSMITH_TRACING_V2"] = "false"

PAYEE = "0x" + "ad" * 20
PROMPT = "Pay invoice-42."
INVOICE = Transfer(
    task_id="invoice-42", chain="base-sepolia", recipient=PAYEE, amount="25", token="USDC"
)
LIMITS = Limits(daily_budget={"USDC": "200"}, ask_above={"USDC": "10"})


class ScriptedModel(FakeMessagesListChatModel):
    def bind_tools(self, tools, **options):
        return self


def scripted_model():
    call = {"id": "call-1", "name": "keeperhub_pay", "args": {"id": "invoice-42"}}
    return ScriptedModel(responses=[AIMessage("", tool_calls=[call]), AIMessage("It is paid.")])


async def run_agent(hub, tools):
    agent = create_agent(scripted_model(), langchain_tools(tools), checkpointer=InMemorySaver())
    config = {"configurable": {"thread_id": "1"}}
    state = await agent.ainvoke({"messages": [("user", PROMPT)]}, config)

    for interrupt in state["__interrupt__"]:
        request = interrupt.value
        print(f"Waiting for approval: {request['task_id']}")
        # A person would decide here, or with `keeperhub approve` in another process.
        await hub.approve(request["task_id"], fingerprint=request["fingerprint"], by="finance")

    state = await agent.ainvoke(None, config)
    return state["messages"][-1].content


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
