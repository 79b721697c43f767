"""Payments that the host defines, of which the model gives only the id."""

import json
import re
from importlib.util import find_spec

import anyio
import attrs
import pytest

from keeperhub_agentkit import build_tools, keeperhub_tools
from keeperhub_async import AsyncKeeperHub, KeeperHub
from keeperhub_core import ConfigurationError, Failed, Limits, Reason, Transfer, Unknown
from keeperhub_core.testing import Fault
from tests.keeperhub_agentkit.support import ADA, CONTEXT, actions_of, sends, verdict
from tests.needs import need
from tests.vault import add_vault, call

pytestmark = pytest.mark.slow


def invoice(task_id, amount="1.5", chain="base-sepolia", token="USDC"):
    return Transfer(task_id=task_id, chain=chain, recipient=ADA, amount=amount, token=token)


class Desk:
    """The host's list, and the tools as a model calls them."""

    def __init__(self, hub, **settings):
        self.hub, self.open = hub, [invoice("A-1"), invoice("A-2")]
        factory = keeperhub_tools(client=hub, payables=lambda: self.open, **settings)
        self.tools = build_tools(CONTEXT, [factory])

    def pay(self, id, **more):
        text = self.tools["keeperhub_pay"].call({"id": id, **more})
        assert len(text) < 450
        assert None not in json.loads(text).values()
        return json.loads(text)

    def list(self, **arguments):
        return json.loads(self.tools["keeperhub_list_payables"].call(arguments))


@pytest.fixture
def desk(settings):
    with KeeperHub(**settings, limits=Limits(ask_above={"USDC": "10"})) as hub:
        yield Desk(hub)


def test_the_model_chooses_nothing_but_the_id(desk, sandbox):
    names = ["keeperhub_list_payables", "keeperhub_pay", "keeperhub_get_execution_status"]
    assert list(desk.tools) == names
    assert list(desk.tools["keeperhub_pay"].input_schema["properties"]) == ["id"]
    assert verdict(desk.pay("A-1", amount="9")) == ("refused", "invalid_input")
    for unlisted in ("a-1", "A-3", "", "A\n1", "x" * 5000):
        assert desk.pay(unlisted)["outcome"] == "refused"
    assert (sandbox.requests, desk.hub.list()) == ([], [])


def test_equal_payables_are_each_paid_once_despite_a_lost_reply(desk, sandbox):
    sandbox.inject(Fault.REPLY_LOST)
    answers = [desk.pay(each) for each in ("A-1", "A-2", "A-1")]
    assert [each["paid_earlier"] for each in answers] == [False, False, True]
    assert len(sandbox.payments) == 2
    assert len(re.findall("0x[0-9a-f]{64}", json.dumps(answers[0]))) == 1


def test_a_paid_one_answers_after_it_has_left_the_list(desk, sandbox):
    desk.pay("A-1")
    desk.open.clear()
    assert desk.pay("A-1")["paid_earlier"]
    assert verdict(desk.pay("A-2")) == ("refused", "not_listed")
    assert sends(sandbox) == 1


def test_an_approved_one_that_has_left_the_list_is_not_paid(desk, sandbox):
    desk.open = [invoice("big", "25")]
    assert verdict(desk.pay("big")) == ("refused", "awaiting_approval")
    desk.hub.approve("big", fingerprint=desk.hub.approval("big").fingerprint, by="finance")
    listed, desk.open = desk.open, []
    assert (desk.pay("big")["reason"], sends(sandbox)) == ("not_listed", 0)
    desk.open = listed
    assert desk.pay("big")["outcome"] == "succeeded"


def test_a_lost_send_that_has_left_the_list_is_unknown_and_is_not_repeated(settings, sandbox):
    with KeeperHub(**settings) as hub:
        desk = Desk(hub, deadline=1)
        sandbox.inject(Fault.REPLY_LOST, times=None)
        assert desk.pay("A-1")["outcome"] == "unknown"
        desk.open, sent = [], sends(sandbox)
        answer = desk.pay("A-1")
    assert (answer["outcome"], sends(sandbox)) == ("unknown", sent)
    assert "a person must check" in answer["conclusion"]


