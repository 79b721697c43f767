"""How planning a payout grows with its rows: python -m benchmarks.payouts

It times ``Payout.prepare`` against the sandbox and a SQLite journal, in CPU seconds. Each file is
planned twice: with an empty journal, and with half of its rows paid and the other half repeating
payments of another batch.
"""

import tempfile
import time

import attrs

from keeperhub_async import KeeperHub
from keeperhub_async._journals.sql import tables
from keeperhub_async.payouts import Payout
from keeperhub_async.testing import Sandbox
from keeperhub_core._shared import read_row
from keeperhub_core.machine import UseJournal

SIZES = (6_250, 50_000)


def file_of(count):
    rows = (f"Inv-{n},Member {n},0xfee7{n:036x},1.5,Pending" for n in range(count))
    return "\n".join(["Reference,Name,Wallet,Grant amount,Status", *rows]).encode()


def timed_plan(hub, data):
    start = time.process_time()
    payout = Payout.prepare(hub, data, batch="b", chain="base-sepolia", token="USDC")
    return payout.plan, time.process_time() - start


def store_as_paid(hub, transfers):
    """Pay the first transfer, and store the others as copies of it, which is far quicker."""
    first, *others = transfers
    hub.transfer(first)
    document = hub.journal.use(UseJournal(task_id=first.task_id, timeout=30)).document

    def write(execute):
        for transfer in others:
            text = document.replace(first.task_id, transfer.task_id)
            row = read_row(text.replace(first.recipient, transfer.recipient))
            columns = tables.columns_of(row.summary)
            tables.write_task(execute, hub.journal.scope, columns, row.document)

    hub.journal.journal.exclusively(write, timeout=3600)
    hub.journal.rebuild_totals()


def main():
    print("  rows  empty journal  full journal")
    for count in SIZES:
        with (
            tempfile.TemporaryDirectory() as folder,
            Sandbox(rate_limit=None) as sandbox,
            KeeperHub(
                api_key=sandbox.api_key, base_url=sandbox.url, journal=f"{folder}/journal.db"
            ) as hub,
        ):
            data = file_of(count)
            plan, empty = timed_plan(hub, data)
            transfers = [row.transfer for row in plan.file.rows]
            repeated = [attrs.evolve(t, task_id=f"other-{t.task_id}") for t in transfers[1::2]]
            store_as_paid(hub, transfers[::2] + repeated)
            plan, full = timed_plan(hub, data)
            assert len(plan.rows_in("paid")) == count // 2
            assert "repeats_batch" in [warning.kind for warning in plan.warnings]
            print(f"{count:6}  {empty:11.1f} s  {full:10.1f} s")


if __name__ == "__main__":
    main()
