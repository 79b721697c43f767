"""The chain's own word, from a real node."""

import contextlib
import json
import logging
from decimal import Decimal

import httpx
import pytest

from keeperhub_async import MemoryJournal
from keeperhub_async.testing import Fault, Sandbox
from keeperhub_core import ConfigurationError, Failed, Succeeded, Unknown
from tests.keeperhub_async.evm.harness import (
    FEE_TAKING,
    NO_RETURN,
    RELAY,
    RETURNS_FALSE,
    SAFE,
    USDC,
)
from tests.support import PAYEE, QUICK, Killed, at, client, die, invoice, sends

pytestmark = pytest.mark.slow

TASK = "invoice-42"
DOWN = {"base-sepolia": "http://127.0.0.1:9/v2/node-secret"}
COIN = {"token": "native", "amount": "0.001"}


@pytest.fixture
def options():
    return {}


@pytest.fixture
def sandbox(chain, options):
    with Sandbox(node_url=chain.url, poll_interval=0.01, rate_limit=None, **options) as sandbox:
        yield sandbox


@pytest.fixture
def connect(chain, sandbox):
    usual = {
        "api_key": sandbox.api_key,
        "base_url": sandbox.url,
        "journal": MemoryJournal(),
        "policy": QUICK,
        "rpc_urls": {"base-sepolia": chain.url},
    }
    with contextlib.ExitStack() as stack:
        yield lambda flavour="sync", **more: stack.enter_context(client(flavour, **usual | more))


@pytest.fixture
def send(connect):
    """Gets a transfer executed, and leaves its verification to the test."""

    def send(**changes):
        with pytest.raises(Killed):
            connect(on_step=at("answered", die)).transfer(invoice(**changes))

    return send


@contextlib.contextmanager
def rewriting(rewrite):
    """An httpx client that lets a test see, and alter, each JSON reply."""

    def handle(request):
        answer = real.send(request)
        body = answer.json()
        return httpx.Response(answer.status_code, json=rewrite(request, body) or body)

    with httpx.Client() as real, httpx.Client(transport=httpx.MockTransport(handle)) as http:
        yield http


@pytest.mark.parametrize("flavour", ["sync", "asyncio", "trio"])
@pytest.mark.parametrize("asset", [{}, {"token": NO_RETURN}, COIN])
def test_the_chain_vouches_for_a_payment(connect, flavour, asset):
    paid = connect(flavour).transfer(invoice(**asset))
    assert (paid.vouched_by, paid.received) == ("chain", paid.transfer.amount)
    assert [receipt.source for receipt in paid.receipts] == ["keeperhub", "chain"]
    assert connect(flavour).transfer(invoice(**asset)).received == paid.received


def test_a_fee_is_stated_and_is_no_reason_to_resend(connect, sandbox):
    for _ in range(2):
        paid = connect().transfer(invoice(token=FEE_TAKING, amount=100))
        assert (type(paid), paid.received) == (Succeeded, Decimal(99))
        assert "99 arrived, 1 less" in paid.message
    assert len(sends(sandbox)) == 1


def test_a_token_that_returns_false_is_stopped_or_caught(connect, chain):
    assert connect().transfer(invoice(token=RETURNS_FALSE, amount=2000)).reason == "would_revert"
    drain = at("simulated", lambda: chain.set_balance(chain.wallet, RETURNS_FALSE, 0))

    def pass_the_dry_run(_, body):
        return body | {"simulatedReturnValue": True} if "wouldRevert" in body else None

    with rewriting(pass_the_dry_run) as http:
        outcome = connect(on_step=drain, http_client=http).transfer(invoice(token=RETURNS_FALSE))
    assert (type(outcome), outcome.reason) == (Unknown, "sources_disagree")


@pytest.mark.parametrize("fault", [Fault.UNCONFIRMED, Fault.FAILED_BUT_LANDED, Fault.NO_RECEIPTS])
@pytest.mark.parametrize("way", ["transfer", "status", "reconcile"])
def test_the_node_settles_a_hash_with_no_verdict(connect, sandbox, chain, send, fault, way):
    sandbox.inject(fault)
    send()
    assert isinstance(connect(rpc_urls=None).status(task_id=TASK), Unknown)
    hub = connect()
    outcome = {
        "transfer": lambda: hub.transfer(invoice()),
        "status": lambda: hub.status(task_id=TASK),
        "reconcile": lambda: hub.reconcile()[0],
    }[way]()
    assert (outcome.vouched_by, len(chain.payments())) == ("chain", 1)


