"""Failures of a PostgreSQL server, of its settings and of the network."""

import contextlib
import logging
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest

from keeperhub_async import KeeperHub, PostgresJournal
from keeperhub_core import ConfigurationError, JournalError, JournalTimeout, Succeeded, Unknown
from tests.keeperhub_async.journals.postgres import PASSWORD
from tests.keeperhub_async.journals.relay import Relay
from tests.keeperhub_async.journals.support import (
    PATIENCE,
    count_up,
    finish,
    forked,
    in_threads,
    inside_change,
    invoice,
    on,
    page,
    pay_sync,
    put,
    row,
    sends,
    settings,
    use,
)

pytestmark = pytest.mark.slow


@pytest.fixture
def url(postgres):
    return postgres.new_url()


@pytest.fixture
def journal(url):
    with contextlib.closing(PostgresJournal(url)) as journal:
        page(journal)
        yield journal


@pytest.fixture
def relay(postgres):
    with Relay(postgres.port) as relay:
        yield relay


@pytest.fixture
def relayed(postgres, url, relay):
    url = url.replace(f":{postgres.port}/", f":{relay.port}/")
    with contextlib.closing(PostgresJournal(url)) as journal:
        page(journal)
        yield journal


@contextlib.contextmanager
def refused(words, kind=JournalError):
    """Expect exactly this error, which must show no password however it is printed."""
    with pytest.raises(kind, match=words) as caught:
        yield
    error = caught.value
    assert type(error) is kind
    assert "horse" not in "".join([repr(error), *traceback.format_exception(error)])


@contextlib.contextmanager
def times_out(words="did not answer"):
    started = time.monotonic()
    with refused(words, JournalTimeout):
        yield
    assert time.monotonic() - started < 1.5


def test_without_psycopg_the_error_names_the_extra():
    # In a new process, since this one has imported the modules that need psycopg.
    program = """import sys; sys.modules["psycopg"] = None
from keeperhub_async import JournalClient, PostgresJournal
JournalClient("postgresql://127.0.0.1/payments")"""
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    error = run.stderr.splitlines()[-1]
    assert "ConfigurationError" in error
    assert "keeperhub-sdk[postgres]" in error


BAD_URLS = [
    "postgresql://keeper:a@horse@127.0.0.1/db",
    "postgresql://keeper:a/horse@127.0.0.1/db",
    "postgresql://keeper:horse%zz@127.0.0.1/db",
    "postgresql://keeper:horse%ff@127.0.0.1/db",
    "postgresql://keeper:horse\0@127.0.0.1/db",
    "postgresql://keeper:horse\ud800@127.0.0.1/db",
    "postgresql://localhost:horse/db",
    "postgresql://127.0.0.1?password=a@horse",
    "postgresql://127.0.0.1/db?password=a&horse=b",
    "postgresql://keeper:horse@[::1/db",
    "host=127.0.0.1 password=horse",
    None,
]


@pytest.mark.parametrize("bad", BAD_URLS, ids=range(len(BAD_URLS)))
def test_a_bad_url_is_refused_without_being_quoted(postgres, bad):
    with refused("percent-encoded", ConfigurationError):
        PostgresJournal(bad)


def test_it_connects_on_first_use_and_shows_no_password(postgres, url, sandbox, caplog):
    caplog.set_level(logging.DEBUG)
    caplog.set_level(logging.DEBUG, "psycopg")
    url = url.replace(f":{PASSWORD}", "") + f"&password={PASSWORD}"
    with contextlib.closing(PostgresJournal(url)) as journal:
        assert postgres.run("SELECT to_regclass('keeperhub_tasks')", url) == [(None,)]
        assert isinstance(pay_sync(sandbox, journal), Succeeded)
    assert repr(journal) == f"<PostgresJournal at postgresql://127.0.0.1:{postgres.port}/postgres>"
    assert PASSWORD not in caplog.text


@pytest.mark.parametrize(
    ("right", "wrong", "words"),
    [
        (PASSWORD, "wrong-horse", "password authentication failed"),
        (f":{PASSWORD}", "", "no password supplied"),
        ("/postgres?", "/payments?", 'database "payments" does not exist'),
        ("?", "?sslmode=require&", "SSL"),
        ("?", "?connect_timeout=soon&", "connect_timeout"),
        ("journal_", "missing_", "no schema"),
        ("options=", "options=-cdefault_transaction_read_only%3Don%20", "read-only"),
    ],
    ids=["password", "no-password", "database", "tls", "setting", "schema", "read-only"],
)
def test_a_wrong_setting_is_not_waited_out(url, sandbox, pay, right, wrong, words):
    with refused(words):
        pay(sandbox, url.replace(right, wrong))
    assert sandbox.requests == []


