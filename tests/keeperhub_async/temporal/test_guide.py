"""The guide's files and the example run as they are written."""

import importlib
import subprocess
import sys
from pathlib import Path

import pytest
from temporalio.worker import Worker

from keeperhub_async import AsyncKeeperHub, JournalClient
from keeperhub_async.temporal import KeeperHubActivities
from tests.keeperhub_async.temporal.support import TIMEOUT, until
from tests.paths import ROOT
from tests.support import PAYEE
from tests.test_docs import run_page, text_of

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]


@pytest.fixture
def guide(address, sandbox, monkeypatch, tmp_path):
    """Saves the guide's files in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    monkeypatch.setenv("TEMPORAL_ADDRESS", address)
    monkeypatch.setenv("KEEPERHUB_API_KEY", sandbox.api_key)
    monkeypatch.setenv("KEEPERHUB_BASE_URL", sandbox.url)
    run_page(text_of("temporal.md"), sandbox)


@pytest.mark.anyio
async def test_the_worker_the_payout_and_the_approval(guide, sandbox):
    with (
        subprocess.Popen([sys.executable, "worker.py"]) as worker,
        subprocess.Popen(
            [sys.executable, "payout.py"], stdout=subprocess.PIPE, text=True
        ) as payout,
        JournalClient() as journal,
    ):
        try:
            await until(lambda: sandbox.payments and journal.approvals())
            # With no terminal to ask on, the command needs the fingerprint.
            fingerprint = journal.approvals()[0].fingerprint
            script = Path("approve.sh").read_text()
            script = script.replace("--by", f"--fingerprint {fingerprint} --by")
            subprocess.run(["sh", "-ec", script], check=True)
            lines = sorted(payout.communicate()[0].splitlines())
        finally:
            worker.kill()
            payout.kill()
    assert lines == ["invoice-41 succeeded ", "invoice-42 succeeded "]
    assert sorted(str(each.amount) for each in sandbox.payments) == ["2.5", "40"]


@pytest.mark.anyio
async def test_a_users_workflow_in_temporals_own_sandbox(guide, temporal, sandbox):
    refund = importlib.import_module("refunds").Refund
    async with AsyncKeeperHub() as hub:
        activities = [KeeperHubActivities(hub).transfer]
        async with Worker(
            temporal, task_queue="refunds", workflows=[refund], activities=activities
        ):
            outcomes = [
                await temporal.execute_workflow(
                    refund.run,
                    args=[order, PAYEE, amount],
                    id="refund",
                    task_queue="refunds",
                    execution_timeout=TIMEOUT,
                )
                for order, amount in [("7", "3"), ("7", "3"), ("8", "101")]
            ]
    assert outcomes == ["succeeded", "succeeded", "failed"]
    assert len(sandbox.payments) == 1


def test_the_example(temporal_cli):
    output = subprocess.check_output(
        [sys.executable, ROOT / "examples/temporal_payout.py"], text=True
    )
    assert "Approving 40 USDC to 0xd5d5" in output
    assert output.endswith("invoice-41 succeeded\ninvoice-42 succeeded\nPayments made: 2\n")


def test_a_missing_extra_is_named():
    code = "import sys; sys.modules['temporalio'] = None; import keeperhub_async.temporal"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stderr.endswith('pip install "keeperhub-sdk[temporal]"\n')
