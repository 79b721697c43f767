"""Schedules that once broke a promise, and are longer than the tests' own searches reach."""

import pytest

from keeperhub_core.testing import Fault
from tests.evidence.world import DAY, HOUR, World


@pytest.mark.parametrize("pause", [World.sleep, World.freeze])
@pytest.mark.parametrize(
    ("seconds", "run", "fate"),
    [(HOUR, Fault.CRASH_AFTER_BROADCAST, "no proof"), (DAY, None, "known")],
)
def test_a_reply_that_lay_unread_does_not_date_the_send(pause, seconds, run, fate):
    world = World()
    call = world.start(world.client(), deadline=2 * DAY)
    world.run_to(call, "simulate")
    world.step(call)
    pause(world, call.client, seconds)
    world.run_faults.append(run)
    world.run_to(call, "send")
    world.step(call)
    world.crash(call.client)
    assert world.settle() == {"task": fate}
    assert len(world.service.payments) == 1
