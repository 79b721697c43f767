"""Each cell of the table in docs/guides/chain.md, and what counts as the payment."""

from decimal import Decimal

import pytest

from keeperhub_core import Policy, Receipt, ResolutionRefused
from keeperhub_core.machine import CallNode
from keeperhub_core.testing import Fault
from tests.keeperhub_core.lifecycle.node import BLOCK, USDC, give_node, log
from tests.keeperhub_core.lifecycle.scenario import COIN, DAY, HOUR, TASK, Scenario, why
from tests.support import OTHER, PAYEE, invoice

SAFE = "0x" + "5a" * 20
SECOND = "0x" + "22" * 32
CLAIMS = {
    "paid": None,
    "reverted": Fault.REVERT,
    "inner": Fault.SAFE_INNER_FAILURE,
    "unproven": Fault.FAILED_BUT_LANDED,
    "pending": Fault.DROPPED,
}
SHOWS = {
    "payment": {},
    "revert": {"status": 0},
    "no payment": {"logs": []},
    "opaque": {"input": "0x01"},
    "behind": {"status": None, "head": 5},
    "missing": {"status": None},
    "down": {"broken": ("eth_blockNumber",)},
    "wrong chain": {"chain_id": 1},
}
BY_CHAIN, BY_KEEPERHUB = ("succeeded", "chain"), ("succeeded", "keeperhub")
REVERTED, REVERTED_BY_KEEPERHUB = ("failed", "chain"), ("failed", "keeperhub")
DISPUTE, UNPROVEN = ("sources_disagree", "resolve"), ("unproven", "resolve")
WAIT, MISSING = ("pending", "wait"), ("sources_disagree", "wait")
NO_NODE = ("node_unavailable", "review")
TABLE = {
    "payment": (BY_CHAIN, DISPUTE, BY_CHAIN, BY_CHAIN, BY_CHAIN),
    "revert": (DISPUTE, REVERTED, REVERTED, REVERTED, REVERTED),
    "no payment": (DISPUTE, DISPUTE, REVERTED, UNPROVEN, UNPROVEN),
    "opaque": (BY_KEEPERHUB, DISPUTE, UNPROVEN, UNPROVEN, WAIT),
    "behind": (WAIT,) * 5,
    "missing": (MISSING, MISSING, WAIT, WAIT, WAIT),
    "down": (BY_KEEPERHUB, REVERTED_BY_KEEPERHUB, UNPROVEN, UNPROVEN, WAIT),
    "wrong chain": (BY_KEEPERHUB, REVERTED_BY_KEEPERHUB, UNPROVEN, UNPROVEN, WAIT),
}


def executed(scenario, claim, shows="payment", **settings):
    faults = filter(None, [CLAIMS[claim]])
    scenario.die_at("answered", *faults, **COIN if shows == "opaque" else {})
    node = give_node(scenario, **settings)
    for name, value in SHOWS[shows].items():
        setattr(node, name, value)
    return node


def cell(outcome):
    if outcome.outcome == "unknown":
        return outcome.reason, outcome.next_step
    return outcome.outcome, outcome.vouched_by


@pytest.mark.parametrize(
    ("shows", "claim", "expected"),
    [(shows, *pair) for shows, row in TABLE.items() for pair in zip(CLAIMS, row, strict=True)],
)
def test_what_the_two_sources_settle(scenario, shows, claim, expected):
    executed(scenario, claim, shows)
    outcome = scenario.status()
    assert cell(outcome) == expected
    seen = scenario.record.executions[0].snapshot
    assert (outcome.execution_id, outcome.transaction_hash) == (seen.id, seen.hash)
    mined = shows in ("payment", "revert", "no payment", "opaque")
    status = "reverted" if shows == "revert" else "success"
    ours = Receipt(
        hash=seen.hash, status=status, source="chain", block_number=BLOCK, gas_used=21000
    )
    assert [each for each in outcome.receipts if each.source == "chain"] == [ours] * mined
    assert len(outcome.receipts) == 1 + mined
    disputed = expected[0] == "sources_disagree" or (shows, expected) == ("no payment", UNPROVEN)
    assert scenario.record.executions[0].disputed == disputed
    assert ("The node shows the payment" in outcome.message) == (
        (shows, expected) == ("payment", DISPUTE)
    )


