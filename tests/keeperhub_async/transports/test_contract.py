"""What every transport promises, over real sockets."""

import gzip
import logging
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import trustme

from keeperhub_async._transports import HttpRequest
from keeperhub_async._transports._exchange import MAX_REPLY_BYTES
from keeperhub_core.machine import NoReply
from tests.keeperhub_async.transports import peers
from tests.keeperhub_async.transports.peers import PATIENCE, always, echo, once, response, until
from tests.keeperhub_async.transports.shells import KEY, post

# Trio warns of the generators that httpx itself leaves unfinished when a body is cut short.
pytestmark = pytest.mark.filterwarnings("ignore:Async generator 'http(x|core):ResourceWarning")

SHORT = 0.04
ENDLESS = b"HTTP/1.1 200 X\r\nContent-Length: 999999999\r\n\r\n"


def times_out(shell, request):
    started = time.monotonic()
    result = shell.exchange(request, timeout=SHORT)
    assert time.monotonic() - started < PATIENCE / 4  # the peer would hold out for longer
    assert (result.cause, result.permanent) == ("timed out", False)
    return result


def test_a_request_and_its_reply_arrive_whole(shell, serve):
    server = serve(always(response(b"no", 409, b"X-Twice: a\r\nX-Twice: b\r\n")))
    reply = shell.exchange(post(f"{server.url}/a%2Fb/é?q=1#fragment", b"body"))
    assert (reply.status, reply.headers["x-twice"], reply.body) == (409, "a, b", b"no")
    [seen] = server.requests
    assert (seen.line, seen.body) == ("POST /a%2Fb/%C3%A9?q=1 HTTP/1.1", b"body")
    assert seen.headers["host"] == f"127.0.0.1:{server.port}"
    assert seen.headers["authorization"] == KEY

    shell.exchange(HttpRequest(method="GET", url=server.url, headers=()), timeout=float("inf"))
    assert server.requests[1].line == "GET / HTTP/1.1"
    assert len(server.connections) == 1


def test_every_framing_is_read(shell, serve):
    for raw in [
        b"HTTP/1.1 200 X\r\nTransfer-Encoding: chunked\r\n\r\n1\r\no\r\n1\r\nk\r\n0\r\n\r\n",
        b"HTTP/1.0 200 X\r\n\r\nok",
        b"HTTP/1.1 103 X\r\n\r\n" + response(),
        response(gzip.compress(b"ok"), headers=b"Content-Encoding: gzip\r\n"),
    ]:
        assert shell.exchange(post(serve(once(raw)).url)).body == b"ok", raw


def test_a_broken_reply_leaves_the_send_open_and_is_not_retried(shell, serve):
    for raw in [
        b"",
        b"HTTP/1.1 20",
        response()[:-1],
        b"kh_secret\r\n\r\n",
        b"HTTP/1.1 101 X\r\n\r\n",
        b"HTTP/1.1 200 X\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n",
        response(gzip.compress(b"ok")[:-4], headers=b"Content-Encoding: gzip\r\n"),
    ]:
        server = serve(once(raw))
        result = shell.exchange(post(server.url))
        assert (result.sent, result.permanent, len(server.requests)) == (True, False, 1), raw
        assert "secret" not in result.cause


def test_a_reused_connection_that_dies_is_not_retried(shell, serve):
    def answer_only_the_first(server, sock):
        once(response())(server, sock)
        server.read(sock)

    server = serve(answer_only_the_first)
    assert shell.exchange(post(server.url)).status == 200
    assert shell.exchange(post(server.url)).sent
    assert len(server.requests) == 2


@pytest.mark.parametrize("tls", [False, True])
def test_a_stale_connection_is_noticed_before_writing(shell, serve, certified, tls):
    server = serve(once(response()), certified() if tls else None)
    assert shell.exchange(post(server.url)).status == 200
    until(lambda: server.finished)
    assert shell.exchange(post(server.url)).status == 200


