"""A program: LangChain's agent loop loses a payment's result, and the model asks again."""

import asyncio
import json

from coinbase_agentkit import AgentKit, AgentKitConfig
from coinbase_agentkit_langchain import get_langchain_tools
from langchain.agents import AgentExecutor, create_tool_calling_agent
from langchain_core.language_models import FakeMessagesListChatModel
from langchain_core.messages import AIMessage
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.utils.function_calling import convert_to_openai_tool

import keeperhub_agentkit as kit
from keeperhub_async.testing import Sandbox
from tests.keeperhub_agentkit.support import INVOICE

ATTEMPTS = [INVOICE, INVOICE | {"tokenAddress": "USDC"}, INVOICE | {"task_id": "again"}, INVOICE]


class Scripted(FakeMessagesListChatModel):
    def bind_tools(self, tools):
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools])


def lose_the_first_result(tool):
    function = tool.func

    def once(**arguments):
        tool.func = function
        function(**arguments)
        return '{"error": "timed out"}'

    tool.func = once


async def main(sandbox):
    provider = kit.keeperhub_action_provider(
        api_key=sandbox.api_key, base_url=sandbox.url, journal=":memory:"
    )
    wallet = kit.KeylessWalletProvider(chain="base-sepolia")
    agentkit = AgentKit(AgentKitConfig(wallet_provider=wallet, action_providers=[provider]))
    transfer, _ = tools = get_langchain_tools(agentkit)
    transfer.handle_validation_error = kit.answer_validation_error
    lose_the_first_result(transfer)

    turns = [
        AIMessage("", tool_calls=[{"id": str(number), "name": transfer.name, "args": arguments}])
        for number, arguments in enumerate(ATTEMPTS)
    ]
    model = Scripted(responses=[*turns, AIMessage("Paid.")])
    prompt = ChatPromptTemplate([("human", "{input}"), ("placeholder", "{agent_scratchpad}")])
    agent = create_tool_calling_agent(model, tools, prompt)
    executor = AgentExecutor(agent=agent, tools=tools, return_intermediate_steps=True)
    run = await executor.ainvoke({"input": "Pay invoice 42."})
    seen = [json.loads(result) for _, result in run["intermediate_steps"]]
    print(json.dumps({"seen": seen, "paid": [payment.hash for payment in sandbox.payments]}))


if __name__ == "__main__":
    with Sandbox() as sandbox:
        asyncio.run(main(sandbox))
