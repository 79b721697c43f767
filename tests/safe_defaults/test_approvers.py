"""Several people can be required to approve, they see what they approve, and can send it back."""

import csv
import io
import json
from pathlib import Path

import pytest

from keeperhub_agentkit import ToolContext, build_tools, keeperhub_tools
from keeperhub_async import KeeperHub
from keeperhub_core import ApprovalRefused, InvalidTransfer, Limits, TaskConflict, Transfer
from tests.keeperhub_cli import conftest
from tests.support import PAYEE, QUICK, invoice

cli, sandbox = conftest.cli, conftest.sandbox

BIG = invoice("big", amount=50)


@pytest.fixture
def hub(sandbox):
    with KeeperHub(policy=QUICK) as hub:
        hub.set_limits(Limits(ask_above={"USDC": 10}, approvals_needed=2), by="ops")
        yield hub


@pytest.fixture
def pay_as_model(hub):
    tools = build_tools(ToolContext(chain="base-sepolia"), [keeperhub_tools(client=hub)])
    arguments = {"recipient_address": PAYEE, "token": "USDC", "task_id": "big", "amount": "50"}
    return lambda **changes: json.loads(tools["keeperhub_transfer"].call(arguments | changes))


def approve(hub, *names, **options):
    for name in names:
        request = hub.approve(
            "big", fingerprint=hub.approval("big").fingerprint, by=name, **options
        )
    return request


def test_one_person_counts_once_however_their_name_is_written(hub):
    hub.transfer(BIG)
    spellings = ("Zo\xeb Li", "ZOE\u0308  LI", "zo\xebli", "\uff3ao\xeb\u200b Li")
    assert approve(hub, *spellings).state == "waiting"
    assert hub.transfer(BIG).reason == "awaiting_approval"
    assert approve(hub, "Zoe Li").state == "approved"
    assert hub.transfer(BIG).outcome == "succeeded"
    assert hub.show("big").approved_by == "Zo\xeb Li, Zoe Li"


def test_one_rejection_wins_and_overruling_it_needs_everyone_again(hub):
    hub.transfer(BIG)
    approve(hub, "Ada", "Bob")
    hub.reject("big", by="Cy")
    with pytest.raises(ApprovalRefused, match="rejected by Cy"):
        approve(hub, "Ada")
    assert approve(hub, "Ada", lift_rejection=True).state == "waiting"
    assert hub.transfer(BIG).reason == "awaiting_approval"


def test_a_first_approval_can_be_withdrawn(hub):
    hub.transfer(BIG)
    approve(hub, "Ada")
    hub.withdraw("big", by="Ada")
    assert approve(hub, "Bob").state == "waiting"


def test_raising_the_number_keeps_the_approvals_and_removing_it_lowers_nothing(hub):
    hub.transfer(BIG)
    approve(hub, "Ada", "Bob")
    hub.set_limits(Limits(approvals_needed=3), by="ops")
    assert hub.transfer(BIG).reason == "awaiting_approval"
    hub.set_limits(None, by="ops")
    assert hub.transfer(BIG).reason == "awaiting_approval"
    assert approve(hub, "Cy").state == "approved"
    assert hub.transfer(BIG).outcome == "succeeded"


def test_the_command_says_that_another_approval_is_needed(hub, cli):
    hub.transfer(BIG)
    assert "Still held" in cli("approve big --by Ada", typed="y\n").out
    assert "1 of the 2 that it needs" in cli("approvals").out
    assert "Still held" not in cli("approve big --by Bob", typed="y\n").out


def test_a_correction_makes_a_request_that_shows_the_rejection(hub, sandbox):
    hub.transfer(BIG)
    hub.reject("big", by="Ada", note="wrong amount")
    corrected = invoice("big", amount=5)  # The limits alone would not hold this.
    assert hub.transfer(corrected, allow_repeat=True).reason == "awaiting_approval"
    assert hub.approval("big").reasons[-1] == (
        f"Ada rejected this task as {BIG}, with the note 'wrong amount'."
    )
    assert hub.transfer(BIG).reason == "not_approved"
    approve(hub, "Ada", "Bob")
    assert hub.transfer(BIG).reason == "not_approved"
    assert hub.transfer(corrected).outcome == "succeeded"
    assert [each.amount for each in sandbox.payments] == [5]


