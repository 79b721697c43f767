"""The host's limits."""

from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from keeperhub_async.testing import Fault
from keeperhub_core import Failed, Limits, Succeeded
from tests.support import OTHER, PAYEE, at, invoice, looks, sends


def test_a_forbidden_transfer_is_not_even_simulated(connect, sandbox):
    limits = Limits(chains=[84532], recipients=[PAYEE], max_per_transfer={"usdc": "1.5"})
    hub = connect(limits=limits)
    for change in [
        {"chain": "base-mainnet"},
        {"recipient": OTHER},
        {"amount": "1.500001"},
        {"token": "native"},
    ]:
        outcome = hub.transfer(invoice(**change))
        assert (type(outcome), outcome.reason, outcome.next_step) == (Failed, "not_allowed", "fix")
        assert hub.simulate(invoice(**change)).reason == "not_allowed"
    assert hub.transfer(invoice(), limits=Limits(tokens=["native"])).reason == "not_allowed"
    assert hub.transfer(invoice(amount=2), limits=Limits()).reason == "not_allowed"
    assert sandbox.requests == looks(sandbox)
    assert isinstance(hub.transfer(invoice()), Succeeded)


@pytest.mark.sockets
def test_a_budget_is_exact_under_concurrency(connect, sandbox):
    hubs = [connect(limits=Limits(daily_budget={"USDC": "4.5"})) for _ in range(3)]
    with ThreadPoolExecutor(9) as pool:
        outcomes = list(pool.map(lambda n: hubs[n % 3].transfer(invoice(f"t{n}")), range(9)))
    assert len(sandbox.payments) == 3
    assert [each.reason for each in outcomes if isinstance(each, Failed)] == ["over_budget"] * 6


def test_a_budget_is_checked_in_the_write_before_the_send(connect, sandbox):
    other = connect("sync")
    hub = connect(
        limits=Limits(daily_budget={"USDC": 2}),
        on_step=at("simulated", lambda: other.transfer(invoice("other"))),
    )
    assert hub.transfer(invoice()).reason == "over_budget"
    assert len(sends(sandbox)) == 1


def test_an_unknown_payment_is_spent_until_it_fails(connect, sandbox, abandon):
    hub = connect(limits=Limits(daily_budget={"USDC": 2}))
    abandon(Fault.REQUEST_LOST)
    assert hub.transfer(invoice("next")).reason == "over_budget"
    sandbox.inject(Fault.REVERT)
    assert hub.transfer(invoice()).reason == "reverted"
    assert isinstance(hub.transfer(invoice("next")), Succeeded)


def test_no_limit_hinders_recovery_or_a_paid_tasks_answer(connect, sandbox, abandon):
    abandon()
    hub = connect(limits=Limits(chains=[], daily_budget={"USDC": 1}, approve=lambda *_: False))
    for _ in range(2):
        assert isinstance(hub.transfer(invoice()), Succeeded)


def test_a_twin_under_a_new_task_id_is_refused_by_name(connect, sandbox, abandon):
    sandbox.set_balance("base-sepolia", "USDC", 2)
    hub = connect(limits=Limits(duplicate_window=600))
    abandon()
    for _ in ("unresolved", "paid"):
        twin = hub.transfer(invoice("invoice-42-retry"))
        assert (twin.reason, twin.related_task_id) == ("duplicate", "invoice-42")
        hub.transfer(invoice())
    assert isinstance(hub.transfer(invoice("another", amount="0.5")), Succeeded)


async def approve_later(transfer, simulation):
    await anyio.sleep(0)
    return simulation.passed and transfer.amount < 2


@pytest.mark.parametrize(
    ("approve", "approved"),
    [
        (lambda transfer, simulation: simulation.gas_estimate > 0, True),
        (approve_later, True),
        (lambda *_: False, False),
        (lambda *_: "no", False),
    ],
)
@pytest.mark.sockets
def test_only_true_approves(connect, sandbox, approve, approved):
    outcome = connect(limits=Limits(approve=approve)).transfer(invoice())
    assert getattr(outcome, "reason", None) == (None if approved else "not_approved")
    assert len(sends(sandbox)) == approved
