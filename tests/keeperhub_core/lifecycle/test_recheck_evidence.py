"""When a declared failure is read again, and which evidence outweighs the declaration."""

import attrs
import pytest

from keeperhub_core._task.codec import encode
from keeperhub_core.machine import UseJournal
from keeperhub_core.testing import Fault
from tests.harness.faults import SlowReply
from tests.keeperhub_core.lifecycle.node import give_node
from tests.keeperhub_core.lifecycle.scenario import (
    COIN,
    DAY,
    HOUR,
    TASK,
    UNPAID,
    asks,
    is_key_question,
    reply,
    strangers,
    why,
)
from tests.keeperhub_core.lifecycle.test_declare_unpaid import declared_execution, lost_reply
from tests.support import at, invoice

NEW_HASH = "0x" + "ab" * 32


@pytest.mark.parametrize(("delay", "reads"), [(299.5, 2), (300, 3)])
def test_each_execution_is_read_again_only_once_its_check_is_five_minutes_old(
    scenario, delay, reads
):
    first, second = declared_execution(scenario), declared_execution(scenario)
    read = []

    def delay_the_first_read(command, answer):
        if asks(command, "/status"):
            scenario.advance(0 if read else delay)
            read.append(command.path.split("/")[-2])
        return answer

    scenario.rewrite = delay_the_first_read
    assert why(scenario.status(deadline=HOUR)) == UNPAID
    assert read == [first] * (reads - 1) + [second]


@pytest.mark.parametrize(
    ("news", "reopens"),
    [
        ({}, False),
        ({"transactionHash": NEW_HASH}, True),
        ({"status": "completed", "receipts": []}, True),
    ],
)
def test_a_new_hash_or_a_claim_of_success_reopens_an_old_execution(scenario, news, reopens):
    declared_execution(scenario)
    scenario.amend_status(lambda body: news)
    assert scenario.status().outcome == ("unknown" if reopens else "failed")
    assert ("reopened" in scenario.history) is reopens


def test_a_candidate_whose_transaction_appears_after_the_declaration_stops_a_new_send(scenario):
    lost_reply(scenario, Fault.CRASH_BEFORE_BROADCAST, 2 * HOUR)
    assert why(scenario.resolve(declare="unpaid")) == UNPAID
    scenario.amend_status(lambda body: {"transactionHash": NEW_HASH})
    assert (why(scenario.pay()), scenario.paid) == (("unknown", "unproven", "resolve"), 0)


def test_a_node_that_is_set_after_the_declaration_finds_the_payment(scenario):
    declared_execution(scenario, Fault.FAILED_BUT_LANDED)
    give_node(scenario)
    assert (scenario.pay().paid_earlier, scenario.paid) == (True, 1)


def test_a_declaration_from_an_earlier_release_has_no_chain_to_search_again(scenario):
    declared_execution(scenario)
    row = encode(attrs.evolve(scenario.record, chain_watch=None))
    scenario.store.use(UseJournal(task_id=TASK, change=lambda _: row, timeout=1))
    assert (scenario.pay().outcome, scenario.paid) == ("succeeded", 1)


def test_a_candidate_that_another_task_has_taken_does_not_reopen_this_one(scenario):
    scenario.abandon(Fault.REQUEST_LOST)
    scenario.die_at("no_answer", Fault.LANDS_AFTER_A_DAY, Fault.REPLY_LOST, task_id="twin")
    scenario.advance(25 * HOUR)
    assert why(scenario.resolve(declare="unpaid")) == UNPAID
    (execution_id,) = scenario.record.dismissed.candidate_ids
    scenario.advance(2 * HOUR)
    twin = scenario.hub().resolve("twin", execution_id=execution_id, note="It is the twin's")
    assert (twin.outcome, why(scenario.status())) == ("succeeded", UNPAID)


@pytest.mark.parametrize("can_list", [True, False])
def test_a_send_that_an_earlier_payment_blocks_is_shown_with_its_candidates(scenario, can_list):
    declared_execution(scenario, Fault.LANDS_AFTER_A_DAY)
    scenario.abandon(Fault.REQUEST_LOST, amount=15)
    scenario.inject(Fault.FAILED_BUT_LANDED)
    candidate = strangers(scenario).execution_id
    scenario.advance(2 * HOUR)
    scenario.inject(Fault.SERVER_ERROR, on="runs", times=0 if can_list else None)
    outcome = scenario.status()
    assert why(outcome) == ("unknown", "unproven", "resolve")
    assert [each.execution_id for each in outcome.candidates] == [candidate] * can_list


def test_an_execution_that_is_not_found_is_asked_for_until_the_deadline(scenario):
    execution_id = declared_execution(scenario)
    scenario.inject(Fault.NOT_FOUND, times=5)
    outcome = scenario.status()
    assert why(outcome) == ("unknown", "not_found", "resolve")
    assert outcome.message.startswith("The task's earlier failure is not proven")
    assert f"name {execution_id} in ruled_out" in outcome.message
    scenario.inject(Fault.NOT_FOUND, times=3)
    assert why(scenario.status(wait=True, deadline=DAY)) == UNPAID


def test_a_repeat_that_is_held_up_past_its_recheck_never_leaves(scenario):
    declared_execution(scenario, Fault.LANDS_AFTER_A_DAY)
    scenario.advance(HOUR - 200)
    scenario.abandon(Fault.REQUEST_LOST)
    scenario.forget()
    outcome = scenario.pay(deadline=HOUR, on_step=at("candidates", lambda: scenario.advance(300)))
    assert (outcome.outcome, scenario.paid) == ("succeeded", 1)
    assert "send" not in scenario.requests


def test_a_new_send_waits_for_a_repeat_on_the_same_chain(scenario):
    scenario.abandon(Fault.REQUEST_LOST)
    process = scenario.process()
    repeat = scenario.start(process, process.core.transfer(invoice()))
    scenario.run_to(repeat, "runs")
    scenario.step(repeat, SlowReply(5))
    other = scenario.start(process, process.core.transfer(invoice("other")))
    scenario.finish_all()
    paid = [payment.execution_id for payment in scenario.service.payments]
    assert paid == [repeat.outcome.execution_id, other.outcome.execution_id]


def test_a_busy_server_is_not_asked_about_the_key_again_before_its_retry_after(scenario):
    scenario.abandon(**COIN)
    scenario.advance(HOUR)
    asked_at = []

    def be_busy(command):
        if not is_key_question(command):
            return None
        asked_at.append(scenario.service.now)
        return reply({}, 503, **{"retry-after": "40"})

    scenario.intercept = be_busy
    assert scenario.pay(deadline=100, **COIN).next_step == "retry"
    assert asked_at[1] - asked_at[0] >= 40
