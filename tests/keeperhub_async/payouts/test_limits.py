"""Payouts under budgets, approvals and a pause."""

import anyio
import pytest

from keeperhub_async import AsyncKeeperHub, KeeperHub
from keeperhub_async._payouts import payout
from keeperhub_async.payouts import AsyncPayout
from keeperhub_async.testing import Fault
from keeperhub_core import BatchStopped, Budget, ClientClosed, CountLimit, Limits, Unknown
from tests.keeperhub_async.payouts.support import (
    OPTIONS,
    ROWS,
    A,
    B,
    file_of,
    outcomes,
    prepare,
    saved,
    warnings,
)
from tests.support import QUICK, sends

pytestmark = pytest.mark.slow

ASK = Limits(ask_above={"USDC": "10"})
FIRST, THIRD = "jan:84532:ref:inv-1", "jan:84532:ref:inv-3"


@pytest.fixture(autouse=True)
def poll_quickly(monkeypatch):
    monkeypatch.setattr(payout, "_APPROVAL_POLL_SECONDS", 0.01)


def approve(journal, task_id):
    journal.approve(task_id, fingerprint=journal.approval(task_id).fingerprint, by="finance")


def approve_first_and_reject_third(journal):
    def decide(outcome):
        if getattr(outcome, "reason", None) == "awaiting_approval":
            if outcome.task_id == FIRST:
                approve(journal, FIRST)
            else:
                journal.reject(THIRD, by="finance")

    return decide


def test_an_approval_covers_a_row_only_as_it_was_held(sandbox):
    with KeeperHub(policy=QUICK, limits=ASK) as hub:
        prepare(hub, *ROWS).run(out="out.csv")
        assert saved("reason") == ["awaiting_approval", "", "awaiting_approval"]
        approve(hub, FIRST)
        approve(hub, THIRD)
        again = prepare(hub, *ROWS[:2], ROWS[2].replace(",40", ",41"))
        assert [each.approval for each in again.plan.rows] == ["approved", None, None]
        again.run(out="out.csv")
    assert saved("reason") == ["", "", "awaiting_approval"]
    assert sorted(payment.recipient for payment in sandbox.payments) == [A, B]


def test_a_waiting_run_acts_on_each_decision(sandbox):
    with KeeperHub(policy=QUICK, limits=ASK) as hub:
        decide = approve_first_and_reject_third(hub.journal)
        prepare(hub, *ROWS).run(out="out.csv", on_outcome=decide, approval_timeout=60)
    assert (saved("reason"), len(sandbox.payments)) == (["", "", "not_approved"], 2)


@pytest.mark.anyio
async def test_a_waiting_async_run_acts_on_each_decision(sandbox):
    async with AsyncKeeperHub(policy=QUICK, limits=ASK) as hub:
        prepared = await AsyncPayout.prepare(hub, file_of(*ROWS), **OPTIONS)
        decide = approve_first_and_reject_third(hub.journal)
        await prepared.run(out="out.csv", on_outcome=decide, approval_timeout=60)
    assert (saved("reason"), len(sandbox.payments)) == (["", "", "not_approved"], 2)


@pytest.mark.parametrize("is_approved", [True, False])
def test_closing_the_client_ends_a_run_that_waits_for_approval(sandbox, is_approved):
    hub = KeeperHub(policy=QUICK, limits=ASK)

    def close(_):
        hub.close()
        if is_approved:
            approve(hub, FIRST)

    with hub, pytest.raises(ClientClosed):
        prepare(hub, ROWS[0]).run(out="out.csv", on_outcome=close, approval_timeout=5)
    assert (saved("reason"), sends(sandbox)) == (["awaiting_approval"], [])


@pytest.mark.anyio
async def test_closing_the_async_client_ends_a_run_that_waits_for_approval(sandbox):
    async def close_then_approve():
        await is_held.wait()
        await hub.aclose()
        approve(hub.journal, FIRST)

    is_held = anyio.Event()
    async with AsyncKeeperHub(policy=QUICK, limits=ASK) as hub, anyio.create_task_group() as tasks:
        prepared = await AsyncPayout.prepare(hub, file_of(ROWS[0]), **OPTIONS)
        tasks.start_soon(close_then_approve)
        with pytest.raises(ClientClosed):
            await prepared.run(on_outcome=lambda _: is_held.set(), approval_timeout=5)
    assert not sends(sandbox)


