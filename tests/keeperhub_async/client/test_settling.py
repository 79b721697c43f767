"""Listing, reconciling, resuming and resolving."""

import pytest

from keeperhub_async import MemoryJournal
from keeperhub_async.testing import Fault
from keeperhub_core import ConfigurationError, Failed, ResolutionRefused, Succeeded, TaskConflict
from tests.support import OTHER, Killed, at, die, invoice, sends

TASK = "invoice-42"


@pytest.fixture
def unconfirmed(connect, sandbox):
    def unconfirmed(fault, task_id=TASK):
        sandbox.inject(fault)
        with pytest.raises(Killed):
            connect(on_step=at("unsettled", die)).transfer(invoice(task_id))

    return unconfirmed


def test_reconcile_only_reads_and_resume_only_recovers(hub, sandbox, abandon, unconfirmed):
    abandon(Fault.REQUEST_LOST, transfer=invoice("a-lost"))
    unconfirmed(Fault.UNCONFIRMED, "b-late")
    sandbox.inject(Fault.REVERT)
    hub.transfer(invoice("c-failed"))
    assert [task.task_id for task in hub.list("unresolved")] == ["a-lost", "b-late"]
    sandbox.advance(200)

    outcomes = {each.task_id: each.outcome for each in hub.reconcile()}
    assert (outcomes, len(sends(sandbox))) == ({"a-lost": "unknown", "b-late": "succeeded"}, 3)
    assert [(each.task_id, each.outcome) for each in hub.resume()] == [("a-lost", "succeeded")]
    assert [each.outcome for each in hub.resume(["c-failed"])] == ["failed"]
    assert [task.state for task in hub.list()] == ["paid", "paid", "failed"]
    assert [task.task_id for task in hub.list(after="a-lost", limit=1)] == ["b-late"]
    history = [entry.kind for entry in hub.show("a-lost").history]
    assert history == ["sent", "unanswered", "resent", "answered", "paid"]
    assert len(sandbox.payments) == 2


def test_an_attached_execution_settles_the_task_by_its_own_evidence(hub, sandbox, abandon):
    abandon(Fault.UNCONFIRMED_NO_ECHO, Fault.REPLY_LOST)
    sandbox.advance(2 * 86400)
    (candidate,) = hub.status(task_id=TASK).candidates
    paid = hub.resolve(TASK, execution_id=candidate.execution_id, note="seen in\nthe explorer")
    assert (type(paid), paid.vouched_by) == (Succeeded, "keeperhub")
    assert "seen in the explorer" in hub.show(TASK).history[-2].message


def test_an_execution_of_other_work_cannot_be_attached(connect, hub, abandon):
    abandon(Fault.REQUEST_LOST)
    stranger = connect(journal=MemoryJournal())
    for execution_id, why in [
        (hub.transfer(invoice("other")).execution_id, "belongs to task 'other'"),
        (stranger.transfer(invoice("a", chain=8453)).execution_id, "ran on chain 8453"),
        (stranger.transfer(invoice("b", recipient=OTHER)).execution_id, f"paid {OTHER}"),
        (stranger.transfer(invoice("c", amount=2)).execution_id, "another amount"),
        ("nonesuch", "does not show"),
    ]:
        with pytest.raises(ResolutionRefused, match=why):
            hub.resolve(TASK, execution_id=execution_id, note="a guess")
    assert (hub.show(TASK).state, hub.show(TASK).execution_ids) == ("unresolved", ())


def test_attaching_a_failure_does_not_close_a_young_send(connect, hub, sandbox, abandon):
    sandbox.inject(Fault.REVERT)
    failed = connect(journal=MemoryJournal()).transfer(invoice("stranger"))
    abandon()
    assert hub.resolve(TASK, execution_id=failed.execution_id, note="wrong").outcome == "unknown"
    assert hub.transfer(invoice()).paid_earlier


def test_a_task_declared_paid_is_never_sent_again(hub, sandbox, abandon):
    abandon(Fault.CRASH_AFTER_BROADCAST)
    assert hub.resolve(TASK, declare="paid", note="it arrived").vouched_by == "person"
    sandbox.advance(86400 * 2)
    assert hub.transfer(invoice()).vouched_by == "person"
    with pytest.raises(ResolutionRefused, match="it is paid"):
        hub.resolve(TASK, declare="unpaid", note="no")
    assert len(sends(sandbox)) == 1


def test_unpaid_waits_ten_minutes_and_then_frees_the_task(hub, sandbox, abandon):
    abandon(Fault.REQUEST_LOST)
    sandbox.advance(580)
    with pytest.raises(ResolutionRefused, match="under 10 minutes"):
        hub.resolve(TASK, declare="unpaid", note="nothing arrived")
    sandbox.advance(25)
    failed = hub.resolve(TASK, declare="unpaid", note="nothing arrived")
    assert (type(failed), failed.vouched_by) == (Failed, "person")
    assert isinstance(hub.transfer(invoice()), Succeeded)
    assert len(sandbox.payments) == 1


def test_unpaid_is_refused_while_a_transaction_may_be_mined(hub, sandbox, unconfirmed):
    unconfirmed(Fault.DROPPED)
    sandbox.advance(3600)
    with pytest.raises(ResolutionRefused, match="may still be mined"):
        hub.resolve(TASK, declare="unpaid", note="impatient")
    sandbox.advance(86400)
    sandbox.inject(Fault.SERVER_ERROR, on="status")
    with pytest.raises(ResolutionRefused, match="cannot be checked"):
        hub.resolve(TASK, declare="unpaid", note="dropped")
    assert isinstance(hub.resolve(TASK, declare="unpaid", note="dropped"), Failed)


def test_unpaid_is_refused_while_a_candidate_may_be_mined(hub, sandbox, abandon):
    abandon(Fault.DROPPED, Fault.REPLY_LOST)
    sandbox.advance(3600)
    with pytest.raises(ResolutionRefused, match="may be its own"):
        hub.resolve(TASK, declare="unpaid", note="impatient")


def test_evidence_of_payment_overrules_unpaid(hub, sandbox, unconfirmed):
    unconfirmed(Fault.UNCONFIRMED)
    sandbox.advance(3600)
    with pytest.raises(ResolutionRefused, match="it is paid"):
        hub.resolve(TASK, declare="unpaid", note="I saw nothing")
    assert hub.show(TASK).state == "paid"


def test_a_decision_needs_a_task_a_note_and_the_right_wallet(connect, hub, sandbox, abandon):
    with pytest.raises(ResolutionRefused, match="no task"):
        hub.resolve(TASK, declare="paid", note="?")
    abandon()
    for arguments in [
        {"declare": "paid", "note": " "},
        {"note": "which?"},
        {"declare": "paid", "execution_id": "abc", "note": "both"},
    ]:
        with pytest.raises(ConfigurationError):
            hub.resolve(TASK, **arguments)
    with pytest.raises(TaskConflict):
        connect(api_key=sandbox.add_key(wallet=OTHER)).resolve(TASK, declare="unpaid", note="x")
    with pytest.raises(ResolutionRefused, match="another API key"):
        connect(api_key="kh_revoked").resolve(TASK, execution_id="abc", note="x")
    stranger = connect(api_key=sandbox.add_key(wallet=OTHER))
    assert stranger.resolve(TASK, declare="paid", note="the old keys are gone").paid_earlier
