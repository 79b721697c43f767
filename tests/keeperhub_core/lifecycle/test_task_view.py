"""A call's view of the journal: what it keeps when a write fails, and how long it waits."""

import pytest

from keeperhub_core import JournalError
from keeperhub_core._runtime.task_view import TaskView
from keeperhub_core._task.codec import decode
from keeperhub_core._task.memory_store import MemoryStore
from keeperhub_core._task.record import attempt_failed, new_record, noted
from keeperhub_core._values.reasons import Problem, Reason
from keeperhub_core.machine import UseJournal
from tests.keeperhub_core.lifecycle.calls import new_call, tick
from tests.support import invoice

WORK = new_record(invoice())


class Scheduler:
    def __init__(self, deadline=100.0, store=None):
        self.call, self.store, self.steps = new_call(deadline), store or MemoryStore(), []
        self.call.task_id = WORK.transfer.task_id
        self.book = TaskView(self.call)
        self.book.record, now = WORK, self.call.stamp()
        problem = Problem(Reason.DEADLINE, "Late.")
        self.run(self.book.decide(lambda record, _: attempt_failed(record, WORK, problem, now)))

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
        self.run(self.book.note(lambda record: noted(record, now, kind, "")), error)


def kinds(record):
    return [entry.kind for entry in record.history[1:]]


def test_facts_that_the_journal_refused_are_kept_until_it_takes_them():
    scheduler = Scheduler()
    scheduler.note("first", JournalError("It is full."))
    scheduler.note("second", JournalError("It is full."))
    assert [(step.kind, step.message[-11:]) for step in scheduler.steps] == [
        ("journal_failed", "It is full.")
    ] * 2
    for flow, current in [(scheduler.book.look(), False), (scheduler.book.save(), True)]:
        assert scheduler.run(flow)
        assert (kinds(scheduler.book.record), scheduler.book.is_current) == (
            ["first", "second"],
            current,
        )
    assert [kinds(decode(row.document)) for row in scheduler.store] == [["first", "second"]]


def test_another_callers_write_is_seen_after_our_own():
    scheduler = Scheduler()
    scheduler.note("ours")
    Scheduler(store=scheduler.store).note("theirs")
    scheduler.run(scheduler.book.look())
    assert kinds(scheduler.book.record) == ["ours", "theirs"]


def test_our_own_write_is_not_decoded_again():
    scheduler, written = Scheduler(), []
    now = scheduler.call.stamp()

    def decision(record, _):
        written.append(noted(record, now, "ours", ""))
        return written[0]

    scheduler.run(scheduler.book.decide(decision))
    assert scheduler.book.record is written[0]


@pytest.mark.parametrize("moves", [0, 1, 2])
def test_a_record_is_current_only_after_a_use_that_worked(moves):
    scheduler = Scheduler()
    scheduler.call.io_count = moves
    assert not TaskView(scheduler.call).is_current
    assert (
        scheduler.run(scheduler.book.look(), JournalError("full")),
        scheduler.book.is_current,
    ) == (
        False,
        False,
    )


@pytest.mark.parametrize(("spent", "tried"), [(99.5, True), (100, False)])
def test_a_failed_journal_is_not_tried_again_past_the_deadline(spent, tried):
    scheduler = Scheduler()
    scheduler.run(scheduler.book.look(), JournalError("full"))
    tick(scheduler.call, spent)
    assert scheduler.run(scheduler.book.look()) is tried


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
    book = TaskView(call)
    uses = book.open(), book.decide(lambda record, _: record), book.look(), book.note(None)
    timeouts = [next(use).timeout for use in uses]
    assert timeouts == pytest.approx([patient, patient, brief, brief])
