"""Closing a client, and interrupting it from a signal handler or the garbage collector."""

import gc
import os
import random
import signal
import threading
import time

import anyio
import pytest

from keeperhub_async import AsyncKeeperHub, JournalClient, KeeperHub, MemoryJournal
from keeperhub_async._client import batch
from keeperhub_async.testing import Fault
from keeperhub_core import ClientClosed, Failed, Limits, Policy, Succeeded
from keeperhub_core._runtime import task_view
from keeperhub_core.machine import Machine
from tests.keeperhub_async.transports.peers import PATIENCE, until
from tests.support import at, invoice, sends

pytestmark = pytest.mark.sockets

needs_signals = pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs POSIX signals")


@pytest.fixture
def settings(sandbox, tmp_path):
    return {"api_key": sandbox.api_key, "base_url": sandbox.url, "journal": tmp_path / "journal.db"}


def rows(count):
    return [invoice(f"row-{n}", amount="0.01") for n in range(count)]


def close(hub):
    return hub.close() if isinstance(hub, KeeperHub) else hub.aclose()


def in_threads(function, items):
    """Start ``function`` on each item, and return a function that waits for the results."""
    results = []
    threads = [
        threading.Thread(target=lambda item=item: results.append(function(item)), daemon=True)
        for item in items
    ]
    for thread in threads:
        thread.start()

    def wait():
        for thread in threads:
            thread.join(PATIENCE)
        return results

    return wait


@pytest.fixture
def handle():
    """Install signal handlers for the length of a test."""
    previous = {}
    yield lambda number, handler: previous.setdefault(number, signal.signal(number, handler))
    for number, handler in previous.items():
        signal.signal(number, handler)


@pytest.mark.parametrize("options", [{"send_time": 0.2}])
def test_closing_records_the_send_in_flight_and_stops_the_rest(connect, sandbox):
    started = []
    hub = connect(on_step=lambda step: step.kind == "started" and started.append(step))
    # A call that is closed before the client has read the list of runs would be Unknown.
    assert hub.transfer(invoice("before closing", amount=101)).reason == "transfer_cap"
    started.clear()
    wait = in_threads(hub.transfer, rows(8))
    until(lambda: len(started) == 8 and sends(sandbox))
    close(hub)
    sent = len(sends(sandbox))
    assert (len(hub.list("paid")), hub.list("unresolved")) == (sent, [])
    outcomes = wait()
    assert len(sends(sandbox)) == sent < 8
    stopped = [(type(each), each.reason) for each in outcomes if not isinstance(each, Succeeded)]
    assert stopped == [(Failed, "client_closed")] * (8 - sent)
    assert hub.transfer(invoice("after closing", amount=101)).reason == "transfer_cap"


def test_closing_waits_only_so_long_and_nothing_is_repeated_afterwards(connect, sandbox):
    hub = connect(policy=Policy(close_timeout=0.02, request_timeout=0.3))
    sandbox.inject(Fault.HANG)
    wait = in_threads(hub.transfer, [invoice()])
    until(lambda: sends(sandbox))
    close(hub)
    assert [each.outcome for each in wait()] == ["unknown"]
    assert len(sends(sandbox)) == 1
    assert hub.transfer(invoice()).paid_earlier


def test_closing_ends_a_wait_for_approval_without_rejecting_the_payment(connect, sandbox):
    asked, answer = threading.Event(), threading.Event()
    hub = connect(limits=Limits(approve=lambda *_: asked.set() or answer.wait(PATIENCE)))
    wait = in_threads(hub.transfer, [invoice()])
    assert asked.wait(PATIENCE)
    close(hub)
    answer.set()
    assert [(each.reason, each.next_step) for each in wait()] == [("client_closed", "later")]
    assert not sends(sandbox)


def test_a_batch_does_not_go_on_after_its_client_is_closed(hub, sandbox):
    outcomes = hub.transfer_many(rows(12))
    next(outcomes)
    close(hub)
    sent = len(sends(sandbox))
    with pytest.raises(ClientClosed):
        list(outcomes)
    assert len(sends(sandbox)) == sent < 12


def test_resume_sends_nothing_if_the_client_closes_while_it_reads_the_journal(
    hub, sandbox, abandon
):
    def task_ids():
        in_threads(close, [hub])()
        yield invoice().task_id

    abandon()
    with pytest.raises(ClientClosed):
        hub.resume(task_ids())
    assert len(sends(sandbox)) == 1
    assert [each.outcome for each in hub.resume()] == ["succeeded"]


def test_a_batch_that_begins_during_closing_does_not_go_on_afterwards(hub, sandbox, monkeypatch):
    is_closing, has_begun = threading.Event(), threading.Event()

    def close_slowly(_):
        is_closing.set()
        has_begun.wait(PATIENCE)

    monkeypatch.setattr(JournalClient, "close", close_slowly)
    wait_for_close = in_threads(close, [hub])
    assert is_closing.wait(PATIENCE)
    outcomes = hub.transfer_many(rows(3), concurrency=1)
    try:
        with pytest.raises(ClientClosed):
            next(outcomes)
    finally:
        has_begun.set()
        wait_for_close()
    assert list(outcomes) == []
    assert not sends(sandbox)


