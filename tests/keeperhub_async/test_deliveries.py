"""Webhooks and notifications, against receivers on loopback."""

import base64
import json
import logging
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import standardwebhooks

import keeperhub_cli
from keeperhub_async import JournalClient, KeeperHub, copy_journal, deliveries
from keeperhub_async.deliveries import Notifier, Webhook
from keeperhub_async.testing import Fault, Sandbox
from keeperhub_core import ConfigurationError, Limits, Unknown
from tests.keeperhub_async.journals.support import invoice, settings
from tests.keeperhub_cli.running import run

pytestmark = pytest.mark.slow

SECRET = "whsec_" + base64.b64encode(bytes(range(32))).decode()


class Receiver(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.address = f"127.0.0.1:{self.server_port}"
        self.requests, self.statuses, self.may_answer = [], [], threading.Event()
        self.may_answer.set()

    def events(self, path="/"):
        verify = standardwebhooks.Webhook(SECRET).verify
        found = [verify(body, headers) for at, headers, body in self.requests if at == path]
        return [(each["data"]["task_id"], each["type"]) for each in found]

    def titles(self, path="/"):
        return [json.loads(body)["title"] for at, _, body in self.requests if at == path]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.requests.append((self.path, dict(self.headers), body))
        self.server.may_answer.wait()
        self.send_response(self.server.statuses.pop(0) if self.server.statuses else 200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver(monkeypatch):
    monkeypatch.setenv("KEEPERHUB_WEBHOOK_SECRET", SECRET)
    monkeypatch.setattr(deliveries, "_RETRY_DELAYS", (0.0,))
    with Receiver() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.may_answer.set()
        server.shutdown()


@pytest.fixture
def sandbox():
    with Sandbox(rate_limit=None, poll_interval=0.01) as sandbox:
        yield sandbox


@pytest.fixture
def hub(sandbox, tmp_path):
    with KeeperHub(**settings(sandbox, tmp_path / "journal.db")) as hub:
        yield hub


def drain(endpoint):
    while endpoint() == 0:
        pass


def queued(*names):
    return [(name, "task.queued") for name in names]


def test_a_refused_event_is_repeated_under_its_id_before_any_later_one(hub, receiver):
    hub.submit(invoice("a"))
    hub.submit(invoice("b", "2"))
    receiver.statuses = [500, 302]
    drain(Webhook(hub.journal, f"http://{receiver.address}"))
    assert receiver.events() == queued("a", "a", "a", "b")
    assert len({headers["webhook-id"] for _, headers, _ in receiver.requests}) == 2


def test_new_endpoints_start_with_the_events_that_none_has_had(hub, receiver):
    def webhook(name):
        return Webhook(hub.journal, f"http://{receiver.address}/{name}")

    hub.submit(invoice("a"))
    first, _ = webhook("first"), webhook("dead")
    drain(first)
    hub.submit(invoice("b", "2"))
    drain(Notifier(hub.journal, f"json://{receiver.address}"))
    for endpoint in [webhook(name) for name in ("first", "dead", "new", "also")]:
        drain(endpoint)
    assert receiver.events("/first") == receiver.events("/dead") == queued("a", "b")
    assert receiver.events("/new") == receiver.events("/also") == queued("b")


def test_an_endpoint_keeps_its_place_when_the_journal_moves(hub, sandbox, receiver, tmp_path):
    hub.submit(invoice("a"))
    drain(Webhook(hub.journal, f"http://{receiver.address}"))
    hub.submit(invoice("b", "2"))
    copy_journal(hub.journal.path, tmp_path / "new.db")
    with JournalClient(tmp_path / "new.db", sandbox.url) as moved:
        drain(Webhook(moved, f"http://{receiver.address}"))
    assert receiver.events() == queued("a", "b")


def test_an_endpoint_that_hangs_delays_no_payment(hub, sandbox, receiver):
    receiver.may_answer.clear()
    hub.submit(invoice("a"))
    options = {
        "until_idle": True,
        "deliveries": [Webhook(hub.journal, f"http://{receiver.address}")],
    }
    worker = threading.Thread(target=hub.work, kwargs=options, daemon=True)
    worker.start()
    while not receiver.requests:
        time.sleep(0.005)
    hub.submit(invoice("b", "2"))
    while hub.show("b").state != "paid":
        time.sleep(0.005)
    assert len(receiver.requests) == 1
    receiver.may_answer.set()
    worker.join()
    assert receiver.events() == [(e.task_id, f"task.{e.state}") for e in hub.journal.events()]


def test_people_hear_of_held_failed_and_lasting_unknown_tasks(hub, sandbox, receiver, monkeypatch):
    hub.transfer(invoice("paid"))
    hub.transfer(invoice("big", "7"), limits=Limits(ask_above={"USDC": 5}))
    hub.submit(invoice("cancelled", "2"))
    hub.cancel("cancelled")
    sandbox.inject(Fault.REVERT)
    hub.transfer(invoice("reverted", "3"))
    sandbox.inject(Fault.REPLY_LOST)
    sandbox.inject(Fault.BLOCKED, times=None)
    assert isinstance(hub.transfer(invoice("lost", "4")), Unknown)

    notifier = Notifier(hub.journal, f"json://{receiver.address}")
    drain(notifier)
    assert 0 < notifier() <= 60
    assert receiver.titles() == ["Task big is held", "Task reverted has failed"]
    monkeypatch.setattr(deliveries, "_IN_FLIGHT", 0)
    drain(notifier)
    assert receiver.titles()[2:] == ["Task lost is unknown"]


@pytest.mark.parametrize(("kind", "scheme"), [(Webhook, "http"), (Notifier, "json")])
def test_a_urls_secrets_are_neither_stored_nor_logged(hub, receiver, caplog, kind, scheme):
    caplog.set_level(1)
    caplog.set_level(1, "apprise")
    hub.submit(invoice("a"), hold=True, by="ann")
    receiver.statuses = [500]
    endpoint = kind(hub.journal, f"{scheme}://me:hunter2@{receiver.address}/hunter2?key=hunter2")
    drain(endpoint)
    with pytest.raises(ConfigurationError) as refused:
        kind(hub.journal, "nothing://me:hunter2@127.0.0.1/hunter2")
    logging.getLogger("apprise").warning("The host's own line")

    assert len(receiver.requests) == 2
    assert "was not delivered" in caplog.text
    assert "The host's own line" in caplog.text
    assert "hunter2" not in f"{caplog.text} {endpoint!r} {refused.value}"
    assert b"hunter2" not in Path(hub.journal.path).read_bytes()


@pytest.mark.parametrize(
    "secret", ["", "whsec_c2hvcnQ=", "a long passphrase, which is not base64!"]
)
def test_a_secret_that_is_missing_short_or_not_base64_is_refused(hub, receiver, secret):
    with pytest.raises(ConfigurationError, match="24 bytes in base64"):
        Webhook(hub.journal, f"http://{receiver.address}", secret=secret)


def test_the_worker_command_delivers_before_it_ends(hub, sandbox, receiver, monkeypatch):
    monkeypatch.setenv("KEEPERHUB_API_KEY", sandbox.api_key)
    hub.submit(invoice("a"))
    hub.submit(invoice("b", "2"), hold=True, by="ann")
    line = f"worker --until-idle --journal {hub.journal.path} --base-url {sandbox.url}"
    line += f" --webhook http://{receiver.address} --notify json://{receiver.address}/people"
    receiver.statuses = [503]
    result = run(keeperhub_cli.main, line)
    assert (result.code, "was not delivered" in result.err) == (0, True)
    assert receiver.events()[-1] == ("a", "task.paid")
    assert set(receiver.titles("/people")) == {"Task b is held"}
