"""What contract calls spend reaches the running totals of every journal."""

from decimal import Decimal

import pytest

from keeperhub_async import KeeperHub
from keeperhub_core import AllowedCall, Budget, CountLimit, Limits
from tests.keeperhub_async.journals.support import RECIPIENT, invoice, settings
from tests.vault import CHAIN, DEPOSIT, TIP, VAULT, add_vault, call

TOKEN = "0x" + "a1" * 20
APPROVE = "approve(address,uint256)"
UNLIMITED = 2**256 - 1
CALLS = [
    AllowedCall(contract=TOKEN, function=APPROVE),
    AllowedCall(contract=VAULT, function=DEPOSIT),
]


@pytest.fixture
def hub(sandbox, journal):
    add_vault(sandbox)
    with KeeperHub(**settings(sandbox, journal)) as hub:
        yield hub


def approve(units, task_id):
    return call(APPROVE, [RECIPIENT, units], task_id, contract=TOKEN)


def test_each_kind_of_call_is_counted(sandbox, hub):
    sandbox.add_token(CHAIN, TOKEN)
    for work in [
        call("transfer(address,uint256)", [RECIPIENT, 1_500_000], "usdc", contract="USDC"),
        approve(10**18 + 1, "token"),
        call(TIP, [], "coin", value="0.001"),
        call(),
    ]:
        hub.call(work).raise_for_outcome()
    limits = Limits(
        daily_budget={"USDC": 2, TOKEN: 2, "native": 2},
        budgets=[Budget(token=TOKEN, amount=9, window="1h", per_recipient=True)],
        count_limits=[CountLimit(count=9, window="1h")],
        duplicate_window=600,
        calls=CALLS,
    )
    used = [str(each.used) for each in hub.journal.budgets(limits, recipient=RECIPIENT)]
    assert used == ["1.5", "1.000000000000000001", "0.001", "1.000000000000000001", "4"]
    assert hub.transfer(invoice(), limits=limits).reason == "over_budget"
    assert hub.call(approve(10**18, "more"), limits=limits).reason == "over_budget"
    assert hub.call(call(task_id="again"), limits=limits).related_task_id == "deposit-7"
    hub.call(call(args=[101], task_id="other"), limits=limits).raise_for_outcome()


@pytest.mark.parametrize("decimals", [0, 18])
def test_an_unlimited_allowance_fills_its_own_budget_and_no_other(sandbox, hub, decimals):
    sandbox.add_token(CHAIN, TOKEN, decimals=decimals)
    for task_id in ("first", "second"):
        hub.call(approve(UNLIMITED, task_id)).raise_for_outcome()
    limits = Limits(
        daily_budget={"USDC": 2, TOKEN: Decimal(10) ** 40},
        count_limits=[CountLimit(count=9, window="1h")],
        ask_new_recipients=True,
        calls=CALLS,
    )
    assert hub.call(approve(1, "more"), limits=limits).reason == "over_budget"
    hub.transfer(invoice(), limits=limits).raise_for_outcome()
    assert [task.state for task in hub.list()] == ["paid", "paid", "failed", "paid"]
