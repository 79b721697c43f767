"""Makes a frozen journal in SQLite and in PostgreSQL, with the real client against the sandbox.

    python -m tests.keeperhub_async.journals.freeze tests/keeperhub_async/journals/release_0_3_0

Run it once for each release that changes what is stored, and never change the result.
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

import attrs
import httpx

from keeperhub_async import JournalClient, KeeperHub, MemoryJournal
from keeperhub_async.payouts import Payout
from keeperhub_async.people import People
from keeperhub_async.testing import Fault, Sandbox
from keeperhub_core import AllowedCall, Budget, Chain, Limits, Transfer
from keeperhub_core.machine import Lease
from tests.keeperhub_async.journals.postgres import Postgres, find_programs
from tests.keeperhub_async.journals.support import RECIPIENT, invoice, settings, use
from tests.vault import CHAIN, DEPOSIT, TIP, VAULT, add_vault, call

SERVICE = "https://app.keeperhub.com"
"""Stands in the frozen rows for the sandbox's URL, whose port differs from run to run."""

OTHER_SERVICE = "https://keeperhub.example"

_NODE = "https://node.example"
_TRANSFER_TOPIC = "0xddf252ad1be2c89b69c2b068fc378daa952ba7f163c4a11628f55a4df523b3ef"
_HEADER = "-- Made by freeze.py. Never edit it: users hold journals like it.\n"
_PSQL_ONLY = re.compile(r"--|SET |SELECT pg_catalog|\\|$")
_TOKEN = "0x" + "a1" * 20
_ORDER = "order((address to, uint256 amount)[] legs, bool urgent, bytes data, string note)"

PAID_CALLS = [
    call(task_id="paid-call"),
    call(TIP, [], "paid-call-with-value", value="0.001"),
    call(_ORDER, [[[RECIPIENT, 2**200]], True, b"\xab", "\u00e9 'quoted'"], "paid-call-nested"),
    call("approve(address,uint256)", [VAULT, 15 * 10**17], "paid-call-of-token", contract=_TOKEN),
]
CALL_WITH_EVENTS = call(
    "transfer(address,uint256)", [RECIPIENT, 7_000_000], "paid-call-with-events", contract="USDC"
)
LOST_CALL = call(args=[102], task_id="unresolved-call")
STORED_LIMITS = Limits(daily_budget={"USDC": 900, _TOKEN: 9, "native": 1}, approvals_needed=2)
PAYOUT = f"reference,name,recipient,amount\ninv-1,Ada,{RECIPIENT},31\n".encode()


def _node(sandbox, *, status, arrived=0, calldata=b""):
    """The settings of a client whose node says the same of every transaction."""

    def answer(request):
        asked = json.loads(request.content)
        parties = [f"0x{int(each, 16):064x}" for each in (sandbox.wallet, RECIPIENT)]
        token = invoice().token
        log = {"address": token, "topics": [_TRANSFER_TOPIC, *parties], "data": f"0x{arrived:064x}"}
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
        if calldata:
            sent = {"from": sandbox.wallet, "to": token, "input": f"0x{calldata.hex()}"}
            results |= {"eth_getCode": "0x60", "eth_getTransactionByHash": sent | {"value": "0x0"}}
        return httpx.Response(200, json={"result": results.get(asked["method"], receipt)})

    client = httpx.Client(mounts={_NODE: httpx.MockTransport(answer)})
    return {"rpc_urls": {"base-sepolia": _NODE}, "http_client": client}


def _interrupt_at(*kinds):
    def hook(step):
        if step.kind in kinds:
            raise KeyboardInterrupt

    return hook


def _client(sandbox, path, **more):
    more.setdefault("on_step", _interrupt_at("no_answer", "unsettled"))
    return KeeperHub(**settings(sandbox, path, **more))


def _pay(sandbox, path, task, *faults, allow_repeat=True, **more):
    work = invoice(task) if isinstance(task, str) else task
    for fault in faults:
        sandbox.inject(fault)
    with _client(sandbox, path, **more) as hub, contextlib.suppress(KeyboardInterrupt):
        (hub.transfer if isinstance(work, Transfer) else hub.call)(work, allow_repeat=allow_repeat)


