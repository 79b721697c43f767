"""What KeeperHub's status reply proves, and how long each doubt is pursued."""

import re

import pytest

from keeperhub_core._task.memory_store import MemoryStore
from keeperhub_core.testing import Fault
from tests.keeperhub_core.lifecycle.scenario import Scenario, asks, reply, why
from tests.support import invoice

FIRST, SECOND = "0x" + "11" * 32, "0x" + "22" * 32
UNPROVEN, PENDING = ("unknown", "unproven", "resolve"), ("unknown", "pending", "wait")
REVERTED, PAID = ("failed", "reverted", "later"), "succeeded"
OVER_THE_CAP = "Stablecoin transfer of 120.00 USDC exceeds the 100.00 USD per-transaction limit"
NOTHING = {"result": {"broadcastAttempted": False}}


def receipt(status, hash=FIRST):
    return {"hash": hash, "receiptStatus": status, "verified": status == "success"}


def report(status, hash=FIRST, *receipts, **more):
    fields = {"status": status, "transactionHash": hash, "receipts": receipts, "result": None}
    return fields | more


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        (report("completed", FIRST, receipt("success")), PAID),
        (report("completed", FIRST, receipt("success"), receipt("reverted", SECOND)), UNPROVEN),
        (
            report(
                "completed", FIRST, receipt("success"), result={"executedCall": {"reverted": True}}
            ),
            PAID,
        ),
        (report("completed", FIRST, receipt("reverted")), UNPROVEN),
        (report("completed", None, **NOTHING), UNPROVEN),
        (report("failed", FIRST, receipt("success")), UNPROVEN),
        (
            report("failed", FIRST, receipt("reverted"), receipt("safe_inner_failure", SECOND)),
            UNPROVEN,
        ),
        (report("failed", SECOND, receipt("reverted")), UNPROVEN),
        (report("failed", FIRST, **NOTHING), UNPROVEN),
        (report("failed", None), UNPROVEN),
        (report("failed", None, **NOTHING), UNPROVEN),
        (
            report("failed", None, error="No token selected", **NOTHING),
            ("failed", "not_broadcast", "later"),
        ),
        (
            report("failed", None, error=OVER_THE_CAP, **NOTHING),
            ("failed", "transfer_cap", "fix"),
        ),
        (report("running", FIRST, receipt("success")), PENDING),
        (report("pending", None), PENDING),
        (report("unconfirmed", FIRST, receipt("reverted")), PENDING),
        (report("unconfirmed", None), UNPROVEN),
        (report("archived"), UNPROVEN),
    ],
)
def test_what_a_report_proves(scenario, fields, expected):
    scenario.die_at("answered", Fault.FAILED_NO_HASH_BUT_LANDED)
    scenario.amend_status(lambda body: fields)
    outcome = scenario.status()
    assert (outcome.outcome if expected == PAID else why(outcome)) == expected
    assert outcome.execution_id == scenario.record.executions[0].snapshot.id
    assert outcome.transaction_hash == fields["transactionHash"]
    assert getattr(outcome, "vouched_by", "keeperhub") == "keeperhub"
    has_own_message = re.search("broadcast nothing|inner call", outcome.message)
    assert (fields["status"] in outcome.message and not has_own_message) == (
        expected in (UNPROVEN, PENDING) and fields["status"] != "archived" and not has_own_message
    )


def test_a_success_is_linked_to_a_hash_that_has_a_receipt(scenario):
    receipts = [receipt("success", "0x" + digit * 64) for digit in "345"]
    for task, hash, proven in [("a", FIRST, -1), ("b", receipts[0]["hash"], 0)]:
        scenario.amend_status(lambda body, hash=hash: report("completed", hash, *receipts))
        assert scenario.pay(task).transaction_hash == receipts[proven]["hash"]


def test_never_broadcast_cannot_undo_a_hash_or_its_link(scenario):
    scenario.die_at("answered", Fault.FAILED_BUT_LANDED)
    before = scenario.record.executions[0].snapshot
    scenario.amend_status(lambda body: report("failed", None, transactionLink=None, **NOTHING))
    assert why(scenario.status()) == UNPROVEN
    assert scenario.record.executions[0].snapshot == before


