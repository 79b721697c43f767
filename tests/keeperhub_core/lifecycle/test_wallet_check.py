"""The check against the wallet: what it costs, how it catches up, and which runs are our own."""

import copy
import json

import pytest

from keeperhub_core import Limits
from keeperhub_core._lifecycle.audit import other_programs_command
from keeperhub_core.machine import CallNode, MemoryStore
from keeperhub_core.testing import Fault
from tests.harness.node import answer_from_ledger
from tests.harness.worker import VirtualWorker, submit
from tests.keeperhub_core.lifecycle.scenario import COIN, DAY, HOUR, MINUTE, Scenario, reply, why
from tests.support import OTHER, PAYEE, invoice

HELD = ("unknown", "outside_payment", "resolve")
USDC = "0x036cbd53842c5426634e7929541ec2318f3dcf7e"


@pytest.fixture
def scenario():
    return Scenario(checks_wallet=True)


def others_pay(scenario, count=1, *, coin=False, apart=0.0):
    """Another program pays another recipient, with no journal."""
    body = {"chainId": 84532, "recipientAddress": OTHER, "amount": "0.0001"}
    body |= {} if coin else {"tokenAddress": USDC}
    service = scenario.service
    headers = {"Authorization": f"Bearer {service.add_key()}"}
    for _ in range(count):
        service.receive("POST", "/api/execute/transfer", headers, json.dumps(body).encode())
        service.advance(apart)


def test_steady_work_adds_one_look_up_a_minute(scenario):
    hub = scenario.hub()
    for number in range(30):
        assert hub.transfer(invoice(f"task-{number}", amount=number + 1)).outcome == "succeeded"
        scenario.advance(10)
    counts = {kind: scenario.requests.count(kind) for kind in scenario.requests}
    assert counts == {"runs": 5, "simulate": 30, "send": 30, "status": 30}


def test_calls_at_once_share_one_look_and_do_not_read_each_others_runs():
    scenario = Scenario(checks_wallet=True, send_time=7, latency=0.1)
    core = scenario.core()
    tasks = [invoice(f"task-{number}", **COIN | {"amount": "0.0001"}) for number in range(30)]
    outcomes = scenario.run_many(core, (core.transfer(each, queued=True) for each in tasks), 30)
    assert {each.outcome for each in outcomes} == {"succeeded"}
    assert (scenario.requests.count("runs"), scenario.requests.count("status")) == (4, 30)


@pytest.mark.parametrize("apart", [0, 0.4], ids=["in one second", "spread out"])
def test_catching_up_is_stored_and_each_call_answers_by_its_deadline(apart):
    scenario = Scenario(checks_wallet=True, latency=1)
    others_pay(scenario, 250, apart=apart)
    scenario.advance(HOUR)
    scenario.forget()
    for _ in range(100):
        began = scenario.service.now
        outcome = scenario.pay(deadline=20)
        assert scenario.service.now - began <= 20
        if scenario.requests.count("status") >= 250 and list(scenario.store):
            break
        assert (why(outcome)[:2], list(scenario.store)) in [
            (("unknown", reason), []) for reason in ("catching_up", "runs_unreadable")
        ]
    assert scenario.pay().outcome == "succeeded"
    assert 250 < scenario.requests.count("status") < 270  # A deadline can cut one read short.


def test_a_look_that_is_cut_short_goes_on_from_its_gap():
    scenario = Scenario(checks_wallet=True, latency=1)
    first = scenario.hub(store=MemoryStore()).transfer(invoice())
    others_pay(scenario, 450, apart=1)
    scenario.advance(2 * DAY)
    scenario.forget()
    for _ in range(3):
        assert why(scenario.pay(deadline=2.9))[0] == "unknown"
    assert "status" not in scenario.requests[:5]
    outcome = scenario.pay(deadline=HOUR)
    assert [each.execution_id for each in outcome.candidates] == [first.execution_id]
    assert scenario.requests.count("runs") <= 10


@pytest.mark.parametrize("days", [-400, 100, 4000])
def test_a_wrong_wall_clock_hides_no_run(scenario, days):
    scenario.hub(store=MemoryStore()).transfer(invoice())
    scenario.advance(89 * DAY)
    scenario.wall_offset = days * DAY
    assert why(scenario.pay()) == HELD


def test_a_run_that_began_under_a_running_client_is_another_programs(scenario):
    hub = scenario.hub()
    hub.transfer(invoice("first"))
    scenario.advance(2)
    others_pay(scenario, coin=True)
    scenario.advance(2 * MINUTE)
    assert hub.transfer(invoice("second", **COIN)).outcome == "succeeded"
    assert scenario.pay("after-a-restart", **COIN).outcome == "succeeded"
    others_pay(scenario, coin=True)
    assert why(scenario.pay(**COIN)) == HELD


