"""What a reply proves, read from its raw JSON with none of the SDK's decoders."""

import json
import re

TRANSFER_TOPIC = "0xddf252ad1be2c89b69c2b068fc378daa952ba7f163c4a11628f55a4df523b3ef"


def fields_of(reply):
    """Returns the body if it is a JSON object, and otherwise an empty one."""
    try:
        return _object(json.loads(reply.body))
    except (ValueError, RecursionError):
        return {}


def _object(value):
    return value if isinstance(value, dict) else {}


def _objects(value):
    return [_object(each) for each in value] if isinstance(value, list) else []


def quantity(value):
    is_hex = isinstance(value, str) and re.fullmatch("0x[0-9a-fA-F]+", value)
    return int(value, 16) if is_hex else None


def passes_simulation(reply):
    fields = fields_of(reply)
    return (
        reply.status == 200
        and fields.get("status") == "simulated"
        and fields.get("success") is True
        and fields.get("wouldRevert") is False
        and fields.get("simulatedReturnValue") is not False
    )


def is_refusal(reply):
    return 400 <= reply.status < 500 and reply.status != 409


def execution_named_in(reply):
    """Returns the id of the execution that the reply to a send names, if it names one."""
    fields = fields_of(reply) if reply.status in (202, 409) else {}
    named = fields.get("executionId") or fields.get("originalExecutionId")
    return named if isinstance(named, str) else None


def _status_of(reply, execution_id):
    fields = fields_of(reply)
    return fields if reply.status == 200 and fields.get("executionId") == execution_id else {}


def proves_paid(reply, execution_id):
    fields = _status_of(reply, execution_id)
    receipts = _objects(fields.get("receipts"))
    return (
        fields.get("status") == "completed"
        and len(receipts) > 0
        and all(each.get("verified") is True for each in receipts)
        and all(each.get("receiptStatus") == "success" for each in receipts)
    )


def is_early_refusal(error):
    """Whether this is the model's text for a send that failed before a gas sponsor was asked."""
    return (error or "").startswith("Failed to get wallet address")


def is_billing_refusal(error):
    return "pay-as-you-go" in (error or "").lower()


def proves_unpaid(reply, execution_id):
    fields = _status_of(reply, execution_id)
    if fields.get("status") != "failed":
        return False
    named = fields.get("transactionHash")
    if receipts := _objects(fields.get("receipts")):
        hashes = [str(each.get("hash")).lower() for each in receipts]
        return (not named or str(named).lower() in hashes) and all(
            each.get("receiptStatus") == "reverted" for each in receipts
        )
    # The server also gives this flag to a sponsored send that paid, with the text of a shortfall.
    error, flag = fields.get("error"), _object(fields.get("result")).get("broadcastAttempted")
    if named or not isinstance(error, str) or error.startswith("Insufficient"):
        return False
    return flag is False or is_billing_refusal(error)


def receipt_status(reply, tx_hash):
    """Returns 1 or 0 from a node's receipt of this transaction, or None if it is not mined."""
    receipt = _object(fields_of(reply).get("result"))
    mined = reply.status == 200 and quantity(receipt.get("blockNumber")) is not None
    ours = str(receipt.get("transactionHash")).lower() == tx_hash
    return quantity(receipt.get("status")) if mined and ours else None


def token_moves(reply):
    """Returns the token, sender, recipient and units of each ERC-20 Transfer in a receipt."""
    moves = []
    for log in _objects(_object(fields_of(reply).get("result")).get("logs")):
        topics = log.get("topics")
        topics = [str(each).lower() for each in topics] if isinstance(topics, list) else []
        if len(topics) == 3 and topics[0] == TRANSFER_TOPIC and not log.get("removed"):
            parties = ("0x" + topic[-40:] for topic in topics[1:])
            moves.append((str(log.get("address")).lower(), *parties, quantity(log.get("data"))))
    return moves
