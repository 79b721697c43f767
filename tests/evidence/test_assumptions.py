"""Why docs/guarantees.md assumes what it does: without each assumption, a promise breaks."""

import math

import pytest

from keeperhub_core.testing import Fault
from tests.harness.driver import Violation
from tests.harness.faults import LateRequest
from tests.harness.judge import MINUTE
from tests.harness.network import Assumptions
from tests.harness.world import World


def first_send(world, fault=None, execution=None):
    call = world.ask(world.client())
    world.execution_faults.append(execution)
    world.run_to(call, "send")
    world.step(call, fault)
    return call


def resend_at_8_59(world, delay):
    """The handler pays and dies, so its lock lapses 10 minutes after the first send."""
    world.crash(first_send(world, execution=Fault.CRASH_AFTER_BROADCAST).process)
    world.wait(8 * MINUTE + 58.9)
    call = world.ask(world.client())
    world.run_to(call, "send")
    world.step(call, LateRequest(delay))


def slow_resend(world):
    resend_at_8_59(world, delay=62)


def slow_first_send(world):
    """The first send arrives after the lock of the resend that paid has lapsed."""
    call = first_send(world, LateRequest(15 * MINUTE, cut=True), Fault.CRASH_AFTER_BROADCAST)
    world.finish(call)


def overtaken_send(world):
    """The resend reverts, which frees the key for the first send."""
    world.finish(first_send(world, LateRequest(MINUTE, cut=True), Fault.REVERT))


def key_freed_unseen(world):
    """The sponsor pays, and the server frees the key between the list of runs and the repeat."""
    call = first_send(world, LateRequest(0, cut=True), Fault.FALLBACK_GAS_SHORTFALL)
    world.run_to(call, "send")
    world.step(call, LateRequest(10))
    world.finish(call)


def hidden_sleep(world):
    call = first_send(world, execution=Fault.CRASH_AFTER_BROADCAST)
    world.run_to(call, "send")
    world.suspend(call.process, 11 * MINUTE)
    world.shift_clock(call.process, -11 * MINUTE)


@pytest.mark.parametrize(
    ("scenario", "dropped", "broken"),
    [
        (slow_resend, {"resend_within": math.inf}, "at most once"),
        (slow_first_send, {"send_within": math.inf}, "at most once"),
        (overtaken_send, {"not_overtaken": False}, "failed means unpaid"),
        (key_freed_unseen, {"freed_key_is_seen": False}, "at most once"),
        (hidden_sleep, {"sleep_is_seen": False}, "at most once"),
    ],
)
def test_an_assumption_is_needed(scenario, dropped, broken):
    def play(assumptions):
        world = World(assumptions=assumptions)
        scenario(world)
        world.settle()

    play(Assumptions())
    with pytest.raises(Violation, match=broken):
        play(Assumptions(**dropped))


def test_a_resend_at_8_59_that_takes_under_a_minute_still_meets_the_lock():
    world = World()
    resend_at_8_59(world, delay=59.9)
    world.settle()
    first, *_, last = (each for each in world.service.requests if each.kind == "send")
    assert (int(last.at - first.at), last.status) == (9 * MINUTE + 58, 409)
    assert len(world.service.payments) == 1
