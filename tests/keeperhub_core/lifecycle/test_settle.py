"""Settling a task from KeeperHub's runs and from the chain, against the model's own node."""

import json
from functools import partial

import pytest

from keeperhub_core import JournalError, Policy, ResolutionRefused
from keeperhub_core._shared import cancel_command, reject_command
from keeperhub_core.machine import CallNode, MemoryStore
from keeperhub_core.testing import Fault
from tests.harness.node import answer_from_ledger
from tests.harness.operations import CALL, deploy_vault
from tests.keeperhub_core.lifecycle.scenario import (
    COIN,
    DAY,
    HOUR,
    MINUTE,
    TASK,
    UNPAID,
    Scenario,
    asks,
    refused,
    reply,
    strangers,
    why,
)
from tests.support import OTHER, Killed, at, die, invoice

TOKEN = "0x" + "7e" * 20
PAYS = [
    Fault.CRASH_AFTER_BROADCAST,
    Fault.CRASH_BEFORE_KEY_STORED,
    Fault.FAILED_BUT_LANDED,
    Fault.FAILED_NO_HASH_BUT_LANDED,
    Fault.FALLBACK_GAS_SHORTFALL,
    Fault.FALLBACK_TOKEN_SHORTFALL,
    Fault.FALLBACK_LANDS_LATE,
    Fault.NO_RECEIPTS,
    Fault.UNCONFIRMED_NO_HASH,
]
PAYS_NOTHING = [Fault.CRASH_BEFORE_BROADCAST, Fault.GAS_SHORTFALL]
NOT_ON_CHAIN = ("failed", "not_on_chain", "later")
NEVER_ARRIVED = ("failed", "never_arrived", "later")


def with_node(scenario, **settings):
    scenario.node = lambda command: answer_from_ledger(scenario.service, command)
    scenario.settings = {"chain_ids": frozenset({84532}), "policy": Policy(deadline=5), **settings}
    return scenario


def without_node(scenario):
    scenario.settings = {}


@pytest.fixture
def chain(scenario):
    return with_node(scenario)


def break_node(scenario, is_broken):
    """Makes the node refuse each request for which ``is_broken(method, *params)`` is true."""

    def intercept(command):
        request = json.loads(command.body) if isinstance(command, CallNode) else None
        if request and is_broken(request["method"], *request["params"]):
            return reply({"error": {"code": -32000, "message": "no"}})
        return None

    scenario.intercept = intercept


def leave(scenario, fault, **changes):
    """Leaves the task unresolved after this fault, without looking at the chain."""
    settings, scenario.settings = scenario.settings, {}
    scenario.inject(fault)
    scenario.hub().transfer(invoice(**changes), deadline=5, allow_repeat=True)
    scenario.settings = settings


def outsider(scenario, *faults, **changes):
    """Another program pays from the same wallet. It has no node."""
    settings, scenario.settings = scenario.settings, {}
    for fault in faults:
        scenario.inject(fault)
    outcome = strangers(scenario, **changes)
    scenario.settings = settings
    return outcome


# The faults that KeeperHub's own reports cannot settle


@pytest.mark.parametrize(
    ("payer", "wait"), [("wallet", 3 * HOUR), ("sponsor", 3 * DAY), ("safe", 3 * HOUR)]
)
@pytest.mark.parametrize("fault", PAYS + PAYS_NOTHING)
def test_a_token_transfer_ends_without_a_person(fault, payer, wait):
    scenario = with_node(Scenario(sponsored=payer == "sponsor"))
    if payer == "safe":
        safe = scenario.service.add_safe("base-sepolia")
        scenario.service.set_balance("base-sepolia", "USDC", 10, wallet=safe)
    scenario.pay_with(fault)
    scenario.advance(wait)
    outcome = scenario.status()
    if fault in PAYS:
        assert (outcome.outcome, outcome.vouched_by) == ("succeeded", "chain")
        assert outcome.transaction_hash == scenario.service.payments[0].hash
        assert outcome.execution_id in (None, scenario.service.payments[0].execution_id)
    else:
        assert (why(outcome), outcome.vouched_by, scenario.paid) == (NOT_ON_CHAIN, "chain", 0)
    assert (scenario.pay().outcome, scenario.paid) == ("succeeded", 1)


