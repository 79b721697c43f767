"""``demo --console``: a sandbox, a worker and a console, with play payments to decide on."""

import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from keeperhub_async import KeeperHub, MemoryJournal
from keeperhub_async.payouts import Payout
from keeperhub_async.people import People
from keeperhub_async.testing import Sandbox
from keeperhub_core import Budget, Limits, Transfer

from ._console import serve
from ._invocation import Invocation
from ._outcomes import Exit

_CHAIN = "base-sepolia"
_APPROVERS = ("First approver", "Second approver")
_LIMITS = Limits(
    daily_budget={"USDC": 600},
    budgets=[Budget(token="USDC", amount=5000, window="30d")],
    ask_above={"USDC": 50},
    approvals_needed=2,
)
_INVOICES = (
    ("INV-1041", "Print shop", "Posters for the spring fair", "c4", "42.50"),
    ("INV-1042", "Hosting", "Servers in December", "d5", "18.20"),
    ("INV-1043", "Design studio", "Logo and brand guide", "e6", "95"),  # It is over ask_above.
    ("invoice-1041", "Print shop", "Reminder: posters", "c4", "42.50"),  # It looks like the first.
)
_PAYOUT = f"""Name,Address,Amount,Note
Translation,0x{"a1" * 20},64,Spanish manual
Photography,0x{"b2" * 20},80,Product photos
Proofreading,0x{"f7" * 20},27.50,Annual report
"""


def demo_console(invocation: Invocation) -> Exit:
    page = invocation.terminal.out
    with (
        _play_company() as hub,
        tempfile.TemporaryDirectory(prefix="keeperhub-demo-") as folder,
    ):
        sample = Path(folder, "payout.csv")
        sample.write_text(f"Name,Address,Amount\nCatering,0x{'9a' * 20},36\n")

        def announce(url: str) -> None:
            links = [People(hub.journal).invite(name, url=url) for name in _APPROVERS]
            page.prose(
                "A sandbox, a worker and a console are running, with play money. A held payment "
                "needs both approvers, so open the second link in a private window."
            )
            for link in links:
                page.line()
                page.line(f"{link.name}:")
                page.line(link.url, "strong")
            page.line()
            page.prose(f"To try New payout, upload {sample} and pay USDC on {_CHAIN}.")
            page.prose("Ctrl-C stops it, and forgets everything.")
            people = [{"name": link.name, "url": link.url} for link in links]
            invocation.terminal.document({"url": url, "people": people})

        serve(hub, "127.0.0.1", 0, None, announce)
    return Exit.SUCCEEDED


@contextmanager
def _play_company() -> Iterator[KeeperHub]:
    """Run a worker on a journal with some payments, and yield a client whose key is read-only."""
    journal = MemoryJournal()
    with Sandbox(poll_interval=0.05) as sandbox:

        def client(key: str) -> KeeperHub:
            # Each setting is explicit, so that the user's key, journal and nodes are never used.
            return KeeperHub(api_key=key, base_url=sandbox.url, journal=journal, rpc_urls={})

        with client(sandbox.api_key) as payer, client(sandbox.add_key(read_only=True)) as reader:
            payer.journal.set_limits(_LIMITS, by="Demo")
            for task_id, payee, memo, byte, amount in _INVOICES:
                invoice = Transfer(
                    task_id=task_id,
                    chain=_CHAIN,
                    recipient="0x" + byte * 20,
                    amount=amount,
                    token="USDC",
                    payee=payee,
                    memo=memo,
                )
                payer.transfer(invoice)
            payout = Payout.prepare(
                reader, _PAYOUT.encode(), batch="freelancers-january", chain=_CHAIN, token="USDC"
            )
            payout.submit(hold=True, by="Bookkeeping")
            threading.Thread(target=payer.work, daemon=True).start()  # Closing the client ends it.
            yield reader
