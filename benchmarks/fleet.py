"""Workers race over the same tasks while they are killed and their database crashes.

    python -m benchmarks.fleet

It exits 1 unless the sandbox's own ledger shows each task paid once, and the journal agrees.

KeeperHub's key alone would pass that for a day. So the journal must also hold every send that the
sandbox received, and then, with every key lapsed, a new fleet is given the same tasks and must
make no request. ``--journal memory`` gives each worker a journal of its own, and shows it fail.
"""

import argparse
import contextlib
import ctypes
import multiprocessing
import os
import random
import resource
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from multiprocessing.process import BaseProcess

import attrs

from keeperhub_async import KeeperHub
from keeperhub_async.testing import Sandbox
from keeperhub_core import Policy, Succeeded, Task, Transfer
from keeperhub_core.testing import Payment, Request
from tests.keeperhub_async.journals.postgres import Postgres, find_programs

_POLICY = Policy(deadline=60, backoff=0.02, max_backoff=0.2)
_TIME_LIMIT = 1800
_MEMORY_CAP = 512 * 2**20
_LATER_DAYS = 100
"""By then the keys have lapsed, and a new journal does not look back as far as the runs."""


@attrs.frozen
class Evidence:
    transfers: Sequence[Transfer]
    payments: Sequence[Payment]
    tasks: Sequence[Task]
    race: Sequence[Request]
    repeat: Sequence[Request]
    """The requests made after the keys had lapsed."""
    kills: int
    crashes: int
    peak_kib: int
    """The most memory that a worker used, among those that finished the race."""


def _transfers(count: int) -> list[Transfer]:
    return [
        Transfer(
            task_id=f"task-{number:05}",
            chain="base-sepolia",
            recipient=f"0x{0xFEE7 << 144 | number:040x}",
            amount=1,
            token="USDC",
        )
        for number in range(count)
    ]


def _work(base_url: str, api_key: str, journal: str, count: int, peak_kib: ctypes.c_long) -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_CAP, _MEMORY_CAP))
    # Every worker takes the tasks in the same order, so that they race for each.
    with KeeperHub(base_url=base_url, api_key=api_key, journal=journal, policy=_POLICY) as hub:
        for outcome in hub.transfer_many(_transfers(count), concurrency=4):
            if not isinstance(outcome, Succeeded):
                # Exit at once, since a later kill would hide the wrong outcome.
                print(f"A worker was told: {outcome!r}", file=sys.stderr, flush=True)
                os._exit(1)
    peak_kib.value = max(peak_kib.value, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)


class Fleet:
    def __init__(self, size: int, sandbox: Sandbox, journal: str, count: int) -> None:
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload(["keeperhub_async.testing", "psycopg"])
        self.peak_kib = self._context.RawValue(ctypes.c_long)  # A killed worker would keep a lock.
        self._arguments = (sandbox.url, sandbox.api_key, journal, count, self.peak_kib)
        self._end = time.monotonic() + _TIME_LIMIT
        self._workers = [self._start() for _ in range(size)]

    def _start(self) -> BaseProcess:
        worker = self._context.Process(target=_work, args=self._arguments, daemon=True)
        worker.start()
        return worker

    def is_working(self) -> bool:
        if any(worker.exitcode for worker in self._workers):
            raise RuntimeError("A worker failed.")
        if time.monotonic() > self._end:
            raise RuntimeError("The workers did not finish.")
        return any(worker.exitcode is None for worker in self._workers)

    def kill_one(self, chance: random.Random) -> bool:
        """Kill a random worker and replace it. Return whether it was still working."""
        place = chance.randrange(len(self._workers))
        victim = self._workers[place]
        victim.kill()
        victim.join()
        if victim.exitcode is None or victim.exitcode >= 0:
            return False
        self._workers[place] = self._start()
        return True

    def wait(self) -> None:
        while self.is_working():
            time.sleep(0.01)

    def close(self) -> None:
        for worker in self._workers:
            worker.kill()
            worker.join()


