"""The payout workflow on a real Temporal server, with a worker in this process."""

import uuid

import pytest
from temporalio.client import WorkflowFailureError
from temporalio.common import RetryPolicy
from temporalio.exceptions import CancelledError
from temporalio.worker import Replayer, Worker

from keeperhub_async import AsyncKeeperHub
from keeperhub_async.temporal import KeeperHubActivities, PayoutWorkflow, _workflows
from keeperhub_async.testing import Fault
from keeperhub_core import AllowedCall, ContractCall, Limits
from tests.keeperhub_async.temporal.support import (
    TIMEOUT,
    events,
    start_payout,
    states,
    until,
    until_progress,
)
from tests.support import OTHER, QUICK, invoice, sends

pytestmark = [pytest.mark.slow, pytest.mark.anyio, pytest.mark.timeout(300)]

PAID, HELD = ("succeeded", None), ("waiting", "awaiting_approval")
BIG = invoice("big", amount=50)
MINT = "mint(uint256 count)"


@pytest.fixture
async def hub(sandbox):
    limits = Limits(ask_above={"USDC": "10"}, calls=[AllowedCall(contract=OTHER, function=MINT)])
    settings = {"api_key": sandbox.api_key, "base_url": sandbox.url}
    async with AsyncKeeperHub(**settings, policy=QUICK, limits=limits) as hub:
        yield hub


@pytest.fixture
async def queue(temporal, hub):
    name, activities = str(uuid.uuid4()), KeeperHubActivities(hub, max_attempts=2)
    both = [activities.transfer, activities.call]
    async with Worker(temporal, task_queue=name, workflows=[PayoutWorkflow], activities=both):
        yield name


async def approve(hub):
    (request,) = await hub.approvals()
    await hub.approve(request.task_id, fingerprint=request.fingerprint, by="finance")


async def wake_and_wait(handle, *task_id):
    """Send the signal, and wait for the attempt that it starts."""
    before = len(await events(handle, "activity_task_completed"))
    await handle.signal(PayoutWorkflow.wake, *task_id)

    async def has_tried():
        return len(await events(handle, "activity_task_completed")) > before

    await until(has_tried)


async def test_each_task_ends_in_its_own_state(temporal, queue, hub, sandbox):
    sandbox.add_contract("base-sepolia", OTHER, {MINT: lambda context, count: None})
    mint = ContractCall(task_id="mint", chain=84532, contract=OTHER, function=MINT, args=[2**200])
    await hub.transfer(invoice("taken"))
    sandbox.inject(Fault.REVERT, times=2)
    operations = [invoice("reverts"), invoice("paid"), invoice("taken", amount=2), mint]
    handle = await start_payout(temporal, queue, operations, concurrency=1)
    results = await handle.result()
    assert states(results) == {
        "reverts": ("failed", "reverted"),
        "paid": PAID,
        "taken": ("refused", "TaskConflict"),
        "mint": PAID,
    }
    assert results[1].transaction_hash == (await hub.show("paid")).transaction_hash
    assert [each.args for each in sandbox.calls] == [(2**200,)]
    assert len(sandbox.payments) == 2


async def test_an_empty_wallet_fails_no_row(temporal, queue, hub, sandbox):
    sandbox.set_balance("base-sepolia", "USDC", 0)
    handle = await start_payout(temporal, queue, [invoice()])
    await until_progress(handle, {"invoice-42": ("waiting", "insufficient_balance")})
    sandbox.set_balance("base-sepolia", "USDC", 10)
    await handle.signal(PayoutWorkflow.wake)
    assert states(await handle.result()) == {"invoice-42": PAID}


async def test_a_signal_wakes_a_held_task_but_only_the_journal_approves_it(
    temporal, queue, hub, sandbox
):
    handle = await start_payout(temporal, queue, [BIG, invoice("small")], concurrency=1)
    await until_progress(handle, {"big": HELD, "small": PAID})
    await handle.signal(PayoutWorkflow.wake, "no-such-task")
    await wake_and_wait(handle, "big")
    assert len(sandbox.payments) == 1

    await approve(hub)
    await handle.signal(PayoutWorkflow.wake)
    assert states(await handle.result()) == {"big": PAID, "small": PAID}
    assert len(sandbox.payments) == 2
    await Replayer(workflows=[PayoutWorkflow]).replay_workflow(await handle.fetch_history())