def test_a_run_pays_nothing_if_the_client_closes_before_its_first_row(hub, sandbox, monkeypatch):
    start = payout.Run.start
    monkeypatch.setattr(payout.Run, "start", lambda run: (start(run), hub.close()))
    with pytest.raises(ClientClosed):
        prepare(hub, *ROWS).run(out="out.csv")
    assert (saved(), sends(sandbox)) == (["not_sent"] * 3, [])


def test_the_wait_ends_with_undecided_rows_still_held(sandbox):
    with KeeperHub(policy=QUICK, limits=ASK) as hub:
        prepare(hub, *ROWS).run(out="out.csv", approval_timeout=0.05)
        assert len(hub.approvals()) == 2
    assert saved("reason") == ["awaiting_approval", "", "awaiting_approval"]


def test_the_results_say_unknown_while_an_approved_row_is_being_sent(sandbox):
    seen = []

    def on_step(step):
        if step.kind == "sending":
            seen.extend(saved())

    with KeeperHub(policy=QUICK, limits=ASK, on_step=on_step) as hub:
        decide = approve_first_and_reject_third(hub.journal)
        prepare(hub, ROWS[0]).run(out="out.csv", on_outcome=decide, approval_timeout=60)
    assert (seen, saved()) == (["unknown"], ["succeeded"])


@pytest.mark.parametrize(
    ("limits", "detail"),
    [
        (Limits(daily_budget={"USDC": "57"}), "57.5 USDC, with 57 left of 57 USDC"),
        (Limits(count_limits=[CountLimit(count=3, window="1h")]), "4 payments, with 3 left of 3"),
        (
            Limits(budgets=[Budget(token="USDC", amount=41, window="7d", per_recipient=True)]),
            "42 USDC, with 41 left of 41 USDC for 0xc3c3",
        ),
    ],
)
def test_rows_that_only_together_pass_a_budget_fail_the_dry_run(sandbox, limits, detail):
    with KeeperHub(policy=QUICK, limits=limits) as hub:
        assert warnings(prepare(hub, *ROWS)) == {}
        prepared = prepare(hub, *ROWS, ROWS[2].replace("inv-3", "inv-4").replace(",40", ",2"))
        (shortfall,) = warnings(prepared)["over_budget"].details
        assert (detail in shortfall, prepared.dry_run().passed) == (True, False)
        prepared.run(out="out.csv")
    assert (sorted(saved("reason")), len(sandbox.payments)) == (["", "", "", "over_budget"], 3)


def test_a_pause_is_in_the_plan_and_stops_the_run(hub, sandbox):
    rows = [f"inv-{n},{A},1" for n in range(12)]
    hub.pause(note="Incident 12")
    prepared = prepare(hub, *rows)
    assert "Incident 12" in warnings(prepared)["paused"].message
    assert [each.reason for _, each in prepared.dry_run().simulations] == ["paused"]
    with pytest.raises(BatchStopped):
        prepared.run(out="out.csv")
    assert (set(saved()), sends(sandbox)) == ({"failed", "not_sent"}, [])
    hub.unpause()
    assert outcomes(prepare(hub, *rows).run()) == ["succeeded"] * 12


def test_a_pause_does_not_stop_unresolved_rows_from_being_settled(hub, sandbox):
    rows = [f"inv-{n},{A},1" for n in range(6)]
    transfers = [row.transfer for row in prepare(hub, *rows).plan.file.rows]
    sandbox.inject(Fault.REVERT, times=4)
    sandbox.inject(Fault.BLOCKED, on="status", times=None)
    assert all(isinstance(hub.transfer(each), Unknown) for each in transfers)
    sandbox.clear_faults()
    hub.pause()
    prepared = prepare(hub, *rows)
    # Another process finds that the first four failed, so each needs a new attempt.
    hub.resume(each.task_id for each in transfers[:4])
    with pytest.raises(BatchStopped):
        prepared.run()
    assert outcomes(prepared.results) == ["failed"] * 4 + ["succeeded"] * 2
