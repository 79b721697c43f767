"""What a call says when the journal, the wallet or the server's time cannot be had."""

import pytest

from keeperhub_core import JournalError, JournalTimeout, Limits, TaskConflict
from keeperhub_core.machine import Approve, Notify, UseJournal, Wait
from keeperhub_core.testing import Fault
from tests.keeperhub_core.lifecycle.scenario import HOUR, MINUTE, TASK, asks, is_send, reply, why
from tests.support import OTHER, at, invoice

NO_JOURNAL = ("unknown", "journal_unavailable", "retry")


def refuse_writes(scenario, error):
    scenario.intercept = lambda command: error if getattr(command, "change", None) else None


def test_a_refusal_that_the_journal_cannot_take_raises(scenario):
    refuse_writes(scenario, JournalError("full"))
    with pytest.raises(JournalError, match="full"):
        scenario.hub(limits=Limits(recipients=[OTHER])).transfer(invoice())


def test_a_refusal_waits_only_briefly_for_the_journal(scenario):
    scenario.hub(limits=Limits(recipients=[OTHER])).transfer(invoice())
    assert [each.timeout for each in scenario.commands if getattr(each, "change", None)] == [5]


def test_a_resend_that_cannot_be_written_down_says_so(scenario):
    scenario.abandon()
    refuse_writes(scenario, JournalTimeout("It is locked."))
    outcome = scenario.pay()
    assert (why(outcome), outcome.message.endswith("It is locked.")) == (NO_JOURNAL, True)


@pytest.mark.parametrize("reads", [True, False])
def test_failed_needs_the_journal_and_speaks_of_the_details_asked_for(scenario, reads):
    def lock():
        scenario.intercept = lambda command: (
            JournalTimeout("It is locked.")
            if isinstance(command, UseJournal) and (command.change or not reads)
            else None
        )

    scenario.inject(Fault.REVERT)
    scenario.pay()
    outcome = scenario.pay(amount=2, on_step=at("simulated", lock))
    assert why(outcome) == (("failed", "journal_unavailable", "later") if reads else NO_JOURNAL)
    assert (outcome.transfer.amount, outcome.message.endswith("It is locked.")) == (2, True)


def test_a_failed_task_may_be_previewed_with_new_details(scenario):
    scenario.inject(Fault.REVERT)
    scenario.pay()
    assert scenario.hub().simulate(invoice(amount=2)).passed


@pytest.mark.parametrize(
    ("answer", "next_step", "ending"),
    [
        (reply({}, 500), "retry", "HTTP 500)."),
        (reply({"walletAddress": None}), "review", "cannot be matched."),
    ],
)
def test_a_new_key_whose_wallet_is_not_shown(scenario, answer, next_step, ending):
    scenario.abandon()
    scenario.settings = {"api_key": scenario.service.add_key()}
    scenario.intercept = lambda command: answer if asks(command, "user") else None
    outcome = scenario.status()
    assert why(outcome) == ("unknown", "wallet_unconfirmed", next_step)
    assert outcome.message.endswith(ending)


def test_another_wallets_conflict_shows_the_task(scenario):
    scenario.abandon()
    scenario.settings = {"api_key": scenario.service.add_key()}
    other = reply({"walletAddress": OTHER})
    scenario.intercept = lambda command: other if asks(command, "user") else None
    with pytest.raises(TaskConflict) as raised:
        scenario.pay()
    assert (raised.value.earlier, raised.value.state) == (invoice(), "unresolved")


def test_no_resend_is_made_without_the_servers_time(scenario):
    scenario.abandon()
    scenario.forget()
    scenario.inject(Fault.REQUEST_LOST, on="user", times=None)
    assert why(scenario.pay(deadline=5)) == ("unknown", "no_answer", "retry")
    assert "send" not in scenario.requests


def test_after_a_short_sleep_the_server_is_heard_again_before_a_resend(scenario):
    scenario.abandon()
    scenario.forget()
    assert scenario.pay(on_step=at("resending", lambda: scenario.sleep(10))).outcome == "succeeded"
    assert scenario.requests == ["user", "runs", "user", "runs", "send", "status"]


