"""Every journal keeps outside runs alike, through a client that has lost its first journal."""

import pytest

from keeperhub_async import KeeperHub
from keeperhub_async.testing import Fault, Sandbox
from keeperhub_core import Limits
from keeperhub_core._shared import RunQuery
from keeperhub_core.machine import UseJournal
from tests.support import OTHER, QUICK, Killed, at, die, invoice

DAY = 86_400


@pytest.fixture
def sandbox():
    with Sandbox(poll_interval=0.01, rate_limit=None) as sandbox:
        yield sandbox


@pytest.fixture
def client(sandbox):
    usual = {"api_key": sandbox.api_key, "base_url": sandbox.url, "policy": QUICK}
    return lambda journal, **settings: KeeperHub(journal=journal, **usual | settings)


def test_runs_hold_and_count_until_they_are_attached_or_accepted(journal, client, sandbox):
    with client(":memory:") as lost:
        ours = lost.transfer(invoice())
        sandbox.advance(2 * DAY)
        theirs = lost.transfer(invoice("theirs", recipient=OTHER, amount=7))
    limits = Limits(daily_budget={"USDC": 100})
    with client(journal, limits=limits) as hub, client(journal, namespace="b") as other:
        assert hub.transfer(invoice()).reason == "outside_payment"
        assert hub.budgets()[0].used == 10  # Both runs, and the unresolved task.
        runs = [run.execution_id for run in other.journal.outside_runs()]
        assert runs == [ours.execution_id, theirs.execution_id]

        hub.resolve("invoice-42", execution_id=ours.execution_id, note="It is ours.")
        other.accept_runs([theirs.execution_id])
        assert (hub.budgets()[0].used, hub.audit().agrees, hub.journal.check()) == (1.5, True, [])


def test_a_token_known_only_by_its_symbol_counts_against_other_tokens(journal, client, sandbox):
    token = "0x" + "7e" * 20
    sandbox.add_token("base-sepolia", token, listed=False)
    with client(":memory:") as lost:
        lost.transfer(invoice("first", token=token, amount=90))
    with client(journal, limits=Limits(daily_budget={token: 100, "USDC": 100})) as hub:
        assert hub.transfer(invoice("second", token=token, amount=91)).reason == "over_budget"
        assert hub.transfer(invoice("usdc", amount=92)).outcome == "succeeded"


def test_a_lost_send_explains_its_run_in_every_namespace(journal, client, sandbox):
    sandbox.inject(Fault.CRASH_BEFORE_BROADCAST)
    with client(journal, on_step=at("no_answer", die)) as hub, pytest.raises(Killed):
        hub.transfer(invoice())
    sandbox.advance(DAY)
    with client(journal, namespace="b") as hub:
        assert hub.transfer(invoice("another", amount=2)).outcome == "succeeded"


def test_another_organisations_runs_hold_nothing(journal, client, sandbox):
    coin = {"token": "native", "amount": "0.001"}
    with client(":memory:") as lost:
        lost.transfer(invoice("theirs", **coin))
    with client(journal) as hub:
        assert hub.transfer(invoice("elsewhere", chain="base-mainnet")).outcome == "succeeded"
    with client(journal, api_key=sandbox.add_key(wallet="0x" + "ab" * 20)) as hub:
        assert hub.transfer(invoice(**coin)).outcome == "succeeded"


def test_a_query_can_read_the_equal_tasks_of_other_namespaces(journal, client, sandbox):
    for namespace, fault in [("a", Fault.REQUEST_LOST), ("b", Fault.REPLY_LOST)]:
        sandbox.inject(fault)
        hub = client(journal, namespace=namespace, on_step=at("no_answer", die))
        with hub, pytest.raises(Killed):
            hub.transfer(invoice(namespace))
    sandbox.advance(2 * DAY)
    with client(journal, namespace="a") as hub:
        assert "an equal task may have made it" in hub.status(task_id="a").message


def test_a_query_can_select_the_runs_of_a_period(journal, client, sandbox):
    with client(":memory:") as lost:
        for amount in (1, 2, 3):
            lost.transfer(invoice(f"task-{amount}", amount=amount))
            sandbox.advance(DAY)
    with client(journal) as hub:
        run = hub.audit().outside_runs[1]
        hub.accept_runs([run.execution_id])
        began = run.started_at.timestamp()
        query = RunQuery(period=(began - 1, began + 1), includes_closed=True)
        stored = hub.journal.use(UseJournal(task_id=None, timeout=5, read_runs=query))
    assert list(stored.outside_runs) == [run.execution_id]
