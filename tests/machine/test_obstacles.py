"""What a call says when the journal, the wallet or the server's time cannot be had."""

import pytest

from keeperhub_core import JournalError, JournalTimeout, Limits, TaskConflict
from keeperhub_core._time import as_datetime
from keeperhub_core.machine import Approve, Notify, UseJournal, Wait
from keeperhub_core.testing import Fault
from tests.machine.stage import HOUR, MINUTE, TASK, asks, is_send, reply, why
from tests.support import OTHER, at, invoice

NO_JOURNAL = ("unknown", "journal_unavailable", "retry")


def refuse_writes(stage, error):
    stage.intercept = lambda command: error if getattr(command, "change", None) else None


def test_a_refusal_that_the_journal_cannot_take_raises(stage):
    refuse_writes(stage, JournalError("full"))
    with pytest.raises(JournalError, match="full"):
        stage.hub(limits=Limits(recipients=[OTHER])).transfer(invoice())


def test_a_refusal_waits_only_briefly_for_the_journal(stage):
    stage.hub(limits=Limits(recipients=[OTHER])).transfer(invoice())
    assert [each.timeout for each in stage.commands if getattr(each, "change", None)] == [5]


def test_a_resend_that_cannot_be_written_down_says_so(stage):
    stage.abandon()
    refuse_writes(stage, JournalTimeout("It is locked."))
    outcome = stage.pay()
    assert (why(outcome), outcome.message.endswith("It is locked.")) == (NO_JOURNAL, True)


@pytest.mark.parametrize("reads", [True, False])
def test_failed_needs_the_journal_and_speaks_of_the_details_asked_for(stage, reads):
    def lock():
        stage.intercept = lambda command: (
            JournalTimeout("It is locked.")
            if isinstance(command, UseJournal) and (command.change or not reads)
            else None
        )

    stage.inject(Fault.REVERT)
    stage.pay()
    outcome = stage.pay(amount=2, on_step=at("simulated", lock))
    assert why(outcome) == (("failed", "journal_unavailable", "later") if reads else NO_JOURNAL)
    assert (outcome.transfer.amount, outcome.message.endswith("It is locked.")) == (2, True)


def test_a_failed_task_may_be_previewed_with_new_details(stage):
    stage.inject(Fault.REVERT)
    stage.pay()
    assert stage.hub().simulate(invoice(amount=2)).passed


@pytest.mark.parametrize(
    ("answer", "next_step", "ending"),
    [
        (reply({}, 500), "retry", "HTTP 500)."),
        (reply({"walletAddress": None}), "review", "cannot be matched."),
    ],
)
def test_a_new_key_whose_wallet_is_not_shown(stage, answer, next_step, ending):
    stage.abandon()
    stage.settings = {"api_key": stage.service.add_key()}
    stage.intercept = lambda command: answer if asks(command, "user") else None
    outcome = stage.status()
    assert why(outcome) == ("unknown", "wallet_unconfirmed", next_step)
    assert outcome.message.endswith(ending)


def test_another_wallets_conflict_shows_the_task(stage):
    stage.abandon()
    stage.settings = {"api_key": stage.service.add_key()}
    other = reply({"walletAddress": OTHER})
    stage.intercept = lambda command: other if asks(command, "user") else None
    with pytest.raises(TaskConflict) as raised:
        stage.pay()
    assert (raised.value.earlier, raised.value.state) == (invoice(), "unresolved")


def test_no_resend_is_made_without_the_servers_time(stage):
    stage.abandon()
    stage.forget()
    stage.inject(Fault.REQUEST_LOST, on="user", times=None)
    assert why(stage.pay(deadline=5)) == ("unknown", "no_answer", "retry")
    assert "send" not in stage.requests


def test_after_a_short_sleep_the_server_is_heard_again_before_a_resend(stage):
    stage.abandon()
    stage.forget()
    assert stage.pay(on_step=at("resending", lambda: stage.sleep(10))).outcome == "succeeded"
    assert stage.requests == ["user", "user", "send", "status"]


