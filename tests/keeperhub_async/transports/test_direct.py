"""What is particular to the h11 transport: its pool, its connecting and its imports."""

import asyncio
import os
import socket
import ssl
import subprocess
import sys

import anyio
import pytest

from keeperhub_async._transports import _pool, _tls, is_loopback, open_async_transport
from tests.keeperhub_async.transports.peers import PATIENCE, always, echo, response, until
from tests.keeperhub_async.transports.shells import H11, post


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
    sock = shell.transport._direct._pool._idle["http", "127.0.0.1", servers[0].port][0].sock
    assert sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
    shell.close_transport()
    until(lambda: all(server.finished for server in servers))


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


def test_an_answer_that_comes_before_the_request_ends_is_read(shell, serve):
    def refuse(server, sock):
        sock.recv(1)
        sock.sendall(response(status=413))

    assert shell.exchange(post(serve(refuse).url, bytes(16 << 20))).status == 413


def test_dead_addresses_give_way_to_the_next(shell, serve, resolver, stalled_port, closed_port):
    resolver.ports = [closed_port, stalled_port, serve(echo).port]
    resolver.answer.set()
    assert shell.exchange(post("http://localhost:9")).status == 200


@pytest.mark.anyio
async def test_a_burst_shares_one_lookup_and_its_connections_are_reused(serve, resolver):
    server, transport, statuses = serve(echo), open_async_transport(None, []), []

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
    assert (statuses, resolver.asked, len(server.connections)) == ([200] * 60, 1, 30)


@pytest.mark.anyio
async def test_a_cancelled_task_writes_nothing(serve):
    server, transport = serve(echo), open_async_transport(None, [])
    await transport.exchange(post(server.url), timeout=PATIENCE)
    with anyio.CancelScope() as scope:
        scope.cancel()
        await transport.exchange(post(server.url), timeout=PATIENCE)
    await transport.aclose()
    until(lambda: server.finished)
    assert (scope.cancelled_caught, len(server.requests)) == (True, 1)


def test_a_connection_outlives_its_event_loop(serve, certified):
    server, transport = serve(echo, certified()), open_async_transport(None, [])
    for _ in range(2):
        assert asyncio.run(transport.exchange(post(server.url), timeout=PATIENCE)).status == 200
    asyncio.run(transport.aclose())
    assert len(server.connections) == 1


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_leaves_the_parents_connection_alone(serve, certified):
    def name_the_connection(server, sock):
        always(response(b"%d" % server.connections.index(sock)))(server, sock)

    code = """if True:
        import os, sys, warnings
        from keeperhub_async._transports import HttpRequest, open_transport
        warnings.simplefilter("ignore", DeprecationWarning)
        transport = open_transport(None, [])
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
        from keeperhub_async._transports import HttpRequest, open_transport
        request = HttpRequest(method="GET", url=sys.argv[1], headers=())
        print(open_transport(None, [request.url]).exchange(request, timeout=20).status)
        print(*{"anyio", "asyncio", "httpx", "urllib.request"} & set(sys.modules))
    """
    assert run_script(code, serve(echo, certified()).url) == ["200"]


def test_certifi_stands_in_only_where_there_are_no_roots_and_none_were_chosen(monkeypatch):
    monkeypatch.setattr(
        ssl, "create_default_context", lambda: ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    )
    no_paths = ssl.get_default_verify_paths()._replace(capath=None)
    monkeypatch.setattr(ssl, "get_default_verify_paths", lambda: no_paths)
    assert _tls._context.__wrapped__(None, None).get_ca_certs()
    assert not _tls._context.__wrapped__("chosen.pem", None).get_ca_certs()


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
