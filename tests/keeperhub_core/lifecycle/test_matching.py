"""Which executions a person may attach to a task, and which keep it from being freed."""

import attrs
import pytest

from keeperhub_core import ResolutionRefused
from keeperhub_core.testing import Fault
from tests.keeperhub_core.lifecycle.node import BLOCK, USDC, give_node, log
from tests.keeperhub_core.lifecycle.scenario import COIN, DAY, UNPAID, refused, strangers, why
from tests.support import OTHER, invoice

TOKEN, SAFE = "0x" + "7e" * 20, "0x" + "5a" * 20
BRIDGED = attrs.evolve(invoice().chain, usdc=TOKEN)


def lost_payment(scenario, echo, **changes):
    """The id of a task's own execution, whose status says ``echo`` of the token."""
    scenario.service.add_token("base-sepolia", TOKEN)
    scenario.abandon(**changes)
    scenario.advance(2 * DAY)
    scenario.amend_status(lambda body: {"result": body["result"] | {"symbol": None} | echo})
    return scenario.service.payments[0].execution_id


def traced(contract):
    return {"executedCall": {"contractAddress": contract}}


@pytest.mark.parametrize(
    ("task", "echo"),
    [
        ({}, {"symbol": "odd"} | traced(USDC)),
        ({}, {"symbol": "usdc.e"}),
        ({}, {}),
        ({"token": TOKEN}, {"symbol": "USDC"}),
        ({"token": TOKEN}, {"symbol": "GOV"}),
        ({"chain": BRIDGED}, {"symbol": "USDbC"}),
    ],
)
def test_unpaid_is_refused_where_a_candidate_may_have_paid_this_token(scenario, task, echo):
    execution_id = lost_payment(scenario, echo, **task)
    refused(scenario, f"{execution_id} made a payment that may be this one")
    assert scenario.resolve(execution_id=execution_id).outcome == "succeeded"


@pytest.mark.parametrize(
    ("task", "echo", "words"),
    [
        ({}, {"symbol": "USDT"}, "USDT, not USDC"),
        ({}, {"symbol": "USDC"} | traced(TOKEN), f"{TOKEN}, not USDC"),
        ({"token": TOKEN}, traced(USDC), f"{USDC}, not {TOKEN}"),
        (COIN, {"symbol": "WETH"}, "WETH, not ETH"),
    ],
)
def test_a_payment_in_another_token_is_not_this_tasks(scenario, task, echo, words):
    execution_id = lost_payment(scenario, echo, **task)
    refused(scenario, f"paid the token {words}", execution_id=execution_id)
    assert why(scenario.resolve(declare="unpaid")) == UNPAID


def test_equal_payments_in_two_tokens_each_go_to_their_own_task(scenario):
    scenario.service.add_token("base-sepolia", TOKEN)
    scenario.abandon(Fault.REQUEST_LOST)
    scenario.abandon(task_id="other", token=TOKEN)
    scenario.advance(2 * DAY)
    execution_id = scenario.service.payments[0].execution_id
    refused(scenario, "paid the token TKN", execution_id=execution_id)
    assert why(scenario.resolve(declare="unpaid")) == UNPAID
    scenario.hub().resolve("other", note="Its own", execution_id=execution_id)
    assert scenario.pay().outcome == scenario.pay("other", token=TOKEN).outcome == "succeeded"
    assert [payment.token for payment in scenario.service.payments] == [TOKEN, USDC]


def test_a_node_tells_that_a_candidate_paid_another_token(scenario):
    scenario.service.add_token("base-sepolia", TOKEN)
    scenario.abandon(Fault.REQUEST_LOST, token=TOKEN)
    strangers(scenario)
    scenario.advance(2 * DAY)
    refused(scenario, "set a node")
    give_node(scenario)
    assert why(scenario.resolve(declare="unpaid")) == UNPAID


def unechoed(scenario, token, units):
    """A lost send, and an execution of which the node alone can say what it paid."""
    scenario.service.add_token("base-sepolia", TOKEN, decimals=6)
    scenario.abandon(Fault.FAILED_BUT_LANDED, Fault.REPLY_LOST, token=token)
    scenario.advance(2 * DAY)
    node = give_node(scenario)
    node.logs, node.target, node.decimals = [log(node.sender, units=units, token=token)], token, 6
    return scenario.service.payments[0].execution_id


@pytest.mark.parametrize("token", [USDC, TOKEN])
def test_the_node_shows_the_amount_that_keeperhub_does_not_echo(scenario, token):
    execution_id = unechoed(scenario, token, 1_500_000)
    refused(scenario, "made such a payment")
    assert scenario.resolve(execution_id=execution_id).vouched_by == "chain"


@pytest.mark.parametrize("token", [USDC, TOKEN])
def test_another_amount_is_neither_credited_nor_ruled_out(scenario, token):
    execution_id = unechoed(scenario, token, 1_400_000)
    refused(scenario, "recipient 1.4, not 1.5. .* took a fee", execution_id=execution_id)
    refused(scenario, "1.4 arrived, 0.1 less")


def test_an_amount_that_the_node_could_not_read_is_not_credited(scenario):
    execution_id = unechoed(scenario, TOKEN, 1_400_000)
    scenario.intercept.broken = ("eth_call",)
    refused(scenario, "an unknown amount", execution_id=execution_id)


