"""What a plan notices before anything is paid."""

import contextlib
import sqlite3
import time

import pytest

from keeperhub_async import KeeperHub
from keeperhub_async.testing import Fault
from keeperhub_core import ConfigurationError, Failed, LookupFailed
from keeperhub_core.payouts import PayoutRefused
from tests.keeperhub_async.payouts.support import (
    DAI,
    OTHER,
    ROWS,
    A,
    B,
    C,
    outcomes,
    prepare,
    warnings,
)
from tests.support import QUICK, invoice, sends
from tests.vault import add_vault, call


def refusal(hub, *rows, **options):
    with pytest.raises(PayoutRefused) as caught:
        prepare(hub, *rows, **options)
    return caught.value


def test_a_mistyped_batch_name_is_noticed_until_next_month(hub, monkeypatch):
    rows = [row.replace("inv", "fee") for row in ROWS]
    prepare(hub, rows[0]).run()
    payout = prepare(hub, *rows, batch="jna")
    assert "Batch jan has the same payment as 1 new row" in (
        warnings(payout)["repeats_batch"].message
    )
    with pytest.raises(PayoutRefused, match="--allow repeats_batch"):
        payout.plan.refuse_warnings(allow=["missing"])
    payout.plan.refuse_warnings(allow=["repeats_batch"])
    with pytest.raises(ConfigurationError, match="repeat_batch"):
        payout.plan.refuse_warnings(allow=["repeat_batch"])
    assert warnings(prepare(hub, f"inv-1,{A},12.6", batch="feb")) == {}
    next_month = time.time() + 28 * 86_400
    monkeypatch.setattr(time, "time", lambda: next_month)
    assert warnings(prepare(hub, *rows, batch="feb")) == {}


def test_no_row_is_sent_while_the_runs_cannot_be_read(hub, sandbox):
    sandbox.inject(Fault.BLOCKED, on="runs", times=None)
    (result,) = prepare(hub, ROWS[0]).run()
    assert (result.outcome.reason, sandbox.payments) == ("runs_unreadable", [])


def test_a_reference_that_the_library_has_paid_is_refused(hub):
    hub.transfer(invoice("INV-1", recipient=A))
    error = refusal(hub, ROWS[1], f"INV-1,{C},5", header="task_id,recipient,amount")
    assert (error.kind, error.more) == ("task_id_used", {"lines": [3]})
    assert refusal(hub, f"INV-1,{A},5").kind == "task_id_used"
    assert prepare(hub, f"INV-1,{C},5").plan.rows[0].state == "new"


def test_a_task_that_the_library_has_paid_is_found_in_any_column(hub):
    hub.transfer(paid := invoice("INV-1", recipient=A))
    row, header = f"po-7,INV-1,{A},{paid.amount}", "ref,task_id,recipient,amount"
    error = refusal(hub, row, header=header, columns={"reference": "ref"})
    assert (error.kind, error.more) == ("task_id_used", {"lines": [2]})
    assert prepare(hub, row, header=header, ignore_columns=["task_id"]).plan.rows[0].state == "new"


def test_choosing_other_columns_does_not_pay_a_row_again(hub):
    row, header = f"INV-1,po-7,{A},5,6", "invoice,order,recipient,amount,bonus"
    prepare(hub, row, header=header, columns={"amount": "amount"}).run()
    error = refusal(hub, row, header=header, columns={"reference": "order", "amount": "bonus"})
    assert (error.kind, "jan:84532:ref:inv-1" in str(error)) == ("reference_changed", True)
    rows, header = [f"inv-1,{A},5,", f"top-up,{A},1,inv-1"], "ref,to,amount,note"
    assert [each.state for each in prepare(hub, *rows, header=header).plan.rows] == ["paid", "new"]


@pytest.mark.parametrize("renumbered", [[f"2,{A},5"], [f"1,{B},6", f"2,{A},5"]])
@pytest.mark.parametrize("can_read", [True, False])
def test_a_row_that_landed_after_it_was_declared_unpaid_cannot_be_renumbered(
    hub, sandbox, renumbered, can_read
):
    sandbox.inject(Fault.LANDS_AFTER_A_DAY)
    (row,) = prepare(hub, f"1,{A},5").plan.file.rows
    for deadline in (0.2, 1, 5):  # On a busy machine, a short deadline passes before the send.
        if hub.transfer(row.transfer, deadline=deadline).execution_id:
            break
    sandbox.advance(25 * 3600)
    assert isinstance(hub.resolve(row.transfer.task_id, declare="unpaid", note="lost"), Failed)
    assert prepare(hub, *renumbered).plan.rows[-1].state == "new"
    sandbox.advance(2 * 3600)
    if not can_read:
        sandbox.inject(Fault.SERVER_ERROR, on="status", times=None)
    assert refusal(hub, *renumbered).kind == "reference_changed"
    assert len(sandbox.payments) == 1


