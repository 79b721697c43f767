"""The outcome of a call whose time runs out, or whose task another caller changes meanwhile."""

import pytest

from keeperhub_core import ClientBusy, Limits, TaskConflict
from keeperhub_core._shared import approve_command
from keeperhub_core.machine import MemoryStore, UseJournal
from keeperhub_core.testing import Fault
from tests.harness.faults import ConnectFault
from tests.keeperhub_core.lifecycle.node import give_node
from tests.keeperhub_core.lifecycle.scenario import HOUR, TASK, UNPAID, asks, why
from tests.support import OTHER, at, invoice

ASK = Limits(ask_above={"USDC": 1})


def pay_until_the_deadline(scenario, meanwhile):
    """Starts a payment whose dry run hangs, and lets another caller act during it."""

    def intercept(command):
        if asks(command, "/transfer"):
            scenario.intercept = lambda command: None
            meanwhile()
            scenario.inject(Fault.HANG, on="simulate")

    scenario.intercept = intercept
    return scenario.pay(deadline=5)


def test_a_payment_that_another_caller_made_is_reported_at_the_deadline(scenario):
    outcome = pay_until_the_deadline(scenario, scenario.pay)
    assert (outcome.outcome, outcome.transfer, outcome.paid_earlier) == (
        "succeeded",
        invoice(),
        True,
    )


def test_a_failure_that_another_caller_met_is_reported_at_the_deadline(scenario):
    outcome = pay_until_the_deadline(scenario, lambda: scenario.pay_with(Fault.REVERT))
    assert outcome.reason == "reverted"


def test_a_payment_under_another_key_is_not_claimed_at_the_deadline(scenario):
    other = scenario.hub(api_key=scenario.service.add_key(wallet=OTHER))
    scenario.service.set_balance("base-sepolia", invoice().token, 5, wallet=OTHER)
    outcome = pay_until_the_deadline(scenario, lambda: other.transfer(invoice()))
    assert why(outcome) == ("unknown", "wallet_unconfirmed", "review")


def test_a_recheck_that_the_deadline_cuts_short_leaves_the_declaration_in_the_journal(scenario):
    scenario.pay_with(Fault.GAS_SHORTFALL)
    scenario.advance(25 * HOUR)
    scenario.resolve(declare="unpaid")
    before = scenario.record
    scenario.inject(Fault.HANG, on="status")
    assert scenario.pay(deadline=5).outcome == "unknown"
    assert scenario.record == before


def test_a_resume_that_runs_out_of_time_reports_why_the_send_was_refused(scenario):
    owner, other = scenario.process(), scenario.process()
    paying = scenario.start(owner, owner.core.transfer(invoice()))
    scenario.run_to(paying, "send")
    resuming = scenario.start(other, other.core.resume(TASK, deadline=5))
    scenario.run_to(resuming, "user")
    scenario.step(resuming, ConnectFault.CONNECT_TIMED_OUT)
    scenario.step(paying, Fault.DAILY_CAP)
    assert scenario.finish(resuming).reason == "daily_cap"


def test_a_failure_that_a_busy_client_cannot_confirm_says_that_it_is_busy(scenario):
    def get_busy():
        scenario.intercept = lambda command: (
            ClientBusy("too many calls") if isinstance(command, UseJournal) else None
        )

    outcome = scenario.pay_with(Fault.REVERT, on_step=at("verifying", get_busy))
    assert why(outcome) == ("unknown", "client_busy", "retry")


def test_a_status_names_the_details_that_are_open_when_it_ends(scenario):
    def fail_and_send_other_details():
        assert scenario.status().reason == "reverted"
        scenario.abandon(amount=2)

    scenario.die_at("answered", Fault.REVERT)
    watcher = scenario.hub(on_step=at("verifying", fail_and_send_other_details))
    outcome = watcher.status(task_id=TASK)
    assert (outcome.outcome, outcome.transfer) == ("unknown", invoice(amount=2))


def test_a_refusal_names_the_callers_details_and_not_those_that_are_held(scenario):
    scenario.hub(limits=ASK).transfer(invoice())
    outcome = scenario.hub(limits=Limits(max_per_transfer={"USDC": 1})).transfer(invoice(amount=2))
    assert (outcome.reason, outcome.transfer) == ("not_allowed", invoice(amount=2))


