"""The exhaustive fault search: ``python -m benchmarks.search [--jobs N] [name ...]``.

See docs/how-it-works/search.md.
"""

import argparse
import functools
import multiprocessing
import os
import sys
import time
from collections import Counter

import attrs

from keeperhub_core import Limits
from keeperhub_core.testing import Fault
from tests.evidence.alphabets import LIMITS, MINIMAL, NARROW, PEOPLE, TURNS, WIDE, WIDE_WITH_PEOPLE
from tests.evidence.schedules import TIMING, Bounds, Run, search
from tests.harness.operations import CALL, OTHER_TASK, TASK

ROOM_FOR_ONE = {
    "tasks": (TASK, OTHER_TASK),
    "limits": Limits(daily_budget={"USDC": "1.5"}, approve=lambda transfer, simulation: True),
}
"""Two tasks of 1 USDC each, under a budget that allows one of them a day."""
A_CALL = TIMING | {"tasks": (CALL,)}

SEARCHES = {
    "one-wide": Bounds(alphabet=WIDE_WITH_PEOPLE, faults=2),
    "one-deep": Bounds(alphabet=NARROW, faults=4),
    "two-wide": Bounds(alphabet=WIDE, faults=1, callers=2),
    "two-older": Bounds(alphabet=WIDE, faults=1, callers=2, settings=TIMING | {"legacy": True}),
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
    "people": Bounds(alphabet=PEOPLE, faults=4),
    "people-node": Bounds(alphabet=PEOPLE, faults=3, settings=TIMING | {"node": True}),
    "turns": Bounds(
        alphabet=TURNS, faults=2, callers=2, settings=TIMING | {"tasks": (TASK, OTHER_TASK)}
    ),
    "no-turns": Bounds(alphabet=NARROW, faults=2, callers=2, settings=TIMING | {"leases": False}),
    "calls-wide": Bounds(alphabet=WIDE, faults=1, callers=2, settings=A_CALL),
    "calls-deep": Bounds(alphabet=NARROW, faults=3, settings=A_CALL),
    "calls-people": Bounds(alphabet=PEOPLE, faults=3, settings=A_CALL | {"node": True}),
    "limits": Bounds(alphabet=LIMITS, faults=2, callers=2, settings=TIMING | ROOM_FOR_ONE),
    "limits-orders": Bounds(
        alphabet={"send": [Fault.REPLY_LOST], "execution": [Fault.REVERT]},
        faults=1,
        callers=2,
        every_order=True,
        settings={"send_time": 2} | ROOM_FOR_ONE,
    ),
}


@attrs.define
class Tally:
    """The results of some runs."""

    by_faults: Counter = attrs.field(factory=Counter)
    by_fate: Counter = attrs.field(factory=Counter)
    by_rule: Counter = attrs.field(factory=Counter)
    examples: list = attrs.field(factory=list)
    """The length, rule and description of the first run to break each rule."""
    cpu_seconds: float = 0

    def add_run(self, run):
        self.by_faults[run.faults] += 1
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


def report(name, map_function):
    """Runs one search, prints its figures, and returns how many schedules broke a rule."""
    total, root = Tally(), Run(SEARCHES[name], {})
    total.add_run(root)
    branches = [{point: option} for point, option in root.extensions]
    for tally in map_function(functools.partial(search_branch, name), branches):
        total.merge(tally)
    for rule in total.by_rule:
        print(min(each for each in total.examples if each[1] == rule)[2])
    print(
        f"{name}: {total.by_faults.total():,} schedules, {total.by_rule.total():,} violations, "
        f"{total.cpu_seconds:.0f} s of CPU\n"
        f"  by number of faults: {dict(sorted(total.by_faults.items()))}\n"
        f"  by fate: {dict(total.by_fate.most_common())}",
        flush=True,
    )
    return total.by_rule.total()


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
        return 1 if sum(report(name, map) for name in names) else 0
    with multiprocessing.Pool(arguments.jobs) as pool:
        return 1 if sum(report(name, pool.imap_unordered) for name in names) else 0


if __name__ == "__main__":
    sys.exit(main())
