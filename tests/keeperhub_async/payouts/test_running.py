"""Running a payout, and keeping its results file true."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anyio
import attrs
import pytest

from keeperhub_async import AsyncKeeperHub, KeeperHub
from keeperhub_async._payouts import results_file
from keeperhub_async.payouts import AsyncPayout, ResultsNotWritten
from keeperhub_async.testing import Fault
from keeperhub_core import BatchStopped, Policy
from keeperhub_core._shared import spreadsheet_cell
from tests.keeperhub_async.payouts.support import (
    OPTIONS,
    ROWS,
    A,
    B,
    file_of,
    outcomes,
    prepare,
    saved,
)
from tests.support import QUICK, at

pytestmark = pytest.mark.slow


@pytest.mark.anyio
async def test_the_async_payout_pays_each_row_once(sandbox):
    async with AsyncKeeperHub(policy=QUICK) as hub:
        payout = await AsyncPayout.prepare(hub, file_of(*ROWS[:2]), **OPTIONS)
        assert (await payout.dry_run()).passed
        await payout.run()
        payout = await AsyncPayout.prepare(hub, file_of(*ROWS), **OPTIONS)
        await payout.run(out="out.csv")
    assert outcomes(payout.results) == saved() == ["succeeded"] * 3
    assert (saved("paid_earlier"), len(sandbox.payments)) == (["yes", "yes", "no"], 3)


@pytest.mark.anyio
async def test_a_cancelled_async_payout_accounts_for_every_row(sandbox):
    sandbox.inject(Fault.HANG)
    async with AsyncKeeperHub(policy=Policy(close_timeout=0.05)) as hub:
        payout = await AsyncPayout.prepare(hub, file_of(*ROWS), **OPTIONS)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(lambda: payout.run(out="out.csv"))
            while not sandbox.payments:
                await anyio.sleep(0.005)
            tasks.cancel_scope.cancel()
    (paid,) = sandbox.payments
    expected = ["unknown" if to == paid.recipient else "not_sent" for to in saved("recipient")]
    assert outcomes(payout.results) == saved() == expected


def test_the_daily_cap_does_not_stop_token_rows(hub, sandbox):
    rows = [*(f"n{n},{A},0.015,native" for n in range(8)), f"t1,{B},5,USDC"]
    payout = prepare(hub, *rows, header="ref,to,amount,token", token=None)
    with pytest.raises(BatchStopped, match="daily"):
        payout.run(out="out.csv")
    assert saved() == outcomes(payout.results)
    assert (saved()[-2:], len(sandbox.payments)) == (["not_sent", "succeeded"], 2)


def test_the_results_carry_the_files_own_columns_as_text(hub):
    prepare(hub, f"=Al(),{A},5,Thanks", header="Name,to,amount,message").run(out="out.csv")
    assert (saved("Name"), saved("message (from the file)")) == (["'=Al()"], ["Thanks"])
    assert saved("transaction_hash")[0].startswith("0x")


def test_a_name_keeps_its_spaces_and_joiners(hub):
    names = ["\u5c71\u7530\u3000\u592a\u90ce", "Jean\xa0Dupont", "\u0628\u0647\u200c\u0631"]
    rows = (f"r{n},{name},{A},1" for n, name in enumerate(names))
    prepare(hub, *rows, header="ref,Name,to,amount").run(out="out.csv")
    assert saved("Name") == names
    assert spreadsheet_cell("\u3000\u200d=1") == "'\u3000\u200d=1"


def test_results_on_a_redirected_stream_keep_what_it_held(hub):
    with open("log", "a") as log:
        print("earlier", file=log, flush=True)
        prepare(hub, ROWS[0]).run(out=f"/dev/fd/{log.fileno()}")
    assert Path("log").read_text().startswith('earlier\n"line"')


def test_the_file_never_calls_a_row_unsent_while_it_is_being_sent(sandbox):
    seen = []

    def look(step):
        if step.kind == "sending":
            seen.append(dict(zip(saved("task_id"), saved(), strict=True))[step.task_id])

    with KeeperHub(policy=QUICK, on_step=look) as hub:
        prepare(hub, *(f"r{n},{A},1" for n in range(6))).run(out="out.csv")
    assert seen == ["unknown"] * 6


def test_a_paid_row_is_written_while_the_next_one_hangs(sandbox):
    def wait_for_the_first_row():
        give_up = time.monotonic() + 20
        while "succeeded" not in saved() and time.monotonic() < give_up:
            time.sleep(0.01)
        seen.extend(saved())

    seen = []
    with KeeperHub(on_step=at("sending", wait_for_the_first_row, occurrence=2)) as hub:
        prepare(hub, *ROWS[:2]).run(out="out.csv")
    assert sorted(seen) == ["succeeded", "unknown"]


def test_a_mistyped_key_leaves_paid_rows_paid(hub, sandbox):
    prepare(hub, *ROWS[:2]).run(out="out.csv")
    hashes = saved("transaction_hash")
    with KeeperHub(api_key="kh_mistyped", policy=QUICK) as mistyped, pytest.raises(BatchStopped):
        prepare(mistyped, *ROWS).run(out="out.csv")
    assert saved() == ["succeeded", "succeeded", "not_sent"]
    assert saved("transaction_hash") == [*hashes, ""]


def test_runs_that_share_a_results_file_take_turns(hub, sandbox):
    waiting, rivals = threading.Event(), []
    rival = prepare(hub, *ROWS)

    def start_rival():
        rivals.append(pool.submit(rival.run, out="out.csv", on_wait=waiting.set))
        waiting.wait(20)

    with ThreadPoolExecutor() as pool, KeeperHub(on_step=at("sending", start_rival)) as first:
        prepare(first, *ROWS).run(out="out.csv")
    assert waiting.is_set()
    assert outcomes(rivals[0].result()) == saved() == ["succeeded"] * 3
    assert (saved("paid_earlier"), len(sandbox.payments)) == (["yes"] * 3, 3)


def test_a_row_that_a_rival_paid_under_another_reference_is_not_sent(hub, sandbox):
    def pay_the_last_row_renamed(outcome):
        if outcome.task_id.endswith(":r1"):
            prepare(hub, f"renamed,{B},7").run()

    rows = [*(f"r{n},{A},1" for n in range(1, 12)), f"r12,{B},7"]
    prepare(hub, *rows).run(out="out.csv", on_outcome=pay_the_last_row_renamed)
    assert [payment.recipient for payment in sandbox.payments].count(B) == 1
    assert saved() == [*["succeeded"] * 11, "held"]
    assert "jan:84532:ref:renamed" in saved("message")[-1]


def test_the_results_keep_the_files_link_and_permissions(hub):
    Path("real.csv").touch(mode=0o600)
    os.symlink("real.csv", "out.csv")
    prepare(hub, ROWS[0]).run(out="out.csv")
    assert (Path("out.csv").is_symlink(), saved()) == (True, ["succeeded"])
    assert Path("real.csv").stat().st_mode & 0o777 == 0o600


def test_nothing_is_sent_if_the_results_cannot_be_written(hub, sandbox):
    Path(".out.csv.tmp").mkdir()
    with pytest.raises(ResultsNotWritten):
        prepare(hub, *ROWS).run(out="out.csv")
    assert sandbox.payments == []
    Path(".out.csv.tmp").rmdir()
    assert outcomes(prepare(hub, *ROWS).run(out="out.csv")) == ["succeeded"] * 3


def test_a_large_results_file_is_written_seldom_and_is_always_true(hub, sandbox, monkeypatch):
    monkeypatch.setattr(results_file, "_WRITE_INTERVAL", 0.001)
    versions = set()

    def look(_):
        paid = {payment.recipient for payment in sandbox.payments}
        shown = dict(zip(saved("recipient"), saved(), strict=True))
        assert {shown[to] for to in paid} <= {"unknown", "succeeded"}
        versions.add(tuple(shown.values()))
        if len(paid) >= 25:
            raise KeyboardInterrupt

    payout = prepare(hub, *(f"r{n},0x{n:02x}{'a1' * 19},1" for n in range(1, 201)))
    with pytest.raises(KeyboardInterrupt):
        payout.run(out="out.csv", on_outcome=look)
    assert len(versions) <= 2
    assert saved() == outcomes(payout.results)


def test_a_long_payout_goes_back_to_an_unknown_row(sandbox, monkeypatch):
    monkeypatch.setattr("keeperhub_async._payouts.run._FIRST_RETURN", 0)
    monkeypatch.setattr("keeperhub_async._payouts.payout.CONCURRENCY", 1)
    sandbox.inject(Fault.UNCONFIRMED)
    seen = []

    def note(outcome):
        seen.append((outcome.task_id, outcome.outcome))
        if outcome.outcome == "unknown":
            sandbox.advance(120)  # The reconciler completes the execution.

    with KeeperHub(policy=attrs.evolve(QUICK, deadline=2)) as hub:
        payout = prepare(hub, *(f"inv-{n},{A},{n}" for n in range(1, 5)))
        payout.run(on_outcome=note)
    (late,) = (task_id for task_id, outcome in seen if outcome == "unknown")
    assert (late, "succeeded") in seen
    assert (outcomes(payout.results), len(sandbox.payments)) == (["succeeded"] * 4, 4)
