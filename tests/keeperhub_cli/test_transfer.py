import os
import shlex
import subprocess

import pytest

from keeperhub_async import KeeperHub, __version__
from keeperhub_async.testing import Fault
from tests.keeperhub_cli.running import PAY, leave_unanswered
from tests.support import PAYEE, kinds, sends


def test_it_pays_once_however_often_it_is_run(cli, sandbox):
    sandbox.inject(Fault.REPLY_LOST)
    first, second = cli(PAY), cli(PAY, "--json")
    (payment,) = sandbox.payments
    assert (first.code, second.code) == (0, 0)
    assert f"https://sepolia.basescan.org/tx/{payment.hash}" in first.out
    assert "answer was lost" in first.err
    assert second.json["paid_earlier"]
    assert second.json["transfer"]["amount"] == "1.5"
    assert cli("status", payment.execution_id, "--json").json["task_id"] == "inv-1"


def test_a_certain_failure_exits_1(cli, sandbox):
    sandbox.inject(Fault.REVERT)
    result = cli(PAY)
    assert (result.code, sandbox.payments) == (1, [])
    assert "No money moved" in result.out
    assert cli("status --task-id inv-1 --json").json["reason"] == "reverted"


def test_an_unknowns_command_works_in_a_shell_without_the_settings(cli, sandbox, monkeypatch):
    line = PAY.replace("inv-1", shlex.quote("it's $HOME")) + " --namespace 'a b' --journal j.db"
    (command,) = leave_unanswered(cli, sandbox, line).json["next_commands"]
    monkeypatch.setenv("KEEPERHUB_BASE_URL", "http://127.0.0.1:9")
    monkeypatch.chdir("..")
    result = cli(command, "--json")
    assert (result.code, result.json["task_id"]) == (0, "it's $HOME")
    assert kinds(sandbox).count("simulate") == len(sandbox.payments) == 1


@pytest.mark.parametrize("task_id", ["-rf", "a\u202eb", "[red]x[/red] `y`"])
def test_any_task_id_survives_the_shell(cli, sandbox, task_id):
    leave_unanswered(cli, sandbox, PAY.replace(" inv-1", "=" + shlex.quote(task_id)))
    status = cli("status", "--task-id", task_id, typed="")
    command = status.out.splitlines()[-1]
    split = subprocess.check_output(["bash", "-c", f"printf '%s\\0' {command}"])
    name, *words = os.fsdecode(split).split("\0")[1:-1]
    assert "\u202e" not in status.out
    assert cli(name, "--yes", "--json", *words).json["outcomes"][0]["task_id"] == task_id


def test_a_pending_execution_is_waited_for(cli, sandbox):
    sandbox.inject(Fault.UNCONFIRMED)
    sandbox.inject(Fault.BLOCKED, on="status")
    cli(PAY)
    pending = cli("status --task-id inv-1 --json")
    (command,) = pending.json["next_commands"]
    sandbox.advance(180)
    assert (pending.code, cli(command).code) == (3, 0)


def test_a_task_that_is_not_in_the_journal_has_not_failed(cli):
    result = cli("status --task-id nothing")
    assert result.code == 3
    assert "keeperhub list\n" in result.out


def test_a_dry_run_sends_nothing_and_tells_of_earlier_sends(cli, sandbox):
    assert cli(PAY, "--dry-run", "--json").json["wallet"] == sandbox.wallet
    assert cli(PAY.replace("1.5", "101"), "--dry-run").code == 1
    assert sends(sandbox) == []
    leave_unanswered(cli, sandbox)
    assert cli(PAY, "--dry-run").code == 3
    cli(PAY)
    paid = cli(PAY, "--dry-run")
    assert (paid.code, paid.out[:12]) == (0, "Already paid")