def test_a_fee_is_believed_where_keeperhub_echoes_the_amount(scenario):
    execution_id = lost_payment(scenario, {})
    node = give_node(scenario)
    node.logs = [log(node.sender, units=1_400_000)]
    refused(scenario, "made such a payment")
    assert scenario.resolve(execution_id=execution_id).outcome == "succeeded"


def test_what_the_node_refutes_stays_free_for_its_own_task(scenario):
    scenario.abandon(Fault.REQUEST_LOST, **COIN)
    scenario.abandon(task_id="other", recipient=OTHER, **COIN)
    scenario.advance(2 * DAY)
    node = give_node(scenario)
    node.target, node.value = OTHER, 10**15
    execution_id = scenario.service.payments[0].execution_id
    refused(scenario, f"paid {OTHER}, not", execution_id=execution_id)
    paid = scenario.hub().resolve("other", note="Its own", execution_id=execution_id)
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
def test_a_node_that_is_set_must_confirm_an_attachment(scenario, node, words):
    execution_id = lost_payment(scenario, {})
    sound = attrs.evolve(give_node(scenario, confirmations=3), head=BLOCK + 2)
    scenario.intercept = attrs.evolve(sound, **node)
    refused(scenario, words, execution_id=execution_id)
    scenario.intercept = sound
    assert scenario.resolve(execution_id=execution_id).vouched_by == "chain"


def test_a_run_with_no_hash_is_attached_without_the_nodes_word(scenario):
    scenario.abandon(Fault.CRASH_BEFORE_BROADCAST)
    scenario.advance(DAY)
    give_node(scenario)
    execution_id = scenario.status().candidates[0].execution_id
    assert scenario.resolve(execution_id=execution_id).execution_id == execution_id


@pytest.mark.parametrize("known", [True, False])
@pytest.mark.parametrize("faults", [[], [Fault.FAILED_BUT_LANDED]])
def test_a_payment_from_an_unlisted_safe_keeps_the_task_from_being_freed(scenario, faults, known):
    if known:
        scenario.die_at("verifying", *faults)
    else:
        scenario.abandon(*faults, Fault.REPLY_LOST)
    scenario.advance(2 * DAY)
    node = give_node(scenario)
    node.sender, node.logs = OTHER, [log(SAFE)]
    refused(scenario, f"no Transfer .* from {SAFE}: if that is yours, add it to paying_accounts\\.")
    scenario.settings["paying_accounts"] = [SAFE]
    assert (
        scenario.resolve(execution_id=scenario.service.payments[0].execution_id).vouched_by
        == "chain"
    )


@pytest.mark.parametrize("stray", [log(SAFE, OTHER), log(SAFE, units=0)])
def test_a_transfer_that_brought_the_recipient_nothing_does_not(scenario, stray):
    lost_payment(scenario, {})
    give_node(scenario).logs = [stray]
    assert why(scenario.resolve(declare="unpaid")) == UNPAID


def test_the_native_coin_is_no_tokens_payment_unless_the_node_says_so(scenario):
    scenario.abandon(Fault.REQUEST_LOST)
    execution_id = strangers(scenario, **COIN).execution_id
    refused(scenario, "paid the native coin, not USDC", execution_id=execution_id)
    give_node(scenario)
    assert scenario.resolve(execution_id=execution_id).vouched_by == "chain"


def test_a_native_payment_is_attached_on_a_persons_word(scenario):
    scenario.abandon(**COIN)
    execution_id = scenario.service.payments[0].execution_id
    assert scenario.resolve(execution_id=execution_id).outcome == "succeeded"


def test_a_task_declared_paid_takes_its_execution_out_of_an_equal_tasks_way(scenario):
    scenario.inject(Fault.REVERT)
    reverted = strangers(scenario).execution_id
    scenario.abandon(Fault.REQUEST_LOST, task_id="twin")
    scenario.abandon()
    execution_id = scenario.service.payments[0].execution_id
    scenario.advance(2 * DAY)
    scenario.resolve(declare="paid")
    refused(scenario, "already paid", execution_id=reverted)
    paid = scenario.resolve(execution_id=execution_id)
    assert (paid.vouched_by, paid.execution_id) == ("person", execution_id)
    assert why(scenario.hub().resolve("twin", note="Not paid", declare="unpaid")) == UNPAID
    refused(scenario, "already paid", execution_id=strangers(scenario).execution_id)


def test_a_task_declared_paid_takes_no_unproven_execution_nor_another_wallets(scenario):
    scenario.inject(Fault.DROPPED)
    dropped = strangers(scenario).execution_id
    scenario.abandon()
    scenario.resolve(declare="paid")
    refused(scenario, "already paid", execution_id=dropped)
    scenario.abandon(task_id="ours")
    scenario.settings = {"api_key": scenario.service.add_key(wallet=OTHER)}
    scenario.abandon(task_id="theirs")
    scenario.hub().resolve("ours", note="I looked", declare="paid")
    with pytest.raises(ResolutionRefused, match="already paid"):
        scenario.hub().resolve(
            "ours", note="Not", execution_id=scenario.service.payments[2].execution_id
        )


def test_a_task_that_never_reached_a_wallet_takes_its_execution_once_declared_paid(scenario):
    scenario.inject(Fault.UNAUTHORIZED, on="simulate")
    scenario.pay()
    scenario.resolve(declare="paid")
    execution_id = strangers(scenario).execution_id
    assert scenario.resolve(execution_id=execution_id).execution_id == execution_id
