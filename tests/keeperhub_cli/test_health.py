"""What needs a person: the command, the method behind it, and the gauges."""

import contextlib
import time

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

from keeperhub_async import JournalClient, KeeperHub
from keeperhub_async.testing import Fault
from keeperhub_core import Limits
from tests.keeperhub_async.journals.support import invoice, run_sql
from tests.keeperhub_cli.running import leave_unanswered
from tests.support import QUICK

pytestmark = pytest.mark.slow

HOUR, DAY = 3600, 86400


@pytest.fixture
def hub(sandbox):
    with KeeperHub(policy=QUICK) as hub:
        yield hub


@pytest.fixture
def wait(sandbox, monkeypatch):
    def wait(seconds):
        clock = time.time
        monkeypatch.setattr(time, "time", lambda: clock() + seconds)
        sandbox.advance(seconds)

    return wait


@pytest.fixture
def problems(cli):
    def problems():
        result = cli("health --json")
        assert result.code == (1 if result.json["problems"] else 0)
        return {each["kind"]: each["task_ids"] for each in result.json["problems"]}

    return problems


def test_a_missing_journal_is_not_healthy(cli):
    typo = cli("health --journal typo.db")
    assert (typo.code, "Check --journal" in typo.err) == (2, True)


def test_an_unknown_needs_a_person_after_an_hour(cli, hub, sandbox, wait, problems):
    leave_unanswered(cli, sandbox)
    assert problems() == {}
    wait(HOUR + 1)
    assert problems() == {"unknown": ["inv-1"]}
    assert "inv-1" in cli("health").out
    hub.resume()
    assert problems() == {}


def test_an_approval_needs_a_person_while_it_waits_and_once_it_expires(hub, wait, problems):
    limits = Limits(ask_above={"USDC": 1})
    for name, amount in (("a", "2"), ("b", "3")):
        hub.transfer(invoice(name, amount), limits=limits)
    hub.submit(invoice("c", "4"), hold=True, by="bob")
    hub.approve("b", fingerprint=hub.journal.approval("b").fingerprint, by="ann")
    assert problems() == {"waiting_approval": ["a", "c"]}
    wait(40 * DAY)
    hub.work(until_idle=True)
    assert hub.show("c").state == "failed"
    assert sorted(problems()["expired_approval"]) == ["a", "b", "c"]
    for name in "abc":
        hub.cancel(name)
    assert problems() == {}


def test_a_queue_is_stalled_only_while_nothing_is_paid(cli, hub, wait, problems):
    hub.submit(invoice("a"))
    assert problems() == {}
    wait(301)
    assert problems() == {"stalled_queue": ["a"]}
    assert "No worker is running" in " ".join(cli("health").out.split())
    hub.transfer(invoice("b", "2"))
    assert problems() == {}


def test_low_funds(hub, sandbox, wait, problems):
    sandbox.set_balance("base-sepolia", "USDC", 1)
    hub.submit(invoice("a", "50"))
    with hub.journal as journal:
        hub.work(deliveries=[lambda: hub.close() if journal.health().problems else 0.01])
    wait(HOUR)
    assert problems() == {"low_funds": ["a"]}


def test_a_transfer_that_lacked_funds_is_reported_for_a_day(hub, sandbox, wait, problems):
    sandbox.set_balance("base-sepolia", "USDC", 1)
    assert hub.transfer(invoice("a", "50")).reason == "insufficient_balance"
    assert problems() == {"low_funds": ["a"]}
    wait(DAY + 1)
    assert problems() == {}


def test_a_queue_that_the_wallet_will_not_cover_is_reported_before_it_is_tried(
    hub, sandbox, problems, monkeypatch
):
    sandbox.set_balance("base-sepolia", "USDC", 10)
    for name, amount in (("c", "6"), ("b", "5"), ("a", "4")):
        hub.submit(invoice(name, amount))
    assert problems() == {"low_funds": ["b"]}
    sandbox.set_balance("base-sepolia", "USDC", 15)
    assert problems() == {}
    monkeypatch.setenv("KEEPERHUB_API_KEY", "kh_revoked")
    assert problems() == {"unknown_funds": ["c", "b", "a"]}
    monkeypatch.delenv("KEEPERHUB_API_KEY")
    assert problems() == {}


def test_a_send_that_never_arrived_is_reported_until_it_is_paid(cli, hub, sandbox, wait, problems):
    leave_unanswered(cli, sandbox, fault=Fault.REQUEST_LOST)
    wait(2 * DAY)
    cli("reconcile")
    assert problems() == {"never_arrived": ["inv-1"]}
    transfer = hub.show("inv-1").operation
    sandbox.inject(Fault.REVERT)
    assert hub.transfer(transfer).reason == "reverted"
    assert problems() == {"never_arrived": ["inv-1"]}
    hub.transfer(transfer)
    assert problems() == {}


def test_a_cancelled_task_whose_send_never_arrived_needs_nobody(cli, hub, sandbox, wait, problems):
    leave_unanswered(cli, sandbox, fault=Fault.REQUEST_LOST)
    wait(2 * DAY)
    cli("reconcile")
    hub.cancel("inv-1")
    assert problems() == {}


def test_an_outside_payment(cli, hub, wait, problems):
    with KeeperHub(journal=":memory:", policy=QUICK) as other:
        run = other.transfer(invoice("theirs")).execution_id
    wait(HOUR)
    assert hub.transfer(invoice("ours")).reason == "outside_payment"
    (problem,) = hub.journal.health().problems
    assert (problem.task_ids, problem.execution_ids) == (("ours",), (run,))
    hub.journal.accept_runs([run])
    hub.transfer(invoice("ours"))
    assert problems() == {}


def test_an_unreadable_task_is_reported(hub, problems):
    hub.submit(invoice("a"), hold=True, by="ann")
    run_sql(hub.journal.journal, "UPDATE keeperhub_tasks SET document = 'damaged'")
    assert problems() == {"unreadable": ["a"]}


def test_the_gauges_of_two_namespaces(hub):
    reader = InMemoryMetricReader()
    provider = MeterProvider([reader], shutdown_on_exit=False)
    with contextlib.closing(JournalClient(namespace="shop")) as shop:
        hub.journal.export_gauges(provider)
        shop.export_gauges(provider)
        hub.submit(invoice("a"))
        shop.submit(invoice("b", "2"), hold=True, by="ann")
        (resource,) = reader.get_metrics_data().resource_metrics
    assert {
        (metric.name, *point.attributes.values(), point.value)
        for scope in resource.scope_metrics
        for metric in scope.metrics
        for point in metric.data.data_points
        if point.value
    } == {
        ("keeperhub.backlog", "queued", 1),
        ("keeperhub.backlog", "held", "shop", 1),
        ("keeperhub.problems", "waiting_approval", "shop", 1),
    }


def test_the_worker_reports_the_gauges_to_the_global_provider(cli, hub, monkeypatch):
    reader = InMemoryMetricReader()
    provider = MeterProvider([reader], shutdown_on_exit=False)
    monkeypatch.setattr("opentelemetry.metrics.get_meter_provider", lambda: provider)
    hub.submit(invoice("a"), hold=True, by="ann")
    assert cli("worker --until-idle --gauges").code == 0
    (resource,) = reader.get_metrics_data().resource_metrics
    backlog, _ = resource.scope_metrics[0].metrics
    assert [point.value for point in backlog.data.data_points] == [0, 1, 0]
