"""Runs pytest on a user's project, where the variables name a service that must stay unused."""

import itertools
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from keeperhub_async.testing import Sandbox
from tests.paths import ROOT
from tests.test_docs import parts_of, text_of

pytestmark = pytest.mark.slow

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
(PLUGIN,) = PROJECT["entry-points"]["pytest11"].values()
GUIDE = {
    name: body
    for (kind, name), (_, body) in itertools.pairwise(parts_of(text_of("testing.md")))
    if kind == "file"
}
APP = """
from keeperhub_async import KeeperHub
from keeperhub_core import Transfer

RENT = Transfer(task_id="rent", chain=84532, recipient="0x" + "c4" * 20, amount=1, token="USDC")
hub = KeeperHub()
"""
FORGETFUL_TEST = """
import app

def test_with_no_fixture():
    app.hub.transfer(app.RENT).raise_for_outcome()
"""


@pytest.fixture
def real(monkeypatch, tmp_path):
    """Stands in for the user's own KeeperHub."""
    monkeypatch.chdir(tmp_path)
    with Sandbox(api_key="kh_the_users_own_key", poll_interval=0.01) as service:
        monkeypatch.setenv("KEEPERHUB_API_KEY", service.api_key)
        monkeypatch.setenv("KEEPERHUB_BASE_URL", service.url)
        monkeypatch.setenv("KEEPERHUB_JOURNAL", str(tmp_path / "real.db"))
        monkeypatch.setenv("KEEPERHUB_RPC_URLS", f"base-sepolia={service.url}")
        yield service


def assert_passes(count, files):
    for name, text in files.items():
        Path(name).write_text(text)
    options = ["-q", "--strict-markers", "--disable-plugin-autoload", "-p", PLUGIN]
    run = subprocess.run([sys.executable, "-m", "pytest", *options], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    assert f"{count} passed in" in run.stdout


def assert_untouched(real):
    assert real.requests == []
    assert not Path("real.db").exists()


def test_the_guides_tests_pass(real):
    assert_passes(2, {"test_invoices.py": GUIDE["test_invoices.py"]})
    assert_untouched(real)


def test_every_kind_of_client_follows_the_fixture_and_each_test_starts_afresh(real):
    tests = """
import asyncio, os, subprocess, sys
import pytest
from app import RENT
from keeperhub_async import AsyncKeeperHub

journals = []

@pytest.mark.parametrize("again", range(2))
def test_pays(again, keeperhub_client, keeperhub_sandbox):
    async def pay():
        async with AsyncKeeperHub() as hub:
            return await hub.transfer(RENT)

    assert not asyncio.run(pay()).paid_earlier
    assert keeperhub_client.transfer(RENT).paid_earlier
    assert len(keeperhub_sandbox.payments) == 1
    journals.append(keeperhub_client.journal.path)

def test_the_command_line(keeperhub_sandbox):
    command = "transfer --task-id t --chain base-sepolia --amount 1 --token USDC --to"
    subprocess.run([sys.executable, "-m", "keeperhub_async", *command.split(), RENT.recipient])
    assert len(keeperhub_sandbox.payments) == 1

def test_afterwards():
    assert os.environ["KEEPERHUB_API_KEY"] == "kh_the_users_own_key"
    assert list(map(os.path.exists, journals)) == [False, False]
"""
    assert_passes(4, {"app.py": APP, "test_app.py": tests})
    assert_untouched(real)


def test_isolation_covers_a_client_that_conftest_creates_on_import(real):
    files = {"app.py": APP, "conftest.py": "import app", "test_app.py": FORGETFUL_TEST}
    assert_passes(3, files | GUIDE)
    assert_untouched(real)


def test_without_isolation_a_test_that_uses_no_fixture_keeps_its_environment(real):
    assert_passes(1, {"app.py": APP, "test_app.py": FORGETFUL_TEST})
    assert len(real.payments) == 1


def test_the_plugin_imports_none_of_the_sdk_until_it_is_used(real):
    test = """
import sys

def test_modules():
    assert [name for name in sys.modules if name.startswith("keeperhub")] == ["keeperhub_pytest"]
"""
    assert_passes(1, {"test_modules.py": test})