def _resolve(sandbox, path, task_id, **decision):
    with _client(sandbox, path) as hub:
        hub.resolve(task_id, note="Checked in the explorer; it's certain.", **decision)


def _add_calls_and_approvals(sandbox, path):
    pay = partial(_pay, sandbox, path)
    add_vault(sandbox)
    sandbox.add_token(CHAIN, _TOKEN)
    pay(invoice("failed-dismissed", amount="5"), Fault.REQUEST_LOST)
    pay("unresolved-candidate", Fault.FAILED_NO_HASH_BUT_LANDED, namespace="outsider")
    pay(invoice("held-with-earlier-details", amount="6"), Fault.FAILED_NO_HASH_BUT_LANDED)
    sandbox.advance(7300)
    _resolve(sandbox, path, "held-with-earlier-details", declare="unpaid")
    _resolve(sandbox, path, "failed-dismissed", declare="unpaid", by="finance")

    for work in PAID_CALLS:
        pay(work)
    calldata = CALL_WITH_EVENTS.calldata
    pay(CALL_WITH_EVENTS, **_node(sandbox, status=1, arrived=7_000_000, calldata=calldata))
    pay(call(args=[1], task_id="failed-call"))

    asking = Limits(
        ask_new_recipients=True,
        ask_above={"USDC": "0.5"},
        budgets=[Budget(token="USDC", amount=500, window="7d", per_recipient=True)],
        calls=[AllowedCall(contract=VAULT, function=DEPOSIT, ask=True)],
    )
    pay(call(args=[101], task_id="held-call"), limits=asking)
    for task_id in ("held", "held-approved", "failed-rejected", "paid-approved"):
        pay(task_id, limits=asking)
    with _client(sandbox, path) as hub:
        for task_id in ("held-approved", "paid-approved"):
            fingerprint = hub.show(task_id).approval.fingerprint
            hub.approve(task_id, fingerprint=fingerprint, by="finance", note="PO 118")
        hub.reject("failed-rejected", by="finance", note="Not our supplier")
    pay("paid-approved", limits=asking)
    pay(invoice("held-with-earlier-details", amount="7"), limits=asking)


def _add_transfers(sandbox, path):
    pay, resolve = partial(_pay, sandbox, path), partial(_resolve, sandbox, path)
    pay("paid")
    pay("paid", api_key=sandbox.add_key())
    pay(invoice("paid-by-team", amount="2"), namespace="team")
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
    pay("held-duplicate", limits=Limits(duplicate_window=3600), allow_repeat=False)
    pay("failed-key-held", Fault.UNCONFIRMED_THEN_REVERT)
    pay(invoice("failed-by-decision", amount="3"), Fault.REQUEST_LOST)
    pay(invoice("failed-disowned", amount="4"), Fault.FAILED_NO_HASH_BUT_LANDED)
    pay("unresolved-suspected", Fault.CRASH_BEFORE_KEY_STORED)
    pay("unresolved-suspected")
    sandbox.advance(7300)
    pay("unresolved-suspected")
    pay("failed-key-held")
    pay("failed-key-held")
    resolve("failed-by-decision", declare="unpaid")
    resolve("failed-disowned", declare="unpaid")

    pay("unresolved-disputed", **_node(sandbox, status=0))
    pay("paid-after-conflict", Fault.CONFLICT)
    pay("unresolved-shared-key", Fault.IN_PROGRESS)
    pay("unresolved-unconfirmed", Fault.UNCONFIRMED)
    pay("unresolved-interrupted", on_step=_interrupt_at("sending"))
    pay("unresolved-reply-lost", Fault.REPLY_LOST)