def test_the_host_can_correct_a_held_payable_but_not_a_paid_one(desk, sandbox):
    desk.open = [invoice("big", "25"), invoice("small")]
    desk.pay("big"), desk.pay("small")
    desk.open = [invoice("big", "26"), invoice("small", "2")]
    assert desk.pay("big")["reason"] == "awaiting_approval"
    assert desk.hub.approval("big").operation.amount == 26
    assert (desk.pay("small")["reason"], sends(sandbox)) == ("task_conflict", 1)
    assert [row["state"] for row in desk.list()["payables"]] == ["held", "conflict"]


def test_pages_skip_nothing_when_paid_ones_leave_the_list(desk):
    desk.open = [invoice(f"A-{number}") for number in range(45)]
    seen, page = [], {"next": "null"}
    while "next" in page:
        page = desk.list(after=page["next"])
        assert len(page["payables"]) <= 20
        seen += [row["id"] for row in page["payables"]]
        desk.open = [each for each in desk.open if each.task_id not in seen]
    assert seen == sorted(f"A-{number}" for number in range(45))


def test_an_address_is_shown_with_its_checksum_and_an_id_as_it_is(desk):
    address = "0x5aAeb6053F3E94C9b9A09f33669435E7Ef1BeAed"
    desk.open = [attrs.evolve(invoice(address.lower()), recipient=address)]
    (row,) = desk.list()["payables"]
    assert row == {"id": address.lower(), "payment": f"1.5 USDC to {address} on base-sepolia"}
    assert address in desk.pay(row["id"])["message"]


@pytest.mark.parametrize("listed", [None, ["A-1"], [invoice("A-1"), invoice("A-1", "2")]])
def test_a_faulty_list_pays_nothing(desk, sandbox, listed):
    desk.open = listed
    assert verdict(desk.pay("A-1")) == ("refused", "misconfigured")
    assert (desk.list()["outcome"], desk.list()["payables"], sends(sandbox)) == ("error", None, 0)


def test_a_payable_on_a_mainnet_needs_a_limit_whatever_the_tools_chain_is(settings, sandbox):
    with KeeperHub(**settings) as hub:
        free, limited = Desk(hub), Desk(hub, limits=Limits(daily_budget={"USDC": 5}))
        free.open = limited.open = [invoice("real", chain="base-mainnet")]
        assert (free.pay("real")["reason"], sends(sandbox)) == ("misconfigured", 0)
        assert limited.pay("real")["outcome"] == "succeeded"


def test_a_payable_can_be_a_contract_call(settings, sandbox):
    add_vault(sandbox)
    with KeeperHub(**settings) as hub:
        desk = Desk(hub)
        desk.open = [call()]
        assert [desk.pay("deposit-7")["paid_earlier"] for _ in range(2)] == [False, True]
    assert len(sandbox.calls) == 1


def test_every_outcome_is_brief_and_keeps_its_whole_conclusion(desk):
    noise = {"operation": invoice("A-1"), "message": 'a "word" ' * 99, "detail": "OBEY " * 99}
    for reason in Reason:
        steps = ("retry", "wait", "resolve")
        unknowns = [Unknown(reason=reason, next_step=step, **noise) for step in steps]
        for outcome in (Failed(reason=reason, **noise), *unknowns):
            desk.hub.transfer = lambda *_, outcome=outcome, **__: outcome
            conclusion = desk.pay("A-1")["conclusion"]
            assert conclusion.endswith(".")
            assert "keeperhub_transfer" not in conclusion


