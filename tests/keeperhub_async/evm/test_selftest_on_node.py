"""The self-test's count of payments on a real chain."""

import pytest

from keeperhub_async.testing import Sandbox
from tests.keeperhub_async.evm.harness import RELAY, SAFE
from tests.keeperhub_async.selftest import broken_servers as broken
from tests.keeperhub_async.selftest.test_checks import run, with_status

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("mode", [{}, {"relay": RELAY}, {"safe": SAFE}], ids=str)
@pytest.mark.parametrize("token", ["native", "USDC"])
def test_the_chain_agrees_however_the_payments_are_sent(chain, mode, token):
    with Sandbox(node_url=chain.url, **mode) as sandbox:
        report = run(sandbox, token=token, rpc_url=chain.url)
    assert len(with_status(report, "passed")) == 12


def test_only_the_chain_shows_a_payment_that_the_server_hides(chain, monkeypatch):
    broken.install(monkeypatch, broken.hides_a_second_payment(chain))
    with Sandbox(node_url=chain.url) as sandbox:
        report = run(sandbox, rpc_url=chain.url)
    assert (report.passed, list(with_status(report, "failed"))) == (False, ["chain"])
    assert "2 payments" in report.checks[-1].message


def test_the_chain_shows_that_reported_payments_were_never_made(chain, monkeypatch):
    edit = broken.editing("/status", lambda body: body["receipts"][0].pop("blockNumber"))
    broken.install(monkeypatch, edit)
    with Sandbox() as sandbox:
        report = run(sandbox, rpc_url=chain.url)
    assert "0 payments" in with_status(report, "failed")["chain"].message


def test_a_node_for_another_chain_is_no_pass(chain):
    with Sandbox() as sandbox:
        report = run(sandbox, "ethereum-sepolia", rpc_url=chain.url)
    assert not report.passed
    assert "serves chain 84532" in with_status(report, "could_not_run")["chain"].message
