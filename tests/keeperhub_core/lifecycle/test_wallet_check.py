"""The check against the wallet: what it costs, how it catches up, and which runs are our own."""

import contextlib
import copy
import json

import attrs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keeperhub_core import CancelRefused, Limits, LookupFailed, ResolutionRefused
from keeperhub_core._lifecycle.audit import other_programs_command
from keeperhub_core._shared import cancel_command
from keeperhub_core.machine import CallNode, CallService, MemoryStore, NoReply, Notify, UseJournal
from keeperhub_core.testing import Fault
from tests.harness.faults import ConnectFault, LateRequest, SlowReply
from tests.harness.node import answer_from_ledger
from tests.harness.operations import CALL, VAULT, deploy_vault
from tests.harness.worker import VirtualWorker, submit
from tests.keeperhub_core.lifecycle.scenario import (
    COIN,
    DAY,
    HOUR,
    MINUTE,
    TASK,
    Scenario,
    asks,
    is_key_question,
    reply,
    why,
)
from tests.support import OTHER, PAYEE, Killed, at, die, invoice

HELD = ("unknown", "outside_payment", "resolve")
USDC = "0x036cbd53842c5426634e7929541ec2318f3dcf7e"


@pytest.fixture
def scenario():
    return Scenario(checks_wallet=True)


def others_pay(scenario, count=1, *, coin=False, apart=0.0, recipient=OTHER, amount="0.0001"):
    """Another program pays, with no journal."""
    body = {"chainId": 84532, "recipientAddress": recipient, "amount": amount}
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


@pytest.mark.parametrize(
    ("was_paid", "read_before_look", "is_checked"),
    [(True, True, False), (True, False, False), (False, True, True), (False, False, True)],
)
def test_a_first_read_is_the_check_only_if_it_has_what_the_last_look_found(
    scenario, was_paid, read_before_look, is_checked
):
    if was_paid:
        scenario.hub(store=MemoryStore()).transfer(invoice())
    core = scenario.core()
    machine = core.transfer(invoice())

    def advance(event=None):
        while isinstance(command := machine.advance(event, scenario.now), Notify):
            event = None
        return command

    first_read = advance()
    answer = scenario.store.use(first_read)
    scenario.run(core, core.transfer(invoice("other", amount="7")))
    command = advance(answer if read_before_look else scenario.store.use(first_read))
    assert isinstance(command, CallService if is_checked else UseJournal)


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
    outcome = scenario.hub(store=backup).transfer(invoice())
    assert (why(outcome), scenario.paid) == (HELD, 1)
    assert [each.execution_id for each in outcome.candidates] == [scenario.service.executions[0].id]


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


def test_the_list_is_not_read_for_a_journal_that_keeps_no_runs(scenario):
    def keep_no_runs(command):
        is_journal = isinstance(command, UseJournal)
        return scenario.store.use(attrs.evolve(command, read_runs=None)) if is_journal else None

    scenario.intercept = keep_no_runs
    scenario.die_at("answered", Fault.REVERT)
    assert scenario.status().reason == "reverted"
    assert "runs" not in scenario.requests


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
@pytest.mark.parametrize("fault", [None, Fault.FAILED_BUT_LANDED])
def test_a_run_is_not_let_pass_until_the_node_has_been_heard(scenario, first_reader, fault):
    if fault:
        scenario.inject(fault)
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
    hide_from_node(scenario, theirs.transaction_hash)
    assert scenario.pay(**COIN).outcome == "succeeded"


def hide_from_node(scenario, hash):
    def intercept(command):
        is_hidden = isinstance(command, CallNode) and hash in json.loads(command.body)["params"]
        return reply({"result": None}) if is_hidden else None

    scenario.intercept = intercept


def fail_elsewhere(scenario, fault):
    """Returns the outcome of a payment that fails outside the journal, among other programs."""
    scenario.inject(fault)
    outcome = scenario.hub(store=MemoryStore()).transfer(invoice(**COIN), deadline=1)
    scenario.store.use(other_programs_command(True, timeout=1))
    set_node(scenario)
    return outcome


