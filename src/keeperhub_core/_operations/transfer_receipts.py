"""Whether a transaction that succeeded on the chain made a given transfer."""

from .._values.amounts import MAX_DECIMALS, format_amount, from_units, to_units
from .._values.transfer import Transfer
from .._wire import node as rpc
from .base import Finding, Lookup, Node, NodeResult


def check_coin_transfer(
    node: Node, mined: rpc.MinedTransaction, transfer: Transfer, wallet: str | None, sponsored: bool
) -> Lookup[Finding]:
    """The native coin emits no log, so only the wallet's own call can be checked, not a Safe's."""
    sent = rpc.read_transaction((yield from node.request("eth_getTransactionByHash", mined.hash)))
    if (sponsored and not sent.is_sponsored) or sent.has_input or sent.sender != wallet:
        message = "The node shows it mined, but cannot see inside a relayed or Safe transaction."
        return Finding(NodeResult.CANNOT_TELL, message)
    if (sent.target, sent.value) != (transfer.recipient, to_units(transfer.amount, 18)):
        return Finding(NodeResult.NO_PAYMENT, "The node shows another recipient or value.")
    return Finding(NodeResult.PAID, "", received=transfer.amount)


def check_token_transfer(
    node: Node, mined: rpc.MinedTransaction, transfer: Transfer, wallet: str | None
) -> Lookup[Finding]:
    """Look for the token's ``Transfer`` log from one of the organisation's accounts."""
    payers = {wallet, *node.paying_accounts}
    if mined.sender == wallet and mined.target != transfer.token:
        payers.add(mined.target)  # This is the Safe that the wallet called.
    logs = [log for log in mined.transfer_logs if log.token == transfer.token]
    incoming = [log for log in logs if log.recipient == transfer.recipient and log.units]
    if any(log.sender not in payers for log in incoming):
        payers |= (yield from node.list_safes()) or set()
    ours = [log for log in incoming if log.sender in payers]
    if not ours:
        message = "The node shows it mined, with no Transfer from the payer to the recipient."
        if incoming:
            message += (
                f" It shows one from {incoming[0].sender}: if that is yours, add it to "
                "paying_accounts."
            )
        return Finding(NodeResult.NO_PAYMENT, message, paid_by_other_account=bool(incoming))

    units, payer = sum(log.units for log in ours), ours[0].sender
    if transfer.recipient not in payers:  # Some tokens take their fee from the recipient.
        units = max(units - sum(log.units for log in logs if log.sender == transfer.recipient), 0)
    decimals = transfer.decimals or (yield from read_decimals(node, transfer.token))
    if decimals is None:
        message = f"{units} base units arrived; the decimals are unknown."
        return Finding(NodeResult.PAID, message, payer=payer)
    received, excess = from_units(units, decimals), units - to_units(transfer.amount, decimals)
    message = (
        f"{format_amount(received)} arrived, {format_amount(from_units(abs(excess), decimals))} "
        f"{'more' if excess > 0 else 'less'} than was sent; do not send it again."
    )
    return Finding(NodeResult.PAID, message if excess else "", received=received, payer=payer)


def read_decimals(node: Node, token: str) -> Lookup[int | None]:
    call = {"to": token, "data": rpc.DECIMALS_CALL}
    try:
        decimals = rpc.read_number((yield from node.request("eth_call", call, "latest")))
    except rpc.Unreadable:
        return None
    return decimals if decimals <= MAX_DECIMALS else None
