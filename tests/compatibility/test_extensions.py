"""A driver and a journal written for the first release still pay once and enforce budgets."""

import importlib
import secrets

import anyio
import pytest

from keeperhub_async import AsyncKeeperHub, KeeperHub
from keeperhub_async.testing import Fault, Sandbox
from keeperhub_core import Failed, JournalError, Limits, Policy, Succeeded, Transfer
from keeperhub_core import machine as m
from tests.compatibility.first_release_journals import BudgetStore, MinimalJournal

POLICY = Policy(deadline=20, backoff=0.005, max_backoff=0.02)
BUDGET = Limits(daily_budget={"USDC": "4"})


def invoice(task_id, amount="1.5"):
    payee = "0x" + "c4" * 20
    return Transfer(task_id=task_id, chain=84532, recipient=payee, amount=amount, token="USDC")


@pytest.fixture
def sandbox():
    with Sandbox() as sandbox:
        yield sandbox


@pytest.fixture
def driver(sandbox, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KEEPERHUB_API_KEY", sandbox.api_key)
    monkeypatch.setenv("KEEPERHUB_BASE_URL", sandbox.url)
    return importlib.reload(importlib.import_module("tests.compatibility.first_release_driver"))


def through_driver(driver, limits):
    def pay(transfer):
        seed = secrets.token_hex(8)
        core = m.Core(api_key=driver.API_KEY, seed=seed, policy=POLICY, limits=limits)
        return driver.run(core.transfer(transfer))

    return pay


@pytest.fixture(params=["driver with budgets", "journal, sync", "journal, async"])
def payer(request, sandbox, driver):
    """Gives, for some limits, a function that pays with a new client over the same storage."""
    settings = {"api_key": sandbox.api_key, "base_url": sandbox.url, "policy": POLICY}
    settings["journal"] = MinimalJournal()
    driver.use_journal = BudgetStore().use

    def payer(limits=None):
        def pay_sync(transfer):
            with KeeperHub(**settings, limits=limits) as hub:
                return hub.transfer(transfer)

        async def pay_async(transfer):
            async with AsyncKeeperHub(**settings, limits=limits) as hub:
                return await hub.transfer(transfer)

        return {
            "driver with budgets": through_driver(driver, limits),
            "journal, sync": pay_sync,
            "journal, async": lambda transfer: anyio.run(pay_async, transfer),
        }[request.param]

    return payer


def assert_pays_once(sandbox, pay):
    sandbox.inject(Fault.REPLY_LOST)
    first = pay(invoice("invoice-42"))
    sandbox.advance(2 * 86_400)  # KeeperHub has forgotten the key, so only the journal protects.
    again = pay(invoice("invoice-42"))
    assert isinstance(first, Succeeded)
    assert again.transaction_hash == first.transaction_hash
    assert len(sandbox.payments) == 1


def test_the_driver_pays_once(sandbox, driver):
    assert_pays_once(sandbox, through_driver(driver, None))


def test_the_driver_refuses_a_budget_that_it_cannot_keep(sandbox, driver):
    with pytest.raises(JournalError, match="keeps no budgets"):
        through_driver(driver, BUDGET)(invoice("invoice-42"))
    assert sandbox.payments == []


def test_the_driver_keeps_limits_that_need_no_history(sandbox, driver):
    pay = through_driver(driver, Limits(max_per_transfer={"USDC": "2"}))
    assert pay(invoice("large", "3")).reason == "not_allowed"
    assert isinstance(pay(invoice("small")), Succeeded)


def test_custom_storage_pays_once(sandbox, payer):
    assert_pays_once(sandbox, payer())


def test_custom_storage_enforces_a_budget(sandbox, payer):
    pay = payer(BUDGET)
    outcomes = [pay(invoice(task_id)) for task_id in "abc"]
    assert [type(outcome) for outcome in outcomes] == [Succeeded, Succeeded, Failed]
    assert outcomes[2].reason == "over_budget"
    assert len(sandbox.payments) == 2


def test_custom_storage_refuses_a_duplicate(sandbox, payer):
    pay = payer(Limits(duplicate_window=600))
    assert isinstance(pay(invoice("a")), Succeeded)
    assert pay(invoice("b")).reason == "duplicate"
    assert len(sandbox.payments) == 1


def test_the_minimal_journal_lists_its_tasks(sandbox):
    with KeeperHub(api_key=sandbox.api_key, base_url=sandbox.url, journal=MinimalJournal()) as hub:
        hub.transfer(invoice("a"))
        assert [(task.task_id, task.state) for task in hub.list()] == [("a", "paid")]
