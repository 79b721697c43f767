"""Every journal finds look-alikes, among racing callers and among what a release stored."""

import contextlib
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import attrs
import pytest

from keeperhub_async import KeeperHub
from keeperhub_async.payouts import Payout
from keeperhub_core import Policy
from tests.keeperhub_async.journals.frozen import FrozenJournal
from tests.keeperhub_async.journals.support import settings
from tests.support import PAYEE, invoice

ROW = "bills-2027-01:84532:ref:inv-101"


def test_of_several_spellings_that_race_only_one_is_paid(connect, sandbox):
    def pay(task_id):
        # With room for every send at once, only the check's own lock puts them in order.
        options = settings(sandbox, connect()) | {"policy": Policy(sends_per_chain=8)}
        with KeeperHub(**options) as hub:
            return getattr(hub.transfer(invoice(task_id)), "reason", "paid")

    with ThreadPoolExecutor(6) as pool:
        reasons = list(pool.map(pay, (f"inv-{'0' * zeros}42" for zeros in range(6))))
    assert (sorted(reasons), len(sandbox.payments)) == (["duplicate"] * 5 + ["paid"], 1)


def test_rejected_details_are_found_while_their_correction_is_queued(connect, sandbox):
    with KeeperHub(**settings(sandbox, connect())) as hub:
        hub.submit(invoice("inv-42", amount=50), hold=True, by="Ada")
        hub.reject("inv-42", by="Bob", note="wrong amount")
        hub.submit(invoice("inv-42", amount=5))
        hub.approve("inv-42", fingerprint=hub.approval("inv-42").fingerprint, by="Bob")
        rows = f"reference,recipient,amount\n1,{PAYEE},50".encode()
        payout = Payout.prepare(hub, rows, batch="bills", chain="base-sepolia", token="USDC")
        assert payout.plan.rows[0].repeats_task_id == "inv-42"
        (row,) = payout.run()
        assert "was rejected before it was corrected" in row.outcome.message
    assert not sandbox.payments


@pytest.mark.parametrize("task_id", ["INV-101", "bills-2027-02:84532:ref:inv-101"])
@pytest.mark.parametrize("old", ["sqlite"], indirect=True)
def test_a_row_that_a_release_paid_holds_its_look_alikes(old, sandbox, task_id):
    with KeeperHub(**settings(sandbox, old)) as hub:
        paid = hub.show(ROW).transfer
        again = attrs.evolve(paid, task_id=task_id)
        assert hub.simulate(again).reason == "duplicate"
        assert f"{ROW!r} is the same payment, and is paid" in hub.simulate(again).message


@pytest.fixture
def old(request, sandbox):
    """The journal of release 0.2.0, with one of its paid tasks under the id of a payout's row."""
    path = FrozenJournal("release_0_2_0").restore_setting(request, sandbox)
    sql = """UPDATE keeperhub_tasks SET task_id = ?1, document = replace(document, ?2, ?1)
        WHERE task_id = ?2"""
    with contextlib.closing(sqlite3.connect(path)) as file, file:
        file.execute(sql, (ROW, "paid-one-wei"))
    return path
