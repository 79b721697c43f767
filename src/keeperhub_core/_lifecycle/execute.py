"""Phase 3, execute: make the first send of a new attempt."""

import math

from .._runtime.commands import Flow, Phase
from .._task import events
from .._task.record import Record
from .._task.storage import Stored
from .approve import missing_approval
from .namesakes import namesake_conflict
from .recheck import recheck_time_left
from .send import NotSent, Obstacle, SendRules, send
from .simulate import dry_run_time_left
from .state import CallState
from .verdicts import Undecided


def execute(state: CallState) -> Flow[Undecided | None]:
    state.context.phase = Phase.EXECUTE
    return send(state, lambda: _first_send_rules(state))


def _first_send_rules(state: CallState) -> SendRules:
    context, requested, dry_run = state.context, state.requested, state.attempt.dry_run
    assert dry_run
    limits, now = state.limit_check(), context.stamp()

    def begin_attempt(record: Record, stored: Stored) -> Record | Obstacle:
        # This runs inside the journal's transaction, so two callers cannot both pass it.
        if not record.is_unpaid or state.failure_since_start(record):
            return NotSent.OUTDATED  # Another caller has sent the task since this one last looked.
        if conflict := namesake_conflict(stored, dry_run.wallet):
            return conflict
        if problem := limits.violation(stored):
            return problem
        if missing_approval(record, requested, limits, stored, now):
            # The approval was withdrawn or has expired, or another payment has raised a total.
            return NotSent.NEEDS_APPROVAL
        fingerprint = context.client.key_fingerprint
        return events.attempt_began(record, requested, dry_run.wallet, fingerprint)

    def safe_for(record: Record) -> float:
        # Until the send is recorded, ``begin_attempt`` deals with an approval that has expired.
        approval = record.approval if record.sends else None
        approved_for = approval.time_left(context.stamp()) if approval else math.inf
        return min(dry_run_time_left(state), recheck_time_left(state, record), approved_for)

    return SendRules(begin_attempt, safe_for, limits.reads)
