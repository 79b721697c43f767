"""The sandbox settling on a real EVM, judged by the chain's own logs and balances."""

from decimal import Decimal

import pytest

from keeperhub_async.testing import Fault, Sandbox
from tests.keeperhub_async.evm.harness import (
    FEE_TAKING,
    NO_RETURN,
    RELAY,
    RETURNS_FALSE,
    SAFE,
    USDC,
)
from tests.keeperhub_core.testing.plain import PAYEE, Wired, abi

MODES = pytest.mark.parametrize(
    "mode", [{}, {"relay": RELAY}, {"safe": SAFE}], ids=["direct", "relayed", "safe"]
)
ASSETS = pytest.mark.parametrize("token", [USDC, "native"], ids=["token", "coin"])
CENT = Decimal("0.01")


def pay(sandbox, token, key="k"):
    address = ... if token == "native" else token
    Wired(sandbox).send(key, amount="0.01", tokenAddress=address)
    return Wired(sandbox).latest()


@MODES
@ASSETS
def test_pays_from_the_right_account(chain, mode, token):
    payer = mode.get("safe", chain.wallet)
    before = chain.balance(payer, token)
    with Sandbox(node_url=chain.url, **mode) as sandbox:
        status = pay(sandbox, token)
        [payment] = sandbox.payments
    assert (status["status"], status["sponsored"]) == ("completed", "relay" in mode)
    assert (payment.sender, payment.amount) == (payer, CENT)
    assert chain.balance(PAYEE, token) == CENT
    assert chain.balance(payer, token) <= before - CENT
    receipt = chain.receipt(status["transactionHash"])
    assert (receipt["from"] == chain.wallet) == ("relay" not in mode)
    assert int(receipt["blockNumber"], 16) == status["receipts"][0]["blockNumber"]
    logged = [(payer, PAYEE, CENT, payment.hash)]
    assert chain.payments() == (logged if token == USDC else [])


@MODES
@ASSETS
def test_an_injected_revert_is_a_real_one(chain, mode, token):
    with Sandbox(node_url=chain.url, **mode) as sandbox:
        sandbox.inject(Fault.REVERT)
        status = pay(sandbox, token)
        assert status["receipts"][0]["receiptStatus"] == "reverted"
        assert chain.receipt(status["transactionHash"])["status"] == "0x0"
        assert sandbox.payments == []
        assert pay(sandbox, token)["status"] == "completed"
    assert chain.balance(PAYEE, token) == CENT


@pytest.mark.parametrize(
    ("token", "returned", "arrived"),
    [(USDC, True, "0.01"), (NO_RETURN, None, "0.01"), (FEE_TAKING, True, "0.0099")],
)
def test_odd_tokens(chain, token, returned, arrived):
    with Sandbox(node_url=chain.url) as sandbox:
        assert Wired(sandbox).simulate(tokenAddress=token).json["simulatedReturnValue"] is returned
        pay(sandbox, token)
        assert [p.amount for p in sandbox.payments] == [Decimal(arrived)]
    assert [p.amount for p in chain.payments(token, PAYEE)] == [Decimal(arrived)]


def test_a_token_that_returns_false_completes_and_pays_nothing(chain):
    with Sandbox(node_url=chain.url) as sandbox:
        dry_run = Wired(sandbox).simulate(tokenAddress=RETURNS_FALSE)
        assert dry_run.json["simulatedReturnValue"] is False
        assert pay(sandbox, RETURNS_FALSE)["status"] == "completed"
        assert sandbox.payments == []


@ASSETS
@pytest.mark.parametrize("noticed", [False, True])
def test_a_safes_inner_call_fails_under_status_1(chain, token, noticed):
    with Sandbox(node_url=chain.url, safe=SAFE) as sandbox:
        if noticed:
            sandbox.inject(Fault.SAFE_INNER_FAILURE)
        else:
            sandbox.set_balance(chain.chain_id, token, 0, wallet=SAFE)
        status = pay(sandbox, token)
        assert sandbox.payments == []
    assert status["status"] == ("failed" if noticed else "completed")
    assert chain.receipt(status["transactionHash"])["status"] == "0x1"
    assert chain.balance(PAYEE, token) == 0


