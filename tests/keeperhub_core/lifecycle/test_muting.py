"""A call that nobody listens to does all that it would have done."""

import attrs
import pytest

from keeperhub_core import JournalError
from keeperhub_core.machine import Notify, UseJournal
from keeperhub_core.testing import Fault
from tests.keeperhub_core.lifecycle.scenario import Scenario
from tests.support import invoice

pytestmark = pytest.mark.slow


def pay(scenario, muted):
    core = scenario.core()
    machine = core.transfer(invoice())
    if muted:
        machine.mute()
    return scenario.run(core, machine)


def deeds(scenario):
    return [
        attrs.evolve(each, change=bool(each.change)) if isinstance(each, UseJournal) else each
        for each in scenario.commands
        if not isinstance(each, Notify)
    ]


@pytest.mark.parametrize("times", [1, None])
@pytest.mark.parametrize("fault", Fault)
def test_only_the_steps_are_missing(fault, times):
    heard, muted = Scenario(latency=0.1), Scenario(latency=0.1)
    for scenario in (heard, muted):
        scenario.inject(fault, times=times)
        pay(scenario, muted=scenario is muted)
    assert heard.steps()
    assert not muted.steps()
    assert deeds(muted) == deeds(heard)
    assert list(muted.store) == list(heard.store)


def test_a_failed_write_is_still_told(scenario):
    scenario.intercept = lambda command: (
        JournalError("It is full.") if scenario.paid and isinstance(command, UseJournal) else None
    )
    assert pay(scenario, muted=True).outcome == "succeeded"
    assert {step.kind for step in scenario.steps()} == {"journal_failed"}