def test_an_equal_payment_holds_even_under_a_running_client(scenario):
    hub = scenario.hub()
    hub.transfer(invoice("first", amount=9))
    scenario.advance(2)
    scenario.hub(store=MemoryStore()).transfer(invoice("theirs"))
    scenario.advance(2 * MINUTE)
    assert why(hub.transfer(invoice())) == HELD


def test_a_run_in_progress_is_waited_for():
    scenario = Scenario(checks_wallet=True, send_time=8)
    others_pay(scenario)
    assert scenario.pay().outcome == "succeeded"


def test_a_run_that_failed_for_certain_holds_nothing(scenario):
    scenario.inject(Fault.REVERT)
    scenario.hub(store=MemoryStore()).transfer(invoice())
    assert (scenario.pay().outcome, scenario.paid) == ("succeeded", 1)


@pytest.mark.parametrize("declare", [None, "paid", "unpaid"])
def test_our_own_crashed_run_is_never_outside(scenario, declare):
    scenario.abandon(Fault.CRASH_BEFORE_BROADCAST)
    scenario.advance(3 * HOUR)
    if declare:
        scenario.resolve(declare=declare)
    assert scenario.pay("another", recipient=OTHER, **COIN).outcome == "succeeded"
    assert scenario.hub().audit().outside_runs == ()
    if declare == "unpaid":
        assert scenario.pay().outcome == "succeeded"


def test_one_open_send_does_not_explain_two_runs(scenario):
    scenario.abandon(**COIN)
    backup = copy.deepcopy(scenario.store)
    later = invoice("later", recipient=OTHER, **COIN)
    assert scenario.hub().transfer(later).outcome == "succeeded"
    scenario.advance(2 * DAY)
    assert (why(scenario.hub(store=backup).transfer(later)), scenario.paid) == (HELD, 2)


def test_a_backups_open_send_is_not_repeated_after_a_later_send_crashed(scenario):
    scenario.abandon(Fault.REQUEST_LOST)
    backup = copy.deepcopy(scenario.store)
    scenario.advance(HOUR)
    scenario.abandon(Fault.CRASH_AFTER_BROADCAST)
    scenario.advance(HOUR)
    assert (why(scenario.hub(store=backup).transfer(invoice())), scenario.paid) == (HELD, 1)


def test_a_backups_failed_attempt_is_not_the_verdict_if_a_later_one_paid(scenario):
    scenario.die_at("answered", Fault.REVERT)
    backup = copy.deepcopy(scenario.store)
    assert [scenario.pay().outcome, scenario.pay().outcome] == ["failed", "succeeded"]
    scenario.advance(2 * DAY)
    assert why(scenario.hub(store=backup).status(task_id="invoice-42")) == HELD


def test_a_lost_reply_is_not_settled_by_its_details_once_others_have_paid_the_same(scenario):
    theirs = scenario.hub(store=MemoryStore()).transfer(invoice("theirs"))
    scenario.advance(2 * DAY)
    scenario.pay()
    scenario.resolve(declare="unpaid", ruled_out=[theirs.execution_id])
    scenario.abandon()
    scenario.advance(2 * DAY)
    assert "another program makes equal ones" in scenario.status().message


def test_a_status_that_cannot_be_read_rules_nothing_out(scenario):
    others_pay(scenario)
    scenario.inject(Fault.NOT_FOUND, on="status", times=None)
    assert (why(scenario.pay())[:2], scenario.paid) == (("unknown", "runs_unreadable"), 1)


def test_a_preview_reports_the_hold_and_stores_no_task(scenario):
    scenario.hub(store=MemoryStore()).transfer(invoice())
    assert scenario.hub().simulate(invoice()).reason == "outside_payment"
    assert list(scenario.store) == []


def test_nobody_is_asked_to_approve_a_task_that_may_be_paid(scenario):
    scenario.hub(store=MemoryStore()).transfer(invoice())
    scenario.advance(2 * DAY)
    hub = scenario.hub(limits=Limits(ask_above={"USDC": 1}, recipients=[PAYEE]))
    assert hub.request_approval(invoice()) is None
    assert why(hub.transfer(invoice())) == HELD


def test_a_backups_open_send_of_a_token_does_not_explain_a_payment_of_the_coin(scenario):
    scenario.abandon()
    backup = copy.deepcopy(scenario.store)
    later = invoice("later", recipient=OTHER, **COIN)
    assert scenario.hub().transfer(later).outcome == "succeeded"
    scenario.advance(2 * DAY)
    assert (why(scenario.hub(store=backup).transfer(later)), scenario.paid) == (HELD, 2)


