"""Another caller changes the task between two steps of this one."""

import pytest

from keeperhub_core import TaskConflict
from keeperhub_core.machine import CallNode, UseJournal
from keeperhub_core.testing import Fault
from tests.machine.stage import COIN, DAY, HOUR, MINUTE, TASK, Stage, asks, is_send, reply, why
from tests.support import at, invoice, sends


def learns_the_execution(stage):
    stage.die_at("answered", Fault.DROPPED)


def pays(stage):
    stage.pay()


def is_blocked(stage):
    stage.intercept = lambda command: (
        reply({"code": "idempotency_conflict"}, 409) if is_send(command) else None
    )
    stage.pay()
    stage.intercept = lambda command: None


def fails_beside_an_open_send(stage):
    stage.die_at("resending")
    stage.inject(Fault.REVERT)
    stage.pay()


def starts_other_work(stage):
    stage.resolve(declare="unpaid")
    stage.abandon(Fault.REQUEST_LOST, amount=2)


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
def test_a_resend_is_checked_again_in_its_write(stage, meanwhile):
    def interfere():
        meanwhile(stage)
        history.extend(stage.history)

    stage.abandon(Fault.REQUEST_LOST)
    stage.advance(HOUR)
    stage.before_the_write(interfere)
    history, steps = [], []
    try:
        stage.pay(deadline=5, on_step=steps.append)
    except TaskConflict:
        assert meanwhile is starts_other_work
    assert history
    assert "resending" not in [step.kind for step in steps]
    assert "resent" not in stage.history[len(history) :]


def test_a_task_begun_again_under_another_key_needs_its_wallet_confirmed(stage):
    def start_again():
        stage.resolve(declare="unpaid")
        stage.settings = {"api_key": stage.service.add_key()}
        stage.abandon(Fault.REQUEST_LOST)
        stage.forget()

    stage.abandon(Fault.REQUEST_LOST)
    stage.advance(HOUR)
    stage.before_the_write(start_again)
    stage.pay()
    assert stage.requests == ["user", "send", "status"]


def test_resume_does_not_take_up_other_work(stage):
    stage.abandon(Fault.REQUEST_LOST)
    stage.advance(HOUR)
    stage.before_the_write(lambda: starts_other_work(stage))
    with pytest.raises(TaskConflict):
        stage.hub().resume([TASK])


def test_resume_sends_nothing_after_a_failure(stage):
    stage.abandon(Fault.REQUEST_LOST)
    stage.before_the_write(lambda: fails_beside_an_open_send(stage))
    (outcome,) = stage.hub().resume([TASK])
    assert why(outcome) == ("unknown", "no_answer", "retry")
    assert (outcome.message.endswith("is still open."), stage.paid) == (True, 0)


def test_a_refusal_does_not_hide_what_another_caller_learnt(stage):
    def overtake():
        stage.die_at("answered")
        stage.inject(Fault.BLOCKED)

    assert stage.pay(on_step=at("sending", overtake)).outcome == "succeeded"


def test_a_payment_made_while_the_runs_are_listed_is_seen(stage):
    stage.abandon()
    stage.advance(DAY)

    def intercept(command):
        if isinstance(command, UseJournal) and command.execution_ids:
            stage.intercept = lambda command: None
            stage.resolve(declare="paid")

    stage.intercept = intercept
    assert stage.status().outcome == "succeeded"


def test_a_doubt_yields_to_a_payment_recorded_meanwhile(stage):
    stage.die_at("answered", Fault.FAILED_BUT_LANDED)
    stage.before_the_write(lambda: stage.resolve(declare="paid"))
    assert stage.status().outcome == "succeeded"


def test_the_journal_has_the_last_word_at_the_deadline(stage):
    stage.die_at("answered")

    def intercept(command):
        if asks(command, "/status"):
            stage.intercept = lambda command: None
            stage.status()
            stage.advance(10)
            return reply({}, 500)
        return None

    stage.intercept = intercept
    assert stage.pay(deadline=10).outcome == "succeeded"


@pytest.mark.parametrize(
    ("fault", "expected"), [(Fault.DAILY_CAP, "failed"), (Fault.NO_RECEIPTS, "unknown")]
)
def test_a_watcher_follows_the_task_to_its_new_details(stage, fault, expected):
    def start_again():
        stage.advance(10 * MINUTE)
        assert stage.status().reason == "reverted"
        stage.inject(fault)
        stage.pay(chain=11155111, **COIN)
        stage.forget()

    stage.die_at("answered", Fault.UNCONFIRMED_THEN_REVERT)
    watcher = stage.hub(chain_ids={84532, 11155111}, on_step=at("waiting", start_again))
    outcome = watcher.status(task_id=TASK, wait=True, deadline=HOUR)
    assert (outcome.outcome, outcome.transfer) == (expected, invoice(chain=11155111, **COIN))
    asked = {each.chain_id for each in stage.commands if isinstance(each, CallNode)}
    assert asked == ({11155111} if expected == "unknown" else set())


def test_a_resend_takes_its_turn_on_the_chain():
    stage = Stage(send_time=5)
    stage.abandon(Fault.REQUEST_LOST)
    stage.forget()
    core = stage.core()
    stage.run_many(core, [core.resume(TASK), core.transfer(invoice("new"))], concurrency=2)
    first, second = sends(stage.service)
    assert second.at - first.at == pytest.approx(5)


def test_a_task_that_waits_for_a_running_candidate_does_not_hold_up_the_chain(stage):
    stage.abandon(Fault.CRASH_BEFORE_BROADCAST)
    stage.advance(20 * MINUTE)
    core = stage.core()
    machines = [core.resume(TASK, deadline=60), core.transfer(invoice("new"), deadline=10)]
    outcomes = stage.run_many(core, machines, concurrency=2)
    assert [each.outcome for each in outcomes] == ["succeeded", "unknown"]
