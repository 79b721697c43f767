"""Holding a payment for a person's approval, on the virtual clock."""

from datetime import timedelta

import pytest

from keeperhub_core import (
    AllowedCall,
    ConfigurationError,
    JournalError,
    JournalTimeout,
    Limits,
    Succeeded,
    TaskConflict,
)
from keeperhub_core._shared import approve_command, reject_command
from keeperhub_core._values.errors import ClientBusy
from keeperhub_core.machine import Wait
from keeperhub_core.testing import Fault
from tests.keeperhub_core.lifecycle.scenario import HOUR, MINUTE, TASK, why
from tests.support import OTHER, PAYEE, at, invoice
from tests.vault import CHAIN, call

OVER_ONE = ("The amount is over 1 USDC.",)
NEW_RECIPIENT = ("This recipient has never been paid on this chain.",)
HELD_BEFORE = ("This task has been held before.",)


def asking(**more):
    return Limits(ask_above={"USDC": 1}, **more)


def transfer(scenario, limits=None, *, on_step=None, **options):
    return scenario.hub(limits=limits, on_step=on_step).transfer(invoice(), **options)


def hold(scenario, limits=None, *, on_step=None, **changes):
    hub = scenario.hub(limits=limits or asking(), on_step=on_step)
    return hub.request_approval(invoice(**changes))


def decide(scenario, command, **fields):
    scenario.store.use(
        command(TASK, by="cfo", note=None, now=scenario.now.wall, timeout=5, **fields)
    )


def approve(scenario):
    decide(scenario, approve_command, fingerprint=scenario.hub().show(TASK).approval.fingerprint)


def reject(scenario):
    decide(scenario, reject_command)


def pause(scenario):
    scenario.store.pause = "{}"


def test_a_held_payment_is_announced_once_and_sent_after_its_approval(scenario):
    assert [transfer(scenario, asking()).reason for _ in range(2)] == ["awaiting_approval"] * 2
    (step,) = scenario.steps("approval_requested")
    assert (step.approval, scenario.paid) == (scenario.hub().show(TASK).approval, 0)
    approve(scenario)
    assert (type(transfer(scenario, asking())), scenario.paid) == (Succeeded, 1)


def test_an_approval_does_not_cover_other_details(scenario):
    hold(scenario)
    approve(scenario)
    assert (scenario.pay(amount=2).reason, scenario.paid) == ("awaiting_approval", 0)
    assert scenario.hub().show(TASK).approval.operation == invoice(amount=2)


def test_a_rejected_task_is_neither_simulated_nor_held_again(scenario):
    hold(scenario)
    reject(scenario)
    scenario.forget()
    assert scenario.pay().reason == "not_approved"
    assert (hold(scenario), scenario.hub().simulate(invoice()).reason) == (None, "not_approved")
    assert (scenario.history, scenario.requests) == (["held", "rejected"], [])


@pytest.mark.parametrize(
    ("limits", "amount", "reasons"),
    [
        (None, "1.5", OVER_ONE),
        (None, "0.5", HELD_BEFORE),
        (Limits(ask_new_recipients=True), "1.5", NEW_RECIPIENT),
    ],
)
def test_an_expired_request_is_made_again_under_any_limits(scenario, limits, amount, reasons):
    hold(scenario, asking(approval_lifetime=HOUR))
    scenario.advance(2 * HOUR)
    hub = scenario.hub(limits=limits)
    assert hub.simulate(invoice(amount=amount)).approval_reasons == reasons
    request = hub.request_approval(invoice(amount=amount))
    lifetime = request.expires_at - request.requested_at
    assert (request.reasons, lifetime) == (reasons, timedelta(hours=72 if limits else 1))


def test_a_preview_needs_no_approval_only_while_the_approval_lasts(scenario):
    hub = scenario.hub(limits=Limits(ask_new_recipients=True, approval_lifetime=HOUR))
    assert hub.simulate(invoice()).approval_reasons == NEW_RECIPIENT
    assert hub.request_approval(invoice()).reasons == NEW_RECIPIENT
    approve(scenario)
    assert hub.simulate(invoice()).approval_reasons == ()
    scenario.advance(HOUR)
    assert hub.simulate(invoice()).approval_reasons == NEW_RECIPIENT


@pytest.mark.parametrize(("recipient", "paid_before"), [(PAYEE, True), (OTHER, False)])
def test_a_request_shows_the_recipients_past_and_the_budgets(scenario, recipient, paid_before):
    scenario.pay("earlier", amount=2)
    request = hold(scenario, asking(daily_budget={"USDC": 5}), recipient=recipient)
    assert (request.paid_before, [each.left for each in request.budgets]) == (paid_before, [3])


@pytest.mark.parametrize(("dates", "offset"), [(True, -HOUR), (False, 0)])
def test_a_request_records_how_far_the_servers_clock_is_ahead(scenario, dates, offset):
    scenario.dates, scenario.wall_offset = dates, HOUR
    hold(scenario)
    assert offset - 1 < scenario.record.approval.clock_offset <= offset


