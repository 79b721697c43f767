"""The queue from the command line, and workers that are stopped or killed."""

import importlib.util
import json
import signal
import socket
import subprocess
import sys
from pathlib import Path
from urllib.request import Request, urlopen

import pytest

from keeperhub_async import JournalClient
from keeperhub_async.testing import Fault
from tests.keeperhub_cli.running import PAY, child, ended, wait_for
from tests.needs import need
from tests.paths import ROOT
from tests.support import OTHER, PAYEE, sends

pytestmark = pytest.mark.slow

PAYOUT = "payout rows.csv --batch june --chain base-sepolia --token USDC --yes --queue"


def test_submitting_needs_no_key_and_the_worker_pays_once(cli, sandbox, monkeypatch):
    monkeypatch.delenv("KEEPERHUB_API_KEY")
    first, again = cli(PAY, "--queue"), cli(PAY, "--queue", "--json")
    assert "No worker is running" in first.out
    assert (first.code, again.json["state"], sandbox.requests) == (0, "queued", [])
    assert cli(PAY, "--queue", "--dry-run").code == 2
    monkeypatch.setenv("KEEPERHUB_API_KEY", sandbox.api_key)
    assert cli("status --task-id inv-1 --json").json["reason"] == "queued"
    assert cli("worker --until-idle --json").json == {"outcomes": {"succeeded": 1}}
    assert "Already paid" in cli(PAY, "--queue").out
    assert cli("cancel inv-1 --json").json["error"]["kind"] == "cancel_refused"
    assert len(sandbox.payments) == 1


def test_a_queued_payout_cannot_be_edited_until_it_is_cancelled(cli, sandbox):
    Path("rows.csv").write_text(f"ref,to,amount\na,{PAYEE},1\nb,{OTHER},2\n")
    assert [cli(PAYOUT).code for _ in range(2)] == [0, 0]
    Path("rows.csv").write_text(f"ref,to,amount\na,{PAYEE},1\nb,{OTHER},3\n")
    assert cli(PAYOUT, "--json").json["left_out"] == 1
    assert len(cli("cancel --batch june --json").json["cancelled"]) == 2
    assert cli(PAYOUT).code == cli("worker --until-idle").code == 0
    assert [payment.amount for payment in sandbox.payments] == [1, 3]


def test_a_worker_that_cannot_pay_says_so_and_fails_nothing(cli, sandbox, monkeypatch):
    cli(PAY, "--queue")
    monkeypatch.setenv("KEEPERHUB_API_KEY", "kh_" + "x" * 32)
    result = cli("worker --until-idle")
    assert (result.code, "The worker cannot pay" in result.err) == (2, True)
    assert cli("show inv-1 --json").json["state"] == "queued"


def test_sigterm_lets_the_send_in_flight_finish(cli, sandbox):
    sandbox.send_time = 1
    cli(PAY, "--queue")
    with child("worker") as process, JournalClient() as journal:
        wait_for(lambda: sends(sandbox), process)
        assert journal.worker_status().is_running
        process.send_signal(signal.SIGTERM)
        assert ended(process).code == 0
        assert journal.show("inv-1").state == "paid"
        assert not journal.worker_status().is_running


def test_the_refund_service_loses_nothing_when_it_is_killed(sandbox):
    need(importlib.util.find_spec("fastapi") and importlib.util.find_spec("uvicorn"), "FastAPI")
    listener = socket.create_server(("127.0.0.1", 0))
    command = [
        sys.executable,
        "-m",
        "uvicorn",
        "refund_service:app",
        "--fd",
        str(listener.fileno()),
    ]
    command += ["--app-dir", str(ROOT / "examples"), "--log-level", "error"]

    def ask(method, path):
        url = f"http://127.0.0.1:{listener.getsockname()[1]}{path}"
        with urlopen(Request(url, method=method), timeout=60) as reply:
            return json.load(reply)

    def serve(until):
        with subprocess.Popen(command, pass_fds=[listener.fileno()]) as process:
            try:
                until(process)
            finally:
                process.kill()

    def accept_ten(process):
        for order in range(1, 11):
            ask("PUT", f"/refunds/{order}?to={PAYEE}&amount={order}")
        wait_for(lambda: sandbox.payments, process)

    with listener:
        sandbox.inject(Fault.HANG)
        serve(accept_ten)
        assert len(sandbox.payments) == 1
        serve(lambda process: wait_for(lambda: len(ask("GET", "/outcomes")) == 10, process))
    assert [payment.amount for payment in sandbox.payments] == list(range(1, 11))
