"""Between simulate and execute: get the approvals that the limits ask for.

There are two kinds. A *held* operation has a request in the journal, which a person decides later,
from any process. A ``Limits.approve`` callback answers within this call.

Once a task has been held, no client sends it without an approval, whatever its own limits are.
"""

from attrs import evolve

from .._limits.checks import LimitCheck
from .._limits.look_alikes import LookAlike, duplicate_window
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
    task = state.task
    suspect, state.attempt.look_alike = state.attempt.look_alike, None
    if not (suspect or state.record.approval or any(limits.can_hold for limits in state.limits)):
        return
    hold = _Hold(state, suspect)
    if not (yield from task.commit(hold.change, hold.reads)):
        state.raise_if_journal_is_broken()
        message = f"Nothing was sent, since the journal could not check its approval: {task.error}"
        state.attempt.refusal = Problem(reason_for(task.error), message)
        return
    if hold.is_outdated(task.stored):
        state.attempt.look_alike = suspect
        yield from hold_if_required(state)
        return
    check_same_operation(state)
    if hold.made_request(task.record):
        request = approvals.public_request(task.record)
        yield state.context.notify(
            "approval_requested", "Asked for a person's approval.", approval=request
        )
    elif problem := hold.violation(task.record, task.stored):
        yield from state.refuse_attempt(problem)


class _Hold:
    """Decides whether to hold a task. Give ``change`` and ``reads`` to one transaction."""

    def __init__(self, state: CallState, suspect: LookAlike | None) -> None:
        context, client = state.context, state.context.client
        self._state, self._requested = state, state.requested
        self._look_alikes = state.look_alike_check()
        self._limits, self._stored_limits = state.limits, client.stored_limits
        # Only a send's transaction can tell from the lease that another task has lost its caller.
        self._lost = client.lost_tasks | ({suspect.task_id} if suspect else set())
        self._now, self._request_id = context.stamp(), context.new_id()
        self._can_hold = any(limits.can_hold for limits in self._limits)
        self._check = LimitCheck(
            self._limits,
            self._requested.operation,
            self._now,
            describe=self._can_hold,
            service_limits=client.service_limits,
        )
        self.reads = self._look_alikes.added_to(self._check.reads)

    def change(self, record: Record, stored: Stored) -> Record:
        if self.is_outdated(stored):
            return record
        record = self._with_enough_approvers(record)
        if other := self._look_alikes.find(record, stored, self._lost):
            reasons = (other.message, *self._check.reasons_to_ask(stored))
        else:
            reasons = missing_approval(record, self._requested, self._check, stored, self._now)
        if not (reasons and self._may_ask(record, stored)):
            return record
        request = self._new_request(record.approval, reasons, stored)
        repeats = other.task_id if other else None
        return approvals.requested(
            self._with_wallet(record), self._requested, request, self._now, repeats
        )

    def is_outdated(self, stored: Stored) -> bool:
        """Return whether the journal's limits have changed since ``reads`` was chosen."""
        return stored.limits != self._stored_limits

    def made_request(self, record: Record) -> bool:
        return record.approval is not None and record.approval.request_id == self._request_id

    def violation(self, record: Record, stored: Stored) -> Problem | None:
        """Return why the limits refuse a task that is neither waiting nor rejected."""
        if is_waiting_or_rejected(record, self._requested, self._now):
            return None
        return self._check.violation(stored)

    def _with_enough_approvers(self, record: Record) -> Record:
        """Make a live request need as many people as the limits now ask for."""
        if not submissions.has_live_request(record, self._requested, self._now):
            return record
        after = approvals.tightened(record, self._now, self._check.approvals_needed)
        if after.approval and after.position > record.position:  # It is waiting again.
            return evolve(after, approval=evolve(after.approval, request_id=self._request_id))
        return after

    def _may_ask(self, record: Record, stored: Stored) -> bool:
        """Nobody is asked twice, or about an operation that could not be sent anyway."""
        return record.is_unpaid and not (
            self._state.was_ended(record)
            or is_waiting_or_rejected(record, self._requested, self._now)
            or is_conflict(record, self._requested, self._limits)
            or self._check.violation(stored)
        )

    def _new_request(
        self, earlier: Approval | None, reasons: tuple[str, ...], stored: Stored
    ) -> Approval:
        state, check, now, lifetime = self._state, self._check, self._now, self._lifetime(earlier)
        own_limits = () if state.is_worker else state.own_limits
        return Approval(
            request_id=self._request_id,
            state="waiting",
            reasons=reasons,
            requested_at=now.wall,
            expires_at=now.wall + lifetime,
            lifetime=lifetime,
            needed=check.approvals_needed,
            clock_offset=0 if now.server is None else now.server - now.wall,
            paid_before=check.paid_before(stored) if self._can_hold else None,
            budgets=check.budgets_left(stored),
            only_repeat=(not earlier or earlier.only_repeat) and not check.reasons_to_ask(stored),
            duplicate_window=duplicate_window(self._limits),
            limits=submissions.limits_to_keep(own_limits, self._requested.operation),
        )

    def _lifetime(self, earlier: Approval | None) -> float:
        """Return the shortest lifetime that the limits set, or else the earlier request's."""
        lifetimes = (
            limits.approval_lifetime
            for limits in self._limits
            if limits.can_hold or limits.approval_lifetime != approvals.DEFAULT_LIFETIME
        )
        return min(lifetimes, default=earlier.lifetime if earlier else approvals.DEFAULT_LIFETIME)

    def _with_wallet(self, record: Record) -> Record:
        """Record the wallet that the dry run named. ``namesakes.py`` says why."""
        dry_run = self._state.attempt.dry_run
        if record.wallet or not (dry_run and dry_run.wallet):
            return record
        fingerprint = self._state.context.client.key_fingerprint
        return evolve(record, wallet=dry_run.wallet, key_fingerprints=(fingerprint,))


def lift_hold_if_meant(state: CallState) -> Flow[None]:
    """Withdraw a request that a look-alike caused, if the caller means the repeat."""
    requested, now = state.requested, state.context.stamp()

    def lift(record: Record, _: Stored) -> Record:
        if state.was_ended(record) or is_conflict(record, requested, state.limits):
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
