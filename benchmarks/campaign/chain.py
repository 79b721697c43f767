"""The campaign's second ledger: an anvil node."""

from contextlib import contextmanager

from eth_account import Account

from tests.keeperhub_async.evm import harness

from .erc20 import deploy_multicall
from .job import USDC


class Chain:
    """Payments are counted from the token's Transfer logs."""

    def __init__(self, node):
        self._node = node

    def __reduce__(self):
        # A worker needs only the node's address, and the node's process cannot be pickled.
        node = harness.Anvil()
        node.url, node.rpc = self._node.url, self._node.rpc
        return Chain, (node,)

    def settings(self, rng):
        # Each trial has its own wallet, so that trials that run at once share no nonce.
        key = rng.randbytes(32)
        wallet = Account.from_key(key).address.lower()
        self._node.set_balance(wallet, "native", 1)
        self._node.set_balance(wallet, USDC, 1000)
        url = self._node.url
        return {"node_url": url, "wallet": wallet}, {"node_url": url, "private_key": key}

    def count(self, sandbox, job):
        return len(self._node.payments(USDC, job.recipient))

    def reset(self):
        """Every client pays the same recipients, so each one needs a fresh chain."""
        self._node.reset()
        deploy_multicall(self._node)


@contextmanager
def local_chain():
    if lacking := harness.missing():
        raise SystemExit(f"The chain campaign needs {lacking}.")
    with harness.Anvil() as node:
        yield Chain(node)
