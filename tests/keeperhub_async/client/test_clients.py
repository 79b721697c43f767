"""What the clients add to the lifecycle: settings, hooks, logs, threads and forks."""

import asyncio
import inspect
import logging
import os
import ssl
import subprocess
import sys

import httpx
import pytest
import trio
import trustme
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from keeperhub_async import AsyncKeeperHub, KeeperHub, MemoryJournal
from keeperhub_async.testing import Fault, Sandbox
from keeperhub_core import ConfigurationError, JournalError, Limits, Policy, Succeeded
from tests.support import QUICK, client, invoice

pytestmark = pytest.mark.sockets


def test_both_clients_have_the_same_methods():
    def methods(cls):
        return {
            name: list(inspect.signature(method).parameters)
            for name, method in vars(cls).items()
            if not name.startswith("_") and "close" not in name
        }

    assert methods(KeeperHub) == methods(AsyncKeeperHub)


_QUICK_FAULTS = [
    Fault.REQUEST_LOST,
    Fault.REPLY_LOST,
    Fault.REPLY_CUT,
    Fault.HTML_PAGE,
    Fault.SERVER_ERROR,
    Fault.RATE_LIMITED,
    Fault.UNAUTHORIZED,
    Fault.PLAN_LIMIT,
]


@settings(max_examples=15, suppress_health_check=list(HealthCheck))
@given(
    st.lists(
        st.tuples(st.sampled_from(_QUICK_FAULTS), st.sampled_from(["simulate", "send", "status"])),
        max_size=5,
    ),
    st.sampled_from([None, Fault.REVERT, Fault.NOT_BROADCAST, Fault.FAILED_BUT_LANDED]),
)
@pytest.mark.slow
def test_both_clients_put_the_same_requests_on_the_wire(faults, execution_fault):
    def run(flavour):
        with Sandbox(retry_after=0, rate_limit=None) as sandbox:
            for fault, on in faults + [(execution_fault, "send")] * bool(execution_fault):
                sandbox.inject(fault, on=on)
            usual = {"api_key": sandbox.api_key, "base_url": sandbox.url, "policy": QUICK}
            with client(flavour, journal=MemoryJournal(), **usual) as hub:
                outcomes = [hub.transfer(invoice()).outcome for _ in range(2)]
            return outcomes, [
                (each.method, each.kind, each.headers | {"host": ""}, each.body)
                for each in sandbox.requests
            ]

    assert run("sync") == run("asyncio") == run("trio")


def test_the_hook_gets_each_step_and_cannot_change_the_outcome(connect, sandbox, caplog):
    steps = []

    def hook(step):
        steps.append(step)
        raise RuntimeError("a broken hook")

    sandbox.inject(Fault.REPLY_LOST)
    with caplog.at_level(logging.DEBUG):
        outcome = connect(on_step=hook).transfer(invoice())
    assert isinstance(outcome, Succeeded)
    assert steps[-1].outcome is outcome
    assert list(dict.fromkeys(step.phase for step in steps)) == [
        *("validate", "simulate", "execute", "recover", "verify", "done")
    ]
    assert "invoice-42 recover: Repeating the send" in caplog.text
    assert "a broken hook" in caplog.text
    assert sandbox.api_key not in caplog.text


def test_steps_are_logged_with_no_hook_once_the_level_allows(hub, caplog):
    hub.transfer(invoice("unheard"))
    with caplog.at_level(logging.INFO, "keeperhub"):
        hub.transfer(invoice())
    assert "invoice-42 execute: Sending" in caplog.text
    assert "unheard" not in caplog.text


def test_a_failed_write_is_a_warning_with_no_hook(connect, sandbox, caplog):
    class FullAfterTheSend(MemoryJournal):
        def use(self, scope, command):
            if sandbox.payments:
                raise JournalError("It is full.")
            return super().use(scope, command)

    assert isinstance(connect(journal=FullAfterTheSend()).transfer(invoice()), Succeeded)
    assert {record.levelname for record in caplog.records} == {"WARNING"}
    assert "It is full." in caplog.text


def test_the_key_is_in_no_repr_and_not_in_the_journal(sandbox, tmp_path):
    with KeeperHub(api_key=sandbox.api_key, base_url=sandbox.url, journal=tmp_path / "j") as hub:
        texts = [repr(hub), repr(hub.transfer(invoice())), repr(hub.list()), repr(vars(hub))]
    assert sandbox.api_key not in "".join(texts) + (tmp_path / "j").read_text("latin-1")


def test_a_key_that_the_server_echoes_is_hidden():
    def echo(request):
        return httpx.Response(401, json={"error": f"bad {request.headers['authorization']}"})

    with httpx.Client(transport=httpx.MockTransport(echo)) as http:
        outcome = KeeperHub(api_key="kh_secret", http_client=http).transfer(invoice())
    assert outcome.detail == "bad Bearer (hidden)"


