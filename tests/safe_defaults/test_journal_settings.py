"""A slip in naming the journal is refused, and a pause stops what it says that it stops."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

from keeperhub_async import JournalClient, KeeperHub
from keeperhub_core import ConfigurationError
from tests.keeperhub_cli.conftest import cli, sandbox  # noqa: F401
from tests.needs import need
from tests.support import PAYEE, QUICK, invoice

pytestmark = pytest.mark.usefixtures("sandbox")

PAY = f"transfer --task-id rent --chain base-sepolia --to {PAYEE} --amount 1 --token USDC"
SLIPS = {
    "": "empty",
    "  ": "empty",
    "$HOME/payments.db": "expanded",
    "data/${STAGE}/payments.db": "expanded",
    "%APPDATA%/payments.db": "expanded",
    "sqlite:///$DATA/payments.db": "expanded",
    "~nobody-at-all/payments.db": "expanded",
    "payer:horse@127.0.0.1:1/payments": "like a database",
    "payer:ho/rse@127.0.0.1/payments": "like a database",
    "//payer:horse@127.0.0.1:1/payments": "like a database",
    "payer@127.0.0.1/payments": "like a database",
    "127.0.0.1:1/payments": "like a database",
    "127.0.0.1/payments?password=horse": "like a database",
}


def pay(task_id, **settings):
    with KeeperHub(policy=QUICK, **settings) as hub:
        return hub.transfer(invoice(task_id))


@pytest.mark.parametrize(("setting", "cause"), SLIPS.items())
def test_a_slip_in_the_variable_is_refused(cli, monkeypatch, tmp_path, setting, cause):  # noqa: F811
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.setenv("KEEPERHUB_JOURNAL", setting)
    with pytest.raises(ConfigurationError, match=f"{cause}.*KEEPERHUB_JOURNAL"):
        pay("rent")
    for command in (PAY, "doctor", "doctor --json", "list"):
        result = cli(command)
        assert (result.code != 0, cause in result.out + result.err) == (True, True)
        assert "horse" not in result.out + result.err
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("setting", ["$HOME/payments.db", "payer:horse@127.0.0.1:1/payments"])
def test_a_slip_in_an_argument_is_refused(cli, tmp_path, setting):  # noqa: F811
    for journal in (setting, Path(setting)):
        with pytest.raises(ConfigurationError):
            pay("rent", journal=journal)
    result = cli(PAY, "--journal", setting)
    assert (result.code, "horse" in result.out + result.err) == (2, False)
    assert "The value of journal" in result.err
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
@pytest.mark.frameworks
@pytest.mark.parametrize(
    "setting", ["{}/$USER/payments.db", "payer:horse@127.0.0.1:1/payments", ""]
)
def test_the_mcp_server_refuses_a_slip(tmp_path, setting):
    need(importlib.util.find_spec("mcp"), "the mcp extra")
    command = [sys.executable, "-m", "keeperhub_agentkit.mcp", "--chain", "base-sepolia"]
    result = subprocess.run(
        [*command, "--journal", setting.format(tmp_path)],
        env=os.environ | {"HOME": str(tmp_path), "XDG_STATE_HOME": str(tmp_path)},
        input="",
        capture_output=True,
        text=True,
    )
    assert (result.returncode != 0, "journal" in result.stderr) == (True, True)
    assert ("horse" in result.stderr, list(tmp_path.iterdir())) == (False, [])


def test_a_state_folder_that_was_not_expanded_is_refused(monkeypatch, tmp_path):
    monkeypatch.setattr("sys.platform", "linux")
    monkeypatch.delenv("KEEPERHUB_JOURNAL")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_STATE_HOME", "$HOME/state")
    with pytest.raises(ConfigurationError, match="XDG_STATE_HOME"):
        JournalClient()


@pytest.mark.parametrize("ending", ["${PASSWORD}@127.0.0.1:1/payments", "x@127.0.0.1:1/$DATABASE"])
def test_a_database_url_that_was_not_expanded_is_refused(ending):
    pytest.importorskip("psycopg")
    with pytest.raises(ConfigurationError, match="expanded"):
        JournalClient(f"postgresql://payer:{ending}")
    assert "pa$word" not in JournalClient("postgresql://payer:pa$word@127.0.0.1:1/payments").name


@pytest.mark.parametrize(
    "path",
    ["pay@prod.db", "ada/at@work/j.db", "100%/5$/j.db", "./10:30.db", "~/j.db", "Ada's j.db"],
)
def test_an_unusual_path_is_still_a_journal(monkeypatch, tmp_path, path):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert pay("rent", journal=path).outcome == "succeeded"
    assert os.path.isfile(os.path.expanduser(path))


@pytest.fixture
def log_in(monkeypatch, tmp_path):
    def log_in(name):
        for variable in ("HOME", "XDG_STATE_HOME", "LOCALAPPDATA"):
            monkeypatch.setenv(variable, str(tmp_path / name))

    monkeypatch.delenv("KEEPERHUB_JOURNAL")
    return log_in


def test_a_pause_under_another_login_fails(cli, log_in, tmp_path):  # noqa: F811
    log_in("service")
    pay("first")
    log_in("operator")
    result = cli("pause")
    assert (result.code, "Paused" in result.out) == (2, False)
    for client in (JournalClient, KeeperHub):
        with client() as each, pytest.raises(ConfigurationError, match="Nothing was paused"):
            each.pause()
    assert not (tmp_path / "operator").exists()
    cli("list")  # This leaves an empty journal behind.
    assert cli("pause").code == 2
    log_in("service")
    assert (cli("pause").code, pay("second").reason) == (0, "paused")


@pytest.mark.parametrize("flag", ["--namespace sails", "--base-url http://127.0.0.1:1"])
def test_a_pause_of_a_scope_with_no_tasks_fails_and_names_the_others(cli, flag):  # noqa: F811
    pay("first", namespace="sales")
    result = cli(f"pause {flag} --json")
    assert result.code == 2
    assert "with namespace 'sales'" in result.out


def test_a_journal_can_be_paused_before_its_first_payment(cli):  # noqa: F811
    assert "--allow-empty" in cli("pause").err
    assert (cli("pause --allow-empty").code, pay("first").reason) == (0, "paused")


def test_a_pause_with_no_namespace_covers_them_all(cli):  # noqa: F811
    pay("first", namespace="sales")
    assert cli("pause").code == 0
    assert [pay("second", namespace=each).reason for each in ("sales", "new")] == ["paused"] * 2
    result = cli("unpause --namespace sales")
    assert (result.code, "still paused" in result.err) == (2, True)
    assert (cli("unpause").code, pay("second", namespace="sales").outcome) == (0, "succeeded")


def test_unpause_names_a_namespace_that_stays_paused(cli):  # noqa: F811
    pay("first", namespace="sales")
    cli("pause --namespace sales")
    said = cli("unpause").out
    assert ("not paused" in said, "unpause --namespace sales" in said) == (False, True)
    assert cli("unpause --json").json["still_paused"] == ["sales"]
    cli("unpause --namespace sales")
    assert "not paused" in cli("unpause").out


def test_a_namespaces_pause_covers_only_it(cli):  # noqa: F811
    pay("first", namespace="sales")
    assert cli("pause --namespace sales").code == 0
    assert (pay("second", namespace="sales").reason, pay("third").outcome) == (
        "paused",
        "succeeded",
    )