def test_a_resend_may_use_the_last_second_of_its_protection(stage):
    stage.abandon()
    stage.advance(9 * MINUTE - 1.5)
    stage.forget()
    core = stage.core()
    core._shared.traffic.pacer.close(1, stage.now.monotonic)
    stage.run(core, core.transfer(invoice()))
    assert stage.requests == ["user", "send", "status"]


def test_a_slow_409_is_dated_by_the_server(stage):
    sent_at = stage.now.wall
    date = f"{as_datetime(sent_at + 2):%a, %d %b %Y %H:%M:%S} GMT"
    busy = reply({"code": "idempotency_in_progress"}, 409, date=date)
    stage.intercept = lambda command: (stage.advance(20) or busy) if is_send(command) else None
    stage.die_at("no_answer")
    assert stage.record.busy_at == sent_at + 3


def test_a_write_in_doubt_is_taken_back_even_past_the_deadline(stage):
    def intercept(command):
        if not getattr(command, "change", None):
            return None
        stage.intercept = lambda command: None
        stage.shelf.use(command)
        stage.advance(10 * MINUTE)
        return JournalError("The connection was lost.")

    stage.intercept = intercept
    with pytest.raises(JournalError):
        stage.pay()
    assert stage.record.state == "failed"


def test_a_journal_that_stays_locked_from_the_start_tells_nothing(stage):
    stage.intercept = lambda command: (
        JournalTimeout("It is locked.") if isinstance(command, UseJournal) else None
    )
    outcome = stage.pay()
    assert (why(outcome), outcome.task_id, outcome.transfer) == (NO_JOURNAL, TASK, invoice())
    assert outcome.message == "This call sent nothing. It is locked."


def test_a_write_that_the_journal_runs_twice_records_one_send(stage):
    stage.abandon()
    stage.intercept = lambda command: (
        (stage.shelf.use(command) and None) if isinstance(command, UseJournal) else None
    )
    stage.pay()
    assert stage.history == ["sent", "unanswered", "resent", "answered", "paid"]


def test_a_slow_write_comes_out_of_the_sends_time_out(stage):
    stage.before_the_write(lambda: stage.advance(12))
    stage.pay()
    assert [each.timeout for each in stage.commands if is_send(each)] == [18]


@pytest.mark.parametrize("pause", ["advance", "sleep"])
def test_a_send_that_became_unsafe_while_it_waited_is_not_written_down(stage, pause):
    core = stage.core()
    hook = at("simulated", lambda: core._shared.traffic.pacer.close(1, stage.now.monotonic))

    def intercept(command):
        if isinstance(command, Notify):
            hook(command.step)
        elif isinstance(command, Wait):
            getattr(stage, pause)(6 * MINUTE)

    stage.intercept = intercept
    stage.run(core, core.transfer(invoice(), deadline=HOUR))
    assert (stage.requests[:3], stage.history[:2]) == (
        ["simulate", "simulate", "send"],
        ["sent", "answered"],
    )


@pytest.mark.parametrize(("slow", "simulations"), [(299.5, 1), (300, 2)])
def test_a_simulation_lasts_five_minutes(stage, slow, simulations):
    stage.before_the_write(lambda: stage.advance(slow))
    stage.pay(deadline=HOUR)
    assert stage.requests.count("simulate") == simulations


def test_a_simulation_waits_as_long_as_it_is_told(stage):
    answers = iter([reply({}, 503, **{"retry-after": "20"})])
    stage.intercept = lambda command: next(answers, None) if asks(command, "transfer") else None
    start = stage.now.wall
    assert (stage.pay().outcome, 20 <= stage.now.wall - start < 21) == ("succeeded", True)


def test_a_simulation_that_is_never_answered_says_so(stage):
    stage.inject(Fault.REPLY_LOST, on="simulate", times=None)
    assert "did not answer the simulation" in stage.pay(deadline=2).message


def test_an_approval_has_until_the_deadline(stage):
    stage.settings = {"limits": Limits(approve=lambda *_: stage.advance(10))}
    outcome = stage.pay(deadline=10)
    assert (outcome.reason, outcome.message) == ("deadline", "The approval did not come in time.")
    (asked,) = [each for each in stage.commands if isinstance(each, Approve)]
    assert asked.timeout == pytest.approx(9.85)
