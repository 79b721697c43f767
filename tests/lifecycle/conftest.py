import contextlib

import pytest

from keeperhub_async.testing import Fault, Sandbox
from tests.support import QUICK, Killed, at, client, die, invoice


@pytest.fixture
def options():
    """The sandbox's options. Parametrize it to change them."""
    return {}


@pytest.fixture
def sandbox(options):
    settings = {"poll_interval": 0.01, "retry_after": 0, "rate_limit": None} | options
    with Sandbox(**settings) as sandbox:
        yield sandbox


@pytest.fixture(params=["sync", "asyncio", "trio"])
def flavour(request):
    return request.param


@pytest.fixture
def connect(flavour, sandbox, tmp_path):
    """Makes clients that share one journal file, as the processes of one machine do."""
    with contextlib.ExitStack() as stack:

        def connect(flavour=flavour, **settings):
            usual = {
                "api_key": sandbox.api_key,
                "base_url": sandbox.url,
                "journal": tmp_path / "journal.db",
                "policy": QUICK,
            }
            return stack.enter_context(client(flavour, **usual | settings))

        yield connect


@pytest.fixture
def hub(connect):
    return connect()


@pytest.fixture
def abandon(connect, sandbox):
    """Leaves a task with an open send: the faults strike, and the caller dies."""

    def abandon(*faults, transfer=None, occurrence=1):
        for fault in faults or [Fault.REPLY_LOST]:
            sandbox.inject(fault)
        with pytest.raises(Killed):
            connect(on_step=at("no_answer", die, occurrence)).transfer(transfer or invoice())

    return abandon
