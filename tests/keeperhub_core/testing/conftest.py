import pytest

from keeperhub_core.testing import Service
from tests.keeperhub_core.testing.plain import Direct


@pytest.fixture
def service():
    return Service()


@pytest.fixture
def client(service):
    return Direct(service)
