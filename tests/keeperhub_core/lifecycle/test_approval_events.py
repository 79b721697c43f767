"""Each decision on a request for approval changes the record as it should, or is refused."""

from functools import partial

import pytest
from attrs import evolve

from keeperhub_core import (
    ApprovalRefused,
    ApprovalRequest,
    BudgetStatus,
    ConfigurationError,
    GivenApproval,
    InvalidTransfer,
    Reason,
)
from keeperhub_core._operations.transfer import TransferOperation
from keeperhub_core._task import approvals
from keeperhub_core._task.approval_commands import (
    approve_command,
    reject_command,
    withdraw_command,
)
from keeperhub_core._task.codec import decode, encode
from keeperhub_core._task.record import Approval, Approver, Entry, Send, new_record
from keeperhub_core._values.executions import Payment
from keeperhub_core._values.reasons import Problem
from keeperhub_core._values.time import HOUR, Stamp, as_datetime
from keeperhub_core.machine import Stored
from tests.support import invoice


def at(wall, server=None):
    return Stamp(wall, 0, "ours", server)


def record_of(*task_id, **changes):
    return new_record(TransferOperation(invoice(*task_id, **changes)))


def held(record):
    return approvals.requested(record, record, REQUEST, at(1000))


def approve(record, wall=1010, note="Agreed.", **options):
    fingerprint = approvals.fingerprint(record)
    return approvals.approved(record, fingerprint, "cfo", note, at(wall), **options)


def reject(record, note="Too much."):
    return approvals.rejected(record, "cto", note, at(1020))


def withdraw(record):
    return approvals.withdrawn(record, "ceo", "A mistake.", at(1030))


BUDGETS = (BudgetStatus(token="USDC", window=60, limit=5, used=2, left=3),)
REQUEST = Approval("id", "waiting", ("Large.", "New."), 1000, 1100, 100, 0, True, BUDGETS)
NEW = record_of()
FAILED = evolve(NEW, failure=Problem(Reason.REVERTED, "Reverted."))
HELD = held(NEW)
APPROVED, REJECTED = approve(HELD), reject(HELD)
FINGERPRINT = approvals.fingerprint(HELD)


def test_a_request_replaces_the_details_and_keeps_the_wallet():
    before, other = evolve(APPROVED, wallet="0xw", key_fingerprints=("key",)), record_of(amount=2)
    after = approvals.requested(before, other, REQUEST, at(1050))
    assert (after.operation, after.key, after.approval) == (other.operation, other.key, REQUEST)
    assert (after.wallet, after.key_fingerprints) == ("0xw", ("key",))
    assert after.failure.reason == "awaiting_approval"
    message = f"Held for approval: {invoice(amount=2)}. Large. New."
    assert after.history == (*before.history, Entry(1050, "held", message))


def test_a_fingerprint_is_stable_and_covers_the_task_id_and_the_details():
    assert FINGERPRINT == "e9a8ccc8fb9c04bac6160323a38ce241"
    others = [NEW, record_of("other"), record_of(amount=2)]
    assert len({approvals.fingerprint(each) for each in others}) == 3


def test_the_public_request_shows_the_request_and_its_decision():
    assert approvals.public_request(APPROVED) == ApprovalRequest(
        task_id="invoice-42",
        operation=invoice(),
        fingerprint=FINGERPRINT,
        state="approved",
        reasons=("Large.", "New."),
        requested_at=as_datetime(1000),
        expires_at=as_datetime(1110),
        paid_before=True,
        budgets=BUDGETS,
        decided_by="cfo",
        note="Agreed.",
        approvals=(GivenApproval(by="cfo", at=as_datetime(1010), note="Agreed."),),
        spending=NEW.operation.spending,
    )
    assert approvals.public_request(REJECTED).expires_at is None
    assert approvals.public_request(FAILED) is None


@pytest.mark.parametrize(("before", "wall"), [(HELD, 1099), (REJECTED, 9000)])
def test_an_approval_lasts_a_whole_lifetime_and_can_lift_a_rejection_of_any_age(before, wall):
    after = approve(before, wall, lift_rejection=True)
    decision = {"state": "approved", "decided_by": "cfo", "note": "Agreed."}
    decision["approvers"] = (Approver("cfo", wall, "Agreed."),)
    assert after.approval == evolve(REQUEST, expires_at=wall + 100, **decision)
    assert after.failure.reason == "not_sent"
    assert after.history[-1] == Entry(wall, "approved", "Approved by cfo: Agreed.", by="cfo")


def test_a_second_approval_is_recorded_and_does_not_extend_the_first():
    after = approvals.approved(APPROVED, FINGERPRINT, "ceo", None, at(1050))
    approvers = (Approver("cfo", 1010, "Agreed."), Approver("ceo", 1050))
    assert after.approval == evolve(APPROVED.approval, approvers=approvers)
    assert approvals.approved(after, FINGERPRINT, "C E O", None, at(1060)) is after


@pytest.mark.parametrize("before", [HELD, APPROVED])
def test_a_rejection_records_who_made_it_and_why(before):
    after = reject(before)
    decision = {"state": "rejected", "decided_by": "cto", "note": "Too much.", "approvers": ()}
    assert after.approval == evolve(before.approval, **decision)
    assert (after.failure.reason, after.failure.detail) == ("not_approved", "Too much.")
    assert after.history[-1] == Entry(1020, "rejected", "Rejected by cto: Too much.", by="cto")


