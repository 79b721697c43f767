"""Helpers for the tests of journals."""

import contextlib
import multiprocessing
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import anyio
import attrs
import pytest

from keeperhub_async import AsyncKeeperHub, KeeperHub
from keeperhub_async._journals.sql.journal import WriteLocks
from keeperhub_core import Policy, Transfer
from keeperhub_core.machine import Row, Summary, UseJournal
from tests.needs import need

SCOPE = "https://service.example"
RECIPIENT = "0x" + "12" * 20
PATIENCE = 30

SERVERS = [pytest.param(name, marks=pytest.mark.slow) for name in ("postgres", "pgbouncer")]
DATABASES = ["sqlite", *SERVERS]
durable = pytest.mark.parametrize("connect", DATABASES, indirect=True)
"""Runs a test on every journal but the one in memory."""


def run_sql(journal, sql, values=()):
    """Run one statement in an SQL journal's database, as another program would."""
    return journal._transact(lambda execute: execute(sql, values), WriteLocks(scope=""), PATIENCE)


def row(task_id, document="{}", *, state="paid", at=0.0, amount="1", execution_ids=(), **fields):
    summary = Summary(
        task_id=task_id,
        state=state,
        at=at,
        chain_id=2**53 - 1,
        recipient=RECIPIENT,
        token="native",
        asset="ETH",
        amount=Decimal(amount),
    )
    return Row(
        summary=attrs.evolve(summary, **fields), document=document, execution_ids=execution_ids
    )


def use(journal, task_id=None, change=None, *, scope=SCOPE, timeout=PATIENCE, **asked):
    return journal.use(scope, UseJournal(task_id=task_id, change=change, timeout=timeout, **asked))


def put(journal, task_id, document="{}", *, scope=SCOPE, timeout=PATIENCE, **fields):
    new = row(task_id, document, **fields)
    return use(journal, task_id, lambda _: new, scope=scope, timeout=timeout)


def page(journal, *, scope=SCOPE, state=None, after="", limit=100):
    entries = journal.entries(scope, state=state, after=after, limit=limit, timeout=PATIENCE)
    return [entry.document for entry in entries]


def count_up(journal, times=1, timeout=PATIENCE):
    def change(stored):
        return row("count", str(int(stored.document or 0) + 1))

    for _ in range(times):
        use(journal, "count", change, timeout=timeout)


@contextlib.contextmanager
def inside_change(journal, task_id, **asked):
    """Keep another thread inside a transaction that changes the task, until the block ends."""
    inside, release = threading.Event(), threading.Event()

    def change(_):
        inside.set()
        release.wait(PATIENCE)

    with ThreadPoolExecutor(1) as pool:
        holder = pool.submit(use, journal, task_id, change, **asked)
        try:
            assert inside.wait(PATIENCE)
            yield release
        finally:
            release.set()
        holder.result()


def in_threads(count, work):
    barrier = threading.Barrier(count)

    def run(number):
        barrier.wait()
        return work(number)

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(run, range(count)))


def forked(work, *arguments):
    need(hasattr(os, "fork"), "fork")
    process = multiprocessing.get_context("fork").Process(target=work, args=arguments, daemon=True)
    process.start()
    return process


def finish(*processes, timeout=PATIENCE):
    for process in processes:
        process.join(timeout)
        process.kill()
    assert [process.exitcode for process in processes] == [0] * len(processes)


def in_processes(count, work):
    need(hasattr(os, "fork"), "fork")
    barrier = multiprocessing.get_context("fork").Barrier(count)

    def run(number):
        barrier.wait()
        work(number)

    finish(*[forked(run, number) for number in range(count)])


def invoice(task_id="invoice-1", amount="1"):
    return Transfer(
        task_id=task_id, chain="base-sepolia", recipient=RECIPIENT, amount=amount, token="USDC"
    )


def settings(sandbox, journal, **more):
    policy = Policy(deadline=PATIENCE, backoff=0.005, max_backoff=0.05)
    given = {"api_key": sandbox.api_key, "base_url": sandbox.url, "journal": journal}
    return {"policy": policy, **given, **more}


def pay_sync(sandbox, journal, transfer=None, deadline=None, **more):
    with KeeperHub(**settings(sandbox, journal, **more)) as hub:
        return hub.transfer(transfer or invoice(), deadline=deadline)


def pay_async(sandbox, journal, transfer=None, deadline=None, **more):
    async def main():
        async with AsyncKeeperHub(**settings(sandbox, journal, **more)) as hub:
            return await hub.transfer(transfer or invoice(), deadline=deadline)

    return anyio.run(main)


def sends(sandbox):
    return [request for request in sandbox.requests if request.kind == "send"]


def on(kind, action):
    """Return an ``on_step`` hook that calls ``action`` at the first step of this kind."""
    waiting = [action]
    return lambda step: waiting.pop()() if waiting and step.kind == kind else None
