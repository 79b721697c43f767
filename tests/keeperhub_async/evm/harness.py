"""An anvil node on loopback with our contracts on it, for tests and benchmarks.

::

    with Anvil() as chain, Sandbox(node_url=chain.url) as sandbox:
        ...
        assert len(chain.payments(USDC)) == 1

Every token has 6 decimals. The wallet and the Safe each start with 1,000 of every token and
10,000 of the coin.
"""

import hashlib
import importlib.metadata
import importlib.util
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import NamedTuple

from keeperhub_async.testing._node import Rpc, calldata, topic

CHAIN_ID = 84532
USDC = "0x036cbd53842c5426634e7929541ec2318f3dcf7e"
NO_RETURN = "0x" + "a1" * 20
RETURNS_FALSE = "0x" + "a2" * 20
FEE_TAKING = "0x" + "a3" * 20
RELAY = "0x" + "b1" * 20
SAFE = "0x" + "b2" * 20
GAS_STATION = "0x5af5194b4b0909eb978e3cf1e25333852277f07d"

_TOKENS = {
    "ordinary": USDC,
    "no_return": NO_RETURN,
    "returns_false": RETURNS_FALSE,
    "fee_taking": FEE_TAKING,
}
_CONTRACTS = {**_TOKENS, "relay": RELAY, "safe": SAFE, "gas_station": GAS_STATION}
_HERE = Path(__file__).parent


class Paid(NamedTuple):
    sender: str
    recipient: str
    amount: Decimal
    hash: str


def missing():
    """What the harness needs and cannot find, or None."""
    if not shutil.which("anvil"):
        return "anvil on PATH (npm package @foundry-rs/anvil)"
    return None if importlib.util.find_spec("vyper") else "vyper"


@cache
def runtime_code():
    """Each contract's code by name. Compiling takes seconds, so the result is kept on disk."""
    sources = b"".join(path.read_bytes() for path in sorted(_HERE.glob("contracts/*.vy")))
    digest = hashlib.sha256(sources + importlib.metadata.version("vyper").encode()).hexdigest()
    kept = _HERE / "__pycache__" / f"contracts-{digest[:16]}.json"
    with suppress(OSError, ValueError):
        return json.loads(kept.read_text())
    command = [sys.executable, "-m", "vyper", "-f", "bytecode_runtime"]
    files = [f"{name}.vy" for name in _CONTRACTS]
    output = subprocess.check_output(command + files, cwd=_HERE / "contracts", text=True)
    code = dict(zip(_CONTRACTS, output.split(), strict=True))
    with suppress(OSError):
        kept.parent.mkdir(exist_ok=True)
        kept.write_text(json.dumps(code))
    return code


class Anvil:
    """``url`` is the node, ``wallet`` its first account, ``rpc(method, *params)`` any call."""

    def __init__(self, chain_id=CHAIN_ID):
        self.chain_id = chain_id

    def __enter__(self):
        with ExitStack() as stack:
            log = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "anvil.log"
            process = subprocess.Popen(
                ["anvil", "--host", "127.0.0.1", "--port", "0", "--chain-id", str(self.chain_id)],
                stdin=subprocess.DEVNULL,
                stdout=stack.enter_context(log.open("wb")),
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
            stack.callback(_kill, process)
            code = runtime_code()
            self.url = _await_url(process, log)
            self.rpc = Rpc(self.url)
            self.wallet = self.rpc("eth_accounts")[0]
            for name, address in _CONTRACTS.items():
                self.deploy(code[name], address)
            for holder in (self.wallet, SAFE):
                self.set_balance(holder, "native", 10_000)
                for token in _TOKENS.values():
                    self.set_balance(holder, token, 1000)
            self.mine()
            self._snapshot = self.rpc("evm_snapshot")
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exc_info):
        self._stack.close()

    def reset(self):
        """Go back to how the chain started."""
        self.rpc("anvil_dropAllTransactions")
        self.rpc("evm_revert", self._snapshot)
        self._snapshot = self.rpc("evm_snapshot")
        self.automine(True)

    def deploy(self, code, address):
        self.rpc("anvil_setCode", address, code)

    def set_balance(self, holder, token, amount):
        if token == "native":
            self.rpc("anvil_setBalance", holder, hex(int(Decimal(amount).scaleb(18))))
        else:
            self.rpc("anvil_dealERC20", holder, token, hex(int(Decimal(amount).scaleb(6))))

    def balance(self, holder, token):
        if token == "native":
            return Decimal(int(self.rpc("eth_getBalance", holder, "latest"), 16)).scaleb(-18)
        call = {"to": token, "data": calldata("balanceOf(address)", holder)}
        return Decimal(int(self.rpc("eth_call", call, "latest"), 16)).scaleb(-6)

    @property
    def height(self):
        return int(self.rpc("eth_blockNumber"), 16)

    def receipt(self, tx_hash):
        return self.rpc("eth_getTransactionReceipt", tx_hash)

    def mine(self, blocks=1):
        self.rpc("anvil_mine", hex(blocks))

    def automine(self, on):
        self.rpc("evm_setAutomine", on)

    def reorganise(self, tx_hash):
        """Replace the transaction's block, and all after it, with as many empty ones."""
        depth = self.height - int(self.receipt(tx_hash)["blockNumber"], 16) + 1
        self.rpc("anvil_reorg", depth, [])

    def payments(self, token=USDC, recipient=None):
        """The token's Transfer logs, oldest first. A fee is a log of its own, to the token."""
        topics = [topic("Transfer(address,address,uint256)")]
        logs = self.rpc("eth_getLogs", {"fromBlock": "0x0", "address": token, "topics": topics})
        paid = [
            Paid(
                "0x" + log["topics"][1][-40:],
                "0x" + log["topics"][2][-40:],
                Decimal(int(log["data"], 16)).scaleb(-6),
                log["transactionHash"],
            )
            for log in logs
        ]
        return [p for p in paid if recipient is None or p.recipient == recipient.lower()]


def _await_url(process, log):
    give_up = time.monotonic() + 30
    while process.poll() is None and time.monotonic() < give_up:
        if found := re.search(rb"Listening on (127\.0\.0\.1:\d+)\s", log.read_bytes()):
            return f"http://{found[1].decode()}"
        time.sleep(0.01)
    raise RuntimeError(f"anvil did not start: {log.read_text(errors='replace')[-2000:]}")


def _kill(process):
    # npm's anvil is a wrapper, and the node is its child.
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