def test_a_redirect_is_not_followed(shell, serve):
    server = serve(always(response(status=307, headers=b"Location: /elsewhere\r\n")))
    assert shell.exchange(post(server.url)).status == 307
    assert len(server.requests) == 1


def test_a_reply_is_capped_before_and_after_decompression(shell, serve):
    packed = gzip.compress(bytes(MAX_REPLY_BYTES + 1), 1)
    for script in [
        peers.repeating(ENDLESS, bytes(65536), 0),
        once(response(packed, headers=b"Content-Encoding: gzip\r\n")),
    ]:
        result = shell.exchange(post(serve(script).url))
        assert result == NoReply(sent=True, cause="the reply is larger than 4 MiB")


def test_a_refused_connection_sent_nothing(shell, closed_port):
    result = shell.exchange(post(f"http://127.0.0.1:{closed_port}/secret"))
    assert result == NoReply(sent=False, cause="connection refused")


def test_an_unknown_name_sent_nothing(shell, resolver):
    resolver.error = socket.gaierror(socket.EAI_NONAME, "unknown")
    resolver.answer.set()
    result = shell.exchange(post("http://localhost:9"))
    assert result == NoReply(sent=False, cause="the host name could not be resolved")


@pytest.mark.parametrize(
    "script",
    [
        peers.silent,
        peers.repeating(b"HTTP/1.1 200 X\r\nX: ", b"x", 0.005),
        peers.repeating(ENDLESS, b"x", 0.005),
        peers.repeating(b"", b"HTTP/1.1 103 X\r\n\r\n" * 20, 0.001),
    ],
    ids=["silence", "dripped head", "dripped body", "endless hints"],
)
def test_the_timeout_bounds_the_reply(shell, serve, script):
    server = serve(script)
    # On a loaded machine the time can run out before the write.
    assert times_out(shell, post(server.url)).sent or not server.requests


def test_the_timeout_bounds_a_peer_that_does_not_read(shell, serve):
    times_out(shell, post(serve(peers.deaf).url, bytes(16 << 20)))


def test_the_timeout_bounds_the_connect_and_the_handshake(shell, serve, stalled_port):
    for port in stalled_port, serve(peers.deaf).port:
        assert not times_out(shell, post(f"https://127.0.0.1:{port}")).sent


def test_the_timeout_bounds_slow_dns_and_nothing_is_written_later(shell, serve, resolver):
    server = serve(echo)
    before = set(threading.enumerate())
    assert not times_out(shell, post(f"http://localhost:{server.port}")).sent
    ours = [t for t in set(threading.enumerate()) - before if t.name.startswith("keeperhub")]
    resolver.answer.set()
    for thread in ours:
        thread.join(PATIENCE)
    until(lambda: len(server.finished) == len(server.connections))
    assert not server.requests


@pytest.mark.parametrize("clock", ["time", "monotonic"])
def test_nothing_is_written_late_by_either_clock(shell, serve, resolver, monkeypatch, clock):
    server, real = serve(echo), getattr(time, clock)
    monkeypatch.setattr(time, clock, lambda: real() + (600 if resolver.asked else 0))
    resolver.answer.set()
    result = shell.exchange(post(f"http://localhost:{server.port}"), 9000, write_within=540)
    assert result == NoReply(sent=False, cause="it became too late to send")
    until(lambda: server.finished)
    assert not server.requests


def test_a_pooled_connection_is_held_to_the_same_limits(shell, serve):
    server = serve(echo)
    assert shell.exchange(post(server.url), write_within=540).status == 200
    assert not shell.exchange(post(server.url), write_within=-1).sent
    assert not shell.exchange(post(server.url), timeout=0).sent
    assert not shell.exchange(post(server.url), is_withdrawn=lambda: True).sent
    assert len(server.requests) == 1


