"""What comes just before a send: the dry run, the look-ups, the turns and the request itself."""

import json
from decimal import Decimal

import pytest
from attrs import evolve

from keeperhub_core import AllowedCall, Budget, ClientBusy, JournalError, JournalTimeout, Limits
from keeperhub_core.machine import SpendingTotal, Stored, UseJournal
from keeperhub_core.testing import Fault
from tests.harness.faults import SlowReply
from tests.keeperhub_core.lifecycle.node import give_node, log
from tests.keeperhub_core.lifecycle.scenario import (
    HOUR,
    TASK,
    UNPAID,
    Scenario,
    is_send,
    reply,
    why,
)
from tests.support import PAYEE, at, invoice
from tests.vault import CHAIN, VAULT, add_vault, call

TOKEN = "0x" + "a1" * 20
TRANSFER = "transfer(address,uint256)"


def start(scenario, process, task_id=TASK, **options):
    return scenario.start(process, process.core.transfer(invoice(task_id), **options))


def sent(scenario):
    return [each for each in scenario.commands if is_send(each)]


def lease_names(scenario):
    uses = (each for each in scenario.commands if isinstance(each, UseJournal))
    return {each.lease.name for each in uses if each.lease}


def hide_the_wallet_from_dry_runs(scenario):
    def rewrite(command, answer):
        if b"simulate" not in command.body:
            return answer
        return evolve(answer, body=json.dumps(json.loads(answer.body) | {"from": None}).encode())

    scenario.rewrite = rewrite


def declare_unpaid(scenario, fault, after):
    scenario.pay_with(fault)
    scenario.advance(after)
    assert why(scenario.resolve(declare="unpaid")) == UNPAID
    scenario.forget()


# The dry run and the look-ups


@pytest.mark.parametrize("after_recording", [0, 10])
@pytest.mark.parametrize(("seconds", "dry_runs"), [(299.5, 1), (300, 2)])
def test_a_dry_run_allows_a_send_for_five_minutes(scenario, after_recording, seconds, dry_runs):
    pauses = {"simulated": seconds - after_recording, "sending": after_recording}
    paid = scenario.pay(
        deadline=HOUR, on_step=lambda step: scenario.advance(pauses.pop(step.kind, 0))
    )
    assert (paid.outcome, scenario.requests.count("simulate")) == ("succeeded", dry_runs)


def test_a_recheck_that_lapses_just_before_the_send_is_made_again(scenario):
    declare_unpaid(scenario, Fault.GAS_SHORTFALL, 25 * HOUR)
    pauses = {"simulating": 290, "sending": 10}
    scenario.pay(deadline=HOUR, on_step=lambda step: scenario.advance(pauses.pop(step.kind, 0)))
    counted = [kind for kind in scenario.requests if kind in ("simulate", "send", "status")]
    assert counted == ["status", "simulate", "status", "send", "status"]


def test_the_wallet_is_looked_up_if_the_dry_run_does_not_name_it(scenario):
    hide_the_wallet_from_dry_runs(scenario)
    scenario.pay()
    assert scenario.record.wallet == scenario.service.wallet


def test_a_shortfall_says_so_if_the_safes_cannot_be_read(scenario):
    scenario.service.set_balance(CHAIN, invoice().token, 0)
    scenario.inject(Fault.SERVER_ERROR, on="other")
    assert scenario.pay().message.endswith("could not be read; if one does, fund it too.")


def test_the_node_is_asked_whether_a_contract_has_code(scenario, monkeypatch):
    monkeypatch.setattr(type(give_node(scenario)), "eth_getCode", lambda *_: "0x")
    outcome = scenario.hub().call(call())
    assert (outcome.reason, outcome.vouched_by, scenario.requests) == ("invalid_input", "chain", [])


@pytest.mark.parametrize(("decimals", "words"), [(None, "no usable decimals"), (0, "more than 5")])
def test_a_token_call_that_breaks_a_limit_is_not_simulated(scenario, decimals, words):
    functions = {} if decimals is None else {"decimals() returns (uint8)": decimals}
    scenario.service.add_contract(CHAIN, TOKEN, functions | {TRANSFER: None})
    limits = Limits(
        calls=[AllowedCall(contract=TOKEN, function=TRANSFER)], max_per_transfer={TOKEN: 5}
    )
    outcome = scenario.hub(limits=limits).call(call(TRANSFER, [PAYEE, 6], contract=TOKEN))
    assert (outcome.reason, scenario.steps("simulating")) == ("not_allowed", [])
    assert words in outcome.message