@pytest.mark.parametrize(
    ("fault", "word", "paid"),
    [
        (Fault.UNCONFIRMED, "unconfirmed", 1),
        (Fault.UNCONFIRMED_THEN_REVERT, "unconfirmed", 0),
        (Fault.DROPPED, "unconfirmed", 0),
        (Fault.FAILED_BUT_LANDED, "failed", 1),
        (Fault.NO_RECEIPTS, "completed", 1),
        (Fault.CRASH_BEFORE_BROADCAST, "running", 0),
        (Fault.CRASH_AFTER_BROADCAST, "running", 1),
    ],
)
def test_faults_hide_what_the_chain_knows(chain, fault, word, paid):
    with Sandbox(node_url=chain.url) as sandbox:
        sandbox.inject(fault)
        assert pay(sandbox, USDC)["status"] == word
        assert len(sandbox.payments) == len(chain.payments()) == paid


def test_unmined_transactions_are_unconfirmed(chain):
    chain.automine(False)
    with Sandbox(node_url=chain.url) as sandbox:
        assert [pay(sandbox, USDC, key)["status"] for key in "ab"] == ["unconfirmed"] * 2
        sandbox.advance(120)
        assert (len(sandbox.in_flight), sandbox.payments) == (2, [])
        chain.mine()
        assert (sandbox.in_flight, len(sandbox.payments)) == ([], 2)
        sandbox.advance(120)
        assert Wired(sandbox).latest()["status"] == "completed"


@MODES
def test_a_reorganisation_takes_the_payment_back(chain, mode):
    with Sandbox(node_url=chain.url, **mode) as sandbox:
        tx_hash = pay(sandbox, USDC)["transactionHash"]
        chain.mine(2)
        height = chain.height
        chain.reorganise(tx_hash)
        assert chain.height == height
        chain.mine()
        assert chain.receipt(tx_hash) is None
        assert sandbox.payments == chain.payments() == []
        assert chain.balance(PAYEE, USDC) == 0
        assert pay(sandbox, USDC, "next")["transactionHash"] != tx_hash
        assert len(sandbox.payments) == len(chain.payments()) == 1


def test_dry_runs_ask_the_node(chain):
    with Sandbox(node_url=chain.url) as sandbox:
        client = Wired(sandbox)
        sandbox.set_balance("base-sepolia", "USDC", "0.5")
        sandbox.set_balance("base-sepolia", "native", "0.5")
        assert client.simulate().json["code"] == "insufficient_token_balance"
        assert client.simulate(tokenAddress=...).json["shortfallWei"] == str(5 * 10**17)
        assert client.simulate(tokenAddress=PAYEE).json["failureKind"] == "validation"
        assert client.simulate(chainId=1).status == 503


@MODES
def test_a_contract_call_settles_on_the_node(chain, mode):
    transfer = abi("transfer", ["address", "uint256"])
    balance_of = abi("balanceOf", ["address"], ["uint256"], "view")
    with Sandbox(node_url=chain.url, stablecoin_cap=None, **mode) as sandbox:
        client = Wired(sandbox)
        overdraft = client.call(USDC, transfer, PAYEE, str(10**12), simulate=True).json
        assert overdraft["revertReason"] == "Error(transfer amount exceeds balance)"
        sandbox.inject(Fault.REVERT)
        sent = [client.call(USDC, transfer, PAYEE, "10000").json["status"] for _ in range(3)]
        assert sent == ["failed", "completed", "completed"]
        assert client.call(USDC, balance_of, PAYEE).json == {"result": "10000"}
        [call], [payment] = sandbox.calls, sandbox.payments
    assert (call.sender, call.args) == (mode.get("safe", chain.wallet), (PAYEE, 10_000))
    assert (payment.token, payment.recipient, payment.amount) == (USDC, PAYEE, CENT)
    assert [paid.hash for paid in chain.payments()] == [call.hash]