def test_tls_carries_large_bodies_on_one_connection(shell, serve, certified):
    server, body = serve(echo, certified()), bytes(range(256)) * 2000
    assert [shell.exchange(post(server.url, body)).body for _ in range(2)] == [body, body]
    assert len(server.connections) == 1


def test_a_handshake_that_the_server_cuts_short_sent_nothing(shell, serve):
    for script in (lambda server, sock: None), (lambda server, sock: sock.recv(65536)):
        result = shell.exchange(post(f"https://127.0.0.1:{serve(script).port}"))
        assert (result.sent, result.permanent) == (False, False)


def test_a_reply_that_is_cut_short_under_tls_leaves_the_send_open(shell, serve, certified):
    assert shell.exchange(post(serve(once(response()[:-1]), certified()).url)).sent


def test_a_bad_certificate_is_permanent(shell, serve, certified):
    for context, words in [
        (certified(by=trustme.CA()), "does not verify"),
        (certified("other.test"), "another host"),
    ]:
        server = serve(echo, context)
        result = shell.exchange(post(server.url))
        assert (result.sent, result.permanent, server.requests) == (False, True, [])
        assert words in result.cause


def test_the_secrets_of_a_url_reach_the_node_and_no_log(shell, serve, caplog):
    caplog.set_level(logging.DEBUG)
    server = serve(echo)
    url = f"http://me:p%40ss@127.0.0.1:{server.port}/secret?key=secret"
    assert shell.exchange(post(url, headers=())).status == 200
    assert server.requests[0].headers["authorization"] == "Basic bWU6cEBzcw=="
    assert "secret" not in caplog.text
    assert str(server.port) not in caplog.text


def test_what_cannot_be_sent_safely_is_refused(shell, resolver):
    resolver.error = AssertionError("no look-up should start")
    resolver.answer.set()
    for request in [
        post("http://secret.test/"),
        post("http://me:secret@node.test/", headers=()),
        post("ftp://localhost/secret"),
        post("http://localhost:secret/"),
        post("https://secret..test/"),
        post("secret"),
        post("http://localhost:9", headers=(("Authorization", "secret\r\nX: y"),)),
        post("http://localhost:9", headers=(("Authorization", "secret…"),)),
    ]:
        result = shell.exchange(request)
        assert (result.sent, result.permanent, resolver.asked) == (False, True, 0)
        assert "secret" not in result.cause + repr(request)


def test_concurrent_requests_each_get_their_own_reply(shell, serve):
    server, bodies = serve(echo), [b"%d" % number for number in range(32)]
    with ThreadPoolExecutor(8) as threads:
        replies = threads.map(lambda body: shell.exchange(post(server.url, body)).body, bodies)
        assert list(replies) == bodies


@pytest.mark.parametrize("kind", ["h11-asyncio", "h11-trio", "httpx-asyncio", "httpx-trio"])
@pytest.mark.parametrize("scheme", ["http", "https"], ids=["reading", "shaking hands"])
def test_cancellation_gets_through_and_drops_the_connection(shell, serve, scheme):
    heard = threading.Event()

    def listen(server, sock):
        while sock.recv(65536):
            heard.set()

    server = serve(listen)
    request = post(f"{scheme}://127.0.0.1:{server.port}")
    task = shell.portal.start_task_soon(lambda: shell.transport.exchange(request, timeout=90))
    assert heard.wait(PATIENCE)
    assert task.cancel()
    until(lambda: server.finished)


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
@pytest.mark.parametrize("kind", ["h11-sync", "httpx-sync"])
def test_ctrl_c_gets_through_and_drops_the_connection(shell, serve):
    def interrupt(server, sock):
        server.read(sock)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        sock.sendall(ENDLESS)
        while not server.stopping.wait(0.005):
            sock.sendall(b"x")

    server = serve(interrupt)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            shell.exchange(post(server.url), timeout=90)
    finally:
        signal.signal(signal.SIGINT, previous)
    until(lambda: server.finished)