@pytest.mark.parametrize("age", [5, HOUR, 2 * DAY])
@pytest.mark.parametrize("fault", [Fault.DROPPED, Fault.GAS_SHORTFALL])
def test_another_programs_run_that_was_never_mined_holds_nothing(scenario, fault, age):
    fail_elsewhere(scenario, fault)
    scenario.advance(age)
    assert scenario.pay("another", **COIN).outcome == "succeeded"


def test_the_node_is_asked_about_an_unmined_run_once_for_each_look_and_for_a_day(scenario):
    hash = fail_elsewhere(scenario, Fault.DROPPED).transaction_hash
    hub, asked = scenario.hub(), []
    for number, wait in enumerate([0, 0, HOUR, DAY, HOUR], start=1):
        scenario.advance(wait)
        scenario.forget()
        assert hub.transfer(invoice(f"task-{number}", amount=number)).outcome == "succeeded"
        questions = (each.body for each in scenario.commands if isinstance(each, CallNode))
        asked.append(any(hash.encode() in each for each in questions))
    assert asked == [True, False, True, True, False]


def test_a_failed_run_holds_its_task_if_it_lands_after_the_node_was_first_asked(scenario):
    hide_from_node(scenario, fail_elsewhere(scenario, Fault.FAILED_BUT_LANDED).transaction_hash)
    scenario.advance(HOUR)
    assert scenario.pay("another", recipient=OTHER, **COIN).outcome == "succeeded"
    scenario.intercept = lambda command: None
    scenario.advance(2 * DAY)
    assert (why(scenario.pay(**COIN)), scenario.paid) == (HELD, 2)


@pytest.mark.parametrize("fault", [Fault.SLOW, Fault.FAILED_BUT_LANDED])
def test_a_node_that_has_not_reached_a_run_does_not_let_it_pass(scenario, fault):
    fail_elsewhere(scenario, fault)
    scenario.advance(2 * DAY)
    scenario.service.set_node_lag(3 * DAY)
    assert (why(scenario.pay(**COIN))[:2], scenario.paid) == (("unknown", "runs_unreadable"), 1)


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


def test_the_lost_sends_of_several_tasks_each_explain_their_own_run(scenario):
    for amount in (1, 2):
        scenario.abandon(Fault.CRASH_BEFORE_BROADCAST, task_id=f"lost-{amount}", amount=amount)
        scenario.advance(HOUR)
    assert scenario.pay("another", recipient=OTHER).outcome == "succeeded"
    assert scenario.hub().audit().outside_runs == ()


# When KeeperHub cannot be used

UNREACHABLE = NoReply(sent=False, cause="no connection")
UNAUTHORIZED = reply({"error": "Unauthorized"}, 401)


def answer_with(scenario, answer, when=lambda command: isinstance(command, CallService)):
    scenario.intercept = lambda command: answer if when(command) else None


@pytest.mark.parametrize(
    ("answer", "reason"), [(UNREACHABLE, "unreachable"), (UNAUTHORIZED, "unauthorized")]
)
def test_a_task_fails_for_lack_of_keeperhub_only_if_no_stored_run_may_be_its_own(
    scenario, answer, reason
):
    scenario.hub(store=MemoryStore()).transfer(invoice())
    scenario.hub().audit()
    answer_with(scenario, answer)
    assert why(scenario.pay(deadline=5))[:2] == ("unknown", "runs_unreadable")
    assert why(scenario.pay("another", recipient=OTHER, deadline=5))[:2] == ("failed", reason)


def test_a_key_that_is_refused_only_the_list_fails_no_task(scenario):
    answer_with(scenario, UNAUTHORIZED, lambda command: asks(command, "/runs"))
    assert (why(scenario.pay()), scenario.paid) == (("unknown", "runs_unreadable", "review"), 0)


