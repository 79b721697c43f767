"""A scripted JSON-RPC node. tests/keeperhub_async/evm checks the same rules on a real one."""

import json

import attrs

from keeperhub_core.machine import CallNode
from tests.keeperhub_core.lifecycle.scenario import reply
from tests.support import PAYEE, invoice

BLOCK = 2_000_000
USDC = invoice().token
TRANSFER = "0xddf252ad1be2c89b69c2b068fc378daa952ba7f163c4a11628f55a4df523b3ef"


def log(sender, recipient=PAYEE, units=1_500_000, token=USDC):
    topics = [TRANSFER, *(f"0x{each[2:]:0>64}" for each in (sender, recipient))]
    return {"address": token, "topics": topics, "data": hex(units)}


@attrs.define
class Node:
    """Shows every transaction as a payment of the default invoice, until a field is changed."""

    sender: str
    logs: list
    target: str = USDC
    value: int = 0
    input: str = "0x"
    status: int | None = 1
    """None for no receipt."""
    status_of: dict = attrs.Factory(dict)
    head: int = BLOCK
    chain_id: int = 84532
    decimals: int | None = None
    broken: tuple = ()
    asked: list = attrs.Factory(list)
    now: object = None
    """Returns the time of its latest block. Its earlier blocks are all very old."""

    def __call__(self, command):
        if not isinstance(command, CallNode):
            return None
        assert command.chain_id == 84532
        request = json.loads(command.body)
        method = request["method"]
        self.asked.append(method)
        if method in self.broken:
            return reply({"error": "busy"})
        return reply({"result": getattr(self, method)(*request["params"])})

    def eth_chainId(self):
        return hex(self.chain_id)

    def eth_blockNumber(self):
        return hex(self.head)

    def eth_getBlockByNumber(self, block, full):
        time = int(self.now()) if block == "latest" else 0
        return {"number": hex(self.head), "timestamp": hex(time)}

    def eth_getTransactionCount(self, address, block):
        return "0x0"

    def eth_getLogs(self, query):
        return []  # test_settle.py searches the model's own node.

    def eth_getCode(self, address, block):
        return "0x60"

    def eth_call(self, call, block):
        assert (call, block) == ({"to": self.logs[0]["address"], "data": "0x313ce567"}, "latest")
        return "0x" if self.decimals is None else hex(self.decimals)

    def eth_getTransactionByHash(self, hash):
        assert len(hash) == 66
        fields = {"from": self.sender, "to": self.target, "input": self.input}
        return fields | {"value": hex(self.value)}

    def eth_getTransactionReceipt(self, hash):
        status = self.status_of.get(hash, self.status)
        if status is None:
            return None
        return {
            "transactionHash": hash,
            "status": hex(status),
            "blockNumber": hex(BLOCK),
            "gasUsed": hex(21000),
            "from": self.sender,
            "to": self.target,
            "logs": self.logs,
        }


def give_node(scenario, **settings):
    node = scenario.intercept = Node(scenario.service.wallet, [log(scenario.service.wallet)])
    node.now = lambda: scenario.service.now
    scenario.settings = {"chain_ids": frozenset({84532}), **settings}
    return node
