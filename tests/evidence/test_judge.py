"""Each of the judge's rules can fail: it trips on a bug that is planted in the core."""

import inspect
import math
import sys

import attrs
import pytest
from hypothesis import Phase

from benchmarks.search import (
    CHANGE_IS_HELD,
    HELD,
    HELD_CALL,
    NEEDS_TWO,
    ROOM_FOR_ONE,
    SEARCHES,
    SECOND_IS_HELD,
)
from keeperhub_core import Limits
from keeperhub_core._lifecycle import approve, entry_points, outcomes, recheck, settle, verdicts
from keeperhub_core._lifecycle.lost_sends import LostSends
from keeperhub_core._lifecycle.state import Mode
from keeperhub_core._limits.checks import LimitCheck
from keeperhub_core._runtime.context import CallContext
from keeperhub_core._runtime.task_view import TaskView
from keeperhub_core._task import approvals, events
from keeperhub_core._task.memory_store import MemoryStore
from keeperhub_core._task.record import Approval, Send
from keeperhub_core._values.executions import Payment
from keeperhub_core._values.reasons import Problem
from keeperhub_core._wire.execute import DryRunPassed
from keeperhub_core.machine import Machine, SpendingQuery
from keeperhub_core.testing import Fault
from tests.evidence import test_stateful
from tests.evidence.alphabets import (
    APPROVAL_LIFETIME,
    APPROVE,
    OVERTAKEN,
    PAST_THE_APPROVAL,
    PAST_THE_KEY,
    PAUSE,
    QUORUM,
    REJECT,
    RESOLVE_NEXT_DAY,
    STORE_A_BUDGET,
    STORE_A_QUORUM,
    WITHDRAW,
)
from tests.evidence.schedules import (
    TIMING,
    Bounds,
    Close,
    Crash,
    Decide,
    Jump,
    NodeLag,
    OtherProgram,
    ReplaceJournal,
    Resolve,
    Run,
    ShiftClock,
    search,
)
from tests.harness.driver import Violation
from tests.harness.faults import ApproverFault, JournalFault, LateRequest, Outage
from tests.harness.judge import DAY, HOUR, LANDED_AFTER_OVERRIDE, LANDED_AFTER_WAIT
from tests.harness.operations import CALL, CHANGED_TASK, OTHER_TASK, TASK, TWIN, VAULT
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


CHECKED = {"checks_wallet": True}
NODE = {"node": True}


def finds(result):
    """Returns a step of the lifecycle that makes no request, and always has this result."""

    def step(*_):
        yield from ()
        return result

    return step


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


def forgets_earlier_details(record, requested, for_new_attempt=events.for_new_attempt):
    return attrs.evolve(for_new_attempt(record, requested), earlier_details=())


def never_waits(context, retry_after=None):
    yield context.notify("waiting", "But not for any time.")


# Each entry is what is replaced, its replacement, the bounds of the search, and the violation.


def two_tasks_restored(**alphabet):
    """Returns bounds in which the second task's run crashes, and an early backup is restored."""
    alphabet |= {"execution": [Fault.CRASH_AFTER_BROADCAST], "again": [ReplaceJournal(1, 2 * DAY)]}
    return attrs.evolve(SEARCHES["lost-journal-two"], alphabet=alphabet, faults=len(alphabet))


