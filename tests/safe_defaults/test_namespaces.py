"""One payment is one task, whichever namespaces share the journal."""

import json
from pathlib import Path

import pytest

from keeperhub_agentkit import ToolContext, build_tools, keeperhub_tools
from keeperhub_async import JournalClient, KeeperHub
from keeperhub_async.testing import Fault
from keeperhub_core import Limits, ResolutionRefused, TaskConflict
from tests.keeperhub_cli.conftest import cli, sandbox  # noqa: F401
from tests.support import OTHER, PAYEE, QUICK, at, invoice

DAY = 86_400


@pytest.fixture
def service(sandbox):  # noqa: F811
    return sandbox


def connect(namespace, **settings):
    return KeeperHub(policy=QUICK, namespace=namespace, **settings)


def pay(namespace, transfer=None, **settings):
    with connect(namespace, **settings) as hub:
        return hub.transfer(transfer or invoice())


@pytest.mark.parametrize("wait", [0, 2 * DAY])
@pytest.mark.parametrize("is_rotated", [False, True])
@pytest.mark.parametrize("amount", ["1.5", "2"])
def test_a_task_id_that_the_wallet_used_elsewhere_is_a_conflict(service, wait, is_rotated, amount):
    pay("sales").raise_for_outcome()
    service.advance(wait)
    key = service.add_key() if is_rotated else service.api_key
    with pytest.raises(TaskConflict, match=r"is paid, under .* namespace 'sales'"):
        pay(None, invoice(amount=amount), api_key=key)
    with JournalClient() as journal:
        assert (journal.list(), len(service.payments)) == ([], 1)


@pytest.mark.parametrize("state", ["held", "rejected"])
@pytest.mark.parametrize("is_rotated", [False, True])
def test_another_namespace_cannot_bypass_a_persons_decision(service, state, is_rotated):
    with connect("sales", limits=Limits(ask_above={"USDC": 1})) as hub:
        hub.transfer(invoice())
        if state == "rejected":
            hub.reject("invoice-42", by="finance")
        with pytest.raises(TaskConflict, match=rf"is {state}, under .* namespace 'sales'"):
            pay(None, api_key=service.add_key() if is_rotated else service.api_key)
        assert service.payments == []

        fingerprint = hub.approval("invoice-42").fingerprint
        hub.approve("invoice-42", fingerprint=fingerprint, by="finance", lift_rejection=True)
        hub.transfer(invoice()).raise_for_outcome()


def test_a_task_that_was_held_and_cancelled_can_move_to_another_namespace(service):
    with connect("sales", limits=Limits(ask_above={"USDC": 1})) as hub:
        hub.transfer(invoice())
        hub.cancel("invoice-42")
    pay(None).raise_for_outcome()


def test_a_task_id_is_a_conflict_under_another_base_url(service):
    pay(None).raise_for_outcome()
    with pytest.raises(TaskConflict):
        pay(None, base_url=service.url.replace("127.0.0.1", "localhost"))


@pytest.mark.parametrize("is_rotated", [False, True])
def test_a_task_that_emptied_the_wallet_is_not_called_failed_elsewhere(service, is_rotated):
    service.set_balance("base-sepolia", "USDC", 2)
    pay("sales").raise_for_outcome()
    key = service.add_key() if is_rotated else service.api_key
    with pytest.raises(TaskConflict):
        pay(None, api_key=key)


def test_a_send_in_another_namespace_during_the_dry_run_wins(service):
    with pytest.raises(TaskConflict):
        pay("sales", invoice(amount=2), on_step=at("simulated", lambda: pay("support")))
    assert len(service.payments) == 1


def test_an_execution_cannot_be_attached_in_a_second_namespace(service):
    paid = pay("sales")
    service.inject(Fault.DAILY_CAP)
    assert pay("support", invoice("other")).outcome == "failed"
    with connect("support") as hub:
        with pytest.raises(ResolutionRefused, match=r"belongs to task 'invoice-42'.*'sales'"):
            hub.resolve("other", execution_id=paid.execution_id, note="It looks the same.")
        assert "'sales'" in hub.status(execution_id=paid.execution_id).message


def test_a_payout_that_forgets_its_namespace_pays_no_row_again(service, cli):  # noqa: F811
    Path("pay.csv").write_text(f"recipient,amount\n{PAYEE},1\n{OTHER},2\n")
    payout = "payout pay.csv --batch may --chain base-sepolia --token USDC --yes"
    assert cli(f"{payout} --namespace sales").code == 0
    service.advance(2 * DAY)
    result = cli(payout)
    assert (result.code != 0, len(service.payments)) == (True, 2)
    assert "'sales'" in result.out


def test_the_command_names_the_other_namespace(service, cli):  # noqa: F811
    pay("sales").raise_for_outcome()
    result = cli(
        f"transfer --task-id invoice-42 --chain 84532 --to {PAYEE} --amount 1 --token USDC"
    )
    assert (result.code, f"{service.url} with namespace 'sales'" in result.err) == (2, True)


def test_a_model_is_not_told_to_try_another_id(service):
    pay("sales").raise_for_outcome()
    with connect("support") as hub:
        tools = build_tools(ToolContext(chain="base-sepolia"), [keeperhub_tools(client=hub)])
        asked = {"task_id": "invoice-42", "recipient_address": PAYEE, "amount": "2"}
        answer = json.loads(tools["keeperhub_transfer"].call(asked | {"token": "USDC"}))
    assert (answer["outcome"], answer["reason"]) == ("refused", "task_conflict")
    assert "Only a person can put that right" in answer["conclusion"]


def test_another_wallet_can_use_the_same_id(service):
    pay("ours").raise_for_outcome()
    assert not pay("theirs", api_key=service.add_key(wallet=OTHER)).paid_earlier
    assert len(service.payments) == 2


def test_another_wallet_is_not_stopped_by_a_held_task(service):
    pay("ours", limits=Limits(ask_above={"USDC": 1}))
    pay("theirs", api_key=service.add_key(wallet=OTHER)).raise_for_outcome()


def test_a_task_that_was_refused_in_the_wrong_namespace_is_paid_in_the_right_one(service):
    service.inject(Fault.DAILY_CAP)
    assert pay("sails").outcome == "failed"
    assert pay("sales").outcome == "succeeded"
    assert pay("sales").paid_earlier
    with pytest.raises(TaskConflict):
        pay("sails")
