import json
from pathlib import Path

import pytest

from keeperhub_async.selftest import replay
from keeperhub_async.testing import Fault, Sandbox
from tests.keeperhub_async.selftest import broken_servers as broken
from tests.support import sends

SELFTEST = "selftest --chain base-sepolia"


@pytest.fixture
def sandbox(monkeypatch, tmp_path):
    with Sandbox() as sandbox:
        monkeypatch.setenv("KEEPERHUB_API_KEY", sandbox.api_key)
        monkeypatch.setenv("KEEPERHUB_BASE_URL", sandbox.url)
        monkeypatch.setenv("KEEPERHUB_JOURNAL", str(tmp_path / "journal.db"))
        monkeypatch.chdir(tmp_path)
        yield sandbox


def test_it_says_what_it_spends_and_asks_first(cli, sandbox):
    unasked, declined = cli(SELFTEST), cli(SELFTEST, typed="n\n")
    assert (unasked.code, declined.code, "--yes" in unasked.err) == (2, 2, True)
    assert (sandbox.wallet in declined.out, "USDC" in declined.out) == (True, True)
    assert [request for request in sandbox.requests if request.method != "GET"] == []
    agreed = cli(SELFTEST, typed="y\n")
    assert (agreed.code, len(sandbox.payments), "24 hours" in agreed.out) == (0, 3, True)
    assert cli("list --json").json["tasks"] == []


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ("--chain base-mainnet", "is a mainnet"),
        ("--chain 31337", "--chain"),
        ("--to 0x12", "--to"),
        (f"--token 0x{'12' * 20}", "--token"),
        ("--rpc-url ethereum-sepolia=http://127.0.0.1:9", "a node for base-sepolia"),
        ("--report missing/report.json", "cannot write"),
        ("--deadline 0", "--deadline"),
    ],
)
def test_bad_input_exits_with_2_before_anything_is_sent(cli, sandbox, more, words):
    result = cli(f"{SELFTEST} --yes {more}")
    assert (result.code, words in result.err, sends(sandbox)) == (2, True, [])


def test_a_report_replaces_only_an_earlier_report(cli, sandbox):
    Path("journal.db").write_bytes(b"SQLite format 3\0")
    result = cli(f"{SELFTEST} --yes --report journal.db")
    assert (result.code, "is not a report" in result.err, sends(sandbox)) == (2, True, [])
    # A journal that cannot be read may hold a pause.
    assert (cli(f"{SELFTEST} --yes").code, sends(sandbox)) == (2, [])
    Path("journal.db").unlink()
    assert [cli(f"{SELFTEST} --yes --report report.json").code for _ in range(2)] == [0, 0]


def test_an_unreadable_list_of_chains_exits_with_2(cli, sandbox):
    sandbox.inject(Fault.SERVER_ERROR, on="other")
    assert (cli(f"{SELFTEST} --yes").code, sends(sandbox)) == (2, [])


def test_a_failure_names_its_guarantee_and_its_report_replays(cli, monkeypatch):
    broken.install(monkeypatch, broken.ignores_keys)
    result = cli(f"{SELFTEST} --yes --report report.json")
    assert result.code == 1
    assert "Guarantee weakened: One task is never paid twice." in result.out
    assert "What to do: Do not pay through this server" in result.out
    replayed = replay(json.loads(Path("report.json").read_text()))
    assert (replayed.checks[1].name, replayed.checks[1].status) == ("replay", "failed")


def test_a_failure_that_cannot_lose_money_exits_with_0(cli, monkeypatch):
    broken.install(monkeypatch, broken.strips_rate_headers)
    result = cli(f"{SELFTEST} --yes --json")
    failed = [check["name"] for check in result.json["checks"] if check["status"] == "failed"]
    assert (result.code, result.json["passed"], failed) == (0, True, ["rate_limit"])


def test_a_check_that_could_not_run_exits_with_1(cli, sandbox, monkeypatch):
    monkeypatch.setenv("KEEPERHUB_API_KEY", sandbox.add_key(read_only=True))
    result = cli(f"{SELFTEST} --yes")
    assert (result.code, "0 failed and 5 could not run" in result.out) == (1, True)


@pytest.mark.parametrize(
    ("limits", "payments"),
    [
        ('chains = ["ethereum-sepolia"]', 0),
        ('daily_budget = { USDC = "0.000005" }', 0),
        ('daily_budget = { USDC = "5" }', 3),
        ("ask_new_recipients = true", 0),
        ('daily_budget = { native = "0.001" }', 3),
    ],
)
@pytest.mark.parametrize("is_stored", [False, True])
def test_it_sends_only_dust_that_the_limits_allow(cli, sandbox, limits, payments, is_stored):
    Path("limits.toml").write_text(limits)
    if is_stored:
        assert cli("limits set limits.toml --by ops --yes").code == 0
    result = cli(SELFTEST, "--yes", *[] if is_stored else ["--limits", "limits.toml"])
    assert (result.code, len(sandbox.payments)) == (0 if payments else 2, payments)
    assert sandbox.calls == []  # No limits here allow its contract call.


@pytest.mark.parametrize("namespace", ["", "--namespace payroll"])
def test_it_sends_nothing_during_a_pause(cli, sandbox, namespace):
    assert cli(f"pause --allow-empty {namespace}").code == 0
    result = cli(f"{SELFTEST} --yes --json {namespace}")
    assert (result.code, "not_allowed" in result.out, sends(sandbox)) == (2, True, [])
