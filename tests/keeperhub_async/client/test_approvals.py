"""Approvals that wait in the journal, the pause switch, and budgets over any period."""

import contextlib
import json
import time

import pytest

from keeperhub_async import JournalClient, MemoryJournal
from keeperhub_async.testing import Fault, Sandbox
from keeperhub_core import (
    AllowedCall,
    ApprovalRefused,
    BatchStopped,
    Budget,
    ConfigurationError,
    ContractCall,
    CountLimit,
    Limits,
)
from tests.support import OTHER, PAYEE, QUICK, Killed, at, client, die, invoice, kinds

ASK = Limits(ask_above={"USDC": "10"})
BIG = invoice("big", amount=50)
HOUR, DAY = 3600, 86_400


class Company:
    """Clients and an approver that share one journal, on a clock that a test can move."""

    def __init__(self, sandbox, stack, monkeypatch):
        self.sandbox, self._stack, self.journal = sandbox, stack, MemoryJournal()
        self.approver = JournalClient(self.journal, sandbox.url)
        self.wall_offset, real = 0, time.time
        monkeypatch.setattr(time, "time", lambda: real() + self.wall_offset)

    def hub(self, limits=ASK, kind="sync", **settings):
        usual = {"api_key": self.sandbox.api_key, "base_url": self.sandbox.url, "policy": QUICK}
        return self._stack.enter_context(
            client(kind, **usual, journal=self.journal, limits=limits, **settings)
        )

    def advance(self, seconds):
        self.wall_offset += seconds
        self.sandbox.advance(seconds)

    def approve(self, task_id="big", **options):
        fingerprint = self.approver.approval(task_id).fingerprint
        return self.approver.approve(
            task_id, fingerprint=fingerprint, by="finance", note="PO 118", **options
        )

    @property
    def paid(self):
        return [payment.amount for payment in self.sandbox.payments]


@pytest.fixture
def company(monkeypatch):
    with contextlib.ExitStack() as stack:
        sandbox = stack.enter_context(Sandbox(rate_limit=None, poll_interval=0.01, retry_after=0))
        yield Company(sandbox, stack, monkeypatch)


def why(outcome):
    return outcome.outcome, getattr(outcome, "reason", None)


HELD, REJECTED, PAID = (
    ("failed", "awaiting_approval"),
    ("failed", "not_approved"),
    ("succeeded", None),
)


@pytest.mark.parametrize("kind", ["sync", "asyncio", "trio"])
def test_a_held_payment_is_requested_once_and_paid_after_its_approval(company, kind):
    told = []
    hub = company.hub(kind=kind, on_approval_request=told.append)
    for _ in range(2):
        held = hub.transfer(BIG)
        assert (why(held), held.next_step) == (HELD, "later")
    assert why(hub.status(task_id="big")) == HELD
    assert (kinds(company.sandbox), hub.approvals()) == (["simulate"], told)
    (request,) = told
    assert (request.operation, request.reasons) == (BIG, ("The amount is over 10 USDC.",))
    assert (request.expires_at - request.requested_at).total_seconds() == pytest.approx(72 * HOUR)
    assert json.loads(json.dumps(request.to_dict()))["operation"]["amount"] == "50"

    hub.approve("big", fingerprint=request.fingerprint, by="finance", note="PO 118")
    assert (hub.approvals(), why(hub.status(task_id="big"))) == ([], ("failed", "not_sent"))
    assert why(hub.transfer(BIG)) == PAID
    assert kinds(company.sandbox) == ["simulate", "simulate", "send", "status"]
    task = hub.show("big")
    (decision,) = [entry for entry in task.history if entry.kind == "approved"]
    assert (task.approved_by, decision.by, "PO 118" in decision.message) == ("finance",) * 2 + (
        True,
    )
    assert hub.approvals(None) == []


def test_an_amount_at_the_threshold_is_not_held(company):
    assert why(company.hub().transfer(invoice(amount=10))) == PAID


