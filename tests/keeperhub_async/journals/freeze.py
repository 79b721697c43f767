"""Makes a frozen journal, with the real client against the sandbox.

    python -m tests.keeperhub_async.journals.freeze tests/keeperhub_async/journals/format_2

Run it once for each new format. Until that format is released, its folder may be removed and made
again, as when a field is added; after that, never.
"""

import contextlib
import json
import re
import sqlite3
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import httpx

from keeperhub_async import KeeperHub, PostgresJournal, SQLiteJournal
from keeperhub_async.testing import Fault, Sandbox
from keeperhub_core import Chain, Limits, Transfer
from tests.keeperhub_async.journals.postgres import Postgres, find_programs
from tests.keeperhub_async.journals.support import RECIPIENT, invoice, page, settings

SERVICE = "https://app.keeperhub.com"
"""Stands in the frozen rows for the sandbox's URL, whose port differs from run to run."""

_NODE = "https://node.example"
_TRANSFER_TOPIC = "0xddf252ad1be2c89b69c2b068fc378daa952ba7f163c4a11628f55a4df523b3ef"
_HEADER = "-- Made by freeze.py. Never edit it: users hold journals like it.\n"


def _node(sandbox, *, status, arrived=0):
    """The settings of a client whose node says the same of every transaction."""

    def answer(request):
        asked = json.loads(request.content)
        parties = [f"0x{int(each, 16):064x}" for each in (sandbox.wallet, RECIPIENT)]
        token = invoice().token
        log = {"address": token, "topics": [_TRANSFER_TOPIC, *parties], "data": hex(arrived)}
        receipt = {
            "transactionHash": next(iter(asked["params"]), None),
            "status": hex(status),
            "blockNumber": "0x10",
            "gasUsed": "0xb0b0",
            "from": sandbox.wallet,
            "to": token,
            "logs": [log] if status else [],
        }
        results = {"eth_chainId": hex(invoice().chain.id), "eth_blockNumber": "0x20"}
        return httpx.Response(200, json={"result": results.get(asked["method"], receipt)})

    client = httpx.Client(mounts={_NODE: httpx.MockTransport(answer)})
    return {"rpc_urls": {"base-sepolia": _NODE}, "http_client": client}


def _interrupt_at(*kinds):
    def hook(step):
        if step.kind in kinds:
            raise KeyboardInterrupt

    return hook


def _live(sandbox, path):
    def client(**more):
        more.setdefault("on_step", _interrupt_at("no_answer", "unsettled"))
        return KeeperHub(**settings(sandbox, path, **more))

    def pay(task, *faults, **more):
        for fault in faults:
            sandbox.inject(fault)
        with client(**more) as hub, contextlib.suppress(KeyboardInterrupt):
            hub.transfer(invoice(task) if isinstance(task, str) else task)

    def resolve(task_id, **decision):
        with client() as hub:
            hub.resolve(task_id, note="Checked in the explorer; it's certain.", **decision)

    pay("paid")
    pay("paid", api_key=sandbox.add_key())
    pay(invoice("paid", amount="2"), namespace="team")
    pay("paid-\u00e9 'quoted' \\ \U0001f4b8")
    pay("paid-at-second-attempt", Fault.REVERT)
    pay("paid-at-second-attempt")
    pay("paid-less-a-fee", **_node(sandbox, status=1, arrived=990_000))
    own = Chain(id=11155111, name="our-own", coin="OWN", explorer_url="https://explorer.example")
    native = partial(Transfer, recipient=RECIPIENT, token="native")
    pay(native(task_id="paid-one-wei", chain=own, amount="0.000000000000000001"))
    pay("paid-by-decision", Fault.NO_RECEIPTS)
    resolve("paid-by-decision", declare="paid")

    pay(invoice("failed-simulation", amount="5000"))
    pay("failed-refused", Fault.DAILY_CAP)
    pay("failed-reverted", Fault.REVERT)
    pay("failed-duplicate", limits=Limits(duplicate_window=3600))
    pay("failed-key-held", Fault.UNCONFIRMED_THEN_REVERT)
    pay(invoice("failed-by-decision", amount="3"), Fault.REQUEST_LOST)
    pay(invoice("failed-disowned", amount="4"), Fault.FAILED_NO_HASH_BUT_LANDED)
    pay("unresolved-suspected", Fault.CRASH_BEFORE_KEY_STORED)
    pay("unresolved-suspected")
    sandbox.advance(3700)
    pay("unresolved-suspected")
    pay("failed-key-held")
    pay("failed-key-held")
    resolve("failed-by-decision", declare="unpaid")
    resolve("failed-disowned", declare="unpaid")

    pay("unresolved-disputed", **_node(sandbox, status=0))
    pay("unresolved-blocked", Fault.CONFLICT)
    pay("unresolved-shared-key", Fault.IN_PROGRESS)
    pay("unresolved-unconfirmed", Fault.UNCONFIRMED)
    pay("unresolved-interrupted", on_step=_interrupt_at("sending"))
    pay("unresolved-reply-lost", Fault.REPLY_LOST)

    with contextlib.closing(SQLiteJournal(path)) as journal:
        journal.pin(sandbox.url, "payout:january:84532", "reference", timeout=30)
        journal.pin(f"{sandbox.url} team", "payout:january:84532", "recipient", timeout=30)


def _sqlite_and_rows():
    """The statements that make the file's tables, and those that fill either database's."""
    with tempfile.TemporaryDirectory() as folder, Sandbox(rate_limit=None) as sandbox:
        path = Path(folder, "journal.db")
        _live(sandbox, path)
        with contextlib.closing(sqlite3.connect(path)) as file:
            pragmas = [
                f"PRAGMA {name} = {file.execute(f'PRAGMA {name}').fetchone()[0]};"
                for name in ("journal_mode", "application_id", "user_version")
            ]
            dump = [line.replace(sandbox.url, SERVICE) for line in file.iterdump()]
    tables = [line for line in dump if line.startswith("CREATE")]
    return pragmas + tables, [line for line in dump if line.startswith("INSERT")]


def _postgres():
    with Postgres() as server, contextlib.closing(PostgresJournal(server.url)) as journal:
        page(journal)
        command = [find_programs() / "pg_dump", "--inserts", "--no-owner", server.url]
        dump = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    statements = re.findall(r"^(?:CREATE|ALTER|INSERT) [^;]*;", dump, re.M)
    return [statement.replace("public.", "") for statement in statements]


def main(folder):
    parts = dict(zip(("sqlite", "rows"), _sqlite_and_rows(), strict=True), postgres=_postgres())
    folder.mkdir()
    for name, statements in parts.items():
        (folder / f"{name}.sql").write_text(_HEADER + "\n".join(statements) + "\n", "utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