@pytest.mark.parametrize(
    ("claim", "shows", "words"),
    [
        ("paid", "revert", "KeeperHub says it succeeded. The node shows it reverted."),
        ("reverted", "behind", "KeeperHub says it reverted. The node, at block 5, has no receipt"),
        ("pending", "opaque", "The execution is unconfirmed. The node shows it mined, but"),
        ("paid", "wrong chain", "not heard. The node serves chain 1, not 84532."),
        ("paid", "opaque", "KeeperHub. The node shows it mined, but"),
        ("reverted", "payment", "KeeperHub says it reverted. The node shows the payment."),
    ],
)
def test_the_message_gives_both_accounts(scenario, claim, shows, words):
    executed(scenario, claim, shows)
    assert words in scenario.status().message


@pytest.mark.parametrize(
    ("claim", "shows", "settings", "expected"),
    [
        ("paid", "down", {"require_chain": True}, NO_NODE),
        ("reverted", "down", {"require_chain": True}, NO_NODE),
        ("paid", "opaque", {"require_chain": True}, UNPROVEN),
        ("paid", "payment", {"require_chain": True}, BY_CHAIN),
        ("reverted", "down", {"confirmations": 2}, NO_NODE),
        ("paid", "down", {"confirmations": 2}, BY_KEEPERHUB),
    ],
)
def test_when_keeperhubs_word_is_not_enough(scenario, claim, shows, settings, expected):
    executed(scenario, claim, shows, **settings)
    outcome = scenario.status()
    assert (cell(outcome), bool(outcome.transaction_hash)) == (expected, True)


@pytest.mark.parametrize(("claim", "shows"), [("paid", "payment"), ("reverted", "revert")])
def test_confirmations_count_the_transactions_own_block(scenario, claim, shows):
    node = executed(scenario, claim, shows, confirmations=3)
    for node.head, depth in [(BLOCK - 4, 1), (BLOCK + 1, 2)]:
        scenario.advance(DAY)
        outcome = scenario.status()
        assert cell(outcome) == WAIT
        assert f"{depth} of 3 confirmations" in outcome.message
    node.head = BLOCK + 2
    assert scenario.status().vouched_by == "chain"


@pytest.mark.parametrize("shows", ["behind", "missing", "down"])
def test_a_node_that_catches_up_is_waited_for(scenario, shows):
    node = executed(scenario, "paid", shows, require_chain=True)

    def catch_up(step):
        if step.kind == "waiting":
            node.status, node.head, node.broken = 1, BLOCK, ()

    assert cell(scenario.pay(on_step=catch_up)) == BY_CHAIN
    assert node.asked.count("eth_chainId") == 1


@pytest.mark.parametrize("shows", ["behind", "missing"])
def test_a_single_read_does_not_wait_for_the_node(scenario, shows):
    executed(scenario, "paid", shows)
    scenario.status()
    assert not scenario.steps("waiting")


def test_the_poll_hint_holds_while_the_node_has_no_receipt():
    scenario = Scenario(poll_interval=7)
    executed(scenario, "pending", "behind")
    scenario.status(wait=True, deadline=20)
    assert scenario.requests.count("status") == 3


def test_a_node_that_falls_silent_does_not_settle_it(scenario):
    node = executed(scenario, "paid", confirmations=2)

    def go_down(step):
        if step.kind == "waiting":
            node.broken = ("eth_blockNumber",)

    outcome = scenario.pay(on_step=go_down, deadline=2)
    assert cell(outcome) == NO_NODE
    assert "could not be read" in outcome.message


