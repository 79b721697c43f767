"""Keeps the suite on loopback and away from the user's own settings."""

import ipaddress
import os
import sys

import hypothesis
import pytest
from hypothesis.internal.conjecture import providers

# Seeded, so that a run says the same on every machine. For a real search, pass
# --hypothesis-profile=long.
hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, database=None)
hypothesis.settings.register_profile("long", max_examples=5000, deadline=None)
hypothesis.settings.load_profile("quick")

# Hypothesis also draws constants from whichever of our modules happen to be imported, so the seeded
# examples would depend on the tests that ran before. It has no setting for that.
providers._get_local_constants = lambda: providers._local_constants

_refused = []


def _is_loopback(host):
    if isinstance(host, bytes):
        host = host.decode()
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host in (None, "localhost")


def _stay_on_loopback(event, args):
    if event in ("socket.connect", "socket.sendto") and isinstance(args[1], tuple):
        host = args[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = args[0]
    else:
        return
    if not _is_loopback(host):
        _refused.append(host)
        raise ConnectionRefusedError(f"the tests stay on loopback, and {host!r} is not")


sys.addaudithook(_stay_on_loopback)


@pytest.fixture(autouse=True)
def refused_hosts():
    """Fails a test that tried to leave loopback, even if its code swallowed the refusal."""
    yield _refused
    hosts = list(_refused)
    _refused.clear()
    assert not hosts, f"tried to reach {hosts}"


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(("KEEPERHUB_", "KH_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("KEEPERHUB_BASE_URL", "http://127.0.0.1:9")
    monkeypatch.setenv("KEEPERHUB_JOURNAL", str(tmp_path / "default-journal.db"))


@pytest.fixture(params=["asyncio", pytest.param("trio", marks=pytest.mark.slow)])
def anyio_backend(request):
    return request.param
