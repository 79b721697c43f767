"""The queue, the worker and the feed of events, on each kind of journal."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from keeperhub_async import AsyncKeeperHub, JournalClient, KeeperHub
from keeperhub_core import ApprovalRefused, CancelRefused, ConfigurationError, Limits
from tests.support import QUICK, invoice

pytestmark = pytest.mark.slow


def refund(number):
    return invoice(f"refund-{number}", amount=number)


@pytest.fixture
def settings(sandbox):
    return {"api_key": sandbox.api_key, "base_url": sandbox.url, "policy": QUICK}


def test_each_change_is_one_event_and_the_last_is_final(journal, sandbox, settings):
    shop = JournalClient(journal, sandbox.url)
    assert [shop.submit(refund(n)).state for n in (1, 2, 1)] == ["queued"] * 3
    assert shop.cancel("refund-2", by="ada").reason == "cancelled"
    KeeperHub(journal=journal, **settings).work(until_idle=True)
    with pytest.raises(CancelRefused):
        shop.cancel("refund-1")
    assert [(e.id, e.task_id, e.state, e.final, e.reason) for e in shop.events(after=1)] == [
        (2, "refund-2", "queued", False, "queued"),
        (3, "refund-2", "failed", True, "cancelled"),
        (4, "refund-1", "unresolved", False, None),
        (5, "refund-1", "paid", True, None),
    ]
    assert (len(sandbox.payments), shop.check()) == (1, [])


def test_a_reader_misses_no_event_of_writers_that_commit_at_once(connect):
    reader, seen = JournalClient(connect()), []
    list(reader.events())

    def write(client, first):
        for number in range(first, first + 10):
            client.submit(refund(number))

    with ThreadPoolExecutor(4) as pool:
        writers = [pool.submit(write, JournalClient(connect()), n) for n in (1, 11, 21, 31)]
        is_over = False
        while not is_over:
            is_over = all(writer.done() for writer in writers)
            seen += reader.events(after=seen[-1].id if seen else 0)
    assert [writer.result() for writer in writers] == [None] * 4
    assert [event.id for event in seen] == list(range(1, 41))


def test_two_workers_share_a_journal(connect, sandbox, settings):
    hubs = [KeeperHub(journal=connect(), **settings) for _ in range(2)]
    for number in range(1, 9):
        hubs[0].submit(refund(number))
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda hub: hub.work(until_idle=True), hubs))
    assert [payment.amount for payment in sandbox.payments] == list(range(1, 9))


def test_approving_to_pay_keeps_the_limits_under_which_the_task_was_held(sandbox, settings):
    limits = Limits(ask_above={"USDC": "1"}, daily_budget={"USDC": "5"})
    with KeeperHub(**settings) as hub:
        for number in (2, 4):
            assert hub.transfer(refund(number), limits=limits).reason == "awaiting_approval"
        for request in hub.approvals():
            hub.approve(request.task_id, fingerprint=request.fingerprint, by="ada", pay=True)

    def stop_when_refused(step):
        if step.outcome is not None and step.task_id == "refund-4":
            threading.Thread(target=worker.close).start()

    with KeeperHub(**settings, on_step=stop_when_refused) as worker:
        worker.work()
        assert [(task.state, task.reason) for task in worker.list()][1] == ("queued", "over_budget")
    assert [payment.amount for payment in sandbox.payments] == [2]


def test_a_cancelled_task_can_be_submitted_while_an_outside_run_holds_it(settings, tmp_path):
    with KeeperHub(journal=tmp_path / "other.db", **settings) as other:
        theirs = other.transfer(invoice("theirs", amount=1))
    with KeeperHub(**settings) as hub:
        hub.submit(refund(1))
        hub.cancel("refund-1")
        assert hub.transfer(refund(1)).reason == "outside_payment"
        hub.submit(refund(1))
        hub.journal.accept_runs([theirs.execution_id], note="It is other work.")
        hub.status(task_id="refund-1")
        assert hub.show("refund-1").state == "queued"
        hub.work(until_idle=True)
        assert hub.show("refund-1").state == "paid"


def test_a_task_that_is_held_on_request_needs_somebody_else(sandbox, settings):
    with KeeperHub(**settings) as hub:
        request = hub.submit(refund(1), hold=True, by="ada").approval
        with pytest.raises(ApprovalRefused):
            hub.approve("refund-1", fingerprint=request.fingerprint, by="Ada")
        assert hub.transfer(refund(1)).reason == "queued"
        assert not sandbox.payments
        hub.approve("refund-1", fingerprint=request.fingerprint, by="grace")
        assert hub.transfer(refund(1)).outcome == "succeeded"


def test_limits_that_cannot_be_stored_are_refused():
    with JournalClient() as journal:
        with pytest.raises(ConfigurationError, match="approve"):
            journal.submit(refund(1), limits=Limits(approve=lambda *_: True))
        assert journal.list() == []


def test_a_worker_that_ends_when_idle_waits_for_its_deliveries(settings):
    delivered = []

    def deliver():
        time.sleep(0.05)
        delivered.extend(hub.journal.events(after=len(delivered)))

    with KeeperHub(**settings) as hub:
        hub.submit(refund(1))
        hub.work(until_idle=True, deliveries=[deliver])
    assert delivered[-1].state == "paid"


@pytest.mark.anyio
async def test_cancelling_the_async_worker_lets_its_send_finish(sandbox, settings):
    def cancel_after_the_send(step):
        if step.kind == "answered":
            scope.cancel()

    async with AsyncKeeperHub(**settings, on_step=cancel_after_the_send) as hub:
        await hub.submit(refund(1))
        with anyio.CancelScope() as scope:
            await hub.work()
        assert (await hub.show("refund-1")).state == "paid"
        assert not (await hub.worker_status()).is_running


def test_a_batch_does_not_undo_a_cancellation_but_a_later_batch_asks_again(sandbox, settings):
    with KeeperHub(journal=":memory:", **settings) as hub:
        hub.submit(refund(2))
        outcomes = hub.transfer_many([refund(1), refund(2)], concurrency=1)
        assert next(outcomes).outcome == "succeeded"
        hub.cancel("refund-2")
        assert [each.reason for each in outcomes] == ["cancelled"]
        assert len(sandbox.payments) == 1
        assert [each.outcome for each in hub.transfer_many([refund(2)])] == ["succeeded"]