async def test_a_signal_during_an_attempt_is_not_lost(temporal, queue, hub, monkeypatch):
    run, name = hub._run, str(uuid.uuid4())

    async def approve_before_the_result_arrives(make_machine):
        outcome = await run(make_machine)
        if outcome.outcome == "failed":
            await approve(hub)
            await temporal.get_workflow_handle(name).signal("wake", "big")
        return outcome

    monkeypatch.setattr(hub, "_run", approve_before_the_result_arrives)
    handle = await start_payout(temporal, queue, [BIG], name=name)
    assert states(await handle.result()) == {"big": PAID}


async def test_a_rejection_and_the_end_of_a_pause_need_no_signal(temporal, queue, hub, sandbox):
    await hub.transfer(BIG)
    await hub.pause()
    handle = await start_payout(temporal, queue, [BIG, invoice("small")], recheck_seconds=1)
    await until_progress(handle, {"big": HELD, "small": ("waiting", "paused")})
    await hub.reject("big", by="finance")
    await hub.unpause()
    assert states(await handle.result()) == {"big": ("failed", "not_approved"), "small": PAID}
    assert len(sandbox.payments) == 1


async def test_an_unknown_waits_until_a_person_resolves_it(temporal, queue, hub, sandbox):
    sandbox.inject(Fault.FAILED_NO_HASH_BUT_LANDED)
    handle = await start_payout(temporal, queue, [invoice("lost")])
    await until_progress(handle, {"lost": ("waiting", "unproven")})
    sandbox.advance(2 * 86_400)  # The idempotency key protects no more.
    await wake_and_wait(handle)
    await hub.resolve("lost", declare="paid", note="Seen in the explorer")
    await handle.signal(PayoutWorkflow.wake)
    assert states(await handle.result()) == {"lost": PAID}
    assert len(sandbox.payments) == len(sends(sandbox)) == 1


async def test_a_long_wait_continues_as_new_with_its_results(
    temporal, queue, hub, sandbox, monkeypatch
):
    monkeypatch.setattr(_workflows, "_MAX_EVENTS", 25)
    handle = await start_payout(temporal, queue, [invoice("small"), BIG], recheck_seconds=1)

    async def has_continued():
        return (await handle.describe()).run_id != handle.first_execution_run_id

    await until(has_continued)
    await approve(hub)
    assert states(await handle.result()) == {"small": PAID, "big": PAID}
    assert len(sandbox.payments) == 2


async def test_waiting_tasks_that_fill_a_history_do_not_starve_the_rest(
    temporal, queue, sandbox, monkeypatch
):
    monkeypatch.setattr(_workflows, "_MAX_EVENTS", 10)  # Each run has room for two activities.
    held = [invoice(name, amount=50) for name in "abc"]
    handle = await start_payout(temporal, queue, [*held, invoice("small")], concurrency=1)
    await until(lambda: sandbox.payments)
    await handle.terminate()
    assert [str(each.amount) for each in sandbox.payments] == ["1.5"]


async def test_cancelling_mid_send_gives_no_verdict_and_starts_nothing_more(
    temporal, queue, hub, sandbox
):
    sandbox.inject(Fault.HANG)
    operations = [invoice("sent"), invoice("next")]
    handle = await start_payout(temporal, queue, operations, concurrency=1, heartbeat_seconds=2)
    await until(lambda: sandbox.payments)
    await handle.cancel()
    with pytest.raises(WorkflowFailureError) as raised:
        await handle.result()
    assert isinstance(raised.value.cause, CancelledError)
    assert set(states(await handle.query(PayoutWorkflow.progress)).values()) == {("pending", None)}
    await hub.resume()
    assert [(task.task_id, task.state) for task in await hub.list()] == [("sent", "paid")]
    assert len(sandbox.payments) == 1


