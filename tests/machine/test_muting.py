"""A call that nobody listens to does all that it would have done."""

import attrs
import pytest

from keeperhub_core import JournalError
from keeperhub_core.machine import Notify, UseJournal
from keeperhub_core.testing import Fault
from tests.machine.stage import Stage
from tests.support import invoice


def pay(stage, muted):
    core = stage.core()
    machine = core.transfer(invoice())
    if muted:
        machine.mute()
    return stage.run(core, machine)


def deeds(stage):
    return [
        attrs.evolve(each, change=bool(each.change)) if isinstance(each, UseJournal) else each
        for each in stage.commands
        if not isinstance(each, Notify)
    ]


@pytest.mark.parametrize("times", [1, None])
@pytest.mark.parametrize("fault", Fault)
def test_only_the_steps_are_missing(fault, times):
    heard, muted = Stage(latency=0.1), Stage(latency=0.1)
    for stage in (heard, muted):
        stage.inject(fault, times=times)
        pay(stage, muted=stage is muted)
    assert heard.steps()
    assert not muted.steps()
    assert deeds(muted) == deeds(heard)
    assert list(muted.shelf) == list(heard.shelf)


def test_a_failed_write_is_still_told(stage):
    stage.intercept = lambda command: (
        JournalError("It is full.") if stage.paid and isinstance(command, UseJournal) else None
    )
    assert pay(stage, muted=True).outcome == "succeeded"
    assert {step.kind for step in stage.steps()} == {"journal_failed"}
