"""Runs the tests against each mutant, in a copy of the project: ``python -m benchmarks.mutation``.

It fails unless the mutants that survive are exactly those that ``equivalent.txt`` explains.
"""

import argparse
import contextlib
import math
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from benchmarks.mutation.mutants import mutate
from benchmarks.mutation.runner import Runner

ROOT = Path(__file__).resolve().parents[2]
EQUIVALENT = Path(__file__).resolve().with_name("equivalent.txt")
TARGETS = [
    "_lifecycle/*.py",
    "_limits/*.py",
    "_operations/transfer.py",
    "_task/*.py",
    "_values/time.py",
    "_values/transfer.py",
]
TESTS = [
    "tests/keeperhub_core/lifecycle",
    "tests/keeperhub_core/contracts",
    "tests/keeperhub_core/test_codec.py",
    "tests/keeperhub_core/test_stored_limits.py",
    "tests/keeperhub_core/test_values.py",
    "tests/keeperhub_async/client/test_approvals.py",
    "tests/keeperhub_async/client/test_human_decisions.py",
    "tests/keeperhub_async/client/test_limits.py",
    "tests/keeperhub_async/client/test_misleading_replies.py",
    "tests/keeperhub_async/client/test_paying.py",
    "tests/keeperhub_async/client/test_recovering.py",
    "tests/keeperhub_async/client/test_settling.py",
    "tests/keeperhub_async/journals/test_call_totals.py",
    "tests/keeperhub_async/journals/test_format_1.py",
    "tests/keeperhub_async/journals/test_format_2.py",
    "tests/keeperhub_async/journals/test_leases.py",
    "tests/keeperhub_async/journals/test_look_alikes.py",
    "tests/keeperhub_async/journals/test_outside_runs.py",
    "tests/keeperhub_async/journals/test_reports.py",
    "tests/keeperhub_async/journals/test_totals.py",
    "tests/safe_defaults/test_approvals.py",
    "tests/safe_defaults/test_approvers.py",
    "tests/safe_defaults/test_attaching.py",
    "tests/safe_defaults/test_limits.py",
    "tests/safe_defaults/test_look_alikes.py",
    "tests/safe_defaults/test_lost_journal.py",
    "tests/safe_defaults/test_namespaces.py",
    "tests/safe_defaults/test_repeats.py",
]
PYTEST_OPTIONS = [
    "-k",  # These repeat other tests with another driver or database, and are far slower.
    "not (asyncio or trio or postgres or pgbouncer"
    " or not virtual and (test_paying.py or test_recovering.py or test_settling.py))",
    "--assert=plain",
    "--capture=no",
    "--show-capture=no",
    "--tb=no",
    "--timeout=0",
    "-q",
]


def copy_project():
    for name in ("src", "tests", "docs"):
        shutil.copytree(ROOT / name, name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "pyproject.toml", ".")
    sys.path.insert(0, str(Path("src").resolve()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "files", nargs="*", default=TARGETS, help="mutate only these files of keeperhub_core"
    )
    parser.add_argument("--again", type=Path, help="retry only the survivors in this saved output")
    parser.add_argument("--sample", type=int, help="try only this many mutants, chosen at random")
    parser.add_argument("--seed", type=int, default=1, help="chooses the sample")
    parser.add_argument(
        "--seconds", type=float, default=math.inf, help="the most CPU time of tests for a mutant"
    )
    parser.add_argument("--tests", nargs="+", default=TESTS, help="run only these test files")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    arguments = parser.parse_args()
    again = arguments.again and set(re.findall("Survived: (.*)", arguments.again.read_text()))
    lines = EQUIVALENT.read_text().splitlines()

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        copy_project()
        core = Path("src/keeperhub_core")
        paths = sorted(path for pattern in arguments.files for path in core.glob(pattern))
        mutants, population = mutate(paths, arguments.sample, arguments.seed)
        mutants = [each for each in mutants if again is None or each.description in again]
        if not mutants:
            sys.exit("There is no mutant to try. Check the names of the files.")
        # A mutant that is known to be equivalent would otherwise run every test that reaches it.
        time_allowed = {m: 1 if m.description in lines else arguments.seconds for m in mutants}
        runner = Runner(time_allowed, arguments.jobs)
        pytest.main([*arguments.tests, *PYTEST_OPTIONS], plugins=[runner])
        if not runner.has_finished:
            sys.exit("The tests could not be run.")

    modules = {path.relative_to(core).with_suffix("").as_posix() for path in paths}
    explained = {line for line in lines if line.partition(".")[0] in modules}
    if arguments.sample:
        explained &= {each.description for each in mutants}
    killed = len(mutants) - len(runner.survivors)
    print(f"Tried {len(mutants):,} of {population:,} mutants.")
    print(f"The tests killed {killed:,}, {runner.timeouts} of them by a time-out.")
    print(f"{len(runner.survivors):,} survived, {runner.cut_short} of them with tests left to run.")
    for survivor in sorted(set(runner.survivors) - explained):
        print("Not explained:", survivor)
    for line in sorted(explained - set(runner.survivors)):
        print("Explained, but did not survive:", line)
    for test in runner.broken_tests:
        print("Left out, since it fails even without a mutant:", test)
    return bool(runner.broken_tests) or set(runner.survivors) != explained


if __name__ == "__main__":
    sys.exit(main())