@pytest.mark.parametrize("fault", PAYS_NOTHING)
def test_a_transfer_that_finds_the_earlier_attempt_unpaid_makes_a_new_one(chain, fault):
    chain.pay_with(fault)
    chain.advance(3 * HOUR)
    assert (chain.pay().outcome, chain.paid) == ("succeeded", 1)


@pytest.mark.parametrize("fault", [Fault.FALLBACK_GAS_SHORTFALL, Fault.GAS_SHORTFALL])
def test_the_native_coin_leaves_no_log_to_search(chain, fault):
    chain.pay_with(fault, **COIN)
    chain.advance(3 * DAY)
    assert why(chain.status()) == ("unknown", "insufficient_gas", "resolve")


def test_unpaid_needs_the_wait_and_then_a_final_block(chain):
    assert why(chain.pay_with(Fault.GAS_SHORTFALL)) == ("unknown", "insufficient_gas", "wait")
    chain.advance(2 * HOUR + 14 * MINUTE)
    assert "no such payment so far" in chain.status().message
    chain.advance(2 * MINUTE)
    assert why(chain.status()) == NOT_ON_CHAIN


def test_a_found_payment_needs_its_confirmations(scenario):
    with_node(scenario, confirmations=30)
    assert scenario.pay_with(Fault.FALLBACK_GAS_SHORTFALL).outcome == "unknown"
    scenario.advance(MINUTE)
    assert scenario.status().outcome == "succeeded"


def test_a_pending_transaction_of_the_wallet_may_be_the_payment(chain):
    chain.pay_with(Fault.GAS_SHORTFALL)
    outsider(chain, Fault.LANDS_AFTER_A_DAY, recipient=OTHER)
    chain.advance(3 * HOUR)
    assert "pending transaction" in chain.status().message
    chain.advance(DAY)
    assert why(chain.status()) == NOT_ON_CHAIN


@pytest.mark.parametrize("sponsored", [False, True])
def test_a_transaction_that_can_still_be_mined_is_not_unpaid(sponsored):
    scenario = with_node(Scenario(sponsored=sponsored))
    scenario.pay_with(Fault.LANDS_AFTER_A_DAY)
    scenario.advance(DAY + HOUR)
    assert scenario.pay().outcome == "unknown"
    scenario.advance(2 * HOUR)
    assert (scenario.pay().outcome, scenario.paid) == ("succeeded", 1)


def test_a_hash_that_the_node_never_saw_may_still_be_mined(chain):
    chain.pay_with(Fault.DROPPED)
    chain.advance(3 * DAY)
    assert "can no longer be mined" in chain.status().message


@pytest.mark.parametrize(
    ("final_nonce", "is_unpaid"),
    [({"result": "0x8"}, True), ({"result": "0x7"}, False), ({}, False)],
)
def test_a_dropped_transaction_is_unpaid_once_a_final_block_has_used_its_nonce(
    chain, final_nonce, is_unpaid
):
    pending = {"from": chain.service.wallet, "to": TOKEN, "input": "0x", "value": "0x0"}

    def answer(method, answer_to):
        def intercept(command):
            request = json.loads(command.body) if isinstance(command, CallNode) else {}
            is_asked = request.get("method") == method and request["params"][-1].startswith("0x")
            return reply(answer_to) if is_asked else None

        chain.intercept = intercept

    answer("eth_getTransactionByHash", {"result": pending | {"nonce": "0x7"}})
    chain.pay_with(Fault.DROPPED)
    chain.advance(3 * DAY)
    answer("eth_getTransactionCount", final_nonce)
    assert (why(chain.status()) == NOT_ON_CHAIN) is is_unpaid