def test_nobody_is_asked_about_a_payment_that_could_not_be_sent(company):
    capped = company.hub(Limits(ask_above={"USDC": 10}, max_per_transfer={"USDC": 20}))
    assert capped.transfer(BIG).reason == "not_allowed"
    company.sandbox.set_balance("base-sepolia", "USDC", 1)
    assert company.hub().transfer(BIG).reason == "insufficient_balance"
    assert company.approver.approvals() == []


@pytest.mark.parametrize(
    "change",
    [
        {"amount": 51},
        {"amount": 1},
        {"recipient": OTHER},
        {"chain": "base-mainnet"},
        {"task_id": "other"},
    ],
)
def test_an_approval_covers_one_exact_operation(company, change):
    hub = company.hub()
    hub.transfer(BIG)
    approved = company.approve()
    other = invoice(**{"task_id": "big", "amount": 50} | change)
    assert (why(hub.transfer(other)), company.paid) == (HELD, [])
    with pytest.raises(ApprovalRefused, match="not the fingerprint"):
        hub.approve(other.task_id, fingerprint=approved.fingerprint, by="finance")


@pytest.mark.parametrize("moved", ["both clocks", "the server's clock"])
@pytest.mark.parametrize("approved", [True, False])
def test_a_request_and_an_approval_expire(company, approved, moved):
    told = []
    hub = company.hub(on_approval_request=told.append)
    hub.transfer(BIG)
    if approved:
        company.approve()
    if moved == "both clocks":
        company.advance(72 * HOUR + 5)
        assert hub.approvals() == hub.approvals("approved") == []
        assert [each.task_id for each in hub.approvals("expired")] == ["big"]
        with pytest.raises(ApprovalRefused, match="expired"):
            company.approve()
    else:
        company.sandbox.advance(72 * HOUR + 5)
        company.approve()
    assert (why(company.hub(None, on_approval_request=told.append).transfer(BIG)), len(told)) == (
        HELD,
        2,
    )
    company.approve()
    assert (why(hub.transfer(BIG)), company.paid) == (PAID, [50])


def test_an_approval_lasts_from_the_decision(company):
    hub = company.hub(Limits(ask_above={"USDC": 10}, approval_lifetime="1h"))
    hub.transfer(BIG)
    company.advance(HOUR - 10)
    company.approve()
    company.advance(HOUR - 10)
    assert why(hub.transfer(BIG)) == PAID


def test_an_approval_lifts_no_budget_and_survives_the_refusal(company):
    hub = company.hub(Limits(ask_above={"USDC": 10}, daily_budget={"USDC": 55}))
    hub.transfer(BIG)
    assert [str(each) for each in company.approve().budgets] == [
        "55 left of 55 USDC in any 24 hours"
    ]
    hub.transfer(invoice(amount=6))
    assert hub.transfer(BIG).reason == "over_budget"
    company.advance(DAY + 5)
    assert why(hub.transfer(BIG)) == PAID


@pytest.mark.parametrize(("decision", "expected"), [("reject", REJECTED), ("withdraw", HELD)])
def test_a_decision_made_before_the_send_is_recorded_wins(company, monkeypatch, decision, expected):
    company.hub().transfer(BIG)
    company.approve()
    use, pending = company.journal.use, [getattr(company.approver, decision)]

    def decide_first(scope, command):
        if approved and command.change and pending:
            pending.pop()("big", by="audit")
        return use(scope, command)

    approved = []
    monkeypatch.setattr(company.journal, "use", decide_first)
    hub = company.hub(Limits(approve=lambda *_: approved.append(1) or True))
    assert (why(hub.transfer(BIG)), company.paid, pending) == (expected, [], [])


@pytest.mark.parametrize("decision", ["reject", "withdraw"])
def test_a_decision_made_after_the_send_is_recorded_loses(company, decision):
    company.hub().transfer(BIG)
    company.approve()
    refusals = []

    def decide():
        with pytest.raises(ApprovalRefused, match="already been sent") as refusal:
            getattr(company.approver, decision)("big", by="audit")
        refusals.append(refusal)

    assert why(company.hub(on_step=at("sending", decide)).transfer(BIG)) == PAID
    decide()
    assert len(refusals) == 2


