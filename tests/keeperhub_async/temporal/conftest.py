import asyncio
import shutil

import pytest
from temporalio.client import Client
from temporalio.testing import WorkflowEnvironment

from keeperhub_async.testing import Sandbox
from tests.keeperhub_async.journals.postgres import Postgres, find_programs
from tests.needs import need


@pytest.fixture
def anyio_backend():
    return "asyncio"  # Temporal does not run on trio.


@pytest.fixture
def sandbox():
    with Sandbox(rate_limit=None, poll_interval=0.01, retry_after=50) as sandbox:
        yield sandbox


@pytest.fixture(scope="session")
def temporal_cli():
    need(shutil.which("temporal"), "the temporal command, from conda-forge's temporalio-cli")
    return shutil.which("temporal")


@pytest.fixture(scope="session")
def address(temporal_cli):
    """The address of a real development server, which does not check for newer versions."""
    start = WorkflowEnvironment.start_local(
        dev_server_existing_path=temporal_cli,
        dev_server_log_level="never",
        dev_server_extra_args=["--dynamic-config-value", "frontend.enableServerVersionCheck=false"],
    )
    server = asyncio.run(start)
    yield server.client.service_client.config.target_host
    asyncio.run(server.shutdown())


@pytest.fixture
async def temporal(address):
    return await Client.connect(address)


@pytest.fixture(scope="session")
def postgres():
    need(find_programs(), "PostgreSQL's server and psycopg")
    with Postgres() as server:
        yield server
