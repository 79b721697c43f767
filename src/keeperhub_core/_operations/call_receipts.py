"""Whether a transaction that succeeded on the chain made a given contract call."""

from .._contracts.call import NATIVE_DECIMALS, TOKEN_FUNCTIONS, ContractCall
from .._runtime.commands import Flow
from .._values.amounts import to_units
from .._wire import node as rpc
from .base import Finding, Node, NodeResult


def check_call(
    node: Node, mined: rpc.MinedTransaction, call: ContractCall, wallet: str | None, sponsored: bool
) -> Flow[Finding]:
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
    contract_logged = any(log.address == call.contract for log in mined.logs)
    is_direct = (sent.sender, sent.target) == (wallet, call.contract)
    # A Safe or a relay carries the inner call's address and data inside its own input.
    is_wrapped = call.contract[2:] in sent.input and calldata in sent.input
    is_from_wallet = wallet and (wallet in (sent.sender, sent.target) or wallet[2:] in sent.input)

    if is_direct:
        value = to_units(call.value, NATIVE_DECIMALS)
        if not sent.input.startswith(f"0x{calldata}") or sent.value != value:
            return NodeResult.NO_PAYMENT, "The node shows another function, arguments or value."
    elif sent.sender == wallet and not sponsored and not is_wrapped:
        return NodeResult.NO_PAYMENT, "The node shows that the wallet made another call."

    # A token that returns false leaves a successful transaction, but logs nothing.
    if call.function.signature in TOKEN_FUNCTIONS and call.args[-1] and not contract_logged:
        return NodeResult.NO_PAYMENT, "The node shows it mined, but the token logged nothing."
    # A reverted inner call leaves no logs, so a log shows that the wrapped call took effect.
    if is_direct or (is_wrapped and is_from_wallet and contract_logged and not call.value):
        return NodeResult.PAID, ""
    message = "The node shows it mined, but cannot see inside a relayed or Safe transaction."
    return NodeResult.CANNOT_TELL, message
