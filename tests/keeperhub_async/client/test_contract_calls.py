"""Contract calls and reads through the real clients."""

import pytest

from keeperhub_async import AsyncKeeperHub, KeeperHub, MemoryJournal
from keeperhub_async.testing import Fault
from keeperhub_core import ConfigurationError, ReadReverted, Succeeded
from tests.support import QUICK, Killed, at, die, invoice, sends
from tests.vault import CHAIN, VAULT, add_vault, call

pytestmark = pytest.mark.sockets


@pytest.fixture(autouse=True)
def _vault(sandbox):
    add_vault(sandbox)


def test_a_call_is_made_once_and_its_effect_can_be_read(hub, sandbox):
    sandbox.inject(Fault.REPLY_LOST)
    assert hub.simulate(call()).passed
    assert [hub.call(call()).paid_earlier for _ in range(2)] == [False, True]
    assert hub.read(chain=CHAIN, contract=VAULT, function="total() returns (uint256)") == 100
    with pytest.raises(ReadReverted, match="The vault is closed"):
        hub.read(chain=CHAIN, contract=VAULT, function="closed() returns (bool)")


def test_another_process_finishes_a_call_from_the_journal(connect, hub, sandbox):
    sandbox.inject(Fault.REPLY_LOST)
    with pytest.raises(Killed):
        connect(on_step=at("no_answer", die)).call(call())
    assert [task.operation for task in hub.list("unresolved")] == [call()]
    assert [(each.outcome, each.operation) for each in hub.reconcile()] == [("unknown", call())]
    assert len(sends(sandbox)) == 1
    (outcome,) = hub.resume()
    assert isinstance(outcome, Succeeded)
    assert hub.status(execution_id=outcome.execution_id).operation == call()
    assert (hub.show("deposit-7").state, len(sandbox.calls)) == ("paid", 1)


def test_each_method_takes_only_its_own_kind_of_work(hub, sandbox):
    with pytest.raises(ConfigurationError, match="must be a Transfer"):
        hub.transfer(call())
    with pytest.raises(ConfigurationError, match="must be a ContractCall"):
        hub.call(invoice())
    assert sandbox.requests == []


GOOD = [call(args=[10 + n], task_id=f"row-{n}") for n in range(5)]
BATCH = [call(args=[1], task_id="reverts"), call(task_id="taken"), *GOOD, GOOD[0]]


def settings(sandbox):
    sandbox.inject(Fault.REPLY_LOST, times=3)
    where = {"api_key": sandbox.api_key, "base_url": sandbox.url}
    return where | {"journal": MemoryJournal(), "policy": QUICK}


def check_batch(outcomes, sandbox):
    assert sorted((each.task_id, each.outcome) for each in outcomes) == [
        ("reverts", "failed"),
        *[(f"row-{n}", "succeeded") for n in (0, *range(5))],
        ("taken", "unknown"),
    ]
    assert sorted(made.args for made in sandbox.calls) == [each.args for each in GOOD]


def test_a_batch_makes_each_call_once(sandbox):
    with KeeperHub(**settings(sandbox)) as hub:
        hub.transfer(invoice("taken"))
        check_batch(list(hub.call_many(BATCH)), sandbox)


@pytest.mark.anyio
async def test_an_async_batch_makes_each_call_once(sandbox):
    async with AsyncKeeperHub(**settings(sandbox)) as hub:
        await hub.transfer(invoice("taken"))
        check_batch([each async for each in hub.call_many(BATCH)], sandbox)
