"""An MCP client that starts the server on the sandbox, and makes the calls that a model would.

    pip install ".[mcp]"
    python examples/agent_mcp.py

It needs no keys and no network.
"""

import asyncio
import sys

from mcp import Client, StdioServerParameters

PAYEE = "0x" + "ad" * 20
INVOICE = {"recipient_address": PAYEE, "amount": "25", "token": "USDC", "task_id": "invoice-42"}

# This is the same as `keeperhub-mcp --sandbox`.
SERVER = StdioServerParameters(
    command=sys.executable, args=["-m", "keeperhub_agentkit.mcp", "--sandbox"]
)


async def main():
    async with Client(SERVER) as client:
        for arguments in (INVOICE, INVOICE, INVOICE | {"task_id": "invoice-42-retry"}):
            answer = (await client.call_tool("keeperhub_transfer", arguments)).structured_content
            print(f"{answer['outcome']}. {answer['conclusion']}")

        report = (await client.call_tool("keeperhub_get_balances", {})).structured_content
        for balance in report["balances"]:
            print(f"The wallet holds {balance['amount']} {balance['asset']}.")


if __name__ == "__main__":
    asyncio.run(main())
