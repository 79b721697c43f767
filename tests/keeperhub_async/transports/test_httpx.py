"""A user's httpx client keeps the contract however it is set up."""

import logging
import threading

import httpx
import pytest

from keeperhub_async._transports import AsyncTransport, Transport
from keeperhub_core import ConfigurationError
from tests.keeperhub_async.transports.peers import PATIENCE, always, echo, once, response
from tests.keeperhub_async.transports.shells import HTTPX, KEY, Shell, post


@pytest.fixture(params=HTTPX[:2])
def kind(request):
    return request.param


def hooks(kind, event, function):
    async def awaitable(argument):
        function(argument)

    return {event: [function if kind == "httpx-sync" else awaitable]}


class Retrying(httpx.HTTPTransport):
    def handle_request(self, request):
        try:
            return super().handle_request(request)
        except httpx.TransportError:
            return super().handle_request(request)


class AsyncRetrying(httpx.AsyncHTTPTransport):
    async def handle_async_request(self, request):
        try:
            return await super().handle_async_request(request)
        except httpx.TransportError:
            return await super().handle_async_request(request)


def test_the_wrong_kind_of_client_is_refused():
    transport = httpx.MockTransport(None)
    with pytest.raises(ConfigurationError, match=r"must be an httpx\.Client"):
        Transport(httpx.AsyncClient(transport=transport))
    with pytest.raises(ConfigurationError, match=r"must be an httpx\.AsyncClient"):
        AsyncTransport(httpx.Client(transport=transport))


def test_the_clients_settings_do_not_change_what_is_sent(kind, serve):
    server = serve(always(response(status=307, headers=b"Location: /b\r\nSet-Cookie: c=d\r\n")))
    with Shell(
        kind,
        auth=("their", "password"),
        headers={"Authorization": "theirs", "X-Gateway": "kept"},
        cookies={"a": "b"},
        params={"their": "query"},
        follow_redirects=True,
        timeout=1e-9,
    ) as shell:
        assert shell.exchange(post(server.url)).status == 307
        assert shell.exchange(post(server.url, headers=())).status == 307
        shell.close_transport()
        assert not shell.client.is_closed
        assert dict(shell.client.cookies) == {"a": "b"}
        assert shell.client.event_hooks == {"request": [], "response": []}
    ours, bare = server.requests
    assert ours.line == "POST / HTTP/1.1"
    assert (ours.headers["authorization"], ours.headers["x-gateway"]) == (KEY, "kept")
    assert not {"authorization", "cookie"} & set(bare.headers)


def test_a_hook_cannot_replace_the_key(kind, serve):
    server = serve(echo)
    sign = hooks(kind, "request", lambda r: r.headers.update({"Authorization": "x", "X-Id": "1"}))
    with Shell(kind, event_hooks=sign) as shell:
        shell.exchange(post(server.url))
    [seen] = server.requests
    assert (seen.headers["authorization"], seen.headers["x-id"]) == (KEY, "1")


def test_a_hook_that_raises_for_the_status_does_not_lose_the_reply(kind, serve):
    with Shell(kind, event_hooks=hooks(kind, "response", httpx.Response.raise_for_status)) as shell:
        reply = shell.exchange(post(serve(always(response(b"why", 409))).url))
    assert (reply.status, reply.body) == (409, b"why")


def test_a_hook_can_still_read_the_body(serve):
    bodies = []
    with Shell(
        "httpx-sync", event_hooks={"response": [lambda r: bodies.append(r.read())]}
    ) as shell:
        assert shell.exchange(post(serve(echo).url, b"hi")).body == b"hi"
    assert bodies == [b"hi"]


def test_a_request_hook_that_raises_sent_nothing(kind, serve):
    def refuse(request):
        raise ValueError(request.url)

    with Shell(kind, event_hooks=hooks(kind, "request", refuse)) as shell:
        result = shell.exchange(post(f"{serve(echo).url}/secret"))
    assert (result.sent, result.cause) == (False, "the exchange failed (ValueError)")


def test_a_retrying_transport_writes_only_once(kind, serve):
    server = serve(once(b""))
    with Shell(kind, transport=Retrying() if kind == "httpx-sync" else AsyncRetrying()) as shell:
        result = shell.exchange(post(server.url))
    assert (result.sent, len(server.requests)) == (True, 1)
    assert "repeat" in result.cause


def test_a_custom_transport_is_used_but_its_failures_prove_nothing(kind):
    def handle(request):
        if request.url.path == "/fail":
            raise httpx.ConnectError("perhaps on its second try")
        return httpx.Response(201, content=request.content)

    with Shell(kind, transport=httpx.MockTransport(handle)) as shell:
        assert shell.exchange(post("http://127.0.0.1:9/", b"hi")).body == b"hi"
        assert shell.exchange(post("http://127.0.0.1:9/fail")).sent
        assert not shell.exchange(post("http://127.0.0.1:9/"), write_within=-1).sent


def test_an_abandoned_request_never_reaches_the_transport():
    release, threads, handled = threading.Event(), [], []

    def stall(request):
        threads.append(threading.current_thread())
        release.wait(PATIENCE)

    transport = httpx.MockTransport(handled.append)
    with Shell("httpx-sync", transport=transport, event_hooks={"request": [stall]}) as shell:
        while not threads:  # on a loaded machine the time can run out before the hook
            assert not shell.exchange(post("http://127.0.0.1:9/"), timeout=0.05).sent
        release.set()
        threads[0].join(PATIENCE)
    assert (threads[0].daemon, handled) == (True, [])


def test_the_users_own_requests_are_still_logged(serve, caplog):
    caplog.set_level(logging.INFO)
    server = serve(echo)
    with Shell("httpx-sync") as shell:
        shell.exchange(post(f"{server.url}/ours"))
        shell.client.get(f"{server.url}/theirs")
    assert ("/theirs" in caplog.text, "/ours" in caplog.text) == (True, False)