def test_a_held_task_stays_unknown_while_keeperhub_cannot_be_reached(scenario):
    hold(scenario)
    answer_with(scenario, UNREACHABLE)
    assert scenario.pay(deadline=5).outcome == "unknown"


def test_no_person_is_asked_while_the_key_may_yet_name_the_run(scenario):
    scenario.hub(store=MemoryStore()).transfer(invoice())
    answer_with(scenario, reply({}, 503), is_key_question)
    assert why(scenario.pay(deadline=5)) == ("unknown", "outside_payment", "retry")
    scenario.intercept = lambda command: None
    assert (scenario.pay().outcome, scenario.paid) == ("succeeded", 1)


def test_an_audit_that_cannot_read_the_list_raises(scenario):
    answer_with(scenario, reply({}, 503), lambda command: asks(command, "/runs"))
    with pytest.raises(LookupFailed) as raised:
        scenario.hub().audit()
    assert (raised.value.subject, raised.value.reason) == ("runs", "unavailable")


# A person and a held task


def hold(scenario):
    """Returns the id of the outside run that now holds the task."""
    theirs = scenario.hub(store=MemoryStore()).transfer(invoice())
    scenario.advance(2 * DAY)
    assert why(scenario.pay()) == HELD
    return theirs.execution_id


def test_an_audit_describes_the_run_and_names_the_task_that_it_holds(scenario):
    run_id = hold(scenario)
    (run,) = scenario.hub().audit(unresolved=scenario.hub().list("unresolved")).outside_runs
    assert (run.execution_id, run.kind, run.chain_id) == (run_id, "transfer", 84532)
    assert (run.transaction_hash, run.matches) == (scenario.service.payments[0].hash, (TASK,))


def test_a_held_task_is_declared_unpaid_only_if_its_runs_are_named(scenario):
    run_id = hold(scenario)
    with pytest.raises(ResolutionRefused, match="paid outside this journal") as raised:
        scenario.resolve(declare="unpaid")
    assert raised.value.candidates == (run_id,)
    scenario.resolve(declare="unpaid", ruled_out=raised.value.candidates)
    assert (scenario.pay().outcome, scenario.paid) == ("succeeded", 2)


def test_a_held_task_cannot_be_cancelled(scenario):
    hold(scenario)
    with pytest.raises(CancelRefused, match="may have been paid outside this journal"):
        scenario.store.use(cancel_command(TASK, by=None, now=scenario.service.now, timeout=1))


# A lost send in a backup, and a later task's run that shows no details


def crash_another_task(scenario, after):
    """Returns a task that has paid, and whose run shows nothing, this long from now."""
    scenario.advance(after)
    later = invoice("later", recipient=OTHER)
    scenario.inject(Fault.CRASH_AFTER_BROADCAST)
    with pytest.raises(Killed):
        scenario.hub(on_step=at("no_answer", die)).transfer(later)
    return later


@pytest.mark.parametrize("after", [5, 5 * MINUTE])
@pytest.mark.parametrize("fault", [Fault.REQUEST_LOST, Fault.REPLY_LOST])
def test_a_backups_lost_send_does_not_hide_a_run_that_began_after_it(scenario, fault, after):
    scenario.abandon(fault)
    backup = copy.deepcopy(scenario.store)
    later = crash_another_task(scenario, after)
    scenario.advance(2 * DAY)
    paid = scenario.paid
    assert (why(scenario.hub(store=backup).transfer(later)), scenario.paid) == (HELD, paid)
    assert len(scenario.hub(store=backup).audit().outside_runs) == 1


def back_up_during_a_send(scenario, transfer=None):
    """Returns a call that is about to send, and a copy of the journal at that moment."""
    process = scenario.process()
    call = scenario.start(process, process.core.transfer(transfer or invoice()))
    scenario.run_to(call, "send")
    return call, copy.deepcopy(scenario.store)


