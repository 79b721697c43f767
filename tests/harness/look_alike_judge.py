"""The judge's rules for one debt under two task ids.

It splits no names and reads no index. It is told which ids name one debt, and it goes by the ledger
and by what callers were told.
"""

from keeperhub_core import Unknown
from tests.harness.driver import Violation
from tests.harness.operations import ONE_DEBT, is_effect_of, spending


class LookAlikeJudge:
    """``Judge`` reports each event to the method of that name."""

    def __init__(self, judge):
        self._judge = judge
        self._operations = {}
        """What each task was last sent or held as."""
        self._held_for = {}
        """The task that each task's latest request named."""
        self._told_unknown = set()
        """The tasks whose open attempt has been reported as ``Unknown``."""
        self.compares_tasks = True
        """Tasks in different namespaces do not hold each other."""
        self.is_orderly = True
        """No call was cut off, delayed, rejected or told ``Unknown``, and no clock is wrong."""

    def _equal_tasks(self, call):
        mine = spending(call.operation) if self.compares_tasks else (None, 0)
        return [
            task_id
            for task_id, operation in self._operations.items()
            if task_id != call.task_id and mine[0] and spending(operation) == mine
        ]

    def _is_open(self, task_id):
        document = self._judge.tasks[task_id].document
        executions = document.get("executions", ())
        is_open = document.get("sends") or any("failure" not in each for each in executions)
        return bool(is_open) and "payment" not in document

    def _has_paid(self, task_id, operation):
        task = self._judge.tasks[task_id]
        return not task.outside_assumptions and any(
            effect.execution_id not in task.written_off and is_effect_of(effect, operation)
            for effect in self._judge.effects(task_id)
        )

    def attempt_recorded(self, call, is_approved):
        self._operations[call.task_id] = call.operation
        self._told_unknown.discard(call.task_id)
        if is_approved or call.options.get("allow_repeat"):
            return
        for other in self._equal_tasks(call):
            is_sent = self._is_open(other) or self._has_paid(other, call.operation)
            is_repeat = self._held_for.get(other) == call.task_id
            if is_sent and (is_repeat or {other, call.task_id} == ONE_DEBT):
                raise Violation("one debt", f"{call.task_id} was sent unasked after {other}")
            if other in self._told_unknown and self._is_open(other):
                raise Violation("one debt", f"{call.task_id} was sent while {other} was Unknown")

    def requested(self, call, held_for):
        """``held_for`` is the task that the request names, if any."""
        self._operations[call.task_id] = call.operation
        self._held_for[call.task_id] = held_for
        if held_for is None:
            return
        if call.options.get("allow_repeat"):
            raise Violation("held for a cause", "the caller meant the repeat")
        is_same_debt = {held_for, call.task_id} == ONE_DEBT
        if self.is_orderly and not (is_same_debt and held_for in self._equal_tasks(call)):
            raise Violation("held for a cause", f"{held_for} is other work, and all went well")

    def returned(self, call, outcome):
        if isinstance(outcome, Unknown):
            self.is_orderly = False
            # A call that cannot write to the journal cannot warn other processes.
            if (
                call.method == "pay"
                and not call.facts.journal_failed
                and self._is_open(call.task_id)
            ):
                self._told_unknown.add(call.task_id)
