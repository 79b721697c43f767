"""Bursts on one client, and fleets on one journal, on the virtual clock."""

import pytest

from keeperhub_core import Failed, Limits, Policy, Succeeded, Unknown
from keeperhub_core.machine import MemoryStore, UseJournal
from keeperhub_core.testing import Fault
from tests.harness.faults import ApproverFault, JournalFault
from tests.load import (
    FleetDriver,
    ceiling,
    run_fleet,
    share_of_ceiling,
    small_invoice,
    start_burst,
    tally,
)
from tests.support import invoice, kinds, sends


def start(driver, process, task_id, **options):
    return driver.start(process, process.core.transfer(small_invoice(task_id), **options))


def seconds_taken(driver, call):
    """Run the call to its end, and return how long that took from now."""
    started = driver.service.now
    driver.finish(call)
    return call.ended_at - started


@pytest.mark.parametrize("count", [60, pytest.param(300, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("send_time", "first_minute", "paid"), [(0.1, 20, 40), (4, 14, 29)])
def test_a_burst_is_paid_in_order_and_the_rest_fail(count, send_time, first_minute, paid):
    driver, calls = run_fleet(1, count, send_time=send_time, start=start_burst)
    outcomes, started = [call.outcome for call in calls], driver.service.requests[0].at
    assert [type(each) for each in outcomes] == [Succeeded] * paid + [Failed] * (count - paid)
    assert {each.next_step for each in outcomes[paid:]} == {"later"}
    assert sum(call.ended_at <= started + 60 for call in calls[:paid]) == first_minute
    assert paid >= 0.95 * 2 * ceiling(send_time)
    assert len(driver.service.payments) == paid
    assert max(call.ended_at for call in calls) <= started + 120
    assert 429 not in {request.status for request in driver.service.requests}


@pytest.mark.parametrize(("delay", "order"), [(0.9, [0, 1, 2, 3]), (60, [1, 2, 3, 0])])
def test_a_slow_first_read_keeps_a_call_its_place_for_one_second(delay, order):
    driver = FleetDriver(send_time=1)
    calls = start_burst(driver, driver.process(), 4)
    driver.run_to(calls[0], "read")
    calls[0].waits_until = calls[0].issued.monotonic + delay
    driver.finish_all()
    assert tally(call.outcome for call in calls) == {"succeeded": 4}
    assert sorted(range(4), key=lambda n: calls[n].ended_at) == order


def test_waiting_calls_give_up_one_after_another_and_write_nothing():
    driver = FleetDriver(send_time=60)
    calls = start_burst(driver, driver.process(), 200, deadline=2)
    driver.finish_all()
    waiting = calls[2:]
    assert tally(call.outcome for call in waiting) == {"deadline": 198}
    assert len({round(call.ended_at, 3) for call in waiting}) > 150
    assert len(list(driver.store)) <= 2


@pytest.mark.parametrize("how", ["deadline", "drain", "too many"])
@pytest.mark.parametrize(
    ("meanwhile", "verdict"), [(None, Failed), ("paid", Succeeded), ("open", Unknown)]
)
def test_a_call_that_gives_up_reports_what_the_journal_says(how, meanwhile, verdict):
    driver = FleetDriver(rate_limit=None)
    busy, other = driver.process(policy=Policy(max_waiting=1)), driver.process()
    driver.service.inject(Fault.HANG, on="simulate", times=2)
    start_burst(driver, busy, 3 if how == "too many" else 2)
    driver.wait(1)

    def act_elsewhere():
        if meanwhile:
            elsewhere = start(driver, other, "shared")
            driver.run_to(elsewhere, *(["send"] if meanwhile == "open" else []))
            driver.crash(other)

    if how == "too many":
        act_elsewhere()
    if how == "too many" and meanwhile == "open":
        driver.service.inject(Fault.HANG)  # An open send is recovered, without a turn.
    call = start(driver, busy, "shared", deadline=10)
    if how != "too many":
        driver.run_to(call, "wait")
        act_elsewhere()
    if how == "drain":
        call.machine.drain()
    outcome = driver.finish(call)
    assert type(outcome) is verdict
    if verdict is Failed:
        reason = {"deadline": "deadline", "drain": "client_closed", "too many": "client_busy"}[how]
        assert (outcome.reason, outcome.next_step) == (reason, "later")


def test_a_call_that_gives_up_is_unknown_if_the_journal_cannot_be_read():
    driver = FleetDriver(send_time=60)
    *_, call = start_burst(driver, driver.process(), 3, deadline=2)
    driver.wait(1)
    call.outages["read"] = JournalFault.TIMED_OUT
    driver.finish(call)
    assert (type(call.outcome), call.outcome.reason) == (Unknown, "journal_unavailable")


def test_a_paid_task_answers_without_a_turn_and_recovery_goes_first():
    driver = FleetDriver(send_time=4)
    process = driver.process()
    driver.finish(start(driver, process, "paid"))
    driver.run_to(start(driver, process, "open"), "send")
    driver.crash(process)
    driver.wait(5)
    start_burst(driver, process, 30)
    driver.wait(1)
    assert seconds_taken(driver, start(driver, process, "paid")) == 0
    assert seconds_taken(driver, call := start(driver, process, "open")) < 9
    assert isinstance(call.outcome, Succeeded)


def test_more_calls_for_one_task_make_no_more_requests():
    def requests_for(count):
        driver = FleetDriver(send_time=1)
        process = driver.process()
        calls = [start(driver, process, "same") for _ in range(count)]
        driver.finish_all()
        assert tally(call.outcome for call in calls) == {"succeeded": count}
        assert len(sends(driver.service)) == 1
        return len(driver.service.requests)

    assert requests_for(100) == requests_for(30) < 30


def test_the_limit_on_waiting_calls_is_exact_and_the_refusal_is_immediate():
    driver = FleetDriver(send_time=1)
    calls = start_burst(driver, driver.process(policy=Policy(max_waiting=3)), 8)
    started = driver.service.now
    driver.finish_all()
    admitted_or_waiting, refused = calls[:5], calls[5:]
    assert tally(call.outcome for call in admitted_or_waiting) == {"succeeded": 5}
    assert {(call.outcome.reason, call.ended_at) for call in refused} == {("client_busy", started)}
    assert "Policy.max_waiting" in refused[0].outcome.message


def test_calls_that_wait_for_approval_do_not_hold_up_the_queue():
    driver = FleetDriver()
    process = driver.process()
    for n in range(6):
        held = start(driver, process, f"held-{n}", limits=Limits(approve=lambda *_: True))
        held.outages["approve"] = ApproverFault.HANGS
    assert seconds_taken(driver, call := start(driver, process, "plain")) < 1
    assert isinstance(call.outcome, Succeeded)


def test_a_burst_with_a_quick_approval_is_still_admitted_in_turn():
    driver = FleetDriver(send_time=4)
    calls = start_burst(driver, driver.process(limits=Limits(approve=lambda *_: True)), 60)
    driver.finish_all()
    assert tally(call.outcome for call in calls)["succeeded"] == 29


def test_polls_of_unconfirmed_executions_do_not_starve_the_queue():
    driver = FleetDriver(send_time=0.1)
    driver.service.inject(Fault.LANDS_AFTER_A_DAY, times=3)
    calls = start_burst(driver, driver.process(), 50)
    driver.finish_all()
    assert tally(call.outcome for call in calls[:3]) == {"pending": 3}
    assert tally(call.outcome for call in calls)["succeeded"] >= 28


def test_a_stuck_chain_does_not_hold_up_another():
    driver = FleetDriver()
    process = driver.process()
    driver.service.inject(Fault.HANG)
    start_burst(driver, process, 10)
    driver.wait(1)
    call = driver.start(process, process.core.transfer(invoice(chain="ethereum-sepolia")))
    assert seconds_taken(driver, call) < 1
    assert isinstance(call.outcome, Succeeded)


@pytest.mark.parametrize(
    ("step", "verdict", "requests"),
    [
        ("read", Failed, []),
        ("simulate", Failed, ["simulate"]),
        ("write", Failed, ["simulate"]),
        ("send", Failed, ["simulate"]),
        ("reply", Succeeded, ["simulate", "send", "status"]),
    ],
)
def test_a_drained_call_finishes_what_it_sent_and_sends_nothing_more(step, verdict, requests):
    driver = FleetDriver(send_time=4)
    call = start(driver, driver.process(), "t")
    if step == "reply":
        driver.run_to(call, "send")
        driver.step(call)
    else:
        driver.run_to(call, step)
    driver.close(call.process)
    assert type(driver.finish(call)) is verdict
    assert kinds(driver.service) == requests
    assert getattr(call.outcome, "reason", "client_closed") == "client_closed"


def test_a_drained_call_does_not_repeat_a_lost_send():
    driver = FleetDriver()
    call = start(driver, driver.process(), "t")
    driver.run_to(call, "send")
    driver.step(call, Fault.REPLY_LOST)
    call.machine.drain()
    assert (type(driver.finish(call)), len(sends(driver.service))) == (Unknown, 1)


@pytest.mark.parametrize("sends_per_chain", [1, 2])
def test_processes_take_turns_as_the_policy_says(sends_per_chain):
    driver, calls = run_fleet(4, 2, send_time=4, sends_per_chain=sends_per_chain)
    assert tally(call.outcome for call in calls) == {"succeeded": 8}
    assert driver.most_sends_at_once == sends_per_chain


@pytest.mark.slow
@pytest.mark.parametrize("send_time", [0.1, 2, 3, 8])
def test_a_fleet_on_one_key_reaches_nine_tenths_of_the_ceiling(send_time):
    driver, calls = run_fleet(4, 30, send_time=send_time)
    assert tally(call.outcome for call in calls) == {"succeeded": 120}
    assert share_of_ceiling(driver, calls, send_time) >= 0.9
    assert driver.most_sends_at_once == 1


@pytest.mark.slow
def test_other_processes_do_not_starve_a_status_read_of_the_rate_limit():
    _, calls = run_fleet(4, 50, send_time=2)
    assert tally(call.outcome for call in calls) == {"succeeded": 200}


@pytest.mark.parametrize(("holder_dies", "waits"), [(True, 3), (False, 20)])
def test_a_slow_holder_keeps_its_turn_and_a_dead_one_frees_it(holder_dies, waits):
    driver = FleetDriver(send_time=20)
    holder = driver.process()
    driver.run_to(start(driver, holder, "first"), "send")
    if holder_dies:
        driver.crash(holder)
    started = driver.service.now
    second = start(driver, driver.process(), "second", allow_repeat=True)
    assert isinstance(driver.finish(second), Succeeded)
    assert sends(driver.service)[-1].at - started == pytest.approx(waits, abs=0.6)


def test_a_journal_without_leases_is_never_asked_for_one_alone():
    class NoLeases(MemoryStore):
        def use(self, command, now=None):
            return super().use(command)

    driver = FleetDriver(send_time=4, keep_commands=True)
    start_burst(driver, driver.process(store=NoLeases()), 3)
    driver.finish_all()
    assert len(driver.service.payments) == 3
    assert all(each.task_id for each in driver.commands if isinstance(each, UseJournal))
    assert not any(getattr(each, "keep_alive", None) for each in driver.commands)


def test_a_process_that_is_alone_makes_no_extra_use_of_the_journal():
    driver = FleetDriver(keep_commands=True)
    process = driver.process()
    for task_id in ("first", "second"):
        driver.finish(start(driver, process, task_id))
    assert sum(isinstance(each, UseJournal) for each in driver.commands) == 8
