"""One person's decision on a held payment never erases another's, and no request vanishes."""

import time

import pytest

from keeperhub_async import KeeperHub
from keeperhub_core import ApprovalRefused, Limits
from tests.keeperhub_cli.conftest import cli, sandbox  # noqa: F401
from tests.support import QUICK, invoice


@pytest.fixture
def hub(sandbox):  # noqa: F811
    with KeeperHub(policy=QUICK, limits=Limits(ask_above={"USDC": 1})) as hub:
        assert hub.transfer(invoice("big")).reason == "awaiting_approval"
        yield hub


def approve(hub, by, **options):
    return hub.approve("big", fingerprint=hub.approval("big").fingerprint, by=by, **options)


def test_an_approval_does_not_lift_a_colleagues_rejection(hub):
    hub.reject("big", by="finance")
    with pytest.raises(ApprovalRefused, match="rejected by finance"):
        approve(hub, "ops")
    assert hub.transfer(invoice("big")).reason == "not_approved"


def test_a_rejection_can_be_overruled_on_purpose(hub):
    hub.reject("big", by="finance")
    approve(hub, "ops", lift_rejection=True)
    assert hub.transfer(invoice("big")).outcome == "succeeded"


def test_each_persons_approval_is_kept_once(hub):
    for name in ("finance", "ops", "Ops"):
        request = approve(hub, name)
    assert [entry.by for entry in hub.show("big").history if entry.by] == ["finance", "ops"]
    assert [each.by for each in request.approvals] == ["finance", "ops"]
    assert hub.transfer(invoice("big")).outcome == "succeeded"
    assert hub.show("big").approved_by == "finance, ops"


def test_each_persons_rejection_is_kept_once(hub):
    for name, note in [("ops", "Late."), ("finance", "Fraud."), ("Ops", None), ("finance", None)]:
        hub.reject("big", by=name, note=note)
    decisions = [entry.message for entry in hub.show("big").history if entry.by]
    assert decisions == ["Rejected by ops: Late.", "Rejected by finance: Fraud."]


def test_an_expired_request_is_still_listed(hub, cli):  # noqa: F811
    hub.transfer(invoice("old"), limits=Limits(ask_above={"USDC": 1}, approval_lifetime=0.2))
    time.sleep(0.2)
    listed = cli("approvals --state all --json").json["requests"]
    assert {each["task_id"]: each["state"] for each in listed} == {
        "big": "waiting",
        "old": "expired",
    }
    assert [each.task_id for each in hub.approvals()] == ["big"]
    assert [each.task_id for each in hub.approvals("expired")] == ["old"]
    assert "1 request expired unpaid" in cli("approvals").out
    assert "old is expired" in cli("show old").out