def test_a_resend_may_use_the_last_second_of_its_protection(scenario):
    scenario.abandon()
    scenario.advance(9 * MINUTE - 1.5)
    scenario.forget()
    core = scenario.core()
    core._client.queues.pacer.hold_off(1, scenario.now.monotonic)
    scenario.run(core, core.transfer(invoice()))
    assert scenario.requests == ["user", "runs", "send", "status"]


def test_a_write_in_doubt_is_taken_back_even_past_the_deadline(scenario):
    def intercept(command):
        if not getattr(command, "change", None):
            return None
        scenario.intercept = lambda command: None
        scenario.store.use(command)
        scenario.advance(10 * MINUTE)
        return JournalError("The connection was lost.")

    scenario.intercept = intercept
    with pytest.raises(JournalError):
        scenario.pay()
    assert scenario.record.state == "failed"


def test_a_journal_that_stays_locked_from_the_start_tells_nothing(scenario):
    scenario.intercept = lambda command: (
        JournalTimeout("It is locked.") if isinstance(command, UseJournal) else None
    )
    outcome = scenario.pay()
    assert (why(outcome), outcome.task_id, outcome.transfer) == (NO_JOURNAL, TASK, invoice())
    assert outcome.message == "This call sent nothing. It is locked."


def test_a_write_that_the_journal_runs_twice_records_one_send(scenario):
    scenario.abandon()
    scenario.intercept = lambda command: (
        (scenario.store.use(command) and None) if isinstance(command, UseJournal) else None
    )
    scenario.pay()
    assert scenario.history == ["sent", "unanswered", "resent", "answered", "paid"]


def test_a_slow_write_comes_out_of_the_sends_time_out(scenario):
    scenario.before_the_write(lambda: scenario.advance(12))
    scenario.pay()
    assert [each.timeout for each in scenario.commands if is_send(each)] == [18]


@pytest.mark.parametrize("pause", ["advance", "sleep"])
def test_a_send_that_became_unsafe_while_it_waited_is_not_written_down(scenario, pause):
    core = scenario.core()
    hook = at("simulated", lambda: core._client.queues.pacer.hold_off(1, scenario.now.monotonic))

    def intercept(command):
        if isinstance(command, Notify):
            hook(command.step)
        elif isinstance(command, Wait):
            getattr(scenario, pause)(6 * MINUTE)

    scenario.intercept = intercept
    scenario.run(core, core.transfer(invoice(), deadline=HOUR))
    assert (scenario.requests[:3], scenario.history[:2]) == (
        ["simulate", "simulate", "send"],
        ["sent", "answered"],
    )


@pytest.mark.parametrize(("slow", "simulations"), [(299.5, 1), (300, 2)])
def test_a_simulation_lasts_five_minutes(scenario, slow, simulations):
    scenario.before_the_write(lambda: scenario.advance(slow))
    scenario.pay(deadline=HOUR)
    assert scenario.requests.count("simulate") == simulations


def test_a_simulation_waits_as_long_as_it_is_told(scenario):
    answers = iter([reply({}, 503, **{"retry-after": "20"})])
    scenario.intercept = lambda command: next(answers, None) if asks(command, "transfer") else None
    start = scenario.now.wall
    assert (scenario.pay().outcome, 20 <= scenario.now.wall - start < 21) == ("succeeded", True)


def test_a_simulation_that_is_never_answered_says_so(scenario):
    scenario.inject(Fault.REPLY_LOST, on="simulate", times=None)
    assert "did not answer the simulation" in scenario.pay(deadline=2).message


def test_an_approval_has_until_the_deadline(scenario):
    scenario.settings = {"limits": Limits(approve=lambda *_: scenario.advance(10))}
    outcome = scenario.pay(deadline=10)
    assert (outcome.reason, outcome.message) == ("deadline", "The approval did not come in time.")
    (asked,) = [each for each in scenario.commands if isinstance(each, Approve)]
    assert asked.timeout == pytest.approx(9.85)
