"""Puts every transport behind one blocking interface, so that one test can cover them all."""

import contextlib
import functools

import anyio.from_thread
import httpx

from keeperhub_async._transports import AsyncTransport, HttpRequest, Transport
from keeperhub_async._transports._environment import tls_context
from tests.keeperhub_async.transports.peers import PATIENCE

KEY = "Bearer kh_secret"
H11 = ["h11-sync", "h11-asyncio", "h11-trio"]
HTTPX = ["httpx-sync", "httpx-asyncio", "httpx-trio"]


def post(url, body=b"{}", headers=(("Authorization", KEY),)):
    return HttpRequest(method="POST", url=url, headers=headers, body=body)


class Shell(contextlib.ExitStack):
    def __init__(self, kind, **client_options):
        super().__init__()
        library, backend = kind.split("-")
        self.client = self.portal = None
        if library == "httpx":
            make = httpx.Client if backend == "sync" else httpx.AsyncClient
            self.client = make(verify=tls_context(), **client_options)
        if backend == "sync":
            self.transport = Transport(self.client)
            self.close_transport = self.transport.close
            if self.client:
                self.callback(self.client.close)
        else:
            self.portal = self.enter_context(anyio.from_thread.start_blocking_portal(backend))
            self.transport = AsyncTransport(self.client)
            self.close_transport = functools.partial(self.portal.call, self.transport.aclose)
            if self.client:
                self.callback(self.portal.call, self.client.aclose)
        self.callback(self.close_transport)

    def exchange(self, request, timeout=PATIENCE, **options):
        call = functools.partial(self.transport.exchange, request, timeout=timeout, **options)
        return self.portal.call(call) if self.portal else call()
