"""These fail first if a new httpx changes the private attributes that we rely on."""

import copy

import httpx
import pytest

from keeperhub_async._transports._httpx_guard import remove_proxies, uses_standard_transport
from tests.keeperhub_async.transports.peers import echo

URL = httpx.URL("http://127.0.0.1:9/")


@pytest.mark.parametrize("client_class", [httpx.Client, httpx.AsyncClient])
def test_a_custom_transport_is_told_from_the_standard_one(client_class):
    custom = httpx.MockTransport(None)
    client = client_class(verify=False, mounts={"https://": custom})
    assert uses_standard_transport(client, URL)
    assert not uses_standard_transport(client, URL.copy_with(scheme="https"))


def test_proxies_are_removed_from_the_copy_only(serve):
    server, proxy = serve(echo), serve(echo)
    with httpx.Client(proxy=proxy.url, verify=False) as client:
        copied = copy.copy(client)
        remove_proxies(copied)
        copied.get(server.url)
        assert (len(server.requests), len(proxy.requests)) == (1, 0)
        client.get(server.url)
        assert (len(server.requests), len(proxy.requests)) == (1, 1)
