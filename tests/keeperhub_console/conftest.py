import pytest

from keeperhub_async import KeeperHub
from keeperhub_async.testing import Sandbox
from keeperhub_console import create_app
from tests.keeperhub_console.browsing import URL, Browser
from tests.support import QUICK


@pytest.fixture
def sandbox():
    with Sandbox(poll_interval=0.01, rate_limit=None) as sandbox:
        yield sandbox


@pytest.fixture
def hub(sandbox):
    """The program that pays."""
    with KeeperHub(api_key=sandbox.api_key, base_url=sandbox.url, policy=QUICK) as hub:
        yield hub


@pytest.fixture
def sign_in(sandbox, hub):
    """Signs a person in to a console that has the same journal, and a read-only key."""
    key = sandbox.add_key(read_only=True)
    with KeeperHub(api_key=key, base_url=sandbox.url, policy=QUICK) as reader:
        app = create_app(reader, url=URL)
        yield lambda name: Browser(app).sign_in(hub.journal, name)