def test_a_held_task_is_not_simulated_until_it_is_approved_and_a_caller_can_wait(scenario):
    def approve():
        fingerprint = scenario.hub().show(TASK).approval.fingerprint
        decision = {"fingerprint": fingerprint, "by": "finance", "note": None}
        scenario.store.use(approve_command(TASK, now=scenario.now.wall, timeout=1, **decision))

    scenario.hub(limits=ASK).transfer(invoice())
    scenario.forget()
    assert (scenario.pay().reason, scenario.requests) == ("awaiting_approval", [])
    waiting = scenario.hub(on_step=at("approving", approve))
    assert waiting.transfer(invoice(), wait_for_approval=True).outcome == "succeeded"


def test_a_call_sends_nothing_after_a_person_declares_its_lost_send_unpaid(scenario):
    def declare():
        scenario.advance(25 * HOUR)
        assert why(scenario.resolve(declare="unpaid")) == UNPAID

    scenario.inject(Fault.REQUEST_LOST)
    outcome = scenario.pay(deadline=30 * HOUR, on_step=at("waiting", declare))
    assert (why(outcome), scenario.paid) == (UNPAID, 0)


def test_a_declaration_from_before_the_call_does_not_stop_it(scenario):
    scenario.abandon(Fault.REQUEST_LOST)
    scenario.advance(25 * HOUR)
    scenario.resolve(declare="unpaid")
    assert (scenario.pay().outcome, scenario.paid) == ("succeeded", 1)


def test_a_declaration_during_the_call_is_reported_at_the_deadline(scenario):
    scenario.abandon(Fault.REQUEST_LOST)
    scenario.advance(25 * HOUR)

    def intercept(command):
        if asks(command, "/user"):
            scenario.intercept = lambda command: None
            scenario.resolve(declare="unpaid")
            scenario.inject(Fault.HANG, on="user")

    scenario.intercept = intercept
    assert (why(scenario.pay(deadline=5)), scenario.paid) == (UNPAID, 0)


def test_a_status_that_waits_follows_the_execution_to_its_end(scenario):
    scenario.die_at("answered", Fault.UNCONFIRMED)
    assert scenario.status(wait=True, deadline=200).outcome == "succeeded"
    polls = {step.execution_id for step in scenario.steps("verifying")}
    assert polls == {scenario.record.executions[0].id}


def test_a_resume_repeats_a_lost_send(scenario):
    scenario.abandon(Fault.REQUEST_LOST)
    assert ([each.outcome for each in scenario.hub().resume()], scenario.paid) == (["succeeded"], 1)


def test_another_wallets_key_is_not_told_that_the_task_is_paid(scenario):
    scenario.pay()
    with pytest.raises(TaskConflict, match="this API key pays from"):
        scenario.hub(api_key=scenario.service.add_key(wallet=OTHER)).transfer(invoice())


def test_of_two_unsettled_executions_the_one_that_waiting_can_settle_is_reported(scenario):
    scenario.inject(Fault.UNCONFIRMED)
    slow = scenario.hub(store=MemoryStore()).transfer(invoice("stranger"), deadline=1).execution_id
    scenario.die_at("answered", Fault.NO_RECEIPTS)
    assert scenario.resolve(execution_id=slow).execution_id == slow


def test_a_dispute_is_stored_even_if_nothing_else_is_new_and_the_node_can_end_it(scenario):
    scenario.die_at("answered", Fault.REVERT)
    node = give_node(scenario, require_chain=True)
    node.broken = ("eth_blockNumber",)
    assert scenario.status().reason == "node_unavailable"
    node.broken, node.status = (), None
    assert scenario.status().reason == "sources_disagree"
    assert scenario.record.executions[0].disputed
    node.status = 0
    assert (scenario.status().reason, scenario.record.state) == ("reverted", "failed")


def test_a_poll_that_the_node_does_not_dispute_and_that_learns_nothing_is_not_written(scenario):
    scenario.die_at("answered", Fault.DROPPED)
    give_node(scenario).status = None
    scenario.status()
    scenario.forget()
    assert scenario.status().reason == "pending"
    assert not [each for each in scenario.commands if getattr(each, "change", None)]
