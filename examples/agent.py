"""A LangChain agent that pays through AgentKit, loses the result, and still pays only once.

    pip install ".[agentkit]" coinbase-agentkit-langchain
    python examples/agent.py

It needs no keys and no network: KeeperHub is the sandbox, and the model follows a script.
"""

import json
import tempfile
from pathlib import Path

from coinbase_agentkit import AgentKit, AgentKitConfig
from coinbase_agentkit_langchain import get_langchain_tools
from langchain_core.language_models import FakeMessagesListChatModel
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from keeperhub_agentkit import (
    KeylessWalletProvider,
    answer_validation_error,
    keeperhub_action_provider,
)
from keeperhub_async import KeeperHub
from keeperhub_async.testing import Sandbox
from keeperhub_core import Limits

ADA = "0x" + "ad" * 20
INVOICE = {"recipient_address": ADA, "amount": "25", "token": "USDC", "task_id": "invoice-42"}


def payment_tools(hub):
    provider = keeperhub_action_provider(
        client=hub,
        limits=Limits(recipients=[ADA], max_per_transfer={"USDC": 50}, daily_budget={"USDC": 200}),
    )
    wallet = KeylessWalletProvider(chain="base-sepolia")
    agentkit = AgentKit(AgentKitConfig(wallet_provider=wallet, action_providers=[provider]))
    tools = get_langchain_tools(agentkit)
    for tool in tools:
        # LangChain checks the arguments first, and would raise at a wrong one.
        tool.handle_validation_error = answer_validation_error
    return tools


def scripted_model():
    """Makes a model's usual mistakes. A real one is `your_chat_model.bind_tools(tools)`."""
    calls = [
        ("keeperhub_transfer", INVOICE),
        ("keeperhub_transfer", INVOICE | {"task_id": "invoice-42-retry"}),
        ("keeperhub_transfer", INVOICE | {"amount": 25.0}),
        ("keeperhub_transfer", INVOICE),
        ("keeperhub_get_execution_status", {"task_id": "invoice-42"}),
    ]
    turns = [
        AIMessage("", tool_calls=[{"id": f"call-{number}", "name": name, "args": args}])
        for number, (name, args) in enumerate(calls, 1)
    ]
    return FakeMessagesListChatModel(responses=[*turns, AIMessage("Invoice 42 is paid.")])


def run_agent(model, tools, request, lose=()):
    """The usual loop, except that the results of the calls named in ``lose`` go missing."""
    by_name = {tool.name: tool for tool in tools}
    messages = [HumanMessage(request)]
    while True:
        messages.append(reply := model.invoke(messages))
        if not reply.tool_calls:
            return messages
        for call in reply.tool_calls:
            result = by_name[call["name"]].invoke(call)
            if call["id"] in lose:
                result = ToolMessage('{"error": "the tool timed out"}', tool_call_id=call["id"])
            messages.append(result)


def show(message):
    if isinstance(message, ToolMessage):
        result = json.loads(message.content)
        print("tool: ", result.get("error") or f"{result['outcome']}. {result['conclusion']}")
    elif isinstance(message, AIMessage):
        calls = [f"{call['name']}({call['args']})" for call in message.tool_calls]
        print("model:", message.content or " ".join(calls))
    else:
        print("user: ", message.content)


def main():
    with Sandbox() as sandbox, tempfile.TemporaryDirectory() as folder:
        # For the real service, KeeperHub() reads KEEPERHUB_API_KEY and keeps a lasting journal.
        journal = Path(folder, "journal.db")
        with KeeperHub(api_key=sandbox.api_key, base_url=sandbox.url, journal=journal) as hub:
            request = f"Pay invoice 42: 25 USDC to {ADA}."
            for message in run_agent(scripted_model(), payment_tools(hub), request, {"call-1"}):
                show(message)
        print(f"Payments made: {len(sandbox.payments)}")


if __name__ == "__main__":
    main()