def test_a_standby_is_not_even_read(postgres, journal, url, sandbox):
    with postgres.as_standby():
        with refused("standby"):
            use(journal, "a")
        with refused("standby"):
            pay_sync(sandbox, url)
    assert sandbox.requests == []


def test_of_several_hosts_the_one_that_answers_is_used(postgres, journal, url):
    put(journal, "a", "found")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = url.replace("@", f"@127.0.0.1:{closed.getsockname()[1]},")
        with contextlib.closing(PostgresJournal(url)) as other:
            assert page(other) == ["found"]


def test_a_role_needs_no_right_to_create_tables_that_exist(postgres, journal, url, sandbox):
    schema = url.rpartition("%3D")[2]
    postgres.run(f"CREATE ROLE worker LOGIN PASSWORD '{PASSWORD}'")
    postgres.run(f"GRANT USAGE ON SCHEMA {schema} TO worker")
    worker = url.replace("keeper:", "worker:")
    with refused("permission denied"):
        pay_sync(sandbox, worker)
    postgres.run(f"GRANT SELECT, INSERT, UPDATE ON ALL TABLES IN SCHEMA {schema} TO worker")
    assert isinstance(pay_sync(sandbox, worker), Succeeded)


@pytest.mark.parametrize(
    ("sql", "words"),
    [
        ("UPDATE keeperhub_version SET version = 3", "format 3, from a newer keeperhub-sdk"),
        ("DELETE FROM keeperhub_version", "lost its version"),
        ("DROP TABLE keeperhub_tasks", "restore it from a backup"),
        ("DROP TABLE keeperhub_version", "keeperhub_"),
    ],
)
def test_tables_that_are_not_its_own_are_refused(postgres, journal, url, sandbox, sql, words):
    postgres.run(sql, url)
    for running_or_new in (journal, url):
        with refused(words):
            pay_sync(sandbox, running_or_new)
    assert sandbox.requests == []


FILL = """
    CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql
        AS $$ BEGIN RAISE disk_full USING MESSAGE = 'No space left on device'; END $$;
    CREATE TRIGGER no_room BEFORE INSERT ON keeperhub_tasks EXECUTE FUNCTION no_room()
"""


def test_a_full_server_sends_nothing(postgres, journal, url, sandbox, pay):
    postgres.run(FILL, url)
    with refused("No space left"):
        pay(sandbox, url)
    assert sends(sandbox) == []


def test_a_server_that_fails_after_the_send_still_gives_the_outcome(postgres, url, sandbox, pay):
    outcome = pay(sandbox, url, on_step=on("sending", lambda: postgres.run(FILL, url)))
    assert isinstance(outcome, Succeeded)
    postgres.run("DROP FUNCTION no_room CASCADE", url)
    with KeeperHub(**settings(sandbox, url)) as hub:
        assert hub.show(invoice().task_id).state == "unresolved"
        assert isinstance(hub.transfer(invoice()), Succeeded)
    assert len(sandbox.payments) == 1


def test_a_crash_loses_no_commit_and_is_waited_out(postgres, journal):
    in_threads(4, lambda _: count_up(journal, 3))
    postgres.crash()
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(count_up, journal)
        try:
            with times_out("refused[.;]"):
                use(journal, "count", timeout=0.3)
        finally:
            postgres.start()
        waiting.result()
    assert use(journal, "count").document == "13"


def test_a_commit_in_doubt_is_run_again_and_sends_once(relay, relayed, sandbox, pay):
    hook = on("simulated", lambda: relay.lose_answer_to(b"$$; COMMIT"))
    assert isinstance(pay(sandbox, relayed, on_step=hook), Succeeded)
    assert relay.answered.is_set()
    with KeeperHub(**settings(sandbox, relayed)) as hub:
        history = hub.show(invoice().task_id).history
    assert [entry.kind for entry in history] == ["sent", "answered", "paid"]
    assert len(sends(sandbox)) == 1


