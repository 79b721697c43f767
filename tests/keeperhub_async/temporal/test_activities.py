"""How the activities map each outcome to a result or a retry. These tests need no server."""

import asyncio
import dataclasses
import json
from datetime import timedelta

import pytest
from temporalio.exceptions import ApplicationError
from temporalio.testing import ActivityEnvironment

from keeperhub_async import AsyncKeeperHub, KeeperHub
from keeperhub_async.temporal import KeeperHubActivities, Payout
from keeperhub_async.temporal._payout import MAX_OPERATIONS
from keeperhub_async.testing import Fault
from keeperhub_core import (
    Chain,
    ConfigurationError,
    ContractCall,
    Limits,
    outcome_from_dict,
)
from tests.support import PAYEE, QUICK, invoice, sends

pytestmark = pytest.mark.anyio

RUN_ID = "0b0c6c0e-58c1-4d0c-9d5e-3a4f8f0f7a11"


def connect(sandbox, **settings):
    return AsyncKeeperHub(api_key=sandbox.api_key, base_url=sandbox.url, policy=QUICK, **settings)


@pytest.fixture
async def hub(sandbox):
    async with connect(sandbox, limits=Limits(ask_above={"USDC": "10"})) as hub:
        yield hub


def environment(**info):
    usual = {"workflow_run_id": RUN_ID, "start_to_close_timeout": timedelta(seconds=60)}
    made = ActivityEnvironment()
    made.info = dataclasses.replace(made.info, **usual | info, schedule_to_close_timeout=None)
    return made


async def attempt(hub, transfer=None, **info):
    data = transfer if isinstance(transfer, dict) else (transfer or invoice()).to_dict()
    return await environment(**info).run(KeeperHubActivities(hub).transfer, data)


async def error_of(*args, **info):
    with pytest.raises(ApplicationError) as raised:
        await attempt(*args, **info)
    return raised.value


async def test_a_payment_is_returned_as_json_and_a_repeat_pays_nothing(hub, sandbox):
    first, second = [json.loads(json.dumps(await attempt(hub))) for _ in range(2)]
    assert [outcome_from_dict(each).paid_earlier for each in (first, second)] == [False, True]
    assert len(sandbox.payments) == 1


async def test_a_failure_that_needs_a_fix_is_final(hub, sandbox):
    sandbox.inject(Fault.NO_WALLET, on="simulate")
    error = await error_of(hub)
    assert (error.type, error.non_retryable) == ("TransferFailed", True)
    assert outcome_from_dict(error.details[0]).reason == "no_wallet"


async def test_a_revert_is_retried_a_bounded_number_of_times(hub, sandbox):
    sandbox.inject(Fault.REVERT, times=None)
    errors = [await error_of(hub, attempt=number) for number in range(101, 106)]
    assert [each.details[0]["reason"] for each in errors] == ["reverted"] * 5
    assert [each.non_retryable for each in errors] == [False] * 4 + [True]


async def test_an_outage_is_never_final(hub, sandbox):
    sandbox.inject(Fault.SERVER_ERROR, on="simulate", times=None)
    error = await error_of(hub, attempt=100, start_to_close_timeout=timedelta(seconds=0.5))
    assert (error.type, error.non_retryable) == ("TransferFailed", False)


async def attempt_that_is_told_to_wait(sandbox, fault, on):
    """Return the error of an attempt that meets the fault, and then a long ``Retry-After``."""
    sandbox.inject(fault)
    sandbox.inject(Fault.RATE_LIMITED, on=on)
    async with connect(sandbox) as hub:
        error = await error_of(hub, attempt=1000)
    sandbox.advance(120)
    return error


async def test_the_next_retry_waits_for_retry_at(hub, sandbox):
    await attempt_that_is_told_to_wait(sandbox, Fault.UNCONFIRMED_THEN_REVERT, "status")
    await hub.reconcile()
    error = await error_of(hub)
    assert (error.details[0]["reason"], error.non_retryable) == ("key_held", False)
    assert timedelta(hours=23) < error.next_retry_delay < timedelta(hours=25)


@pytest.mark.parametrize(
    ("fault", "on", "step"),
    [(Fault.REPLY_LOST, "send", "retry"), (Fault.UNCONFIRMED, "status", "wait")],
)
async def test_an_unknown_is_retried_without_limit(fault, on, step, hub, sandbox):
    error = await attempt_that_is_told_to_wait(sandbox, fault, on)
    assert (error.type, error.non_retryable) == ("TransferUnknown", False)
    assert error.details[0]["next_step"] == step
    assert (await attempt(hub))["outcome"] == "succeeded"
    assert len(sandbox.payments) == 1


