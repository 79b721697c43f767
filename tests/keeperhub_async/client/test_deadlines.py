"""One deadline bounds a call, and an interrupted call loses nothing."""

import socket
import time

import anyio
import pytest

from keeperhub_async import AsyncKeeperHub
from keeperhub_async.testing import Fault
from keeperhub_core import Failed, Limits, Succeeded, Unknown
from tests.support import QUICK, invoice, kinds, sends

pytestmark = [pytest.mark.sockets, pytest.mark.slow]

DEADLINE = 0.7


def timed(hub, **options):
    start = time.monotonic()
    outcome = hub.transfer(invoice(), deadline=DEADLINE, **options)
    assert time.monotonic() - start < DEADLINE + 0.25
    return outcome


@pytest.mark.parametrize("fault", [Fault.HANG, Fault.DRIP])
@pytest.mark.parametrize(("on", "kind"), [("simulate", Failed), ("send", Unknown)])
def test_the_deadline_holds_against_a_silent_or_dripping_server(hub, sandbox, fault, on, kind):
    hub.list()  # Creating the journal is not what is timed.
    sandbox.inject(fault, on=on, times=None)
    outcome = timed(hub)
    assert isinstance(outcome, kind)
    assert outcome.next_step == ("later" if kind is Failed else "retry")
    sandbox.clear_faults()
    assert isinstance(hub.transfer(invoice()), Succeeded)
    assert len(sandbox.payments) == 1


def test_the_deadline_holds_against_slow_dns(connect, sandbox, monkeypatch):
    hub = connect(base_url=sandbox.url.replace("127.0.0.1", "localhost"))
    hub.list()

    def getaddrinfo(host, port, family=0, type=0, proto=0, flags=0):
        if not flags & socket.AI_NUMERICHOST:  # That flag asks no DNS server, so it is never slow.
            time.sleep(1.2)
        raise socket.gaierror(socket.EAI_NONAME, "unknown")

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    assert timed(hub).reason == "unreachable"


def test_the_deadline_holds_against_an_approval_that_never_comes(hub, sandbox):
    hub.list()
    outcome = timed(hub, limits=Limits(approve=lambda *_: time.sleep(1.2) or True))
    assert (outcome.reason, sends(sandbox)) == ("deadline", [])


@pytest.mark.parametrize("options", [{"retry_after": 3600}])
def test_a_wait_that_outlasts_the_deadline_is_not_begun(connect, sandbox):
    steps = []
    sandbox.inject(Fault.TOO_MANY_EXECUTIONS)
    outcome = connect(on_step=steps.append).transfer(invoice())
    assert (type(outcome), outcome.reason) == (Failed, "rate_limited")
    assert "waiting" not in [step.kind for step in steps]


@pytest.mark.anyio
@pytest.mark.parametrize("kind", ["started", "simulating", "simulated", "sending", "answered"])
async def test_cancellation_leaves_a_journal_to_recover_from(sandbox, tmp_path, kind):
    scope = anyio.CancelScope()
    async with AsyncKeeperHub(
        api_key=sandbox.api_key,
        base_url=sandbox.url,
        journal=tmp_path / "journal.db",
        policy=QUICK,
        on_step=lambda step: step.kind == kind and scope.cancel(),
    ) as hub:
        with scope:
            await hub.transfer(invoice())
        assert scope.cancelled_caught
        assert isinstance(await hub.transfer(invoice()), Succeeded)
    assert len(sandbox.payments) == 1


@pytest.mark.anyio
async def test_cancelling_a_send_in_flight_frees_the_chain_and_keeps_the_send(sandbox, tmp_path):
    sandbox.inject(Fault.HANG)
    settings = {"api_key": sandbox.api_key, "base_url": sandbox.url, "policy": QUICK}
    async with AsyncKeeperHub(journal=tmp_path / "journal.db", **settings) as hub:
        async with anyio.create_task_group() as group:
            group.start_soon(hub.transfer, invoice())
            while not sandbox.payments:
                await anyio.sleep(0.005)
            group.cancel_scope.cancel()
        assert (await hub.transfer(invoice())).paid_earlier
    assert kinds(sandbox).count("simulate") == len(sandbox.payments) == 1
