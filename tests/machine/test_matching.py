"""Which executions a person may attach to a task, and which keep it from being freed."""

import attrs
import pytest

from keeperhub_core.testing import Fault
from tests.machine.node import give_node, log
from tests.machine.stage import COIN, DAY, why
from tests.machine.test_resolve import UNPAID, refused, strangers
from tests.support import OTHER, invoice

USDC, TOKEN = invoice().token, "0x" + "7e" * 20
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


def test_another_amount_of_usdc_is_another_payment(stage):
    refused(stage, "recipient 0.5, not 1.5", execution_id=unechoed(stage, USDC, 500_000))
    assert why(stage.resolve(declare="unpaid")) == UNPAID


def test_another_amount_of_an_unknown_token_may_be_a_fee(stage):
    refused(stage, "recipient 1.4, not 1.5", execution_id=unechoed(stage, TOKEN, 1_400_000))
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
    refused(stage, "does not show this payment", execution_id=execution_id)
    paid = stage.hub().resolve("other", note="Its own", execution_id=execution_id)
    assert paid.vouched_by == "chain"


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
