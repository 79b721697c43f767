"""Another caller changes the task between two steps of this one."""

import pytest

from keeperhub_core import TaskConflict
from keeperhub_core.machine import CallNode, UseJournal
from keeperhub_core.testing import Fault
from tests.keeperhub_core.lifecycle.scenario import (
    COIN,
    DAY,
    HOUR,
    MINUTE,
    TASK,
    Scenario,
    asks,
    is_send,
    reply,
    why,
)
from tests.support import at, invoice, sends


def learns_the_execution(scenario):
    scenario.die_at("answered", Fault.DROPPED)


def pays(scenario):
    scenario.pay()


def is_blocked(scenario):
    scenario.intercept = lambda command: (
        reply({"code": "idempotency_conflict"}, 409) if is_send(command) else None
    )
    scenario.pay()
    scenario.intercept = lambda command: None


def fails_beside_an_open_send(scenario):
    scenario.die_at("resending")
    scenario.inject(Fault.REVERT)
    scenario.pay()


def starts_other_work(scenario):
    scenario.resolve(declare="unpaid")
    scenario.abandon(Fault.REQUEST_LOST, amount=2)


@pytest.mark.parametrize(
    "meanwhile",
    [
        learns_the_execution,
        pays,
        is_blocked,
        fails_beside_an_open_send,
        starts_other_work,
    ],
)
def test_a_resend_is_checked_again_in_its_write(scenario, meanwhile):
    def interfere():
        meanwhile(scenario)
        history.extend(scenario.history)

    scenario.abandon(Fault.REQUEST_LOST)
    scenario.advance(HOUR)
    scenario.before_the_write(interfere)
    history, steps = [], []
    try:
        scenario.pay(deadline=5, on_step=steps.append)
    except TaskConflict:
        assert meanwhile is starts_other_work
    assert history
    assert "resending" not in [step.kind for step in steps]
    assert "resent" not in scenario.history[len(history) :]


def test_a_task_begun_again_under_another_key_needs_its_wallet_confirmed(scenario):
    def start_again():
        scenario.resolve(declare="unpaid")
        scenario.settings = {"api_key": scenario.service.add_key()}
        scenario.abandon(Fault.REQUEST_LOST)
        scenario.forget()

    scenario.abandon(Fault.REQUEST_LOST)
    scenario.advance(HOUR)
    scenario.before_the_write(start_again)
    scenario.pay()
    assert scenario.requests == ["user", "runs", "send", "status"]


def test_resume_does_not_take_up_other_work(scenario):
    scenario.abandon(Fault.REQUEST_LOST)
    scenario.advance(HOUR)
    scenario.before_the_write(lambda: starts_other_work(scenario))
    with pytest.raises(TaskConflict):
        scenario.hub().resume([TASK])


def test_resume_sends_nothing_after_a_failure(scenario):
    scenario.abandon(Fault.REQUEST_LOST)
    scenario.before_the_write(lambda: fails_beside_an_open_send(scenario))
    (outcome,) = scenario.hub().resume([TASK])
    assert why(outcome) == ("unknown", "no_answer", "retry")
    assert (outcome.message.endswith("is still open."), scenario.paid) == (True, 0)


def test_a_refusal_does_not_hide_what_another_caller_learnt(scenario):
    def overtake():
        scenario.die_at("answered")
        scenario.inject(Fault.BLOCKED)

    assert scenario.pay(on_step=at("sending", overtake)).outcome == "succeeded"


def test_a_payment_made_while_the_runs_are_listed_is_seen(scenario):
    scenario.abandon()
    scenario.advance(DAY)

    def intercept(command):
        if isinstance(command, UseJournal) and command.execution_ids:
            scenario.intercept = lambda command: None
            scenario.resolve(declare="paid")

    scenario.intercept = intercept
    assert scenario.status().outcome == "succeeded"


def test_a_doubt_yields_to_a_payment_recorded_meanwhile(scenario):
    scenario.die_at("answered", Fault.FAILED_BUT_LANDED)
    scenario.before_the_write(lambda: scenario.resolve(declare="paid"))
    assert scenario.status().outcome == "succeeded"


def test_the_journal_has_the_last_word_at_the_deadline(scenario):
    scenario.die_at("answered")

    def intercept(command):
        if asks(command, "/status"):
            scenario.intercept = lambda command: None
            scenario.status()
            scenario.advance(10)
            return reply({}, 500)
        return None

    scenario.intercept = intercept
    assert scenario.pay(deadline=10).outcome == "succeeded"


@pytest.mark.parametrize(
    ("fault", "expected"), [(Fault.DAILY_CAP, "failed"), (Fault.NO_RECEIPTS, "unknown")]
)
def test_a_watcher_follows_the_task_to_its_new_details(scenario, fault, expected):
    def start_again():
        scenario.advance(10 * MINUTE)
        assert scenario.status().reason == "reverted"
        scenario.inject(fault)
        scenario.pay(chain=11155111, **COIN)
        scenario.forget()

    scenario.die_at("answered", Fault.UNCONFIRMED_THEN_REVERT)
    watcher = scenario.hub(chain_ids={84532, 11155111}, on_step=at("waiting", start_again))
    outcome = watcher.status(task_id=TASK, wait=True, deadline=HOUR)
    assert (outcome.outcome, outcome.transfer) == (expected, invoice(chain=11155111, **COIN))
    asked = {each.chain_id for each in scenario.commands if isinstance(each, CallNode)}
    assert asked == ({11155111} if expected == "unknown" else set())


def test_a_resend_takes_its_turn_on_the_chain():
    scenario = Scenario(send_time=5)
    scenario.abandon(Fault.REQUEST_LOST)
    scenario.forget()
    core = scenario.core()
    scenario.run_many(core, [core.resume(TASK), core.transfer(invoice("new"))], concurrency=2)
    first, second = sends(scenario.service)
    assert second.at - first.at == pytest.approx(5)


def test_a_task_that_waits_for_a_running_candidate_does_not_hold_up_the_chain(scenario):
    scenario.abandon(Fault.CRASH_BEFORE_BROADCAST)
    scenario.advance(20 * MINUTE)
    core = scenario.core()
    machines = [
        core.resume(TASK, deadline=60),
        core.transfer(invoice("new", amount=2), deadline=10),
    ]
    outcomes = scenario.run_many(core, machines, concurrency=2)
    assert [each.outcome for each in outcomes] == ["succeeded", "unknown"]
