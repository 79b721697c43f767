"""The exhaustive fault search: ``python -m benchmarks.search [name ...]``.

See docs/how-it-works/search.md.
"""

import argparse
import sys
import time
from collections import Counter

from keeperhub_core.testing import Fault
from tests.evidence.alphabets import LEAST, NARROW, WIDE
from tests.evidence.schedules import USUAL, Bounds, search

SEARCHES = {
    "one-wide": Bounds(alphabet=WIDE, faults=2),
    "one-deep": Bounds(alphabet=NARROW, faults=4),
    "two-wide": Bounds(alphabet=WIDE, faults=1, callers=2),
    "two-older": Bounds(alphabet=WIDE, faults=1, callers=2, settings=USUAL | {"legacy": True}),
    "two-narrow": Bounds(alphabet=NARROW, faults=2, callers=2),
    "two-deep": Bounds(alphabet=LEAST, faults=4, callers=2, joins_at=("send",)),
    "two-orders": Bounds(
        alphabet=LEAST, faults=1, callers=2, every_order=True, settings={"send_time": 2}
    ),
    "two-instant": Bounds(
        alphabet={"send": [Fault.REPLY_LOST]},
        faults=1,
        callers=2,
        every_order=True,
        settings={"send_time": 0},
    ),
}


def report(name):
    """Runs one search, prints its figures, and gives how many schedules broke a promise."""
    began = time.process_time()
    sizes, fates, broken = Counter(), Counter(), Counter()
    for run in search(SEARCHES[name]):
        sizes[run.faults] += 1
        if not run.violation:
            fates[run.fate] += 1
            continue
        if not broken[run.violation.rule]:
            print(f"{run.violation}\n{run.schedule}\n{run.world.story()}\n", flush=True)
        broken[run.violation.rule] += 1
    print(
        f"{name}: {sizes.total():,} schedules, {broken.total():,} violations, "
        f"{time.process_time() - began:.0f} s of CPU\n"
        f"  by number of faults: {dict(sorted(sizes.items()))}\n"
        f"  by fate: {dict(fates.most_common())}",
        flush=True,
    )
    return broken.total()


def main():
    parser = argparse.ArgumentParser(description="Run every schedule of faults within bounds.")
    parser.add_argument("names", nargs="*", help=f"of {', '.join(SEARCHES)}; all by default")
    names = parser.parse_args().names or list(SEARCHES)
    if unknown := [name for name in names if name not in SEARCHES]:
        parser.error(f"there is no search {unknown[0]!r}")
    return 1 if sum(map(report, names)) else 0


if __name__ == "__main__":
    sys.exit(main())
