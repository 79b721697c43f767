import functools

import pytest

import keeperhub_cli
from keeperhub_async.testing import Sandbox
from keeperhub_cli import _invocation
from keeperhub_core import Policy
from tests.keeperhub_cli.running import run


@pytest.fixture
def sandbox(monkeypatch, tmp_path):
    with Sandbox(poll_interval=0.01, rate_limit=None) as sandbox:
        monkeypatch.setenv("KEEPERHUB_API_KEY", sandbox.api_key)
        monkeypatch.setenv("KEEPERHUB_BASE_URL", sandbox.url)
        monkeypatch.chdir(tmp_path)
        yield sandbox


@pytest.fixture
def cli(sandbox, monkeypatch):
    """Runs a command in this process, with short pauses between its tries."""
    quick = functools.partial(Policy, backoff=0.005, max_backoff=0.02)
    monkeypatch.setattr(_invocation, "Policy", quick)
    return functools.partial(run, keeperhub_cli.main)
