"""AgentKit's own ERC-20 transfer, signed by a local key, with its receipt polling broken."""

import subprocess
import sys
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from coinbase_agentkit import (
    AgentKit,
    AgentKitConfig,
    EthAccountWalletProvider,
    EthAccountWalletProviderConfig,
    erc20_action_provider,
)
from coinbase_agentkit.action_providers.erc20.utils import MULTICALL3_ADDRESS
from eth_account import Account
from web3 import HTTPProvider

from .job import CHAIN_ID, USDC, Verdict


def deploy_multicall(chain):
    """AgentKit reads a token through Multicall3, which a new anvil chain lacks."""
    chain.deploy(_multicall_code(), MULTICALL3_ADDRESS)


@cache
def _multicall_code():
    command = [sys.executable, "-m", "vyper", "-f", "bytecode_runtime", "multicall.vy"]
    return subprocess.check_output(command, cwd=Path(__file__).parent, text=True).strip()


class _Node(HTTPProvider):
    receipts_fail = True

    def make_request(self, method, params):
        if self.receipts_fail and method == "eth_getTransactionReceipt":
            raise ConnectionError("the connection closed before a reply")
        return super().make_request(method, params)


@contextmanager
def erc20(job):
    """Receipts cannot be read during the first call. Later calls can read them."""
    wallet = EthAccountWalletProvider(
        EthAccountWalletProviderConfig(
            account=Account.from_key(job.private_key), chain_id=str(CHAIN_ID), rpc_url=job.node_url
        )
    )
    node = wallet.web3.provider = _Node(job.node_url)
    kit = AgentKit(
        AgentKitConfig(wallet_provider=wallet, action_providers=[erc20_action_provider()])
    )
    actions = {action.name: action for action in kit.get_actions()}
    arguments = {
        "amount": job.amount,
        "contract_address": USDC,
        "destination_address": job.recipient,
    }

    def pay():
        text = actions["ERC20ActionProvider_transfer"].invoke(arguments)
        node.receipts_fail = False
        if text.startswith("Transferred"):
            return Verdict.PAID
        # This is generous, since a model would more likely take the sentence for a failure.
        if text.startswith("Error transferring the asset"):
            return Verdict.UNKNOWN
        raise RuntimeError(f"AgentKit did not get as far as sending: {text}")

    yield pay
