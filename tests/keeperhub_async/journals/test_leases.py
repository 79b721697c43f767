"""Leases and the pause, which the users of a journal share."""

import multiprocessing
import threading
import time

import pytest

from keeperhub_core import JournalTimeout, Limits
from keeperhub_core._shared import set_limits_command
from keeperhub_core.machine import Lease
from tests.keeperhub_async.journals.support import (
    PATIENCE,
    SCOPE,
    durable,
    finish,
    forked,
    in_processes,
    inside_change,
    row,
    use,
)


def ask(journal, holder, seconds=PATIENCE, *, name="wallet", slots=1, **more):
    lease = Lease(name=name, holder=holder, seconds=seconds, slots=slots)
    return use(journal, lease=lease, **more).ahead


def test_turns_come_in_the_order_of_the_first_requests(journal, connect):
    assert [ask(connect(), holder) for holder in "cab"] == [0, 1, 2]
    assert [ask(journal, holder) for holder in "bac"] == [2, 1, 0]
    ask(journal, "c", 0)
    ask(journal, "stranger", 0)
    assert [ask(journal, holder) for holder in "cba"] == [2, 1, 0]


def test_slots_names_and_scopes(journal):
    assert [ask(journal, holder, slots=2) for holder in "abc"] == [0, 0, 1]
    assert (ask(journal, "d", name="other"), ask(journal, "d", scope="other")) == (0, 0)
    assert use(journal).ahead is None


def test_a_change_sees_its_turn_and_need_store_nothing(journal):
    seen = []
    ask(journal, "a", task_id="task", change=lambda stored: seen.append(stored.ahead))
    ask(journal, "b", task_id="task", change=lambda stored: row("task", str(stored.ahead)))
    assert (seen, use(journal, "task").document) == ([0], "1")


@pytest.mark.parametrize(("now", "ahead"), [(109, 1), (110, 0), (91, 1), (0, 0)])
def test_a_place_lapses_even_if_the_clock_is_set_back(now, ahead):
    queue, _ = Lease(name="wallet", holder="a", seconds=10).apply(None, 100)
    assert Lease(name="wallet", holder="b", seconds=10).apply(queue, now)[1] == ahead


@pytest.mark.parametrize("queue", ["{", "[]", '{"a": 1}', '{"a": ["x", 1]}'])
def test_a_damaged_queue_starts_again(queue):
    assert Lease(name="wallet", holder="b", seconds=10).apply(queue, 0) == ('{"b": [0, 10]}', 0)


def test_a_holder_that_stops_renewing_loses_its_turn_and_rejoins_last(journal):
    assert ask(journal, "a", 0.02) == 0
    time.sleep(0.03)
    assert (ask(journal, "b"), ask(journal, "a")) == (0, 1)


@durable
def test_processes_never_hold_a_lease_together(connect):
    context = multiprocessing.get_context("fork")
    inside, turns = context.Lock(), context.Value("i", 0)

    def work(number):
        journal = connect()
        for turn in range(5):
            while ask(journal, f"{number}-{turn}"):
                time.sleep(0.001)
            assert inside.acquire(block=False)
            turns.value += 1
            time.sleep(0.002)
            inside.release()
            ask(journal, f"{number}-{turn}", 0)

    in_processes(4, work)
    assert turns.value == 20


@durable
def test_a_lease_outlives_its_process(journal):
    finish(forked(ask, journal, "child"))
    assert ask(journal, "parent") == 1


def test_a_pause_reaches_every_user_of_its_scope(journal, connect):
    def pause(scope=SCOPE):
        return use(connect(), scope=scope, read_pause=True).pause

    assert pause() is None
    for document in ("first", "second", None):
        journal.set_pause(SCOPE, document, timeout=PATIENCE)
        assert (pause(), pause(f"{SCOPE} team"), pause("other")) == (document, document, None)
        assert journal.pin(SCOPE, "pause", None, timeout=PATIENCE) is None


def test_a_namespaces_pause_reaches_no_other(journal):
    journal.set_pause(f"{SCOPE} team", "paused", timeout=PATIENCE)
    scopes = [f"{SCOPE} team", f"{SCOPE} team two", SCOPE]
    pauses = [use(journal, scope=scope, read_pause=True).pause for scope in scopes]
    assert pauses == ["paused", None, None]


@pytest.mark.parametrize("scope", [SCOPE, f"{SCOPE} team"])
def test_a_pause_waits_for_a_change_that_saw_none(journal, connect, scope):
    with inside_change(connect(), "a", scope=scope, read_pause=True) as release:
        with pytest.raises(JournalTimeout):
            journal.set_pause(SCOPE, "paused", timeout=0.05)
        threading.Timer(0.01, release.set).start()
        journal.set_pause(SCOPE, "paused", timeout=PATIENCE)
        assert release.is_set()


@pytest.mark.parametrize("scope", [SCOPE, f"{SCOPE} team"])
def test_new_limits_wait_for_a_change_that_saw_the_old_ones(journal, connect, scope):
    def set_limits(timeout):
        journal.use(SCOPE, set_limits_command(Limits(), by="me", note=None, now=0, timeout=timeout))

    with inside_change(connect(), "a", scope=scope, read_limits=True) as release:
        with pytest.raises(JournalTimeout):
            set_limits(0.05)
        threading.Timer(0.01, release.set).start()
        set_limits(PATIENCE)
        assert release.is_set()
    assert len(use(journal, scope=scope, read_limits=True).limits) == 1
