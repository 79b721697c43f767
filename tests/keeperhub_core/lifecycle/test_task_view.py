"""A call's view of the journal: what it keeps when a write fails, and how long it waits."""

import pytest

from keeperhub_core import JournalError
from keeperhub_core._operations.transfer import TransferOperation
from keeperhub_core._runtime.task_view import TaskView
from keeperhub_core._task.codec import decode
from keeperhub_core._task.events import add_history, attempt_failed
from keeperhub_core._task.memory_store import MemoryStore
from keeperhub_core._task.record import new_record
from keeperhub_core._values.reasons import Problem, Reason
from keeperhub_core.machine import UseJournal
from tests.keeperhub_core.lifecycle.calls import new_call, tick
from tests.support import invoice

WORK = new_record(TransferOperation(invoice()))


class Caller:
    def __init__(self, deadline=100.0, store=None):
        self.call, self.store, self.steps = new_call(deadline), store or MemoryStore(), []
        self.call.task_id = WORK.operation.value.task_id
        self.task = TaskView(self.call)
        self.task.record, now = WORK, self.call.stamp()
        problem = Problem(Reason.DEADLINE, "Late.")
        self.run(self.task.commit(lambda record, _: attempt_failed(record, WORK, problem, now)))

    def run(self, flow, error=None):
        event = None
        try:
            while True:
                command, event = flow.send(event), None
                if isinstance(command, UseJournal):
                    event = error or self.store.use(command)
                else:
                    self.steps.append(command.step)
        except StopIteration as end:
            return end.value

    def note(self, kind, error=None):
        now = self.call.stamp()
        self.run(self.task.apply(lambda record: add_history(record, now, kind, "")), error)


def kinds(record):
    return [entry.kind for entry in record.history[1:]]


def test_events_that_the_journal_refused_are_kept_until_it_takes_them():
    caller = Caller()
    caller.note("first", JournalError("It is full."))
    caller.note("second", JournalError("It is full."))
    assert [(step.kind, step.message[-11:]) for step in caller.steps] == [
        ("journal_failed", "It is full.")
    ] * 2
    for flow, current in [(caller.task.refresh(), False), (caller.task.flush(), True)]:
        assert caller.run(flow)
        assert (kinds(caller.task.record), caller.task.is_current) == (
            ["first", "second"],
            current,
        )
    assert [kinds(decode(row.document)) for row in caller.store] == [["first", "second"]]


def test_another_callers_write_is_seen_after_our_own():
    caller = Caller()
    caller.note("ours")
    Caller(store=caller.store).note("theirs")
    caller.run(caller.task.refresh())
    assert kinds(caller.task.record) == ["ours", "theirs"]


@pytest.mark.parametrize("moves", [0, 1, 2])
def test_a_record_is_current_only_after_a_use_that_worked(moves):
    caller = Caller()
    caller.call.io_count = moves
    assert not TaskView(caller.call).is_current
    assert (
        caller.run(caller.task.refresh(), JournalError("full")),
        caller.task.is_current,
    ) == (
        False,
        False,
    )


@pytest.mark.parametrize(("spent", "tried"), [(99.5, True), (100, False)])
def test_a_failed_journal_is_not_tried_again_past_the_deadline(spent, tried):
    caller = Caller()
    caller.run(caller.task.refresh(), JournalError("full"))
    tick(caller.call, spent)
    assert caller.run(caller.task.refresh()) is tried


@pytest.mark.parametrize(
    ("deadline", "spent", "patient", "brief"),
    [
        (100, 0, 99.85, 5),
        (4, 0, 3.85, 2),
        (4, 3, 0.85, 0.5),
        (4, 3.8, 0.05, 0.15),
        (4, 3.9, 0.05, 0.1),
        (4, 4, 0.05, 0.05),
    ],
)
def test_only_a_first_look_or_a_decision_may_take_all_the_time(deadline, spent, patient, brief):
    call = new_call(deadline)
    tick(call, spent)
    task = TaskView(call, WORK)
    uses = task.load(), task.commit(lambda record, _: record), task.refresh(), task.apply(None)
    timeouts = [next(use).timeout for use in uses]
    assert timeouts == pytest.approx([patient, patient, brief, brief])
