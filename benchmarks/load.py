"""How the client behaves under load: python -m benchmarks.load [PART ...]

Each part runs at one size and at ten times that size, each in a fresh process whose address space
is capped. It fails if a target is missed, or if CPU time or memory grows faster than the job.
"""

import asyncio
import itertools
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from types import SimpleNamespace

from benchmarks.cost import service
from keeperhub_async import AsyncKeeperHub, KeeperHub
from keeperhub_async.testing import Sandbox
from keeperhub_core import ClientBusy, Policy
from tests.load import ceiling, run_fleet, share_of_ceiling, small_invoice, start_burst, tally
from tests.support import sends

MEMORY_CAP = 1 << 30
MAX_GROWTH = 12.5
"""Ten times the job may cost this many times as much, which allows a quarter for noise."""
_REFUSED = SimpleNamespace(outcome="refused")
_SPAWN = multiprocessing.get_context("spawn")


def burst(count):
    """Concurrent calls on one client with the default policy, on the virtual clock."""
    lines, met = [], True
    for send_time in (0.1, 2, 4):
        driver, calls = run_fleet(1, count, send_time=send_time, start=start_burst)
        started = driver.service.requests[0].at
        paid = [call.ended_at - started for call in calls if call.outcome.outcome == "succeeded"]
        unknown = sum(call.outcome.outcome == "unknown" for call in calls)
        first_minute = sum(seconds <= 60 for seconds in paid)
        share = len(paid) / (2 * ceiling(send_time))
        lines.append(
            f"sends of {send_time} s: {first_minute} paid in the first minute, {len(paid)} in two "
            f"({share:.0%} of the ceiling), {unknown} unknown"
        )
        met &= share >= 0.95 and not unknown
    return met, lines


