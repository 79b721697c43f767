"""Which executions a person may attach to a task, and which keep it from being freed."""

import attrs
import pytest

from keeperhub_core import ResolutionRefused
from keeperhub_core.testing import Fault
from tests.machine.node import BLOCK, USDC, give_node, log
from tests.machine.stage import COIN, DAY, UNPAID, refused, strangers, why
from tests.support import OTHER, invoice

TOKEN, SAFE = "0x" + "7e" * 20, "0x" + "5a" * 20
BRIDGED = attrs.evolve(invoice().chain, usdc=TOKEN)


def lost_payment(stage, echo, **changes):
    """The id of a task's own execution, whose status says ``echo`` of the token."""
    stage.service.add_token("base-sepolia", TOKEN)
    stage.abandon(**changes)
    stage.advance(2 * DAY)
    stage.amend_status(lambda body: {"result": body["result"] | {"symbol": None} | echo})
    return stage.service.payments[0].execution_id


def traced(contract):
    return {"executedCall": {"contractAddress": contract}}


@pytest.mark.parametrize(
    ("task", "echo", "words"),
    [
        ({}, {"symbol": "odd"} | traced(USDC), "made such a payment"),
        ({}, {"symbol": "usdc.e"}, "paid this recipient this amount of usdc.e. Attach"),
        ({}, {}, "paid this recipient this amount of a token"),
        ({"token": TOKEN}, {"symbol": "USDC"}, "paid this recipient"),
        ({"token": TOKEN}, {"symbol": "GOV"}, "paid this recipient"),
        ({"chain": BRIDGED}, {"symbol": "USDbC"}, "paid this recipient"),
    ],
)
def test_unpaid_is_refused_where_a_candidate_may_have_paid_this_token(stage, task, echo, words):
    execution_id = lost_payment(stage, echo, **task)
    refused(stage, f"{execution_id} {words}")
    assert stage.resolve(execution_id=execution_id).outcome == "succeeded"


@pytest.mark.parametrize(
    ("task", "echo", "words"),
    [
        ({}, {"symbol": "USDT"}, "USDT, not USDC"),
        ({}, {"symbol": "USDC"} | traced(TOKEN), f"{TOKEN}, not USDC"),
        ({"token": TOKEN}, traced(USDC), f"{USDC}, not {TOKEN}"),
        (COIN, {"symbol": "WETH"}, "WETH, not ETH"),
    ],
)
def test_a_payment_in_another_token_is_not_this_tasks(stage, task, echo, words):
    execution_id = lost_payment(stage, echo, **task)
    refused(stage, f"paid the token {words}", execution_id=execution_id)
    assert why(stage.resolve(declare="unpaid")) == UNPAID


def test_equal_payments_in_two_tokens_each_go_to_their_own_task(stage):
    stage.service.add_token("base-sepolia", TOKEN)
    stage.abandon(Fault.REQUEST_LOST)
    stage.abandon(task_id="other", token=TOKEN)
    stage.advance(2 * DAY)
    execution_id = stage.service.payments[0].execution_id
    refused(stage, "paid the token TKN", execution_id=execution_id)
    assert why(stage.resolve(declare="unpaid")) == UNPAID
    stage.hub().resolve("other", note="Its own", execution_id=execution_id)
    assert stage.pay().outcome == stage.pay("other", token=TOKEN).outcome == "succeeded"
    assert [payment.token for payment in stage.service.payments] == [TOKEN, USDC]


def test_a_node_tells_that_a_candidate_paid_another_token(stage):
    stage.service.add_token("base-sepolia", TOKEN)
    stage.abandon(Fault.REQUEST_LOST, token=TOKEN)
    strangers(stage)
    stage.advance(2 * DAY)
    refused(stage, "set a node")
    give_node(stage)
    assert why(stage.resolve(declare="unpaid")) == UNPAID


def unechoed(stage, token, units):
    """A lost send, and an execution of which the node alone can say what it paid."""
    stage.service.add_token("base-sepolia", TOKEN, decimals=6)
    stage.abandon(Fault.FAILED_BUT_LANDED, Fault.REPLY_LOST, token=token)
    stage.advance(2 * DAY)
    node = give_node(stage)
    node.logs, node.target, node.decimals = [log(node.sender, units=units, token=token)], token, 6
    return stage.service.payments[0].execution_id


@pytest.mark.parametrize("token", [USDC, TOKEN])
def test_the_node_shows_the_amount_that_keeperhub_does_not_echo(stage, token):
    execution_id = unechoed(stage, token, 1_500_000)
    refused(stage, "made such a payment")
    assert stage.resolve(execution_id=execution_id).vouched_by == "chain"


@pytest.mark.parametrize("token", [USDC, TOKEN])
def test_another_amount_is_neither_credited_nor_ruled_out(stage, token):
    refused(stage, "recipient 1.4, not 1.5", execution_id=unechoed(stage, token, 1_400_000))
    refused(stage, "recipient 1.4, not 1.5. .* took a fee")


def test_a_fee_is_believed_where_keeperhub_echoes_the_amount(stage):
    execution_id = lost_payment(stage, {})
    node = give_node(stage)
    node.logs = [log(node.sender, units=1_400_000)]
    refused(stage, "made such a payment")
    assert stage.resolve(execution_id=execution_id).outcome == "succeeded"


