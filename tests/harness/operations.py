"""The transfers and contract calls that the judged runs make, and how the ledger shows them."""

from decimal import Decimal

from keeperhub_core import AllowedCall, ContractCall, Transfer

CHAIN = "base-sepolia"
VAULT = "0x" + "7a" * 20


def transfer(task_id, digit, amount=1):
    recipient = "0x" + digit * 40
    return Transfer(task_id=task_id, chain=CHAIN, recipient=recipient, amount=amount, token="USDC")


def contract_call(task_id, function, *args, contract=VAULT):
    return ContractCall(
        task_id=task_id, chain=CHAIN, contract=contract, function=function, args=args
    )


TASK, OTHER_TASK = transfer("task", "1"), transfer("other-task", "2")
COIN_TASK = Transfer(
    task_id="task", chain=TASK.chain, recipient=TASK.recipient, amount="0.001", token="native"
)
"""KeeperHub's status shows nothing of such a payment."""
TWIN = transfer("twin", "1")
"""It is the same payment as ``TASK``, under another task id."""
RESPELT = transfer("Task (retry)", "1")
ONE_DEBT = {TASK.task_id, RESPELT.task_id}
"""A person would take these two ids for the same work."""
CALL = contract_call("task", "claim(uint256 round) returns (uint256)", 1)
TOKEN_CALL = contract_call(
    "other-task", "transfer(address,uint256)", OTHER_TASK.recipient, 10**6, contract=TASK.token
)
"""It pays what ``OTHER_TASK`` pays, so it counts against the same budget."""
CHANGED_TASK = transfer("task", "1", amount=2)
CHANGED_CALL = contract_call("task", "claim(uint256)", 2)


def allowed(call, ask=False):
    return AllowedCall(contract=call.contract, function=call.function, ask=ask)


def spending(operation):
    """Returns whom the operation pays and how much USDC, or None and 0."""
    if isinstance(operation, Transfer):
        return operation.recipient, operation.amount
    if operation.contract == TASK.token:
        recipient, units = operation.args
        return recipient.lower(), Decimal(units).scaleb(-6)
    return None, 0


def deploy_vault(service):
    """The vault accepts any claim any number of times, so a second execution would succeed."""
    service.add_contract(CHAIN, VAULT, {"claim(uint256) returns (uint256)": 1})


def effects(service):
    """Returns what each execution really did, by its id: a ``Payment`` or an ``ExecutedCall``."""
    return {each.execution_id: each for each in (*service.payments, *service.calls)}


def is_effect_of(effect, operation):
    if isinstance(operation, Transfer):
        wanted = {"recipient": operation.recipient, "amount": operation.amount}
    else:
        wanted = {"contract": operation.contract, "args": tuple(operation.args)}
    return all(getattr(effect, name, None) == value for name, value in wanted.items())
