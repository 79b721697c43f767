import pytest

from tests.keeperhub_core.lifecycle.scenario import Scenario


@pytest.fixture
def scenario():
    return Scenario()
