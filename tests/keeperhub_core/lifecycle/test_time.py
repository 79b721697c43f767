"""Clocks, waits and pacing, on a virtual clock."""

import itertools
import json

import pytest

from keeperhub_core import Failed, JournalError, JournalTimeout, Limits, Policy, Succeeded, Unknown
from keeperhub_core._task.memory_store import MemoryStore
from keeperhub_core.machine import CallService, NoReply, Notify, Reply, UseJournal, Wait
from keeperhub_core.testing import Fault
from tests.harness.driver import Driver
from tests.harness.faults import SlowReply
from tests.harness.world import World
from tests.support import Killed, at, die, invoice, kinds, sends

MINUTE, HOUR = 60, 3600


def on_step(hook):
    return lambda command: hook(command.step) if isinstance(command, Notify) else None


def pay(world, core=None, transfer=None, **options):
    core = core or world.core()
    return world.run(core, core.transfer(transfer or invoice(), **options))


def abandoned(fault, core=None, world=None):
    world = world or Driver()
    world.service.inject(fault)
    world.intercept = on_step(at("no_answer", die))
    with pytest.raises(Killed):
        pay(world, core)
    return world


@pytest.mark.slow
def test_resends_stop_before_a_crashed_handlers_lock_lapses():
    world = Driver()
    world.service.inject(Fault.CRASH_AFTER_BROADCAST)
    assert pay(world, deadline=2 * HOUR).reason == "crash_suspected"
    first, *_, last = sends(world.service)
    assert 8.5 * MINUTE < last.at - first.at < 9 * MINUTE
    assert len(world.service.payments) == 1


@pytest.mark.parametrize("dates", [True, False])
@pytest.mark.parametrize("kind", ["waiting", "resending"])
def test_a_sleep_just_before_a_resend_is_noticed(dates, kind):
    world = Driver()
    world.dates = dates
    world.service.inject(Fault.CRASH_AFTER_BROADCAST)
    world.intercept = on_step(at(kind, lambda: world.sleep(11 * MINUTE)))
    assert pay(world).reason == "crash_suspected"
    assert len(sends(world.service)) == 1


def test_a_resend_may_be_written_only_while_the_key_protects():
    world = abandoned(Fault.REPLY_LOST)
    world.service.advance(9 * MINUTE - 10)
    pay(world)
    resend = [each for each in world.commands if getattr(each, "headers", None)][-1]
    assert resend.write_within == pytest.approx(10)


def test_the_monotonic_clock_counts_when_the_wall_clock_lags():
    world = Driver()
    world.dates, core = False, world.core()
    abandoned(Fault.REPLY_LOST, core, world)
    world.service.advance(9 * MINUTE + 10)
    world.wall_offset = -50
    assert isinstance(pay(world, core), Succeeded)
    assert "runs" in kinds(world.service)


@pytest.mark.parametrize(("back", "kind"), [(59, Succeeded), (61, Unknown)])
def test_a_clock_that_went_back_makes_a_send_too_old(back, kind):
    world = abandoned(Fault.REQUEST_LOST)
    world.wall_offset = -back
    assert isinstance(pay(world), kind)


def test_a_machine_whose_clock_is_slow_goes_by_the_servers():
    world = abandoned(Fault.CRASH_AFTER_BROADCAST)
    world.service.advance(11 * MINUTE)
    world.wall_offset = -5 * MINUTE
    assert pay(world).reason == "crash_suspected"
    assert len(world.service.payments) == 1


def test_candidates_are_found_by_the_servers_clock():
    world = Driver()
    world.wall_offset = 5 * HOUR
    abandoned(Fault.CRASH_AFTER_BROADCAST, world=world)
    world.service.advance(2 * HOUR)
    assert len(pay(world).candidates) == 1


@pytest.mark.parametrize("pause", ["sleep", "stop"])
def test_the_date_of_a_reply_that_lay_unread_is_not_the_present(pause):
    world = Driver()
    wait = world.sleep if pause == "sleep" else world.service.advance
    pauses = iter([HOUR])
    world.rewrite = lambda command, reply: wait(next(pauses, 0)) or reply
    world.service.inject(Fault.CRASH_AFTER_BROADCAST)
    world.intercept = on_step(at("no_answer", die))
    with pytest.raises(Killed):
        pay(world, deadline=2 * HOUR)
    world.service.advance(2 * HOUR)
    assert (pay(world).reason, len(world.service.payments)) == ("crash_suspected", 1)


def test_the_runs_are_read_page_by_page():
    world = abandoned(Fault.CRASH_BEFORE_BROADCAST)
    core = world.core()
    world.run_many(core, (core.transfer(invoice(f"t{n}", amount=1)) for n in range(120)))
    world.service.advance(2 * HOUR)
    assert len(pay(world).candidates) == 1
    assert kinds(world.service).count("runs") == 4  # Two pages, to recover and then to settle.


