"""A pytest plugin that runs the collected tests against each mutant.

mutmut's own runner starts pytest again for every mutant, which takes over an hour here. This one
runs the tests once to learn which lines each of them reaches, and then forks for each mutant. The
child runs only the tests that reach the changed line, beginning with those that killed its
neighbours, and stops at the first failure.
"""

import collections
import gc
import math
import multiprocessing
import multiprocessing.connection
import os
import resource
import signal
import sys
import tempfile
import threading
import time
from pathlib import Path

import pytest
from mutmut.mutation.trampoline import set_mutant_under_test

FORK = multiprocessing.get_context("fork")
MAX_MEMORY = 6 << 30


class Runner:
    """Tries each mutant. Those in ``brief`` get only their first second of tests."""

    def __init__(self, mutants, brief, jobs):
        self.survivors = []
        self.timeouts = 0
        self._mutants, self._brief, self._jobs = mutants, brief, jobs
        self._seconds = {}
        self._tests_by_line = collections.defaultdict(set)
        self._last_kill = {}
        """By source file and test, the position of the last mutant that the test killed there."""

    @pytest.fixture
    def tmp_path(self):
        """Replaces pytest's fixture, which gets slower with each folder that it leaves behind."""
        with tempfile.TemporaryDirectory(dir=".", ignore_cleanup_errors=True) as folder:
            yield Path(folder).resolve()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session):
        self._session = session
        for test in range(len(session.items)):
            self._measure(test)
        if not session.testsfailed:
            gc.freeze()
            self._try_all()
        return True

    def _passes(self, test):
        item, failed_before = self._session.items[test], self._session.testsfailed
        item.ihook.pytest_runtest_protocol(item=item, nextitem=None)
        return self._session.testsfailed == failed_before

    def _measure(self, test):
        paths, reached = {mutant.path for mutant in self._mutants}, set()

        def trace(frame, event, _):
            if frame.f_code.co_filename not in paths:
                return None
            reached.add((frame.f_code.co_filename, frame.f_lineno))
            return trace

        started = time.process_time()
        threading.settrace(trace)
        sys.settrace(trace)
        self._passes(test)
        sys.settrace(None)
        threading.settrace(None)
        self._seconds[test] = time.process_time() - started
        for place in reached:
            self._tests_by_line[place].add(test)

    def _tests_for(self, mutant):
        # A line such as ``else:`` is never traced, so then every test of the function is run.
        tests = self._tests_by_line[mutant.path, mutant.line] or set().union(
            *(self._tests_by_line[mutant.path, line] for line in mutant.function_lines)
        )
        # Tests that reach the same lines of the function tend to agree, so each group takes turns.
        reached = [self._tests_by_line[mutant.path, line] for line in mutant.function_lines]
        turns, order = collections.Counter(), {}
        for test in sorted(tests, key=self._seconds.get):
            group = (self._session.items[test].path, *(test in each for each in reached))
            turns[group] += 1
            killed_at = self._last_kill.get((mutant.path, test), -1)
            order[test] = (-killed_at, turns[group])
        return sorted(order, key=order.get)

    def _try_all(self):
        running = {}
        for position, mutant in enumerate(self._mutants):
            current_test = FORK.RawValue("i", 0)
            arguments = (mutant, self._tests_for(mutant), current_test)
            child = FORK.Process(target=self._try, args=arguments)
            child.start()
            running[child.sentinel] = (child, position, current_test)
            while len(running) >= (1 if position + 1 == len(self._mutants) else self._jobs):
                for sentinel in multiprocessing.connection.wait(list(running)):
                    self._record(*running.pop(sentinel))

    def _try(self, mutant, tests, current_test):
        """Exits with 0 if every test passes. A signal ends a test that takes far too long."""
        resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY, MAX_MEMORY))
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        set_mutant_under_test(mutant.name)
        stop_at = time.process_time() + (1 if mutant in self._brief else math.inf)
        for test in tests:
            if time.process_time() > stop_at:
                break
            current_test.value = test
            signal.setitimer(signal.ITIMER_PROF, 2 + 5 * self._seconds[test])
            signal.setitimer(signal.ITIMER_REAL, 30 + 20 * self._seconds[test])
            if not self._passes(test):
                os._exit(1)
        os._exit(0)

    def _record(self, child, position, current_test):
        child.join()
        if child.exitcode == 0:
            self.survivors.append(self._mutants[position].description)
            print(f"[{position + 1}] Survived: {self.survivors[-1]}", flush=True)
        elif child.exitcode in (-signal.SIGPROF, -signal.SIGALRM):
            self.timeouts += 1
        else:
            self._last_kill[self._mutants[position].path, current_test.value] = position
        child.close()
