"""A reply is read the same however its bytes are cut."""

import pytest

from keeperhub_async._transports._exchange import Exchange, HttpRequest

REQUEST = HttpRequest(method="POST", url="http://127.0.0.1/", headers=(), body=b"{}")
REST = b"Content-Length: 2\r\n\r\nok"


@pytest.mark.parametrize(
    "interim", [b"", b"HTTP/1.1 100 Continue\r\n\r\n", b"HTTP/1.0 103\r\nLink: </a>\r\n\r\n" * 2]
)
@pytest.mark.parametrize(
    ("head", "reusable"),
    [
        (b"HTTP/1.1 200 OK\r\n", True),
        (b"HTTP/1.1 200 OK\r\nConnection: close\r\n", False),
        (b"HTTP/1.0 200 OK\r\n", False),
    ],
)
def test_packets_of_every_size(interim, head, reusable):
    raw = interim + head + REST
    for size in range(1, len(raw) + 1):
        exchange = Exchange(REQUEST)
        *early, reply = (exchange.receive(raw[at : at + size]) for at in range(0, len(raw), size))
        assert not any(early)
        assert (reply.status, reply.body, exchange.reusable) == (200, b"ok", reusable), size