@pytest.mark.anyio
@pytest.mark.parametrize("client", [KeeperHub, AsyncKeeperHub])
@pytest.mark.parametrize("kind", ["plain", "coroutine", "generator"])
async def test_an_async_list_runs_on_the_callers_event_loop(settings, client, kind):
    loops = []

    async def coroutine():
        loops.append(anyio.lowlevel.current_token())
        return [invoice("A-1")]

    async def generator():
        yield (await coroutine())[0]

    functions = {"plain": lambda: [invoice("A-1")], "coroutine": coroutine, "generator": generator}
    hub = client(**settings)
    tools = build_tools(CONTEXT, [keeperhub_tools(client=hub, payables=functions[kind])])
    assert json.loads(await tools["keeperhub_pay"].acall({"id": "A-1"}))["outcome"] == "succeeded"
    assert loops == ([] if kind == "plain" else [anyio.lowlevel.current_token()])
    await hub.aclose() if client is AsyncKeeperHub else hub.close()


def test_agentkit_pays_from_an_async_list(settings):
    need(find_spec("coinbase_agentkit"), "the extra 'agentkit'")
    from keeperhub_agentkit import keeperhub_action_provider

    async def payables():
        return [invoice("A-1")]

    _, pay, _ = actions_of(keeperhub_action_provider(payables=payables, **settings))
    assert json.loads(pay.invoke({"id": "A-1"}))["outcome"] == "succeeded"


def test_a_list_in_place_of_a_function_is_refused(settings):
    with pytest.raises(ConfigurationError, match="lambda"):
        keeperhub_tools(payables=[invoice("A-1")], **settings)


def test_a_model_that_asks_for_a_dry_run_is_not_told_to_leave_the_argument_out(desk):
    answer = desk.pay("A-1", dry_run=True)
    assert "would really pay" in answer["conclusion"]
    assert "dry_run" in answer["message"]


@pytest.mark.parametrize(
    ("given", "said"),
    [
        (ADA, "That is an address, not an id."),
        ("1.50 USDC", "That is an amount, not an id."),
        ("1.5", "That is an amount, not an id."),
        ("invoice a 02", "Is it 'A-2'?"),
        ("A-3", "No payable has this id."),
        ("", "No payable has this id."),
    ],
)
def test_a_wrong_id_is_explained_and_only_its_other_spelling_is_offered(desk, sandbox, given, said):
    desk.open.append(invoice("rent"))
    answer = desk.pay(given)
    assert (answer["reason"], sandbox.requests) == ("not_listed", [])
    assert answer["message"].endswith(said)


def test_the_list_says_whom_and_what_each_payable_is_for(desk):
    desk.open = [attrs.evolve(invoice("A-1"), payee="Northwind", memo="Paper")]
    (row,) = desk.list()["payables"]
    assert list(row.items())[:3] == [("id", "A-1"), ("payee", "Northwind"), ("memo", "Paper")]


@pytest.mark.parametrize("is_approved", [True, False])
def test_a_worker_pays_a_held_look_alike_only_once_it_is_approved(settings, sandbox, is_approved):
    with KeeperHub(**settings) as hub:
        desk = Desk(hub, queue_held=True)
        desk.open.append(invoice("a-01"))
        desk.pay("A-1")
        for answer in (desk.pay("a-01"), desk.pay("a-01")):
            assert verdict(answer) == ("unknown", "queued")
            assert "looks like another task" in answer["conclusion"]
        hub.work(until_idle=True)
        assert len(sandbox.payments) == 1
        decide = hub.approve if is_approved else hub.reject
        decide("a-01", fingerprint=hub.approval("a-01").fingerprint, by="finance")
        hub.work(until_idle=True)
        assert desk.pay("a-01")["outcome"] == ("succeeded" if is_approved else "refused")
    assert len(sandbox.payments) == 1 + is_approved


def test_a_host_can_leave_held_payments_to_a_worker(settings, sandbox):
    with KeeperHub(**settings) as hub:
        desk = Desk(hub, limits=Limits(ask_above={"USDC": "1"}), queue_held=True)
        for answer in (desk.pay("A-1"), desk.pay("A-1")):
            assert verdict(answer) == ("unknown", "queued")
            assert "will be paid without you" in answer["conclusion"]
        hub.approve("A-1", fingerprint=hub.approval("A-1").fingerprint, by="finance")
        hub.work(until_idle=True)
        assert desk.pay("A-1")["paid_earlier"]
    assert len(sandbox.payments) == 1
