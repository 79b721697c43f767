"""Schedules that once broke a promise, and are longer than the tests' own searches reach."""

import pytest

from keeperhub_core.testing import Fault
from tests.evidence.schedules import POLICY, TIMING
from tests.harness.faults import ConnectFault, Outage
from tests.harness.judge import DAY, HOUR
from tests.harness.operations import TASK
from tests.harness.world import World


@pytest.mark.parametrize("pause", [World.suspend, World.freeze])
@pytest.mark.parametrize(
    ("seconds", "execution", "fate"),
    [(HOUR, Fault.CRASH_AFTER_BROADCAST, "no proof"), (DAY, None, "known")],
)
def test_a_reply_that_lay_unread_does_not_date_the_send(pause, seconds, execution, fate):
    world = World()
    call = world.ask(world.client(), deadline=2 * DAY)
    world.run_to(call, "simulate")
    world.step(call)
    pause(world, call.process, seconds)
    world.execution_faults.append(execution)
    world.run_to(call, "send")
    world.step(call)
    world.crash(call.process)
    assert world.settle() == {"task": fate}
    assert len(world.service.payments) == 1


def test_a_task_that_the_chain_settled_with_no_run_of_its_own_cannot_be_rejected():
    world = World(node=True)
    call = world.ask(world.client(), deadline=20)
    world.run_to(call, "send")
    world.step(call, Outage(Fault.REQUEST_LOST))
    world.finish(call)
    world.other_program_pays(TASK)
    world.wait(DAY + HOUR)
    assert world.finish(world.ask(world.client())).outcome == "succeeded"
    assert not world.decide("reject", TASK.task_id)


def test_a_run_that_began_in_the_millisecond_of_its_send_is_not_taken_for_an_earlier_one():
    world = World(policy=POLICY, **TIMING)
    call = world.ask(world.client())
    for fault in (ConnectFault.CONNECT_REFUSED, Fault.CRASH_BEFORE_KEY_STORED):
        world.run_to(call, "send")
        world.step(call, fault)
    world.finish(call)
    assert world.settle() == {"task": "known"}
