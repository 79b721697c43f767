"""Bursts and fleets on the virtual clock, for the load tests and the load benchmark."""

import itertools
from collections import Counter

from keeperhub_core import Policy
from keeperhub_core._shared import CONCURRENCY
from tests.harness.driver import Driver
from tests.support import invoice

RATE_CEILING = 20
"""Transfers a minute: each takes three of KeeperHub's 60 requests."""


class FleetDriver(Driver):
    """A driver with KeeperHub's rate limit and a journal that has leases."""

    def __init__(self, **options):
        defaults = {"rate_limit": 60, "latency": 0.1, "keep_commands": False, "leases": True}
        super().__init__(**defaults | options)
        self.most_sends_at_once = 0

    def _leaving(self, request, fault):
        if request.kind == "send":
            self.most_sends_at_once = max(self.most_sends_at_once, len(self.sending) + 1)


def small_invoice(task_id):
    return invoice(task_id, amount="0.01")


def ceiling(send_time):
    """The most transfers a minute that the rate limit and one send at a time allow."""
    return min(RATE_CEILING, 60 / send_time) if send_time else RATE_CEILING


def share_of_ceiling(driver, calls, send_time):
    """Compare a run with one at the ceiling, over the whole minutes which that would take."""
    minutes = len(calls) // ceiling(send_time)
    end = driver.service.requests[0].at + 60 * minutes
    return sum(call.ended_at <= end for call in calls) / (minutes * ceiling(send_time))


def tally(outcomes):
    return Counter(str(getattr(each, "reason", each.outcome)) for each in outcomes)


def start_burst(driver, process, count, prefix="t", **options):
    core = process.core
    return [
        driver.start(process, core.transfer(small_invoice(f"{prefix}-{n}"), **options))
        for n in range(count)
    ]


def start_batch(driver, process, count, prefix):
    """Run ``count`` transfers as ``transfer_many`` would, and return the list that gets them."""
    numbers, calls = iter(range(count)), []

    def start_next(_=None):
        for n in itertools.islice(numbers, 1):
            machine = process.core.transfer(small_invoice(f"{prefix}-{n}"), queued=True)
            calls.append(driver.start(process, machine, on_end=start_next))

    for _ in range(CONCURRENCY):
        start_next()
    return calls


def run_fleet(processes, count, *, send_time, start=start_batch, sends_per_chain=1):
    """Give each process ``count`` transfers of its own, and return the driver and the calls."""
    driver = FleetDriver(send_time=send_time)
    policy = Policy(sends_per_chain=sends_per_chain)
    groups = [
        start(driver, driver.process(policy=policy), count, f"p{n}") for n in range(processes)
    ]
    driver.finish_all()
    return driver, [call for group in groups for call in group]
