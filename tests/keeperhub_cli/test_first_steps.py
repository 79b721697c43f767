"""``demo`` and ``doctor``."""

import contextlib
import os
import sqlite3

import pytest

from keeperhub_async import KeeperHub
from keeperhub_async.testing import Fault
from tests.keeperhub_cli.running import PAY, leave_unanswered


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
    sandbox.inject(Fault.HTML_PAGE, on="other", times=None)
    assert statuses(cli("doctor --json"))["key"] == "problem"


def test_doctor_checks_each_nodes_chain(cli, sandbox, monkeypatch):
    monkeypatch.setattr(KeeperHub, "node_chain_id", lambda *_: 84532)
    monkeypatch.setenv("KEEPERHUB_RPC_URLS", f"84532={sandbox.url}/a,b,1={sandbox.url}")
    words = cli("doctor").out
    assert "base-sepolia answers" in words
    assert "ethereum-mainnet serves chain 84532" in words


def test_doctor_refuses_a_read_only_key(cli, sandbox, monkeypatch):
    monkeypatch.setenv("KEEPERHUB_API_KEY", sandbox.add_key(read_only=True))
    result = cli("doctor --json")
    assert (result.code, statuses(result)["key"]) == (1, "problem")
    assert "read-only" in cli("doctor").out


def test_doctor_passes_an_old_key_that_has_no_creator(cli, sandbox, monkeypatch):
    monkeypatch.setenv("KEEPERHUB_API_KEY", sandbox.add_key(has_creator=False))
    result = cli("doctor --json")
    assert (result.code, result.json["wallet"]) == (0, sandbox.wallet)


def on_base_sepolia(result):
    listed = result.json["balances"]
    return {each["asset"]: each["amount"] for each in listed if each["chain"] == "base-sepolia"}


def test_doctor_names_the_safe_that_pays_and_shows_its_balance(cli, sandbox):
    safe = sandbox.add_safe("base-sepolia")
    sandbox.set_balance("base-sepolia", "USDC", "7", wallet=safe)
    assert on_base_sepolia(cli("doctor --json")) == {"ETH": "0", "USDC": "7"}
    assert f"{safe} pays on base-sepolia" in cli("doctor").out


@pytest.mark.parametrize("command", ["doctor", "balances", "balances --chain base-sepolia"])
def test_a_balance_that_was_not_read_is_shown_as_unknown(cli, sandbox, command):
    sandbox.fail_balance_reads("base-sepolia", "USDC")
    assert on_base_sepolia(cli(command, "--json")) == {"ETH": "10", "USDC": None}
    assert "10 ETH, unknown USDC" in cli(command).out


def test_doctor_notices_a_row_that_disagrees_with_its_document(cli):
    cli(PAY)
    with contextlib.closing(sqlite3.connect(os.environ["KEEPERHUB_JOURNAL"])) as db, db:
        db.execute("UPDATE keeperhub_tasks SET task_id = 'inv-3'")
    result = cli("doctor --json")
    assert (result.code, statuses(result)["journal"]) == (1, "problem")
    assert "inv-3" in result.json["checks"][0]["message"]
