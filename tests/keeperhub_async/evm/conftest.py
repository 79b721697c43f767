import pytest

from tests.keeperhub_async.evm import harness
from tests.needs import need


@pytest.fixture(scope="session")
def anvil():
    need(not harness.missing(), harness.missing())
    with harness.Anvil() as node:
        yield node


@pytest.fixture
def chain(anvil):
    """The node, as it was when it started."""
    anvil.reset()
    return anvil