@pytest.mark.parametrize("fault", [None, Fault.REVERT])
def test_a_send_that_was_backed_up_in_flight_has_only_its_own_run(scenario, fault):
    call, backup = back_up_during_a_send(scenario)
    if fault:
        scenario.inject(fault)
    scenario.finish(call)
    later = crash_another_task(scenario, after=1)
    scenario.advance(2 * DAY)
    paid = scenario.paid
    assert (why(scenario.hub(store=backup).transfer(later)), scenario.paid) == (HELD, paid)


def test_a_send_that_was_backed_up_in_flight_hides_no_run_after_its_time_out(scenario):
    call, backup = back_up_during_a_send(scenario)
    scenario.cancel(call)
    later = crash_another_task(scenario, after=2 * MINUTE)
    scenario.advance(2 * DAY)
    assert (why(scenario.hub(store=backup).transfer(later)), scenario.paid) == (HELD, 1)


@pytest.mark.parametrize("restarts_after", [1, 2 * DAY])
@pytest.mark.parametrize("fault", [None, Fault.CRASH_AFTER_BROADCAST])
def test_the_run_of_a_process_that_was_killed_holds_no_other_task(scenario, fault, restarts_after):
    scenario.pay("before", amount=3)
    others_pay(scenario)
    call, _ = back_up_during_a_send(scenario)
    if fault:
        scenario.inject(fault)
    scenario.step(call)
    scenario.cancel(call)
    scenario.advance(restarts_after)
    assert scenario.pay("another", recipient=OTHER, **COIN).outcome == "succeeded"


@pytest.mark.parametrize("delay", [0, 3, 8])
def test_a_lost_sends_run_holds_no_other_task_after_a_dry_run_whose_reply_was_slow(scenario, delay):
    process = scenario.process()
    scenario.finish(scenario.start(process, process.core.transfer(invoice("before", amount=3))))
    call = scenario.start(process, process.core.transfer(invoice()))
    scenario.run_to(call, "simulate")
    scenario.step(call, SlowReply(delay))
    scenario.run_to(call, "send")
    scenario.inject(Fault.CRASH_AFTER_BROADCAST)
    while scenario.record.sends[0].lasted is None:
        scenario.step(call)
    scenario.cancel(call)
    scenario.advance(DAY)
    assert scenario.pay("another", recipient=OTHER).outcome == "succeeded"


def test_another_programs_run_after_the_time_out_casts_no_doubt_on_it(scenario):
    call, _ = back_up_during_a_send(scenario)
    scenario.inject(Fault.CRASH_AFTER_BROADCAST)
    scenario.step(call)
    scenario.cancel(call)
    scenario.advance(2)
    restarted = scenario.hub()
    assert restarted.transfer(invoice("second", recipient=OTHER)).outcome == "succeeded"
    scenario.advance(5 * MINUTE)
    scenario.inject(Fault.REVERT)  # The run then shows no details.
    others_pay(scenario, coin=True)
    scenario.advance(2 * MINUTE)
    assert restarted.transfer(invoice("third", recipient=OTHER, amount=3)).outcome == "succeeded"
    assert scenario.pay("fourth", recipient=OTHER, amount=4).outcome == "succeeded"


def test_a_late_run_that_its_own_client_saw_begin_holds_nothing_for_a_new_client(scenario):
    call, _ = back_up_during_a_send(scenario)
    scenario.inject(Fault.CRASH_AFTER_BROADCAST)
    scenario.step(call, LateRequest(5, cut=True))
    while scenario.running:  # No repeat gets through, so only the late request makes a run.
        with contextlib.suppress(LookupError):
            scenario.run_to(call, "send")
            scenario.step(call, ConnectFault.CONNECT_REFUSED)
    scenario.advance(DAY)
    assert scenario.paid == 1
    assert scenario.pay("another", recipient=OTHER).outcome == "succeeded"
    assert scenario.hub().audit().outside_runs == ()


