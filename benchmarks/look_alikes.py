"""What the check for look-alikes costs among equal tasks: python -m benchmarks.look_alikes

Every task pays the same amount to the same recipient, one each hour. Half are transfers with
numbered ids, and half are the rows of numbered batches. A check is the journal's read and the
rules. It exits 1 if a check costs over 1.5 times as much in the large journal as in the small one.
"""

import argparse
import contextlib
import statistics
import sys
import tempfile
import time

import attrs

from keeperhub_async import PostgresJournal, SQLiteJournal
from keeperhub_async._journals.sql import tables
from keeperhub_async._journals.sql.journal import WriteLocks
from keeperhub_core import Transfer
from keeperhub_core._limits.look_alikes import LookAlikeCheck
from keeperhub_core._operations.transfer import TransferOperation
from keeperhub_core._task.codec import encode
from keeperhub_core._task.record import Entry, new_record
from keeperhub_core._values.executions import Payment
from keeperhub_core._values.time import DAY, HOUR, Stamp
from keeperhub_core.machine import UseJournal
from tests.keeperhub_async.journals.postgres import Postgres

BASELINE, TARGET = 100, 1.5
ROUNDS, ROUND = 30, 20
SCOPE, NOW = "service", 1.8e9
CASES = {
    "a new id": ("order-0", None, False),
    "a respelt id": ("ORDER-002", None, True),
    "a new id, in a window": ("order-0", 3 * DAY, True),
    "a new batch's row": ("hourly-0:84532:ref:ada", None, False),
}
"""The task id that is checked, the ``duplicate_window``, and whether the task must be held."""


def record_of(task_id):
    transfer = Transfer(
        task_id=task_id, chain="base-sepolia", recipient="0x" + "c4" * 20, amount=1, token="USDC"
    )
    return new_record(TransferOperation(transfer))


def fill(journal, count):
    def write(execute):
        for n in range(1, count + 1):
            at = NOW - n * HOUR
            record = record_of(f"hourly-{n}:84532:ref:ada" if n % 2 else f"order-{n}")
            paid = {"payment": Payment("person", at=at), "history": (Entry(at, "paid", "Paid."),)}
            row = encode(attrs.evolve(record, **paid))
            tables.write_task(execute, SCOPE, tables.columns_of(row.summary), row.document)
        if isinstance(journal, PostgresJournal):
            execute("ANALYZE keeperhub_tasks", ())  # As autovacuum would.

    journal._transact(write, WriteLocks(scope=SCOPE), 3600)


def is_held(journal, record, window):
    check = LookAlikeCheck(record, Stamp(NOW, 0, ""), window)
    command = UseJournal(task_id=record.task_id, timeout=60, searches=check.searches)
    return check.find(record, journal.use(SCOPE, command), ()) is not None


def costs(journals, task_id, window, expected):
    """Return the median milliseconds of a check in each journal. They take turns."""
    record, rounds = record_of(task_id), [[] for _ in journals]
    for _ in range(ROUNDS):
        for journal, spent in zip(journals, rounds, strict=True):
            start = time.perf_counter()
            assert all(is_held(journal, record, window) == expected for _ in range(ROUND))
            spent.append(time.perf_counter() - start)
    return [statistics.median(spent) / ROUND * 1000 for spent in rounds]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("journal", choices=["sqlite", "postgres"])
    parser.add_argument("--tasks", type=int, default=100_000)
    options, met = parser.parse_args(), True
    with contextlib.ExitStack() as stack:
        if options.journal == "postgres":
            server = stack.enter_context(Postgres())
            journals = [PostgresJournal(server.new_url()) for _ in range(2)]
        else:
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            journals = [SQLiteJournal(f"{folder}/{name}.db") for name in ("small", "large")]
        for journal, count in zip(journals, (BASELINE, options.tasks), strict=True):
            fill(stack.enter_context(contextlib.closing(journal)), count)
        for name, case in CASES.items():
            small, large = costs(journals, *case)
            met &= large / small <= TARGET
            print(f"{name}: {large:.2f} ms / {small:.2f} ms = {large / small:.2f}", flush=True)
    print(f"{'Every ratio is' if met else 'FAILED: a ratio is not'} within {TARGET}.")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
