"""Plain HTTP clients for testing the model, which use nothing of the SDK."""

import http.client
import json
from contextlib import closing
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

USDC = "0x036cbd53842c5426634e7929541ec2318f3dcf7e"
PAYEE = "0x" + "12" * 20
TRANSFER = "/api/execute/transfer"
CALL = "/api/execute/contract-call"


class Reply(NamedTuple):
    status: int
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


def body(**changes):
    """One USDC on Base Sepolia. A field given as ``...`` is left out."""
    fields = {"chainId": 84532, "recipientAddress": PAYEE, "amount": "1", "tokenAddress": USDC}
    return json.dumps({k: v for k, v in (fields | changes).items() if v is not ...}).encode()


def abi(name, inputs=(), outputs=(), mutability="nonpayable", errors=()):
    """One function as a JSON ABI. A parameter is a type, "type name" or an ABI entry."""

    def parameters(items):
        return [
            dict(zip(("type", "name"), item.split(), strict=False)) if type(item) is str else item
            for item in items
        ]

    function = {"type": "function", "name": name, "stateMutability": mutability}
    function |= {"inputs": parameters(inputs), "outputs": parameters(outputs)}
    errors = [{"type": "error", "name": n, "inputs": parameters(types)} for n, types in errors]
    return [function, *errors]


class _Client:
    def __init__(self, service, api_key=None):
        self.service = service
        self.auth = {"Authorization": f"Bearer {api_key or service.api_key}"}

    def get(self, path, **query):
        return self.request("GET", f"{path}?{urlencode(query)}" if query else path, self.auth)

    def simulate(self, **changes):
        return self.request("POST", TRANSFER, self.auth, body(**{"simulate": True} | changes))

    def send(self, key="k", **changes):
        headers = self.auth | ({"Idempotency-Key": key} if key else {})
        return self.request("POST", TRANSFER, headers, body(**changes))

    def call(self, contract, entries, *args, key="k", **changes):
        """Call the first function of an ABI."""
        fields = {
            "chainId": 84532,
            "contractAddress": contract,
            "abi": json.dumps(entries),
            "functionName": entries[0]["name"],
            "functionArgs": json.dumps(args),
        }
        headers = self.auth | {"Idempotency-Key": key}
        return self.request("POST", CALL, headers, json.dumps(fields | changes).encode())

    def status(self, execution_id):
        return self.get(f"/api/execute/{execution_id}/status")

    def runs(self, **query):
        return self.get("/api/analytics/runs", source="direct", **query).json

    def latest(self):
        """The status of the newest execution."""
        return self.status(self.runs(range="30d")["runs"][0]["id"]).json


class Direct(_Client):
    """Calls a ``Service`` directly, and advances its clock until each reply is ready."""

    def start(self, key="k", **changes):
        headers = self.auth | {"Idempotency-Key": key}
        return self.service.receive("POST", TRANSFER, headers, body(**changes))

    def request(self, method, target, headers, content=b""):
        delivery = self.service.receive(method, target, headers, content)
        self.service.advance(delivery.ready_at - self.service.now)
        return Reply(delivery.status, delivery.headers, delivery.body)


class Wired(_Client):
    """Talks to a ``Sandbox`` over real sockets."""

    timeout = 10

    def connect(self):
        return closing(
            http.client.HTTPConnection(urlsplit(self.service.url).netloc, timeout=self.timeout)
        )

    def request(self, method, target, headers, content=None):
        with self.connect() as connection:
            connection.request(method, target, content, headers)
            reply = connection.getresponse()
            return Reply(reply.status, {k.lower(): v for k, v in reply.getheaders()}, reply.read())