def test_a_task_is_not_failed_until_the_journal_has_recorded_that(chain):
    leave(chain, Fault.GAS_SHORTFALL)
    chain.advance(3 * HOUR)
    full = JournalError("the disk is full")
    chain.intercept = lambda command: full if getattr(command, "change", None) else None
    assert (why(chain.pay()), chain.paid) == (("unknown", "journal_unavailable", "retry"), 0)


def test_a_task_that_is_declared_paid_during_the_search_is_not_sent_again(chain):
    leave(chain, Fault.GAS_SHORTFALL)
    chain.advance(3 * HOUR)
    outcome = chain.pay(on_step=at("searching", lambda: chain.resolve(declare="paid")))
    assert (outcome.outcome, outcome.vouched_by, chain.paid) == ("succeeded", "person", 0)


def test_a_safe_that_has_been_switched_off_may_have_paid(chain):
    safe = chain.service.add_safe("base-sepolia")
    chain.service.set_balance("base-sepolia", "USDC", 10, wallet=safe)
    leave(chain, Fault.FAILED_NO_HASH_BUT_LANDED)
    chain.service.add_safe("base-sepolia", active=False)
    chain.advance(3 * HOUR)
    assert chain.status().outcome == "succeeded"


# A search that proves nothing


def blocks_in(query):
    return int(query["toBlock"], 16) - int(query["fromBlock"], 16) + 1


@pytest.mark.parametrize("fault", [Fault.GAS_SHORTFALL, Fault.FALLBACK_LANDS_LATE])
@pytest.mark.parametrize(
    "is_broken",
    [
        lambda method, *_: method == "eth_getLogs",
        lambda method, *_: method == "eth_getBlockByNumber",
        lambda method, *_: method == "eth_getTransactionCount",
        lambda method, *query: method == "eth_getLogs" and blocks_in(query[0]) > 10,
        lambda method, *query: method == "eth_getLogs" and int(query[0]["toBlock"], 16) > 1_003_000,
    ],
)
def test_a_search_that_fails_settles_nothing(chain, fault, is_broken):
    leave(chain, fault)
    chain.advance(3 * HOUR)
    break_node(chain, is_broken)
    assert "could not be searched" in chain.pay().message
    assert chain.requests.count("send") == 1


@pytest.mark.parametrize("limit", [5000, 1000, 100])
def test_the_search_finds_a_range_that_the_node_accepts(chain, limit):
    leave(chain, Fault.FALLBACK_LANDS_LATE)
    chain.advance(3 * HOUR)
    break_node(chain, lambda method, *args: method == "eth_getLogs" and blocks_in(args[0]) > limit)
    assert chain.status().outcome == "succeeded"


def test_a_node_that_knows_no_final_block_can_show_a_payment_but_not_its_absence(chain):
    break_node(chain, lambda method, *params: "finalized" in params)
    assert chain.pay_with(Fault.FALLBACK_GAS_SHORTFALL, task_id="other", amount=2).vouched_by
    chain.pay_with(Fault.GAS_SHORTFALL, recipient=OTHER)
    chain.advance(DAY)
    assert chain.status().outcome == "unknown"


def test_a_node_that_lags_hides_no_payment(chain):
    leave(chain, Fault.FALLBACK_LANDS_LATE)
    chain.advance(3 * HOUR)
    chain.service.set_node_lag(3 * HOUR)
    assert "behind the chain" in chain.pay().message
    refused(chain, "behind the chain")
    chain.service.set_node_lag(0)
    assert (chain.pay().outcome, chain.paid) == ("succeeded", 1)


def test_a_node_that_falls_behind_during_the_search_hides_no_payment(chain):
    leave(chain, Fault.FALLBACK_LANDS_LATE)
    chain.advance(3 * HOUR)
    break_node(
        chain, lambda method, *_: method == "eth_getLogs" and chain.service.set_node_lag(DAY)
    )
    assert ("behind the chain" in chain.pay().message, chain.paid) == (True, 1)


