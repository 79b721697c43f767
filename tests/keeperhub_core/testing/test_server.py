"""The sandbox as a server: connections, threads, TLS and stopping."""

import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import httpx
import pytest
import trustme

from keeperhub_async.testing import Fault, Sandbox
from tests.keeperhub_core.testing.plain import TRANSFER, Wired, body


def wait_for(condition):
    while not condition():
        time.sleep(0.005)


def test_a_connection_is_kept_alive():
    with Sandbox() as sandbox, Wired(sandbox).connect() as connection:
        ports = set()
        for _ in range(3):
            connection.request("GET", "/api/chains")
            connection.getresponse().read()
            ports.add(connection.sock.getsockname())
    assert len(ports) == 1


def test_racing_sends_of_one_key_pay_once():
    with Sandbox(send_time=0.05) as sandbox, ThreadPoolExecutor(8) as pool:
        statuses = set(pool.map(lambda _: Wired(sandbox).send().status, range(16)))
    assert {202} <= statuses <= {202, 409}
    assert len(sandbox.payments) == 1


def test_a_handler_outlives_its_caller():
    with Sandbox(send_time=60) as sandbox:
        client = Wired(sandbox)
        with client.connect() as connection:
            connection.request("POST", TRANSFER, body(), client.auth)
        wait_for(lambda: sandbox.in_flight)
        assert sandbox.payments == []
        sandbox.advance(60)
        assert len(sandbox.payments) == 1


@pytest.mark.parametrize("fault", [Fault.HANG, Fault.DRIP, Fault.SLOW])
def test_stopping_ends_every_thread_and_frees_the_port(fault):
    before = set(threading.enumerate())
    sandbox = Sandbox()
    sandbox.inject(fault)
    with sandbox:
        client = Wired(sandbox)
        connection = client.connect().thing
        connection.request("POST", TRANSFER, body(), client.auth)
        wait_for(lambda: sandbox.requests)
    connection.close()
    wait_for(lambda: set(threading.enumerate()) <= before)
    with Sandbox(port=urlsplit(sandbox.url).port) as second:
        assert second.url == sandbox.url


@pytest.mark.anyio
async def test_https_from_an_event_loop():
    authority = trustme.CA()
    server, trust = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.issue_cert("127.0.0.1").configure_cert(server)
    authority.configure_trust(trust)
    async with Sandbox(ssl_context=server) as sandbox, httpx.AsyncClient(verify=trust) as http:
        assert sandbox.url.startswith("https://")
        assert (await http.get(sandbox.url + "/api/chains")).status_code == 200


def test_a_node_must_be_anvil_on_loopback():
    with pytest.raises(ValueError, match="loopback"):
        Sandbox(node_url="http://node.invalid:8545")
    with Sandbox() as not_a_node, pytest.raises(ConnectionError, match="anvil"):
        Sandbox(node_url=not_a_node.url)