@pytest.mark.parametrize("page", [{"total": 1}, {"nextCursor": "more"}])
def test_a_list_with_runs_missing_is_not_trusted(page):
    world = abandoned(Fault.REQUEST_LOST)
    world.service.advance(HOUR)
    partial = Reply(status=200, body=json.dumps({"runs": []} | page).encode())
    world.intercept = lambda command: partial if "runs" in getattr(command, "path", "") else None
    assert pay(world).reason == "runs_unreadable"


def test_an_unconfirmed_run_is_not_repeated_and_settles_the_task_once_it_completes():
    world = Driver()
    world.service.inject(Fault.UNCONFIRMED)
    abandoned(Fault.REPLY_LOST, world=world)
    abandoned(Fault.IN_PROGRESS, world=world)
    world.wall_offset = 10 * MINUTE
    assert pay(world).reason == "crash_suspected"
    world.service.advance(HOUR)
    assert (pay(world).outcome, len(world.service.payments)) == ("succeeded", 1)


def test_a_connection_never_made_closes_that_send_and_no_other():
    def refuse(command):
        return NoReply(sent=False, cause="refused") if getattr(command, "headers", None) else None

    for world, kind in [(Driver(), Failed), (abandoned(Fault.REPLY_LOST), Unknown)]:
        world.intercept = refuse
        assert isinstance(pay(world), kind)


def test_a_stale_simulation_is_made_again_but_not_approved_again():
    world, asked = Driver(), []

    def approve(*_):
        asked.append(world.service.advance(6 * MINUTE))
        return True

    assert isinstance(pay(world, limits=Limits(approve=approve), deadline=HOUR), Succeeded)
    assert (kinds(world.service), len(asked)) == (["simulate", "simulate", "send", "status"], 1)


def test_backoff_doubles_with_jitter_up_to_its_cap():
    def pauses(world):
        world.service.inject(Fault.SERVER_ERROR, on="simulate", times=7)
        world.commands.clear()
        pay(world, transfer=invoice(str(world.service.now)))
        return [
            each.seconds for each in world.commands if isinstance(each, Wait) if each.seconds > 0.01
        ]

    world = Driver()
    first = pauses(world)
    for pause, ceiling in zip(first, [0.25, 0.5, 1, 2, 4, 8, 8], strict=True):
        assert ceiling / 2 <= pause <= ceiling
    assert first != pauses(world)


def test_retry_after_and_the_poll_hint_are_honoured():
    world = Driver(retry_after=30, poll_interval=7)
    world.service.inject(Fault.TOO_MANY_EXECUTIONS)
    world.service.inject(Fault.UNCONFIRMED)
    assert isinstance(pay(world, deadline=300), Succeeded)
    refused, accepted = sends(world.service)
    assert 30 <= accepted.at - refused.at < 31
    polls = [request.at for request in world.service.requests if request.kind == "status"]
    assert all(7 <= later - earlier < 8 for earlier, later in itertools.pairwise(polls))


def test_a_budget_rolls_over_a_day_and_a_twin_is_allowed_after_its_window():
    world = Driver()
    core = world.core(limits=Limits(daily_budget={"USDC": 3}, duplicate_window=600))
    reasons = []
    for number, wait in enumerate([0, 599, 601, 86400 - 1201, 2]):
        world.service.advance(wait)
        reasons.append(getattr(pay(world, core, invoice(f"t{number}")), "reason", None))
    assert reasons == [None, "duplicate", None, "over_budget", None]


@pytest.mark.parametrize("payer_skew", [0, -48 * HOUR])
@pytest.mark.parametrize("upset", [None, "a slow dry run", "a short sleep"])
def test_a_wrong_clock_does_not_empty_a_budget(payer_skew, upset):
    world, limits = Driver(), Limits(daily_budget={"USDC": 2})
    payer = world.process(limits=limits, skew=payer_skew)
    assert isinstance(world.finish(world.start(payer, payer.core.transfer(invoice()))), Succeeded)
    ahead = world.process(limits=limits, skew=48 * HOUR)
    call = world.start(ahead, ahead.core.transfer(invoice("next")))
    world.run_to(call, "simulate")
    world.step(call, SlowReply(11) if upset == "a slow dry run" else None)
    if upset == "a short sleep":
        world.run_to(call, "notify")
        world.sleep(10)
    assert world.finish(call).reason == "over_budget"


def test_on_arc_the_native_coin_spends_the_usdc_budget():
    world = Driver(daily_cap=None)
    core = world.core(limits=Limits(daily_budget={"USDC": 2}, tokens=["USDC", "native"]))
    assert isinstance(
        pay(world, core, invoice("a", chain="arc-testnet", token="native")), Succeeded
    )
    assert pay(world, core, invoice("b")).reason == "over_budget"


def failing_writes(world, error, numbers, *, commits=False):
    count = itertools.count(1)

    def intercept(command):
        if isinstance(command, UseJournal) and command.change and next(count) in numbers:
            if commits:
                world.store.use(command)
            if isinstance(error, JournalTimeout):
                world.service.advance(command.timeout)
            return error
        return None

    world.intercept = intercept