@pytest.mark.parametrize(
    ("line", "kind", "words"),
    [
        (PAY.replace(" --token USDC", ""), "usage", "--token"),
        (PAY.replace("1.5", "1,5"), "invalid_transfer", "--amount:"),
        (PAY.replace(PAYEE, "alice.eth"), "invalid_transfer", "--to:"),
        (PAY.replace("base-sepolia", "bnb"), "invalid_transfer", "bnb-mainnet, bnb-testnet"),
        (PAY + " --deadline nan", "configuration", "--deadline must"),
        (PAY + " --confirmations 2", "configuration", "give --rpc-url"),
        (PAY + " --journal .", "journal", "is not a file"),
        (PAY + " --api-key x", "usage", "No such option"),
        ("status", "usage", "--task-id"),
        ("pay", "usage", "No such command"),
    ],
)
def test_a_mistake_exits_2_with_its_cure(cli, sandbox, line, kind, words):
    result = cli(line, "--json")
    assert (result.code, result.json["error"]["kind"], sends(sandbox)) == (2, kind, [])
    assert words in result.json["error"]["message"]
    assert words in result.err
    assert "Traceback" not in result.err


def test_another_payment_under_a_paid_task_id_is_refused(cli, sandbox):
    cli(PAY)
    result = cli(PAY.replace("1.5", "2"), "--json")
    assert (result.code, result.json["error"]["kind"]) == (2, "task_conflict")
    assert len(sandbox.payments) == 1


@pytest.mark.parametrize(
    "line",
    [
        f"{PAY} --rpc-url http://127.0.0.1:9/s3cret",
        f"{PAY} --rpc-url http://127.0.0.1:9/?key=s3cret",
        f"{PAY} --rpc-url base-sepolia http://127.0.0.1:9/s3cret",
        f"{PAY} --rpc-url base-sepolia=127.0.0.1/s3cret",
        f"{PAY} --rpc=base-sepolia=http://127.0.0.1:9/s3cret",
        f"{PAY} base-sepolia=127.0.0.1/s3cret",
        f"{PAY} --confirmations http://127.0.0.1:9/s3cret",
        f"{PAY} --chain http://127.0.0.1:9/s3cret{'x' * 90}",
        f"{PAY} --journal mysql://me:s3cret@127.0.0.1/db",
        f"{PAY} --base-url http://me:s3cret@127.0.0.1:9",
        f"{PAY} --api-key=kh_s3cret",
        f"{PAY} kh_s3cret",
        "show postgresql://me:s3cret@127.0.0.1:9/db",
        "status kh_s3cret",
    ],
)
def test_a_misplaced_secret_is_not_printed(cli, line):
    result = cli(line, "--json")
    assert result.code == 2
    assert "s3cret" not in result.out + result.err


def test_the_next_command_keeps_the_demand_for_a_node_but_not_its_url(cli, sandbox, monkeypatch):
    node = f"base-sepolia={sandbox.url}/s3cret"
    result = cli(PAY, "--rpc-url", node, "--require-chain", "--deadline", "1")
    assert result.code == 3
    assert "--require-chain" in result.out
    assert "add your --rpc-url" in result.out
    assert "s3cret" not in result.out + result.err


def test_a_crash_after_the_send_is_unknown(cli, sandbox, monkeypatch):
    transfer = KeeperHub.transfer

    def crash(*arguments):
        transfer(*arguments)
        raise SystemExit(1)

    monkeypatch.setattr(KeeperHub, "transfer", crash)
    result = cli(PAY, "--json")
    assert (result.code, result.json["outcome"], result.json["reason"]) == (3, "unknown", "crashed")


def test_a_narrow_terminal_breaks_no_id(cli, sandbox):
    result = cli(PAY.replace("inv-1", "long-" * 30), typed="")
    assert "long-" * 30 in result.out
    assert PAYEE in result.out.split()
    assert sandbox.payments[0].hash in result.out


def test_help_and_version(cli):
    assert cli("--version") == (0, f"keeperhub-sdk {__version__}\n", "")
    assert "Exit codes" in cli("--help").out
    bare = cli("")
    assert (bare.code, "Commands:" in bare.err) == (2, True)


def test_status_names_the_flag_when_given_a_task_id_as_an_execution_id(cli, sandbox):
    cli(PAY)
    result = cli("status inv-1 --json")
    assert (result.code, result.json["error"]["kind"]) == (2, "usage")
    assert cli(result.json["next_commands"][0]).code == 0
    assert cli("status inv-2 --json").json["reason"] == "not_found"
