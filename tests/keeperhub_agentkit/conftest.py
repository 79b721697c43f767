import pytest

from keeperhub_async.testing import Sandbox
from keeperhub_core import Policy


@pytest.fixture
def sandbox():
    with Sandbox(poll_interval=0.01, retry_after=0.01, rate_limit=None) as sandbox:
        yield sandbox


@pytest.fixture
def settings(sandbox, tmp_path):
    return {
        "api_key": sandbox.api_key,
        "base_url": sandbox.url,
        "journal": tmp_path / "journal.db",
        "policy": Policy(backoff=0.005, max_backoff=0.05),
    }
