"""The exhaustive fault search: ``python -m benchmarks.search [--jobs N] [name ...]``.

See docs/how-it-works/evidence.md.
"""

import argparse
import functools
import gc
import multiprocessing
import os
import sys
import time
from collections import Counter, deque

import attrs

from keeperhub_core import Budget, Limits
from keeperhub_core.testing import Fault
from tests.evidence.alphabets import (
    APPROVAL_LIFETIME,
    APPROVALS,
    CORRECTIONS,
    EQUAL_TASKS,
    EVIDENCE,
    FAILING_NODE,
    LATE_LANDINGS,
    LIMITS,
    LOOK_ALIKES,
    LOST_JOURNALS,
    MINIMAL,
    NARROW,
    PEOPLE,
    QUEUE,
    QUEUE_RACES,
    QUORUM,
    RACES,
    REJECTIONS,
    SHARED_WALLET,
    STORE_A_QUORUM,
    STORED_LIMITS,
    TURNS,
    TWO_RESTORED,
    WALLET_CHECKS,
    WIDE,
    WIDE_WITH_PEOPLE,
)
from tests.evidence.schedules import TIMING, Bounds, Run, search
from tests.harness.operations import (
    CALL,
    CHANGED_CALL,
    CHANGED_TASK,
    COIN_TASK,
    OTHER_TASK,
    RESPELT,
    TASK,
    TOKEN_CALL,
    TWIN,
    allowed,
)

ROOM_FOR_ONE = {
    "tasks": (TASK, OTHER_TASK),
    "limits": Limits(daily_budget={"USDC": "1.5"}, approve=lambda transfer, simulation: True),
}
"""Two tasks of 1 USDC each, under a budget that allows one of them a day."""
WITH_NODE = TIMING | {"node": True}
CHECKED = TIMING | {"checks_wallet": True}
A_CALL = TIMING | {"tasks": (CALL,)}
TOO_OLD = TIMING | {"hosted": False, "ignores": ("keys", "simulate")}
HELD = TIMING | {"limits": Limits(ask_above={"USDC": "0.5"})}
NEEDS_TWO = TIMING | {"stored_limits": STORE_A_QUORUM.limits}
HELD_CALL = A_CALL | {"limits": Limits(calls=[allowed(CALL, ask=True)])}
CHANGE_IS_HELD = TIMING | {"limits": Limits(ask_above={"USDC": "1.5"})}
SECOND_IS_HELD = TIMING | {
    "tasks": (TASK, TOKEN_CALL),
    "limits": Limits(
        ask_above_total=[Budget(token="USDC", amount="1.5", window="1h")],
        calls=[allowed(TOKEN_CALL)],
    ),
}
"""A transfer and a contract call of 1 USDC each, of which only one can go without approval."""

