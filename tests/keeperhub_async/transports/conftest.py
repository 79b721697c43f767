import contextlib
import socket
import ssl
import threading

import pytest
import trustme

from tests.keeperhub_async.transports.peers import PATIENCE, Server, stalled_listener
from tests.keeperhub_async.transports.shells import H11, HTTPX, Shell


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    authority = trustme.CA()
    authority.path = str(tmp_path_factory.mktemp("authority") / "roots.pem")
    authority.cert_pem.write_to_path(authority.path)
    return authority


@pytest.fixture(autouse=True)
def _trust_the_authority(authority, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", authority.path)


@pytest.fixture
def certified(authority):
    def certified(name="127.0.0.1", by=authority):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        by.issue_cert(name).configure_cert(context)
        return context

    return certified


@pytest.fixture
def serve():
    with contextlib.ExitStack() as stack:

        def serve(script, tls=None):
            server = Server(script, tls)
            stack.callback(server.stop)
            return server

        yield serve


@pytest.fixture
def closed_port():
    """A port that refuses connections. It is bound so that nothing else can take it."""
    with socket.socket() as sock:
        sock.bind(("127.0.0.1", 0))
        yield sock.getsockname()[1]


@pytest.fixture(params=H11 + HTTPX)
def kind(request):
    return request.param


@pytest.fixture
def shell(kind):
    with Shell(kind) as shell:
        yield shell


@pytest.fixture
def resolver(monkeypatch):
    """Replace DNS. Every name resolves to ``addresses``, once ``answer`` is set."""

    class Resolver:
        answer = threading.Event()
        asked = 0
        error = None
        addresses = ("127.0.0.1",)

        def __call__(self, host, port, *args, **kwargs):
            self.asked += 1
            self.answer.wait(PATIENCE)
            if self.error:
                raise self.error
            tcp = socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP, ""
            return [(*tcp, (address, port)) for address in self.addresses]

    real, resolver = socket.getaddrinfo, Resolver()

    def getaddrinfo(host, port, family=0, type=0, proto=0, flags=0):
        if flags & socket.AI_NUMERICHOST:  # trio asks this on its loop, and it needs no DNS
            return real(host, port, family, type, proto, flags)
        return resolver(host, port)

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    yield resolver
    resolver.answer.set()


@pytest.fixture
def stalled_port():
    with stalled_listener("127.0.0.1", 0) as port:
        yield port