def test_an_unreadable_task_is_never_a_new_row(hub, sandbox):
    prepare(hub, *ROWS[:2]).run()
    with contextlib.closing(sqlite3.connect(hub.journal.path)) as database, database:
        database.execute("UPDATE keeperhub_tasks SET document = '{'")
    payout = prepare(hub, *ROWS[1:])
    assert [planned.state for planned in payout.plan.rows] == ["blocked", "new"]
    assert "inv-1 is not in this file" in warnings(payout)["blocked"].details[0]
    assert (outcomes(payout.run()), len(sandbox.payments)) == (["unknown", "succeeded"], 3)


@pytest.mark.parametrize("amount", [100, 1], ids=["executed", "failed"])
def test_a_contract_call_is_never_a_new_row(hub, sandbox, amount):
    add_vault(sandbox)
    hub.call(call(args=[amount], task_id="jan:84532:ref:inv-1"))
    hub.call(call(task_id="jan:84532:ref:not-in-the-file"))
    payout = prepare(hub, *ROWS[:2])
    assert [planned.state for planned in payout.plan.rows] == ["blocked", "new"]
    assert (outcomes(payout.run()), len(sandbox.payments)) == (["unknown", "succeeded"], 1)


def test_a_batch_keeps_its_symbols_when_the_list_changes(hub, sandbox):
    sandbox.add_token("base-sepolia", DAI, symbol="DAI")
    options = {"header": "recipient,amount", "token": "dai"}
    prepare(hub, f"{A},5", **options).run()
    sandbox.add_token("base-sepolia", DAI, symbol="OLD")
    sandbox.add_token("base-sepolia", OTHER, symbol="DAI")
    payout = prepare(hub, f"{A},5", f"{B},6", **options)
    assert [planned.state for planned in payout.plan.rows] == ["paid", "new"]
    assert [(total.asset, total.token) for total in payout.plan.totals] == [("DAI", DAI)]
    assert prepare(hub, f"{A},5", batch="feb", **options).plan.totals[0].token == OTHER


def test_two_runs_cannot_give_a_symbol_two_meanings(hub, sandbox):
    sandbox.add_token("base-sepolia", DAI, symbol="DAI")
    late = prepare(hub, f"{A},5", header="recipient,amount", token="DAI")
    sandbox.add_token("base-sepolia", DAI, symbol="OLD")
    sandbox.add_token("base-sepolia", OTHER, symbol="DAI")
    prepare(hub, f"{A},5", header="recipient,amount", token="DAI").run()
    with pytest.raises(PayoutRefused, match=f"DAI to mean {OTHER}"):
        late.run()
    assert len(sandbox.payments) == 1


def test_a_list_that_cannot_be_read_is_not_an_unknown_symbol(hub, sandbox):
    sandbox.inject(Fault.SERVER_ERROR, on="other", times=None)
    with pytest.raises(LookupFailed):
        prepare(hub, ROWS[0], token="DAI")


def test_every_stablecoin_over_the_limit_is_reported(hub, sandbox):
    sandbox.add_token("base-sepolia", DAI, symbol="DAI", stablecoin=True)
    sandbox.add_token("base-sepolia", OTHER, symbol="GOV")
    rows = (f"{A},100.01,{DAI}", f"{B},100,{DAI}", f"{A},500,{OTHER}")
    warning = warnings(prepare(hub, *rows, header="to,amount,token", token=None))["transfer_cap"]
    assert warning.details == ("Line 2 pays 100.01 DAI.",)
    assert "only the server's operator" in warning.message


@pytest.mark.parametrize("listed", [True, False])
def test_base_units_are_refused_unless_the_account_can_pay_them(hub, sandbox, listed):
    sandbox.add_token("base-sepolia", OTHER, listed=listed)
    rows = (f"a,{A},{3 * 10**18}", f"b,{B},{2 * 10**18}")
    assert refusal(hub, *rows, token=OTHER).kind == "base_units"
    sandbox.set_balance("base-sepolia", OTHER, 10**19)
    assert outcomes(prepare(hub, *rows, token=OTHER).run()) == ["succeeded"] * 2


def test_a_dry_run_adds_up_the_rows(hub, sandbox):
    assert prepare(hub, *ROWS).dry_run().passed
    sandbox.set_balance("base-sepolia", "USDC", 50)
    dry_run = prepare(hub, *ROWS).dry_run()
    assert all(simulation.passed for _, simulation in dry_run.simulations)
    assert (dry_run.passed, dry_run.obstacles) == (False, ["insufficient_balance"])
    assert (sends(sandbox), hub.list()) == ([], [])


def test_a_dry_run_stops_at_a_bad_key(sandbox):
    with KeeperHub(api_key="kh_mistyped", policy=QUICK) as hub:
        dry_run = prepare(hub, *ROWS).dry_run()
    assert [simulation.reason for _, simulation in dry_run.simulations] == ["unauthorized"]
    assert not dry_run.passed