def test_a_relayed_call_has_the_events_of_the_nodes_receipt(scenario):
    add_vault(scenario.service)
    node = give_node(scenario)
    node.sender, node.logs = PAYEE, [log(PAYEE, token=VAULT)]
    outcome = scenario.hub().call(call())
    assert (outcome.vouched_by, len(outcome.events)) == ("keeperhub", 1)


# The request


def test_a_send_has_its_key_and_what_is_left_of_its_time_out(scenario):
    scenario.pay(on_step=at("sending", lambda: scenario.advance(10)))
    (request,) = sent(scenario)
    assert request.headers == (("Idempotency-Key", invoice().idempotency_key),)
    assert request.timeout == 20


def test_a_replayed_failure_that_was_only_declared_is_read_again(scenario):
    scenario.die_at("answered", Fault.GAS_SHORTFALL)
    (execution,) = scenario.record.executions
    scenario.advance(25 * HOUR)
    scenario.resolve(declare="unpaid")
    replay = reply({"executionId": execution.id, "status": "failed", "idempotentReplay": True}, 202)
    scenario.intercept = lambda command: replay if is_send(command) else None
    scenario.forget()
    assert scenario.pay().reason == "key_held"
    assert scenario.requests[-2:] == ["simulate", "status"]


def test_a_journal_that_breaks_after_a_send_gives_unknown_and_does_not_raise(scenario):
    def break_the_journal():
        scenario.intercept = lambda command: (
            JournalError("the disk is full") if getattr(command, "change", None) else None
        )

    outcome = scenario.pay_with(Fault.REPLY_LOST, on_step=at("no_answer", break_the_journal))
    assert why(outcome) == ("unknown", "journal_unavailable", "retry")


def test_a_send_that_a_busy_client_cannot_record_says_that_it_is_busy(scenario):
    scenario.intercept = lambda command: (
        ClientBusy("too many calls") if getattr(command, "change", None) else None
    )
    assert (scenario.pay().reason, sent(scenario)) == ("client_busy", [])


def time_out_the_first_write(scenario, meanwhile):
    def intercept(command):
        if getattr(command, "change", None):
            scenario.intercept = lambda command: None
            meanwhile(command)
            return JournalTimeout("the journal is locked")
        return None

    scenario.intercept = intercept


def test_a_write_that_begins_after_its_time_out_records_no_send(scenario):
    late = []
    time_out_the_first_write(scenario, late.append)
    assert why(scenario.pay()) == ("failed", "journal_unavailable", "later")
    scenario.store.use(*late)
    assert (list(scenario.store), sent(scenario)) == ([], [])


def test_a_write_that_commits_despite_its_time_out_has_its_send_closed(scenario):
    time_out_the_first_write(scenario, scenario.store.use)
    assert why(scenario.pay()) == ("failed", "journal_unavailable", "later")
    assert (scenario.history, scenario.record.sends, sent(scenario)) == (
        ["sent", "refused"],
        (),
        [],
    )


def test_a_transaction_that_is_rolled_back_does_not_affect_the_call(scenario):
    """The journal first runs ``change`` on totals that need approval, and then starts again."""

    def intercept(command):
        if getattr(command, "change", None):
            command.change(Stored(totals=(SpendingTotal(amount=Decimal(1000)),) * 5))

    scenario.intercept, asked = intercept, []
    limits = Limits(
        ask_above_total=[Budget(token="USDC", amount=100, window="1h")],
        approve=lambda transfer, simulation: asked.append(transfer) or True,
    )
    scenario.inject(Fault.RATE_LIMITED, on="send")
    assert scenario.hub(limits=limits).transfer(invoice()).outcome == "succeeded"
    assert len(asked) == 1


# Turns