def test_a_payment_in_a_block_that_is_dated_before_the_send_is_not_missed(chain):
    leave(chain, Fault.FALLBACK_GAS_SHORTFALL)
    mined_in = chain.service.receipt(chain.service.payments[0].hash).block

    def backdating_node(command):
        answer = json.loads(answer_from_ledger(chain.service, command).body)
        block = answer.get("result")
        if b"getBlockByNumber" in command.body and int(block["number"], 16) <= mined_in:
            block["timestamp"] = hex(int(block["timestamp"], 16) - 30 * MINUTE)
        return reply(answer)

    chain.node = backdating_node
    chain.advance(3 * HOUR)
    assert (chain.pay().next_step, chain.paid) == ("resolve", 1)


@pytest.mark.parametrize("status", [404, 500])
@pytest.mark.parametrize("route", ["/api/user/safe", "/api/analytics/runs"])
def test_keeperhubs_lists_must_be_read_too(chain, route, status):
    leave(chain, Fault.FALLBACK_GAS_SHORTFALL)
    chain.advance(3 * HOUR)
    chain.intercept = lambda command: reply({}, status) if asks(command, route) else None
    assert "could not be searched" in chain.status().message


# Whose payment it is


@pytest.mark.parametrize("ago", [0, 30, HOUR])
@pytest.mark.parametrize("fault", PAYS_NOTHING)
def test_another_tasks_equal_payment_is_not_this_ones(chain, fault, ago):
    chain.pay("before")
    chain.advance(ago)
    chain.pay_with(fault)
    chain.pay("after")
    chain.advance(3 * HOUR)
    assert why(chain.status()) == NOT_ON_CHAIN


def test_a_found_payment_names_the_tasks_execution_if_only_that_can_have_made_it(chain):
    outcome = chain.pay_with(Fault.FALLBACK_GAS_SHORTFALL)
    assert outcome.vouched_by == "chain"
    assert outcome.execution_id == chain.service.payments[0].execution_id
    (receipt,) = chain.record.payment.snapshot.receipts
    assert (receipt.hash, receipt.source) == (outcome.transaction_hash, "chain")


def test_a_payment_is_found_among_other_tasks_equal_ones(chain):
    chain.pay("before")
    leave(chain, Fault.CRASH_AFTER_BROADCAST)
    chain.pay("after")
    chain.advance(3 * HOUR)
    assert chain.status().transaction_hash == chain.service.payments[1].hash


def test_a_payment_that_one_task_found_is_not_anothers(chain):
    assert chain.pay_with(Fault.FALLBACK_GAS_SHORTFALL, task_id="other").outcome == "succeeded"
    chain.pay_with(Fault.GAS_SHORTFALL)
    chain.advance(3 * HOUR)
    assert why(chain.status()) == NOT_ON_CHAIN


@pytest.mark.parametrize("declared", [False, True])
def test_a_payment_that_an_equal_task_could_claim_settles_neither(chain, declared):
    leave(chain, Fault.GAS_SHORTFALL)
    leave(chain, Fault.FALLBACK_GAS_SHORTFALL, task_id="other")
    if declared:
        chain.hub().resolve("other", declare="paid", note="Seen in the explorer")
    chain.advance(3 * HOUR)
    assert "an equal task may have made it" in chain.pay().message
    assert chain.paid == 1


def pay_in_another_namespace(scenario, *faults, **changes):
    for fault in faults:
        scenario.inject(fault)
    settings, scenario.settings = scenario.settings, {}
    hub = scenario.hub(store=scenario.store.in_scope(" payroll"))
    scenario.settings = settings
    return hub.transfer(invoice("other", **changes), deadline=5)


def test_an_equal_task_in_another_namespace_could_claim_a_payment_too(chain):
    leave(chain, Fault.GAS_SHORTFALL)
    pay_in_another_namespace(chain, Fault.FALLBACK_GAS_SHORTFALL)
    chain.advance(3 * HOUR)
    assert "an equal task may have made it" in chain.status().message


