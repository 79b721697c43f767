"""Each of the judge's rules can fail: it trips on a bug that is planted in the core."""

import inspect
import math
import sys

import attrs
import pytest
from hypothesis import Phase

from benchmarks.search import ROOM_FOR_ONE
from keeperhub_core._lifecycle import approve, entry_points, outcomes, recheck, verdicts
from keeperhub_core._lifecycle.state import Mode
from keeperhub_core._limits.checks import LimitCheck
from keeperhub_core._runtime.context import CallContext
from keeperhub_core._runtime.task_view import TaskView
from keeperhub_core._task import events
from keeperhub_core._values.executions import Payment
from keeperhub_core._values.reasons import Problem
from keeperhub_core._wire.execute import DryRunPassed
from keeperhub_core.machine import Machine
from keeperhub_core.testing import Fault
from tests.evidence import test_stateful
from tests.evidence.alphabets import PAST_THE_KEY, PEOPLE, RESOLVE_NEXT_DAY
from tests.evidence.schedules import TIMING, Bounds, Close, Crash, Resolve, search
from tests.harness.driver import Violation
from tests.harness.faults import ApproverFault, JournalFault, LateRequest, Outage
from tests.harness.judge import LANDED_AFTER_OVERRIDE, LANDED_AFTER_WAIT
from tests.harness.operations import CALL, OTHER_TASK, TASK
from tests.harness.world import World


def plant(monkeypatch, target, replacement):
    """Replaces a (class, name) attribute, or a name in every module of the core that has it."""
    if isinstance(target, tuple):
        monkeypatch.setattr(*target, replacement)
        return
    modules = [
        module
        for name, module in sys.modules.items()
        if name.startswith("keeperhub_core._")
        and hasattr(module, target)
        and not inspect.ismodule(getattr(module, target))
    ]
    assert modules, f"the core has no {target}"
    for module in modules:
        monkeypatch.setattr(module, target, replacement)


def bounds(settings=None, callers=1, **alphabet):
    """Returns bounds within which every fault of a small alphabet can be used at once."""
    faults = max(2, sum(map(len, alphabet.values())))
    return Bounds(
        alphabet=alphabet, faults=faults, callers=callers, settings=TIMING | (settings or {})
    )


def violations(bounds):
    return (str(run.violation) for run in search(bounds) if run.violation)


def refusal_closes_every_send(record, *rest, send_closed=events.send_closed):
    return attrs.evolve(send_closed(record, *rest), sends=())


def resend_changes_the_key(record, send, send_began=events.send_began):
    return send_began(attrs.evolve(record, key=record.key + "!" * len(record.sends)), send)


def any_status_is_a_payment(report):
    return verdicts.Paid(Payment("keeperhub", report.snapshot))


def commits_in_memory(task, decision, *_, **__):
    task.record = decision(task.record, task.stored)
    return True
    yield


def fails_without_reading_the_journal(state, *_):
    return outcomes.failed(state.requested.operation, Problem("no_answer", "It failed."), None)
    yield


def approves_whatever_the_answer(state, ask_callbacks=approve._ask_callbacks):
    yield from ask_callbacks(state)
    state.attempt.approved = True


def checks_limits_once(check, stored, violation=LimitCheck.violation):
    in_transaction = sys._getframe(1).f_code.co_name == "begin_attempt"
    return None if in_transaction else violation(check, stored)


def never_waits(context, retry_after=None):
    yield context.notify("waiting", "But not for any time.")


# Each entry is what is replaced, its replacement, the bounds of the search, and the violation.
BUGS = {
    "the lock never lapses": (
        ("_SAFE_LOCK", math.inf),
        bounds(execution=[Fault.CRASH_AFTER_BROADCAST]),
        "at most once",
    ),
    "the key never lapses": (
        ("_SAFE_REPLAY", math.inf),
        bounds(send=[Fault.REPLY_LOST, PAST_THE_KEY]),
        "at most once",
    ),
    "any simulation passes": (
        ("read_dry_run", lambda *_: DryRunPassed(None, None)),
        bounds(simulate=[Fault.SIMULATOR_DOWN]),
        "simulated first",
    ),
    "the send is not written down": (
        ((TaskView, "commit"), commits_in_memory),
        bounds(),
        "journal first",
    ),
    "a resend has a new key": (
        ("send_began", resend_changes_the_key),
        bounds(send=[Fault.REPLY_LOST]),
        "one key",
    ),
    "any status is a payment": (
        ("judge", any_status_is_a_payment),
        bounds(execution=[Fault.REVERT]),
        "succeeded means paid",
    ),
    "a payment needs no receipt": (
        ("judge", any_status_is_a_payment),
        bounds(execution=[Fault.NO_RECEIPTS]),
        "succeeded means proven",
    ),
    "a refusal closes a send that paid": (
        ("send_closed", refusal_closes_every_send),
        bounds(send=[Fault.REPLY_LOST, Fault.UNAUTHORIZED]),
        "failed means unpaid: it was paid",
    ),
    "a refusal closes a send that is running": (
        ("send_closed", refusal_closes_every_send),
        bounds(send=[Fault.GATEWAY_TIMEOUT, Fault.UNAUTHORIZED], execution=[Fault.SLOW]),
        "failed means unpaid: an execution was in flight",
    ),
    "a refusal closes a send that is late": (
        ("send_closed", refusal_closes_every_send),
        bounds(send=[LateRequest(59, cut=True), Fault.UNAUTHORIZED]),
        "failed means unpaid: a send was on its way",
    ),
    "failed rests on a read from before the send": (
        ("verify", fails_without_reading_the_journal),
        bounds(),
        "failed means unpaid: it was paid",
    ),
    "any text proves that nothing was broadcast": (
        ("is_refused_before_sponsor", lambda text: True),
        bounds(execution=[Fault.FALLBACK_GAS_SHORTFALL]),
        "failed means unpaid: it was paid",
    ),
    "a person need not wait": (
        ("MEMPOOL_LIFETIME", 0),
        bounds(execution=[Fault.LANDS_AFTER_A_DAY], again=[Resolve(3600)]),
        "failed means unpaid: an execution was in flight",
    ),
    "time-outs ignore the deadline": (
        ((CallContext, "timeout"), lambda context, longest: longest),
        bounds(simulate=[Fault.HANG]),
        "deadline: the call is",
    ),
    "a slow journal is given too long": (
        ("_MIN_TIMEOUT", 1),
        bounds(write=[JournalFault.SLOW]),
        "deadline: the call is",
    ),
    "a lost send is never repeated": (
        ("_SAFE_REPLAY", 0),
        bounds(send=[Fault.REPLY_LOST]),
        "becomes known",
    ),
    "a dead process keeps its turn": (
        ("LEASE_SECONDS", 1e6),
        bounds({"tasks": (TASK, OTHER_TASK)}, callers=2, send=[Crash(returns=False)]),
        "turns are freed",
    ),
    "a closed client goes on": (
        ((Machine, "drain"), lambda machine: None),
        bounds(simulate=[Close()]),
        "closed clients stop",
    ),
    "the key of a contract call never lapses": (
        ("_SAFE_REPLAY", math.inf),
        bounds({"tasks": (CALL,)}, send=[Fault.REPLY_LOST, PAST_THE_KEY]),
        "at most once",
    ),
    "a reply raises": (("read_dry_run", lambda *_: 1 / 0), bounds(), "declared errors"),
    "the budget is checked only before the simulation": (
        ((LimitCheck, "violation"), checks_limits_once),
        bounds(ROOM_FOR_ONE, callers=2),
        "within budget",
    ),
    **{
        f"the approver {fault} and is ignored": (
            ("approve", approves_whatever_the_answer),
            bounds(ROOM_FOR_ONE, approve=[fault]),
            "approved first",
        )
        for fault in (ApproverFault.SAYS_NO, ApproverFault.RAISES)
    },
}


