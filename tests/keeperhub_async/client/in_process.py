"""The public client connected to the model with no sockets, so that a test can edit replies."""

import json

import httpx

from keeperhub_async import KeeperHub, MemoryJournal
from keeperhub_core import Policy
from keeperhub_core.testing import Service

BASE_URL = "http://127.0.0.1:9"
NODE_URL = f"{BASE_URL}/node"
POLICY = Policy(deadline=10, backoff=0.002, max_backoff=0.01)


class InProcess:
    """One model of KeeperHub and one journal, shared by every client that ``connect`` makes."""

    def __init__(self):
        self.service = Service(poll_interval=0.01, retry_after=0, rate_limit=None)
        self.journal = MemoryJournal()
        self.edit_status = lambda body: None
        """Called with each status reply's body, which it may change in place."""
        self.node = None
        """Called with a JSON-RPC method and its parameters. It returns the whole reply."""

    def connect(self, **settings):
        usual = {
            "api_key": self.service.api_key,
            "base_url": BASE_URL,
            "journal": self.journal,
            "policy": POLICY,
            "http_client": httpx.Client(transport=httpx.MockTransport(self._handle)),
        }
        return KeeperHub(**usual | settings)

    def _handle(self, request):
        if request.url == NODE_URL:
            call = json.loads(request.read())
            return _response(200, {}, json.dumps(self.node(call["method"], *call["params"])))
        target = request.url.raw_path.decode()
        delivery = self.service.receive(request.method, target, request.headers, request.read())
        if delivery.fate != "whole":
            raise httpx.ReadError("The connection was cut.")
        body = delivery.body.decode()
        if target.endswith("/status") and delivery.headers["content-type"] == "application/json":
            fields = json.loads(body)
            self.edit_status(fields)
            body = json.dumps(fields)
        return _response(delivery.status, delivery.headers, body)


def _response(status, headers, text):
    return httpx.Response(status, headers=headers, stream=httpx.ByteStream(text.encode()))
