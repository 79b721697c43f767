"""A journal with a queue, stored limits and outside runs opens, whole, in every later release.

If a test here fails, the code must change, or migrate: users hold journals like ``release_0_3_0``.
"""

import contextlib
import json

import pytest

from keeperhub_async import JournalClient, KeeperHub, MemoryJournal
from keeperhub_async.people import People
from keeperhub_core import Succeeded
from tests.keeperhub_async.journals.freeze import LOST_CALL, PAID_CALLS, SERVICE, STORED_LIMITS
from tests.keeperhub_async.journals.frozen import DIALECTS, FrozenJournal
from tests.keeperhub_async.journals.support import invoice, pay_sync, sends, settings
from tests.vault import add_vault

FROZEN = FrozenJournal("release_0_3_0")


@pytest.fixture
def sandbox(monkeypatch):
    with FROZEN.sandbox(monkeypatch) as sandbox:
        add_vault(sandbox)
        yield sandbox


@pytest.fixture(params=DIALECTS)
def journal(request, sandbox):
    with contextlib.closing(FROZEN.restore(request, sandbox)) as journal:
        yield journal


@pytest.fixture
def hub(sandbox, journal):
    with KeeperHub(**settings(sandbox, journal)) as hub:
        yield hub


@pytest.fixture
def queue(sandbox, journal):
    with KeeperHub(**settings(sandbox, journal, namespace="queue")) as hub:
        yield hub


def test_every_task_and_event_is_found(journal, sandbox):
    def stored(table, columns):
        return sorted(FROZEN.query(f"SELECT scope, {columns} FROM keeperhub_{table}"))

    tasks, events = [], []
    for scope in {scope for scope, _ in stored("tasks", "task_id")}:
        client = JournalClient(journal, sandbox.url, scope.removeprefix(SERVICE).strip())
        tasks += [(scope, task.task_id, task.state) for task in client.tasks()]
        events += [(scope, each.id, each.task_id, each.state) for each in client.events()]
        assert client.check() == []
    assert sorted(tasks) == stored("tasks", "task_id, state")
    assert sorted(events) == stored("events", "id, task_id, state")
    assert {state for _, _, state in tasks} == {"queued", "held", "unresolved", "paid", "failed"}
    assert [task_id for _, task_id, state in tasks if not task_id.startswith(state)] == []


def test_paid_tasks_answer_with_no_request(hub, queue, sandbox):
    assert hub.transfer(invoice("paid")).paid_earlier
    assert [hub.call(work).paid_earlier for work in PAID_CALLS] == [True] * len(PAID_CALLS)
    paid = queue.show("paid-by-worker").operation
    assert (queue.transfer(paid).paid_earlier, paid.payee, paid.memo) == (True, "Ada", "Toner")
    assert sandbox.requests == []


@pytest.mark.parametrize("arrived", [True, False])
def test_an_open_call_is_recovered_with_its_stored_body(hub, sandbox, arrived):
    if arrived:
        with KeeperHub(**settings(sandbox, MemoryJournal())) as earlier:
            earlier.call(LOST_CALL).raise_for_outcome()
    assert isinstance(hub.call(LOST_CALL), Succeeded)
    assert [made.args for made in sandbox.calls] == [(102,)]
    assert sends(sandbox)[-1].body == json.loads(FROZEN.documents[-1])["body"].encode()


def test_holds_rejections_and_the_pause_still_stop_a_send(hub, journal, sandbox):
    reasons = {
        "held": "awaiting_approval",
        "held-duplicate": "duplicate",
        "failed-rejected": "not_approved",
    }
    assert {task_id: hub.transfer(invoice(task_id)).reason for task_id in reasons} == reasons
    assert pay_sync(sandbox, journal, invoice(amount="9"), namespace="paused").reason == "paused"
    assert sends(sandbox) == []


@pytest.mark.slow
def test_a_worker_pays_what_was_queued_under_the_limits_that_it_was_queued_with(queue, sandbox):
    queue.work(until_idle=True)
    assert sorted(payment.amount for payment in sandbox.payments) == [23, 31]
    assert queue.show("queued-over-its-limit").reason == "not_allowed"


def test_a_request_keeps_its_first_approval_and_its_excluded_approver(queue):
    request = queue.approval("held-submitted")
    assert ([each.by for each in request.approvals], request.state) == (["finance"], "waiting")
    assert request.excluded_approvers == ("uploader",)
    assert (
        queue.approve(request.task_id, fingerprint=request.fingerprint, by="ben").state
        == "approved"
    )


def test_stored_limits_and_people_are_kept(queue):
    assert queue.stored_limits() == [STORED_LIMITS]
    assert [(each.by, each.note) for each in queue.limits_history()] == [("finance", "Two people")]
    # The worker paid 21 USDC, and the outside runs that nobody accepted paid 1, 1, 1, 41 and 43.
    assert {each.token: each.used for each in queue.budgets()}["USDC"] == 108
    assert [person.name for person in People(queue.journal).list()] == ["finance"]


def test_outside_runs_hold_equal_tasks_unless_they_were_accepted(journal, sandbox):
    def pay(task_id, amount):
        return pay_sync(sandbox, journal, invoice(task_id, amount), namespace="audited")

    assert pay("unresolved-outside", "41").reason == "outside_payment"
    assert pay("new", "43").reason == "outside_payment"
    assert pay("other work", "42").outcome == "succeeded"
    assert [payment.amount for payment in sandbox.payments] == [42]
