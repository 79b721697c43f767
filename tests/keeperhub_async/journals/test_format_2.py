"""A journal with contract calls and approvals opens, whole, in every later release.

If a test here fails, the code must change, or migrate: users hold journals like ``format_2``.
"""

import contextlib
import json
import os
import subprocess
import sys

import pytest

from keeperhub_async import KeeperHub, MemoryJournal
from keeperhub_core import Limits, Succeeded
from tests.keeperhub_async.journals.freeze import CALL_WITH_EVENTS, LOST_CALL, PAID_CALLS
from tests.keeperhub_async.journals.frozen import DIALECTS, FrozenJournal
from tests.keeperhub_async.journals.support import RECIPIENT, invoice, pay_sync, sends, settings
from tests.vault import VAULT, add_vault, call

FROZEN = FrozenJournal("format_2")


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


def test_calls_that_were_made_answer_with_no_request(hub, sandbox):
    assert all(task.task_id.startswith(task.state.replace("held", "failed")) for task in hub.list())
    for work in PAID_CALLS:
        assert (hub.call(work).paid_earlier, hub.show(work.task_id).operation) == (True, work)
    (event,) = hub.call(CALL_WITH_EVENTS).events
    assert (event.name, list(event.args.values())[1:]) == ("Transfer", [RECIPIENT, 7_000_000])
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
    assert hub.transfer(invoice("failed-held")).reason == "awaiting_approval"
    assert hub.call(call(args=[101], task_id="failed-held-call")).reason == "awaiting_approval"
    rejected = hub.transfer(invoice("failed-rejected"))
    assert (rejected.reason, rejected.detail) == ("not_approved", "Not our supplier")
    assert pay_sync(sandbox, journal, namespace="paused").reason == "paused"
    assert sends(sandbox) == []


def test_an_approval_and_a_waiting_request_can_still_be_used(hub, sandbox):
    hub.transfer(invoice("failed-approved")).raise_for_outcome()
    requests = {request.task_id: request for request in hub.approvals()}
    assert requests.keys() == {"failed-held", "failed-held-call", "failed-with-earlier-details"}
    held = requests["failed-held-call"]
    hub.approve(held.task_id, fingerprint=held.fingerprint, by="finance")
    hub.call(held.operation).raise_for_outcome()
    assert len(sends(sandbox)) == 2


def test_the_totals_count_what_the_calls_spent(hub):
    limits = Limits(daily_budget={"USDC": 99, PAID_CALLS[-1].contract: 99, "native": 99})
    used = [str(each.used) for each in hub.journal.budgets(limits)]
    assert used == ["20", "1.5", "0.001000000000000001"]


@pytest.mark.slow
@pytest.mark.parametrize("journal", ["sqlite"], indirect=True)
@pytest.mark.parametrize(
    ("command", "shown"),
    [
        ("list", "unresolved-call"),
        ("show paid-call-nested", str(2**200)),
        ("show failed-held-call", VAULT),
        ("show paid-call-with-events --json", "transfer(address,uint256)"),
        ("status --task-id paid-call-with-events --json", "0xddf252ad"),
    ],
)
def test_a_process_without_eth_abi_shows_calls(journal, sandbox, tmp_path, command, shown):
    program = "import sys; sys.modules['eth_abi'] = None; import keeperhub_cli as c; c.main()"
    where = {"KEEPERHUB_API_KEY": sandbox.api_key, "KEEPERHUB_BASE_URL": sandbox.url}
    words = [sys.executable, "-c", program, *command.split(), "--journal", tmp_path / "journal.db"]
    assert shown in subprocess.check_output(words, env=os.environ | where, text=True)
