"""Each event changes a record as it should, and changes nothing when it is repeated or stale."""

import math

import pytest
from attrs import evolve

from keeperhub_core import Reason
from keeperhub_core._operations.transfer import TransferOperation
from keeperhub_core._task import events
from keeperhub_core._task.record import Entry, Execution, Send, new_record
from keeperhub_core._values.executions import ExecutionSnapshot, Payment
from keeperhub_core._values.reasons import Problem
from keeperhub_core._values.time import Stamp, greatest_age, least_age
from tests.support import invoice

WORK, OTHER_WORK = (
    new_record(TransferOperation(invoice())),
    new_record(TransferOperation(invoice(amount=2))),
)
LOST, REVERTED = Problem(Reason.NO_ANSWER, "Lost."), Problem(Reason.REVERTED, "Reverted.")
FIRST, SECOND = ExecutionSnapshot("x", "running", "0x1", "link"), ExecutionSnapshot("y", "running")


def stamp(seconds=0.0):
    return Stamp(1000 + seconds, seconds, "ours")


NOW = stamp()


def sent(*ids, record=None, after=0):
    record = record or events.attempt_began(WORK, WORK, "wallet", "key")
    for each in ids:
        record = events.send_began(record, Send(each, stamp(after), 30))
    return record


def named(record, send_id, seen):
    return events.send_answered(record, send_id, seen, NOW)


def failed(record, seen):
    return events.execution_failed(record, seen, REVERTED, False, NOW)


def open_ids(record):
    return [send.id for send in record.sends]


RUNNING = named(sent("a"), "a", FIRST)
FAILED = failed(RUNNING, FIRST)
DECLARED_UNPAID = evolve(FAILED, declared_unpaid=("x", "y"))
PAID = events.task_paid(RUNNING, Payment("keeperhub", FIRST), False, NOW)

EVENTS = {
    "attempt_failed": (FAILED, lambda r: events.attempt_failed(r, WORK, LOST, NOW)),
    "dry_run_executed": (WORK, lambda r: events.dry_run_executed(r, WORK, FIRST, "key", NOW)),
    "send_closed": (sent("a"), lambda r: events.send_closed(r, "a", LOST, NOW)),
    "send_unanswered": (sent("a"), lambda r: events.send_unanswered(r, "a", LOST, NOW)),
    "key_was_locked": (sent("a"), lambda r: events.key_was_locked(r, "a", LOST, NOW)),
    "resends_blocked": (sent("a"), lambda r: events.resends_blocked(r, "a", LOST, NOW)),
    "key_answered": (sent("a"), lambda r: events.key_answered(r, r.key, FIRST, NOW)),
    "send_answered": (sent("a"), lambda r: named(r, "a", FIRST)),
    "execution_updated": (RUNNING, lambda r: events.execution_updated(r, FIRST, True, NOW)),
    "execution_failed": (RUNNING, lambda r: failed(r, FIRST)),
    "failure_contradicted": (DECLARED_UNPAID, lambda r: events.failure_contradicted(r, "x", NOW)),
    "task_paid": (RUNNING, lambda r: events.task_paid(r, Payment("chain", FIRST), True, NOW)),
}


@pytest.mark.parametrize("name", EVENTS)
def test_an_event_is_recorded_once_and_cannot_touch_a_paid_task(name):
    before, event = EVENTS[name]
    after = event(before)
    assert after.history[:-1] == before.history
    assert event(after) == after
    assert event(PAID) == PAID


@pytest.mark.parametrize(
    ("name", "entry"),
    [
        ("send_closed", ("refused", "Lost.")),
        ("key_was_locked", ("unanswered", "Lost.")),
        ("resends_blocked", ("blocked", "Lost.")),
        ("key_answered", ("answered", "It completed under the task's key.", "x")),
        ("execution_updated", ("status", "It is running, and the node disagrees.", "x")),
        ("execution_failed", ("failed", "Reverted.", "x")),
        ("task_paid", ("paid", "Paid, on the word of the chain.", "x")),
    ],
)
def test_what_the_history_says(name, entry):
    before, event = EVENTS[name]
    assert event(before).history[-1] == Entry(NOW.wall, *entry)


def test_a_failed_attempt_keeps_the_wallet_and_the_past():
    record = events.attempt_failed(FAILED, OTHER_WORK, LOST, NOW)
    assert (record.wallet, record.key_fingerprints) == ("wallet", ("key",))
    assert (record.key, record.executions) == (OTHER_WORK.key, FAILED.executions)
    assert events.attempt_failed(DECLARED_UNPAID, WORK, LOST, NOW).declared_unpaid == ("x", "y")


def test_other_details_replace_a_declared_task_only_when_they_are_sent():
    assert events.attempt_failed(DECLARED_UNPAID, OTHER_WORK, LOST, NOW) is DECLARED_UNPAID
    record = events.attempt_began(DECLARED_UNPAID, OTHER_WORK, "wallet", "key")
    assert (record.key, record.declared_unpaid) == (OTHER_WORK.key, ())


def test_an_executed_dry_run_joins_open_work_and_replaces_failed_work():
    joined = events.dry_run_executed(RUNNING, OTHER_WORK, SECOND, "new", NOW)
    assert (joined.key, joined.wallet, open_ids(joined)) == (WORK.key, "wallet", ["a"])
    fresh = events.dry_run_executed(FAILED, OTHER_WORK, SECOND, "new", NOW)
    assert (fresh.key, fresh.wallet, fresh.key_fingerprints) == (OTHER_WORK.key, None, ("new",))
    assert fresh.unsettled == (Execution(SECOND, NOW),)


