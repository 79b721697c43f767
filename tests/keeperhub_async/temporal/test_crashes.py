"""Workers share a PostgreSQL journal. They are killed mid-send, and the workflow is reset."""

import signal
import subprocess
import sys
import uuid
from decimal import Decimal

import pytest

from keeperhub_async import JournalClient
from keeperhub_async.temporal import PayoutWorkflow
from keeperhub_async.testing import Fault
from keeperhub_core import ContractCall
from tests.keeperhub_async.temporal import worker
from tests.keeperhub_async.temporal.support import events, start_payout, states, until
from tests.support import OTHER, invoice, sends

pytestmark = [pytest.mark.slow, pytest.mark.anyio, pytest.mark.timeout(300)]

MINT = "mint(uint256 count)"
OPERATIONS = [
    *(invoice(f"salary-{number}", amount=number) for number in range(1, 6)),
    ContractCall(task_id="mint", chain="base-sepolia", contract=OTHER, function=MINT, args=[7]),
]
ALL_PAID = {each.task_id: ("succeeded", None) for each in OPERATIONS}


class Fleet:
    def __init__(self, address):
        self.queue, self.processes = str(uuid.uuid4()), []
        self._command = [sys.executable, worker.__file__, address, self.queue]

    def start(self):
        self.processes.append(subprocess.Popen(self._command))

    def stop(self, how):
        while self.processes:
            self.processes[-1].send_signal(how)
            self.processes.pop().wait()


@pytest.fixture
def fleet(address, sandbox, postgres, monkeypatch):
    sandbox.add_contract("base-sepolia", OTHER, {MINT: lambda context, count: None})
    monkeypatch.setenv("KEEPERHUB_API_KEY", sandbox.api_key)
    monkeypatch.setenv("KEEPERHUB_BASE_URL", sandbox.url)
    monkeypatch.setenv("KEEPERHUB_JOURNAL", postgres.new_url())
    fleet = Fleet(address)
    yield fleet
    fleet.stop(signal.SIGKILL)


@pytest.fixture
def reset(temporal, temporal_cli, address):
    async def reset(handle):
        """Reset a workflow to its start, and return a handle on the new run."""
        command = [temporal_cli, "workflow", "reset", "--address", address, "--reason", "A test"]
        subprocess.run([*command, "-w", handle.id, "--type", "FirstWorkflowTask"], check=True)
        run_id = (await handle.describe()).run_id
        assert run_id != handle.first_execution_run_id
        return temporal.get_workflow_handle_for(PayoutWorkflow.run, handle.id, run_id=run_id)

    return reset


def assert_one_payment_for_each_task(sandbox):
    assert sorted(each.amount for each in sandbox.payments) == list(map(Decimal, range(1, 6)))
    assert [each.args for each in sandbox.calls] == [(7,)]


async def test_one_payment_for_each_task_through_kills_a_reset_and_a_new_run(
    temporal, reset, fleet, sandbox
):
    handle = await start_payout(temporal, fleet.queue, OPERATIONS, heartbeat_seconds=2)
    for how in (signal.SIGKILL, signal.SIGTERM, signal.SIGKILL):
        # KeeperHub handles the next send and never answers, so the worker dies without knowing.
        before = len(sends(sandbox))
        sandbox.inject(Fault.HANG)
        fleet.start()
        await until(lambda before=before: len(sends(sandbox)) > before)
        fleet.stop(how)
        with JournalClient() as journal:
            assert journal.list("unresolved")

    fleet.start()
    fleet.start()
    assert states(await handle.result()) == ALL_PAID
    assert_one_payment_for_each_task(sandbox)

    sandbox.advance(2 * 86_400)  # KeeperHub forgets the keys, so only the journal protects.
    handle = await reset(handle)
    for again in (handle, await start_payout(temporal, fleet.queue, OPERATIONS)):
        assert states(await again.result()) == ALL_PAID
        completed = await events(again, "activity_task_completed")
        results = [each.activity_task_completed_event_attributes.result for each in completed]
        outcomes = await temporal.data_converter.decode([each.payloads[0] for each in results])
        assert [each["paid_earlier"] for each in outcomes] == [True] * len(OPERATIONS)
    assert_one_payment_for_each_task(sandbox)


async def test_a_reset_during_a_send_overlaps_two_attempts_that_pay_once(
    temporal, reset, fleet, sandbox
):
    sandbox.inject(Fault.HANG)
    fleet.start()
    handle = await start_payout(temporal, fleet.queue, OPERATIONS, heartbeat_seconds=10)
    await until(lambda: sends(sandbox))
    fleet.start()
    handle = await reset(handle)
    assert states(await handle.result()) == ALL_PAID
    assert_one_payment_for_each_task(sandbox)
