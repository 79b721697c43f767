"""Ways to make the sandbox break one assumption, by changing what reaches it or leaves it.

Each function stands in for ``Service.receive``. It is given the real method and the request.
"""

import json
from datetime import timedelta
from email.utils import format_datetime, parsedate_to_datetime
from typing import NamedTuple

from keeperhub_core.testing import Service


class Incoming(NamedTuple):
    method: str
    target: str
    headers: dict
    body: bytes

    @property
    def fields(self):
        return json.loads(self.body or "{}")

    @property
    def is_send(self):
        return "idempotency-key" in self.headers

    def without_key(self):
        return self._replace(headers={"authorization": self.headers["authorization"]})

    def as_send(self):
        return self._replace(body=json.dumps(self.fields | {"simulate": False}).encode())


def install(monkeypatch, server):
    real = Service.receive

    def receive(service, *request):
        return server(lambda each: real(service, *each), Incoming(*request))

    monkeypatch.setattr(Service, "receive", receive)


def editing(path, edit):
    """Return a server that lets ``edit`` change the JSON of each reply from ``path``."""

    def server(receive, request):
        delivery = receive(request)
        if request.target.partition("?")[0].endswith(path) and delivery.ready:
            body = json.loads(delivery.body)
            edit(body)
            delivery.body = json.dumps(body).encode()
        return delivery

    return server


def ignores_simulate(receive, request):
    return receive(request.as_send() if request.fields.get("simulate") else request)


def pays_behind_a_dry_run(receive, request):
    if request.fields.get("simulate") and "amount" in request.fields:
        receive(request.as_send())
    return receive(request)


def ignores_keys(receive, request):
    return receive(request.without_key() if request.is_send else request)


def ignores_keys_of_calls(receive, request):
    return receive(request.without_key() if "contract-call" in request.target else request)


def keys_include_the_body(receive, request):
    if request.is_send:
        request.headers["idempotency-key"] += request.fields.get("amount", "")
    return receive(request)


def pays_behind_a_conflict(receive, request):
    delivery = receive(request)
    if b"idempotency_conflict" in delivery.body:
        receive(request.without_key())
    return delivery


def forgets_key_number(number):
    """Return a server that does not store the nth key that it sees, the first time.

    For the second key that is a race between two requests. For the third it is a handler that
    drops its lock when the client disconnects.
    """
    keys = []

    def server(receive, request):
        key = request.headers.get("idempotency-key")
        if key and key not in keys:
            keys.append(key)
            if len(keys) == number:
                request = request.without_key()
        return receive(request)

    return server


def has_a_fast_clock(receive, request):
    delivery = receive(request)
    if "date" in delivery.headers:
        date = parsedate_to_datetime(delivery.headers["date"]) + timedelta(seconds=90)
        delivery.headers["date"] = format_datetime(date, usegmt=True)
    return delivery


def strips_rate_headers(receive, request):
    delivery = receive(request)
    delivery.headers.pop("x-ratelimit-remaining", None)
    return delivery


def hides_a_second_payment(node):
    """Return a server that makes each native transfer twice, and records it once."""
    keys = set()

    def server(receive, request):
        key, fields = request.headers.get("idempotency-key"), request.fields
        if key and key not in keys and "amount" in fields:
            keys.add(key)
            wei = int(fields["amount"].partition(".")[2].ljust(18, "0"))
            twin = {"from": node.wallet, "to": fields["recipientAddress"], "value": hex(wei)}
            node.rpc("eth_sendTransaction", twin)
        return receive(request)

    return server
