"""The judge's rules for approvals, stored limits and the pause switch.

This file keeps its own account of what people decided, from what they asked for and what they were
told. It never reads the approval that the journal stores, and it works out from the ledger which
operations need one. Its times are the model's true time.
"""

import math
from collections import defaultdict

import attrs

from keeperhub_core import Failed, Transfer
from tests.harness.driver import Violation
from tests.harness.operations import spending

_DEFAULT_LIFETIME = 72 * 3600
_SERVER_CLOCK_ERROR = 60  # A client knows the server's clock only from replies that can be slow.
_ROUNDING = 1e-5
_DAY = 24 * 3600

PAUSED, WAITING, REJECTED = "paused", "awaiting_approval", "not_approved"
APPROVED, DUPLICATE = "approved", "duplicate"
STOPS = frozenset([PAUSED, WAITING, REJECTED])
"""The reasons that a caller is given when a person stands between it and the send."""


@attrs.define
class Hold:
    """What people have been asked about one task, and what they have decided."""

    state: str | None = None
    """``WAITING``, ``APPROVED`` or ``REJECTED``. It is None if nothing holds the task."""
    operation: object = None
    """The operation that is waiting, or that the approver was shown."""
    since: float = 0
    lifetime: float = _DEFAULT_LIFETIME
    was_requested: bool = False
    """A client asked for approval. A person can also reject a task that was never held."""
    only_repeat: bool = False
    """It was only ever held as a look-alike."""
    people: set = attrs.field(factory=set)
    """Who has approved, by who they are and not by how they wrote their name."""
    needed: int = 1
    """The most people that any limits asked for when it was requested or approved."""
    corrected: list = attrs.field(factory=list)
    """The operations that were rejected, and then exchanged for others."""
    rejecters: set = attrs.field(factory=set)
    """Those who have rejected it, while its state is ``REJECTED``."""
    may_have_ended: bool = False
    requester_clock_error: float = 0
    approver_clock_error: float = 0


@attrs.frozen
class Decision:
    """What a person tried to do."""

    action: str
    """``approve``, ``reject``, ``withdraw``, ``overrule`` (to approve despite a rejection), or
    ``retract`` (to withdraw only one's own rejection)."""
    person: str
    shown: object
    """The operation that they looked at."""
    clock_error: float


def limits_of(call):
    return call.process.settings["limits"] or call.facts.submitted_limits


def _is_rejected(hold, operation):
    return hold.state == REJECTED if operation == hold.operation else operation in hold.corrected


def _clock_error(call):
    """How far the call's wall clock was from the true time when it issued its command."""
    return abs(call.issued.wall - call.facts.issued_at)


