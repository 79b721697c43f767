"""The commands that read the journal also handle tasks that are contract calls."""

import sys

import pytest

from keeperhub_async import KeeperHub
from keeperhub_async.testing import Fault
from keeperhub_core import AllowedCall, Limits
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


@pytest.mark.parametrize(
    ("function", "label", "in_books"),
    [("transfer", "Amount", "2.5"), ("approve", "Allowance", None)],
)
def test_a_token_call_is_reviewed_in_whole_units(cli, sandbox, function, label, in_books):
    token, signature = "0x" + "da" * 20, f"{function}(address,uint256)"
    sandbox.add_token("base-sepolia", token, decimals=18)
    call = vault.call(contract=token, function=signature, args=[PAYEE, 25 * 10**17])
    limits = Limits(calls=[AllowedCall(contract=token, function=signature, ask=True)])
    with KeeperHub(policy=QUICK, limits=limits) as hub:
        hub.call(call)
        reviewed = cli("approve", call.task_id, typed="y\n")
        assert [label, "2.5", token] in [line.split() for line in reviewed.out.splitlines()]
        hub.call(call).raise_for_outcome()
    (row,) = cli("export --json").json["rows"]
    assert (row["amount"], bool(row["approved_by"])) == (in_books, True)

    shown = cli("show", call.task_id, typed="").out
    assert row["transaction_hash"] in shown.split()
    assert [line for line in shown.splitlines() if len(line) > 80 and "https:" not in line] == []