def test_a_request_and_a_rejection_hold_for_a_client_with_no_limits(company):
    company.hub().transfer(BIG)
    free = company.hub(None)
    assert why(free.transfer(BIG)) == HELD
    company.approver.reject("big", by="finance", note="Not our supplier")
    company.advance(30 * DAY)
    refused = free.transfer(BIG)
    assert (why(refused), refused.detail) == (REJECTED, "Not our supplier")
    assert free.simulate(BIG).reason == "not_approved"
    company.approver.withdraw("big", by="finance")
    assert (why(free.transfer(BIG)), company.paid) == (HELD, [])
    company.approver.reject("big", by="finance")
    company.approve(lift_rejection=True)
    assert why(free.transfer(BIG)) == PAID


@pytest.mark.parametrize("kind", ["sync", "asyncio"])
def test_an_approval_can_leave_a_rejection_in_place(company, kind):
    hub = company.hub(kind=kind)
    hub.transfer(BIG)
    late = {"fingerprint": hub.approval("big").fingerprint, "by": "ops", "lift_rejection": False}
    hub.reject("big", by="finance")
    with pytest.raises(ApprovalRefused, match="rejected by finance"):
        hub.approve("big", **late)
    assert why(hub.transfer(BIG)) == REJECTED
    hub.withdraw("big", by="finance")
    hub.approve("big", **late)
    assert why(hub.transfer(BIG)) == PAID


def test_a_failed_task_that_was_never_held_can_be_rejected(company):
    hub = company.hub(None)
    company.sandbox.inject(Fault.REVERT)
    hub.transfer(BIG)
    hub.reject("big", by="finance")
    assert why(hub.transfer(BIG)) == REJECTED
    assert hub.withdraw("big", by="finance") is None
    assert why(hub.transfer(BIG)) == PAID


def test_a_decision_needs_a_task_a_request_and_a_name(company):
    hub = company.hub()
    with pytest.raises(ApprovalRefused, match="no task"):
        hub.reject("big", by="finance")
    hub.transfer(invoice("coin", token="native"))
    with pytest.raises(ApprovalRefused, match="no request"):
        hub.approve("coin", fingerprint="00", by="finance")
    hub.transfer(BIG)
    with pytest.raises(ApprovalRefused, match="no approval or rejection"):
        hub.withdraw("big", by="finance")
    with pytest.raises(ConfigurationError, match="by"):
        hub.reject("big", by=" ")


def test_the_same_payment_under_a_new_task_id_is_shown_as_a_repeat(company):
    hub = company.hub()
    hub.transfer(BIG)
    hub.reject("big", by="finance")
    hub.transfer(invoice("again", amount=50))
    hub.transfer(invoice("other", amount=49))
    repeats = {each.task_id: each.repeats_task_id for each in hub.approvals()}
    assert repeats == {"again": "big", "other": None}
    assert hub.request_approval(invoice("third", amount=50)).repeats_task_id == "big"


def test_withdrawing_an_approval_never_frees_a_task(company):
    hub = company.hub(limits=None)
    company.sandbox.inject(Fault.REVERT)
    hub.transfer(BIG)
    hub.reject("big", by="finance")
    company.approve(lift_rejection=True)
    assert hub.withdraw("big", by="finance").state == "waiting"
    assert (why(hub.transfer(BIG)), company.paid) == (HELD, [])


def test_declaring_a_rejected_task_unpaid_leaves_it_rejected(company):
    hub = company.hub()
    hub.transfer(BIG)
    hub.reject("big", by="finance")
    assert why(hub.resolve("big", declare="unpaid", note="Never sent")) == REJECTED


def test_a_payment_on_one_chain_does_not_vouch_for_the_recipient_on_another(company):
    company.hub(limits=None).transfer(invoice()).raise_for_outcome()
    hub = company.hub(Limits(ask_new_recipients=True))
    assert why(hub.transfer(invoice("same chain"))) == PAID
    assert why(hub.transfer(invoice("elsewhere", chain="ethereum-sepolia"))) == HELD


