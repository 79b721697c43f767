"""Sends one HTTP request and reads its reply.

Every transport gives three guarantees that httpx alone does not: the whole exchange ends by its
deadline, a request that was never sent is told apart from one that may have been, and the size of
a reply is capped. The default is h11 on a socket. httpx is used for a user's client or a proxy.
"""

from ._exchange import DEFAULT_PORTS, Exchange, ExchangeError, HttpRequest, is_loopback
from ._routing import AsyncTransport, Transport

__all__ = [
    "DEFAULT_PORTS",
    "AsyncTransport",
    "Exchange",
    "ExchangeError",
    "HttpRequest",
    "Transport",
    "is_loopback",
]
