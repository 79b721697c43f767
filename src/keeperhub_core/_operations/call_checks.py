"""What is looked up before a call's dry run: that the address has code, and a token's decimals."""

from collections.abc import Sequence

from .._values.amounts import MAX_DECIMALS
from .._values.contracts.abi import ContractFunction
from .._values.contracts.call import ContractCall, ContractRead
from .._values.contracts.errors import NoReturnData, ReadFailed, ReadReverted
from .._values.limits import Limits
from .._values.reasons import Problem, Reason
from .._wire import node as rpc
from .base import Lookup, Node, Service


def check_code_with_node(node: Node, call: ContractCall) -> Lookup[Problem | None]:
    try:
        chain_id = rpc.read_number((yield from node.request("eth_chainId")))
        has_code = rpc.read_has_code(
            (yield from node.request("eth_getCode", call.contract, "latest"))
        )
    except rpc.Unreadable:
        message = f"The node could not be asked whether {call.contract} has code."
        return Problem(Reason.NODE_UNAVAILABLE, message)
    if chain_id != call.chain.id:
        message = f"The node serves chain {chain_id}, not {call.chain.id}."
        return Problem(Reason.NODE_UNAVAILABLE, message)
    if not has_code:
        message = f"{call.contract} has no code on {call.chain.name}. Check the chain and address."
        return Problem(Reason.INVALID_INPUT, message, vouched_by="chain")
    return None


def check_code_through_keeperhub(service: Service, call: ContractCall) -> Lookup[Problem | None]:
    """Read any function. A contract answers or reverts, and an empty address returns no data."""
    answer = yield from _ask_decimals(service, call)
    if isinstance(answer, NoReturnData):
        return _seems_to_have_no_code(call)
    if isinstance(answer, int | ReadReverted):
        return None
    return _look_up_failed(answer, f"Whether {call.contract} has code could not be checked.")


def read_decimals(
    service: Service, call: ContractCall, limits: Sequence[Limits], has_code: bool
) -> Lookup[int | Problem]:
    """Return the decimals by which the call's amount counts against limits and budgets.

    They are read even under no limits, since another client of the journal may have a budget.
    """
    answer = yield from _ask_decimals(service, call)
    if isinstance(answer, int) and answer <= MAX_DECIMALS:
        return answer
    if isinstance(answer, NoReturnData) and not has_code:
        return _seems_to_have_no_code(call)
    if not isinstance(answer, int | ReadReverted | NoReturnData):
        return _look_up_failed(answer, f"The decimals of {call.contract} could not be read.")
    if any(call.contract in (each.allowed_tokens or ()) for each in limits):
        message = (
            f"The limits name the token {call.contract}, but it gives no usable decimals, so the "
            "amount cannot be checked against them."
        )
        return Problem(Reason.NOT_ALLOWED, message)
    # An NFT has functions of the same names, and no decimals. Base units never understate a spend.
    return 0


def _ask_decimals(service: Service, call: ContractCall) -> Lookup[int | ReadFailed]:
    read = ContractRead(call.chain, call.contract, ContractFunction("decimals() returns (uint256)"))
    try:
        decimals: int = yield from service.read(read)
    except ReadFailed as error:
        return error
    return decimals


def _seems_to_have_no_code(call: ContractCall) -> Problem:
    message = (
        f"{call.contract} seems to have no code on {call.chain.name}. Check the chain and address. "
        "If it is a contract that accepts any call, give rpc_urls a node, which can tell."
    )
    return Problem(Reason.INVALID_INPUT, message, vouched_by="keeperhub")


def _look_up_failed(error: ReadFailed, message: str) -> Problem:
    # "No answer" is the reason for a lost send. A lost read moved nothing.
    reason = Reason.UNAVAILABLE if error.reason == Reason.NO_ANSWER else Reason(error.reason)
    return Problem(reason, f"{message} {error.args[0]}", error.detail)
