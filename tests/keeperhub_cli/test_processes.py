"""What only a real process can show: signals, pipes and imports."""

import json
import os
import signal
import subprocess
import sys

import pytest

from keeperhub_async.testing import Fault
from keeperhub_core import Transfer
from tests.keeperhub_cli.running import PAY, child, ended, wait_for
from tests.keeperhub_cli.test_payout import PAYOUT, A, results, write

pytestmark = pytest.mark.slow

TEN_ROWS = [f"inv-{number},{A},1" for number in range(10)]


def transfer_of(row):
    fields = {name: row[name] for name in ("task_id", "chain", "recipient", "amount")}
    return Transfer(**fields, token=row["asset"])


def test_ctrl_c_during_a_send_is_unknown(cli, sandbox):
    sandbox.inject(Fault.HANG)
    with child(f"{PAY} --json") as process:
        wait_for(lambda: sandbox.payments, process)
        process.send_signal(signal.SIGINT)
        result = ended(process)
    assert (result.code, result.json["reason"]) == (3, "interrupted")
    assert "Traceback" not in result.err
    assert cli(result.json["next_commands"][0].partition("-m keeperhub_async")[2]).code == 0
    assert len(sandbox.payments) == 1


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_payout_resumes(cli, sandbox, stop):
    write(*TEN_ROWS[:2])
    cli(PAYOUT, "--out", "out.csv")
    write(*TEN_ROWS)
    sandbox.inject(Fault.HANG)
    with child(f"{PAYOUT} --out out.csv") as process:
        wait_for(lambda: len(sandbox.payments) == 3, process)
        process.send_signal(stop)
        result = ended(process)
    reported = sorted(row["outcome"] for row in results())
    if stop == signal.SIGKILL:
        # The rows that were in progress are unknown, since the run could not check them.
        assert (len(reported), reported.count("succeeded")) == (10, 2)
        key = sandbox.payments[-1].idempotency_key
        (sent,) = [row for row in results() if transfer_of(row).idempotency_key == key]
        assert (sent["outcome"], reported.count("not_sent") >= 4) == ("unknown", True)
    else:
        assert (result.code, reported) == (3, ["not_sent"] * 7 + ["succeeded"] * 2 + ["unknown"])
    assert len(sandbox.payments) == 3
    assert cli(PAYOUT).code == 0
    assert len({payment.idempotency_key for payment in sandbox.payments}) == 10
    assert len(sandbox.payments) == 10


def test_closed_pipes_change_neither_the_payment_nor_the_exit_code(sandbox):
    reader, writer = os.pipe()
    os.close(reader)
    with child(PAY, stdout=writer, stderr=writer) as process:
        os.close(writer)
        assert (process.wait(), len(sandbox.payments)) == (0, 1)


def test_the_sandbox_command_serves_with_a_journal_of_its_own(cli, monkeypatch, tmp_path):
    with child("sandbox --fault reply_lost") as process:
        for _ in range(3):
            monkeypatch.setenv(*process.stdout.readline().split()[1].split("="))
        paid = cli(PAY)
        process.send_signal(signal.SIGINT)
        result = ended(process)
    assert (paid.code, "answer was lost" in paid.err) == (0, True)
    assert (result.code, "made 1 payment." in result.err) == (0, True)
    assert not os.path.exists(os.environ["KEEPERHUB_JOURNAL"])
    assert list(tmp_path.iterdir()) == []


def test_the_sandbox_command_refuses_a_taken_port_and_an_unknown_fault(cli, sandbox):
    taken, unknown = cli("sandbox --port", sandbox.url.split(":")[2]), cli("sandbox --fault x")
    assert (taken.code, "in use" in taken.err) == (2, True)
    assert (unknown.code, "reply_lost" in unknown.err) == (2, True)


def test_the_library_does_not_import_the_command_line():
    code = (
        "import json, sys; from keeperhub_async import KeeperHub; print(json.dumps([*sys.modules]))"
    )
    assert not {"click", "rich"} & set(
        json.loads(subprocess.check_output([sys.executable, "-c", code]))
    )
