"""What hooks, histories and outcomes are told."""

import json
from datetime import UTC

import attrs
import pytest

from keeperhub_core import Chain, Limits, Simulation
from keeperhub_core._task.memory_store import MemoryStore
from keeperhub_core.machine import NoReply
from keeperhub_core.testing import Fault
from tests.keeperhub_core.lifecycle.scenario import (
    COIN,
    DAY,
    HOUR,
    TASK,
    Scenario,
    asks,
    is_send,
    reply,
    why,
)
from tests.support import PAYEE, at, invoice

PAYING = f"1.5 USDC to {PAYEE} on base-sepolia"
BEGIN = ["validate started", "simulate simulating", "simulate simulated", "execute sending"]
END = ["verify verifying", "done finished"]


def test_a_lost_reply_step_by_step(scenario):
    scenario.inject(Fault.REPLY_LOST)
    paid = scenario.pay()
    recovery = ["execute no_answer", "execute waiting", "recover candidates"]
    recovery += ["recover resending", "recover answered"]
    assert scenario.story == [*BEGIN, *recovery, *END]
    steps = scenario.steps()
    assert [step.execution_id for step in steps] == [None] * 8 + [paid.execution_id] * 3
    assert {step.task_id for step in steps} == {TASK}
    assert steps[-1].outcome is paid
    assert steps[-1].at.timestamp() == pytest.approx(scenario.now.wall)
    assert steps[-1].at.tzinfo is UTC
    assert (steps[3].message, steps[7].message[:9]) == (f"Sending {PAYING}.", "Repeating")
    assert "replayed" in steps[8].message
    assert scenario.history == ["sent", "unanswered", "resent", "answered", "paid"]
    ids = [entry.execution_id for entry in scenario.record.history]
    assert ids == [None] * 3 + [paid.execution_id] * 2
    assert scenario.record.history[-1].message == "Paid, on the word of KeeperHub."
    assert paid.message == f"Paid {PAYING}, on the word of KeeperHub."
    again = scenario.pay()
    when = f"{again.paid_at:%Y-%m-%d at %H:%M} UTC"
    assert again.message == f"Paid {PAYING} earlier (recorded on {when}), on the word of KeeperHub."


@pytest.mark.parametrize(
    ("fault", "story", "history"),
    [
        (None, ["execute answered", *END], ["answered", "paid"]),
        (Fault.REVERT, ["execute answered", *END], ["answered", "failed"]),
        (Fault.DAILY_CAP, ["execute refused", "done finished"], ["refused"]),
        (
            Fault.CONFLICT,
            [
                "recover candidates",
                "recover asking",
                "recover answered",
                "verify verifying",
                "done finished",
            ],
            ["blocked", "answered", "paid"],
        ),
        (
            Fault.NO_RECEIPTS,
            ["execute answered", "verify verifying", "verify unsettled", "done finished"],
            ["answered"],
        ),
        (
            Fault.FAILED_BUT_LANDED,
            ["execute answered", "verify verifying", "verify unsettled", "done finished"],
            ["answered", "status"],
        ),
    ],
)
def test_each_ending_has_its_steps_and_history(scenario, fault, story, history):
    if fault:
        scenario.inject(fault)
    outcome = scenario.pay()
    told = [each for each in scenario.story if each != "recover unsettled"]
    assert (told, scenario.history) == ([*BEGIN, *story], ["sent", *history])
    about_execution = [entry for entry in scenario.record.history[1:] if entry.kind != "blocked"]
    assert {entry.execution_id for entry in about_execution} == {outcome.execution_id}
    assert (outcome.task_id, outcome.transfer) == (TASK, invoice())
    assert not any("replayed" in step.message for step in scenario.steps())
    assert "disagrees" not in scenario.record.history[-1].message
    again = scenario.status()
    assert attrs.evolve(again, message="") == attrs.evolve(
        outcome, message="", **{"paid_earlier": True} if fault is None else {}
    )
    assert scenario.history == ["sent", *history]


def test_setbacks_refusals_and_approvals_are_steps(scenario):
    scenario.inject(Fault.SERVER_ERROR, on="simulate")
    scenario.inject(Fault.RATE_LIMITED, on="simulate")
    asked = []
    limits = Limits(approve=lambda *given: asked.append(given))
    assert scenario.hub(limits=limits).transfer(invoice()).reason == "not_approved"
    kinds = [step.kind for step in scenario.steps() if step.kind != "waiting"]
    assert kinds[2:] == ["setback", "refused", "simulated", "approving", "finished"]
    ((transfer, preview),) = asked
    assert (transfer, preview.transfer, preview.passed) == (invoice(), invoice(), True)
    assert scenario.history == ["failed"]