def test_the_clients_lifetime_applies_when_only_the_calls_limits_hold(company):
    hub = company.hub(Limits(approval_lifetime="1h"))
    hub.transfer(BIG, limits=ASK)
    request = hub.approval("big")
    assert (request.expires_at - request.requested_at).total_seconds() == pytest.approx(HOUR)


def test_a_recorded_send_does_not_leave_after_its_approval_has_expired(company):
    limits = Limits(ask_above={"USDC": "10"}, approval_lifetime=20)
    company.hub(limits).transfer(BIG)
    company.approve()
    company.advance(19)
    late = company.hub(limits, on_step=at("sending", lambda: company.advance(2)))
    assert (why(late.transfer(BIG)), company.paid) == (HELD, [])


def test_the_same_call_is_shown_as_a_repeat_however_its_abi_is_written(company):
    function = "transfer(address,uint256)"
    allowed = AllowedCall(contract="USDC", function=function, ask=True)
    hub = company.hub(Limits(calls=[allowed]))
    call = {"chain": "base-sepolia", "contract": "USDC", "args": [PAYEE, 1]}
    hub.call(ContractCall(task_id="first", function=function, **call))
    hub.reject("first", by="finance")
    hub.call(ContractCall(task_id="again", function="transfer(address to, uint256 sum)", **call))
    assert [each.repeats_task_id for each in hub.approvals()] == ["first"]


def test_a_new_recipient_is_held_until_one_payment_has_reached_it(company):
    hub = company.hub(Limits(ask_new_recipients=True))
    assert why(hub.transfer(BIG)) == HELD
    assert company.approve().paid_before is False
    assert why(hub.transfer(invoice())) == HELD
    hub.transfer(BIG)
    company.advance(400 * DAY)
    assert why(hub.transfer(invoice("later"))) == PAID


def test_a_payment_split_into_small_ones_is_held_at_the_total(company):
    limits = Limits(ask_above_total=[Budget(token="USDC", amount=10, window="1h")])
    hub = company.hub(limits)
    assert [why(hub.transfer(invoice(task, amount=4))) for task in "abc"] == [PAID, PAID, HELD]
    assert hub.approval("c").paid_before is True
    company.advance(HOUR + 5)
    assert why(hub.transfer(invoice("d", amount=4))) == PAID


def test_a_total_that_is_passed_just_before_the_send_is_still_held(company):
    total = Budget(token="USDC", amount=10, window="1h")

    def rival(*_):
        return why(company.hub(None).transfer(invoice("rival", amount=7))) == PAID

    hub = company.hub(Limits(ask_above_total=[total], approve=rival))
    assert (why(hub.transfer(invoice(amount=4))), company.paid) == (HELD, [7])


@pytest.mark.parametrize("decision", ["approve", "reject", None])
def test_a_caller_can_wait_for_the_decision(company, monkeypatch, decision):
    monkeypatch.setattr("keeperhub_core._lifecycle.approve._POLL_INTERVAL", 0.01)
    act = {"approve": company.approve, "reject": lambda: company.approver.reject("big", by="me")}
    hub = company.hub(on_step=at("approving", act.get(decision, lambda: None)))
    outcome = hub.transfer(BIG, wait_for_approval=True, deadline=5 if decision else 0.5)
    assert why(outcome) == {"approve": PAID, "reject": REJECTED, None: HELD}[decision]
    assert kinds(company.sandbox).count("simulate") == 1 + (decision == "approve")


def test_an_approval_can_be_requested_without_any_risk_of_a_send(company):
    hub = company.hub()
    assert (hub.request_approval(invoice()), kinds(company.sandbox)) == (None, [])
    assert hub.request_approval(BIG) == hub.request_approval(BIG) == hub.approval("big")
    company.approve()
    assert (hub.request_approval(BIG), company.paid) == (None, [])


def test_a_hook_that_raises_loses_no_request(company, caplog):
    hub = company.hub(on_approval_request=lambda _: 1 / 0)
    assert (why(hub.transfer(BIG)), len(hub.approvals())) == (HELD, 1)
    assert "ZeroDivisionError" in caplog.text


