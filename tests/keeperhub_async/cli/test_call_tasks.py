"""The commands that read the journal also handle tasks that are contract calls."""

import sys

import pytest

from keeperhub_async import KeeperHub
from keeperhub_async.testing import Fault
from tests import vault
from tests.support import PAYEE, QUICK


@pytest.fixture
def lost_call(sandbox):
    """A call that ran, but whose reply was lost."""
    vault.add_vault(sandbox)
    sandbox.inject(Fault.REPLY_LOST)
    sandbox.inject(Fault.BLOCKED, times=None)
    with KeeperHub(policy=QUICK) as hub:
        outcome = hub.call(vault.call())
    sandbox.clear_faults()
    assert outcome.outcome == "unknown"
    return outcome.operation


@pytest.mark.parametrize("last", ["resume --yes", "resolve {} --declare paid --note seen"])
def test_a_call_is_shown_and_settled_without_eth_abi(cli, sandbox, lost_call, monkeypatch, last):
    monkeypatch.setitem(sys.modules, "eth_abi", None)
    task_id = lost_call.task_id
    assert "deposit()" in cli("list").out
    for command in (f"show {task_id}", f"status --task-id {task_id}", "reconcile"):
        printed = cli(command, typed="").out
        assert lost_call.contract in printed.split()
        assert lost_call.function.signature in printed
    assert cli(last.format(task_id)).code == 0
    (row,) = cli("export --json").json["rows"]
    assert (row["state"], row["call"], row["amount"]) == ("paid", lost_call.describe(), None)
    assert len(sandbox.calls) == 1


def test_usdc_sent_through_a_call_reaches_the_books(cli):
    call = vault.call(contract="USDC", function="transfer(address,uint256)", args=[PAYEE, 2500000])
    with KeeperHub(policy=QUICK) as hub:
        hub.call(call).raise_for_outcome()
    (row,) = cli("export --token USDC --json").json["rows"]
    assert (row["recipient"], row["amount"], row["asset"]) == (PAYEE, "2.5", "USDC")
