"""Whether a transaction that succeeded on the chain made a given contract call."""

from .._values.amounts import to_units
from .._values.contracts.call import NATIVE_DECIMALS, TOKEN_FUNCTIONS, ContractCall
from .._values.contracts.parameters import keccak
from .._values.executions import Log
from .._wire import node as rpc
from .base import Finding, Lookup, Node, NodeResult

_SAFE_FAILURE_EVENTS = ("ExecutionFailure(bytes32,uint256)", "ExecutionFromModuleFailure(address)")


def check_call(
    node: Node, mined: rpc.MinedTransaction, call: ContractCall, wallet: str | None, sponsored: bool
) -> Lookup[Finding]:
    sent = rpc.read_transaction((yield from node.request("eth_getTransactionByHash", mined.hash)))
    result, message = _judge(sent, mined, call, wallet, sponsored)
    return Finding(result, message, logs=mined.logs)


def _judge(
    sent: rpc.Transaction,
    mined: rpc.MinedTransaction,
    call: ContractCall,
    wallet: str | None,
    sponsored: bool,
) -> tuple[NodeResult, str]:
    calldata = call.calldata.hex()
    logs = [log for log in mined.logs if log.address == call.contract]
    is_direct = (sent.sender, sent.target) == (wallet, call.contract)
    # A Safe or an unknown relay carries the inner call's address and data inside its own input.
    is_wrapped = call.contract[2:] in sent.input and calldata in sent.input
    is_from_wallet = wallet and (wallet in (sent.sender, sent.target) or wallet[2:] in sent.input)

    if is_direct:
        value = to_units(call.value, NATIVE_DECIMALS)
        if not sent.input.startswith(f"0x{calldata}") or sent.value != value:
            return NodeResult.NO_PAYMENT, "The node shows another function, arguments or value."
    elif sent.sender == wallet and (sent.is_sponsored or not sponsored) and not is_wrapped:
        return NodeResult.NO_PAYMENT, "The node shows that the wallet made another call."

    if call.function.signature in TOKEN_FUNCTIONS:
        # A token that returns false leaves a successful transaction, and may log that failure.
        recipient, units = call.args[-2:]
        if units and not any(_mentions(log, recipient) for log in logs):
            message = f"The node shows it mined, but the token logged nothing about {recipient}."
            return NodeResult.NO_PAYMENT, message
    # A reverted inner call leaves no logs, so the contract's log shows that the call took effect.
    # The exception is a Safe that was calling itself, which logs the failure.
    took_effect = logs and not any(map(_is_safe_failure, logs))
    if is_direct or (is_wrapped and is_from_wallet and took_effect and not call.value):
        return NodeResult.PAID, ""
    message = "The node shows it mined, but cannot see inside a relayed or Safe transaction."
    return NodeResult.CANNOT_TELL, message


def _mentions(log: Log, address: str) -> bool:
    """Older tokens put their addresses in a log's data, and not in its topics."""
    return any(address[2:] in field for field in (*log.topics, log.data))


def _is_safe_failure(log: Log) -> bool:
    return any(log.topics[:1] == ("0x" + keccak(event).hex(),) for event in _SAFE_FAILURE_EVENTS)
