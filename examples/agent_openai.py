"""An OpenAI Agents SDK agent whose large payment waits for a person, and is then paid once.

    pip install ".[openai-agents]"
    python examples/agent_openai.py

It needs no keys and no network: KeeperHub is the sandbox, and the model follows a script.
"""

import asyncio

from agents import Agent, Runner, set_tracing_disabled
from agents.testing import ScriptedModel, assistant_message, function_call

from keeperhub_agentkit import ToolContext, build_tools, keeperhub_tools
from keeperhub_agentkit.openai_agents import apply_decisions, openai_agents_tools
from keeperhub_async import AsyncKeeperHub
from keeperhub_async.testing import Sandbox
from keeperhub_core import Limits, Transfer

set_tracing_disabled(True)  # Traces go to OpenAI, and include each payment's arguments.

PAYEE = "0x" + "ad" * 20
PROMPT = "Pay invoice-42."
INVOICE = Transfer(
    task_id="invoice-42", chain="base-sepolia", recipient=PAYEE, amount="25", token="USDC"
)
LIMITS = Limits(daily_budget={"USDC": "200"}, ask_above={"USDC": "10"})


def scripted_model():
    call = function_call("keeperhub_pay", {"id": "invoice-42"}, call_id="call-1")
    return ScriptedModel([[call], [assistant_message("It is paid.")]])


async def run_agent(hub, tools):
    agent = Agent(name="payer", model=scripted_model(), tools=openai_agents_tools(tools))
    state = (await Runner.run(agent, PROMPT)).to_state()

    for request in await apply_decisions(state, tools):
        print(f"Waiting for approval: {request.task_id}")
        # A person would decide here, or with `keeperhub approve` in another process.
        await hub.approve(request.task_id, fingerprint=request.fingerprint, by="finance")

    await apply_decisions(state, tools)
    return (await Runner.run(agent, state)).final_output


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