SEARCHES = {
    "one-wide": Bounds(alphabet=WIDE_WITH_PEOPLE, faults=2),
    "one-deep": Bounds(alphabet=NARROW, faults=4),
    "two-wide": Bounds(alphabet=WIDE, faults=1, callers=2),
    "two-older": Bounds(alphabet=WIDE, faults=1, callers=2, settings=TIMING | {"legacy": True}),
    "self-hosted": Bounds(alphabet=WIDE, faults=1, settings=TIMING | {"hosted": False}),
    "too-old": Bounds(alphabet=WIDE, faults=1, settings=TOO_OLD),
    "two-narrow": Bounds(alphabet=NARROW, faults=2, callers=2),
    "two-deep": Bounds(alphabet=MINIMAL, faults=4, callers=2, joins_at=("send",)),
    "two-orders": Bounds(
        alphabet=MINIMAL, faults=1, callers=2, every_order=True, settings={"send_time": 2}
    ),
    "two-instant": Bounds(
        alphabet={"send": [Fault.REPLY_LOST]},
        faults=1,
        callers=2,
        every_order=True,
        settings={"send_time": 0},
    ),
    "people": Bounds(alphabet=PEOPLE, faults=3),
    "people-node": Bounds(alphabet=PEOPLE, faults=3, settings=WITH_NODE),
    "people-changed": Bounds(
        alphabet=LATE_LANDINGS, faults=3, settings=CHANGE_IS_HELD, other_details=CHANGED_TASK
    ),
    "evidence": Bounds(alphabet=EVIDENCE, faults=3, settings=WITH_NODE),
    "evidence-no-node": Bounds(alphabet=EVIDENCE, faults=3),
    "evidence-failing": Bounds(alphabet=FAILING_NODE, faults=3, settings=WITH_NODE),
    "evidence-equal": Bounds(
        alphabet=EQUAL_TASKS,
        faults=3,
        callers=2,
        joins_at=("send",),
        settings=WITH_NODE | {"tasks": (TASK, TWIN)},
    ),
    "evidence-namespaces": Bounds(
        alphabet=EQUAL_TASKS,
        faults=3,
        callers=2,
        joins_at=(),
        settings=WITH_NODE | {"tasks": (TASK, TWIN), "namespaces": True},
    ),
    "look-alikes": Bounds(
        alphabet=LOOK_ALIKES,
        faults=2,
        callers=2,
        joins_at=("write", "reply"),
        settings=TIMING | {"tasks": (TASK, RESPELT)},
    ),
    "look-alikes-orders": Bounds(
        alphabet={"send": [Fault.REPLY_LOST], "execution": [Fault.REVERT]},
        faults=1,
        callers=2,
        every_order=True,
        settings={"send_time": 2, "leases": False, "tasks": (TASK, RESPELT)},
    ),
    "look-alikes-unknown": Bounds(
        alphabet=LOOK_ALIKES,
        faults=2,
        callers=2,
        joins_at=("write", "reply"),
        settings=TIMING | {"tasks": (TASK, TWIN)},
    ),
    "lost-journal": Bounds(alphabet=LOST_JOURNALS, faults=3, settings=CHECKED),
    "lost-journal-coin": Bounds(
        alphabet=LOST_JOURNALS, faults=3, settings=CHECKED | {"tasks": (COIN_TASK,)}
    ),
    "lost-journal-call": Bounds(
        alphabet=LOST_JOURNALS, faults=3, settings=CHECKED | {"tasks": (CALL,), "node": True}
    ),
    "lost-journal-two": Bounds(
        alphabet=TWO_RESTORED,
        faults=3,
        callers=2,
        joins_at=(),
        # The second task's run can then begin within the time-out of the first task's send.
        settings=CHECKED | {"tasks": (TASK, OTHER_TASK), "send_time": 1, "latency": 0.25},
    ),
    "lost-journal-node": Bounds(
        alphabet=SHARED_WALLET, faults=3, settings=CHECKED | {"node": True, "other_programs": True}
    ),
    "wallet-check": Bounds(alphabet=WALLET_CHECKS, faults=2, settings=CHECKED),
    "wallet-own-runs": Bounds(
        alphabet=MINIMAL,
        faults=2,
        callers=2,
        joins_at=("send", "reply"),
        settings=CHECKED | {"tasks": (COIN_TASK, OTHER_TASK)},
    ),
    "turns": Bounds(
        alphabet=TURNS,
        faults=2,
        callers=2,
        joins_at=("write",),
        settings=TIMING | {"tasks": (TASK, OTHER_TASK)},
    ),
    "no-turns": Bounds(alphabet=MINIMAL, faults=2, callers=2, settings=TIMING | {"leases": False}),
    "calls-wide": Bounds(alphabet=WIDE, faults=1, callers=2, settings=A_CALL),
    "calls-deep": Bounds(alphabet=NARROW, faults=3, settings=A_CALL),
    "calls-people": Bounds(alphabet=PEOPLE, faults=3, settings=A_CALL | {"node": True}),
    "limits": Bounds(
        alphabet=LIMITS,
        faults=2,
        callers=2,
        joins_at=("approve", "write"),
        settings=TIMING | ROOM_FOR_ONE,
    ),
    "limits-orders": Bounds(
        alphabet={"send": [Fault.REPLY_LOST], "execution": [Fault.REVERT]},
        faults=1,
        callers=2,
        every_order=True,
        settings={"send_time": 2} | ROOM_FOR_ONE,
    ),
    "approvals": Bounds(alphabet=RACES, faults=3, settings=HELD),
    "approvals-expiring": Bounds(
        alphabet=APPROVALS, faults=2, settings=HELD, approved_ago=APPROVAL_LIFETIME - 3
    ),
    "approvals-calls": Bounds(alphabet=APPROVALS, faults=2, settings=HELD_CALL, approved_ago=0),
    "approvals-waiting": Bounds(alphabet=RACES, faults=2, settings=HELD, waits_for_approval=True),
    "approvals-two": Bounds(
        alphabet=RACES,
        faults=2,
        callers=2,
        joins_at=("write",),
        settings=HELD,
        approved_ago=0,
        have_limits=(False, True),
    ),
    "approvals-changed": Bounds(
        alphabet=RACES,
        faults=2,
        callers=2,
        joins_at=("write",),
        settings=HELD | {"tasks": (TASK, CHANGED_TASK)},
        have_limits=(True, False),
    ),
    "approvals-changed-call": Bounds(
        alphabet=RACES,
        faults=1,
        callers=2,
        settings=HELD_CALL | {"tasks": (CALL, CHANGED_CALL)},
        approved_ago=0,
    ),
    "approvals-total": Bounds(alphabet=RACES, faults=1, callers=2, settings=SECOND_IS_HELD),
    "quorum": Bounds(alphabet=QUORUM, faults=3, settings=NEEDS_TWO),
    "quorum-two": Bounds(
        alphabet=QUORUM,
        faults=2,
        callers=2,
        joins_at=("write",),
        settings=NEEDS_TWO,
        approved_ago=0,
    ),
    "rejections": Bounds(alphabet=REJECTIONS, faults=4, settings=HELD),
    "corrections": Bounds(
        alphabet=CORRECTIONS,
        faults=3,
        callers=2,
        joins_at=(),
        settings=HELD | {"tasks": (TASK, CHANGED_TASK)},
        have_limits=(True, False),
    ),
    "stored-limits": Bounds(
        alphabet=STORED_LIMITS,
        faults=2,
        callers=2,
        joins_at=("write",),
        settings=TIMING | {"tasks": (TASK, OTHER_TASK)},
    ),
    "stored-quorum": Bounds(alphabet=STORED_LIMITS, faults=3, settings=HELD, approved_ago=0),
    "queue": Bounds(alphabet=QUEUE, faults=2, workers=1, expires_after=3600),
    "queue-workers": Bounds(
        alphabet=QUEUE_RACES, faults=2, callers=2, workers=2, joins_at=("write",)
    ),
    "queue-batch": Bounds(
        alphabet=QUEUE_RACES, faults=2, callers=2, workers=1, joins_at=("write",), in_batch=True
    ),
    "queue-held": Bounds(
        alphabet=QUEUE_RACES,
        faults=2,
        callers=2,
        workers=1,
        joins_at=("write",),
        settings=HELD,
        have_limits=(False, True),
    ),
    "pause": Bounds(alphabet=APPROVALS, faults=2),
}
COLUMNS = ("Search", "Callers", "Most faults", "Schedules", "Violations", "Known", "The rest")
_MIN_BRANCHES = 200
"""A search is split into this many parts, so that no core waits long for another to finish."""
_OBJECTS_PER_COLLECTION = 50_000
"""With Python's default, the collector would go over each run's objects while they are in use."""


