"""Between simulate and execute: get the approvals that the limits ask for.

There are two kinds. A *held* operation has a request in the journal, which a person decides later,
from any process. A ``Limits.approve`` callback answers within this call.

Once a task has been held, no client sends it without an approval, whatever its own limits are.
"""

from attrs import evolve

from .._limits.checks import LimitCheck
from .._limits.look_alikes import duplicate_window
from .._runtime.commands import Approve, Flow
from .._runtime.task_view import reason_for
from .._task import approvals, submissions
from .._task.record import Approval, Record
from .._task.storage import Stored
from .._values.reasons import Problem, Reason
from .._values.time import Stamp
from . import outcomes
from .state import Attempt, CallState
from .validate import check_same_operation, is_conflict

_POLL_INTERVAL = 1.0

_CALLBACK_TOO_SLOW = Problem(Reason.DEADLINE, "The approval did not come in time.")
_CALLBACK_REFUSED = Problem(Reason.NOT_APPROVED, "The payment was not approved.")
_CALLBACK_RAISED = Problem(
    Reason.APPROVAL_UNAVAILABLE,
    "The approval callback raised an exception, which is in the log. Nobody has rejected the "
    "payment, so try again later.",
)


def approve(state: CallState) -> Flow[None]:
    yield from hold_if_required(state)
    if state.attempt.refusal or not state.record.is_unpaid:
        return
    if is_waiting_or_rejected(state.record, state.requested, state.context.stamp()):
        yield from wait_for_decision(state)
    elif problem := (yield from _ask_callbacks(state)):
        yield from state.refuse_attempt(problem)
    else:
        state.attempt.approved = True


def is_waiting_or_rejected(record: Record, requested: Record, now: Stamp) -> bool:
    """Return whether this very operation is waiting for a decision, or has been rejected."""
    return _is_waiting(record, requested, now) or bool(approvals.rejection_of(record, requested))


def _is_waiting(record: Record, requested: Record, now: Stamp) -> bool:
    approval = record.approval
    if not approval or approval.state != "waiting":
        return False
    return record.key == requested.key and not approval.is_expired(now)


def missing_approval(
    record: Record, requested: Record, check: LimitCheck, stored: Stored, now: Stamp
) -> tuple[str, ...]:
    """Return why the operation needs an approval that it does not have, or an empty tuple."""
    approval, reasons = record.approval, check.reasons_to_ask(stored)
    if not approval:
        return reasons
    is_same_operation = record.key == requested.key
    has_enough = approval.state == "approved" and len(approval.approvers) >= check.approvals_needed
    if is_same_operation and has_enough and not approval.is_expired(now):
        return ()
    earlier_reasons = approval.reasons if is_same_operation else ()
    return reasons or earlier_reasons or ("This task has been held before.",)


