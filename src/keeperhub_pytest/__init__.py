"""pytest fixtures that give a test a sandbox and a throwaway journal.

pytest loads this plugin in every run, wherever the SDK is installed. So it is a package of its own,
and it imports the SDK only when a test asks for a fixture.
"""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from keeperhub_async import KeeperHub
    from keeperhub_async.testing import Sandbox

__all__ = ["keeperhub_client", "keeperhub_sandbox"]

_RUNS_SANDBOX_URL = pytest.StashKey[str]()


@pytest.fixture
def keeperhub_sandbox(
    request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch
) -> Iterator[Sandbox]:
    """A new Sandbox. The KEEPERHUB_* variables point at it, and at an empty journal.

    Until the test ends, every client refuses any service but a sandbox that was started for it.

    Pass arguments to the Sandbox with ``@pytest.mark.keeperhub_sandbox(...)``.
    """
    marker = request.node.get_closest_marker("keeperhub_sandbox")
    with _sandbox_in_environment(monkeypatch, **(marker.kwargs if marker else {})) as sandbox:
        isolated = request.config.stash.get(_RUNS_SANDBOX_URL, "")
        monkeypatch.setenv("KEEPERHUB_TEST_URLS", f"{sandbox.url} {isolated}")
        yield sandbox


@pytest.fixture
def keeperhub_client(keeperhub_sandbox: Sandbox) -> Iterator[KeeperHub]:
    """A KeeperHub client for ``keeperhub_sandbox`` and its journal, which retries quickly."""
    from keeperhub_async import KeeperHub
    from keeperhub_core import Policy

    policy = Policy(deadline=10, request_timeout=2, backoff=0.01, max_backoff=0.1)
    with KeeperHub(policy=policy) as hub:
        yield hub


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini(
        "keeperhub_isolate",
        "Point the KEEPERHUB_* variables at a sandbox for the whole run, even during imports.",
        type="bool",
        default=False,
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "keeperhub_sandbox(**options): the arguments of the keeperhub_sandbox fixture"
    )


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """This runs before any conftest.py, which may import a module that creates a client."""
    if early_config.getini("keeperhub_isolate"):
        cleanup = contextlib.ExitStack()
        early_config.add_cleanup(cleanup.close)
        monkeypatch = cleanup.enter_context(pytest.MonkeyPatch.context())
        sandbox = cleanup.enter_context(_sandbox_in_environment(monkeypatch))
        early_config.stash[_RUNS_SANDBOX_URL] = sandbox.url


@contextlib.contextmanager
def _sandbox_in_environment(monkeypatch: pytest.MonkeyPatch, **options: Any) -> Iterator[Sandbox]:
    from keeperhub_async.testing import Sandbox

    options = {"poll_interval": 0.01, "rate_limit": None, **options}
    with (
        tempfile.TemporaryDirectory(prefix="keeperhub-", ignore_cleanup_errors=True) as folder,
        Sandbox(**options) as sandbox,
    ):
        # Each variable is set rather than deleted, so that load_dotenv() does not bring it back.
        for name, value in {
            "KEEPERHUB_API_KEY": sandbox.api_key,
            "KH_API_KEY": sandbox.api_key,
            "KEEPERHUB_BASE_URL": sandbox.url,
            "KEEPERHUB_JOURNAL": os.path.join(folder, "journal.db"),
            "KEEPERHUB_RPC_URLS": "",
            "KEEPERHUB_MCP_RPC_URL": "",
        }.items():
            monkeypatch.setenv(name, value)
        yield sandbox