def _add_controls(sandbox, path):
    """Add pins, pauses, one pause that was lifted, and a lease that is still held."""
    for namespace, value in {None: "reference", "team": "recipient"}.items():
        with JournalClient(path, sandbox.url, namespace) as journal:
            journal.pin("payout:january:84532", value)
    for service, namespace in [(sandbox.url, "paused"), (OTHER_SERVICE, None), (sandbox.url, None)]:
        with KeeperHub(**settings(sandbox, path, base_url=service, namespace=namespace)) as hub:
            hub.pause(note="Incident 12", by="operations")
    with JournalClient(path, sandbox.url) as journal:
        journal.unpause()
        lease = Lease(name="wallet", holder="worker", seconds=1e10)
        use(journal.journal, scope=sandbox.url, lease=lease)


def _add_queue(sandbox, path):
    with _client(sandbox, path, namespace="queue") as hub:
        hub.submit(attrs.evolve(invoice("paid-by-worker", "21"), payee="Ada", memo="Toner"))
        hub.submit(invoice("failed-given-up", "101"))
        hub.submit(invoice("failed-cancelled", "22"))
        hub.cancel("failed-cancelled", by="finance")
        hub.work(until_idle=True)
        Payout.prepare(hub, PAYOUT, batch="queued-may", chain=CHAIN, token="USDC").submit()
        hub.submit(invoice("queued", "23"))
        hub.submit(
            invoice("queued-over-its-limit", "24"), limits=Limits(max_per_transfer={"USDC": 1})
        )
        hub.set_limits(STORED_LIMITS, by="finance", note="Two people")
        hub.submit(invoice("held-submitted", "25"), hold=True, by="uploader")
        fingerprint = hub.approval("held-submitted").fingerprint
        hub.approve("held-submitted", fingerprint=fingerprint, by="finance")
        People(hub.journal).invite("finance", url="https://pay.example")
    for namespace in (None, "audited", "paused"):  # The wallet may go on paying there.
        with JournalClient(path, sandbox.url, namespace) as journal:
            journal.set_limits(None, by="finance")


def _add_outside_runs(sandbox, path):
    """Add three runs of another journal: one holds a task, one is accepted, and one is neither."""
    with _client(sandbox, MemoryJournal()) as other:
        other.set_other_programs(True)
        runs = [other.transfer(invoice(f"other-{n}", n)).execution_id for n in ("41", "42", "43")]
    with _client(sandbox, path, namespace="audited") as hub:
        hub.audit()
        hub.accept_runs(runs[1:2], by="finance", note="Another program")
    _pay(sandbox, path, invoice("unresolved-outside", "41"), namespace="audited")


def _fill(path):
    """Write the journal, and return the URL that it was written for."""
    with Sandbox(rate_limit=None) as sandbox:
        _add_transfers(sandbox, path)
        _add_controls(sandbox, path)
        _add_calls_and_approvals(sandbox, path)
        _add_queue(sandbox, path)
        _add_outside_runs(sandbox, path)
        _pay(sandbox, path, LOST_CALL, Fault.REPLY_LOST)
        return sandbox.url


def _dump_sqlite():
    with tempfile.TemporaryDirectory() as folder:
        url = _fill(path := Path(folder, "journal.db"))
        with contextlib.closing(sqlite3.connect(path)) as file:
            pragmas = [
                f"PRAGMA {name} = {file.execute(f'PRAGMA {name}').fetchone()[0]};"
                for name in ("journal_mode", "application_id", "user_version")
            ]
            return "\n".join([*pragmas, *file.iterdump()]).replace(url, SERVICE)


def _dump_postgres():
    with Postgres() as server:
        url = _fill(server.url)
        command = [find_programs() / "pg_dump", "--inserts", "--no-owner", server.url]
        dump = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    lines = (line for line in dump.split("\n") if not _PSQL_ONLY.match(line))
    return "\n".join(lines).replace("public.", "").replace(url, SERVICE)


def main(folder):
    dumps = {"sqlite": _dump_sqlite(), "postgres": _dump_postgres()}
    folder.mkdir()
    for name, dump in dumps.items():
        (folder / f"{name}.sql").write_text(f"{_HEADER}{dump}\n", "utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