def test_a_failure_that_repeats_is_recorded_once(scenario):
    scenario.intercept = lambda command: reply({}, 401) if asks(command, "transfer") else None
    for amount in (1, 1, 2):
        scenario.pay(amount=amount)
    assert (scenario.history, scenario.record.operation.value.amount) == (["failed"] * 2, 2)
    assert scenario.status().transfer.amount == 2


@pytest.mark.parametrize("fault", [None, Fault.REVERT, Fault.FAILED_BUT_LANDED])
def test_an_outcome_carries_its_transaction(scenario, fault):
    if fault:
        scenario.inject(fault)
    scenario.amend_status(
        lambda body: {"transactionLink": "https://theirs.example/1", "error": "oh"}
    )
    own = Chain(id=84532, name="own", explorer_url="https://ours.example/X/")
    for task, chain in [("a", own), ("b", attrs.evolve(own, explorer_url=None))]:
        scenario.inject(fault, times=1) if fault and task == "b" else None
        outcome = scenario.hub().transfer(invoice(task, chain=chain, **COIN), allow_repeat=True)
        (receipt,) = outcome.receipts
        assert outcome.transaction_hash == receipt.hash
        ours = f"https://ours.example/X/tx/{receipt.hash}"
        assert outcome.explorer_link == (ours if task == "a" else "https://theirs.example/1")
        assert getattr(outcome, "detail", "oh") == "oh"


@pytest.mark.parametrize("lost", [False, True])
def test_a_refusal_carries_the_services_words_and_request_id(scenario, lost):
    if lost:
        scenario.abandon()
    refusal = reply({"error": "no"}, 403, **{"cf-ray": "ray-1"})
    scenario.intercept = lambda command: refusal if is_send(command) else None
    outcome = scenario.pay()
    assert (outcome.reason, outcome.detail, outcome.request_id) == ("forbidden", "no", "ray-1")
    assert outcome.next_step == ("review" if lost else "fix")
    assert outcome.message.startswith("A send of this task has not been answered. Kee") == lost


@pytest.mark.parametrize(
    ("fault", "expected"),
    [(None, "succeeded"), (Fault.REVERT, "failed"), (Fault.UNCONFIRMED, "succeeded")],
)
def test_the_status_of_a_strangers_execution(scenario, fault, expected):
    scenario.die_at("answered", *filter(None, [fault]))
    seen = scenario.record.executions[0].snapshot
    stranger = scenario.hub(store=MemoryStore())
    if fault is Fault.UNCONFIRMED:
        glance = stranger.status(execution_id=seen.id)
        assert (why(glance), glance.execution_id) == (("unknown", "pending", "wait"), seen.id)
    scenario.forget()
    outcome = stranger.status(execution_id=seen.id, wait=True, deadline=HOUR)
    assert (outcome.outcome, outcome.task_id, outcome.transfer) == (expected, None, None)
    assert (outcome.execution_id, outcome.transaction_hash) == (seen.id, seen.hash)
    assert scenario.story[:2] == ["validate started", "verify verifying"]
    assert {step.execution_id for step in scenario.steps()[:2]} == {seen.id}
    assert {step.task_id for step in scenario.steps()} == {None}
    assert len(scenario.requests) < 70
    if expected == "succeeded":
        assert outcome.paid_earlier
        assert outcome.message == "The execution succeeded, on the word of KeeperHub."


def test_unknown_ids_prove_nothing(scenario):
    outcome = scenario.status()
    assert (why(outcome), outcome.task_id) == (("unknown", "not_found", "review"), TASK)
    assert scenario.story == ["validate started", "done finished"]
    outcome = scenario.hub().status(execution_id="nonesuch", wait=True)
    assert (why(outcome), outcome.execution_id) == (("unknown", "not_found", "review"), "nonesuch")
    assert scenario.requests == ["status"] * 3
    outcome = scenario.hub().status(execution_id="nonesuch", deadline=0.001)
    assert why(outcome) == ("unknown", "deadline", "wait")


