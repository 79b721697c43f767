"""The worker's rate, and its cost with a long queue: python -m benchmarks.worker

The rate is taken on a virtual clock, against KeeperHub's ceiling of 20 transfers a minute. The cost
is this process's CPU time for each payment, with a SQLite journal and a sandbox on loopback.
"""

import contextlib
import sqlite3
import sys
import tempfile
import threading
import time
from pathlib import Path

from keeperhub_async import KeeperHub
from keeperhub_async.testing import Sandbox
from tests.harness.driver import Driver
from tests.harness.worker import VirtualWorker, submit
from tests.support import invoice

CEILING = 20


def refund(number):
    return invoice(f"refund-{number:06}", recipient=f"0xc4{number + 1:038x}", amount="0.01")


def rate(count=3000):
    driver = Driver(rate_limit=60, send_time=1, latency=0.1, leases=True, keep_commands=False)
    for number in range(count):
        submit(driver, refund(number))
    worker, began = VirtualWorker(driver), driver.service.now
    while len(worker.outcomes) < count:
        driver.wait(1)
    payees = [payment.recipient for payment in driver.service.payments]
    assert payees == [refund(number).recipient for number in range(count)]
    share = count / (driver.service.now - began) * 60 / CEILING
    print(f"{count:,} submitted at once were paid in order, at {share:.1%} of the ceiling.")
    return share


def add_waiting(path, count):
    """Copy the last queued row. That is much faster than submitting, and none is ever reached."""
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        cursor = database.execute("SELECT * FROM keeperhub_tasks ORDER BY due_at DESC LIMIT 1")
        last = dict(zip((each[0] for each in cursor.description), cursor.fetchone(), strict=True))
        rows = (
            [*(last | {"task_id": f"waiting-{n}", "due_at": last["due_at"] + n / 1e7}).values()]
            for n in range(1, count + 1)
        )
        marks = ", ".join("?" * len(last))
        database.executemany(f"INSERT INTO keeperhub_tasks VALUES ({marks})", rows)


def cost(waiting, count=200):
    finished, enough = [], threading.Event()

    def on_step(step):
        if step.outcome is not None:
            finished.append(time.process_time())
            if len(finished) == count:
                enough.set()

    with tempfile.TemporaryDirectory() as folder, Sandbox(rate_limit=None) as sandbox:
        path = Path(folder, "journal.db")
        hub = KeeperHub(
            api_key=sandbox.api_key, base_url=sandbox.url, journal=path, on_step=on_step
        )
        for number in range(count + 50):
            hub.submit(refund(number))
        add_waiting(path, waiting)
        thread = threading.Thread(target=hub.work)
        thread.start()
        enough.wait()
        hub.close()
        thread.join()
        hub.close()
        assert len(sandbox.payments) >= count
    each = (finished[count - 1] - finished[0]) / (count - 1)
    print(f"With {waiting:,} more waiting, a payment costs {each * 1000:.1f} ms of CPU.")
    return each


if __name__ == "__main__":
    share, few, many = rate(), cost(0), cost(100_000)
    print(f"That is {many / few:.2f} times as much.")
    sys.exit(share < 0.95 or many > 1.5 * few)
