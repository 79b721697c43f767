"""``demo`` and ``doctor``."""

import json

import pytest

from keeperhub_async._cli import _account
from keeperhub_async.testing import Fault
from keeperhub_core._wire.account import DailyCap, read_balances, read_daily_cap
from keeperhub_core._wire.request_errors import RequestError
from keeperhub_core.machine import Reply
from tests.keeperhub_async.cli.running import leave_unanswered


def test_the_demo_recovers_and_ignores_the_users_settings(cli, sandbox, monkeypatch, tmp_path):
    for name in ("KEEPERHUB_API_KEY", "KEEPERHUB_RPC_URLS", "HTTP_PROXY", "ALL_PROXY"):
        monkeypatch.setenv(name, "not usable")
    result = cli("demo", typed="")
    story = ["answer was lost", "Repeating the send", "replayed", "0 requests", "1 payment,"]
    assert result.code == 0
    assert sorted(story, key=result.out.index) == story
    assert max(map(len, result.out.splitlines())) < 80
    assert (sandbox.requests, list(tmp_path.iterdir())) == ([], [])
    assert cli("demo --json").json["payments"] == 1


def statuses(result):
    return {check["name"]: check["status"] for check in result.json["checks"]}


def test_doctor_shows_the_wallet_its_balances_and_the_caps(cli, sandbox):
    sandbox.set_balance("base-sepolia", "USDC", "12.5")
    result, words = cli("doctor --json"), cli("doctor").out
    assert (result.code, set(statuses(result).values())) == (0, {"ok"})
    assert result.json["daily_cap"] == {"limit": "0.02", "used": "0", "left": "0.02"}
    assert sandbox.wallet in words
    assert "10 ETH, 12.5 USDC" in words
    leave_unanswered(cli, sandbox)
    assert statuses(cli("doctor --json"))["journal"] == "warning"


def test_doctor_reports_every_problem(cli, sandbox, monkeypatch, tmp_path):
    (tmp_path / "notes.txt").write_text("not a database, " * 20)
    monkeypatch.setenv("KEEPERHUB_API_KEY", "kh_s3cret")
    monkeypatch.setenv("KEEPERHUB_RPC_URLS", f"base-sepolia={sandbox.url}/s3cret")
    result = cli("doctor --journal notes.txt --json")
    assert result.code == 1
    assert statuses(result) == {"journal": "problem", "key": "problem", "node": "problem"}
    assert "s3cret" not in result.out + result.err
    monkeypatch.delenv("KEEPERHUB_API_KEY")
    keyless = cli("doctor")
    assert (keyless.code, "set KEEPERHUB_API_KEY" in keyless.out) == (2, True)


def test_doctor_takes_no_web_page_for_keeperhub(cli, sandbox):
    sandbox.inject(Fault.HTML_PAGE, on="other")
    assert statuses(cli("doctor --json"))["key"] == "problem"


def test_doctor_checks_each_nodes_chain(cli, sandbox, monkeypatch):
    monkeypatch.setattr(_account.node, "read_number", lambda _: 84532)
    monkeypatch.setenv("KEEPERHUB_RPC_URLS", f"84532={sandbox.url}/a,b,1={sandbox.url}")
    words = cli("doctor").out
    assert "base-sepolia answers" in words
    assert "ethereum-mainnet serves chain 84532" in words


def reply(body):
    return Reply(status=200, body=json.dumps(body).encode())


def test_a_balance_that_was_not_read_is_not_zero_and_no_symbol_is_trusted():
    fake = {"address": "0x" + "ab" * 20, "symbol": "USDC", "decimals": 2, "balanceRaw": "150"}
    listed = [
        {"chainId": 8453, "nativeBalanceRaw": "0", "error": "RPC down"},
        {"chainId": 1, "nativeBalanceRaw": "5", "tokens": [fake], "supportedTokens": [fake]},
        {"chainId": 101, "nativeBalanceRaw": "7"},
    ]
    found = [
        (b.asset, b.amount and str(b.amount)) for b in read_balances(reply({"balances": listed}))
    ]
    assert found == [("ETH", None), ("ETH", "5E-18"), (fake["address"], "1.5")]


@pytest.mark.parametrize("body", [[], {}, {"balances": [1], "dailyUsedWei": "x"}])
def test_an_unreadable_account_is_a_setback(body):
    assert isinstance(read_balances(reply(body)), RequestError)
    assert isinstance(read_daily_cap(reply(body)), RequestError)


def test_a_cap_may_be_absent_or_overdrawn():
    absent = {"effectiveDailyCapWei": None, "dailyUsedWei": "0"}
    overdrawn = {"effectiveDailyCapWei": str(10**18), "dailyUsedWei": str(2 * 10**18)}
    assert read_daily_cap(reply(absent)) == DailyCap(None, 0, None)
    assert read_daily_cap(reply(overdrawn)) == DailyCap(1, 2, 0)