def test_a_preview_says_why_it_did_not_pass(scenario):
    def preview(deadline=None, **settings):
        result = scenario.hub(**settings).simulate(invoice(), deadline=deadline)
        assert (type(result), result.transfer) == (Simulation, invoice())
        return result

    passed = preview()
    assert (passed.wallet, passed.gas_estimate > 0) == (scenario.service.wallet, True)
    assert scenario.story == ["simulate simulating", "simulate simulated"]
    assert preview(0.001).reason == "deadline"
    scenario.inject(Fault.SERVER_ERROR, on="simulate", times=None)
    assert preview(2).reason == "unavailable"
    scenario.service.clear_faults()
    scenario.pay("twin")
    assert preview(limits=Limits(duplicate_window=60)).reason == "duplicate"
    scenario.service.set_balance("base-sepolia", "USDC", 0)
    poor = preview()
    assert (poor.passed, poor.reason, bool(poor.detail)) == (False, "insufficient_balance", True)


def test_a_simulation_that_names_no_wallet_is_followed_by_a_look_up(scenario):
    def without_wallet(command, answer):
        if b"simulate" not in command.body:
            return answer
        return attrs.evolve(answer, body=json.dumps(json.loads(answer.body) | {"from": 0}).encode())

    scenario.rewrite = without_wallet
    scenario.pay()
    assert (scenario.requests[:2], scenario.record.wallet) == (
        ["simulate", "user"],
        scenario.service.wallet,
    )
    scenario.store = MemoryStore()
    scenario.inject(Fault.SERVER_ERROR, on="user")
    scenario.abandon(amount=2)
    scenario.forget()
    rotated = scenario.hub(api_key=scenario.service.add_key())
    outcome = rotated.transfer(invoice(amount=2))
    assert (why(outcome), scenario.requests) == (("unknown", "wallet_unconfirmed", "review"), [])


def test_the_chains_are_looked_up_once_when_the_simulator_is_down(scenario):
    scenario.inject(Fault.SIMULATOR_DOWN, times=3)
    scenario.pay()
    assert scenario.requests.count("other") == 1
    failed = scenario.pay("elsewhere", chain=Chain(id=100, name="gnosis"), **COIN)
    assert (failed.reason, failed.vouched_by) == ("unsupported_chain", "keeperhub")


def test_a_lost_simulation_fails_at_the_deadline(scenario):
    scenario.inject(Fault.REPLY_LOST, on="simulate", times=None)
    assert why(scenario.pay(deadline=2)) == ("failed", "deadline", "later")


def test_a_service_that_executes_dry_runs_is_not_given_another(scenario):
    receive = scenario.service.receive
    scenario.service.receive = lambda method, target, headers, body: receive(
        method, target, headers, body.replace(b'"simulate"', b'"unknown"')
    )
    hub = scenario.hub()
    paid = hub.transfer(invoice())
    assert (paid.outcome, paid.paid_earlier, scenario.paid) == ("succeeded", False, 1)
    assert (scenario.history, scenario.record.history[0].execution_id) == (
        ["answered", "paid"],
        paid.execution_id,
    )
    assert scenario.steps("answered")[0].execution_id == paid.execution_id
    assert why(hub.transfer(invoice("next"))) == ("failed", "wrong_endpoint", "fix")
    assert scenario.hub().simulate(invoice("preview")).reason == "wrong_endpoint"
    assert (scenario.pay("preview").paid_earlier, scenario.paid) == (True, 2)


def test_a_held_key_is_recorded_as_the_tasks_failure():
    scenario = Scenario(legacy=True)
    scenario.inject(Fault.REVERT)
    first = scenario.pay()
    scenario.advance(HOUR)
    held = scenario.pay()
    assert (held.reason, held.vouched_by, held.receipts) == (
        "key_held",
        "keeperhub",
        first.receipts,
    )
    assert held.retry_at.timestamp() == scenario.now.wall - HOUR + DAY
    assert scenario.status() == held
    assert scenario.record.history[-1].execution_id == first.execution_id


def test_a_service_that_cannot_be_reached_fails_with_that_reason(scenario):
    refused = NoReply(sent=False, cause="refused")
    scenario.intercept = lambda command: refused if is_send(command) else None
    assert why(scenario.pay(deadline=3)) == ("failed", "unreachable", "later")
    assert 3 < len(scenario.steps("refused")) < 12


def test_a_call_that_joins_anothers_payment_says_that_it_was_earlier(scenario):
    assert scenario.pay(on_step=at("sending", scenario.pay)).paid_earlier