@pytest.mark.parametrize("words", [b"BEGIN", b"INSERT", b"COMMIT"])
def test_what_reaches_the_server_after_the_time_out_is_not_stored(relay, relayed, journal, words):
    relay.hold(words)
    with times_out():
        put(relayed, "a", timeout=0.25)
    assert relay.caught.is_set()
    relay.release.set()
    assert relay.answered.wait(PATIENCE)
    assert use(journal, "a", lambda _: None).document is None


def test_a_change_that_outlasts_the_time_out_is_not_stored(journal):
    with times_out("no time"):
        use(journal, "a", lambda _: time.sleep(0.15) or row("a"), timeout=0.1)
    assert use(journal, "a", lambda _: None).document is None


def test_a_server_that_never_greets_keeps_the_deadline(postgres, sandbox, pay):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = postgres.url.replace(str(postgres.port), str(silent.getsockname()[1]))
        started = time.monotonic()
        outcome = pay(sandbox, url, deadline=0.1)
        assert time.monotonic() - started < 1.5
    # Not Failed: the journal may hold a payment.
    assert (type(outcome), outcome.reason) == (Unknown, "journal_unavailable")
    assert "did not answer" in outcome.message
    assert PASSWORD not in repr(outcome)
    assert sandbox.requests == []


def test_a_slow_name_look_up_keeps_the_time_out(url, monkeypatch):
    release = threading.Event()
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: release.wait(PATIENCE) and [])
    with times_out():
        use(PostgresJournal(url.replace("127.0.0.1", "localhost")), "a", timeout=0.05)
    release.set()


def test_a_change_holds_up_only_its_own_task(journal):
    with inside_change(journal, "a"):
        assert put(journal, "b", "free", timeout=2).document == "free"
        assert use(journal, "a", timeout=2).document is None
        with times_out("locked"):
            put(journal, "a", timeout=0.05)


def test_many_threads_share_a_few_connections(postgres, url):
    with contextlib.closing(PostgresJournal(f"{url}&application_name=crowd")) as journal:
        in_threads(20, lambda _: count_up(journal))
        sql = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'crowd'"
        assert postgres.run(sql)[0][0] in range(1, 5)


def test_a_frozen_worker_loses_its_lock_and_undoes_nothing(journal, monkeypatch):
    monkeypatch.setattr("keeperhub_async._journals.postgres.journal._IDLE_TIMEOUT", 0.2)
    inside = multiprocessing.get_context("fork").Event()

    def change(stored):
        if not inside.is_set():
            inside.set()
            os.kill(os.getpid(), signal.SIGSTOP)
        return row("count", str(int(stored.document or 0) + 1))

    child = forked(use, journal, "count", change)
    try:
        assert inside.wait(PATIENCE)
        count_up(journal)
    finally:
        os.waitpid(child.pid, os.WUNTRACED)
        os.kill(child.pid, signal.SIGCONT)
    finish(child)
    assert use(journal, "count").document == "2"


def test_a_child_leaves_its_parents_connection_alone(postgres, url):
    sql = "SELECT pid FROM pg_stat_activity WHERE application_name = 'parent'"
    with contextlib.closing(PostgresJournal(f"{url}&application_name=parent")) as journal:
        count_up(journal)
        (backend,) = postgres.run(sql)
        finish(forked(lambda: (count_up(journal), journal.close())))
        count_up(journal)
        assert backend in postgres.run(sql)


@pytest.mark.parametrize("listening", [False, True], ids=["refused", "silent"])
def test_a_server_that_was_never_reached_fails_within_seconds(postgres, sandbox, listening):
    with socket.socket() as wrong:
        wrong.bind(("127.0.0.1", 0))
        if listening:
            wrong.listen()
        port, started = wrong.getsockname()[1], time.monotonic()
        with pytest.raises(JournalError, match=f"{port}.*could not be reached.*(refused|answer)"):
            pay_sync(sandbox, postgres.url.replace(str(postgres.port), str(port)))
    assert time.monotonic() - started < PATIENCE / 3
    assert sandbox.requests == []


def test_every_call_of_a_burst_learns_that_the_server_was_never_reached(sandbox):
    def pay(number):
        with refused("could not be reached"):
            hub.transfer(invoice(f"t-{number}"), deadline=15)

    with socket.socket() as wrong:
        wrong.bind(("127.0.0.1", 0))
        url = f"postgresql://user@127.0.0.1:{wrong.getsockname()[1]}/payments"
        with KeeperHub(**settings(sandbox, url)) as hub, ThreadPoolExecutor(40) as threads:
            list(threads.map(pay, range(40)))
