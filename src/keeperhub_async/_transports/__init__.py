"""Carries one request and its reply, and knows "never sent" from "may have been sent"."""

from ._exchange import HttpRequest, is_loopback
from ._routing import (
    AsyncTransport,
    Transport,
    open_async_transport,
    open_transport,
)

__all__ = [
    "AsyncTransport",
    "HttpRequest",
    "Transport",
    "is_loopback",
    "open_async_transport",
    "open_transport",
]
