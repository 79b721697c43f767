"""Contract calls, checked against a real node."""

import contextlib
import subprocess
import sys

import pytest

from keeperhub_async import KeeperHub, MemoryJournal
from keeperhub_async.testing import Fault, Sandbox
from keeperhub_core import Failed, ResolutionRefused, Succeeded, Unknown
from tests.keeperhub_async.evm.harness import (
    NO_RETURN,
    RELAY,
    RETURNS_FALSE,
    SAFE,
    USDC,
    runtime_code,
)
from tests.paths import ROOT
from tests.support import PAYEE, QUICK, Killed, at, die, sends
from tests.vault import CHAIN, call

pytestmark = pytest.mark.slow

TRANSFER = "transfer(address to, uint256 amount) returns (bool)"


def pay(amount=5, **changes):
    return call(TRANSFER, [PAYEE, amount], **{"contract": USDC} | changes)


@pytest.fixture
def options():
    return {}


@pytest.fixture
def sandbox(chain, options):
    with Sandbox(node_url=chain.url, poll_interval=0.01, rate_limit=None, **options) as sandbox:
        yield sandbox


@pytest.fixture
def connect(chain, sandbox):
    usual = {"api_key": sandbox.api_key, "base_url": sandbox.url, "policy": QUICK}
    usual |= {"journal": MemoryJournal(), "rpc_urls": {CHAIN: chain.url}}
    with contextlib.ExitStack() as stack:
        yield lambda **more: stack.enter_context(KeeperHub(**usual | more))


@pytest.mark.parametrize("options", [{}, {"relay": RELAY}, {"safe": SAFE}])
def test_the_chain_vouches_for_a_call_and_gives_its_events(connect, monkeypatch):
    hub = connect(require_chain=True)
    outcome = hub.call(pay())
    (event,) = [event for event in outcome.events if event.contract == USDC]
    assert (outcome.vouched_by, event.name) == ("chain", "Transfer")
    assert (event.args["to"], event.args["value"]) == (PAYEE, 5)
    assert hub.call(pay()).events == outcome.events

    monkeypatch.setitem(sys.modules, "eth_abi", None)
    shown = hub.show("deposit-7").payment.events
    assert [each.topics for each in shown] == [each.topics for each in outcome.events]


@pytest.mark.parametrize(
    ("options", "vouched_by"), [({}, "chain"), ({"relay": RELAY}, "keeperhub")]
)
def test_a_call_that_logs_nothing_is_proved_only_if_it_is_direct(connect, chain, vouched_by):
    before = chain.balance(SAFE, "native")
    outcome = connect().call(call("tip() payable", [], contract=SAFE, value="0.001"))
    assert (outcome.vouched_by, str(chain.balance(SAFE, "native") - before)[:5]) == (
        vouched_by,
        "0.001",
    )


def test_a_token_that_returns_nothing_works(connect, chain):
    assert isinstance(connect().call(pay(contract=NO_RETURN)), Succeeded)
    assert len(chain.payments(NO_RETURN)) == 1


@pytest.mark.parametrize("with_node", [True, False])
def test_an_address_with_no_code_is_not_called(connect, sandbox, with_node):
    hub = connect() if with_node else connect(rpc_urls=None)
    outcome = hub.call(call("tip() payable", [], contract=PAYEE, value="0.001"))
    assert (type(outcome), outcome.reason, sends(sandbox)) == (Failed, "invalid_input", [])


def test_a_node_that_is_down_does_not_pass_the_check_for_code(connect, sandbox):
    outcome = connect(rpc_urls={CHAIN: "http://127.0.0.1:9"}).call(pay())
    assert (outcome.reason, outcome.next_step, sends(sandbox)) == ("node_unavailable", "later", [])


def test_a_token_that_returns_false_only_when_mined_is_not_a_success(connect, chain):
    chain.deploy(runtime_code()["ordinary"], RETURNS_FALSE)
    swap = at("simulated", lambda *_: chain.deploy(runtime_code()["returns_false"], RETURNS_FALSE))
    outcome = connect(on_step=swap).call(pay(contract=RETURNS_FALSE))
    assert (type(outcome), outcome.reason) == (Unknown, "sources_disagree")


def test_a_mined_revert_fails_on_the_word_of_the_chain(connect, sandbox):
    sandbox.inject(Fault.REVERT)
    outcome = connect().call(pay())
    assert (type(outcome), outcome.reason, outcome.vouched_by) == (Failed, "reverted", "chain")


@pytest.mark.parametrize("options", [{"traces": False}, {"traces": False, "safe": SAFE}])
def test_the_node_tells_another_call_from_a_lost_one(connect, sandbox):
    sandbox.inject(Fault.REPLY_LOST)
    with pytest.raises(Killed):
        connect(on_step=at("no_answer", die)).call(pay())
    other = connect(journal=MemoryJournal()).call(pay(6, task_id="other"))
    hub = connect()
    with pytest.raises(ResolutionRefused, match="another contract, function or arguments"):
        hub.resolve("deposit-7", execution_id=other.execution_id, note="checked")
    ours = sandbox.calls[0].execution_id
    assert hub.resolve("deposit-7", execution_id=ours, note="checked").vouched_by == "chain"


@pytest.mark.usefixtures("anvil")
def test_the_vault_example():
    printed = subprocess.check_output([sys.executable, ROOT / "examples/vault/run.py"], text=True)
    assert "vault-7-approve: done earlier" in printed
    assert "vault-7-deposit: done, vouched for by the chain (Transfer, Deposit)" in printed
    assert printed.endswith("Requests to send: 4.\nOn the chain: 1 approval and 1 deposit.\n")
