"""How long the console's pages take on a large journal: python -m benchmarks.console

The journal holds copies of one paid task, spread over the last year, and a payout that is held.
Each figure is the median of five loads in this process, with no network between.
"""

import argparse
import contextlib
import sqlite3
import statistics
import tempfile
import time

from keeperhub_async import KeeperHub
from keeperhub_async.testing import Sandbox
from keeperhub_console import create_app
from keeperhub_core import Limits
from tests.keeperhub_async.journals.postgres import Postgres
from tests.keeperhub_console.browsing import URL, Browser
from tests.support import invoice

YEAR = 365 * 86_400
HELD_ROWS = 100
PAGES = (
    "/",
    "/payments",
    "/payments?state=paid",
    "/payments?q=print+shop",
    "/payments?q=nowhere",
    "/payments?chain=base-mainnet",
    "/payments?batch=old",
    "/payments?after={half_a_year_ago}+x",
    "/payments/task?id=invoice-42",
    "/payouts/progress?batch=held",
    "/budgets",
)


def fill(hub, run, count):
    hub.transfer(invoice(payee="Print shop", memo="Posters for the spring fair"))
    run(f"""INSERT INTO keeperhub_tasks (scope, task_id, state, at, chain_id, recipient, token,
            asset, amount, document, search_text)
        WITH RECURSIVE numbers (n) AS (
            SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {count})
        SELECT scope, 'old:ref:' || n, state, at - n * {YEAR / count}, chain_id, recipient, token,
            asset, amount, document, search_text || n
        FROM keeperhub_tasks, numbers""")
    hub.journal.rebuild_totals()
    hub.journal.set_limits(Limits(daily_budget={"USDC": 10**6}), by="Owner")
    for number in range(HELD_ROWS):
        hub.submit(invoice(f"held:ref:{number}", amount=number + 2), hold=True, by="Bookkeeping")


def measure(name, journal, run, count):
    with (
        Sandbox(poll_interval=0.01) as sandbox,
        KeeperHub(
            api_key=sandbox.api_key, base_url=sandbox.url, journal=journal, rpc_urls={}
        ) as hub,
    ):
        fill(hub, run, count)
        if name == "PostgreSQL":
            run("ANALYZE")
        browser = Browser(create_app(hub, url=URL)).sign_in(hub.journal, "Finance")
        for path in PAGES:
            pages = [
                browser.open(path.format(half_a_year_ago=time.time() - YEAR / 2)) for _ in range(5)
            ]
            assert {page.status for page in pages} == {200}
            seconds = statistics.median(page.response.elapsed.total_seconds() for page in pages)
            print(f"{name:11} {path:40} {seconds * 1000:6.0f} ms", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=200_000)
    count = parser.parse_args().tasks
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/journal.db"

        def run(sql):
            with contextlib.closing(sqlite3.connect(path)) as connection, connection:
                connection.execute(sql)

        measure("SQLite", path, run, count)
    with Postgres() as database:
        url = database.new_url()
        measure("PostgreSQL", url, lambda sql: database.run(sql, url), count)


if __name__ == "__main__":
    main()
