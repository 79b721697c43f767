"""What a transfer costs the client: python -m benchmarks.cost [cpu|flat|journal|memory|import]

The sandbox runs in another process, so ``time.process_time`` counts the client alone, its
journal's threads and system time included. Things that are compared take turns in short rounds,
so that both meet the same machine.
"""

import contextlib
import gc
import json
import multiprocessing
import os
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
import uuid

import anyio
import httpx

from keeperhub_async import AsyncKeeperHub, KeeperHub
from keeperhub_async.testing import Sandbox
from tests.support import PAYEE, invoice

ROUND = 100
USDC = invoice().token


def _serve(pipe, options):
    # By default the limit is out of reach, but its headers are sent and the client keeps its log.
    with Sandbox(**{"rate_limit": 10**9} | options) as sandbox:
        pipe.send({"api_key": sandbox.api_key, "base_url": sandbox.url})
        pipe.recv()


@contextlib.contextmanager
def service(**options):
    """Run a sandbox in another process, and yield its client settings and an empty folder."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=_serve, args=[theirs, options])
    process.start()
    try:
        with tempfile.TemporaryDirectory() as folder:
            yield ours.recv(), folder
    finally:
        process.kill()


@contextlib.contextmanager
def own_wallet():
    """Yield a client's settings. Each has its own sandbox, since equal outside payments hold it."""
    with service() as (settings, folder):
        yield settings | {"journal": f"{folder}/journal.db"}


def new_transfer():
    return invoice(uuid.uuid4().hex, amount="0.000001")


def through(hub):
    async def pay():
        outcome = hub.transfer(new_transfer())
        (await outcome if isinstance(hub, AsyncKeeperHub) else outcome).raise_for_outcome()

    return pay


def through_httpx(http):
    async def pay():
        body = {"chainId": 84532, "recipientAddress": PAYEE, "amount": "0.000001"}
        body["tokenAddress"] = USDC
        path, key = "/api/execute/transfer", {"Idempotency-Key": uuid.uuid4().hex * 2}
        assert (await http.post(path, json=body | {"simulate": True})).json()["success"]
        execution_id = (await http.post(path, json=body, headers=key)).json()["executionId"]
        assert (await http.get(f"/api/execute/{execution_id}/status")).json()["receipts"]

    return pay


def plain_client(settings):
    headers = {"Authorization": f"Bearer {settings['api_key']}"}
    return httpx.AsyncClient(base_url=settings["base_url"], headers=headers, trust_env=False)


async def rounds(count, **ways):
    """For each way, the (CPU, wall) milliseconds a transfer in each round."""
    costs = {name: [] for name in ways}
    for pay in ways.values():
        await pay()
    for _ in range(count):
        for name, pay in ways.items():
            cpu, wall = time.process_time(), time.perf_counter()
            for _ in range(ROUND):
                await pay()
            spent = (time.process_time() - cpu, time.perf_counter() - wall)
            costs[name].append(tuple(seconds / ROUND * 1000 for seconds in spent))
    return costs


def mean(costs, column=0):
    return statistics.mean(cost[column] for cost in costs)


def verdict(label, value, baseline, target, unit="ms"):
    ratio = value / baseline
    print(f"{label}: {value:.2f} / {baseline:.2f} {unit} = {ratio:.2f} (target {target})")
    return ratio <= target


async def cpu():
    with contextlib.ExitStack() as stack:
        first, second, third, fourth = (stack.enter_context(own_wallet()) for _ in range(4))
        sync = stack.enter_context(KeeperHub(**first))
        async with (
            AsyncKeeperHub(**second) as hub,
            AsyncKeeperHub(on_step=lambda step: None, **third) as hooked,
            plain_client(fourth) as http,
        ):
            hubs = {"KeeperHub": sync, "AsyncKeeperHub": hub, "AsyncKeeperHub with a hook": hooked}
            ways = {name: through(each) for name, each in hubs.items()}
            costs = await rounds(20, **ways, httpx=through_httpx(http))
    baseline = mean(costs.pop("httpx"))
    met = [verdict(f"CPU, {name} / httpx", mean(costs[name]), baseline, 2.5) for name in costs]
    return all(met)


async def flat():
    with own_wallet() as first, own_wallet() as second:
        async with AsyncKeeperHub(**first) as old, AsyncKeeperHub(**second) as new:
            await rounds(10_000 // ROUND, old=through(old))
            await rounds(1, new=through(new))
            costs = await rounds(5, old=through(old), new=through(new))
    label = "CPU, after 10,000 transfers / after 100"
    return verdict(label, mean(costs["old"]), mean(costs["new"]), 1.25)


def _fill(path, count):
    """Copy the journal's one real task, under random ids."""
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.row_factory = sqlite3.Row
        task = dict(database.execute("SELECT * FROM keeperhub_tasks").fetchone())
        execution_id = json.loads(task["document"])["executions"][0]["seen"]["id"]
        insert = f"INSERT INTO keeperhub_tasks VALUES ({', '.join(f':{name}' for name in task)})"
        for _ in range(count - 1):
            task_id, execution = uuid.uuid4().hex, uuid.uuid4().hex[:21]
            document = task["document"].replace(task["task_id"], task_id)
            document = document.replace(execution_id, execution)
            changes = {"task_id": task_id, "name_key": task_id[:24], "document": document}
            database.execute(insert, task | changes)
            database.execute(
                "INSERT INTO keeperhub_executions VALUES (?,?,?)",
                (task["scope"], execution, task_id),
            )


async def journal():
    with own_wallet() as first, own_wallet() as second:
        async with AsyncKeeperHub(**first) as small, AsyncKeeperHub(**second) as large:
            for hub, count in [(small, 1000), (large, 100_000)]:
                await through(hub)()
                _fill(hub.journal.path, count)
            os.sync()
            costs = await rounds(5, small=through(small), large=through(large))
    met = [
        verdict(
            f"{what}, 100,000 tasks / 1,000", mean(costs["large"], n), mean(costs["small"], n), 1.5
        )
        for n, what in enumerate(["CPU", "Wall time"])
    ]
    return all(met)


async def memory():
    """The rate log holds a minute of requests: 60 in real life, but thousands with no limit."""
    held = []
    with service() as (settings, folder), KeeperHub(journal=f"{folder}/j", **settings) as hub:
        tracemalloc.start()
        for number, outcome in enumerate(hub.transfer_many(new_transfer() for _ in range(5000)), 1):
            outcome.raise_for_outcome()
            if number in (500, 4990):
                gc.collect()
                snapshot = tracemalloc.take_snapshot()
                rest = snapshot.filter_traces([tracemalloc.Filter(False, "*/pacing.py")])
                held.append(sum(each.size for each in rest.statistics("filename")) / 1024)
                del snapshot, rest
        tracemalloc.stop()
    return verdict("Memory held, row 4,990 / row 500", held[1], held[0], 1.25, "KiB")


async def import_():
    def once(statement):
        code = f"import time; t = time.perf_counter(); {statement}; print(time.perf_counter() - t)"
        environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
        return float(subprocess.check_output([sys.executable, "-c", code], env=environment)) * 1000

    pairs = [
        (once("from keeperhub_async import KeeperHub"), once("import httpx")) for _ in range(21)
    ]
    ours, theirs = map(statistics.median, zip(*pairs, strict=True))
    return verdict("Import, KeeperHub / httpx", ours, theirs, 2)


if __name__ == "__main__":
    parts = {"cpu": cpu, "flat": flat, "journal": journal, "memory": memory, "import": import_}
    met = [anyio.run(parts[name]) for name in sys.argv[1:] or parts]
    sys.exit(not all(met))