def test_a_lost_request_does_not_take_the_run_of_an_equal_task_in_another_namespace(scenario):
    scenario.abandon(Fault.REQUEST_LOST)
    scenario.inject(Fault.REPLY_LOST)
    other = scenario.hub(store=scenario.store.in_scope(" payroll"), on_step=at("no_answer", die))
    with pytest.raises(Killed):
        other.transfer(invoice("other"))
    scenario.advance(2 * DAY)
    assert "an equal task may have made it" in scenario.status().message


def test_tasks_in_another_namespace_that_cannot_claim_a_payment_leave_it_to_be_found(chain):
    leave(chain, Fault.FALLBACK_GAS_SHORTFALL)
    assert pay_in_another_namespace(chain).outcome == "succeeded"
    chain.advance(3 * HOUR)
    assert chain.status().transaction_hash == chain.service.payments[0].hash


@pytest.mark.parametrize("outsiders_faults", [[], [Fault.FAILED_NO_HASH_BUT_LANDED]])
@pytest.mark.parametrize("ago", [10, 50, 2 * MINUTE, DAY])
@pytest.mark.parametrize("fault", PAYS_NOTHING)
def test_an_earlier_equal_payment_is_never_this_one(chain, fault, ago, outsiders_faults):
    chain.pay("first", recipient=OTHER)
    outsider(chain, *outsiders_faults)
    chain.advance(ago)
    chain.pay_with(fault)
    chain.advance(3 * HOUR)
    assert chain.status().outcome != "succeeded"


@pytest.mark.parametrize("amount", ["1.5", "7"])
def test_another_programs_transfer_to_the_recipient_leaves_it_to_a_person(chain, amount):
    chain.pay_with(Fault.GAS_SHORTFALL)
    theirs = outsider(chain, amount=amount)
    chain.advance(3 * HOUR)
    outcome = chain.status()
    assert (outcome.next_step, theirs.transaction_hash in outcome.message) == ("resolve", True)


def test_two_equal_payments_leave_it_to_a_person(chain):
    leave(chain, Fault.FALLBACK_GAS_SHORTFALL)
    outsider(chain)
    chain.advance(3 * HOUR)
    assert chain.status().next_step == "resolve"


def test_a_transfer_from_after_the_wait_is_not_this_payment(chain):
    leave(chain, Fault.GAS_SHORTFALL)
    chain.advance(3 * HOUR)
    outsider(chain, Fault.FAILED_NO_HASH_BUT_LANDED)
    assert chain.status().next_step == "resolve"


# With no node


@pytest.mark.parametrize("token", ["USDC", TOKEN])
def test_a_tokens_lost_reply_is_settled_from_the_echo(token):
    scenario = Scenario(lists_tokens=True)
    scenario.pay("an equal task")
    scenario.service.add_token("base-sepolia", TOKEN)
    scenario.abandon(token=token)
    outsider(scenario, recipient=OTHER)
    scenario.advance(2 * DAY)
    outcome = scenario.status()
    assert outcome.execution_id == scenario.service.payments[1].execution_id
    assert (outcome.vouched_by, scenario.requests.count("send")) == ("keeperhub", 3)


def test_a_symbol_that_keeperhub_does_not_list_identifies_no_token():
    scenario = Scenario(lists_tokens=True)
    scenario.service.add_token("base-sepolia", TOKEN, listed=False)
    scenario.abandon(token=TOKEN)
    scenario.advance(2 * DAY)
    assert [each.matches for each in scenario.status().candidates] == [False]


@pytest.mark.parametrize("changes", [{}, COIN])
def test_a_request_that_never_arrived_is_closed_and_then_paid(scenario, changes):
    scenario.abandon(Fault.REQUEST_LOST, **changes)
    outsider(scenario, recipient=OTHER)
    scenario.advance(DAY)
    assert why(scenario.status()) == NEVER_ARRIVED
    assert (scenario.pay(**changes).outcome, scenario.paid) == ("succeeded", 2)


