"""Puts the model's own JSON-RPC node behind a driver."""

from keeperhub_core.machine import Reply


def answer_from_ledger(service, command):
    """Returns the node's reply to a ``CallNode``."""
    delivery = service.receive("POST", service.node_path(command.chain_id), {}, command.body)
    return Reply(status=delivery.status, body=delivery.body)