@attrs.define
class Tally:
    """The results of some runs."""

    by_fate: Counter = attrs.field(factory=Counter)
    by_rule: Counter = attrs.field(factory=Counter)
    examples: list = attrs.field(factory=list)
    """The length, rule and description of the first run to break each rule."""
    cpu_seconds: float = 0

    @property
    def schedules(self):
        return self.by_fate.total() + self.by_rule.total()

    def add_run(self, run):
        if not run.violation:
            self.by_fate[run.fate] += 1
            return
        rule = run.violation.rule
        if not self.by_rule[rule]:
            description = f"{run.violation}\n{run.schedule}\n{run.transcript()}\n"
            self.examples.append((len(run.schedule), rule, description))
        self.by_rule[rule] += 1

    def merge(self, other):
        for field in attrs.fields(Tally):
            setattr(self, field.name, getattr(self, field.name) + getattr(other, field.name))


def search_branch(name, start):
    tally, began = Tally(), time.process_time()
    for run in search(SEARCHES[name], start):
        tally.add_run(run)
    tally.cpu_seconds = time.process_time() - began
    return tally


def run_search(name, map_function):
    total, branches, began = Tally(), deque([{}]), time.process_time()
    while 0 < len(branches) < _MIN_BRANCHES:
        run = Run(SEARCHES[name], branches.popleft())
        total.add_run(run)
        branches += run.longer_schedules()
    total.cpu_seconds = time.process_time() - began
    for tally in map_function(functools.partial(search_branch, name), branches):
        total.merge(tally)
    return total


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def figures(tally):
    fates = sorted(tally.by_fate.items(), key=lambda each: (-each[1], each[0]))
    rest = "; ".join(f"{fate} {count:,}" for fate, count in fates if fate != "known")
    counts = tally.schedules, tally.by_rule.total(), tally.by_fate["known"]
    return *(f"{count:,}" for count in counts), rest


def report(names, map_function):
    """Prints the table of results in Markdown, and returns whether any schedule broke a rule."""
    total = Tally()
    print_row(*COLUMNS)
    print("|---" * len(COLUMNS) + "|")
    for name in names:
        tally, bounds = run_search(name, map_function), SEARCHES[name]
        print_row(f"`{name}`", bounds.callers, bounds.faults, *figures(tally))
        for rule in tally.by_rule:
            print(min(each for each in tally.examples if each[1] == rule)[2], file=sys.stderr)
        total.merge(tally)
    print_row("**All**", "", "", *figures(total))
    print(f"\nThe run took {total.cpu_seconds:,.0f} s of CPU time.")
    return bool(total.by_rule)


def main():
    parser = argparse.ArgumentParser(description="Run every schedule of faults within bounds.")
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(SEARCHES)}; all by default")
    parser.add_argument(
        "--jobs", type=int, default=os.cpu_count(), help="processes to use; one per core by default"
    )
    arguments = parser.parse_args()
    names = arguments.names or list(SEARCHES)
    if unknown := [name for name in names if name not in SEARCHES]:
        parser.error(f"there is no search {unknown[0]!r}")
    if arguments.jobs < 1:
        parser.error("--jobs must be at least 1")
    if arguments.jobs == 1:
        return int(report(names, map))
    with multiprocessing.Pool(arguments.jobs, gc.set_threshold, [_OBJECTS_PER_COLLECTION]) as pool:
        return int(report(names, pool.imap_unordered))


if __name__ == "__main__":
    sys.exit(main())
