"""Runs ``deposit.py`` on a local chain, loses both replies, and kills it between its two calls.

It needs anvil on the PATH, and ``pip install ".[contracts]" vyper``. It needs no account:
KeeperHub's part is played by the sandbox.
"""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import httpx
import vyper

from keeperhub_async.testing import Fault, Sandbox

HERE = Path(__file__).parent
USDC = "0x036cbd53842c5426634e7929541ec2318f3dcf7e"
VAULT = "0x" + "7a" * 20
APPROVAL = "0x8c5be1e5ebec7d5bd14f71427d1e84f3dd0314c0f7b2291e5b200ac8c7c3b925"  # Its first topic.


@contextlib.contextmanager
def anvil():
    """Starts a node with Base Sepolia's chain id, and yields its URL."""
    command = ["anvil", "--host", "127.0.0.1", "--port", "0", "--chain-id", "84532"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, process_group=0) as node:
        try:
            listening = next(line for line in node.stdout if line.startswith("Listening on"))
            threading.Thread(target=node.stdout.read, daemon=True).start()  # Keeps the pipe empty.
            yield f"http://{listening.split()[-1]}"
        finally:
            os.killpg(node.pid, signal.SIGKILL)  # npm's anvil is a wrapper around the real one.


def rpc(url, method, *params):
    request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return httpx.post(url, json=request, trust_env=False).json()["result"]


def deploy(url, source, address):
    compiled = vyper.compile_code((HERE / source).read_text(), output_formats=["bytecode_runtime"])
    rpc(url, "anvil_setCode", address, compiled["bytecode_runtime"])


def main():
    with tempfile.TemporaryDirectory() as folder, anvil() as url, Sandbox(node_url=url) as sandbox:
        deploy(url, "dollar.vy", USDC)
        deploy(url, "vault.vy", VAULT)
        sandbox.set_balance("base-sepolia", "USDC", 100)
        command = [sys.executable, HERE / "deposit.py", "--vault", VAULT, "--node", url]
        settings = os.environ | {
            "KEEPERHUB_API_KEY": sandbox.api_key,
            "KEEPERHUB_BASE_URL": sandbox.url,
            "KEEPERHUB_JOURNAL": f"{folder}/journal.db",
        }

        print("First run: the reply to the approval is lost, and then the process is killed.")
        sandbox.inject(Fault.REPLY_LOST)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([*command, "--ask"], env=settings, **pipes) as first:
            print(first.stdout.readline(), end="")
            first.kill()

        print("Second run, after KeeperHub's keys have expired: the deposit's reply is lost.")
        sys.stdout.flush()
        sandbox.advance(2 * 86_400)
        sandbox.inject(Fault.REPLY_LOST)
        subprocess.run(command, env=settings, check=True)

        sends = sum(request.kind == "send" for request in sandbox.requests)
        approvals = rpc(url, "eth_getLogs", {"fromBlock": "0x0", "topics": [APPROVAL]})
        deposits = rpc(url, "eth_getLogs", {"fromBlock": "0x0", "address": VAULT})
        print(f"Requests to send: {sends}.")
        print(f"On the chain: {len(approvals)} approval and {len(deposits)} deposit.")


if __name__ == "__main__":
    main()