@pytest.mark.parametrize("kind", ["sync", "asyncio"])
def test_a_pause_stops_new_sends_and_nothing_else(company, kind):
    hub = company.hub(None, kind)
    hub.transfer(invoice("paid"))
    company.sandbox.inject(Fault.REPLY_LOST)
    with pytest.raises(Killed):
        company.hub(None, on_step=at("no_answer", die)).transfer(invoice("open"))
    hub.pause(note="Incident 12", by="ops")
    refused = hub.transfer(BIG)
    assert (why(refused), refused.next_step) == (("failed", "paused"), "later")
    assert (hub.paused().note, hub.paused().by) == ("Incident 12", "ops")
    assert [why(hub.transfer(invoice(task))) for task in ("paid", "open")] == [PAID] * 2
    with pytest.raises(BatchStopped, match="paused"):
        list(hub.transfer_many([BIG]))
    assert company.hub(None, namespace="other").transfer(invoice("elsewhere")).reason == "paused"
    hub.unpause()
    assert (hub.paused(), why(hub.transfer(BIG))) == (None, PAID)


def test_a_pause_that_begins_during_the_dry_run_stops_the_send(company):
    hub = company.hub(None, on_step=at("simulated", company.approver.pause))
    assert (why(hub.transfer(BIG)), company.paid) == (("failed", "paused"), [])


@pytest.mark.parametrize(
    ("limits", "refused", "left"),
    [
        (Limits(budgets=[Budget(token="USDC", amount=9, window="7d")]), "cd", [1]),
        (
            Limits(budgets=[Budget(token="USDC", amount=5, window="7d", per_recipient=True)]),
            "bd",
            [1],
        ),
        (Limits(count_limits=[CountLimit(count=3, window="7d")]), "d", [0]),
        (Limits(count_limits=[CountLimit(count=1, window="7d", per_recipient=True)]), "bd", [0]),
    ],
)
def test_budgets_and_counts_hold_over_their_period(company, limits, refused, left):
    hub = company.hub(limits)
    payees = dict(zip("abcd", [PAYEE, PAYEE, OTHER, OTHER], strict=True))
    outcomes = {
        task: hub.transfer(invoice(task, recipient=to, amount=4)) for task, to in payees.items()
    }
    assert {
        task: each.reason for task, each in outcomes.items() if why(each) != PAID
    } == dict.fromkeys(refused, "over_budget")
    assert [each.left for each in hub.budgets(recipient=OTHER)] == left
    company.advance(7 * DAY - 60)
    assert hub.transfer(invoice("d", recipient=OTHER, amount=4)).reason == "over_budget"
    company.advance(120)
    assert why(hub.transfer(invoice("d", recipient=OTHER, amount=4))) == PAID


@pytest.mark.parametrize("clock", ["local", "server"])
def test_one_clock_alone_does_not_empty_a_budget(company, clock):
    hub = company.hub(Limits(daily_budget={"USDC": 50}))
    hub.transfer(BIG)
    if clock == "local":
        company.wall_offset += 2 * DAY
    else:
        company.sandbox.advance(2 * DAY)
    assert hub.transfer(invoice()).reason == "over_budget"


def test_a_blocked_recipient_is_refused_even_if_it_is_allowed(company):
    hub = company.hub(Limits(recipients=[PAYEE], blocked_recipients=[PAYEE]))
    assert (hub.transfer(invoice()).reason, kinds(company.sandbox)) == ("not_allowed", [])


@pytest.mark.parametrize(
    "limit",
    [
        {"ask_above": {"USDC": 10}},
        {"budgets": [Budget(token="USDC", amount=9, window=60)]},
        {"ask_above_total": [Budget(token="USDC", amount=9, window=60)]},
    ],
)
def test_any_amount_limit_allows_only_its_own_tokens_by_default(company, limit):
    coin = invoice(token="native", amount="0.001")
    assert company.hub(Limits(**limit)).transfer(coin).reason == "not_allowed"