@pytest.mark.parametrize(("bug", "bounds", "expected"), BUGS.values(), ids=BUGS)
def test_the_search_finds_a_planted_bug(monkeypatch, bug, bounds, expected):
    assert list(violations(bounds)) == []
    plant(monkeypatch, *bug)
    assert any(each.startswith(expected) for each in violations(bounds))


def test_a_status_call_that_sends_is_caught(monkeypatch):
    follow = entry_points.follow_task
    plant(
        monkeypatch,
        "follow_task",
        lambda context, task_id, mode: follow(context, task_id, Mode.RESUME),
    )
    world = World()
    call = world.ask(world.client())
    world.run_to(call, "send")
    world.cancel(call)
    with pytest.raises(Violation, match="never sends"):
        world.finish(world.ask(world.client(), "status"))


def test_a_call_that_spins_is_caught(monkeypatch):
    monkeypatch.setattr(CallContext, "back_off", never_waits)
    world = World(send_time=0, rate_limit=None)
    world.execution_faults.append(Fault.UNCONFIRMED)
    with pytest.raises(Violation, match="without ever waiting"):
        world.finish(world.ask(world.client()))


@pytest.mark.slow
def test_hypothesis_finds_a_planted_bug(monkeypatch):
    plant(monkeypatch, "_SAFE_LOCK", math.inf)
    with pytest.raises(Violation, match="at most once"):
        test_stateful.sample(200, phases=[Phase.generate], report_multiple_bugs=False)


# The first release paid twice in these two ways. The search must find each without its fix.


def failed_read_is_ignored(state, recheck=recheck.recheck):
    if (yield from recheck(state)):
        state.rechecked_at |= dict.fromkeys(state.record.declared_unpaid, state.context.now)


def silent_candidate_is_ignored(context, record, execution_id, examine=recheck.examine_candidate):
    verdict = yield from examine(context, record, execution_id)
    return None if isinstance(verdict, verdicts.Paid) else verdict


@pytest.mark.parametrize(
    ("bug", "faults"),
    [
        (
            ("recheck", failed_read_is_ignored),
            {Fault.LANDS_AFTER_A_DAY, RESOLVE_NEXT_DAY, Fault.SERVER_ERROR},
        ),
        (
            ("examine_candidate", silent_candidate_is_ignored),
            {Outage(Fault.REPLY_LOST), Fault.UNCONFIRMED_NO_ECHO, RESOLVE_NEXT_DAY},
        ),
    ],
    ids=["an execution declared unpaid cannot be read", "a paid candidate echoes nothing"],
)
@pytest.mark.slow
def test_the_search_of_decisions_finds_what_the_first_release_did(monkeypatch, bug, faults):
    plant(monkeypatch, *bug)
    runs = search(Bounds(alphabet=PEOPLE, faults=3))
    found = next(run for run in runs if run.violation and faults <= set(run.schedule.values()))
    assert found.violation.rule in ("at most once", "failed means unpaid")


@pytest.mark.parametrize(
    ("execution", "decision", "fate"),
    [
        (Fault.FALLBACK_LANDS_LATE, Resolve(0, skip_wait=True), LANDED_AFTER_OVERRIDE),
        (Fault.LANDS_AFTER_A_DAY, RESOLVE_NEXT_DAY, LANDED_AFTER_WAIT),
    ],
)
def test_a_landing_after_the_new_send_is_counted_apart(execution, decision, fate):
    runs = list(search(bounds(execution=[execution], again=[decision])))
    assert not any(run.violation for run in runs)
    assert {run.fate for run in runs if len(run.service.payments) > 1} == {fate}
