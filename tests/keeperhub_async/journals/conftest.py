import pytest

from keeperhub_async.testing import Sandbox
from tests.keeperhub_async.journals.postgres import Postgres, find_programs
from tests.keeperhub_async.journals.support import pay_async, pay_sync
from tests.needs import need


@pytest.fixture(scope="session")
def postgres():
    need(find_programs(), "PostgreSQL's server and psycopg")
    with Postgres() as server:
        yield server


@pytest.fixture
def sandbox():
    with Sandbox(rate_limit=None, poll_interval=0.01) as sandbox:
        yield sandbox


@pytest.fixture(params=[pay_sync, pay_async], ids=["sync", "async"])
def pay(request):
    return request.param