@pytest.mark.parametrize("commits", [False, True])
def test_a_send_that_is_not_written_down_is_not_made(commits):
    world = Driver()
    failing_writes(world, JournalError("full"), {1}, commits=commits)
    with pytest.raises(JournalError, match="full"):
        pay(world)
    assert not sends(world.service)
    assert [row.summary.state for row in world.store] == ["failed"] * commits


def test_a_write_that_may_yet_commit_leaves_the_outcome_unknown():
    world = Driver()

    def stuck(command):
        if isinstance(command, UseJournal) and command.change:
            MemoryStore().use(command)
            return JournalTimeout("The commit is slow.")
        return None

    world.intercept = stuck
    assert (pay(world).outcome, sends(world.service)) == ("unknown", [])


def test_a_write_that_was_given_up_before_it_began_stores_nothing():
    world = Driver()
    failing_writes(world, JournalTimeout("locked"), {1})
    assert isinstance(pay(world), Failed)
    world.store.use(next(each for each in world.commands if getattr(each, "change", None)))
    assert "unresolved" not in [row.summary.state for row in world.store]


def test_a_locked_journal_fails_the_call_at_its_deadline():
    world = Driver()
    start = world.service.now
    failing_writes(world, JournalTimeout("locked"), range(99))
    assert isinstance(pay(world), Failed)
    assert world.service.now - start <= 120


@pytest.mark.parametrize("error", [JournalError("full"), JournalTimeout("locked")])
@pytest.mark.parametrize(
    ("fault", "kind"), [(None, Succeeded), (Fault.REVERT, Unknown), (Fault.REPLY_LOST, Unknown)]
)
def test_a_journal_that_fails_after_the_send(error, fault, kind):
    world = Driver()
    if fault:
        world.service.inject(fault)
    failing_writes(world, error, range(2, 99))
    assert isinstance(pay(world), kind)
    assert len(sends(world.service)) == 1


def batch(world, count, core=None, **options):
    core = core or world.core()
    machines = (core.transfer(invoice(f"{id(core)}-{n}"), **options) for n in range(count))
    return world.run_many(core, machines, concurrency=4)


@pytest.mark.parametrize("limit", [12, 60, 200])
def test_a_batch_learns_the_limit_and_waiting_costs_no_deadline(limit):
    world = Driver(rate_limit=limit, send_time=0.5, latency=0.1)
    outcomes = batch(world, 90, deadline=5, queued=True)
    assert {type(outcome) for outcome in outcomes} == {Succeeded}
    assert len(world.service.requests) == 270


def test_a_new_client_learns_what_others_have_used():
    world = Driver(rate_limit=60, latency=0.1)
    batch(world, 15)
    batch(world, 30, queued=True)
    assert 429 not in [request.status for request in world.service.requests]


def test_a_single_call_does_not_outwait_its_deadline_for_a_turn():
    world = Driver(rate_limit=6)
    core = world.core()
    outcomes = [pay(world, core, invoice(f"t{n}"), deadline=10) for n in range(3)]
    assert [getattr(each, "reason", None) for each in outcomes] == [None, None, "rate_limited"]


def test_reads_overlap_the_one_send_and_open_work_goes_first():
    world = Driver(send_time=5, latency=0.1)
    world.service.inject(Fault.REPLY_LOST)
    batch(world, 3, queued=True)
    assert kinds(world.service)[:3] == ["simulate", "simulate", "send"]
    first, resend, second, third = sends(world.service)
    assert first.headers == resend.headers
    assert third.at - second.at == pytest.approx(5.1)


def test_sends_on_different_chains_do_not_wait_for_each_other():
    world = Driver(send_time=5)
    core = world.core(policy=Policy())
    machines = [core.transfer(invoice(str(chain), chain=chain)) for chain in (1, 8453)]
    world.run_many(core, machines, concurrency=2)
    assert len({send.at for send in sends(world.service)}) == 1


def test_a_stopped_call_sends_nothing_more():
    world = Driver()
    core = world.core()
    machine = core.transfer(invoice())
    world.intercept = on_step(at("sending", machine.stop))
    assert isinstance(world.run(core, machine), Failed)
    assert not [each for each in world.commands if isinstance(each, CallService) and each.headers]


def test_a_slow_clock_does_not_date_a_declared_payment_before_its_send():
    world = World()
    call, sent_at = world.ask(world.client()), world.service.now
    world.run_to(call, "send")
    world.step(call, Fault.REPLY_LOST)
    world.cancel(call)
    world.wait(HOUR)
    slow = world.client(skew=-24 * HOUR)
    world.finish(world.ask(slow, "resolve", declare="paid", note="I looked."))
    assert world.stored_task(call.task_id).paid_at.timestamp() >= sent_at - 1