def test_the_node_gets_two_tries_and_a_bounded_share_of_the_time(scenario):
    executed(scenario, "paid")
    scenario.intercept = lambda command: None
    scenario.settings["require_chain"] = True

    def timeouts(deadline, **policy):
        scenario.forget()
        scenario.hub(policy=Policy(**policy)).status(task_id=TASK, deadline=deadline)
        return [each.timeout for each in scenario.commands if isinstance(each, CallNode)]

    assert timeouts(120) == [5] * 6
    assert timeouts(120, request_timeout=0.5) == [0.5] * 6
    assert timeouts(3.15)[0] == pytest.approx(1)


def test_with_no_time_left_for_the_node_keeperhubs_word_stands(scenario):
    node = executed(scenario, "paid")
    scenario.rewrite = lambda command, answer: scenario.advance(command.timeout + 0.01) or answer
    assert cell(scenario.status(deadline=1)) == BY_KEEPERHUB
    assert node.asked == []


def test_a_block_that_the_node_has_just_reached_must_hold_the_receipt(scenario):
    node = executed(scenario, "paid", "missing")
    scenario.amend_status(lambda body: {"receipts": [body["receipts"][0] | {"blockNumber": 70}]})
    for node.head, expected in [(69, WAIT), (70, MISSING)]:
        assert cell(scenario.status()) == expected
        assert scenario.record.executions[0].disputed == (expected == MISSING)


@pytest.mark.parametrize(
    ("claim", "against", "agrees", "expected"),
    [
        ("paid", "revert", {"status": 1}, BY_CHAIN),
        ("reverted", "payment", {"status": 0}, REVERTED),
    ],
)
def test_a_dispute_is_remembered_until_a_node_agrees(scenario, claim, against, agrees, expected):
    node = executed(scenario, claim, against)
    scenario.status()
    assert "the node disagrees" in scenario.record.history[-1].message
    scenario.forget()
    outcome = scenario.hub(chain_ids=frozenset()).status(task_id=TASK, wait=True)
    assert (cell(outcome), scenario.requests) == (("sources_disagree", "review"), ["status"])
    assert "No node is set" in outcome.message
    node.broken = ("eth_blockNumber",)
    assert cell(scenario.status()) == ("sources_disagree", "review")
    node.broken = ()
    for name, value in agrees.items():
        setattr(node, name, value)
    assert cell(scenario.status()) == expected


def test_a_relayed_send_that_reappears_ends_its_dispute(scenario):
    node = executed(scenario, "paid", "opaque")
    node.status = None
    assert cell(scenario.status()) == MISSING
    node.status = 1
    assert cell(scenario.status()) == BY_KEEPERHUB


@pytest.mark.parametrize(("claim", "against"), [("paid", "revert"), ("reverted", "payment")])
def test_a_caller_that_missed_the_dispute_cannot_settle_it(scenario, claim, against):
    executed(scenario, claim, against)

    def dispute(step):
        if step.kind == "verifying" and not scenario.record.executions[0].disputed:
            scenario.status()

    outcome = scenario.hub(chain_ids=frozenset(), on_step=dispute).status(task_id=TASK)
    assert (outcome.reason, scenario.record.state) == ("sources_disagree", "unresolved")


def test_the_node_settles_a_known_hash_while_keeperhub_is_down(scenario):
    executed(scenario, "paid")
    scenario.inject(Fault.SERVER_ERROR, on="status", times=None)
    assert cell(scenario.status()) == BY_CHAIN


def test_a_revert_does_not_settle_an_execution_that_is_still_running(scenario):
    executed(scenario, "pending", "revert")
    scenario.amend_status(lambda body: {"status": "running"})
    outcome = scenario.status()
    assert (cell(outcome), outcome.receipts[-1].source) == (WAIT, "chain")