@pytest.mark.parametrize("details", [{}, COIN], ids=["token", "coin"])
def test_the_run_of_a_lost_reply_that_was_declared_paid_does_not_hold_next_week(scenario, details):
    scenario.abandon(**details)
    scenario.advance(2 * DAY)
    scenario.resolve(declare="paid")
    scenario.advance(5 * DAY)
    assert (scenario.pay("invoice-43", **details).outcome, scenario.paid) == ("succeeded", 2)


def test_a_slow_list_and_a_wall_clock_that_is_ahead_leave_no_gap(scenario):
    others_pay(scenario)
    scenario.latency, scenario.wall_offset = 11, 5 * DAY
    assert scenario.pay("first", amount=3, deadline=HOUR).outcome == "succeeded"
    scenario.latency = scenario.wall_offset = 0
    backup = copy.deepcopy(scenario.store)
    scenario.pay()
    scenario.advance(2 * DAY)
    assert (why(scenario.hub(store=backup).transfer(invoice())), scenario.paid) == (HELD, 3)


@pytest.mark.parametrize("idle_for", [0, HOUR])
@pytest.mark.parametrize("details", [{}, COIN], ids=["token", "coin"])
def test_a_journal_that_is_restored_under_a_worker_pays_nothing_again(scenario, details, idle_for):
    worker = VirtualWorker(scenario)
    submit(scenario, invoice("first", amount=3))
    scenario.wait(10)
    submit(scenario, invoice(**details))
    backup = copy.deepcopy(scenario.store)
    scenario.wait(10)
    scenario.advance(2 * DAY)
    submit(scenario, invoice("last", amount=4))
    scenario.wait(10)
    scenario.advance(idle_for)
    worker.process.store = backup
    scenario.wait(10)
    assert (why(worker.outcomes[-1]), scenario.paid) == (HELD, 3)


def set_node(scenario, is_up=True):
    scenario.settings = {"chain_ids": frozenset({84532})}
    scenario.node = lambda ask: answer_from_ledger(scenario.service, ask) if is_up else None


@pytest.mark.parametrize("first_reader", ["has no node", "has a node that is down"])
def test_a_run_is_not_let_pass_until_the_node_has_been_heard(scenario, first_reader):
    scenario.hub(store=MemoryStore()).transfer(invoice(**COIN))
    scenario.advance(2 * DAY)
    scenario.store.use(other_programs_command(True, timeout=1))
    if first_reader == "has no node":
        scenario.hub().audit()
    else:
        set_node(scenario, is_up=False)
        assert why(scenario.pay(**COIN)) == ("unknown", "runs_unreadable", "retry")
    set_node(scenario)
    assert (why(scenario.pay(**COIN)), scenario.paid) == (HELD, 1)
    assert scenario.pay("another", recipient=OTHER, **COIN).outcome == "succeeded"


def test_a_run_that_a_running_client_read_while_the_node_was_down_is_read_again(scenario):
    set_node(scenario)
    hub = scenario.hub()
    hub.transfer(invoice("first"))
    scenario.advance(2)
    scenario.hub(store=MemoryStore()).transfer(invoice(**COIN))
    scenario.advance(2 * MINUTE)
    set_node(scenario, is_up=False)
    assert hub.transfer(invoice("token", amount=2)).outcome == "succeeded"
    set_node(scenario)
    scenario.advance(2 * DAY)
    assert (why(hub.transfer(invoice(**COIN))), scenario.paid) == (HELD, 3)


def test_another_programs_run_that_the_node_has_pruned_holds_nothing(scenario):
    theirs = scenario.hub(store=MemoryStore()).transfer(invoice("theirs", **COIN))
    scenario.advance(60 * DAY)
    scenario.store.use(other_programs_command(True, timeout=1))
    set_node(scenario)

    def prune(command):
        is_pruned = isinstance(command, CallNode) and theirs.transaction_hash in str(command.body)
        return reply({"result": None}) if is_pruned else None

    scenario.intercept = prune
    assert scenario.pay(**COIN).outcome == "succeeded"


def test_a_lost_send_whose_run_has_been_found_explains_no_other(scenario):
    scenario.abandon()
    backup = copy.deepcopy(scenario.store)
    later = invoice("later", recipient=OTHER)
    scenario.inject(Fault.CRASH_AFTER_BROADCAST)
    scenario.hub().transfer(later)
    scenario.advance(2 * DAY)
    restored = scenario.hub(store=backup)
    assert restored.transfer(invoice()).outcome == "succeeded"
    assert (why(restored.transfer(later)), scenario.paid) == (HELD, 2)
