"""Proxies that the environment names."""

import pytest

from keeperhub_async import KeeperHub
from keeperhub_async._transports._environment import Proxies
from keeperhub_async._transports._exchange import Origin
from keeperhub_core import ConfigurationError
from tests.keeperhub_async.transports.peers import always, echo, response, tunnel
from tests.keeperhub_async.transports.shells import H11, KEY, Shell, post


def test_https_is_tunnelled_and_the_proxy_sees_no_key(kind, serve, certified, monkeypatch):
    server, proxy = serve(echo, certified()), serve(tunnel)
    monkeypatch.setenv("HTTPS_PROXY", f"http://me:pass@127.0.0.1:{proxy.port}")
    with Shell(kind) as shell:
        assert shell.exchange(post(server.url, b"hi")).body == b"hi"
    [connect] = proxy.requests
    assert connect.line == f"CONNECT 127.0.0.1:{server.port} HTTP/1.1"
    assert connect.headers["proxy-authorization"] == "Basic bWU6cGFzcw=="
    assert "authorization" not in connect.headers
    assert server.requests[0].headers["authorization"] == KEY


def test_a_refused_tunnel_sent_nothing(kind, serve, monkeypatch):
    monkeypatch.setenv("https_proxy", serve(always(response(status=407))).url)
    with Shell(kind) as shell:
        result = shell.exchange(post("https://127.0.0.1:9"))
    assert not result.sent
    assert "proxy" in result.cause.lower()


@pytest.mark.parametrize("kind", H11)
def test_the_certificate_is_verified_through_a_proxy(kind, serve, certified, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", serve(tunnel).url)
    with Shell(kind) as shell:
        result = shell.exchange(post(serve(echo, certified("other.test")).url))
    assert (result.sent, result.permanent) == (False, True)


def test_plain_loopback_never_goes_to_a_proxy(kind, serve, monkeypatch):
    server, proxy = serve(echo), serve(echo)
    monkeypatch.setenv("HTTP_PROXY", proxy.url)
    monkeypatch.setenv("ALL_PROXY", proxy.url)
    with Shell(kind) as shell:
        assert shell.exchange(post(server.url)).status == 200
    assert (len(server.requests), proxy.connections) == (1, [])


@pytest.mark.parametrize("kind", H11)
def test_an_unusable_proxy_is_permanent(kind, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "gopher://me:secret@127.0.0.1:9")
    with Shell(kind) as shell:
        result = shell.exchange(post("https://127.0.0.1:9"))
    assert (result.sent, result.permanent) == (False, True)
    assert "secret" not in result.cause


@pytest.mark.parametrize(
    ("no_proxy", "host", "exempt"),
    [
        ("", "api.test", False),
        ("*", "api.test", True),
        ("other.test, API.test", "api.test", True),
        (".api.test", "eu.api.test", True),
        ("*.api.test", "eu.api.test", True),
        ("api.test", "notapi.test", False),
        ("api.test:443", "api.test", True),
        ("api.test:8443", "api.test", False),
        ("192.0.2.0/24", "192.0.2.7", True),
        ("192.0.2.0/24", "198.51.100.7", False),
        ("::1", "::1", True),
        ("[::1]:443", "::1", True),
    ],
)
def test_no_proxy(monkeypatch, no_proxy, host, exempt):
    monkeypatch.setenv("HTTPS_PROXY", "127.0.0.1:9")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    chosen = Proxies().for_origin(Origin("https", host, 443))
    assert chosen == (None if exempt else "http://127.0.0.1:9")


@pytest.mark.parametrize("name", ["HTTPS_PROXY", "no_proxy", "SSL_CERT_FILE"])
def test_a_variable_in_quotes_is_named(monkeypatch, name):
    monkeypatch.setenv(name, '"secret"')
    with pytest.raises(ConfigurationError, match=f"{name} starts with a quote"):
        KeeperHub(api_key="kh_x")
