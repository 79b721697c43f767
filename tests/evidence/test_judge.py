"""The judge can fail: each of its rules trips on a bug planted in the core."""

import math

import attrs
import pytest
from hypothesis import Phase, settings
from hypothesis.stateful import run_state_machine_as_test

from keeperhub_core._lifecycle import (
    gate,
    operations,
    protection,
    transitions,
    verdicts,
    verify,
)
from keeperhub_core._runtime import task_view
from keeperhub_core._runtime.context import CallContext
from keeperhub_core._runtime.task_view import TaskView
from keeperhub_core._task import record as _record
from keeperhub_core._values.reasons import Problem
from keeperhub_core._wire.execute import Passed
from keeperhub_core.testing import Fault
from tests.evidence import test_stateful
from tests.evidence.alphabets import PAST_THE_KEY
from tests.evidence.schedules import Bounds, search
from tests.harness.driver import Violation
from tests.harness.faults import JournalFault, LateRequest
from tests.harness.world import World

_send_closed = _record.send_closed


def refusal_closes_every_send(record, *rest):
    return attrs.evolve(_send_closed(record, *rest), sends=())


def any_status_is_a_payment(report):
    return verdicts.Paid(_record.Payment("keeperhub", report.seen))


def decides_in_memory(book, decision, **_):
    book.record = decision(book.record, book.stored)
    return True
    yield


def fails_without_a_look(lifecycle, send, answer):
    return verdicts.failed(lifecycle._work.transfer, Problem("no_answer", "It failed."), None)
    yield


def waits_for_ever(call, at_least=None):
    yield call.notify("waiting", "But not for any time.")


REFUSAL_CLOSES_ALL = (_record, "send_closed", refusal_closes_every_send)
BUGS = {
    "the lock never lapses": (
        (protection, "_SAFE_LOCK", math.inf),
        {"execution": [Fault.CRASH_AFTER_BROADCAST]},
        "at most once",
    ),
    "the key never lapses": (
        (protection, "_SAFE_REPLAY", math.inf),
        {"send": [Fault.REPLY_LOST, PAST_THE_KEY]},
        "at most once",
    ),
    "any simulation passes": (
        (gate, "read_dry_run", lambda *_: Passed(None, None)),
        {"simulate": [Fault.SIMULATOR_DOWN]},
        "simulated first",
    ),
    "the send is not written down": ((TaskView, "decide", decides_in_memory), {}, "journal first"),
    "any status is a payment": (
        (verify, "judge", any_status_is_a_payment),
        {"execution": [Fault.REVERT]},
        "succeeded means paid",
    ),
    "a refusal closes a send that paid": (
        REFUSAL_CLOSES_ALL,
        {"send": [Fault.REPLY_LOST, Fault.UNAUTHORIZED]},
        "failed means unpaid: it was paid",
    ),
    "a refusal closes a send that is running": (
        REFUSAL_CLOSES_ALL,
        {"send": [Fault.GATEWAY_TIMEOUT, Fault.UNAUTHORIZED], "execution": [Fault.SLOW]},
        "failed means unpaid: an execution was in flight",
    ),
    "a refusal closes a send that is late": (
        REFUSAL_CLOSES_ALL,
        {"send": [LateRequest(59, cut=True), Fault.UNAUTHORIZED]},
        "failed means unpaid: a send was on its way",
    ),
    "failed rests on a look from before the send": (
        (transitions.Lifecycle, "_answered", fails_without_a_look),
        {},
        "failed means unpaid: it was paid",
    ),
    "time-outs ignore the deadline": (
        (CallContext, "timeout", lambda call, most: most),
        {"simulate": [Fault.HANG]},
        "deadline: the call is",
    ),
    "a slow journal is given too long": (
        (task_view, "_MINIMAL", 1),
        {"write": [JournalFault.SLOW]},
        "deadline: the call is",
    ),
    "a lost send is never repeated": (
        (protection, "_SAFE_REPLAY", 0),
        {"send": [Fault.REPLY_LOST]},
        "becomes known",
    ),
    "a reply raises": ((gate, "read_dry_run", lambda *_: 1 / 0), {}, "declared errors"),
}


@pytest.mark.parametrize(("bug", "alphabet", "expected"), BUGS.values(), ids=BUGS)
def test_the_search_finds_a_planted_bug(monkeypatch, bug, alphabet, expected):
    def violations():
        runs = search(Bounds(alphabet=alphabet, faults=max(2, sum(map(len, alphabet.values())))))
        return (str(run.violation) for run in runs if run.violation)

    assert list(violations()) == []
    monkeypatch.setattr(*bug)
    assert any(each.startswith(expected) for each in violations())


def test_a_status_call_that_sends_is_caught(monkeypatch):
    follow = operations.follow_task
    monkeypatch.setattr(
        operations,
        "follow_task",
        lambda call, task_id, reach: follow(call, task_id, transitions.Mode.RESEND),
    )
    world = World()
    call = world.ask(world.client())
    world.run_to(call, "send")
    world.cancel(call)
    with pytest.raises(Violation, match="never sends"):
        world.finish(world.ask(world.client(), "status"))


def test_a_call_that_spins_is_caught(monkeypatch):
    monkeypatch.setattr(CallContext, "back_off", waits_for_ever)
    world = World(send_time=0, rate_limit=None)
    world.execution_faults.append(Fault.UNCONFIRMED)
    with pytest.raises(Violation, match="without ever waiting"):
        world.finish(world.ask(world.client()))


def test_hypothesis_finds_a_planted_bug(monkeypatch):
    monkeypatch.setattr(protection, "_SAFE_LOCK", math.inf)
    unshrunk = settings(test_stateful.TestCallers.settings, phases=[Phase.generate], database=None)
    with pytest.raises(Violation, match="at most once"):
        run_state_machine_as_test(
            test_stateful.Callers, settings=settings(unshrunk, report_multiple_bugs=False)
        )
