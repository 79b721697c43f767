"""What KeeperHub's status reply proves, and how long each doubt is pursued."""

import pytest

from keeperhub_core._shelf import Shelf
from keeperhub_core.testing import Fault
from tests.machine.stage import Stage, asks, reply, why
from tests.support import invoice

FIRST, SECOND = "0x" + "11" * 32, "0x" + "22" * 32
UNPROVEN, PENDING = ("unknown", "unproven", "resolve"), ("unknown", "pending", "wait")
REVERTED, PAID = ("failed", "reverted", "later"), "succeeded"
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
            UNPROVEN,
        ),
        (report("completed", FIRST, receipt("reverted")), UNPROVEN),
        (report("completed", None, **NOTHING), UNPROVEN),
        (report("failed", FIRST, receipt("success")), UNPROVEN),
        (
            report("failed", FIRST, receipt("reverted"), receipt("safe_inner_failure", SECOND)),
            REVERTED,
        ),
        (report("failed", SECOND, receipt("reverted")), UNPROVEN),
        (report("failed", FIRST, **NOTHING), UNPROVEN),
        (report("failed", None), UNPROVEN),
        (report("failed", None, **NOTHING), ("failed", "not_broadcast", "later")),
        (
            report("failed", None, error="over the per-transaction limit", **NOTHING),
            ("failed", "transfer_cap", "fix"),
        ),
        (report("running", FIRST, receipt("success")), PENDING),
        (report("pending", None), PENDING),
        (report("unconfirmed", FIRST, receipt("reverted")), PENDING),
        (report("unconfirmed", None), UNPROVEN),
        (report("archived"), UNPROVEN),
    ],
)
def test_what_a_report_proves(stage, fields, expected):
    stage.die_at("answered", Fault.FAILED_NO_HASH_BUT_LANDED)
    stage.amend_status(lambda body: fields)
    outcome = stage.status()
    assert (outcome.outcome if expected == PAID else why(outcome)) == expected
    assert outcome.execution_id == stage.record.executions[0].seen.id
    assert outcome.transaction_hash == fields["transactionHash"]
    assert getattr(outcome, "vouched_by", "keeperhub") == "keeperhub"
    assert (fields["status"] in outcome.message) == (
        expected in (UNPROVEN, PENDING) and fields["status"] != "archived"
    )


def test_a_success_is_linked_to_a_hash_that_has_a_receipt(stage):
    receipts = [receipt("success", "0x" + digit * 64) for digit in "345"]
    for task, hash, proven in [("a", FIRST, -1), ("b", receipts[0]["hash"], 0)]:
        stage.amend_status(lambda body, hash=hash: report("completed", hash, *receipts))
        assert stage.pay(task).transaction_hash == receipts[proven]["hash"]


def test_never_broadcast_cannot_undo_a_hash_or_its_link(stage):
    stage.die_at("answered", Fault.FAILED_BUT_LANDED)
    before = stage.record.executions[0].seen
    stage.amend_status(lambda body: report("failed", None, transactionLink=None, **NOTHING))
    assert why(stage.status()) == UNPROVEN
    assert stage.record.executions[0].seen == before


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
def test_how_often_a_failing_status_is_read(stage, fault, wait, reads, expected):
    stage.die_at("answered")
    stage.inject(fault, on="status", times=5)
    outcome = stage.status(wait=wait)
    assert (outcome.outcome if expected == PAID else why(outcome)) == expected
    assert (stage.requests.count("status"), bool(outcome.transaction_hash)) == (reads, True)


def test_a_good_read_renews_the_tries(stage):
    stage.die_at("answered", Fault.DROPPED)
    refusals = iter([2, 2, 3])

    def refuse_again(body):
        stage.inject(Fault.NOT_FOUND, times=next(refusals))
        return {}

    stage.amend_status(refuse_again)
    assert stage.status(wait=True).reason == "not_found"
    assert stage.requests.count("status") == 10


def test_the_retry_after_of_a_status_read_is_honoured(stage):
    stage.die_at("answered")
    stage.inject(Fault.RATE_LIMITED, on="status")
    start = stage.now.wall
    stage.status(deadline=30)
    assert 1 <= stage.now.wall - start < 1.3


@pytest.mark.parametrize(
    ("fault", "on", "expected"),
    [
        (Fault.HANG, "send", ("unknown", "no_answer", "retry")),
        (Fault.SERVER_ERROR, "send", ("unknown", "unavailable", "retry")),
        (Fault.HANG, "status", ("unknown", "no_answer", "wait")),
        (Fault.DROPPED, "send", PENDING),
    ],
)
def test_what_is_said_at_the_deadline(stage, fault, on, expected):
    stage.inject(fault, on=on, times=None)
    start = stage.now.wall
    outcome = stage.pay(deadline=5)
    assert (why(outcome), bool(outcome.execution_id)) == (expected, expected[2] == "wait")
    assert stage.now.wall - start <= 5


def test_a_deadline_before_any_request_goes_by_the_journal(stage):
    assert why(stage.pay(deadline=0.001)) == ("failed", "deadline", "later")
    assert stage.status().reason == "deadline"
    stage.abandon(Fault.DROPPED, Fault.REPLY_LOST)
    assert why(stage.pay(deadline=0.001)) == ("unknown", "no_answer", "retry")
    stage.die_at("answered")
    outcome = stage.pay(deadline=0.001)
    assert (why(outcome), outcome.execution_id) == (PENDING, stage.record.executions[0].seen.id)


def test_a_passing_faults_retry_after_is_honoured(stage):
    stage.die_at("answered")
    answers = iter([reply({}, 503, **{"retry-after": "20"})])
    stage.intercept = lambda command: next(answers, None) if asks(command, "/status") else None
    start = stage.now.wall
    assert (stage.status().outcome, 20 <= stage.now.wall - start < 21) == (PAID, True)


def test_a_status_that_is_not_known_is_not_repeated(stage):
    stage.amend_status(lambda body: report("archived"))
    assert stage.pay().message == "The execution is in a state that proves nothing."


def test_a_strangers_execution_is_read_once_or_as_often_as_it_asks():
    stage = Stage(poll_interval=7)
    stage.die_at("answered", Fault.DROPPED)
    execution_id = stage.record.executions[0].seen.id
    for wait, reads in [(False, 1), (True, 3)]:
        stage.forget()
        stage.hub(shelf=Shelf()).status(execution_id=execution_id, wait=wait, deadline=20)
        assert stage.requests == ["status"] * reads


def test_of_two_doubts_the_one_that_may_clear_is_pursued(stage):
    stage.inject(Fault.UNCONFIRMED)
    slow = stage.hub(shelf=Shelf()).transfer(invoice("stranger"), deadline=1).execution_id
    stage.die_at("answered", Fault.NO_RECEIPTS)
    assert why(stage.resolve(execution_id=slow)) == PENDING


def test_a_status_that_has_not_changed_is_not_written(stage):
    stage.die_at("unsettled", Fault.DROPPED)
    stage.forget()
    assert why(stage.status()) == PENDING
    assert not [each for each in stage.commands if getattr(each, "change", None)]
