"""The judge's rules for the queue.

It keeps its own account of what callers asked for and were told, by ``submit``, by ``cancel`` and
by the feed of events. It never reads the submission that the journal stores.
"""

import math
from collections import defaultdict

import attrs

from keeperhub_core import Failed
from tests.harness.driver import Violation

_LIFETIME = 7 * 86_400
LONG_AGO = 1.0
"""An ``asked_at`` that is before every cancellation, by any clock."""


@attrs.define
class Order:
    """What callers have asked of the queue for one task."""

    operation: object = None
    """What was submitted. It is None once the task is paid or finally failed."""
    limits: object = None
    expires_at: float = math.inf
    endings: int = 0
    """How many times someone has been told that the task finally failed or was cancelled."""
    is_asked_for: bool = True
    """Someone has asked for the task since its last ending, other than a batch from before that."""


class QueueJudge:
    """``Judge`` and the world report each event to the method of that name."""

    def __init__(self, judge, service):
        self._judge, self._service = judge, service
        self.orders = defaultdict(Order)
        self._cursor = 0

    def submitted(self, operation, limits, expires_after=_LIFETIME):
        order = self.orders[operation.task_id]
        order.is_asked_for = True
        if order.operation is None:
            order.operation, order.limits = operation, limits
            order.expires_at = self._service.now + expires_after

    def cancel_answered(self, task_id, was_accepted):
        task = self._judge.tasks[task_id]
        if was_accepted:
            self._ended(task_id, "it was cancelled")
        elif not (task.executions or task.document.keys() & {"sends", "payment", "outside_runs"}):
            raise Violation("one winner", "cancel was refused, but nothing had been sent")

    def read_events(self, events):
        """A shop reads the feed after every write."""
        for event in events[self._cursor :]:
            order, task = self.orders[event.task_id], self._judge.tasks[event.task_id]
            if event.state == "paid":
                order.operation = None
                if not (self._judge.effects(event.task_id) or task.outside_assumptions):
                    raise Violation("succeeded means paid", f"the ledger does not hold {event}")
            elif order.operation and event.state == "failed":
                if not event.final:
                    raise Violation("final is final", "a submitted task failed, but not finally")
                self._ended(event.task_id, "an event said that it had finally failed")
        self._cursor = len(events)

    def _ended(self, task_id, how):
        objection = self._judge.objection_to_unsent(task_id)
        if objection and not self._judge.tasks[task_id].outside_assumptions:
            raise Violation("failed means unpaid", f"{how}, but {objection}")
        order = self.orders[task_id]
        order.operation, order.endings = None, order.endings + 1
        order.is_asked_for = False
        self._judge.approvals.holds[task_id].may_have_ended = True

    def journal_used(self, call, answered):
        order, facts = self.orders[call.task_id], call.facts
        if answered and facts.endings_at_start is None:
            facts.endings_at_start = order.endings
            is_request = call.method in ("pay", "request_approval")
            order.is_asked_for |= is_request and call.options.get("asked_at") != LONG_AGO
            if call.method == "work" and order.operation:
                call.operation, facts.submitted_limits = order.operation, order.limits
        facts.was_submitted_at_last_read = order.operation is not None

    def attempt_recorded(self, call):
        order = self.orders[call.task_id]
        if order.endings != call.facts.endings_at_start:
            raise Violation("final is final", "a task was sent after it had finally failed")
        if not (order.is_asked_for or call.method == "work" or self._was_revived(call.task_id)):
            raise Violation("final is final", "a batch sent a task that had ended since it began")
        if order.operation not in (None, call.operation):
            raise Violation("final is final", "other details were sent for a submitted task")
        if call.method != "work":
            return
        if order.operation is None:
            raise Violation("only submitted work", "a worker began a task that nobody submitted")
        if call.issued.wall > order.expires_at:
            raise Violation("only submitted work", "a worker began a task that had expired")

    def _was_revived(self, task_id):
        """Whether a person has lifted a rejection since the task was cancelled or given up."""
        kinds = (
            entry["kind"] for entry in reversed(self._judge.tasks[task_id].document["history"])
        )
        lifts, endings = ("approved", "withdrawn"), ("cancelled", "given_up")
        return next((kind for kind in kinds if kind in (*lifts, *endings)), None) not in endings

    def returned(self, call, outcome):
        if (
            isinstance(outcome, Failed)
            and outcome.task_id
            and call.facts.was_submitted_at_last_read
        ):
            raise Violation("failed means unpaid", "a worker may still pay the task")
