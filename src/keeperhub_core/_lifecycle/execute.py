"""Phase 3, execute: make the first send of a new attempt."""

import math

from attrs import evolve

from .._runtime.commands import Flow, Phase
from .._runtime.turns import LEASE_SECONDS
from .._task import events
from .._task.record import Record
from .._task.storage import Stored
from .approve import missing_approval
from .namesakes import bypassed_limits, namesake_conflict
from .recheck import recheck_time_left
from .send import NotSent, Obstacle, SendRules, send
from .simulate import dry_run_time_left
from .state import CallState
from .validate import is_conflict
from .verdicts import Undecided


def execute(state: CallState) -> Flow[Undecided | None]:
    state.context.phase = Phase.EXECUTE
    return send(state, lambda: _first_send_rules(state))


def _first_send_rules(state: CallState) -> SendRules:
    context, requested, dry_run = state.context, state.requested, state.attempt.dry_run
    assert dry_run
    limits, now = state.limit_check(), context.stamp()
    all_limits = state.limits
    expected_limits = context.client.stored_limits, context.client.service_limits
    outage = context.breaker.problem(requested.operation.value.chain.id)
    lost_here = set(context.client.lost_tasks)
    look_alikes, ends_at = state.look_alike_check(), now.wall + context.time_left

    def lost_tasks(stored: Stored) -> set[str]:
        # A process holds the wallet's lease for as long as its request lasts. So a send that is
        # still unanswered when this call has the only lease was left by a process that has died.
        has_only_lease = stored.ahead == 0 and context.client.policy.sends_per_chain == 1
        sender = dry_run.wallet, requested.operation.value.chain.id
        return lost_here | {
            other.task_id
            for other in stored.found or ()
            if has_only_lease
            and (other.sending_from, other.chain_id) == sender
            and now.wall - other.at >= LEASE_SECONDS
        }

    def begin_attempt(record: Record, stored: Stored) -> Record | Obstacle:
        # This runs inside the journal's transaction, so two callers cannot both pass it.
        if not record.is_unpaid or state.failure_since_start(record):
            return NotSent.OUTDATED  # Another caller has sent the task since this one last looked.
        if is_conflict(record, requested, all_limits):
            return record.conflict()
        if state.submission_time_left(record, now) <= 0:
            return NotSent.OUTDATED
        if outage:
            return outage
        if conflict := namesake_conflict(stored, dry_run.wallet):
            return conflict
        if (stored.limits, stored.service_limits) != expected_limits:
            return NotSent.OUTDATED  # The next round's rules read the totals for the new limits.
        if problem := limits.violation(stored) or bypassed_limits(stored, dry_run.wallet):
            return problem
        if look_alike := look_alikes.find(record, stored, lost_tasks(stored)):
            return look_alike
        if missing_approval(record, requested, limits, stored, now):
            # The approval was withdrawn or has expired, or another payment has raised a total.
            return NotSent.NEEDS_APPROVAL
        fingerprint = context.client.key_fingerprint
        began = events.attempt_began(record, requested, dry_run.wallet, fingerprint)
        return evolve(began, attended_until=ends_at)

    def safe_for(record: Record) -> float:
        # Until the send is recorded, ``begin_attempt`` deals with an approval that has expired.
        approval = record.approval if record.sends else None
        approved_for = approval.time_left(context.stamp()) if approval else math.inf
        wanted_for = state.submission_time_left(record, context.stamp())
        checked_for = min(dry_run_time_left(state), recheck_time_left(state, record))
        return min(checked_for, approved_for, wanted_for)

    return SendRules(begin_attempt, safe_for, look_alikes.added_to(limits.reads))