async def test_the_call_gives_its_outcome_before_the_activity_times_out(hub, sandbox):
    sandbox.inject(Fault.HANG, on="simulate")  # With more time, the second dry run would pass.
    error = await error_of(hub, start_to_close_timeout=timedelta(seconds=0.3))
    assert (error.non_retryable, sends(sandbox)) == (False, [])


async def test_whatever_needs_a_person_is_returned(hub, sandbox):
    sandbox.inject(Fault.FAILED_NO_HASH_BUT_LANDED)
    assert (await attempt(hub, attempt=9))["next_step"] == "resolve"
    held = await attempt(hub, invoice("big", amount=50), attempt=9)
    assert held["reason"] == "awaiting_approval"
    await hub.pause()
    assert (await attempt(hub, invoice("other"), attempt=9))["reason"] == "paused"


async def test_an_unknown_to_review_is_returned(hub, sandbox):
    sandbox.inject(Fault.UNAUTHORIZED, on="status", times=None)
    assert (await attempt(hub))["next_step"] == "review"


@pytest.mark.parametrize(
    ("changes", "kind", "message"),
    [
        ({"amount": "2"}, "TaskConflict", "invoice-42"),
        ({"amount": 1.5}, "InvalidTransfer", "amount: write it as a string"),
        ({"task_id": f"pay-{RUN_ID}-1"}, "InvalidTransfer", "run id, which changes on a reset"),
    ],
)
async def test_bad_input_is_final(changes, kind, message, hub, sandbox):
    await attempt(hub)
    error = await error_of(hub, invoice().to_dict() | changes)
    assert (error.type, error.non_retryable, len(sends(sandbox))) == (kind, True, 1)
    assert message in error.message


async def test_a_fault_of_the_worker_is_retried_without_limit(sandbox, tmp_path):
    (tmp_path / "damaged.db").write_text("This is not a database. " * 100)
    for kind, settings in {
        "JournalError": {"journal": tmp_path / "damaged.db"},
        "ConfigurationError": {"rpc_urls": {"polygon-amoy": sandbox.url}, "require_chain": True},
    }.items():
        async with connect(sandbox, **settings) as hub:
            error = await error_of(hub, attempt=1000)
        assert (error.type, error.non_retryable) == (kind, False)


async def test_heartbeats_go_on_during_a_silent_send_and_stop_with_the_activity(hub, sandbox):
    sandbox.inject(Fault.HANG)
    running, beats = environment(heartbeat_timeout=timedelta(seconds=0.05)), []

    def on_heartbeat():
        beats.append(len(sends(sandbox)))
        if beats.count(1) == 3:
            running.cancel()

    running.on_heartbeat = on_heartbeat
    with pytest.raises(asyncio.CancelledError):
        await running.run(KeeperHubActivities(hub).transfer, invoice().to_dict())
    count = len(beats)
    assert (await attempt(hub))["outcome"] == "succeeded"
    assert (len(beats), len(sandbox.payments)) == (count, 1)


async def test_a_chain_of_your_own_must_be_given_to_the_activities(hub):
    chain = Chain(id=84532, name="our-base", usdc=invoice().token)
    transfer = invoice(chain=chain).to_dict()
    assert (await error_of(hub, transfer)).type == "InvalidTransfer"
    outcome = await environment().run(KeeperHubActivities(hub, chains=[chain]).transfer, transfer)
    assert outcome["operation"]["chain"] == "our-base"


def test_a_client_that_cannot_serve_is_refused():
    with pytest.raises(ConfigurationError, match="must be an AsyncKeeperHub"):
        KeeperHubActivities(KeeperHub(api_key="kh_test"))
    with pytest.raises(ConfigurationError, match="a journal in memory could pay twice"):
        KeeperHubActivities(AsyncKeeperHub(api_key="kh_test", journal=":memory:"))


def large_calls():
    call = {"chain": "base-sepolia", "contract": PAYEE, "function": "store(bytes)"}
    return (ContractCall(task_id=str(n), args=[bytes(100_000)], **call) for n in range(5))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Payout.of([]), "1 to 1,000 operations"),
        (lambda: Payout(operations=[{}] * (MAX_OPERATIONS + 1)), "this has 1,001"),
        (lambda: Payout.of(large_calls()), "over 1,000,000 bytes"),
        (lambda: Payout(operations=[{"task_id": "a"}, {"task_id": " a"}]), "2 operations have"),
        (lambda: Payout(operations=[{}]), "task_id: give text"),
        (lambda: Payout(operations=[invoice()]), r"use Payout.of\(\)"),
        (lambda: Payout.of([invoice()], concurrency=0), "concurrency"),
        (lambda: Payout.of([invoice()], recheck_seconds=0), "recheck_seconds"),
        (lambda: Payout.of([invoice()], heartbeat_seconds="30"), "heartbeat_seconds"),
    ],
)
def test_a_wrong_payout_is_refused_before_it_starts(make, message):
    with pytest.raises(ConfigurationError, match=message):
        make()
