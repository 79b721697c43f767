import pytest

from keeperhub_async import MemoryJournal, PostgresJournal, SQLiteJournal
from keeperhub_async.testing import Sandbox
from tests.keeperhub_async.journals.pgbouncer import PgBouncer, find_pgbouncer
from tests.keeperhub_async.journals.postgres import Postgres, find_programs
from tests.keeperhub_async.journals.support import DATABASES, pay_async, pay_sync
from tests.needs import need


@pytest.fixture(scope="session")
def postgres():
    need(find_programs(), "PostgreSQL's server and psycopg")
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def pgbouncer(postgres):
    need(find_pgbouncer(), "PgBouncer")
    with PgBouncer(postgres) as server:
        yield server


@pytest.fixture(params=["memory", *DATABASES])
def connect(request, tmp_path):
    """A function that returns another connection to the same journal at each call."""
    memory, opened, url = MemoryJournal(), [], None
    if request.param in ("postgres", "pgbouncer"):
        url = request.getfixturevalue(request.param).new_url()

    def connect():
        if request.param == "memory":
            return memory
        opened.append(PostgresJournal(url) if url else SQLiteJournal(tmp_path / "journal.db"))
        return opened[-1]

    yield connect
    for journal in opened:
        journal.close()


@pytest.fixture
def journal(connect):
    return connect()


@pytest.fixture
def sandbox():
    with Sandbox(rate_limit=None, poll_interval=0.01) as sandbox:
        yield sandbox


@pytest.fixture(params=[pay_sync, pay_async], ids=["sync", "async"])
def pay(request):
    return request.param