def race(
    database: Postgres, journal: str, *, workers: int, tasks: int, kills: int, seed: int
) -> Evidence:
    chance, killed, crashes = random.Random(seed), 0, 0
    # Events are timed by payments, not seconds, so they fall within the race on any machine.
    plan = [(chance.uniform(0, tasks * 0.9), "kill") for _ in range(kills)]
    plan.append((tasks / 2, "crash"))
    with Sandbox(rate_limit=None, send_time=0.01, poll_interval=0.02) as sandbox:
        sandbox.set_balance("base-sepolia", "USDC", tasks * 10)  # Enough to show a double payment.
        with contextlib.closing(Fleet(workers, sandbox, journal, tasks)) as fleet:
            for payments, event in sorted(plan):
                while len(sandbox.payments) < payments and fleet.is_working():
                    time.sleep(0.002)
                if event == "kill":
                    killed += fleet.kill_one(chance)
                else:
                    crashes += fleet.is_working()
                    database.crash()
                    database.start()
            fleet.wait()
        first, peak_kib = sandbox.requests, fleet.peak_kib.value
        with KeeperHub(base_url=sandbox.url, api_key=sandbox.api_key, journal=journal) as hub:
            recorded = hub.list()
        sandbox.advance(_LATER_DAYS * 86_400)
        with contextlib.closing(Fleet(workers, sandbox, journal, tasks)) as fleet:
            fleet.wait()
        repeat = sandbox.requests[len(first) :]
        return Evidence(
            _transfers(tasks), sandbox.payments, recorded, first, repeat, killed, crashes, peak_kib
        )


def _sends(requests: Sequence[Request]) -> Counter[str]:
    return Counter(each.headers["idempotency-key"] for each in requests if each.kind == "send")


def faults(evidence: Evidence) -> Counter[str]:
    """Count how often each guarantee was broken."""
    found: Counter[str] = Counter()
    tasks, sends = {task.task_id: task for task in evidence.tasks}, _sends(evidence.race)
    payments = defaultdict(list)
    for payment in evidence.payments:
        payments[payment.recipient].append(payment)
    for transfer in evidence.transfers:
        paid, task = payments.pop(transfer.recipient, []), tasks.get(transfer.task_id)
        history = Counter(entry.kind for entry in task.history) if task else Counter()
        executions = tuple(payment.execution_id for payment in paid)
        found["tasks never paid"] += not paid
        found["tasks paid more than once"] += len(paid) > 1
        found["payments of a wrong amount"] += sum(each.amount != transfer.amount for each in paid)
        found["tasks on which the journal and the ledger differ"] += not (
            task and task.state == "paid" and task.execution_ids == executions
        )
        found["tasks that two workers both began, or both settled"] += (
            history["sent"] > 1 + history["refused"] or history["paid"] > 1
        )
        found["sends that the journal does not hold"] += max(
            sends[transfer.idempotency_key] - history["sent"] - history["resent"], 0
        )
    found["payments for no task"] = sum(map(len, payments.values()))
    found["requests after the keys had lapsed"] = len(evidence.repeat)
    return +found


def report(evidence: Evidence) -> int:
    """Print the results, and return the exit code."""
    paid = sum(task.state == "paid" for task in evidence.tasks)
    print(f"{evidence.kills} workers killed, {evidence.crashes} database crash")
    print(f"{len(evidence.transfers)} tasks, {_sends(evidence.race).total()} sends")
    print(f"{len(evidence.payments)} payments in the ledger, {paid} tasks paid in the journal")
    print(f"{len(evidence.repeat)} requests from a new fleet, {_LATER_DAYS} days later")
    seconds = evidence.race[-1].at - evidence.race[0].at
    print(f"The race took {seconds:.0f} s, and a worker {evidence.peak_kib / 1024:.0f} MiB at most")
    found = faults(evidence)
    for fault, count in found.items():
        print(f"FAILED: {count} {fault}")
    if not found:
        print("Each task was paid exactly once.")
    return 1 if found else 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--workers", type=int, default=8)
    parser.add_argument("--tasks", type=int, default=500)
    parser.add_argument("--kills", type=int, default=40)
    parser.add_argument("--seed", type=int, default=1, help="chooses who is killed, and when")
    parser.add_argument("--journal", choices=["postgres", "memory"], default="postgres")
    options = vars(parser.parse_args())
    if not find_programs():
        parser.error("it needs PostgreSQL's server and psycopg")
    with Postgres(fsync=True) as database:
        journal = database.url if options.pop("journal") == "postgres" else ":memory:"
        return report(race(database, journal, **options))


if __name__ == "__main__":
    sys.exit(main())