def test_the_node_settles_a_known_hash_while_keeperhub_is_down(connect, sandbox):
    sandbox.inject(Fault.SERVER_ERROR, on="status", times=None)
    assert connect().transfer(invoice()).vouched_by == "chain"


def test_a_transaction_mined_late(connect, chain):
    chain.automine(False)
    paid = connect(on_step=at("waiting", chain.mine, occurrence=3)).transfer(invoice())
    assert (paid.vouched_by, paid.transaction_hash) == ("chain", chain.payments()[0].hash)


@pytest.mark.parametrize(
    ("fault", "kind"),
    [(None, Succeeded), (Fault.REVERT, Failed), (Fault.UNCONFIRMED_THEN_REVERT, Failed)],
)
def test_confirmations_are_needed_by_reverts_too(connect, sandbox, chain, send, fault, kind):
    if fault:
        sandbox.inject(fault)
    send()
    hub = connect(confirmations=3)
    for depth in (1, 2):
        assert f"{depth} of 3 confirmations" in hub.status(task_id=TASK).message
        chain.mine()
    outcome = hub.status(task_id=TASK)
    assert (type(outcome), outcome.vouched_by) == (kind, "chain")


def test_a_transaction_dropped_by_a_reorganisation(connect, sandbox, chain, send):
    send()
    hub = connect(confirmations=3)
    chain.reorganise(hub.status(task_id=TASK).transaction_hash)
    chain.mine(5)
    outcome = hub.transfer(invoice(), deadline=0.5)
    assert (type(outcome), chain.payments(), len(sends(sandbox))) == (Unknown, [], 1)
    assert hub.status(task_id=TASK).reason == "sources_disagree"
    # The contradiction is remembered, so losing the node does not revive KeeperHub's word.
    for rpc_urls in (DOWN, None):
        assert connect(rpc_urls=rpc_urls).status(task_id=TASK).reason == "sources_disagree"


@pytest.mark.parametrize("options", [{"relay": RELAY}])
def test_a_relayed_token_has_a_log_but_a_relayed_coin_has_only_keeperhubs_word(connect, sandbox):
    hub = connect()
    assert hub.transfer(invoice("token")).vouched_by == "chain"
    assert hub.transfer(invoice("coin", **COIN)).vouched_by == "keeperhub"
    assert isinstance(connect(require_chain=True).transfer(invoice("strict", **COIN)), Unknown)
    sandbox.inject(Fault.NO_RECEIPTS)
    assert hub.transfer(invoice("unproven", **COIN), allow_repeat=True).reason == "unproven"


@pytest.mark.parametrize("options", [{"safe": SAFE}])
def test_a_safes_failed_inner_call_is_unknown_until_a_person_says(connect, sandbox, chain):
    hub = connect()
    assert hub.transfer(invoice("funded")).vouched_by == "chain"
    chain.set_balance(SAFE, USDC, 0)
    outcome = hub.transfer(invoice())
    assert (outcome.reason, outcome.next_step) == ("sources_disagree", "resolve")
    assert "KeeperHub says it succeeded" in outcome.message
    assert "no Transfer" in outcome.message
    sandbox.advance(660)
    assert isinstance(hub.resolve(TASK, declare="unpaid", note="the Safe was empty"), Failed)


def _reverted(body):
    receipts = [
        each | {"verified": False, "receiptStatus": "reverted"} for each in body["receipts"]
    ]
    return body | {"status": "failed", "receipts": receipts}


def test_keeperhub_says_reverted_and_the_chain_shows_the_payment(connect):
    with rewriting(lambda _, body: "receipts" in body and _reverted(body)) as http:
        outcome = connect(http_client=http).transfer(invoice())
        assert [each.status for each in outcome.receipts] == ["reverted", "success"]
        assert outcome.reason == "sources_disagree"
        assert isinstance(connect(http_client=http, rpc_urls=DOWN).status(task_id=TASK), Unknown)