def fleet(count):
    """Four processes with one journal and one API key, on the virtual clock."""
    lines, met = [], True
    for send_time in (0.1, 2, 3, 8):
        driver, calls = run_fleet(4, count // 4, send_time=send_time)
        share = share_of_ceiling(driver, calls, send_time)
        outcomes = tally(call.outcome for call in calls)
        lines.append(
            f"sends of {send_time} s: {share:.0%} of the ceiling, "
            f"{driver.most_sends_at_once} at once, {dict(outcomes)}"
        )
        met &= share >= 0.9 and driver.most_sends_at_once == 1 and set(outcomes) == {"succeeded"}
    return met, lines


async def _gather(settings, count, deadline):
    """Return each call's outcome, and by how many seconds it outlived its own deadline."""

    async def pay(transfer):
        started = time.monotonic()
        try:
            outcome = await hub.transfer(transfer, deadline=deadline)
        except ClientBusy:
            outcome = _REFUSED
        return outcome, time.monotonic() - started - deadline

    transfers = [small_invoice(f"t-{n}") for n in range(count)]
    async with AsyncKeeperHub(**settings) as hub:
        return await asyncio.gather(*map(pay, transfers))


def _real_burst(count, deadline, **options):
    with service(rate_limit=60, **options) as (settings, folder):
        results = asyncio.run(_gather(settings | {"journal": f"{folder}/j"}, count, deadline))
    outcomes = [outcome for outcome, _ in results]
    unknown = sum(outcome.outcome == "unknown" for outcome in outcomes)
    return tally(outcomes), unknown, max(late for _, late in results)


def defaults(count):
    """Concurrent calls with every default, on sockets, SQLite and the real clock."""
    outcomes, unknown, _ = _real_burst(count, Policy().deadline)
    return outcomes["succeeded"] >= 38 and not unknown, [f"{dict(outcomes)}, {unknown} unknown"]


def deadline(count):
    """Concurrent calls with a deadline of 2 s, on sockets, SQLite and the real clock."""
    outcomes, unknown, late = _real_burst(count, 2, send_time=0.2)
    line = f"the last ended {late:+.2f} s from its deadline; {dict(outcomes)}, {unknown} unknown"
    # Beyond the limit on waiting calls, merely starting them all outlasts this deadline.
    is_on_time = late <= 0.25 or count > Policy().max_waiting
    return is_on_time and "journal_unavailable" not in outcomes, [line]


async def _close_during_burst(settings, count, sandbox):
    hub = AsyncKeeperHub(**settings)
    calls = asyncio.gather(*(hub.transfer(small_invoice(f"t-{n}")) for n in range(count)))
    while len(sends(sandbox)) < 2:
        await asyncio.sleep(0.01)
    started = time.monotonic()
    await hub.aclose()
    seconds, sent = time.monotonic() - started, len(sends(sandbox))
    outcomes = await calls
    await hub.aclose()
    return seconds, sent, outcomes


def closing(count):
    """Closing a client during a burst, while a send of 1 s is in flight."""
    with Sandbox(send_time=1) as sandbox, tempfile.TemporaryDirectory() as folder:
        settings = {"api_key": sandbox.api_key, "base_url": sandbox.url, "journal": f"{folder}/j"}
        seconds, sent, outcomes = asyncio.run(_close_during_burst(settings, count, sandbox))
        late_sends, outcomes = len(sends(sandbox)) - sent, tally(outcomes)
    line = f"it took {seconds:.1f} s, and {late_sends} sends followed; {dict(outcomes)}"
    return not late_sends and outcomes == {"succeeded": sent, "client_closed": count - sent}, [line]


def _pay_rows(settings, name, count):
    with KeeperHub(**settings) as hub:
        for outcome in hub.transfer_many(small_invoice(f"{name}-{n}") for n in range(count)):
            outcome.raise_for_outcome()


def processes(count, send_time=1):
    """Four real processes on one SQLite journal, with no rate limit."""
    with (
        Sandbox(send_time=send_time, rate_limit=None) as sandbox,
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(4, _SPAWN) as pool,
    ):
        settings = {"api_key": sandbox.api_key, "base_url": sandbox.url, "journal": f"{folder}/j"}
        for job in [pool.submit(_pay_rows, settings, n, count // 4) for n in range(4)]:
            job.result()
        starts = [request.at for request in sends(sandbox)]
        paid = len(sandbox.payments)
    overlaps = sum(b - a < send_time for a, b in itertools.pairwise(starts))
    share = (len(starts) - 1) * send_time / (starts[-1] - starts[0])
    line = f"{paid} paid, {overlaps} sends overlapped, {share:.0%} of one send at a time"
    return paid == count and not overlaps and share >= 0.9, [line]


def _measure(part, count):
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
    before = resource.getrusage(resource.RUSAGE_SELF)
    met, lines = part(count)
    after = resource.getrusage(resource.RUSAGE_SELF)
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return met, lines, cpu, after.ru_maxrss / 1024


def run(part, size):
    print(f"{part.__name__}: {part.__doc__} Load average {os.getloadavg()[0]:.1f}.", flush=True)
    results, costs = [], []
    for count in (size, 10 * size):
        with ProcessPoolExecutor(1, _SPAWN) as pool:
            met, lines, cpu, memory = pool.submit(_measure, part, count).result()
        print(f"  {count:,} calls: {cpu:.1f} s of CPU, {memory:.0f} MiB at most")
        print(*(f"    {line}" for line in lines), sep="\n", flush=True)
        results.append(met)
        costs.append((cpu, memory))
    growth = [large / small for small, large in zip(*costs, strict=True)]
    print(f"  Ten times the job took {growth[0]:.1f} times the CPU and {growth[1]:.1f} the memory.")
    return all(results) and max(growth) <= MAX_GROWTH


SIZES = {burst: 300, fleet: 200, defaults: 200, deadline: 2000, closing: 300, processes: 8}

if __name__ == "__main__":
    # Otherwise glibc reserves 64 MiB of address space for each thread, which the cap would count.
    os.environ["MALLOC_ARENA_MAX"] = "1"
    parts = {part.__name__: part for part in SIZES}
    met = [run(parts[name], SIZES[parts[name]]) for name in sys.argv[1:] or parts]
    sys.exit(not all(met))
