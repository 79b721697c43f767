"""The gate at which a client's calls wait for the journal, on a clock that the test moves."""

from types import SimpleNamespace

import pytest

from keeperhub_async._client import journal_gate
from keeperhub_async._client.journal_gate import PLACES, JournalGate, JournalUse
from keeperhub_async._journals.base import NeverReached
from keeperhub_core import ClientBusy, JournalError, JournalTimeout
from keeperhub_core.machine import Stored, UseJournal


class Scene:
    """A gate, its clock, and a journal that answers after ``delay`` or else times out."""

    def __init__(self):
        self.now, self.delay, self.woken = 100.0, 0.0, []
        self.gate = JournalGate(self)

    def use(self, command):
        self.now += min(self.delay, command.timeout)
        return Stored() if self.delay < command.timeout else JournalTimeout("It is locked.")

    def join(self, number, timeout=10, **fields):
        command = UseJournal(task_id=f"t-{number}", timeout=timeout, **fields)
        use = JournalUse(command, number, lambda: self.woken.append(number))
        self.gate.join(use)
        return use

    def finish(self, use, delay):
        self.delay = delay
        self.gate.run(use)
        self.gate.leave(use)
        return type(self.gate.result(use))


@pytest.fixture
def scene(monkeypatch):
    scene = Scene()
    monkeypatch.setattr(journal_gate, "time", SimpleNamespace(monotonic=lambda: scene.now))
    return scene


def test_only_a_call_that_had_to_wait_is_woken(scene):
    first, *_ = [scene.join(number) for number in range(PLACES + 1)]
    assert scene.woken == []
    scene.finish(first, 0)
    assert scene.woken == [PLACES]


def test_the_oldest_call_gets_the_next_place(scene):
    placed = [scene.join(10 + n) for n in range(PLACES)]
    newer, older = scene.join(30), scene.join(1)
    scene.finish(placed[0], 0)
    assert (scene.gate.must_wait(older), scene.gate.must_wait(newer)) == (False, True)
    assert scene.woken[-1] == 1


def test_time_spent_in_the_queue_is_not_blamed_on_a_journal_that_answers(scene):
    *placed, late, never = [scene.join(n) for n in range(PLACES + 2)]
    assert {scene.finish(use, 8 / PLACES) for use in placed} == {Stored}
    assert scene.finish(late, 3) is ClientBusy
    assert type(scene.gate.result(never)) is ClientBusy


def test_a_journal_is_not_blamed_if_the_client_was_too_busy_to_ask_it(scene):
    first, *_, never = [scene.join(n, timeout=2) for n in range(PLACES + 2)]
    scene.now += 3  # Starting thousands of calls blocks the event loop.
    assert type(scene.gate.result(never)) is ClientBusy
    assert scene.finish(first, 0.01) is Stored


def test_a_journal_is_not_blamed_if_the_client_asked_it_at_the_last_moment(scene):
    first, *_, never = [scene.join(n, timeout=2) for n in range(PLACES + 2)]
    scene.now += 1.9
    assert scene.finish(first, 0.2) is ClientBusy
    assert type(scene.gate.result(never)) is ClientBusy


def test_a_silent_journal_is_blamed_by_the_calls_that_never_reached_it(scene):
    first, *_, never = [scene.join(n) for n in range(PLACES + 2)]
    assert scene.finish(first, 60) is JournalTimeout
    assert type(scene.gate.result(never)) is JournalTimeout


def test_a_journal_that_hangs_on_one_use_is_blamed_although_it_answered_another_early(scene):
    locked, other = scene.join(1), scene.join(2)

    def hang_and_answer_the_other(command):
        del scene.use
        assert scene.finish(other, 0.01) is Stored
        scene.now += command.timeout
        return JournalTimeout("Its row is locked.")

    scene.use = hang_and_answer_the_other
    assert scene.finish(locked, 0) is JournalTimeout


@pytest.mark.parametrize(
    ("others", "timeout", "error"),
    [(2, 0.1, ClientBusy), (1, 0.1, JournalTimeout), (2, 5, JournalTimeout)],
)
def test_only_a_short_time_out_among_other_calls_is_blamed_on_them(scene, others, timeout, error):
    for use in [scene.join(n) for n in range(others)]:
        scene.finish(use, 0.01)
    assert scene.finish(scene.join(9, timeout), 60) is error


@pytest.mark.parametrize(("error", "is_shared"), [(NeverReached, True), (JournalError, False)])
def test_only_a_journal_that_was_never_reached_fails_the_waiting_calls_too(scene, error, is_shared):
    first, *_, last = [scene.join(n) for n in range(PLACES + 2)]
    scene.use = lambda command: error("Check its port.")
    assert scene.finish(first, 3) is JournalError
    assert (not scene.gate.must_wait(last), last.call_number in scene.woken) == (is_shared,) * 2
    newer = scene.join(20)
    scene.gate.leave(last)
    assert newer.answer is None