def test_a_days_outage_needs_no_person(scenario):
    rows = {f"row-{n}": Fault.REPLY_LOST if n % 2 else Fault.REQUEST_LOST for n in range(1, 20)}
    for amount, (task_id, fault) in enumerate(rows.items(), 1):
        scenario.abandon(fault, task_id=task_id, amount=amount)
    scenario.advance(DAY + HOUR)
    outcomes = [scenario.pay(task_id, amount=n).outcome for n, task_id in enumerate(rows, 1)]
    assert set(outcomes) == {"succeeded"}
    assert sorted(each.amount for each in scenario.service.payments) == list(range(1, 20))


def test_a_send_is_not_closed_on_a_list_that_is_not_whole(scenario):
    scenario.abandon(Fault.REQUEST_LOST)
    scenario.advance(DAY)
    scenario.inject(Fault.RUNS_MISCOUNTED, times=None)
    assert scenario.pay().outcome == "unknown"


def test_a_send_is_not_closed_while_a_candidate_cannot_be_read(scenario):
    scenario.abandon(**COIN)
    scenario.advance(2 * DAY)
    scenario.inject(Fault.SERVER_ERROR, on="status", times=None)
    (candidate,) = scenario.pay(**COIN).candidates
    assert (candidate.execution_id, scenario.paid) == (scenario.service.executions[0].id, 1)


@pytest.mark.parametrize("decide", [None, cancel_command, partial(reject_command, note=None)])
def test_a_send_that_never_arrived_needs_a_person_until_one_decides(scenario, decide):
    scenario.abandon(Fault.REQUEST_LOST)
    scenario.advance(DAY)
    assert why(scenario.status()) == NEVER_ARRIVED
    if decide:
        scenario.store.use(decide(TASK, by="me", now=scenario.service.now, timeout=1))
    assert [row.summary.concern for row in scenario.store] == ["" if decide else "never_arrived"]


def test_a_send_that_may_be_on_its_way_is_not_closed_by_a_wrong_clock(scenario):
    scenario.abandon(Fault.REQUEST_LOST)
    scenario.wall_offset += 2 * DAY
    assert why(scenario.pay()) == ("unknown", "key_expired", "resolve")


def test_a_send_is_not_closed_while_another_client_may_have_paid_under_its_key(scenario):
    scenario.hub(store=MemoryStore()).transfer(invoice(**COIN))
    scenario.advance(HOUR)
    conflict = reply({"code": "idempotency_conflict", "originalExecutionId": None}, 409)
    scenario.intercept = lambda command: conflict if getattr(command, "headers", None) else None
    scenario.pay(**COIN)
    scenario.advance(2 * DAY)
    assert scenario.status().outcome == "unknown"


def test_two_equal_lost_replies_are_left_to_a_person_with_their_matches(scenario):
    scenario.abandon()
    scenario.abandon(task_id="other")
    outsider(scenario, recipient=OTHER)
    unechoed = outsider(scenario, Fault.FAILED_BUT_LANDED, recipient=OTHER, amount=3)
    scenario.advance(2 * DAY)
    shown = {each.execution_id: each.matches for each in scenario.status().candidates}
    ours = [each.execution_id for each in scenario.service.payments[:2]]
    assert shown == dict.fromkeys(ours, True) | {unechoed.execution_id: False}


# The native coin and contract calls


@pytest.mark.parametrize("sponsored", [False, True])
def test_the_node_identifies_a_native_payment_and_a_call(sponsored):
    scenario = with_node(Scenario(sponsored=sponsored, traces=False))
    deploy_vault(scenario.service)
    scenario.abandon(**COIN)
    outsider(scenario, **COIN | {"amount": "0.002"})
    scenario.inject(Fault.REPLY_LOST, times=None)
    scenario.hub().call(CALL, deadline=1)
    scenario.service.clear_faults()
    scenario.advance(2 * DAY)
    coin, call = scenario.status(), scenario.hub().status(task_id=CALL.task_id)
    assert (coin.vouched_by, coin.transaction_hash) == ("chain", scenario.service.payments[0].hash)
    assert (call.vouched_by, call.transaction_hash) == ("chain", scenario.service.calls[0].hash)