def test_a_task_that_was_never_held_can_be_rejected_and_released():
    rejected = reject(FAILED, note=None)
    assert rejected.approval == Approval("", "rejected", (), 1020, 0, 72 * HOUR, decided_by="cto")
    assert rejected.history[-1].message == "Rejected by cto."
    released = withdraw(rejected)
    assert (released.approval, released.failure.reason) == (None, "not_sent")


@pytest.mark.parametrize(
    ("before", "action"),
    [
        (APPROVED, "Approval withdrawn"),
        (REJECTED, "Rejection lifted"),
        (evolve(APPROVED, approval=evolve(APPROVED.approval, reasons=())), "Approval withdrawn"),
    ],
)
def test_a_withdrawn_decision_leaves_the_task_waiting_for_a_whole_lifetime(before, action):
    after = withdraw(before)
    assert after.approval == evolve(REQUEST, expires_at=1130, reasons=before.approval.reasons)
    assert after.failure.reason == "awaiting_approval"
    assert after.history[-1] == Entry(1030, "withdrawn", f"{action} by ceo: A mistake.", by="ceo")


def test_a_repeated_decision_changes_nothing():
    assert approve(APPROVED, 1050) is APPROVED
    assert reject(REJECTED) is REJECTED


def assert_refused(event, record, words):
    with pytest.raises(ApprovalRefused, match=f"^Task 'invoice-42' was left as it is: .*{words}"):
        event(record)


@pytest.mark.parametrize(
    ("event", "record", "words"),
    [
        (approve, FAILED, "no request"),
        (lambda r: approvals.approved(r, "0" * 32, "cfo", None, at(1010)), HELD, "fingerprint"),
        (approve, REJECTED, "rejected by cto"),
        (partial(approve, wall=1100), HELD, "expired"),
        (partial(approve, wall=1110), APPROVED, "expired"),
        (withdraw, FAILED, "no approval or rejection"),
        (withdraw, HELD, "no approval or rejection"),
    ],
)
def test_a_decision_that_does_not_fit_the_request_is_refused(event, record, words):
    assert_refused(event, record, words)


@pytest.mark.parametrize("event", [approve, reject, withdraw])
def test_no_decision_is_taken_after_a_send(event):
    assert_refused(event, evolve(APPROVED, payment=Payment("keeperhub")), "is paid")
    assert_refused(event, evolve(APPROVED, sends=(Send("a", at(1015), 30),)), "may have moved")


@pytest.mark.parametrize(
    ("now", "left"),
    [(at(1010), 90), (at(1010, 1520), 80), (at(1030, 1520), 70), (at(1099), 1), (at(1100), 0)],
)
def test_a_request_expires_by_whichever_clock_has_run_further(now, left):
    request = evolve(REQUEST, clock_offset=500)
    assert (request.time_left(now), request.is_expired(now)) == (left, left == 0)


# The commands

APPROVE = partial(approve_command, fingerprint=FINGERPRINT)


def command(make, task_id="invoice-42", **changes):
    return make(task_id, **{"by": "cfo", "note": None, "now": 1040, "timeout": 7} | changes)


def run(command, record):
    row = command.change(Stored(document=encode(record).document))
    return row and decode(row.document)


@pytest.mark.parametrize(
    ("make", "before", "kind"),
    [
        (partial(APPROVE, lift_rejection=True), REJECTED, "approved"),
        (partial(approve_command, fingerprint=f" {FINGERPRINT.upper()}\n"), HELD, "approved"),
        (reject_command, HELD, "rejected"),
        (withdraw_command, APPROVED, "withdrawn"),
    ],
)
def test_a_command_stores_the_decision_with_its_text_on_one_line(make, before, kind):
    made = command(make, by=" the\ncfo ", note="As\nagreed.")
    entry = run(made, before).history[-1]
    assert (made.task_id, made.timeout) == ("invoice-42", 7)
    assert (entry.at, entry.kind, entry.by) == (1040, kind, "the cfo")
    assert entry.message.endswith(" by the cfo: As agreed.")


def test_a_command_takes_an_empty_note_as_none():
    assert run(command(APPROVE, note=""), HELD).approval.note is None


def test_a_command_that_repeats_a_decision_writes_nothing():
    assert run(command(APPROVE), APPROVED) is None


def test_a_command_can_leave_a_rejection_in_place():
    assert_refused(partial(run, command(APPROVE)), REJECTED, "rejected")


def test_a_command_for_an_unknown_task_is_refused():
    with pytest.raises(ApprovalRefused, match="no task 'invoice-42'"):
        command(reject_command).change(Stored())


@pytest.mark.parametrize("name", ["by", "note", "fingerprint"])
def test_a_command_names_the_argument_that_is_blank(name):
    with pytest.raises(ConfigurationError, match=f"give {name} as text"):
        command(APPROVE, **{name: " "})


def test_a_command_checks_its_task_id():
    with pytest.raises(InvalidTransfer):
        command(reject_command, "")
