"""The default h11 transport: its pool, how it connects, and what it imports."""

import asyncio
import functools
import os
import socket
import ssl
import subprocess
import sys

import anyio
import pytest

from keeperhub_async._transports import (
    AsyncTransport,
    Transport,
    _environment,
    _pool,
    _sync_sockets,
    is_loopback,
)
from keeperhub_core.machine import NoReply
from tests.keeperhub_async.transports.peers import (
    PATIENCE,
    always,
    echo,
    response,
    stalled_listener,
    until,
)
from tests.keeperhub_async.transports.shells import H11, post

pytestmark = pytest.mark.slow


@pytest.fixture(params=H11)
def kind(request):
    return request.param


def run_script(code, *args):
    command = [sys.executable, "-W", "error::ResourceWarning", "-c", code, *args]
    done = subprocess.run(command, capture_output=True, text=True, timeout=3 * PATIENCE)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


def test_each_origin_keeps_its_connection_until_close(shell, serve):
    servers = [serve(echo), serve(echo)]
    for server in servers * 2:
        assert shell.exchange(post(server.url)).status == 200
    assert [(len(s.connections), len(s.requests)) for s in servers] == [(1, 2), (1, 2)]
    shell.close_transport()
    until(lambda: all(server.finished for server in servers))


def test_a_blocking_socket_does_not_delay_small_writes(serve):
    server, transport = serve(echo), Transport()
    transport.exchange(post(server.url), timeout=PATIENCE)
    [(sock, _)] = transport._sockets._pool.take(("http", "127.0.0.1", server.port))
    with sock:
        assert sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


def test_an_idle_connection_expires(shell, serve, monkeypatch):
    server = serve(echo)
    shell.exchange(post(server.url))
    monkeypatch.setattr(_pool, "IDLE_SECONDS", 0)
    assert shell.exchange(post(server.url)).status == 200
    assert len(server.connections) == 2


def test_a_connection_in_doubt_is_not_reused(shell, serve):
    for raw in response(headers=b"Connection: close\r\n"), response() + response(b"spare"):
        server = serve(always(raw))
        assert [shell.exchange(post(server.url)).body for _ in range(2)] == [b"ok", b"ok"]
        assert len(server.connections) == 2


def test_an_answer_that_comes_before_the_request_ends_is_read(shell, kind, serve):
    def refuse(server, sock):
        sock.recv(1)
        sock.sendall(response(status=413))

    result = shell.exchange(post(serve(refuse).url, bytes(16 << 20)))
    if kind == "h11-asyncio" and isinstance(result, NoReply):
        assert result.sent  # asyncio discards unread data when a write fails.
    else:
        assert result.status == 413


@pytest.mark.skipif(sys.platform != "linux", reason="needs several loopback addresses")
def test_dead_addresses_give_way_to_the_next(shell, serve, resolver, monkeypatch):
    monkeypatch.setattr(_sync_sockets, "SECONDS_PER_ADDRESS", 0.25)
    port = serve(echo).port
    resolver.addresses = ["127.0.0.2", "127.0.0.3", "127.0.0.1"]
    resolver.answer.set()
    with socket.socket() as refusing, stalled_listener("127.0.0.3", port):
        refusing.bind(("127.0.0.2", port))
        assert shell.exchange(post(f"http://localhost:{port}")).status == 200


@pytest.mark.anyio
async def test_the_connections_of_a_burst_are_reused(serve, resolver):
    server, transport, statuses = serve(echo), AsyncTransport(), []

    async def one():
        request = post(f"http://localhost:{server.port}")
        statuses.append((await transport.exchange(request, timeout=PATIENCE)).status)

    for _ in range(2):
        async with anyio.create_task_group() as tasks:
            for _ in range(30):
                tasks.start_soon(one)
            await anyio.wait_all_tasks_blocked()
            resolver.answer.set()
    await transport.aclose()
    assert (statuses, len(server.connections)) == ([200] * 60, 30)


@pytest.mark.anyio
async def test_a_cancelled_task_writes_nothing(serve):
    server, transport = serve(echo), AsyncTransport()
    await transport.exchange(post(server.url), timeout=PATIENCE)
    with anyio.CancelScope() as scope:
        scope.cancel()
        await transport.exchange(post(server.url), timeout=PATIENCE)
    await transport.aclose()
    until(lambda: server.finished)
    assert (scope.cancelled_caught, len(server.requests)) == (True, 1)


@pytest.mark.filterwarnings("error")
def test_a_transport_outlives_its_event_loop_and_leaks_no_connection(serve, certified):
    server, transport = serve(echo, certified()), AsyncTransport()
    exchange = functools.partial(transport.exchange, post(server.url), timeout=PATIENCE)
    for backend in ("asyncio", "asyncio", "trio", "trio"):
        assert anyio.run(exchange, backend=backend).status == 200
        until(lambda: len(server.finished) == len(server.connections))
    asyncio.run(transport.aclose())


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_leaves_the_parents_connection_alone(serve, certified):
    def name_the_connection(server, sock):
        always(response(b"%d" % server.connections.index(sock)))(server, sock)

    code = """if True:
        import os, sys, warnings
        from keeperhub_async._transports import HttpRequest, Transport
        warnings.simplefilter("ignore", DeprecationWarning)
        transport = Transport()
        def ask():
            request = HttpRequest(method="GET", url=sys.argv[1], headers=())
            print(transport.exchange(request, timeout=20).body.decode(), flush=True)
        ask()
        if os.fork():
            os.wait()
        ask()
        transport.close()
    """
    assert run_script(code, serve(name_the_connection, certified()).url) == ["0", "1", "0"]


def test_the_blocking_shell_imports_nothing_heavy(serve, certified):
    code = """if True:
        import sys
        from keeperhub_async._transports import HttpRequest, Transport
        request = HttpRequest(method="GET", url=sys.argv[1], headers=())
        print(Transport().exchange(request, timeout=20).status)
        print(*{"anyio", "asyncio", "httpx", "urllib.request"} & set(sys.modules))
    """
    assert run_script(code, serve(echo, certified()).url) == ["200"]


def test_certifi_stands_in_only_where_there_are_no_roots_and_none_were_chosen(monkeypatch):
    monkeypatch.setattr(
        ssl, "create_default_context", lambda: ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    )
    no_paths = ssl.get_default_verify_paths()._replace(capath=None)
    monkeypatch.setattr(ssl, "get_default_verify_paths", lambda: no_paths)
    assert _environment._context.__wrapped__(None, None).get_ca_certs()
    assert not _environment._context.__wrapped__("chosen.pem", None).get_ca_certs()


def test_loopback_is_only_what_cannot_leave_the_machine():
    inside = [
        "localhost",
        "LOCALHOST",
        "127.0.0.1",
        "127.9.9.9",
        "::1",
        "[::1]",
        "::ffff:127.0.0.1",
    ]
    outside = ["", "0.0.0.0", "192.0.2.1", "127.0.0.1.test", "localhost.test", "a.localhost"]
    assert [host for host in inside + outside if is_loopback(host)] == inside