@pytest.mark.parametrize(("after", "left_open"), [(30, ["a"]), (30.5, [])])
def test_a_silent_send_ends_only_past_its_time_out(after, left_open):
    record = sent("b", record=sent("a"), after=after)
    assert open_ids(failed(named(record, "b", FIRST), FIRST)) == left_open


@pytest.mark.parametrize("ending", ["send_unanswered", "key_was_locked", "resends_blocked"])
def test_a_failure_closes_a_send_only_if_it_had_ended_before(ending):
    end = EVENTS[ending][1]
    before, overlapping = sent("b", record=end(sent("a"))), end(sent("a", "b"))
    assert open_ids(failed(named(before, "b", FIRST), FIRST)) == []
    for record in (overlapping, sent("c", record=overlapping, after=60)):
        assert "a" in open_ids(failed(named(record, "b", FIRST), FIRST))


def test_a_later_send_keeps_the_end_that_was_reported():
    record = sent("b", record=events.send_unanswered(sent("a"), "a", LOST, NOW))
    record = sent("c", record=record, after=60)
    assert open_ids(failed(named(record, "b", FIRST), FIRST)) == ["c"]


def test_a_failure_that_answered_no_send_closes_none():
    record = evolve(sent("b", record=sent("a"), after=60), executions=(Execution(FIRST, NOW),))
    assert open_ids(failed(record, FIRST)) == ["a", "b"]


def test_two_sends_may_be_answered_with_one_execution():
    record = named(sent("b", record=RUNNING), "b", FIRST)
    assert (open_ids(record), len(record.executions)) == (["a", "b"], 1)


def test_a_send_answered_with_a_known_failure_is_closed_by_it():
    record = named(sent("b", record=evolve(FAILED, failure=None)), "b", FIRST)
    assert (record.sends, record.failure, len(record.executions)) == ((), REVERTED, 1)


def test_an_execution_is_kept_though_its_send_was_closed_meanwhile():
    assert named(FAILED, "gone", SECOND).unsettled == (Execution(SECOND, NOW),)


def test_a_lock_is_anothers_if_no_earlier_send_is_open():
    assert events.key_was_locked(sent("a"), "a", LOST, NOW).key_used_elsewhere
    assert not events.key_was_locked(sent("a", "b"), "b", LOST, NOW).key_used_elsewhere


def test_an_answer_about_another_key_changes_nothing():
    assert events.key_answered(sent("a"), "another", FIRST, NOW) == sent("a")


def test_of_two_executions_only_the_one_named_changes():
    both = named(sent("b", record=RUNNING), "b", SECOND)
    ended = evolve(FIRST, status="failed")
    assert failed(both, ended).executions == (
        Execution(ended, NOW, REVERTED),
        Execution(SECOND, NOW),
    )


def test_a_snapshot_keeps_a_hash_a_link_and_a_dispute():
    disputed = events.execution_updated(RUNNING, FIRST, True, NOW)
    record = events.execution_updated(disputed, ExecutionSnapshot("x", "unconfirmed"), False, NOW)
    kept = Execution(ExecutionSnapshot("x", "unconfirmed", "0x1", "link"), NOW, disputed=True)
    assert (record.executions, record.history[-1].message) == ((kept,), "It is unconfirmed.")
    newer = ExecutionSnapshot("x", "running", "0x2", "newer")
    assert events.execution_updated(RUNNING, newer, False, NOW).executions[0].snapshot == newer


def test_a_stale_snapshot_changes_nothing():
    assert events.execution_updated(FAILED, FIRST, True, NOW) is FAILED
    assert events.execution_updated(RUNNING, SECOND, True, NOW) is RUNNING
    assert failed(RUNNING, SECOND) is RUNNING
    assert events.failure_contradicted(DECLARED_UNPAID, "y", NOW) is DECLARED_UNPAID
    assert events.failure_contradicted(RUNNING, "x", NOW) is RUNNING


def test_reopening_takes_back_one_execution():
    record = events.failure_contradicted(DECLARED_UNPAID, "x", NOW)
    assert (record.state, record.declared_unpaid) == ("unresolved", ("y",))


def test_a_payment_clears_the_failure_and_is_dated():
    record = events.task_paid(FAILED, Payment("person"), True, NOW)
    assert (record.failure, record.payment.at) == (None, NOW.wall)


def test_a_key_is_confirmed_once_and_only_for_the_tasks_wallet():
    record = events.key_confirmed(RUNNING, "wallet", "new")
    assert record.key_fingerprints == ("key", "new")
    assert events.key_confirmed(record, "wallet", "new") is record
    assert events.key_confirmed(RUNNING, "another", "new") is RUNNING


@pytest.mark.parametrize(
    ("wall", "monotonic", "clock", "server", "greatest", "least"),
    [
        (300, 200, "ours", None, 300, 200),
        (200, 260, "ours", None, 260, 260),
        (199, 260, "ours", None, math.inf, 260),
        (300, 900, "theirs", None, 300, 240),
        (-60, 900, "theirs", None, 0, -120),
        (-61, 900, "theirs", None, math.inf, -121),
        (300, 200, "ours", 400, 400, 399),
        (300, 200, "ours", 100, 300, 99),
        (200, 250, "ours", 100, 250, 99),
    ],
)
def test_an_age_by_three_clocks(wall, monotonic, clock, server, greatest, least):
    then = Stamp(1000, 50, "ours", 7000)
    now = Stamp(1000 + wall, 50 + monotonic, clock, server and 7000 + server)
    assert (greatest_age(then, now), least_age(then, now)) == (greatest, least)
    if server is None:
        then, now = evolve(then, server=None), evolve(now, server=9000)
        assert (greatest_age(then, now), least_age(then, now)) == (greatest, least)
