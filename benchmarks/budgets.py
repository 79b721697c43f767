"""What a budget's check costs as the day's tasks grow: python -m benchmarks.budgets

For each kind of journal, clients with few and with many tasks in the last day take turns paying in
short rounds, so that all of them meet the same machine. Each has a sandbox in another process,
since a budget also counts what other journals pay from its wallet. This process runs under a cap
on memory, and exits 1 if a ratio misses its target.
"""

import argparse
import contextlib
import itertools
import resource
import sqlite3
import statistics
import sys
import tempfile
import time
import tracemalloc
from decimal import Decimal

import anyio
import attrs

from benchmarks.cost import service
from keeperhub_async import AsyncKeeperHub
from keeperhub_core import Limits, Transfer
from keeperhub_core._shared import read_row
from keeperhub_core.machine import UseJournal
from tests.keeperhub_async.journals.postgres import Postgres

BASELINE = 100
TARGET = 1.5
ROUNDS, ROUND, BURST = 15, 10, 200
MEMORY_CAP = 512 * 2**20
DAY = 86_400
LIMITS = {
    "daily_budget": Limits(daily_budget={"USDC": 10**9}),
}

_numbers = itertools.count(1)


def new_transfer():
    number = next(_numbers)
    return Transfer(
        task_id=f"measured-{number}",
        chain="base-sepolia",
        recipient="0x" + "c4" * 20,
        amount=Decimal(number).scaleb(-6),
        token="USDC",
    )


def fill(hub, setting, database, count):
    """Copy the journal's one task, with other amounts and at even intervals over the last day."""
    now, step = time.time(), DAY / count
    if setting == ":memory:":
        (entry,) = hub.journal.journal.entries(
            hub.journal.scope, state=None, after="", limit=1, timeout=1
        )
        row = read_row(entry.document)
        for n in range(1, count):
            changes = {"task_id": f"old-{n}", "at": now - n * step, "amount": Decimal(f"1.{n}1")}
            copy = attrs.evolve(row, summary=attrs.evolve(row.summary, **changes))
            hub.journal.use(UseJournal(task_id=None, timeout=1, change=lambda _, new=copy: new))
        return
    sql = f"""INSERT INTO keeperhub_tasks
        (scope, task_id, state, at, chain_id, recipient, token, asset, amount, document)
        WITH RECURSIVE numbers (n) AS (
            SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {count - 1})
        SELECT scope, 'old-' || n, state, {now} - n * {step}, chain_id, recipient, token, asset,
            '1.' || n || '1', document
        FROM (SELECT * FROM keeperhub_tasks LIMIT 1) AS task, numbers"""
    if database:
        database.run(sql, setting)
    else:
        with contextlib.closing(sqlite3.connect(setting)) as connection, connection:
            connection.execute(sql)


async def pay(hub, limits):
    (await hub.transfer(new_transfer(), limits=limits, deadline=600)).raise_for_outcome()


async def costs(hubs, limits):
    """Return each client's median CPU and wall time for a transfer, in milliseconds."""
    rounds = {size: [] for size in hubs}
    for _ in range(ROUNDS):
        for size, hub in hubs.items():
            cpu, wall = time.process_time(), time.perf_counter()
            for _ in range(ROUND):
                await pay(hub, limits)
            rounds[size].append((time.process_time() - cpu, time.perf_counter() - wall))
    return {
        size: [statistics.median(column) / ROUND * 1000 for column in zip(*spent, strict=True)]
        for size, spent in rounds.items()
    }


async def burst_memory(hub, limits):
    """Return the most memory, in MB, that Python allocates for a burst of concurrent calls."""
    tracemalloc.start()
    async with anyio.create_task_group() as group:
        for _ in range(BURST):
            group.start_soon(pay, hub, limits)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 2**20


async def measure(kind, sizes, database):
    """Print the ratios for one kind of journal, and return whether all meet the target."""
    async with contextlib.AsyncExitStack() as stack:
        folder, hubs, met = stack.enter_context(tempfile.TemporaryDirectory()), {}, True
        for size in (BASELINE, *sizes):
            setting = {"sqlite": f"{folder}/{size}.db", "memory": ":memory:"}.get(kind)
            setting = setting or database.new_url()
            settings, _ = stack.enter_context(service(rate_limit=None))
            hub = await stack.enter_async_context(AsyncKeeperHub(journal=setting, **settings))
            await pay(hub, None)
            fill(hub, setting, database, size)
            start = time.perf_counter()
            hub.journal.rebuild_totals()
            if kind == "postgres":
                database.run("ANALYZE", setting)  # As autovacuum would.
            for limits in LIMITS.values():
                await pay(hub, limits)
            seconds = time.perf_counter() - start
            print(f"{kind}, {size:,} tasks: building the totals took {seconds:.1f} s", flush=True)
            hubs[size] = hub
        for name, limits in LIMITS.items():
            found = await costs(hubs, limits)
            for size, hub in hubs.items():
                found[size].append(await burst_memory(hub, limits))
            for size in sizes:
                pairs = zip(
                    ("CPU ms", "wall ms", "burst MB"), found[size], found[BASELINE], strict=True
                )
                for unit, value, baseline in pairs:
                    met &= value / baseline <= TARGET
                    ratio = f"{value:.2f} / {baseline:.2f} = {value / baseline:.2f}"
                    print(f"{kind}, {size:,} tasks, {name}, {unit}: {ratio}", flush=True)
        return met


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("journal", choices=["sqlite", "postgres", "memory"])
    parser.add_argument("--tasks", type=int, nargs="+", default=[1_000_000])
    options = parser.parse_args()
    postgres = Postgres(fsync=True) if options.journal == "postgres" else contextlib.nullcontext()
    with postgres as database:
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
        met = anyio.run(measure, options.journal, options.tasks, database)
    print(f"{'Every ratio is' if met else 'FAILED: a ratio is not'} within {TARGET}.")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