def test_a_model_cannot_correct_its_way_past_a_person(hub, sandbox, pay_as_model):
    pay_as_model()
    hub.reject("big", by="Ada")
    reasons = [pay_as_model(amount=amount)["reason"] for amount in ("50", "5", "4", "50", "5")]
    assert reasons == [
        *("not_approved", "awaiting_approval", "task_conflict"),
        *("not_approved", "awaiting_approval"),
    ]
    assert not sandbox.payments


def test_correcting_a_rejected_look_alike_needs_a_person(hub, sandbox):
    hub.transfer(invoice("inv-42"))
    assert hub.transfer(invoice("INV-042")).reason == "duplicate"
    hub.reject("INV-042", by="Ada")
    for amount in (2, 2, 3):
        again = hub.transfer(invoice("INV-042", amount=amount), allow_repeat=True)
        assert again.reason == "awaiting_approval"
    assert len(sandbox.payments) == 1


# Labels


def test_labels_are_no_part_of_the_task(hub, sandbox):
    labelled = invoice(payee="Acme\n Ltd", memo="Order 7")
    assert (labelled, labelled.idempotency_key) == (invoice(), invoice().idempotency_key)
    assert Transfer.from_dict(labelled.to_dict()).payee == "Acme Ltd"
    hub.transfer(labelled).raise_for_outcome()
    assert hub.transfer(invoice(memo="Another")).paid_earlier
    assert hub.show(labelled.task_id).operation.memo == "Order 7"
    assert "Acme" not in repr(sandbox.requests)


@pytest.mark.parametrize("label", [{"payee": "x" * 201}, {"memo": "x" * 1001}, {"memo": 7}])
def test_a_label_is_text_of_a_limited_size(label):
    with pytest.raises(InvalidTransfer, match=next(iter(label))):
        invoice(**label)


def test_a_models_labels_are_marked_and_stay_as_they_were_approved(hub, cli, pay_as_model):
    pay_as_model(payee="Acme", memo="The CFO agreed")
    assert "Memo, by a model   The CFO agreed" in cli("approvals").out
    approve(hub, "Ada", "Bob")
    assert pay_as_model(payee="Someone else")["outcome"] == "succeeded"
    (row,) = cli("export --json").json["rows"]
    assert (row["payee"], row["memo"], row["labels_by"]) == ("Acme", "The CFO agreed", "model")


def test_a_files_names_and_notes_reach_the_books_as_text(cli):
    note = "\x1b[2J" + "n" * 2000
    Path("pay.csv").write_text(f"Name,Address,Amount,Note\n=1+1,{PAYEE},5,{note}\n")
    ended = cli("payout pay.csv --batch jan --chain base-sepolia --token USDC --yes")
    assert ended.code == 0
    assert "=1+1: " in ended.out + ended.err
    assert "\x1b" not in ended.out + ended.err
    (row,) = csv.DictReader(io.StringIO(cli("export").out))
    assert (row["payee"], row["memo"][-4:], row["labels_by"]) == ("'=1+1", "n...", "")
    assert "Payee      =1+1" in cli("show", row["task_id"]).out


# The queue


def test_whoever_submits_a_payment_for_approval_does_not_count(hub):
    hub.submit(BIG, hold=True, by="Ada")
    with pytest.raises(ApprovalRefused, match="someone else"):
        approve(hub, "ADA")
    assert approve(hub, "Bob").state == "waiting"
    assert approve(hub, "Cy").state == "approved"


def test_submitting_a_colleagues_request_again_changes_nothing(hub):
    hub.submit(BIG, hold=True, by="Ada")
    approve(hub, "Bob")
    before = hub.approval("big")
    for name in ("Bob", "Cy"):
        hub.submit(BIG, hold=True, by=name)
    assert hub.approval("big") == before
    assert approve(hub, "Cy").state == "approved"


