"""The checks that decide whether a send starts an execution: its idempotency key and the caps."""

import json

from . import _refusals as refusals
from ._faults import Fault
from ._handler import Handler
from ._http import Exchange, Response
from ._operations import Operation
from ._state import DAY, MAX_OPEN_EXECUTIONS, IdempotencyRecord, Organisation, World

_CONFLICTS = (Fault.CONFLICT, Fault.CONFLICT_WITH_ID)
_IMMEDIATE_409S: dict[Fault | None, Response] = {
    Fault.IN_PROGRESS: refusals.IN_PROGRESS,
    Fault.CONFLICT: refusals.conflict(None),
}


def admit_send(
    world: World, org: Organisation, exchange: Exchange, operation: Operation
) -> Response | None:
    """Return the reply to a send, or None if a handler has started and will reply."""
    now, fault = world.clock.now, exchange.request.fault
    if org.live_handlers >= MAX_OPEN_EXECUTIONS:
        return refusals.too_many_executions(MAX_OPEN_EXECUTIONS, now, 30)
    key = None if "keys" in world.ignores else exchange.request.idempotency_key
    fingerprint = json.dumps(operation.body, sort_keys=True)
    held = org.idempotency.get((operation.kind, key))
    if held and held.expires_at > now:
        return _IMMEDIATE_409S.get(fault) or _replay(held, fingerprint, fault)

    wei, field = operation.wei, operation.value_field
    if wei is None:
        return Response(400, {"error": f"Invalid {field}", "field": field})
    day = int(now // DAY)
    spent = org.wei_by_day.get(day, 0) + wei
    if wei and world.daily_cap is not None and spent > world.daily_cap:
        return refusals.DAILY_CAP
    org.wei_by_day[day] = spent

    # Under an injected 409, this execution stands for another client's, which got there first.
    record = IdempotencyRecord("another spelling" if fault in _CONFLICTS else fingerprint)
    if key:
        org.idempotency[operation.kind, key] = record
    Handler(world, org, exchange, operation, record).start()
    return _IMMEDIATE_409S.get(fault)


def _replay(record: IdempotencyRecord, fingerprint: str, fault: Fault | None) -> Response:
    if record.fingerprint != fingerprint or fault is Fault.CONFLICT_WITH_ID:
        return refusals.conflict(record.completed_id)
    if record.reply is None:
        return refusals.IN_PROGRESS
    return Response(202, {**record.reply, "idempotentReplay": True})