@pytest.mark.parametrize(
    ("asset", "method", "change"),
    [
        (COIN, "eth_getTransactionByHash", {"value": "0x1"}),
        (COIN, "eth_getTransactionByHash", {"to": SAFE}),
        ({}, "eth_getTransactionReceipt", {"status": "0x0"}),
        ({}, "eth_getTransactionReceipt", {"logs": []}),
    ],
)
def test_a_chain_that_shows_something_else(connect, asset, method, change):
    def rewrite(request, body):
        return method.encode() in request.content and body | {"result": body["result"] | change}

    with rewriting(rewrite) as http:
        assert connect(http_client=http).transfer(invoice(**asset)).reason == "sources_disagree"


@pytest.mark.parametrize("part", ["token", "payer", "recipient"])
def test_someone_elses_transfer_log_does_not_count(connect, chain, part):
    address = {"token": USDC, "payer": chain.wallet.lower(), "recipient": PAYEE}[part][2:]

    def rewrite(request, body):
        if b"eth_getTransactionReceipt" in request.content:
            logs = json.dumps(body["result"]["logs"]).replace(address, SAFE[2:])
            body["result"]["logs"] = json.loads(logs)

    with rewriting(rewrite) as http:
        assert isinstance(connect(http_client=http).transfer(invoice()), Unknown)
        named = connect(http_client=http, paying_accounts=[SAFE]).status(task_id=TASK)
    assert isinstance(named, Succeeded if part == "payer" else Unknown)


def test_a_node_that_is_behind_is_waited_for(connect, send):
    def behind(request, body):
        if b"eth_getTransactionReceipt" in request.content:
            return body | {"result": None}
        return b"eth_blockNumber" in request.content and body | {"result": "0x0"}

    send()
    with rewriting(behind) as http:
        assert connect(http_client=http).status(task_id=TASK).reason == "pending"
    assert connect(rpc_urls=DOWN).status(task_id=TASK).vouched_by == "keeperhub"


def test_without_the_node_keeperhubs_receipt_stands_unless_the_chain_is_required(
    connect, sandbox, send, caplog
):
    send()
    with caplog.at_level(logging.DEBUG):
        strict = connect(rpc_urls=DOWN, require_chain=True).status(task_id=TASK)
        paid = connect(rpc_urls=DOWN).status(task_id=TASK)
    assert (strict.reason, paid.vouched_by) == ("node_unavailable", "keeperhub")
    assert "The chain was not heard" in paid.message
    assert "node-secret" not in caplog.text + repr(strict) + repr(paid)
    with pytest.raises(ConfigurationError, match="base-mainnet"):
        connect(require_chain=True).transfer(invoice("elsewhere", chain="base-mainnet"))


def test_a_revert_waits_for_a_silent_node_only_where_confirmations_are_asked(
    connect, sandbox, send
):
    sandbox.inject(Fault.REVERT)
    send()
    assert isinstance(connect(rpc_urls=DOWN, confirmations=2).status(task_id=TASK), Unknown)
    assert isinstance(connect(rpc_urls=DOWN).status(task_id=TASK), Failed)


def test_a_node_that_falls_silent_does_not_waive_the_confirmations(connect):
    waited = []

    def rewrite(request, body):
        return waited and b"jsonrpc" in request.content and {"error": {"code": -32000}}

    with rewriting(rewrite) as http:
        hook = at("waiting", lambda: waited.append(True))
        hub = connect(http_client=http, confirmations=2, on_step=hook)
        assert isinstance(hub.transfer(invoice(), deadline=0.6), Unknown)


def test_a_node_on_another_chain_is_asked_nothing_more_and_never_gets_the_key(connect, sandbox):
    asked = []

    def rewrite(request, body):
        if b"jsonrpc" in request.content:
            asked.append(json.loads(request.content)["method"])
            assert sandbox.api_key not in repr(request.headers.raw)
            return body | {"result": "0x1"}
        return None

    with rewriting(rewrite) as http:
        paid = connect(http_client=http).transfer(invoice())
    assert (paid.vouched_by, set(asked)) == ("keeperhub", {"eth_chainId"})
    assert "serves chain 1" in paid.message
