"""Phase 3, execute: make the first send of a new attempt."""

import math

from .._runtime.commands import Flow, Phase
from .._runtime.journal import Stored
from .._runtime.pacing import Priority
from .._task import events
from .._task.record import Record
from .._values.reasons import Problem
from .approve import missing_approval
from .recheck import recheck_time_left
from .send import Changed, send
from .simulate import dry_run_time_left
from .state import CallState
from .verdicts import Undecided


def execute(state: CallState) -> Flow[Undecided | None]:
    context, requested, dry_run = state.context, state.requested, state.attempt.dry_run
    assert dry_run
    context.phase = Phase.EXECUTE
    yield from context.acquire_send_turn(requested.operation.value.chain.id, Priority.SEND)
    yield from context.acquire_rate_slot(Priority.SEND)
    limits, now = state.limit_check(), context.stamp()

    def begin_attempt(record: Record, stored: Stored) -> Record | Problem | Changed:
        # This runs inside the journal's transaction, so two callers cannot both pass it.
        if not record.is_new_or_failed or state.failure_since_start(record):
            return Changed.RECORD  # Another caller has sent the task since this one last looked.
        if problem := limits.violation(stored):
            return problem
        if missing_approval(record, requested, limits, stored, now):
            # The approval was withdrawn or has expired, or another payment has raised a total.
            return Changed.APPROVAL
        fingerprint = context.client.key_fingerprint
        return events.attempt_began(record, requested, dry_run.wallet, fingerprint)

    def safe_for(record: Record) -> float:
        # Until the send is recorded, ``begin_attempt`` deals with an approval that has expired.
        approval = record.approval if record.sends else None
        approved_for = approval.time_left(context.stamp()) if approval else math.inf
        return min(dry_run_time_left(state), recheck_time_left(state, record), approved_for)

    return (yield from send(state, begin_attempt, safe_for, limits.reads))