def test_what_the_node_refutes_stays_free_for_its_own_task(stage):
    stage.abandon(Fault.REQUEST_LOST, **COIN)
    stage.abandon(task_id="other", recipient=OTHER, **COIN)
    stage.advance(2 * DAY)
    node = give_node(stage)
    node.target, node.value = OTHER, 10**15
    execution_id = stage.service.payments[0].execution_id
    refused(stage, "another recipient or value", execution_id=execution_id)
    paid = stage.hub().resolve("other", note="Its own", execution_id=execution_id)
    assert paid.vouched_by == "chain"


@pytest.mark.parametrize(
    ("node", "words"),
    [
        ({"broken": ("eth_chainId",)}, "the node did not answer"),
        ({"head": BLOCK}, "not confirmed by the node. .* 1 of 3 confirmations.$"),
        ({"status": None}, "not confirmed by the node"),
        ({"status": 0}, "shows it reverted"),
    ],
)
def test_a_node_that_is_set_must_confirm_an_attachment(stage, node, words):
    execution_id = lost_payment(stage, {})
    sound = attrs.evolve(give_node(stage, confirmations=3), head=BLOCK + 2)
    stage.intercept = attrs.evolve(sound, **node)
    refused(stage, words, execution_id=execution_id)
    stage.intercept = sound
    assert stage.resolve(execution_id=execution_id).vouched_by == "chain"


def test_a_run_with_no_hash_is_attached_without_the_nodes_word(stage):
    stage.abandon(Fault.CRASH_BEFORE_BROADCAST)
    stage.advance(DAY)
    give_node(stage)
    execution_id = stage.status().candidates[0].execution_id
    assert stage.resolve(execution_id=execution_id).execution_id == execution_id


@pytest.mark.parametrize("known", [True, False])
@pytest.mark.parametrize("faults", [[], [Fault.FAILED_BUT_LANDED]])
def test_a_payment_from_an_unlisted_safe_keeps_the_task_from_being_freed(stage, faults, known):
    if known:
        stage.die_at("verifying", *faults)
    else:
        stage.abandon(*faults, Fault.REPLY_LOST)
    stage.advance(2 * DAY)
    node = give_node(stage)
    node.sender, node.logs = OTHER, [log(SAFE)]
    refused(stage, f"no Transfer .* from {SAFE}: if that is yours, add it to paying_accounts.$")
    stage.settings["paying_accounts"] = [SAFE]
    assert stage.resolve(execution_id=stage.service.payments[0].execution_id).vouched_by == "chain"


@pytest.mark.parametrize("stray", [log(SAFE, OTHER), log(SAFE, units=0)])
def test_a_transfer_that_brought_the_recipient_nothing_does_not(stage, stray):
    lost_payment(stage, {})
    give_node(stage).logs = [stray]
    assert why(stage.resolve(declare="unpaid")) == UNPAID


def test_the_native_coin_is_no_tokens_payment_unless_the_node_says_so(stage):
    stage.abandon(Fault.REQUEST_LOST)
    execution_id = strangers(stage, **COIN).execution_id
    refused(stage, "paid the native coin, not USDC", execution_id=execution_id)
    give_node(stage)
    assert stage.resolve(execution_id=execution_id).vouched_by == "chain"


def test_a_native_payment_is_attached_on_a_persons_word(stage):
    stage.abandon(**COIN)
    execution_id = stage.service.payments[0].execution_id
    assert stage.resolve(execution_id=execution_id).outcome == "succeeded"


def test_a_task_declared_paid_takes_its_execution_out_of_an_equal_tasks_way(stage):
    stage.inject(Fault.REVERT)
    reverted = strangers(stage).execution_id
    stage.abandon(Fault.REQUEST_LOST, task_id="twin")
    stage.abandon()
    execution_id = stage.service.payments[0].execution_id
    stage.advance(2 * DAY)
    stage.resolve(declare="paid")
    refused(stage, "already paid", execution_id=reverted)
    paid = stage.resolve(execution_id=execution_id)
    assert (paid.vouched_by, paid.execution_id) == ("person", execution_id)
    assert why(stage.hub().resolve("twin", note="Not paid", declare="unpaid")) == UNPAID
    refused(stage, "already paid", execution_id=strangers(stage).execution_id)


def test_a_task_declared_paid_takes_no_unproven_execution_nor_another_wallets(stage):
    stage.inject(Fault.DROPPED)
    dropped = strangers(stage).execution_id
    stage.abandon()
    stage.resolve(declare="paid")
    refused(stage, "already paid", execution_id=dropped)
    stage.abandon(task_id="ours")
    stage.settings = {"api_key": stage.service.add_key(wallet=OTHER)}
    stage.abandon(task_id="theirs")
    stage.hub().resolve("ours", note="I looked", declare="paid")
    with pytest.raises(ResolutionRefused, match="already paid"):
        stage.hub().resolve("ours", note="Not", execution_id=stage.service.payments[2].execution_id)


def test_a_task_that_never_reached_a_wallet_takes_its_execution_once_declared_paid(stage):
    stage.inject(Fault.UNAUTHORIZED, on="simulate")
    stage.pay()
    stage.resolve(declare="paid")
    execution_id = strangers(stage).execution_id
    assert stage.resolve(execution_id=execution_id).execution_id == execution_id
