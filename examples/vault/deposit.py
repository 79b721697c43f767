"""Approves a vault and deposits into it, as two tasks. It is safe to run any number of times.

This is the program that you would write. ``run.py`` runs it on a local chain and makes things go
wrong. It reads the usual KEEPERHUB_API_KEY, KEEPERHUB_BASE_URL and KEEPERHUB_JOURNAL.
"""

import argparse

from keeperhub_async import KeeperHub
from keeperhub_core import ContractCall

CHAIN = "base-sepolia"
ASSETS = 25_000_000  # 25 USDC, in the token's base units.
VAULT_ABI = [
    "function deposit(uint256 assets, address receiver) returns (uint256 shares)",
    "function balanceOf(address owner) view returns (uint256)",
    "event Deposit(address indexed sender, address indexed owner, uint256 assets, uint256 shares)",
]


def make(hub, call):
    outcome = hub.call(call).raise_for_outcome()
    when = "done earlier" if outcome.paid_earlier else "done"
    events = ", ".join(event.name or "unknown" for event in outcome.events)
    print(f"{call.task_id}: {when}, vouched for by the {outcome.vouched_by} ({events})", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--vault", required=True, help="the vault's address")
    parser.add_argument("--node", required=True, help="the URL of your node")
    parser.add_argument("--ask", action="store_true", help="wait for Enter before the deposit")
    options = parser.parse_args()

    with KeeperHub(rpc_urls={CHAIN: options.node}) as hub:
        wallet = hub.account().wallet
        vault = {"chain": CHAIN, "contract": options.vault, "abi": VAULT_ABI}
        approve = ContractCall(
            task_id="vault-7-approve",
            chain=CHAIN,
            contract="USDC",
            function="approve(address spender, uint256 amount) returns (bool)",
            args=[options.vault, ASSETS],
        )
        deposit = ContractCall(
            task_id="vault-7-deposit", function="deposit", args=[ASSETS, wallet], **vault
        )
        make(hub, approve)
        if options.ask:
            input()
        make(hub, deposit)
        print("shares:", hub.read(function="balanceOf", args=[wallet], **vault))


if __name__ == "__main__":
    main()
