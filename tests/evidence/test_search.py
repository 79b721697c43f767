"""The exhaustive search within small bounds, and that it leaves no schedule out."""

import math
from collections import Counter

import attrs
import pytest

from benchmarks import search as benchmark
from keeperhub_core._lifecycle import outside
from keeperhub_core.testing import Fault
from tests.evidence.alphabets import APPROVALS, LIMITS, MINIMAL, NARROW, PEOPLE, RACES, WIDE
from tests.evidence.schedules import TIMING, Bounds, Crash, Run, search
from tests.harness.judge import EQUAL_PAYMENT, LANDED_AFTER_OVERRIDE, LANDED_AFTER_WAIT
from tests.harness.world import KNOWN_NEXT_DAY, OUTSIDE_PAYMENT


def small(name, bounds, *fates, slow=False):
    """A search, and the fates that its runs must reach besides ``known``."""
    return pytest.param(bounds, {"known", *fates}, id=name, marks=[pytest.mark.slow] * slow)


SMALL = [
    small("one-wide", Bounds(alphabet=WIDE, faults=1), "no proof", KNOWN_NEXT_DAY),
    small(
        "tokens",
        Bounds(
            alphabet={"other": WIDE["other"]}, faults=1, settings=TIMING | {"lists_tokens": True}
        ),
    ),
    small("queue", benchmark.SEARCHES["queue"], slow=True),
    small("one-narrow", Bounds(alphabet=NARROW, faults=2), "no proof", slow=True),
    small(
        "two",
        Bounds(alphabet=MINIMAL, faults=2, callers=2, joins_at=("send",)),
        "no proof",
        slow=True,
    ),
    small(
        "people",
        Bounds(alphabet=PEOPLE, faults=2, settings=TIMING | {"node": True}),
        LANDED_AFTER_OVERRIDE,
        LANDED_AFTER_WAIT,
        slow=True,
    ),
    small(
        "evidence",
        attrs.evolve(benchmark.SEARCHES["evidence"], faults=2),
        KNOWN_NEXT_DAY,
        EQUAL_PAYMENT,
        slow=True,
    ),
    small("look-alikes", attrs.evolve(benchmark.SEARCHES["look-alikes"], faults=1), slow=True),
    small(
        "lost-journal",
        attrs.evolve(benchmark.SEARCHES["lost-journal"], faults=2),
        OUTSIDE_PAYMENT,
        slow=True,
    ),
    small("lost-journal-node", benchmark.SEARCHES["lost-journal-node"], OUTSIDE_PAYMENT, slow=True),
    small("rejections", attrs.evolve(benchmark.SEARCHES["rejections"], faults=3), slow=True),
    small("wallet-check", benchmark.SEARCHES["wallet-check"], OUTSIDE_PAYMENT, slow=True),
    small(
        "limits",
        Bounds(alphabet=LIMITS, faults=1, callers=2, settings=TIMING | benchmark.ROOM_FOR_ONE),
        slow=True,
    ),
    small(
        "approvals",
        Bounds(
            alphabet=APPROVALS | {"again": []}, faults=1, settings=benchmark.HELD, approved_ago=0
        ),
        slow=True,
    ),
    small(
        "approvals of calls",
        Bounds(
            alphabet=RACES | {"again": []},
            joins_at=("send",),
            faults=1,
            callers=2,
            settings=benchmark.HELD_CALL,
            approved_ago=0,
            have_limits=(True, False),
        ),
        slow=True,
    ),
]


@pytest.mark.parametrize(("bounds", "expected"), SMALL)
def test_every_schedule_keeps_the_promises(bounds, expected):
    fates, tried = set(), set()
    for run in search(bounds):
        assert not run.violation, run.transcript()
        fates.add(run.fate)
        tried.update(run.schedule.values())
    assert fates >= expected
    assert tried >= {fault for faults in bounds.alphabet.values() for fault in faults}


def test_no_schedule_sends_anything_to_a_server_that_is_too_old():
    for run in search(benchmark.SEARCHES["too-old"]):
        assert (run.violation, run.service.executions) == (None, []), run.transcript()


def test_the_count_is_the_one_worked_out_on_paper():
    # Either fault ends the call, and the next call meets the same choice.
    bounds = Bounds(alphabet={"simulate": [Crash(), Fault.UNAUTHORIZED]}, faults=4)
    assert Counter(run.faults for run in search(bounds)) == {n: 2**n for n in range(5)}


def test_every_order_of_two_callers_is_tried():
    # Over the cap, each caller takes four shared steps: read, simulate, read, write.
    settings = {"send_time": 0, "stablecoin_cap": "0.5"}
    bounds = Bounds(alphabet={}, faults=0, callers=2, every_order=True, settings=settings)
    transcripts = [run.transcript() for run in search(bounds)]
    assert len(set(transcripts)) == len(transcripts) == math.comb(8, 4)


def test_a_schedule_always_plays_out_alike():
    bounds = Bounds(alphabet={"send": MINIMAL["send"]}, faults=1, callers=2, joins_at=("send",))
    for run in search(bounds):
        assert Run(bounds, run.schedule).transcript() == run.transcript()


def test_the_command_fails_on_a_violation(monkeypatch, capsys):
    monkeypatch.setattr(benchmark, "SEARCHES", {"tiny": Bounds(alphabet=MINIMAL, faults=1)})
    monkeypatch.setattr("sys.argv", ["search", "--jobs", "1"])
    assert benchmark.main() == 0
    schedules = sum(1 for _ in search(benchmark.SEARCHES["tiny"]))
    assert f"| `tiny` | 1 | 1 | {schedules} | 0 |" in capsys.readouterr().out
    monkeypatch.setattr("keeperhub_core._lifecycle.key_protection._SAFE_LOCK", math.inf)
    assert benchmark.main() == 1
    assert "paid twice" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("guard", "broken", "rule"),
    [
        ("was_ended", lambda *_: False, "final is final"),
        ("submission_time_left", lambda *_: math.inf, "only submitted work"),
    ],
)
def test_the_judge_notices_a_worker_that_ignores_the_queue(monkeypatch, guard, broken, rule):
    monkeypatch.setattr(f"keeperhub_core._lifecycle.state.CallState.{guard}", broken)
    runs = search(attrs.evolve(benchmark.SEARCHES["queue"], faults=1))
    assert next(run.violation.rule for run in runs if run.violation) == rule


def test_the_judge_notices_a_batch_that_takes_its_late_call_for_a_new_request(monkeypatch):
    monkeypatch.setattr("tests.evidence.schedules.LONG_AGO", math.inf)
    monkeypatch.setattr("tests.harness.queue_judge.LONG_AGO", math.inf)
    runs = search(attrs.evolve(benchmark.SEARCHES["queue-batch"], faults=1))
    assert "a batch sent" in str(next(run.violation for run in runs if run.violation))


@pytest.mark.slow
def test_the_search_notices_a_failed_run_that_is_let_pass_without_the_node(monkeypatch):
    node_may_tell = outside._node_may_tell

    def only_if_succeeded(context, operation, run):
        return run.status == "success" and node_may_tell(context, operation, run)

    monkeypatch.setattr(outside, "_node_may_tell", only_if_succeeded)
    runs = search(benchmark.SEARCHES["lost-journal-node"])
    assert "paid twice" in str(next(run.violation for run in runs if run.violation))
