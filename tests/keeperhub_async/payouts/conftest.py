import pytest

from keeperhub_async import KeeperHub
from keeperhub_async.testing import Sandbox
from tests.support import QUICK


@pytest.fixture
def sandbox(monkeypatch, tmp_path):
    with Sandbox(poll_interval=0.01, rate_limit=None) as sandbox:
        monkeypatch.setenv("KEEPERHUB_API_KEY", sandbox.api_key)
        monkeypatch.setenv("KEEPERHUB_BASE_URL", sandbox.url)
        monkeypatch.chdir(tmp_path)
        yield sandbox


@pytest.fixture
def hub(sandbox):
    with KeeperHub(policy=QUICK) as hub:
        yield hub