def test_of_several_transactions_one_payment_is_enough_and_one_revert_is_not(scenario):
    node = executed(scenario, "unproven", "revert")
    scenario.amend_status(lambda body: {"transactionHash": SECOND})
    node.status_of[SECOND] = None
    assert cell(scenario.status()) == WAIT
    first = scenario.service.payments[0].hash
    node.status_of[first] = 1
    outcome = scenario.status()
    assert (cell(outcome), outcome.transaction_hash) == (BY_CHAIN, first)


def test_old_receipts_of_the_nodes_are_replaced(scenario):
    executed(scenario, "paid", confirmations=2)
    scenario.status()
    scenario.inject(Fault.SERVER_ERROR, on="status", times=None)
    assert [each.source for each in scenario.status().receipts] == ["keeperhub", "chain"]


@pytest.mark.parametrize(("shows", "expected"), [("no payment", BY_KEEPERHUB), ("revert", DISPUTE)])
def test_a_strangers_execution_can_only_be_shown_mined(scenario, shows, expected):
    executed(scenario, "paid", shows)
    execution_id = scenario.record.executions[0].snapshot.id
    scenario.store = type(scenario.store)()
    assert cell(scenario.hub().status(execution_id=execution_id)) == expected


def test_require_chain_leaves_another_chains_execution_unknown(scenario):
    execution_id = scenario.pay(chain=8453).execution_id
    give_node(scenario, require_chain=True)
    assert (
        cell(scenario.hub(store=type(scenario.store)()).status(execution_id=execution_id))
        == NO_NODE
    )


WALLET = Scenario().service.wallet


@pytest.mark.parametrize(
    ("fields", "received", "words"),
    [
        ({}, "1.5", "on the word of the chain.$"),
        ({"logs": [log(WALLET, units=1_400_000)]}, "1.4", "1.4 arrived, 0.1 less than"),
        ({"logs": [log(WALLET), log(WALLET, units=1)]}, "1.500001", "0.000001 more than"),
        ({"logs": [log(WALLET), log(PAYEE, OTHER, 500_000)]}, "1", "0.5 less"),
        ({"logs": [log(WALLET), log(PAYEE, OTHER, 9_000_000)]}, "0", "1.5 less"),
        ({"logs": [log(SAFE)], "target": SAFE}, "1.5", ""),
        ({"logs": [log(SAFE)], "target": SAFE, "sender": OTHER}, None, "no Transfer"),
        ({"logs": [log(USDC)]}, None, "no Transfer"),
        ({"logs": [log(WALLET, OTHER)]}, None, "no Transfer"),
        ({"logs": [log(WALLET, token=OTHER)]}, None, "no Transfer"),
    ],
)
def test_a_token_needs_its_own_log_from_the_payer_to_the_recipient(
    scenario, fields, received, words
):
    node = give_node(scenario)
    for name, value in fields.items():
        setattr(node, name, value)
    outcome = scenario.pay()
    assert getattr(outcome, "received", None) == (received and Decimal(received))
    assert words.rstrip("$") in outcome.message
    assert words[-1:] != "$" or outcome.message.endswith(words[:-1])


def test_a_named_safe_may_pay_and_a_payment_to_oneself_arrives_whole(scenario):
    node = give_node(scenario, paying_accounts=[SAFE])
    node.logs = [log(SAFE)]
    assert scenario.pay().received == Decimal("1.5")
    node.logs = [log(WALLET, WALLET)]
    assert scenario.pay("own", recipient=WALLET).received == Decimal("1.5")


@pytest.mark.parametrize(
    ("decimals", "received"), [(6, "1.5"), (36, "1.5E-30"), (37, 0), (None, 0)]
)
def test_an_unlisted_tokens_decimals_are_asked_of_the_node(scenario, decimals, received):
    scenario.service.add_token("base-sepolia", OTHER)
    node = give_node(scenario)
    node.logs, node.decimals = [log(WALLET, token=OTHER)], decimals
    outcome = scenario.pay(token=OTHER)
    assert (outcome.vouched_by, outcome.received) == ("chain", Decimal(received) or None)
    assert ("1500000 base units" in outcome.message) == (not received)