# Outside contract calls that spend a token

TOKEN = "0x" + "7e" * 20


def others_call(scenario, function, *args, names=(), token=TOKEN):
    """Another program calls a token, and gives the parameters these names."""
    name, types = function.rstrip(")").split("(")
    inputs = [
        {"name": names[index] if names else f"arg{index}", "type": kind}
        for index, kind in enumerate(types.split(","))
    ]
    abi = {"type": "function", "name": name, "inputs": inputs, "stateMutability": "nonpayable"}
    body = {
        "chainId": 84532,
        "contractAddress": token,
        "functionName": name,
        "functionArgs": json.dumps([str(each) for each in args]),
        "abi": json.dumps([abi | {"outputs": []}]),
    }
    headers = {"Authorization": f"Bearer {scenario.service.add_key()}"}
    path = "/api/execute/contract-call"
    assert scenario.service.receive("POST", path, headers, json.dumps(body).encode()).status < 300


def pay_under_budget(scenario, amount, token=TOKEN):
    hub = scenario.hub(limits=Limits(daily_budget={token: 100}))
    return hub.transfer(invoice(f"task-{amount}", token=token, amount=amount))


@pytest.mark.parametrize("shown_by", ["our names", "other names", "the node"])
@pytest.mark.parametrize(("token", "decimals"), [(TOKEN, 8), (USDC, 6)])
@pytest.mark.parametrize("function", ["transfer(address,uint256)", "approve(address,uint256)"])
def test_an_outside_call_counts_against_its_tokens_budget(function, token, decimals, shown_by):
    scenario = Scenario(checks_wallet=True, traces=shown_by != "the node")
    scenario.service.add_token("base-sepolia", TOKEN, decimals=8, listed=False)
    if shown_by == "the node":
        set_node(scenario)
    names = ("to", "value") if shown_by == "other names" else ()
    others_call(scenario, function, OTHER, 90 * 10**decimals, names=names, token=token)
    assert pay_under_budget(scenario, 11, token).reason == "over_budget"
    assert pay_under_budget(scenario, 10, token).outcome == "succeeded"
    (run,) = scenario.hub().audit().outside_runs
    assert (run.spending.recipient, run.spending.amount) == (OTHER, 90)


@pytest.mark.parametrize(
    ("function", "last", "names"),
    [
        ("transferAndCall(address,uint256,bytes)", "0x01", ("to", "value", "data")),
        ("transferWithFee(address,uint256,uint256)", 7, ()),
        ("transferWithFee(address,uint256,uint256)", 7, ("dst", "wad", "fee")),
        ("transferWithDeadline(address,uint256,uint256)", 2 * 10**9, ("to", "amount", "until")),
    ],
)
def test_so_does_an_outside_call_of_a_variant(function, last, names):
    scenario = Scenario(checks_wallet=True, traces=True)
    scenario.service.add_contract("base-sepolia", USDC, {function: None})
    others_call(scenario, function, OTHER, 90 * 10**6, last, names=names, token=USDC)
    assert pay_under_budget(scenario, 11, USDC).reason == "over_budget"
    assert pay_under_budget(scenario, 10, USDC).outcome == "succeeded"


def rewrite_statuses(scenario, old, new):
    scenario.amend_status(lambda body: json.loads(json.dumps(body).replace(old, new)))


@pytest.mark.parametrize(
    ("symbol", "counted", "spared"), [("USDC", USDC, TOKEN), ("ABC", TOKEN, USDC)]
)
def test_an_outside_transfer_counts_against_every_budget_that_its_symbol_may_stand_for(
    scenario, symbol, counted, spared
):
    scenario.service.add_token("base-sepolia", TOKEN, listed=False)
    others_pay(scenario, amount="90")
    rewrite_statuses(scenario, "USDC", symbol)
    assert pay_under_budget(scenario, 11, counted).reason == "over_budget"
    assert pay_under_budget(scenario, 12, spared).outcome == "succeeded"