BUGS = {
    "the lock never lapses": (
        ("_SAFE_LOCK", math.inf),
        bounds(execution=[Fault.CRASH_AFTER_BROADCAST]),
        "at most once",
    ),
    "every candidate is ruled out": (
        ("examine_candidate", finds(None)),
        bounds(send=[Fault.REPLY_LOST, PAST_THE_KEY]),
        "failed means unpaid",
    ),
    "the search of the chain finds nothing": (
        ("search_transfers", finds([])),
        bounds(NODE, execution=[Fault.FALLBACK_LANDS_LATE]),
        "failed means unpaid",
    ),
    "the chain is believed without a wait": (
        ("pays_until", lambda report: 0),
        bounds(NODE, execution=[Fault.FALLBACK_LANDS_LATE]),
        "failed means unpaid",
    ),
    "a node that lags is believed": (
        ("_MAX_LAG", math.inf),
        bounds(
            NODE,
            execution=[Fault.FALLBACK_LANDS_LATE],
            simulate=[NodeLag(DAY)],
            again=[Resolve(0, skip_wait=True)],
        ),
        "at most once",
    ),
    "an earlier payment is taken for the task's": (
        ("_BLOCK_TIME_MARGIN", math.inf),
        bounds(
            NODE,
            simulate=[OtherProgram(TASK, Fault.FALLBACK_GAS_SHORTFALL, ago=30)],
            execution=[Fault.GAS_SHORTFALL],
        ),
        "succeeded means paid",
    ),
    "an equal task is no rival": (
        ((settle, "SpendingQuery"), lambda **_: SpendingQuery(since=0, recipient=VAULT)),
        attrs.evolve(
            bounds(
                NODE | {"tasks": (TASK, TWIN)},
                callers=2,
                execution=[Fault.GAS_SHORTFALL, Fault.FALLBACK_LANDS_LATE],
            ),
            joins_at=("send",),  # Once the first caller has given up, an equal task is held.
        ),
        "succeeded means paid",
    ),
    "an equal task in another namespace is no rival": (
        (
            (settle, "SpendingQuery"),
            lambda **fields: SpendingQuery(**fields | {"reads_other_scopes": False}),
        ),
        attrs.evolve(SEARCHES["evidence-namespaces"], faults=2),
        "succeeded means paid",
    ),
    "evidence settles nothing": (
        ("_settle_by_absence", lambda _, undecided: finds(undecided)()),
        bounds(NODE, execution=[Fault.GAS_SHORTFALL]),
        "becomes known",
    ),
    "no run is outside": (
        ((LostSends, "unexplained"), lambda *_: []),
        bounds(CHECKED, paid=[ReplaceJournal(later=2 * DAY)]),
        "at most once",
    ),
    "a lost send explains runs that began after its request": (
        ((Send, "request_end"), lambda *_: math.inf),
        two_tasks_restored(send=[Outage(Fault.REQUEST_LOST)]),
        "at most once",
    ),
    "a send that was backed up in flight explains a second run": (
        ((LostSends, "period_in_doubt"), lambda *_: None),
        two_tasks_restored(),
        "at most once",
    ),
    "our own lost sends explain no run": (
        ("_may_have_begun", lambda *_: False),
        bounds(
            CHECKED | {"tasks": (TASK, OTHER_TASK)},
            callers=2,
            execution=[Fault.CRASH_BEFORE_BROADCAST],
        ),
        "only outside runs hold",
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
    "other details drop the recheck of a task that was declared unpaid": (
        ("for_new_attempt", forgets_earlier_details),
        attrs.evolve(
            bounds(
                CHANGE_IS_HELD,
                execution=[Fault.LANDS_AFTER_A_DAY],
                again=[RESOLVE_NEXT_DAY, Jump(2 * HOUR)],
            ),
            other_details=CHANGED_TASK,
        ),
        "failed means unpaid: it was paid",
    ),
    "a repeat does not look for a freed key": (
        ("_freed_its_key", lambda run: False),
        bounds(send=[Fault.REPLY_LOST], execution=[Fault.FALLBACK_GAS_SHORTFALL]),
        "at most once",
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
        ("check_repeat_is_safe", finds(verdicts.Undecided(Problem("no_answer", "Lost."), "retry"))),
        bounds(send=[Fault.REQUEST_LOST]),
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
    "every candidate for a contract call is ruled out": (
        ("examine_candidate", finds(None)),
        bounds({"tasks": (CALL,)}, send=[Fault.REPLY_LOST, PAST_THE_KEY]),
        "failed means unpaid",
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


def approved(bounds, ago=0, **changes):
    return attrs.evolve(bounds, approved_ago=ago, **changes)


def checks_approval_once(*arguments, missing=approve.missing_approval):
    in_transaction = sys._getframe(1).f_code.co_name == "begin_attempt"
    return () if in_transaction else missing(*arguments)


def approval_covers_any_details(record, requested, *rest, missing=approve.missing_approval):
    return missing(record, record, *rest)


def forgets_an_expired_request(
    record, requested, check, stored, now, missing=approve.missing_approval
):
    if record.approval and record.approval.is_expired(now):
        record = attrs.evolve(record, approval=None)
    return missing(record, requested, check, stored, now)


def rejection_expires(record, requested, now):
    approval = record.approval
    return bool(approval and approval.state != "approved" and not approval.is_expired(now))


def only_own_limits_hold(record, requested, check, *rest, missing=approve.missing_approval):
    in_transaction = sys._getframe(1).f_code.co_name == "begin_attempt"
    return (
        () if in_transaction and not check._all_limits else missing(record, requested, check, *rest)
    )


def refuses_every_decision(record):
    raise approvals._refusal(record, "it has been sent.")


def reads_stored_limits_once(journal, command, now=None, use=MemoryStore.use):
    return use(journal, attrs.evolve(command, read_limits=command.change is None), now)


def always_lifts(*arguments, approved=approvals.approved):
    return approved(*arguments[:5], True)


APPROVAL_BUGS = {
    "the send does not read the stored limits": (
        ((MemoryStore, "use"), reads_stored_limits_once),
        attrs.evolve(
            bounds({"tasks": (TASK, OTHER_TASK)}, 2, write=[STORE_A_BUDGET]), faults=1, joins_at=()
        ),
        "stored limits bind",
    ),
    "a respelt name is a second person": (
        ((approvals, "_is_among"), lambda name, names: name in names),
        attrs.evolve(bounds(NEEDS_TWO, again=QUORUM["again"]), faults=2),
        "enough people: it was approved",
    ),
    "a send ignores a raised number of approvers": (
        ((LimitCheck, "approvals_needed"), 1),
        approved(bounds(HELD, write=[STORE_A_QUORUM])),
        "enough people: it was sent",
    ),
    "any approval lifts a rejection": (
        ((approvals, "approved"), always_lifts),
        bounds(HELD, again=[REJECT, APPROVE]),
        "any rejection wins",
    ),
    **{
        f"{what} needs no approval": (
            ((LimitCheck, "reasons_to_ask"), lambda check, stored: ()),
            bounds(settings, callers),
            "live approval: nobody was asked",
        )
        for what, settings, callers in [
            ("a large transfer", HELD, 1),
            ("a marked call", HELD_CALL, 1),
            ("a new recipient", {"limits": Limits(ask_new_recipients=True)}, 1),
        ]
    },
    "a total is checked only before the send is recorded": (
        ("missing_approval", checks_approval_once),
        attrs.evolve(bounds(SECOND_IS_HELD, callers=2, write=[OVERTAKEN]), faults=1),
        "live approval: nobody was asked",
    ),
    "an approval never expires": (
        ((Approval, "is_expired"), lambda approval, now: False),
        approved(bounds(HELD), ago=APPROVAL_LIFETIME + 1),
        "live approval: the approval had expired",
    ),
    "an approval expires only by the sender's clock": (
        ((Approval, "is_expired"), lambda approval, now: now.wall >= approval.expires_at),
        approved(bounds(HELD, start=[ShiftClock(-2 * DAY)]), ago=APPROVAL_LIFETIME + DAY),
        "live approval: the approval had expired",
    ),
    "an approval covers other details": (
        ("missing_approval", approval_covers_any_details),
        approved(bounds(HELD | {"tasks": (TASK, CHANGED_TASK)}, 2, read=[OVERTAKEN]), faults=1),
        "live approval: the approval was of",
    ),
    "the fingerprint leaves out the details": (
        ((approvals, "fingerprint"), lambda record: record.task_id),
        attrs.evolve(
            bounds(
                HELD | {"tasks": (TASK, CHANGED_TASK)}, 2, again=[Decide("approve", stale=True)]
            ),
            faults=1,
            joins_at=(),
        ),
        "live approval: the approval was of",
    ),
    **{
        f"a send misses a late {decision.action}": (
            ("missing_approval", checks_approval_once),
            approved(bounds(settings, write=[decision])),
            f"held for everyone: a task was sent while it was {state}",
        )
        for decision, settings, state in [
            (REJECT, HELD, "not_approved"),
            (WITHDRAW, HELD_CALL, "awaiting_approval"),
        ]
    },
    "an expired approval frees the task": (
        ("missing_approval", forgets_an_expired_request),
        approved(bounds(HELD), ago=APPROVAL_LIFETIME + 1, have_limits=(False,)),
        "live approval: the approval had expired",
    ),
    "an expired request frees the task": (
        ("missing_approval", forgets_an_expired_request),
        attrs.evolve(
            bounds(HELD, 2, again=[PAST_THE_APPROVAL]),
            faults=1,
            joins_at=(),
            have_limits=(True, False),
        ),
        "held for everyone",
    ),
    "a client without limits misses a rejection": (
        ("missing_approval", only_own_limits_hold),
        approved(bounds(HELD, write=[REJECT]), have_limits=(False,)),
        "held for everyone",
    ),
    "a rejection expires": (
        ("is_waiting_or_rejected", rejection_expires),
        bounds(HELD, again=[REJECT, PAST_THE_APPROVAL]),
        "held for everyone: a client replaced",
    ),
    "asking again makes a new request": (
        ("is_waiting_or_rejected", lambda record, requested, now: False),
        bounds(HELD),
        "one request",
    ),
    "the pause is checked only before the simulation": (
        ((LimitCheck, "violation"), checks_limits_once),
        bounds(write=[PAUSE]),
        "pause stops new work",
    ),
    "a rejection is accepted after the send": (
        ("_unsent", lambda record: record),
        approved(bounds(HELD, reply=[REJECT])),
        "one winner: reject was accepted",
    ),
    "a rejection is accepted just before the send leaves": (
        ("_unsent", lambda record: record),
        approved(bounds(HELD, send=[REJECT])),
        "one winner",
    ),
    "a decision is refused although nothing was sent": (
        ("_unsent", refuses_every_decision),
        bounds(HELD, again=[APPROVE]),
        "one winner: approve was refused",
    ),
    "a rejected caller is told to wait": (
        ("_REJECTED", approvals._AWAITING),
        bounds(simulate=[Fault.UNAUTHORIZED], again=[REJECT]),
        "the loser is told: the call said",
    ),
    "a paused caller is given another reason": (
        ("_PAUSED", Problem("no_answer", "It failed.")),
        bounds(write=[PAUSE]),
        "the loser is told: a call that was stopped",
    ),
    "an approval expires at once": (
        ((Approval, "is_expired"), lambda approval, now: approval.state == "approved"),
        bounds(HELD, start=[ShiftClock(2 * DAY)]),
        "approved work is sent",
    ),
}
BUGS |= APPROVAL_BUGS


def _is_large(bounds):
    return bool(bounds.other_details or (bounds.callers > 1 and bounds.alphabet))


@pytest.mark.parametrize(
    ("bug", "bounds", "expected"),
    [
        pytest.param(*case, id=name, marks=[pytest.mark.slow] * _is_large(case[1]))
        for name, case in BUGS.items()
    ],
)
@pytest.mark.slow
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
@pytest.mark.timeout(600)
def test_hypothesis_finds_a_planted_bug(monkeypatch):
    plant(monkeypatch, "_SAFE_LOCK", math.inf)
    with pytest.raises(Violation, match="at most once"):
        test_stateful.sample(1000, phases=[Phase.generate], report_multiple_bugs=False)


# The first release paid twice in these two ways. The search must find each without its fix.


def failed_read_is_ignored(state, recheck=recheck.recheck):
    if (yield from recheck(state)):
        state.rechecked_at |= dict.fromkeys(state.record.declared_unpaid, state.context.now)


def silent_candidate_is_ignored(*arguments, examine=recheck.examine_candidate):
    run = yield from examine(*arguments)
    return None if isinstance(getattr(run, "verdict", None), verdicts.Paid) else run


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
    people = SEARCHES["people"]
    # To save time, this runs only the branches of that search that begin with one of the faults.
    starts = [{point: fault} for point, fault in Run(people, {}).extensions if fault in faults]
    runs = (run for start in starts for run in search(people, start))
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