def test_settings_come_from_the_environment(sandbox, monkeypatch, tmp_path):
    monkeypatch.setenv("KEEPERHUB_API_KEY", "")
    monkeypatch.setenv("KH_API_KEY", f" {sandbox.api_key}\n")
    monkeypatch.setenv("KEEPERHUB_BASE_URL", sandbox.url)
    monkeypatch.delenv("KEEPERHUB_JOURNAL")
    for name in ("HOME", "XDG_STATE_HOME", "LOCALAPPDATA"):
        monkeypatch.setenv(name, str(tmp_path))
    with KeeperHub() as hub:
        hub.transfer(invoice()).raise_for_outcome()
    assert list(tmp_path.glob("**/keeperhub-sdk/journal.db"))
    monkeypatch.setenv("KEEPERHUB_API_KEY", "kh_wins")
    with KeeperHub() as hub:
        assert hub.transfer(invoice("next")).reason == "unauthorized"


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ({"api_key": None}, "KEEPERHUB_API_KEY"),
        ({"api_key": "kh_secret\r\nX: y"}, "stray character"),
        ({"api_key": "wfb_secret"}, "webhook key"),
        ({"base_url": "http://keeperhub.example"}, "must be https"),
        ({"base_url": "kh_secret"}, "must be a URL"),
        ({"base_url": "https://me:secret@keeperhub.example"}, "user name"),
        ({"journal": ""}, "journal is empty"),
        ({"journal": "mysql://me:secret@localhost"}, "postgresql://"),
        ({"policy": {"deadline": 5}}, "must be a Policy"),
        ({"rpc_urls": {"base-sepolia": "wss://node.example/secret"}}, "RPC URL of base-sepolia"),
        ({"rpc_urls": {"https://node.example/secret": "base-sepolia"}}, "key of rpc_urls"),
        ({"confirmations": 3}, "rpc_urls"),
        ({"on_step": asyncio.sleep}, "plain function"),
    ],
)
def test_a_bad_setting_is_named_without_its_secret(setting, words):
    with pytest.raises(ConfigurationError, match=words) as raised:
        KeeperHub(**{"api_key": "kh_x"} | setting)
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Policy(deadline=0),
        lambda: Policy(deadline=float("nan")),
        lambda: Policy(sends_per_chain=0),
        lambda: Limits(tokens="USDC"),
        lambda: Limits(daily_budget={"USDC": 1.5}),
        lambda: Limits(daily_budget={"USDC": 1, "usdc": 2}),
        lambda: Limits(max_per_transfer="5"),
        lambda: Limits(duplicate_window=-1),
        lambda: KeeperHub(api_key="kh_x").status(),
        lambda: KeeperHub(api_key="kh_x").status(execution_id="../../user"),
        lambda: KeeperHub(api_key="kh_x").list("pending"),
        lambda: KeeperHub(api_key="kh_x").transfer(invoice(), deadline=-1),
    ],
)
def test_a_bad_argument_raises(make):
    with pytest.raises(ConfigurationError):
        make()


def test_a_transfer_through_the_callers_httpx_client_over_tls():
    authority = trustme.CA()
    server, trusting = (
        ssl.create_default_context(ssl.Purpose.CLIENT_AUTH),
        ssl.create_default_context(),
    )
    authority.issue_cert("127.0.0.1").configure_cert(server)
    authority.configure_trust(trusting)
    with Sandbox(ssl_context=server) as sandbox, httpx.Client(verify=trusting) as http:
        usual = {"api_key": sandbox.api_key, "base_url": sandbox.url, "policy": QUICK}
        with KeeperHub(**usual) as hub:
            assert hub.transfer(invoice()).reason == "unreachable"
        sandbox.inject(Fault.REPLY_LOST)
        with KeeperHub(http_client=http, **usual) as hub:
            assert isinstance(hub.transfer(invoice()), Succeeded)
        assert len(sandbox.payments) == 1


def test_the_sync_client_works_inside_a_running_loop(sandbox):
    async def main():
        with KeeperHub(api_key=sandbox.api_key, base_url=sandbox.url) as hub:
            return hub.transfer(invoice())

    assert isinstance(asyncio.run(main()), Succeeded)


_FORKING = """
import os, sys, threading
from keeperhub_async import KeeperHub
from keeperhub_core import Transfer
assert not {"anyio", "asyncio", "httpx", "click", "Crypto"} & set(sys.modules)

sending, go_on = threading.Event(), threading.Event()
def hold(step):
    if (step.task_id, step.kind) == ("held", "sending"):
        sending.set()
        go_on.wait()
hub = KeeperHub(on_step=hold)
def pay(task_id, payee="0x" + "c4" * 20):
    transfer = Transfer(task_id=task_id, chain=84532, recipient=payee, amount=1, token="USDC")
    hub.transfer(transfer, deadline=20).raise_for_outcome()

pay("before")
thread = threading.Thread(target=pay, args=["held", "0x" + "c5" * 20], daemon=True)
thread.start()
sending.wait()
children = []
for n in range(3):
    if not (pid := os.fork()):
        pay("shared")
        pay(f"child-{n}")
        os._exit(0)
    children.append(pid)
assert [os.waitpid(pid, 0)[1] for pid in children] == [0, 0, 0]
go_on.set()
thread.join()
assert len(hub.list("paid")) == 6
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.slow
def test_the_sync_client_imports_little_and_works_after_a_fork_during_a_send(sandbox):
    environment = {"KEEPERHUB_API_KEY": sandbox.api_key, "KEEPERHUB_BASE_URL": sandbox.url}
    subprocess.run([sys.executable, "-c", _FORKING], env=os.environ | environment, check=True)
    assert len(sandbox.payments) == 6


def test_trio_may_be_run_from_inside_an_asyncio_task(sandbox):
    async def pay():
        async with AsyncKeeperHub(api_key=sandbox.api_key, base_url=sandbox.url) as hub:
            with trio.fail_after(30):
                return [outcome async for outcome in hub.transfer_many([invoice()])]

    async def notebook_cell():
        return trio.run(pay)

    assert [type(outcome) for outcome in asyncio.run(notebook_cell())] == [Succeeded]