async def test_heartbeats_keep_a_slow_send_to_one_attempt(temporal, queue, sandbox):
    sandbox.inject(Fault.HANG)  # The client gives the request up after 5 seconds.
    handle = await start_payout(temporal, queue, [invoice()], heartbeat_seconds=3)
    await handle.result()
    (started,) = await events(handle, "activity_task_started")
    assert started.activity_task_started_event_attributes.attempt == 1


async def test_a_payout_from_another_language_is_checked_too(temporal, queue, sandbox):
    payout = {"operations": [invoice().to_dict()] * 2}
    with pytest.raises(WorkflowFailureError) as raised:
        await temporal.execute_workflow(
            "keeperhub.payout", payout, id=queue, task_queue=queue, execution_timeout=TIMEOUT
        )
    assert "2 operations have the task id" in str(raised.value.cause)
    assert sandbox.requests == []


async def test_a_retry_that_is_due_after_the_workflows_time_out_fails_only_its_task(
    temporal, queue, hub, sandbox
):
    sandbox.inject(Fault.UNCONFIRMED_THEN_REVERT)
    sandbox.inject(Fault.RATE_LIMITED, on="status")
    # A client obeys Retry-After in its later calls too, so another one meets the rate limit.
    async with AsyncKeeperHub(api_key=sandbox.api_key, base_url=sandbox.url, policy=QUICK) as other:
        await other.transfer(invoice("held"))
    sandbox.advance(120)
    await hub.reconcile()
    # KeeperHub holds the key for a day, and this workflow times out in minutes.
    handle = await start_payout(temporal, queue, [invoice("held"), invoice("next")], concurrency=1)
    assert states(await handle.result()) == {"held": ("failed", "key_held"), "next": PAID}


async def test_an_unknown_that_temporal_will_not_retry_is_waiting_and_not_an_error(
    temporal, queue, sandbox, monkeypatch
):
    # Temporal stops retrying in the same way when the workflow's time-out is near.
    monkeypatch.setattr(_workflows, "_RETRY_POLICY", RetryPolicy(maximum_attempts=1))
    sandbox.inject(Fault.REPLY_LOST)
    sandbox.inject(Fault.RATE_LIMITED)
    handle = await start_payout(temporal, queue, [invoice("lost")])
    await until_progress(handle, {"lost": ("waiting", "rate_limited")})
    assert ((await handle.describe()).status.name, len(sandbox.payments)) == ("RUNNING", 1)
    await handle.terminate()


async def test_a_look_alike_waits_for_a_person_unless_the_repeat_is_meant(
    temporal, queue, hub, sandbox
):
    await hub.transfer(invoice("INV-42"))
    meant = await start_payout(temporal, queue, [invoice("inv-42")], allow_repeat=True)
    assert [each.state for each in await meant.result()] == ["succeeded"]

    handle = await start_payout(temporal, queue, [invoice("invoice-42")])

    async def is_waiting():
        (result,) = await handle.query(PayoutWorkflow.progress)
        return (result.state, result.reason) == ("waiting", "duplicate")

    await until(is_waiting)
    assert len(sandbox.payments) == 2
    await approve(hub)
    await handle.signal(PayoutWorkflow.wake)
    assert [each.state for each in await handle.result()] == ["succeeded"]


async def test_a_recheck_does_not_pay_a_cancelled_task_but_a_new_payout_does(
    temporal, queue, hub, sandbox
):
    sandbox.set_balance("base-sepolia", "USDC", 0)
    handle = await start_payout(temporal, queue, [invoice()])
    await until_progress(handle, {"invoice-42": ("waiting", "insufficient_balance")})
    await hub.cancel("invoice-42")
    sandbox.set_balance("base-sepolia", "USDC", 10)
    await handle.signal(PayoutWorkflow.wake)
    assert states(await handle.result()) == {"invoice-42": ("failed", "cancelled")}
    assert not sandbox.payments

    handle = await start_payout(temporal, queue, [invoice()])
    assert states(await handle.result()) == {"invoice-42": PAID}