@pytest.mark.parametrize("error", [KeyboardInterrupt, RuntimeError])
def test_a_batch_that_fails_while_starting_a_thread_leaves_no_call_running(
    settings, sandbox, monkeypatch, error
):
    threads, batch_ended = [], threading.Event()

    def start_thread(work):
        if error is KeyboardInterrupt:  # Thread.start waits for the thread, so this can follow it.
            threads.append(in_threads(lambda _: batch_ended.wait(PATIENCE) and work(), [None]))
        raise error

    monkeypatch.setattr(batch, "start_thread", start_thread)
    with KeeperHub(**settings) as hub:
        with pytest.raises(error):
            list(hub.transfer_many(rows(1)))
        batch_ended.set()
        for wait in threads:
            wait()
        assert (sends(sandbox), hub._driver._scheduler.calls) == ([], {})


def test_a_send_that_is_recorded_but_not_written_is_withdrawn(settings, sandbox):
    hub = KeeperHub(on_step=at("sending", lambda: hub.close()), **settings)
    assert hub.transfer(invoice()).reason == "client_closed"
    assert (sends(sandbox), hub.list("unresolved")) == ([], [])
    hub.close()


@pytest.mark.anyio
@pytest.mark.parametrize("options", [{"send_time": 0.1}])
async def test_leaving_the_block_waits_for_a_batchs_send(settings, sandbox):
    async with AsyncKeeperHub(**settings) as hub:
        outcomes = hub.transfer_many(rows(8))
        await anext(outcomes)
        while len(sends(sandbox)) < 2:
            await anyio.sleep(0.005)
    await outcomes.aclose()
    assert len(hub.journal.list("paid")) == len(sends(sandbox)) < 8
    hub.journal.close()


def test_a_batch_can_be_collected_while_its_thread_holds_the_lock(settings, monkeypatch):
    hub, advance = KeeperHub(**settings), Machine.advance

    def scenario(_):
        cycle = [hub.transfer_many(rows(8))]
        cycle.append(cycle)
        next(cycle[0])
        del cycle
        thread = threading.current_thread()

        def collect_then_advance(*args):
            if threading.current_thread() is thread:
                gc.collect(0)
            return advance(*args)

        monkeypatch.setattr(Machine, "advance", collect_then_advance)
        return hub.transfer(invoice()).outcome

    gc.disable()
    try:
        assert in_threads(scenario, [None])() == ["succeeded"]
    finally:
        gc.enable()
    hub.close()


@needs_signals
@pytest.mark.parametrize("inside", ["the core", "the journal"])
def test_closing_from_a_signal_handler_does_not_hang(
    settings, sandbox, handle, monkeypatch, inside
):
    hub, closed = KeeperHub(**settings), []
    handle(signal.SIGTERM, lambda *_: closed.append(hub.close()))
    owner, name = (Machine, "advance") if inside == "the core" else (task_view, "encode")
    real = getattr(owner, name)

    def interrupted(*args):
        if not closed:
            os.kill(os.getpid(), signal.SIGTERM)
        return real(*args)

    monkeypatch.setattr(owner, name, interrupted)
    assert (hub.transfer(invoice()).reason, closed, sends(sandbox)) == ("client_closed", [None], [])
    assert isinstance(hub.transfer(invoice()), Succeeded)
    hub.close()


@needs_signals
@pytest.mark.slow
@pytest.mark.timeout(300, method="thread")
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("in_memory", [False, True])
@pytest.mark.parametrize("action", ["ctrl-c", "close"])
def test_a_signal_at_any_moment_leaves_the_client_usable(
    settings, sandbox, handle, action, in_memory
):
    hub = KeeperHub(**settings | ({"journal": MemoryJournal()} if in_memory else {}))
    tries, chance = int(os.environ.get("INTERRUPTIONS", 150)), random.Random(0)
    is_armed = False

    def handler(*_):
        if is_armed and action == "close":
            hub.close()
        elif is_armed:
            raise KeyboardInterrupt

    handle(signal.SIGALRM, handler)
    hub.transfer(invoice("warm-up", amount="0.01"))
    started = time.monotonic()
    hub.transfer(invoice("timed", amount="0.01"))
    usual = time.monotonic() - started
    for transfer in rows(tries):
        try:
            is_armed = True
            signal.setitimer(signal.ITIMER_REAL, chance.uniform(1e-5, usual))
            hub.transfer(transfer)
            is_armed = False
        except KeyboardInterrupt:
            is_armed = False
        signal.setitimer(signal.ITIMER_REAL, 0)
        assert isinstance(outcome := hub.transfer(transfer, deadline=20), Succeeded), outcome
    assert len(sandbox.payments) == tries + 2
    hub.close()