def hold_if_required(state: CallState) -> Flow[None]:
    """Record a request for approval, if one is needed and is not in the journal already."""
    context, task, requested = state.context, state.task, state.requested
    suspect, state.attempt.look_alike = state.attempt.look_alike, None
    if not (suspect or state.record.approval or any(limits.can_hold for limits in state.limits)):
        return
    look_alikes, expected_limits = state.look_alike_check(), context.client.stored_limits
    all_limits = state.limits
    # Only the transaction of a send can tell from the lease that another task has lost its caller.
    lost = context.client.lost_tasks | ({suspect.task_id} if suspect else set())
    now, request_id = context.stamp(), context.new_id()
    dry_run, fingerprint = state.attempt.dry_run, context.client.key_fingerprint
    can_hold = any(limits.can_hold for limits in all_limits)
    check = LimitCheck(all_limits, requested.operation, now, describe=can_hold)
    kept_limits = submissions.limits_to_keep(state.own_limits, requested.operation)
    lifetimes = [
        limits.approval_lifetime
        for limits in all_limits
        if limits.can_hold or limits.approval_lifetime != approvals.DEFAULT_LIFETIME
    ]

    def hold(record: Record, stored: Stored) -> Record:
        if stored.limits != expected_limits:
            return record
        if submissions.has_live_request(record, requested, now):
            before, record = record, approvals.tightened(record, now, check.approvals_needed)
            if record.approval and record.position > before.position:  # It is waiting again.
                record = evolve(record, approval=evolve(record.approval, request_id=request_id))
        reasons = missing_approval(record, requested, check, stored, now)
        if other := look_alikes.find(record, stored, lost):
            reasons = (other.message, *check.reasons_to_ask(stored))
        if (
            not record.is_unpaid
            or state.was_ended(record)
            or is_waiting_or_rejected(record, requested, now)
            or is_conflict(record, requested, all_limits)
            or not reasons
        ):
            return record
        if check.violation(stored):
            return record  # Nobody is asked about an operation that could not be sent anyway.
        earlier = record.approval
        earlier_lifetime = earlier.lifetime if earlier else approvals.DEFAULT_LIFETIME
        lifetime = min(lifetimes, default=earlier_lifetime)
        approval = Approval(
            request_id=request_id,
            state="waiting",
            reasons=reasons,
            requested_at=now.wall,
            expires_at=now.wall + lifetime,
            lifetime=lifetime,
            needed=check.approvals_needed,
            clock_offset=0 if now.server is None else now.server - now.wall,
            paid_before=check.paid_before(stored) if can_hold else None,
            budgets=check.budgets_left(stored),
            only_repeat=(earlier.only_repeat if earlier else True)
            and not check.reasons_to_ask(stored),
            duplicate_window=duplicate_window(all_limits),
            limits=() if state.is_worker else kept_limits,
        )
        if dry_run and dry_run.wallet and not record.wallet:  # See ``namesakes.py``.
            record = evolve(record, wallet=dry_run.wallet, key_fingerprints=(fingerprint,))
        return approvals.requested(
            record, requested, approval, now, other.task_id if other else None
        )

    if not (yield from task.commit(hold, look_alikes.added_to(check.reads))):
        state.raise_if_journal_is_broken()
        message = f"Nothing was sent, since the journal could not check its approval: {task.error}"
        state.attempt.refusal = Problem(reason_for(task.error), message)
        return
    if task.stored.limits != expected_limits:
        state.attempt.look_alike = suspect
        yield from hold_if_required(state)
        return
    check_same_operation(state)
    if task.record.approval and task.record.approval.request_id == request_id:
        request = approvals.public_request(task.record)
        yield context.notify(
            "approval_requested", "Asked for a person's approval.", approval=request
        )
    elif not is_waiting_or_rejected(task.record, requested, now) and (
        problem := check.violation(task.stored)
    ):
        yield from state.refuse_attempt(problem)


def lift_hold_if_meant(state: CallState) -> Flow[None]:
    """Withdraw a request that a look-alike caused, if the caller means the repeat."""
    requested, now = state.requested, state.context.stamp()

    def lift(record: Record, _: Stored) -> Record:
        if is_conflict(record, requested, state.limits):
            return record
        return approvals.no_longer_a_repeat(record, requested, now)

    if lift(state.record, state.task.stored) is not state.record:
        yield from state.task.commit_or_raise(lift)


def wait_for_decision(state: CallState) -> Flow[None]:
    """End the attempt of a held task, unless the caller chose to wait and an approval comes."""
    context, requested = state.context, state.requested
    context.turns.step_aside()
    # The wait can be long, and an approval lifts no limit, so every check is made again after it.
    state.attempt = Attempt()
    state.rechecked_at.clear()
    problem = state.record.failure
    while state.waits_for_approval and is_waiting(state):
        if context.last_problem is not problem:
            context.last_problem = problem
            yield context.notify("approving", "Waiting for a person's approval.")
        context.check_not_draining()
        yield from context.turns.sleep(context.timeout(_POLL_INTERVAL))
        yield from state.task.refresh()
    record = state.record
    is_approved = record.approval and record.approval.state == "approved"
    if not record.is_unpaid or (is_approved and record.key == requested.key):
        context.last_problem = None
    else:
        state.attempt.refusal = approvals.rejection_of(record, requested) or record.failure


def is_waiting(state: CallState) -> bool:
    return _is_waiting(state.record, state.requested, state.context.stamp())


def _ask_callbacks(state: CallState) -> Flow[Problem | None]:
    """Ask each ``Limits.approve`` callback in turn. Every one of them must answer True."""
    context, dry_run = state.context, state.attempt.dry_run
    assert dry_run
    simulation = outcomes.simulation(state.requested.operation, dry_run)
    for callback in (limits.approve for limits in state.limits if limits.approve):
        assert simulation.transfer  # Limits that have a callback refuse every other operation.
        context.check_not_draining()
        context.turns.step_aside()
        yield context.notify("approving", "Waiting for approval.")
        state.rechecked_at.clear()  # A person can take long enough for a transaction to land.
        answer = yield Approve(
            approve=callback,
            transfer=simulation.transfer,
            simulation=simulation,
            timeout=context.timeout(context.time_left),
        )
        if isinstance(answer, Exception):
            return _CALLBACK_RAISED
        if answer is not True:
            context.last_problem = _CALLBACK_TOO_SLOW
            context.check_deadline()
            context.check_not_draining()
            return _CALLBACK_REFUSED
    return None
