"""A JSON-RPC node that answers truthfully from the model's ledger."""

import json

import eth_abi
from eth_utils import function_signature_to_4byte_selector

from keeperhub_core.machine import Reply
from tests.harness.replies import TRANSFER_TOPIC

_HEAD_BLOCK = 2_000_000
_USDC_DECIMALS = 6


def answer_from_ledger(service, command):
    """Returns the reply to a ``CallNode`` about a USDC payment or a contract call."""
    request = json.loads(command.body)
    if request["method"] == "eth_getTransactionReceipt":
        result = _receipt(service, *request["params"])
    elif request["method"] == "eth_getTransactionByHash":
        result = _transaction(service, *request["params"])
    elif request["method"] == "eth_getCode":
        result = "0x60"
    else:
        result = hex(command.chain_id if request["method"] == "eth_chainId" else _HEAD_BLOCK)
    return Reply(status=200, body=json.dumps({"id": 1, "result": result}).encode())


def _receipt(service, tx_hash):
    mined = service.receipt(tx_hash)
    if not mined:
        return None
    logs = [
        {
            "address": payment.token,
            "topics": [TRANSFER_TOPIC, _topic(payment.sender), _topic(payment.recipient)],
            "data": hex(int(payment.amount.scaleb(_USDC_DECIMALS))),
        }
        for payment in service.payments
        if payment.hash == tx_hash
    ]
    return {
        "transactionHash": tx_hash,
        "status": hex(mined.ok),
        "blockNumber": hex(mined.block),
        "from": service.wallet,
        "to": logs[0]["address"] if logs else None,
        "logs": logs,
    }


def _transaction(service, tx_hash):
    sent = {"from": service.wallet, "to": service.wallet, "value": "0x0", "input": "0x"}
    for call in service.calls:
        if call.hash == tx_hash:
            types = call.function.partition("(")[2].removesuffix(")").split(",")
            selector = function_signature_to_4byte_selector(call.function)
            calldata = selector + eth_abi.encode(types, call.args)
            sent |= {"to": call.contract, "input": "0x" + calldata.hex()}
    return sent


def _topic(address):
    return "0x" + address[2:].zfill(64)