@pytest.mark.parametrize(
    ("fault", "wait", "reads", "expected"),
    [
        (Fault.SERVER_ERROR, False, 3, ("unknown", "unavailable", "wait")),
        (Fault.SERVER_ERROR, True, 6, PAID),
        (Fault.UNAUTHORIZED, True, 3, ("unknown", "unauthorized", "review")),
        (Fault.NOT_FOUND, True, 3, ("unknown", "not_found", "review")),
        (Fault.BLOCKED, True, 1, ("unknown", "forbidden", "review")),
    ],
)
def test_how_often_a_failing_status_is_read(scenario, fault, wait, reads, expected):
    scenario.die_at("answered")
    scenario.inject(fault, on="status", times=5)
    outcome = scenario.status(wait=wait)
    assert (outcome.outcome if expected == PAID else why(outcome)) == expected
    assert (scenario.requests.count("status"), bool(outcome.transaction_hash)) == (reads, True)


def test_a_good_read_renews_the_tries(scenario):
    scenario.die_at("answered", Fault.DROPPED)
    refusals = iter([2, 2, 3])

    def refuse_again(body):
        scenario.inject(Fault.NOT_FOUND, times=next(refusals))
        return {}

    scenario.amend_status(refuse_again)
    assert scenario.status(wait=True).reason == "not_found"
    assert scenario.requests.count("status") == 10


def test_the_retry_after_of_a_status_read_is_honoured(scenario):
    scenario.die_at("answered")
    scenario.inject(Fault.RATE_LIMITED, on="status")
    start = scenario.now.wall
    scenario.status(deadline=30)
    assert 1 <= scenario.now.wall - start < 1.3


@pytest.mark.parametrize(
    ("fault", "on", "expected"),
    [
        (Fault.HANG, "send", ("unknown", "no_answer", "retry")),
        (Fault.SERVER_ERROR, "send", ("unknown", "unavailable", "retry")),
        (Fault.HANG, "status", ("unknown", "no_answer", "wait")),
        (Fault.DROPPED, "send", PENDING),
    ],
)
def test_what_is_said_at_the_deadline(scenario, fault, on, expected):
    scenario.inject(fault, on=on, times=None)
    start = scenario.now.wall
    outcome = scenario.pay(deadline=5)
    assert (why(outcome), bool(outcome.execution_id)) == (expected, expected[2] == "wait")
    assert scenario.now.wall - start <= 5


def test_a_deadline_before_any_request_goes_by_the_journal(scenario):
    assert why(scenario.pay(deadline=0.001)) == ("failed", "deadline", "later")
    assert scenario.status().reason == "deadline"
    scenario.abandon(Fault.DROPPED, Fault.REPLY_LOST)
    assert why(scenario.pay(deadline=0.001)) == ("unknown", "no_answer", "retry")
    scenario.die_at("answered")
    outcome = scenario.pay(deadline=0.001)
    assert (why(outcome), outcome.execution_id) == (
        PENDING,
        scenario.record.executions[0].snapshot.id,
    )


def test_a_passing_faults_retry_after_is_honoured(scenario):
    scenario.die_at("answered")
    answers = iter([reply({}, 503, **{"retry-after": "20"})])
    scenario.intercept = lambda command: next(answers, None) if asks(command, "/status") else None
    start = scenario.now.wall
    assert (scenario.status().outcome, 20 <= scenario.now.wall - start < 21) == (PAID, True)


def test_a_status_that_is_not_known_is_not_repeated(scenario):
    scenario.amend_status(lambda body: report("archived"))
    assert scenario.pay().message == "The execution is in a state that proves nothing."


def test_a_strangers_execution_is_read_once_or_as_often_as_it_asks():
    scenario = Scenario(poll_interval=7)
    scenario.die_at("answered", Fault.DROPPED)
    execution_id = scenario.record.executions[0].snapshot.id
    for wait, reads in [(False, 1), (True, 3)]:
        scenario.forget()
        scenario.hub(store=MemoryStore()).status(execution_id=execution_id, wait=wait, deadline=20)
        assert scenario.requests == ["status"] * reads


def test_of_two_doubts_the_one_that_may_clear_is_pursued(scenario):
    scenario.inject(Fault.UNCONFIRMED)
    slow = scenario.hub(store=MemoryStore()).transfer(invoice("stranger"), deadline=1).execution_id
    scenario.die_at("answered", Fault.NO_RECEIPTS)
    assert why(scenario.resolve(execution_id=slow)) == PENDING


def test_a_status_that_has_not_changed_is_not_written(scenario):
    scenario.die_at("unsettled", Fault.DROPPED)
    scenario.forget()
    assert why(scenario.status()) == PENDING
    assert not [each for each in scenario.commands if getattr(each, "change", None)]
