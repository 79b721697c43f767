"""The model's replies beside recordings of the live service, where those are at hand."""

import json

import pytest

from keeperhub_core.testing import Fault, Service
from tests.keeperhub_core.testing.plain import Direct
from tests.needs import need
from tests.paths import SHARED

CAPTURES = SHARED / "captures"
need(CAPTURES.is_dir(), "the recorded replies")

SAME_WORDS = ("status", "code", "failureKind", "success", "wouldRevert", "retryable", "field")


def last_status(client):
    client.send()
    return client.status(client.latest()["executionId"])


def twice(client):
    client.send()
    return client.send()


OLD = {"legacy": True}
CASES = {
    "execute-202-completed-no-hash": (OLD, None, Direct.send),
    "execute-202-failed-no-hash": ({}, Fault.NOT_BROADCAST, Direct.send),
    "execute-202-replay": (OLD, None, twice),
    "execute-400-missing-field": ({}, None, lambda c: c.send(chainId=...)),
    "execute-401-wrong-key": ({}, None, lambda c: Direct(c.service, "kh_wrong").send()),
    "execute-403-daily-cap": ({}, None, lambda c: c.send(tokenAddress=...)),
    "execute-409-conflict-null-original-id": ({}, Fault.CONFLICT, Direct.send),
    "execute-409-conflict-with-original-id": ({}, Fault.CONFLICT_WITH_ID, Direct.send),
    "execute-409-in-progress": ({}, Fault.IN_PROGRESS, Direct.send),
    "other-200-user-wallet": ({}, None, lambda c: c.get("/api/user")),
    "other-404-no-list-route": ({}, None, lambda c: c.get("/api/executions")),
    "simulate-200-ok": ({}, None, lambda c: c.simulate(tokenAddress=...)),
    "simulate-ok-erc20-returns-true": ({}, None, Direct.simulate),
    "simulate-400-insufficient-balance": (
        {},
        None,
        lambda c: c.simulate(tokenAddress=..., amount="11"),
    ),
    "status-404-execution-not-found": ({}, None, lambda c: c.status("unknown")),
    "status-completed-contract-call-sponsored": (OLD, None, last_status),
    "status-failed-no-hash-erc20-balance": (OLD, Fault.NOT_BROADCAST, last_status),
}


def recorded(name):
    return json.loads((CAPTURES / f"{name}.json").read_text())


def shape(value):
    if isinstance(value, list):
        return [shape(item) for item in value]
    if isinstance(value, dict):
        # A result differs by route, and originalError is a library's dump.
        return {k: shape(v) for k, v in value.items() if k not in ("result", "originalError")}
    return type(value)


@pytest.mark.parametrize("name", CASES)
def test_replies_have_the_recorded_shape(name):
    options, fault, ask = CASES[name]
    service = Service(**options)
    if fault:
        service.inject(fault)
    reply, capture = ask(Direct(service)), recorded(name)
    assert reply.status == (capture["http_status"] or 200)
    assert shape(reply.json) == shape(capture["body"])
    assert [reply.json.get(k) for k in SAME_WORDS] == [capture["body"].get(k) for k in SAME_WORDS]
    if capture["request"] != "simulate":  # That recording is of another route's dry run.
        limits = {h for h in capture["headers"] if h.startswith(("x-ratelimit", "x-poll"))}
        assert limits <= reply.headers.keys()


def test_chains_agree_with_the_recording(client):
    ours = {chain["chainId"]: chain for chain in client.get("/api/chains").json}
    for chain in recorded("chains-200")["body"]:
        for field in ("symbol", "chainType", "explorerUrl", "isTestnet", "isEnabled"):
            assert ours[chain["chainId"]][field] == chain[field]
