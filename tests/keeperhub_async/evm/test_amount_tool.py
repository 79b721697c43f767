"""One tool call makes a vault deposit on a real EVM, judged by the chain's own logs."""

import json

import pytest

from keeperhub_agentkit import ToolContext, build_tools, contract_call_tool
from keeperhub_async import KeeperHub
from keeperhub_async.testing import Fault, Sandbox
from keeperhub_core import Policy
from tests.keeperhub_async.evm.harness import USDC, topic
from tests.paths import ROOT

VAULT = "0x" + "7a" * 20

pytestmark = pytest.mark.slow


def test_a_deposit_survives_lost_replies_and_a_restart_between_its_steps(chain, tmp_path):
    import vyper

    for name, address in (("dollar", USDC), ("vault", VAULT)):
        source = (ROOT / "examples" / "vault" / f"{name}.vy").read_text()
        compiled = vyper.compile_code(source, output_formats=["bytecode_runtime"])
        chain.deploy(compiled["bytecode_runtime"], address)
    chain.set_balance(chain.wallet, USDC, 100)

    def deposit(on_step=None):
        sandbox.inject(Fault.REPLY_LOST)
        with KeeperHub(
            api_key=sandbox.api_key,
            base_url=sandbox.url,
            journal=tmp_path / "journal.db",
            rpc_urls={"base-sepolia": chain.url},
            policy=Policy(backoff=0.005, max_backoff=0.05),
            on_step=on_step,
        ) as hub:
            factory = contract_call_tool(
                name="deposit",
                description="Deposits USDC.",
                chain="base-sepolia",
                contract=VAULT,
                function="deposit(uint256 assets, address receiver) returns (uint256)",
                amount={"argument": "assets", "token": "USDC"},
                fixed={"receiver": chain.wallet},
                client=hub,
            )
            tool = build_tools(ToolContext(chain="base-sepolia"), [factory])["deposit"]
            return json.loads(tool.call({"assets": "8", "task_id": "savings"}))

    def stop_before_the_deposit(step):
        if (step.kind, step.task_id) == ("started", "savings"):
            raise KeyboardInterrupt

    def allowances():
        topics = [topic("Approval(address,address,uint256)")]
        logs = chain.rpc("eth_getLogs", {"fromBlock": "0x0", "address": USDC, "topics": topics})
        return [int(log["data"], 16) for log in logs]

    with Sandbox(node_url=chain.url, poll_interval=0.01, retry_after=0.01) as sandbox:
        with pytest.raises(KeyboardInterrupt):
            deposit(stop_before_the_deposit)
        assert (allowances(), chain.payments()) == ([8_000_000], [])
        sandbox.advance(2 * 86_400)  # KeeperHub forgets its idempotency keys.
        assert [deposit()["paid_earlier"] for _ in range(2)] == [False, True]
    assert allowances() == [8_000_000]
    assert [(each.recipient, each.amount) for each in chain.payments()] == [(VAULT, 8)]