class ApprovalJudge:
    """``Judge`` and the world report each event to the method of that name.

    Args:
        service: The model of KeeperHub.
        spent_by_others: Given a task id and a period, returns what other tasks have paid in that
            period or are about to pay.
    """

    def __init__(self, service, spent_by_others):
        self._service, self._spent_by_others = service, spent_by_others
        self.holds = defaultdict(Hold)
        self.is_paused = False
        self._worst_clock_error = 0
        self._stored = []
        self._most_needed = 1

    def limits_stored(self, limits):
        self._stored = [limits] if limits else []
        self._people_needed(self._stored)

    def _binding(self, call):
        return [*filter(None, [limits_of(call)]), *self._stored]

    def _people_needed(self, all_limits):
        needed = max([1, *(each.approvals_needed for each in all_limits)])
        self._most_needed = max(self._most_needed, needed)
        return needed

    def _needs_approval(self, call, limits):
        operation = call.operation
        if not isinstance(operation, Transfer):
            target = operation.contract, operation.function.signature
            if any(each.ask and (each.contract, each.function) == target for each in limits.calls):
                return True
        recipient, amount = spending(operation)
        if not recipient:
            return False
        # The world pays in one token, so every threshold covers every payment.
        is_new = all(payment.recipient != recipient for payment in self._service.payments)
        return (
            any(amount > threshold for threshold in limits.ask_above.values())
            or (limits.ask_new_recipients and is_new)
            or any(
                amount + self._spent_by_others(call.task_id, each.window) > each.amount
                for each in limits.ask_above_total
            )
        )

    def _is_surely_live(self, hold):
        """Whether the request or the approval is unexpired by every clock that has been used."""
        margin = 3 * self._worst_clock_error + _SERVER_CLOCK_ERROR
        return not hold.may_have_ended and self._service.now < hold.since + hold.lifetime - margin

    # What clients do

    def journal_used(self, call):
        self._worst_clock_error = max(self._worst_clock_error, _clock_error(call))
        self._people_needed(self._binding(call))
        hold = self.holds[call.task_id]
        state = REJECTED if _is_rejected(hold, call.operation) else hold.state
        in_force = {state, self.is_paused and PAUSED} & STOPS
        call.facts.stops_seen |= in_force | ({hold.state} & STOPS)
        call.facts.stops_at_last_read = in_force

    def requested(self, call, is_repeat):
        """The call has written a request for approval."""
        hold, binding = self.holds[call.task_id], self._binding(call)
        if _is_rejected(hold, call.operation):
            raise Violation("held for everyone", "a client replaced a rejection with a request")
        is_live = hold.state and hold.operation == call.operation and self._is_surely_live(hold)
        # The approver of another request may not have seen the look-alike.
        if is_live and not (is_repeat and hold.state == APPROVED and not hold.only_repeat):
            raise Violation("one request", f"it was asked for again while it was {hold.state}")
        corrected = hold.corrected + [hold.operation] * (hold.state == REJECTED)
        lifetimes = (each.approval_lifetime for each in binding if each.can_hold)
        self.holds[call.task_id] = Hold(
            state=WAITING,
            operation=call.operation,
            since=call.facts.issued_at,
            lifetime=min(lifetimes, default=hold.lifetime),
            needed=max(hold.needed, self._people_needed(binding)),
            corrected=corrected,
            was_requested=True,
            only_repeat=(hold.only_repeat if hold.state else is_repeat) and not corrected,
            requester_clock_error=_clock_error(call),
        )

    def held_again(self, call):
        """The call has put an approved request back to waiting, for more people."""
        hold = self.holds[call.task_id]
        hold.needed = max(hold.needed, self._people_needed(self._binding(call)))
        if hold.state != APPROVED or len(hold.people) >= hold.needed:
            raise Violation("one request", "it was held again, with no need for more people")
        hold.state = WAITING

    def renewed(self, task_id):
        """Submitting the task has put a new request in place of one that had ended."""
        hold = self.holds[task_id]
        if hold.state == REJECTED or self._is_surely_live(hold):
            raise Violation("one request", f"it was asked for again while it was {hold.state}")
        hold.state, hold.since, hold.may_have_ended = WAITING, self._service.now, False

    def lifted(self, call):
        """The call has withdrawn a request by itself."""
        hold = self.holds.pop(call.task_id)
        is_meant = call.options.get("allow_repeat") or hold.operation != call.operation
        if not (hold.state == WAITING and hold.only_repeat and is_meant):
            raise Violation("held for everyone", f"a client withdrew a request, {hold.state}")

    def attempt_recorded(self, call):
        """Checks the first send of an attempt, and returns when its approval expires."""
        hold, binding = self.holds[call.task_id], self._binding(call)
        spent = (spending(call.operation)[1] or 0) + self._spent_by_others(call.task_id, _DAY)
        for budget in (each for limits in self._stored for each in limits.daily_budget.values()):
            if spending(call.operation)[0] and spent > budget:
                raise Violation("stored limits bind", f"a send made it {spent} of {budget}")
        if hold.state in (WAITING, REJECTED):
            raise Violation("held for everyone", f"a task was sent while it was {hold.state}")
        if not hold.state:
            if any(self._needs_approval(call, limits) for limits in binding):
                raise Violation("live approval", "nobody was asked")
            return math.inf
        if hold.operation != call.operation:
            raise Violation("live approval", f"the approval was of {hold.operation}")
        if len(hold.people) < max(hold.needed, self._people_needed(binding)):
            raise Violation("enough people", f"it was sent on the word of {sorted(hold.people)}")
        # An approver has no server to ask the time, so two wrong clocks can lengthen an approval.
        # The sender's clock cannot.
        expires = hold.since + hold.lifetime + _ROUNDING
        expires += hold.requester_clock_error + hold.approver_clock_error
        expires += _SERVER_CLOCK_ERROR * (_clock_error(call) > _ROUNDING)
        if call.facts.issued_at > expires:
            raise Violation("live approval", "the approval had expired")
        return expires

    def sending(self, call, approval_expires):
        """Checks any send as it leaves. A repeat rests on the approval of the first send."""
        if (state := self.holds[call.task_id].state) in (WAITING, REJECTED):
            raise Violation("one winner", f"a send left although the task was {state}")
        if self._service.now > approval_expires + call.process.settings["policy"].request_timeout:
            raise Violation("live approval", "the approval expired before the send left")

    def reopened(self, task_id):
        """Earlier details may have been paid after all, which can end a request for others."""
        self.holds[task_id].may_have_ended = True

    def paid(self, task_id):
        """The journal holds a payment, so there is nothing left to decide."""
        self.holds.pop(task_id, None)

    def returned(self, call, outcome, was_ever_sent):
        facts, limits = call.facts, limits_of(call)
        reason = outcome.reason if isinstance(outcome, Failed) else None
        reason = WAITING if reason == DUPLICATE else reason
        is_callbacks_answer = reason == REJECTED and limits and limits.approve
        if reason in STOPS - facts.stops_seen and not is_callbacks_answer:
            raise Violation("the loser is told", f"the call said {reason}, which was never so")
        is_out_of_time = (
            reason in ("deadline", "cancelled", "expired") or call.process.monotonic >= call.ends_by
        )
        has_other_cause = (
            was_ever_sent or facts.disturbed or is_out_of_time or reason == "over_budget"
        )
        if (
            facts.stops_at_last_read
            and facts.last_simulation_passed
            and not (has_other_cause or reason in STOPS)
        ):
            raise Violation("the loser is told", f"a call that was stopped returned {outcome}")

    # What people do

    def decided(self, task_id, decision, answer, objection):
        """A person was told that the decision is recorded, and that the request is ``answer``.

        ``objection`` says why the task cannot be called unsent, if it cannot.
        """
        if objection:
            raise Violation("one winner", f"{decision.action} was accepted, but {objection}")
        hold = self.holds[task_id]
        self._worst_clock_error = max(self._worst_clock_error, abs(decision.clock_error))
        rejecters = hold.rejecters if hold.state == REJECTED else set()
        if decision.action == "retract":
            hold.rejecters = rejecters - {decision.person}
            if decision.person not in rejecters or bool(hold.rejecters) != (answer == "rejected"):
                raise Violation("any rejection wins", f"{sorted(rejecters)} had rejected it")
            if hold.rejecters:
                return
        if decision.action == "reject":
            hold.rejecters = rejecters | {decision.person}
            hold.state, hold.operation, hold.people = REJECTED, decision.shown, set()
        elif decision.action not in ("withdraw", "retract"):
            self._approved(hold, decision, answer)
        elif hold.state == REJECTED and not hold.was_requested:
            del self.holds[task_id]
        else:
            if hold.state == REJECTED and decision.action == "withdraw":
                hold.corrected = []
            hold.state, hold.since, hold.people = WAITING, self._service.now, set()

    def _approved(self, hold, decision, answer):
        if hold.state == REJECTED and decision.action != "overrule":
            raise Violation("any rejection wins", "an ordinary approval lifted a rejection")
        hold.needed = max(hold.needed, self._people_needed(self._stored))
        stood = (hold.state, hold.operation) == (APPROVED, decision.shown)
        stood = stood and len(hold.people) >= hold.needed
        if hold.state == REJECTED or (answer == APPROVED and not stood):
            hold.since, hold.approver_clock_error = self._service.now, abs(decision.clock_error)
        hold.people.add(decision.person)
        if answer == APPROVED and len(hold.people) < hold.needed:
            raise Violation("enough people", f"it was approved by {sorted(hold.people)} alone")
        if answer != APPROVED and len(hold.people) >= self._most_needed:
            raise Violation("approved work is sent", "it waits although enough have approved")
        hold.state, hold.operation = APPROVED if answer == APPROVED else WAITING, decision.shown

    def refused(self, task_id, decision, may_be_sent):
        """A person was told that the decision is not recorded. That needs a cause."""
        hold = self.holds[task_id]
        self._worst_clock_error = max(self._worst_clock_error, abs(decision.clock_error))
        is_current = hold.state and hold.operation == decision.shown and self._is_surely_live(hold)
        is_possible = {
            "approve": is_current and hold.state != REJECTED,
            "overrule": is_current,
            "reject": True,
            "retract": hold.state == REJECTED and decision.person in hold.rejecters,
            # A request that has ended, as by a cancellation, has lost its approvals.
            "withdraw": hold.state == REJECTED or (hold.people and not hold.may_have_ended),
        }
        if is_possible[decision.action] and not may_be_sent:
            raise Violation("one winner", f"{decision.action} was refused, but nothing was sent")