def test_an_outside_transfer_whose_amount_cannot_be_read_stops_no_other_payment(scenario):
    scenario.service.add_token("base-sepolia", TOKEN, listed=False)
    others_pay(scenario, amount="90")
    rewrite_statuses(scenario, '"90"', '"ninety"')
    assert pay_under_budget(scenario, 11).outcome == "succeeded"


def test_the_coin_that_an_outside_call_sends_counts_against_its_budget(scenario):
    scenario.service.add_contract("base-sepolia", VAULT, {"deposit() payable": None})
    deposit = attrs.evolve(CALL, function="deposit() payable", args=(), value="0.009")
    scenario.hub(store=MemoryStore()).call(deposit).raise_for_outcome()
    set_node(scenario)
    hub = scenario.hub(limits=Limits(daily_budget={"native": "0.01"}))
    assert hub.transfer(invoice("more", token="native", amount="0.002")).reason == "over_budget"
    assert hub.transfer(invoice(**COIN)).outcome == "succeeded"


def is_contract_read(command):
    return asks(command, "contract-call")


def test_a_tokens_decimals_are_read_once_and_a_failed_read_counts_nothing_as_zero(scenario):
    scenario.service.add_token("base-sepolia", TOKEN, decimals=8, listed=False)
    for _ in range(3):
        others_call(scenario, "transfer(address,uint256)", OTHER, 30 * 10**8)
    scenario.intercept = lambda command: reply({}, 503) if is_contract_read(command) else None
    assert why(pay_under_budget(scenario, 11))[0] == "unknown"
    scenario.intercept = lambda command: None
    scenario.forget()
    assert pay_under_budget(scenario, 11).reason == "over_budget"
    assert sum(map(is_contract_read, scenario.commands)) == 1


def test_a_call_of_a_token_with_no_decimals_counts_in_base_units(scenario):
    scenario.service.add_token("base-sepolia", TOKEN, decimals=8, listed=False)
    others_call(scenario, "transfer(address,uint256)", OTHER, 90)
    reverted = reply({"error": "Contract call failed: execution reverted"}, 400)
    scenario.intercept = lambda command: reverted if is_contract_read(command) else None
    assert pay_under_budget(scenario, 11).reason == "over_budget"


def test_an_outside_call_that_was_first_read_as_a_candidate_counts(scenario):
    scenario.service.add_token("base-sepolia", TOKEN, decimals=8, listed=False)
    deploy_vault(scenario.service)
    scenario.inject(Fault.REQUEST_LOST)
    with pytest.raises(Killed):
        scenario.hub(on_step=at("no_answer", die)).call(CALL)
    others_call(scenario, "transfer(address,uint256)", OTHER, 90 * 10**8)
    scenario.advance(HOUR)
    assert scenario.hub().call(CALL).outcome == "succeeded"
    assert pay_under_budget(scenario, 11).reason == "over_budget"
    assert pay_under_budget(scenario, 10).outcome == "succeeded"


@settings(max_examples=25, deadline=None)
@given(
    decimals=st.integers(0, 18),
    amounts=st.lists(st.integers(1, 60), min_size=1, max_size=4),
    names=st.sampled_from([(), ("to", "value"), ("_to", "_amount"), ("dst", "wad")]),
    has_trace=st.booleans(),
)
def test_outside_calls_and_tasks_together_stay_within_a_budget(decimals, amounts, names, has_trace):
    scenario = Scenario(checks_wallet=True, traces=has_trace)
    scenario.service.add_token("base-sepolia", TOKEN, decimals=decimals, listed=False)
    if not has_trace:
        set_node(scenario)
    *theirs, ours = amounts
    for amount in theirs:
        units = amount * 10**decimals
        others_call(scenario, "transfer(address,uint256)", OTHER, units, names=names)
    assert (pay_under_budget(scenario, ours).outcome == "succeeded") == (sum(amounts) <= 100)