@pytest.mark.parametrize(
    ("fields", "sponsored", "expected"),
    [
        ({}, False, BY_CHAIN),
        ({}, True, BY_KEEPERHUB),
        ({"sender": OTHER}, False, BY_KEEPERHUB),
        ({"target": OTHER}, False, DISPUTE),
        ({"value": 10**15 + 1}, False, DISPUTE),
    ],
)
def test_the_coin_needs_a_direct_transaction_of_the_right_value(fields, sponsored, expected):
    scenario = Scenario(sponsored=sponsored)
    node = give_node(scenario)
    for name, value in ({"target": PAYEE, "value": 10**15} | fields).items():
        setattr(node, name, value)
    outcome = scenario.pay(**COIN)
    assert cell(outcome) == expected
    if expected == BY_CHAIN:
        assert outcome.received == invoice(**COIN).amount
        assert outcome.message.endswith("the chain.")


@pytest.mark.parametrize(
    ("claim", "shows", "settings", "age", "refusal"),
    [
        ("paid", "opaque", {"require_chain": True}, 0, "shows as paid"),
        ("paid", "behind", {}, 2 * DAY, "shows as paid"),
        ("reverted", "payment", {}, 2 * DAY, "shows as paid"),
        ("unproven", "down", {"require_chain": True}, 2 * DAY, "cannot be checked"),
        ("paid", "missing", {}, HOUR, "may still be mined"),
        ("paid", "missing", {}, 2 * DAY, "name it in ruled_out"),
        ("paid", "no payment", {}, HOUR, None),
        ("paid", "revert", {}, HOUR, None),
        ("unproven", "opaque", {}, HOUR, None),
    ],
)
def test_unpaid_is_weighed_against_both_sources(scenario, claim, shows, settings, age, refusal):
    executed(scenario, claim, shows, **settings)
    scenario.advance(age)
    if refusal:
        with pytest.raises(ResolutionRefused, match=refusal):
            scenario.resolve(declare="unpaid")
    else:
        assert why(scenario.resolve(declare="unpaid")) == ("failed", "declared_unpaid", "later")


def test_a_transaction_that_nobody_has_seen_for_a_day_goes_to_a_person(scenario):
    executed(scenario, "pending", "missing")
    scenario.advance(DAY + HOUR)
    assert why(scenario.pay()) == ("unknown", "pending", "resolve")
    assert not scenario.steps("waiting")


@pytest.mark.parametrize(("target", "refused"), [(PAYEE, True), (OTHER, False)])
def test_the_node_tells_whether_a_native_candidate_is_this_payment(scenario, target, refused):
    scenario.abandon(**COIN)
    scenario.advance(HOUR)
    node = give_node(scenario)
    node.target, node.value = target, 10**15
    if refused:
        with pytest.raises(ResolutionRefused, match="made such a payment"):
            scenario.resolve(declare="unpaid")
    else:
        assert scenario.resolve(declare="unpaid").outcome == "failed"


def test_a_person_may_declare_a_disputed_task_paid(scenario):
    executed(scenario, "paid", "no payment")
    seen = scenario.status()
    paid = scenario.resolve(declare="paid")
    assert (paid.vouched_by, paid.execution_id) == ("person", seen.execution_id)


@pytest.mark.parametrize("chain_id", [84532, 1])
def test_a_word_that_no_node_confirms_is_still_reported(scenario, chain_id):
    executed(scenario, "paid", "down", require_chain=True, chain_ids=frozenset({chain_id}))
    outcome = scenario.status()
    assert outcome.message.startswith("KeeperHub says it succeeded.")
    assert outcome.transaction_hash == scenario.service.payments[0].hash


def test_a_coin_that_went_elsewhere_disputes_an_unproven_execution(scenario):
    executed(scenario, "unproven", "opaque").input = "0x"
    assert (cell(scenario.status()), scenario.record.executions[0].disputed) == (UNPROVEN, True)
