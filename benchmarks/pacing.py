"""How near a batch comes to the rate limit's ceiling: python -m benchmarks.pacing [--real]

The ceiling is 20 transfers a minute, or one per send time if that is lower. The rate is taken over
the whole run, from its first request to its last outcome. The limit lets the first 20 transfers
through at once, which flatters a short run, so the steady rate leaves those out too.
"""

import sys
import time

from keeperhub_async import KeeperHub, MemoryJournal
from keeperhub_async.testing import Sandbox
from keeperhub_core import Succeeded
from keeperhub_core._runtime.batches import CONCURRENCY
from tests.harness.driver import Driver
from tests.support import invoice

BURST = 20


def transfers(count):
    return (invoice(f"row-{n}", amount="0.01") for n in range(count))


def report(label, service, outcomes, ends, send_time):
    assert all(isinstance(outcome, Succeeded) for outcome in outcomes)
    assert len(service.payments) == len(outcomes)
    ceiling = min(20, 60 / send_time)
    whole = len(ends) / (ends[-1] - service.requests[0].at) * 60 / ceiling
    steady = (len(ends) - BURST) / (ends[-1] - ends[BURST - 1]) * 60 / ceiling
    refused = sum(request.status == 429 for request in service.requests)
    print(f"{label:8}{send_time:9} s{ceiling:9.1f}{whole:9.1%}{steady:9.1%}{refused:6}")
    return min(whole, steady) >= 0.95 and not refused


def virtual(send_time, count=1000):
    world = Driver(rate_limit=60, send_time=send_time, latency=0.1)
    core = world.core()
    machines = (core.transfer(transfer, queued=True) for transfer in transfers(count))
    outcomes = world.run_many(core, machines, CONCURRENCY)
    ends = [step.at.timestamp() for step in world.steps("finished")]
    return report("virtual", world.service, outcomes, ends, send_time)


def real(send_time, count=100):
    outcomes, ends = [], []
    with (
        Sandbox(send_time=send_time) as sandbox,
        KeeperHub(api_key=sandbox.api_key, base_url=sandbox.url, journal=MemoryJournal()) as hub,
    ):
        for outcome in hub.transfer_many(transfers(count)):
            outcomes.append(outcome)
            ends.append(time.time())
        return report("real", sandbox, outcomes, ends, send_time)


if __name__ == "__main__":
    print("clock     send time  ceiling    whole   steady  429s")
    met = [virtual(send_time) for send_time in (0.1, 1, 2, 3, 4, 8)]
    if "--real" in sys.argv:
        met.append(real(1))
    sys.exit(not all(met))
