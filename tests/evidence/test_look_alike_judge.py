"""The judge's rules for look-alikes can fail: each trips on a bug that is planted in the core."""

import pytest

from benchmarks.search import SEARCHES
from keeperhub_core._limits.look_alikes import LookAlikeCheck
from keeperhub_core._task.payment_keys import Name
from keeperhub_core.testing import Fault
from tests.evidence.schedules import search
from tests.harness.driver import Violation
from tests.harness.faults import Outage
from tests.harness.judge import DAY, HOUR
from tests.harness.operations import TASK, TWIN
from tests.harness.world import World


@pytest.mark.parametrize(
    ("name", "bug", "rule"),
    [
        ("look-alikes", (Name, "looks_like", lambda *_: False), "one debt"),
        ("look-alikes-unknown", (LookAlikeCheck, "closest", lambda *_: None), "one debt"),
        ("look-alikes-unknown", (Name, "looks_like", lambda *_: True), "held for a cause"),
    ],
)
def test_the_search_finds_a_planted_bug(monkeypatch, name, bug, rule):
    monkeypatch.setattr(*bug)
    found = next(run for run in search(SEARCHES[name]) if run.violation)
    assert found.violation.rule == rule


def retry_an_original_after_its_repeat():
    world = World(tasks=(TASK, TWIN))
    call = world.ask(world.client(), "pay", TASK, deadline=20)
    world.run_to(call, "send")
    world.step(call, Outage(Fault.REQUEST_LOST))
    assert world.finish(call).outcome == "unknown"
    assert world.finish(world.ask(world.client(), "pay", TWIN)).reason == "duplicate"
    assert world.decide("approve", TWIN.task_id)
    world.wait(DAY + HOUR)
    assert world.finish(world.ask(world.client(), "resume", TASK)).outcome == "failed"
    assert world.finish(world.ask(world.client(), "pay", TWIN)).outcome == "succeeded"
    return world.finish(world.ask(world.client(), "pay", TASK))


def test_an_original_that_is_sent_after_its_repeat_is_found(monkeypatch):
    assert retry_an_original_after_its_repeat().reason == "duplicate"
    can_hold = LookAlikeCheck._can_hold
    monkeypatch.setattr(
        LookAlikeCheck,
        "_can_hold",
        lambda check, other: can_hold(check, other) and not other.repeats,
    )
    with pytest.raises(Violation, match="was sent unasked"):
        retry_an_original_after_its_repeat()