@pytest.mark.parametrize(
    ("error", "reason"),
    [(JournalTimeout, "journal_unavailable"), (ClientBusy, "client_busy")],
)
def test_a_hold_that_the_journal_cannot_take_in_time_sends_nothing(scenario, error, reason):
    answer = error("It is locked.")
    scenario.intercept = lambda command: answer if getattr(command, "change", None) else None
    outcome = transfer(scenario, asking())
    assert (why(outcome), scenario.requests) == (("failed", reason, "later"), ["simulate"])
    assert outcome.message.endswith("could not check its approval: It is locked.")


def test_a_hold_that_a_broken_journal_refuses_raises(scenario):
    answer = JournalError("The disk is full.")
    scenario.intercept = lambda command: answer if getattr(command, "change", None) else None
    with pytest.raises(JournalError, match="full"):
        hold(scenario)


@pytest.mark.parametrize(
    ("meanwhile", "reason", "history"),
    [
        (pause, "paused", ["failed"]),
        (hold, "awaiting_approval", ["held"]),
        (lambda scenario: (hold(scenario), pause(scenario)), "awaiting_approval", ["held"]),
        (lambda scenario: (hold(scenario), reject(scenario)), "not_approved", ["held", "rejected"]),
        (transfer, None, ["sent", "answered", "paid"]),
    ],
)
def test_nobody_is_asked_about_a_task_that_was_settled_during_its_dry_run(
    scenario, meanwhile, reason, history
):
    asked, steps = [], []
    interfere = at("simulated", lambda: meanwhile(scenario))
    limits = asking(approve=lambda *given: asked.append(given))
    outcome = transfer(scenario, limits, on_step=lambda s: (steps.append(s.kind), interfere(s)))
    assert (getattr(outcome, "reason", None), scenario.history) == (reason, history)
    assert (asked, "approval_requested" in steps) == ([], False)


@pytest.mark.parametrize(("decision", "reason"), [(approve, None), (reject, "not_approved")])
def test_a_call_that_waits_acts_on_the_decision(scenario, decision, reason):
    started = scenario.service.now

    def decide_after_a_while(command):
        if isinstance(command, Wait) and scenario.service.now >= started + 3:
            scenario.intercept = lambda command: None
            decision(scenario)

    scenario.intercept = decide_after_a_while
    outcome = transfer(scenario, asking(), wait_for_approval=True)
    assert (getattr(outcome, "reason", None), scenario.paid) == (reason, 0 if reason else 1)
    assert [step.message for step in scenario.steps("approving")] == [
        "Waiting for a person's approval."
    ]


def test_a_call_that_waits_in_vain_says_that_the_task_is_held(scenario):
    started = scenario.service.now
    outcome = transfer(scenario, asking(), wait_for_approval=True, deadline=10)
    assert (outcome.reason, scenario.paid) == ("awaiting_approval", 0)
    assert 8 <= scenario.service.now - started <= 10


def test_a_request_is_for_the_details_given_and_replaces_an_earlier_one(scenario):
    first, second = hold(scenario), hold(scenario, amount=2)
    assert (second.operation, second.state) == (invoice(amount=2), "waiting")
    assert first.fingerprint != second.fingerprint


def test_no_request_is_made_for_a_task_that_has_been_sent(scenario):
    scenario.pay()
    scenario.forget()
    assert (hold(scenario), scenario.requests) == (None, [])
    with pytest.raises(TaskConflict):
        hold(scenario, amount=2)


@pytest.mark.parametrize("limits", [Limits(ask_above={"USDC": 2}), asking(recipients=[OTHER])])
def test_no_dry_run_is_made_for_a_request_that_is_not_needed_or_not_allowed(scenario, limits):
    assert (hold(scenario, limits), scenario.requests, list(scenario.store)) == (None, [], [])


def test_no_request_is_made_if_the_dry_run_fails(scenario):
    assert hold(scenario, amount=10**9) is None
    assert (scenario.hub().show(TASK).reason, scenario.history) == ("transfer_cap", ["failed"])


def test_no_request_is_made_if_the_dry_run_is_never_answered(scenario):
    scenario.inject(Fault.HANG, on="simulate", times=10)
    assert scenario.hub(limits=asking()).request_approval(invoice(), deadline=MINUTE) is None
    assert list(scenario.store) == []


def test_a_preview_refuses_a_limited_token_that_has_no_decimals(scenario):
    token, function = "0x" + "b2" * 20, "transfer(address,uint256)"
    scenario.service.add_contract(CHAIN, token, {function: None})
    limits = Limits(ask_above={token: 5}, calls=[AllowedCall(contract=token, function=function)])
    preview = scenario.hub(limits=limits).simulate(call(function, [PAYEE, 1], contract=token))
    assert (preview.reason, "no usable decimals" in preview.message) == ("not_allowed", True)


def test_a_recipient_that_was_paid_any_amount_is_not_new(scenario):
    scenario.pay("first", amount="0.000001")
    hub = scenario.hub(limits=Limits(ask_new_recipients=True))
    assert hub.transfer(invoice()).outcome == "succeeded"


def test_a_rejection_with_an_empty_fingerprint_is_refused_and_names_the_argument():
    with pytest.raises(ConfigurationError, match="give fingerprint as text"):
        reject_command(TASK, by="me", note=None, fingerprint="", now=0, timeout=1)
