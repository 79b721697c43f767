"""What the SDK writes destroys nothing, leaks nothing and does not mislead."""

import json
import logging
import stat
from datetime import UTC, datetime
from pathlib import Path

import pytest

from keeperhub_async import JournalClient, KeeperHub
from keeperhub_async.export import export_rows, write_file
from keeperhub_async.payouts import Payout
from keeperhub_async.testing import Fault
from keeperhub_core import ConfigurationError
from tests.keeperhub_async.selftest import broken_servers
from tests.keeperhub_cli.conftest import cli, sandbox  # noqa: F401
from tests.keeperhub_cli.running import PAY
from tests.support import PAYEE, QUICK, invoice, sends

ROWS = f"recipient,amount\n{PAYEE},2\n"
PAYOUT = "payout rows.csv --batch b --chain base-sepolia --token USDC --yes"
SELFTEST = "selftest --chain base-sepolia --yes"
WRITERS = ["export --out", "export --json --out", f"{PAYOUT} --out", f"{SELFTEST} --report"]


@pytest.fixture
def run(cli):  # noqa: F811
    """Runs commands, after one payment."""
    Path("rows.csv").write_text(ROWS)
    assert cli(PAY).code == 0
    return cli


@pytest.fixture
def service(sandbox):  # noqa: F811
    return sandbox


@pytest.mark.parametrize("command", WRITERS)
def test_an_output_replaces_no_journal_and_no_other_file(run, service, command):
    run(PAY.replace("inv-1", "inv-2").replace("1.5", "2.5"), "--journal", "other.db")
    Path("link.csv").symlink_to("other.db")
    Path("notes.csv").write_text("task_id,state\ninv-1,paid\n")
    for name in ("other.db", "link.csv", "notes.csv"):
        before = Path(name).read_bytes()
        result = run(command, name)
        assert (result.code, name in result.err, Path(name).read_bytes()) == (2, True, before)
    assert len(sends(service)) == 2


def test_the_library_replaces_no_other_file(run):
    with KeeperHub(policy=QUICK) as hub:
        with pytest.raises(FileExistsError):
            write_file(export_rows(hub.journal), "rows.csv")
        payout = Payout.prepare(hub, ROWS.encode(), batch="b", chain="base-sepolia", token="USDC")
        with pytest.raises(ConfigurationError, match="not a results file"):
            payout.run(out="rows.csv")
    assert Path("rows.csv").read_text() == ROWS


@pytest.mark.parametrize("command", WRITERS)
def test_a_new_output_is_private_and_can_be_written_again(run, command):
    out = Path("out")
    run(command, "out")
    assert stat.S_IMODE(out.stat().st_mode) == 0o600
    out.chmod(0o640)
    first = out.stat().st_ino
    assert run(command, "out").code != 2
    assert (stat.S_IMODE(out.stat().st_mode), out.stat().st_ino != first) == (0o640, True)


def test_the_books_never_add_play_money_to_real_money(run):
    def exported(*options):
        return [row["task_id"] for row in run("export --json", *options).json["rows"]]

    assert exported() == ["inv-1"]
    assert run(PAY.replace("inv-1", "real").replace("sepolia", "mainnet")).code == 0
    with JournalClient() as journal:
        assert sum(row.amount for row in export_rows(journal, state="paid", token="USDC")) == 1.5
    assert exported() == exported("--chain", "base-mainnet") == ["real"]
    assert exported("--chain", "base-sepolia") == ["inv-1"]
    assert exported("--include-testnets") == ["inv-1", "real"]
    assert "1 task on base-sepolia left out" in run("export", typed="").err


def test_a_payment_that_was_made_earlier_is_dated(run):
    run(PAYOUT)
    paid_at = datetime.fromisoformat(run("show inv-1 --json").json["paid_at"]).astimezone(UTC)
    for command in (PAY, f"{PAY} --dry-run", PAYOUT, f"{PAYOUT} --dry-run"):
        assert f"recorded on {paid_at:%Y-%m-%d}" in run(command).out, command
    assert datetime.fromisoformat(run(PAY, "--json").json["paid_at"]) == paid_at


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_the_self_test_prints_no_error_text_of_a_node(run, service, monkeypatch, options):
    def server(receive, request):
        delivery = receive(request)
        if "s3cret" in request.target:
            delivery.body = b'{"error": {"code": -32001, "message": "the key s3cret has expired"}}'
        return delivery

    monkeypatch.setattr("keeperhub_async.selftest._probe._TRIES", 1)
    broken_servers.install(monkeypatch, server)
    result = run(f"{SELFTEST} --rpc-url {service.url}/v2/s3cret", *options)
    assert "s3cret" not in result.out + result.err
    assert "-32001" in result.out


@pytest.mark.parametrize("command", [PAY.replace("inv-1", "inv-2"), SELFTEST])
def test_a_url_in_the_servers_error_is_hidden(run, service, monkeypatch, command):
    def server(receive, request):
        delivery = receive(request)
        if request.target.endswith("/transfer"):
            error = 'RPC failed (requestUrl="https://node.example/v2/s3cret")'
            delivery.status, delivery.body = 400, json.dumps({"error": error}).encode()
        return delivery

    broken_servers.install(monkeypatch, server)
    output = run(command).out + run("list --json").out
    assert ("RPC failed" in output, "s3cret" in output) == (True, False)


def test_a_task_id_cannot_break_or_reorder_a_log_line(service, caplog):
    caplog.set_level(logging.DEBUG, "keeperhub")
    service.inject(Fault.REPLY_LOST)
    with KeeperHub(policy=QUICK) as hub:
        hub.transfer(invoice("é\u2028paid\u202e"))
    assert caplog.messages
    assert all(line.startswith(r"é\u2028paid\u202e ") for line in caplog.messages)
