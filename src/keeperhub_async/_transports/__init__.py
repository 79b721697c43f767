"""Carries one request and its reply, and knows "never sent" from "may have been sent"."""

from keeperhub_async._transports._routing import (
    AsyncTransport,
    Transport,
    open_async_transport,
    open_transport,
)
from keeperhub_core._http import HttpRequest, is_loopback

__all__ = [
    "AsyncTransport",
    "HttpRequest",
    "Transport",
    "is_loopback",
    "open_async_transport",
    "open_transport",
]
