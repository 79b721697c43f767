"""What a release stored opens, whole, in every later one.

If a test here fails, the code must change, or migrate: users hold journals like ``format_1``.
"""

import contextlib
import json
from decimal import Decimal

import attrs
import pytest

from keeperhub_async import KeeperHub, MemoryJournal
from keeperhub_core import Limits, Succeeded, TaskConflict, Transfer
from tests.keeperhub_async.journals.frozen import DIALECTS, FrozenJournal
from tests.keeperhub_async.journals.support import (
    PATIENCE,
    invoice,
    pay_sync,
    sends,
    settings,
    use,
)

FROZEN = FrozenJournal("format_1")
DOCUMENTS = FROZEN.documents
# Each task's id starts with its state.
TASK_IDS = sorted({json.loads(document)["transfer"]["task_id"] for document in DOCUMENTS})


@pytest.fixture
def sandbox(monkeypatch):
    with FROZEN.sandbox(monkeypatch) as sandbox:
        yield sandbox


@pytest.fixture(params=DIALECTS)
def journal(request, sandbox):
    with contextlib.closing(FROZEN.restore(request, sandbox)) as journal:
        yield journal


@pytest.fixture
def hub(sandbox, journal):
    with KeeperHub(**settings(sandbox, journal)) as hub:
        yield hub


def test_every_task_execution_and_pin_is_found(hub, journal, sandbox):
    assert [task.task_id for task in hub.list()] == TASK_IDS
    for state, count in {"paid": 6, "failed": 7, "unresolved": 7}.items():
        found = [(task.task_id.split("-")[0], task.state) for task in hub.list(state)]
        assert found == [(state, state)] * count
    owners = {each: task.task_id for task in hub.list() for each in task.execution_ids}
    assert use(journal, scope=sandbox.url, execution_ids=tuple(owners)).owners == owners != {}
    for scope, value in {sandbox.url: "reference", f"{sandbox.url} team": "recipient"}.items():
        assert journal.pin(scope, "payout:january:84532", "other", timeout=PATIENCE) == value


def test_paid_tasks_answer_with_no_request(hub, journal, sandbox):
    outcomes = {}
    for task in hub.list("paid"):
        again = Transfer(**attrs.asdict(task.transfer, recurse=False))
        outcomes[task.task_id] = hub.transfer(again)
    outcomes["team"] = pay_sync(sandbox, journal, invoice("paid", amount="2"), namespace="team")
    assert [each.paid_earlier for each in outcomes.values()] == [True] * 7
    assert outcomes["paid"].vouched_by == outcomes["paid"].receipts[0].source == "keeperhub"
    assert outcomes["paid-by-decision"].vouched_by == "person"
    assert outcomes["paid-less-a-fee"].vouched_by == "chain"
    assert outcomes["paid-less-a-fee"].received == Decimal("0.99")
    with pytest.raises(TaskConflict):
        hub.transfer(invoice("paid", amount="2"))
    assert sandbox.requests == []


@pytest.mark.parametrize("arrived", [True, False])
def test_an_open_send_is_recovered(hub, sandbox, arrived):
    transfer = invoice("unresolved-reply-lost")
    if arrived:
        pay_sync(sandbox, MemoryJournal(), transfer).raise_for_outcome()
    before = len(sandbox.requests)
    assert isinstance(hub.transfer(transfer), Succeeded)
    assert "simulate" not in [request.kind for request in sandbox.requests[before:]]
    assert [each.idempotency_key for each in sandbox.payments] == [json.loads(DOCUMENTS[-1])["key"]]
    history = [entry.kind for entry in hub.show(transfer.task_id).history]
    assert history == ["sent", "unanswered", "resent", "answered", "paid"]


def test_an_open_send_that_may_not_be_repeated_is_not(hub, sandbox):
    assert hub.transfer(invoice("unresolved-blocked")).reason == "key_conflict"
    sandbox.advance(86_400)
    assert hub.status(task_id="unresolved-reply-lost").outcome != "succeeded"
    assert sends(sandbox) == []


def test_a_failed_task_is_paid_within_what_the_others_left_of_the_budget(hub, sandbox):
    assert hub.status(task_id="failed-reverted").reason == "reverted"
    transfer, spent = invoice("failed-reverted"), 5 + 7
    refused = hub.transfer(transfer, limits=Limits(daily_budget={"USDC": spent}))
    assert refused.reason == "over_budget"
    limits = Limits(daily_budget={"USDC": spent + 1})
    assert hub.transfer(transfer, limits=limits).related_task_id.startswith("unresolved")
    hub.transfer(transfer, limits=limits, allow_repeat=True).raise_for_outcome()
    assert len(sandbox.payments) == 1
