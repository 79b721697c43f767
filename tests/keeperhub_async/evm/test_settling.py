"""Settling from a real node's logs, nonces and sponsored transactions."""

import pytest

from keeperhub_async import KeeperHub, MemoryJournal
from keeperhub_async.testing import Fault, Sandbox
from keeperhub_core import ContractCall, ResolutionRefused
from tests.keeperhub_async.evm.harness import FEE_TAKING, GAS_STATION, SAFE, USDC
from tests.support import OTHER, PAYEE, QUICK, Killed, at, die, invoice, sends

pytestmark = pytest.mark.slow

TASK = "invoice-42"
HOUR, DAY = 3600, 86_400
COIN = {"token": "native", "amount": "0.001"}
SPONSORED = {"relay": GAS_STATION}
FINALITY = 65  # anvil calls a block final 64 blocks later.


@pytest.fixture
def options():
    return {}


@pytest.fixture
def sandbox(chain, options):
    with Sandbox(node_url=chain.url, poll_interval=0.01, rate_limit=None, **options) as sandbox:
        chain.mine()  # The node was reset, so its latest block may be old.
        yield sandbox


@pytest.fixture
def run(chain, sandbox):
    """Calls one method of a new client, as a script does each time that it is run."""
    usual = {
        "api_key": sandbox.api_key,
        "base_url": sandbox.url,
        "journal": MemoryJournal(),
        "policy": QUICK,
        "rpc_urls": {"base-sepolia": chain.url},
    }

    def run(method, *arguments, settings=None, **keywords):
        with KeeperHub(**usual | (settings or {})) as hub:
            return getattr(hub, method)(*arguments, **keywords)

    return run


def abandon(run, sandbox, *faults, method="transfer", operation=None):
    """Sends under these faults, and dies when the reply or its loss has been recorded."""
    for fault in faults:
        sandbox.inject(fault)

    def die_after_the_send(step):
        at("answered", die)(step)
        at("no_answer", die)(step)

    with pytest.raises(Killed):
        run(method, operation or invoice(), settings={"on_step": die_after_the_send})


def wait(sandbox, chain, seconds):
    sandbox.advance(seconds)
    chain.mine(FINALITY)


@pytest.mark.parametrize("options", [{}, SPONSORED, {"safe": SAFE}], ids=["own", "sponsor", "safe"])
@pytest.mark.parametrize(
    ("fault", "pays"),
    [
        (Fault.CRASH_AFTER_BROADCAST, True),
        (Fault.CRASH_BEFORE_BROADCAST, False),
        (Fault.CRASH_BEFORE_KEY_STORED, True),
        (Fault.FAILED_BUT_LANDED, True),
        (Fault.FAILED_NO_HASH_BUT_LANDED, True),
        (Fault.FALLBACK_GAS_SHORTFALL, True),
        (Fault.FALLBACK_TOKEN_SHORTFALL, True),
        (Fault.GAS_SHORTFALL, False),
        (Fault.NO_RECEIPTS, True),
        (Fault.UNCONFIRMED_NO_HASH, True),
    ],
)
def test_a_token_transfer_ends_without_a_person(run, sandbox, chain, fault, pays):
    run("transfer", invoice("an equal task"))
    abandon(run, sandbox, fault)
    wait(sandbox, chain, 3 * HOUR)
    (outcome,) = run("reconcile")
    assert (outcome.outcome, outcome.vouched_by) == ("succeeded" if pays else "failed", "chain")
    assert run("transfer", invoice()).transaction_hash == chain.payments()[1].hash
    assert len(chain.payments()) == 2


def test_a_token_that_takes_a_fee_is_recognised_by_what_was_asked_for(run, sandbox):
    sandbox.inject(Fault.FALLBACK_GAS_SHORTFALL)
    assert "99 arrived" in run("transfer", invoice(token=FEE_TAKING, amount=100)).message


@pytest.mark.parametrize("options", [{"safe": SAFE}])
def test_a_fee_inside_a_safes_transaction_is_neither_paid_nor_unpaid(run, sandbox, chain):
    abandon(run, sandbox, Fault.FALLBACK_GAS_SHORTFALL, operation=invoice(token=FEE_TAKING))
    wait(sandbox, chain, 3 * HOUR)
    assert run("status", task_id=TASK).next_step == "resolve"


def test_unpaid_needs_a_block_that_is_final(run, sandbox, chain):
    abandon(run, sandbox, Fault.GAS_SHORTFALL)
    sandbox.advance(3 * HOUR)
    assert run("status", task_id=TASK).next_step == "wait"
    chain.mine(FINALITY)
    assert run("status", task_id=TASK).reason == "not_on_chain"


def test_unpaid_is_refused_while_the_chain_shows_the_payment(run, sandbox, chain):
    abandon(run, sandbox, Fault.FALLBACK_GAS_SHORTFALL)
    wait(sandbox, chain, 3 * HOUR)
    with pytest.raises(ResolutionRefused, match=chain.payments()[0].hash):
        run("resolve", TASK, declare="unpaid", note="KeeperHub says that it sent nothing")


@pytest.fixture
def dropped(run, sandbox, chain):
    """The task's transaction, which the client saw pending before the node dropped it."""
    chain.automine(False)
    abandon(run, sandbox)
    chain.rpc("anvil_dropTransaction", run("status", task_id=TASK).transaction_hash)
    chain.automine(True)
    wait(sandbox, chain, DAY + HOUR)


def test_a_dropped_transaction_is_unpaid_once_its_nonce_is_used(run, sandbox, chain, dropped):
    assert "can no longer be mined" in run("status", task_id=TASK).message
    run("transfer", invoice("next", recipient=OTHER))
    assert run("status", task_id=TASK).outcome == "unknown"
    chain.mine(FINALITY)
    assert run("status", task_id=TASK).reason == "not_on_chain"


@pytest.mark.parametrize("options", [SPONSORED])
def test_a_dropped_sponsored_transaction_is_unpaid_after_its_deadline(run, chain, dropped):
    assert run("status", task_id=TASK).reason == "not_on_chain"
    assert (run("transfer", invoice()).outcome, len(chain.payments())) == ("succeeded", 1)


@pytest.mark.parametrize("options", [SPONSORED])
def test_the_chain_vouches_for_a_sponsored_native_payment(run, sandbox):
    sandbox.inject(Fault.NO_RECEIPTS)
    paid = run("transfer", invoice(**COIN), settings={"require_chain": True})
    assert (paid.vouched_by, paid.received) == ("chain", paid.transfer.amount)


@pytest.mark.parametrize("options", [{"traces": False}, SPONSORED | {"traces": False}])
def test_a_lost_call_and_a_lost_native_payment_are_found_among_others(run, sandbox, chain):
    def token_call(task_id, units):
        function, args = "transfer(address,uint256)", (PAYEE, units)
        return ContractCall(
            task_id=task_id, chain="base-sepolia", contract=USDC, function=function, args=args
        )

    elsewhere = {"journal": MemoryJournal()}
    run("call", token_call("theirs", 6), settings=elsewhere)
    run("transfer", invoice("their coin", token="native", amount="0.002"), settings=elsewhere)
    abandon(run, sandbox, Fault.REPLY_LOST, method="call", operation=token_call("call", 5))
    abandon(run, sandbox, Fault.REPLY_LOST, operation=invoice(**COIN))
    wait(sandbox, chain, 2 * DAY)
    found = {each.task_id: each.execution_id for each in run("reconcile")}
    assert found == dict(zip(("call", TASK), (e.id for e in sandbox.executions[2:]), strict=True))
    assert len(sends(sandbox)) == 4
