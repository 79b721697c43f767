"""Why docs/guarantees.md assumes what it does: without each assumption, a promise breaks."""

import math

import pytest

from keeperhub_core.testing import Fault
from tests.evidence.judge import Violation
from tests.evidence.troubles import Late
from tests.evidence.world import MINUTE, Assumptions, World


def first_send(world, trouble=None, run=None):
    call = world.start(world.client())
    world.run_faults.append(run)
    world.run_to(call, "send")
    world.step(call, trouble)
    return call


def resend_at_8_59(world, delay):
    """The handler pays and dies, so its lock lapses 10 minutes after the first send."""
    world.crash(first_send(world, run=Fault.CRASH_AFTER_BROADCAST).client)
    world.wait(8 * MINUTE + 58.9)
    call = world.start(world.client())
    world.run_to(call, "send")
    world.step(call, Late(delay))


def slow_resend(world):
    resend_at_8_59(world, delay=62)


def slow_first_send(world):
    """It arrives when the key that its resend paid under has lapsed."""
    call = first_send(world, Late(15 * MINUTE, cut=True), Fault.CRASH_AFTER_BROADCAST)
    world.finish(call)


def overtaken_send(world):
    """Its resend reverts, which frees the key."""
    world.finish(first_send(world, Late(MINUTE, cut=True), Fault.REVERT))


def key_lost_unseen(world):
    world.crash(first_send(world, run=Fault.CRASH_BEFORE_KEY_STORED).client)


def hidden_sleep(world):
    call = first_send(world, run=Fault.CRASH_AFTER_BROADCAST)
    world.run_to(call, "send")
    world.sleep(call.client, 11 * MINUTE)
    world.shift_clock(call.client, -11 * MINUTE)


@pytest.mark.parametrize(
    ("story", "dropped", "broken"),
    [
        (slow_resend, {"resend_within": math.inf}, "at most once"),
        (slow_first_send, {"send_within": math.inf}, "at most once"),
        (overtaken_send, {"not_overtaken": False}, "failed means unpaid"),
        (key_lost_unseen, {"lost_key_is_seen": False}, "at most once"),
        (hidden_sleep, {"sleep_is_seen": False}, "at most once"),
    ],
)
def test_an_assumption_is_needed(story, dropped, broken):
    def play(assumptions):
        world = World(assumptions=assumptions)
        story(world)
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
