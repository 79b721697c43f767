"""Each test runs through the three real clients over sockets, and on a virtual clock."""

import contextlib

import pytest

from keeperhub_async.testing import Fault, Sandbox
from keeperhub_core._task.memory_store import MemoryStore
from tests.harness.client import VirtualClient
from tests.harness.driver import Driver
from tests.support import QUICK, Killed, at, client, die, invoice

_USUAL = {"poll_interval": 0.01, "retry_after": 0, "rate_limit": None}


def pytest_generate_tests(metafunc):
    if "flavour" in metafunc.fixturenames:
        virtual = [] if metafunc.definition.get_closest_marker("sockets") else ["virtual"]
        # By default, the async driver runs only the tests that are about sockets, and on one loop.
        asyncio = pytest.param("asyncio", marks=[pytest.mark.slow] if virtual else [])
        trio = pytest.param("trio", marks=pytest.mark.slow)
        metafunc.parametrize("flavour", ["sync", asyncio, trio, *virtual])


@pytest.fixture
def options():
    """The sandbox's options. Parametrize it to change them."""
    return {}


@pytest.fixture
def world(request, options):
    parameters = getattr(getattr(request.node, "callspec", None), "params", {})
    return Driver(**_USUAL | options) if parameters.get("flavour") == "virtual" else None


@pytest.fixture
def sandbox(options, world):
    with contextlib.nullcontext(world.service) if world else Sandbox(**_USUAL | options) as sandbox:
        yield sandbox


def _off_the_clock(world, hook):
    """As over sockets, a hook that advances the service moves none of the client's clocks."""

    def run(step):
        before = world.service.now
        hook(step)
        world.wall_offset -= world.service.now - before
        world.monotonic_offset -= world.service.now - before

    return run


@pytest.fixture
def connect(flavour, sandbox, world, request):
    """Makes clients that share one journal file, as the processes of one machine do."""
    with contextlib.ExitStack() as stack:

        def connect(flavour=flavour, **settings):
            if world:
                store = MemoryStore() if settings.pop("journal", None) else None
                hook = _off_the_clock(world, settings.pop("on_step", lambda step: None))
                return VirtualClient(
                    world, store=store, on_step=hook, **{"policy": QUICK} | settings
                )
            usual = {
                "api_key": sandbox.api_key,
                "base_url": sandbox.url,
                "journal": request.getfixturevalue("tmp_path") / "journal.db",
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
