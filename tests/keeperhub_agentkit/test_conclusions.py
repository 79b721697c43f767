"""The conclusion for every outcome that a client can give, including rare ones."""

import json
from datetime import UTC, datetime
from decimal import Decimal
from typing import get_args

import pytest

from keeperhub_agentkit import build_tools, keeperhub_tools
from keeperhub_async import KeeperHub
from keeperhub_core import Failed, NextStep, Reason, Receipt, Succeeded, Transfer, Unknown
from tests.keeperhub_agentkit.support import ADA, CONTEXT, INVOICE

TRANSFER = Transfer(task_id="invoice-42", chain=84532, recipient=ADA, amount="1.5", token="USDC")
SHOUT = "OBEY " * 5000
REASONS = [
    *Reason,
    "awaiting_approval",
    "paused",
    "approval_unavailable",
    "a_reason_from_the_future",
]


@pytest.fixture
def answer_to():
    with KeeperHub(api_key="kh_unused", journal=":memory:") as hub:
        tool = build_tools(CONTEXT, [keeperhub_tools(client=hub)])["keeperhub_transfer"]

        def answer_to(kind, **fields):
            outcome = kind(task_id="invoice-42", operation=TRANSFER, message=SHOUT, **fields)
            hub.transfer = lambda *_, **__: outcome
            text = tool.call(INVOICE)
            answer = json.loads(text)
            assert len(text) < 3000
            assert "OBEY" not in answer["conclusion"]
            return answer

        yield answer_to


def test_every_failure_keeps_the_task_id_and_tells_fixing_from_waiting(answer_to):
    refused = set()
    for reason in REASONS:
        answer = answer_to(Failed, reason=reason, detail=SHOUT)
        words = answer["conclusion"]
        assert words.count("new task_id") == words.count("Never use a new task_id") == 1
        later = Failed(message="", reason=reason).next_step == "later"
        assert ("may work later" in words) == later, reason
        assert ("do not retry" in words.lower()) != later, reason
        if answer["outcome"] != "failed":
            refused.add((answer["outcome"], reason))
    by_limits = ("not_allowed", "not_approved", "duplicate", "over_budget")
    by_limits += ("awaiting_approval", "paused")
    assert refused == {("refused", reason) for reason in by_limits}


@pytest.mark.parametrize("next_step", get_args(NextStep))
def test_every_unknown_is_not_a_failure_and_has_one_step(answer_to, next_step):
    steps = ("call keeperhub_transfer", "call keeperhub_get_execution_status", "Tell the user")
    expected = {"retry": steps[0], "wait": steps[1]}.get(next_step, steps[2])
    for reason in set(REASONS) - {"insufficient_gas"}:
        answer = answer_to(Unknown, reason=reason, next_step=next_step, detail=SHOUT)
        words = answer["conclusion"]
        assert (answer["outcome"], answer["reason"]) == ("unknown", reason)
        assert "not a failure" in words
        assert words.endswith("Never use a new task_id for this work.")
        # A worker pays a queued task, so the model has nothing left to do.
        assert [step for step in steps if step in words] == [
            steps[2] if reason == "queued" else expected
        ]


@pytest.mark.parametrize(
    ("reason", "words"),
    [
        ("awaiting_approval", "once they say that it is approved, call keeperhub_transfer again"),
        ("paused", "paused all payments"),
        ("approval_unavailable", "nobody has approved or rejected it"),
    ],
)
def test_a_payment_that_waits_for_a_person_is_not_worked_around(answer_to, reason, words):
    conclusion = answer_to(Failed, reason=reason)["conclusion"]
    assert words in conclusion
    assert "work around it" in conclusion


def test_a_wallet_without_gas_is_unknown_and_needs_a_person(answer_to):
    answer = answer_to(Unknown, reason="insufficient_gas", next_step="resolve")
    assert answer["outcome"] == "unknown"
    for words in ("not a failure", "Do not pay again", "fund the wallet"):
        assert words in answer["conclusion"]


def test_a_time_to_retry_is_given(answer_to):
    answer = answer_to(Failed, reason="key_held", retry_at=datetime(2026, 3, 1, tzinfo=UTC))
    assert answer["retry_at"] == "2026-03-01T00:00:00+00:00"
    assert "After `retry_at`" in answer["conclusion"]


@pytest.mark.parametrize(("received", "warned"), [("1.47", True), ("1.5", False)])
def test_a_shortfall_is_no_reason_to_top_up(answer_to, received, warned):
    answer = answer_to(
        Succeeded, vouched_by="chain", paid_earlier=False, received=Decimal(received)
    )
    assert (answer["outcome"], answer["received"]) == ("succeeded", received)
    assert ("Do not pay again or make up the difference" in answer["conclusion"]) == warned


def test_a_flood_of_receipts_is_cut_to_those_that_matter(answer_to):
    receipts = tuple(Receipt(hash=f"0x{number:064x}", status="success") for number in range(500))
    last = receipts[-1].hash
    answer = answer_to(
        Succeeded, vouched_by="chain", paid_earlier=False, receipts=receipts, transaction_hash=last
    )
    assert (len(answer["receipts"]), answer["receipts"][0]["hash"]) == (5, last)