def test_a_native_payment_through_a_safe_is_left_to_a_person(chain):
    safe = chain.service.add_safe("base-sepolia")
    chain.service.set_balance("base-sepolia", "native", 1, wallet=safe)
    chain.abandon(**COIN)
    outsider(chain, recipient=OTHER, **COIN)
    chain.advance(2 * DAY)
    (candidate,) = chain.status().candidates
    assert candidate.execution_id == chain.service.payments[0].execution_id


# Other programs' runs


def test_an_unrelated_payment_does_not_make_a_slow_send_look_crashed(scenario):
    outsider(scenario, recipient=OTHER)
    scenario.advance(5)
    assert scenario.pay_with(Fault.SLOW).outcome == "unknown"
    scenario.advance(HOUR)
    assert (scenario.pay().outcome, scenario.paid) == ("succeeded", 2)


@pytest.mark.slow
def test_a_run_that_was_ruled_out_is_not_read_again():
    scenario = Scenario(rate_limit=60)
    scenario.abandon()
    key = scenario.service.add_key()
    for number in range(70):
        scenario.inject(Fault.REVERT)
        scenario.hub(store=MemoryStore(), api_key=key).transfer(invoice(f"theirs-{number}"))
    scenario.forget()
    outcomes = [scenario.pay(deadline=40).outcome for _ in range(4)]
    assert (outcomes[-1], scenario.paid) == ("succeeded", 1)
    assert scenario.requests.count("status") < 75


# A person's "unpaid"


def test_unpaid_is_refused_while_the_chain_shows_the_payment(chain):
    leave(chain, Fault.FALLBACK_GAS_SHORTFALL)
    refused(chain, chain.service.payments[0].hash, declare="unpaid", skip_wait=True)
    chain.advance(3 * HOUR)
    refused(chain, chain.service.payments[0].hash)
    assert (chain.pay().outcome, chain.paid) == ("succeeded", 1)


def test_a_person_can_name_a_transfer_as_another_payment(chain):
    chain.pay_with(Fault.GAS_SHORTFALL)
    theirs = outsider(chain, Fault.FAILED_NO_HASH_BUT_LANDED, amount=7)
    chain.advance(3 * HOUR)
    with pytest.raises(ResolutionRefused) as refusal:
        chain.resolve(declare="unpaid")
    assert (refusal.value.candidates, refusal.value.matches) == (
        (chain.service.payments[0].hash,),
        (),
    )
    assert theirs.transaction_hash is None
    assert why(chain.resolve(declare="unpaid", ruled_out=refusal.value.candidates)) == UNPAID
    assert (chain.pay().outcome, chain.paid) == ("succeeded", 2)


def test_a_person_need_not_name_a_run_that_shows_another_amount(chain):
    chain.pay_with(Fault.GAS_SHORTFALL)
    outsider(chain, amount=7)
    chain.advance(3 * HOUR)
    assert why(chain.resolve(declare="unpaid")) == UNPAID
    assert (chain.pay().outcome, chain.paid) == ("succeeded", 2)


def test_the_chain_is_searched_again_before_a_new_send(chain):
    chain.pay_with(Fault.FALLBACK_LANDS_LATE)
    assert why(chain.resolve(declare="unpaid", skip_wait=True)) == UNPAID
    chain.advance(10 * MINUTE)
    assert (chain.pay().outcome, chain.paid) == ("succeeded", 1)


@pytest.mark.parametrize("fault", PAYS_NOTHING)
def test_what_the_chain_found_unpaid_is_not_sent_without_another_search(chain, fault):
    chain.pay_with(fault)
    chain.advance(3 * HOUR)
    assert why(chain.status()) == NOT_ON_CHAIN
    break_node(chain, lambda method, *_: method == "eth_getLogs")
    assert why(chain.pay()) == ("unknown", "node_unavailable", "retry")
    without_node(chain)
    assert (why(chain.pay()), chain.paid) == (("unknown", "node_unavailable", "review"), 0)
    chain.hub().resolve(TASK, declare="unpaid", note="The node is gone, and I looked")
    assert (chain.pay().outcome, chain.paid) == ("succeeded", 1)
