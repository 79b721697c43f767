"""A pytest plugin that runs the collected tests against each mutant.

mutmut's own runner starts pytest again for every mutant, which takes over an hour here. This one
runs the tests once to learn which lines each of them reaches, and then forks for each mutant. The
child runs only the tests that reach the changed line, beginning with those that killed its
neighbours, and stops at the first failure.
"""

import collections
import gc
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
EXIT_OUT_OF_TIME = 100


def find_caches():
    """Returns the SDK's cached functions, whose earlier results would hide a mutant."""
    modules = [module for name, module in sys.modules.items() if name.startswith("keeperhub_")]
    return {each for m in modules for each in vars(m).values() if hasattr(each, "cache_clear")}


class Runner:
    """Tries each mutant. ``time_allowed`` maps each to the most CPU seconds of tests it gets."""

    def __init__(self, time_allowed, jobs):
        self.survivors = []
        self.timeouts = self.cut_short = 0
        self.broken_tests = []
        self.has_finished = False
        self._mutants, self._time_allowed, self._jobs = list(time_allowed), time_allowed, jobs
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
        self._caches = find_caches()
        if session.items and not session.testsfailed:  # A failure by now is one of collection.
            for test in range(len(session.items)):
                self._measure(test)
            print(f"\nTrying {len(self._mutants):,} mutants.", flush=True)
            gc.freeze()
            self._try_all()
            self.has_finished = True
        return True

    def _passes(self, test):
        """A test over sockets can fail on a busy machine, so only a second failure counts."""
        return self._passes_once(test) or self._passes_once(test)

    def _passes_once(self, test):
        for cache in self._caches:
            cache.cache_clear()
        item, failed_before = self._session.items[test], self._session.testsfailed
        item.ihook.pytest_runtest_protocol(item=item, nextitem=None)
        return self._session.testsfailed == failed_before

    def _measure(self, test):
        """Notes the lines that a test reaches and its cost, unless it fails."""
        reached = set()

        def trace(frame, event, _):
            if "__mutmut_orig" not in frame.f_code.co_qualname:
                return None
            reached.add((frame.f_code.co_filename, frame.f_lineno))
            return trace

        started = time.process_time()
        threading.settrace(trace)
        sys.settrace(trace)
        passes = self._passes(test)
        sys.settrace(None)
        threading.settrace(None)
        if not passes:
            self.broken_tests.append(self._session.items[test].nodeid)
            return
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
        stop_at = time.process_time() + self._time_allowed[mutant]
        for test in tests:
            if time.process_time() > stop_at:
                os._exit(EXIT_OUT_OF_TIME)
            current_test.value = test
            signal.setitimer(signal.ITIMER_PROF, 2 + 10 * self._seconds[test])
            signal.setitimer(signal.ITIMER_REAL, 30 + 20 * self._seconds[test])
            if not self._passes(test):
                os._exit(1)
        os._exit(0)

    def _record(self, child, position, current_test):
        child.join()
        if child.exitcode in (0, EXIT_OUT_OF_TIME):
            self.cut_short += child.exitcode == EXIT_OUT_OF_TIME
            self.survivors.append(self._mutants[position].description)
            print(f"[{position + 1}] Survived: {self.survivors[-1]}", flush=True)
        elif child.exitcode in (-signal.SIGPROF, -signal.SIGALRM):
            self.timeouts += 1
        else:
            self._last_kill[self._mutants[position].path, current_test.value] = position
        child.close()
