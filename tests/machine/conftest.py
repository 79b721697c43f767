import pytest

from tests.machine.stage import Stage


@pytest.fixture
def stage():
    return Stage()