def test_each_request_of_a_payment_is_counted_against_the_rate_limit():
    scenario = Scenario(rate_limit=3)
    process = scenario.process()
    scenario.finish(start(scenario, process))
    scenario.forget()
    scenario.finish(start(scenario, process, "second"))
    scenario.finish(scenario.start(process, process.core.status(execution_id="unknown")))
    assert scenario.paid == 2
    assert 429 not in [request.status for request in scenario.service.requests]


def test_a_dry_run_that_is_repeated_waits_for_room_under_the_rate_limit():
    scenario = Scenario(rate_limit=3)
    scenario.inject(Fault.SIMULATOR_DOWN, times=4)
    assert scenario.pay(deadline=HOUR).outcome == "succeeded"
    assert 429 not in [request.status for request in scenario.service.requests]


def test_a_send_on_one_chain_does_not_wait_for_a_send_on_another():
    scenario = Scenario(send_time=4)
    process, began = scenario.process(), scenario.now.wall
    start(scenario, process)
    scenario.start(process, process.core.transfer(invoice("other", chain="ethereum-sepolia")))
    scenario.finish_all()
    assert (scenario.paid, scenario.now.wall - began) == (2, 4)


def test_a_machine_that_slept_in_the_queue_records_no_send_before_a_new_dry_run():
    scenario = Scenario(send_time=4)
    process = scenario.process()
    start(scenario, process, "first")
    second = start(scenario, process)
    scenario.wait(1)
    scenario.sleep(10)
    scenario.finish(second)
    assert scenario.history == ["sent", "answered", "paid"]


@pytest.mark.parametrize(("is_replay", "reason"), [(False, "deadline"), (True, None)])
def test_a_call_that_waited_does_not_begin_a_send_that_it_cannot_see_through(is_replay, reason):
    """Only a send that did its work shows how long the next will take, and a replay does none."""
    scenario = Scenario()
    if is_replay:
        scenario.abandon()
    process = scenario.process()
    first, second = start(scenario, process), start(scenario, process, "second", deadline=12)
    scenario.run_to(first, "send")
    scenario.step(first, SlowReply(8))
    assert getattr(scenario.finish(second), "reason", None) == reason
    assert len(sent(scenario)) == (3 if is_replay else 1)


def test_a_send_and_its_repeat_hold_the_lease_of_the_wallet_and_the_chain():
    scenario = Scenario(leases=True)
    scenario.abandon()
    scenario.hub().resume()
    name = f"send {scenario.service.wallet} 84532"
    assert lease_names(scenario) == {name}
    assert [request.keep_alive.lease.name for request in sent(scenario)] == [name] * 2


def test_without_a_wallet_the_lease_is_that_of_the_api_key(scenario):
    hide_the_wallet_from_dry_runs(scenario)
    scenario.inject(Fault.SERVER_ERROR, on="user")
    scenario.pay()
    assert lease_names(scenario) == {f"send {scenario.record.key_fingerprints[0]} 84532"}


def test_the_repeat_of_another_callers_send_takes_the_wallet_from_the_journal(scenario):
    def another_caller_sends():
        scenario.rewrite = lambda command, answer: answer
        scenario.abandon()
        scenario.inject(Fault.SERVER_ERROR, on="user")

    hide_the_wallet_from_dry_runs(scenario)
    assert scenario.pay(on_step=at("simulated", another_caller_sends)).outcome == "succeeded"
    repeat = [each for each in scenario.commands if getattr(each, "lease", None)][-1]
    assert repeat.lease.name == f"send {scenario.service.wallet} 84532"


@pytest.mark.parametrize(("budget", "reason", "waits"), [(3, None, 1), (2, "over_budget", 0)])
def test_a_call_waits_for_another_process_only_if_it_may_send(budget, reason, waits):
    scenario = Scenario(leases=True, send_time=1)
    limits = Limits(budgets=[Budget(token="USDC", amount=budget, window="1h")])
    second = start(scenario, scenario.process(limits=limits))
    scenario.run_to(second, "write")
    first = start(scenario, scenario.process(), "first")
    scenario.run_to(first, "send")
    assert getattr(scenario.finish(second), "reason", None) == reason
    messages = [step.message for step in scenario.steps("waiting")]
    assert messages == ["Waiting for another process's send from this wallet."] * waits
