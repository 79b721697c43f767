"""Serves the sandbox with a scripted vault, for the examples of docs/guides/contract-calls.md.

    python examples/sandbox_with_vault.py

Like ``keeperhub sandbox``, it prints the settings to paste into another terminal.
"""

import shlex
import tempfile

from keeperhub_async.testing import Sandbox

VAULT = "0x7a7a7a7a7a7a7a7a7a7a7a7a7a7a7a7a7a7a7a7a"


def deposit(context, assets):
    """Add to the vault's total. To keep the example short, this moves no tokens."""
    context.state["total"] = total(context) + assets
    return assets


def total(context):
    return context.state.get("total", 0)


def add_vault(sandbox):
    functions = {
        "deposit(uint256 assets) returns (uint256)": deposit,
        "total() returns (uint256)": total,
    }
    sandbox.add_contract("base-sepolia", VAULT, functions)


def main():
    with Sandbox() as sandbox, tempfile.TemporaryDirectory() as folder:
        add_vault(sandbox)
        print(f"export KEEPERHUB_BASE_URL={sandbox.url}")
        print(f"export KEEPERHUB_API_KEY={sandbox.api_key}")
        print(f"export KEEPERHUB_JOURNAL={shlex.quote(folder)}/journal.db")
        print("unset KEEPERHUB_RPC_URLS")
        input("\nPaste those lines into another terminal. Press Enter here to stop.\n")


if __name__ == "__main__":
    main()
