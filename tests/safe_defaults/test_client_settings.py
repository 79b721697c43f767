"""The library reads the nodes that the commands read, and a test's sandbox is its only service."""

import subprocess
import sys
from pathlib import Path

import pytest

from keeperhub_async import KeeperHub
from keeperhub_async.testing import Sandbox
from keeperhub_core import ConfigurationError, LookupFailed
from tests.support import QUICK, client, invoice

APP = """
from keeperhub_async import KeeperHub
from keeperhub_core import Transfer

RENT = Transfer(task_id="rent", chain=84532, recipient="0x" + "c4" * 20, amount=1, token="USDC")
hub = KeeperHub()
"""
TESTS = """
import os

import pytest

import app
from keeperhub_async import KeeperHub, MemoryJournal
from keeperhub_async.testing import Sandbox
from keeperhub_core import ConfigurationError

REAL = {"api_key": os.environ["KEEPERHUB_API_KEY"], "base_url": os.environ["KEEPERHUB_BASE_URL"]}

def test_a_client_made_on_import_is_refused(keeperhub_sandbox):
    with pytest.raises(ConfigurationError, match="keeperhub_sandbox fixture"):
        app.hub.transfer(app.RENT)
    with pytest.raises(ConfigurationError, match="keeperhub_sandbox fixture"):
        list(app.hub.transfer_many([app.RENT]))
    assert not os.path.exists("real.db")

def test_a_client_with_its_own_settings_is_refused(keeperhub_client):
    with KeeperHub(**REAL) as hub, pytest.raises(ConfigurationError):
        hub.transfer(app.RENT)

def test_the_fixture_and_a_second_sandbox_pay(keeperhub_client):
    keeperhub_client.transfer(app.RENT).raise_for_outcome()
    with Sandbox(poll_interval=0.01) as own:
        with KeeperHub(api_key=own.api_key, base_url=own.url, journal=MemoryJournal()) as hub:
            hub.transfer(app.RENT).raise_for_outcome()

def test_the_client_works_again_without_the_fixture():
    assert app.hub.balances()
"""


@pytest.fixture
def service(monkeypatch, tmp_path):
    """Stands in for the user's own KeeperHub."""
    monkeypatch.chdir(tmp_path)
    with Sandbox(poll_interval=0.01) as service:
        monkeypatch.setenv("KEEPERHUB_API_KEY", service.api_key)
        monkeypatch.setenv("KEEPERHUB_BASE_URL", service.url)
        monkeypatch.setenv("KEEPERHUB_JOURNAL", str(tmp_path / "real.db"))
        yield service


def test_a_test_with_the_sandbox_fixture_reaches_no_other_service(service):
    Path("app.py").write_text(APP)
    Path("test_app.py").write_text(TESTS)
    command = ["pytest", "-q", "--disable-plugin-autoload", "-p", "keeperhub_pytest"]
    run = subprocess.run([sys.executable, "-m", *command], capture_output=True, text=True)
    assert service.payments == []
    assert "4 passed in" in run.stdout, run.stdout + run.stderr


@pytest.mark.parametrize("flavour", ["sync", "asyncio"])
def test_a_client_asks_the_nodes_in_the_environment(service, monkeypatch, flavour):
    with Sandbox() as node:  # It records requests, and answers none of them as a node would.
        monkeypatch.setenv("KEEPERHUB_RPC_URLS", f"1={node.url}/one, base-sepolia={node.url}/two")
        with client(flavour, policy=QUICK) as hub, pytest.raises(LookupFailed):
            hub.node_chain_id("base-sepolia", deadline=1)
        assert {request.target for request in node.requests} == {"/two"}


def test_the_argument_replaces_the_nodes_in_the_environment(service, monkeypatch):
    monkeypatch.setenv("KEEPERHUB_RPC_URLS", f"base-sepolia={service.url}/node")
    with KeeperHub(rpc_urls={}) as hub:
        hub.transfer(invoice()).raise_for_outcome()
    assert "/node" not in {request.target for request in service.requests}


@pytest.mark.parametrize(
    "value", ["http://127.0.0.1:9/s3cret", "'1=http://127.0.0.1:9/s3cret'", "1=s3cret", "1="]
)
def test_malformed_nodes_in_the_environment_are_refused_and_not_shown(service, monkeypatch, value):
    monkeypatch.setenv("KEEPERHUB_RPC_URLS", value)
    with pytest.raises(ConfigurationError, match="URL") as caught:
        KeeperHub()
    assert "s3cret" not in str(caught.value)
