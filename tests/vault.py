"""A scripted vault for the sandbox, and calls to it."""

from keeperhub_core import ContractCall
from keeperhub_core.testing import Revert

CHAIN = "base-sepolia"
USDC = "0x036cbd53842c5426634e7929541ec2318f3dcf7e"
VAULT = "0x" + "7a" * 20
DEPOSIT = "deposit(uint256 assets) returns (uint256)"
TIP = "tip() payable"
ERRORS = ["error TooSmall(uint256 given, uint256 minimum)"]


def _deposit(context, assets):
    if assets < 10:
        raise Revert.custom("TooSmall(uint256,uint256)", assets, 10)
    context.state["total"] = context.state.get("total", 0) + assets
    return assets


def add_vault(service, changes=()):
    functions = {
        DEPOSIT: _deposit,
        TIP: None,
        "total() returns (uint256)": lambda context: context.state.get("total", 0),
        "closed()": Revert("The vault is closed"),
        "claim() returns (bool)": False,
        "order((address,uint256)[],bool,bytes,string)": None,
    }
    service.add_contract(CHAIN, VAULT, functions | dict(changes))


def call(function=DEPOSIT, args=(100,), task_id="deposit-7", **changes):
    fields = {"chain": CHAIN, "contract": VAULT, "abi": ERRORS} | changes
    return ContractCall(task_id=task_id, function=function, args=args, **fields)