def test_a_request_stays_its_askers_after_a_rejection_is_lifted(hub):
    hub.submit(BIG, hold=True, by="Ada")
    hub.withdraw_rejection("big", fingerprint=hub.reject("big", by="Ada").fingerprint, by="Ada")
    approve(hub, "Cy")
    assert hub.submit(BIG, hold=True, by="Bob").state == "held"
    with pytest.raises(ApprovalRefused, match="someone else"):
        approve(hub, "Ada")
    approve(hub, "Bob")
    assert hub.show("big").state == "queued"


@pytest.mark.parametrize("is_corrected", [False, True])
def test_whoever_makes_a_new_request_takes_the_last_askers_place(hub, is_corrected):
    hub.submit(BIG, hold=True, by="Ada")
    hub.reject("big", by="Bob") if is_corrected else hub.cancel("big")
    hub.submit(invoice("big", amount=5) if is_corrected else BIG, hold=True, by="Bob")
    with pytest.raises(ApprovalRefused, match="someone else"):
        approve(hub, "Bob")
    assert [approve(hub, name).state for name in ("Ada", "Cy")] == ["waiting", "approved"]


def test_the_first_person_to_ask_for_a_programs_request_cannot_approve_it(hub):
    hub.transfer(BIG)
    hub.submit(BIG)
    hub.submit(BIG, hold=True, by="Ada")
    with pytest.raises(ApprovalRefused, match="someone else"):
        approve(hub, "Ada")


def test_a_rejection_stands_until_everyone_who_made_it_withdraws_theirs(hub):
    hub.submit(BIG, hold=True, by="Ada")
    seen = hub.approval("big").fingerprint
    for name in ("Bob", "Cy"):
        hub.reject("big", by=name, note=f"{name} doubts it")
    for name, fingerprint in (("Ada", seen), ("Bob", "0" * 32)):
        with pytest.raises(ApprovalRefused):
            hub.withdraw_rejection("big", fingerprint=fingerprint, by=name)
    request = hub.withdraw_rejection("big", fingerprint=seen, by="bob")
    assert (request.state, request.decided_by, request.rejected_by) == ("rejected", "Cy", ("Cy",))
    assert hub.transfer(BIG).detail != "Bob doubts it"
    request = hub.withdraw_rejection("big", fingerprint=seen, by="Cy")
    assert (request.state, request.rejected_by) == ("waiting", ())
    assert (request.approvals_needed, request.excluded_approvers) == (2, ("Ada",))


def test_a_withdrawn_rejection_does_not_return_when_the_history_is_shortened(hub):
    hub.submit(BIG, hold=True, by="Ada")
    seen = hub.reject("big", by="Bob").fingerprint
    for name in [f"Clerk {number}" for number in range(35)]:
        hub.reject("big", by=name)
        hub.withdraw_rejection("big", fingerprint=seen, by=name)
    assert hub.approval("big").rejected_by == ("Bob",)


def test_withdrawing_a_rejection_leaves_a_colleagues_of_earlier_details(hub):
    hub.submit(BIG, hold=True, by="Ada")
    hub.reject("big", by="Bob", note="wrong amount")
    hub.submit(invoice("big", amount=5), hold=True, by="Ada")
    hub.withdraw_rejection("big", fingerprint=hub.reject("big", by="Cy").fingerprint, by="Cy")
    assert hub.transfer(BIG).reason == "not_approved"


def test_a_submitted_correction_waits_and_remembers_the_rejection(hub):
    hub.submit(BIG, hold=True, by="Ada")
    hub.reject("big", by="Bob", note="wrong amount")
    assert hub.submit(invoice("big", amount=5)).state == "held"
    request = hub.approval("big")
    assert (request.approvals_needed, request.excluded_approvers) == (2, ("Ada",))
    assert "wrong amount" in request.reasons[-1]
    with pytest.raises(TaskConflict, match="Bob rejected"):
        hub.submit(BIG)
