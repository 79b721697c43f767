"""Runs the tests against each mutant, in a copy of the project: ``python -m benchmarks.mutation``.

It fails unless the mutants that survive are exactly those that ``equivalent.txt`` explains.
"""

import argparse
import contextlib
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
    "_operations/transfer.py",
    "_task/approval_commands.py",
    "_task/approvals.py",
    "_task/decisions.py",
    "_task/events.py",
    "_task/record.py",
    "_values/time.py",
    "_values/transfer.py",
]
TESTS = [
    "tests/keeperhub_core/lifecycle",
    "tests/keeperhub_core/contracts",
    "tests/keeperhub_core/test_values.py",
    "tests/keeperhub_async/client",
]
PYTEST_OPTIONS = [
    "-k",  # The limits are not mutated, so their many tests would only slow each survivor down.
    "(keeperhub_core or virtual or test_approvals or test_human_decisions or test_misleading)"
    " and not test_call_limits",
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
    parser.add_argument("--quick", action="store_true", help="give each mutant one second of tests")
    parser.add_argument("--tests", nargs="+", default=TESTS, help="run only these test files")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    arguments = parser.parse_args()
    again = arguments.again and set(re.findall("Survived: (.*)", arguments.again.read_text()))
    lines = EQUIVALENT.read_text().splitlines()

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        copy_project()
        core = Path("src/keeperhub_core")
        paths = sorted(path for pattern in arguments.files for path in core.glob(pattern))
        mutants = [mutant for path in paths for mutant in mutate(path)]
        mutants = [each for each in mutants if again is None or each.description in again]
        if not mutants:
            sys.exit("There is no mutant to try. Check the names of the files.")
        brief = {each for each in mutants if arguments.quick or each.description in lines}
        runner = Runner(mutants, brief, arguments.jobs)
        if pytest.main([*arguments.tests, *PYTEST_OPTIONS], plugins=[runner]):
            sys.exit("The tests do not pass even without a mutant.")

    modules = {path.relative_to(core).with_suffix("").as_posix() for path in paths}
    explained = {line for line in lines if line.partition(".")[0] in modules}
    killed = len(mutants) - len(runner.survivors)
    print(f"{len(mutants)} mutants, {killed} killed, {runner.timeouts} of them by a time-out")
    for survivor in sorted(set(runner.survivors) - explained):
        print("Not explained:", survivor)
    for line in sorted(explained - set(runner.survivors)):
        print("Explained, but did not survive:", line)
    return set(runner.survivors) != explained


if __name__ == "__main__":
    sys.exit(main())
