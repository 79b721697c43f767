"""Failures of a SQLite file, of its path and of its disk."""

import contextlib
import os
import shutil
import sqlite3
import stat
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from keeperhub_async import JournalClient, KeeperHub, SQLiteJournal
from keeperhub_core import ConfigurationError, JournalError, Succeeded
from tests.keeperhub_async.journals.support import (
    PATIENCE,
    finish,
    forked,
    invoice,
    on,
    pay_sync,
    put,
    sends,
    settings,
    use,
)
from tests.needs import need


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state" / "journal.db"


@pytest.fixture
def used(path, sandbox):
    """A journal that holds one paid task."""
    pay_sync(sandbox, path, invoice("earlier")).raise_for_outcome()
    return path


def run(path, sql):
    with contextlib.closing(sqlite3.connect(path)) as connection:
        connection.executescript(sql)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("touched", [False, True])
def test_only_its_owner_can_read_it(path, sandbox, touched):
    need(os.name == "posix", "POSIX permissions")
    umask = os.umask(0)
    try:
        if touched:
            path.parent.mkdir(0o700)
            path.touch()
        with KeeperHub(**settings(sandbox, path)) as hub:
            hub.transfer(invoice())
            modes = {each.name: mode(each) for each in path.parent.iterdir()}
    finally:
        os.umask(umask)
    assert modes == {"journal.db": 0o600}
    assert mode(path.parent) == 0o700


def test_it_never_holds_the_api_key(used, sandbox):
    assert b"earlier" in used.read_bytes()
    assert sandbox.api_key.encode() not in used.read_bytes()


@pytest.mark.parametrize(
    ("platform", "environment", "folder"),
    [
        ("linux", {}, ".local/state"),
        ("linux", {"XDG_STATE_HOME": "xdg"}, "xdg"),
        ("darwin", {}, "Library/Application Support"),
        ("win32", {"LOCALAPPDATA": "local"}, "local"),
    ],
)
def test_the_default_is_a_file_in_the_state_folder(
    monkeypatch, tmp_path, sandbox, platform, environment, folder
):
    for name in ("KEEPERHUB_JOURNAL", "XDG_STATE_HOME"):
        monkeypatch.delenv(name, raising=False)
    for name, value in {"HOME": "", "USERPROFILE": "", **environment}.items():
        monkeypatch.setenv(name, str(tmp_path / value))
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", platform)
        hub = KeeperHub(**settings(sandbox, None))
    with hub:
        hub.list()
    assert (tmp_path / folder / "keeperhub-sdk" / "journal.db").is_file()


@pytest.mark.parametrize(
    "mistyped",
    [
        "postgresql:/keeper:horse@localhost/payments",
        "postgresql//keeper:horse@localhost/payments",
        "host=localhost dbname=payments password=horse",
        Path("postgresql://keeper:horse@localhost/payments"),
    ],
    ids=["slash", "colon", "keywords", "path"],
)
def test_a_mistyped_database_is_not_taken_for_a_file(mistyped):
    with pytest.raises(ConfigurationError, match="looks like a database") as caught:
        KeeperHub(api_key="kh_test", journal=mistyped)
    assert "horse" not in str(caught.value)
    assert SQLiteJournal("postgres/journal.db").path == os.path.abspath("postgres/journal.db")


def overwrite(path):
    path.write_bytes(b"recipient,amount\n" * 500)


def scramble(path):
    data = path.read_bytes()
    path.write_bytes(data[:4096] + b"\xff" * (len(data) - 4096))


def truncate(path):
    path.write_bytes(path.read_bytes()[:6000])


def cut_to_one_byte(path):
    path.write_bytes(path.read_bytes()[:1])


def replace_with_anothers(path):
    path.unlink()
    run(path, "CREATE TABLE bookmarks (url)")


def migrate(path):
    run(path, "PRAGMA user_version = 3")


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (overwrite, "not a journal"),
        (scramble, "corrupt"),
        (truncate, "corrupt"),
        (cut_to_one_byte, "too short"),
        (replace_with_anothers, "another program's database"),
        (migrate, "format 3, from a newer keeperhub-sdk"),
    ],
)
def test_an_unusable_file_is_named_and_left_as_it_is(used, sandbox, pay, spoil, words):
    spoil(used)
    before, requests = used.read_bytes(), sandbox.requests
    with pytest.raises(JournalError, match=words) as caught:
        pay(sandbox, used)
    assert str(used) in str(caught.value)
    assert (used.read_bytes(), sandbox.requests) == (before, requests)


@pytest.mark.parametrize("kind", ["mkdir", "mkfifo"])
def test_what_is_not_a_file_is_left_as_it_is(tmp_path, sandbox, kind):
    need(hasattr(os, kind), kind)
    path = tmp_path / "other"
    getattr(os, kind)(path)
    before = mode(path)
    with pytest.raises(JournalError, match="not a file"):
        pay_sync(sandbox, path)
    assert (mode(path), sandbox.requests) == (before, [])


@pytest.mark.parametrize(("spoil", "words"), [(migrate, "newer"), (os.unlink, "deleted")])
def test_a_running_client_notices_what_became_of_its_file(used, sandbox, spoil, words):
    with KeeperHub(**settings(sandbox, used, on_step=on("simulated", lambda: spoil(used)))) as hub:
        for _ in range(2):
            with pytest.raises(JournalError, match=words):
                hub.transfer(invoice())
    assert len(sends(sandbox)) == 1


@pytest.mark.parametrize("folder_mode", [0o700, 0o500])
def test_a_read_only_journal_sends_nothing(used, sandbox, folder_mode):
    def child():
        if os.geteuid() == 0:  # Root may write to anything.
            for each in (folder, path):
                os.chown(each, 65534, 65534)
            os.setuid(65534)
        with pytest.raises(JournalError, match="read-only"):
            pay_sync(sandbox, path)

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "journal.db")
        path.write_bytes(used.read_bytes())
        path.chmod(0o400)
        os.chmod(folder, folder_mode)
        finish(forked(child))
    assert len(sends(sandbox)) == 1


def stop_files_growing():
    import resource

    resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))


def test_a_disk_that_takes_no_more_sends_nothing(used, sandbox):
    def child():
        with pytest.raises(JournalError, match="full"):
            pay_sync(sandbox, used, on_step=on("simulated", stop_files_growing))

    finish(forked(child))
    assert len(sends(sandbox)) == 1
    assert not pay_sync(sandbox, used).paid_earlier


def test_a_full_database_says_so_and_keeps_what_it_had(path):
    with contextlib.closing(SQLiteJournal(path)) as journal:
        put(journal, "a", "kept")
        journal._connection.execute("PRAGMA max_page_count = 1")
        with pytest.raises(JournalError, match="full disk"):
            put(journal, "a", "x" * 100_000)
        assert use(journal, "a").document == "kept"


def test_a_disk_that_fills_after_the_send_still_gives_the_outcome(used, sandbox, pay):
    def child():
        outcome = pay(sandbox, used, on_step=on("sending", stop_files_growing))
        assert isinstance(outcome, Succeeded)

    finish(forked(child))
    with KeeperHub(**settings(sandbox, used)) as hub:
        assert hub.show(invoice().task_id).state == "unresolved"
        assert isinstance(hub.transfer(invoice()), Succeeded)
    assert len(sandbox.payments) == 2


def test_commits_wait_for_the_disk(used):
    with contextlib.closing(SQLiteJournal(used)) as journal:
        put(journal, "a")
        assert journal._connection.execute("PRAGMA synchronous").fetchone() == (3,)  # EXTRA


def test_a_plain_copy_of_the_file_holds_every_commit(path, sandbox):
    with KeeperHub(**settings(sandbox, path)) as hub:
        hub.transfer(invoice()).raise_for_outcome()
        # Another process copies it, since closing the file here would drop this one's locks.
        finish(forked(shutil.copy, path, path.with_name("copy.db")))
    assert pay_sync(sandbox, path.with_name("copy.db")).paid_earlier


def test_readers_that_always_overlap_do_not_starve_a_send(used, sandbox):
    """Each reader stays until the next has begun, or has been kept out by the waiting commit."""
    is_done, is_reading = threading.Event(), threading.Event()

    def read_in_relays():
        one, other = (sqlite3.connect(used, timeout=0, isolation_level=None) for _ in range(2))
        with contextlib.closing(one), contextlib.closing(other):
            while not is_done.wait(0.005):
                with contextlib.suppress(sqlite3.OperationalError):
                    one.execute("BEGIN")
                    one.execute("SELECT count(*) FROM keeperhub_tasks").fetchall()
                    is_reading.set()
                other.rollback()
                one, other = other, one

    with ThreadPoolExecutor(1) as pool:
        readers = pool.submit(read_in_relays)
        try:
            assert is_reading.wait(PATIENCE)
            assert isinstance(pay_sync(sandbox, used), Succeeded)
        finally:
            is_done.set()
        readers.result()


def test_a_send_is_recorded_while_the_journal_is_being_checked(used, sandbox, monkeypatch):
    def pay_meanwhile(execute):
        execute("SELECT count(*) FROM keeperhub_tasks", ())
        yield pay_sync(sandbox, used, deadline=5).outcome

    monkeypatch.setattr("keeperhub_async._journals.sql.journal._find_problems", pay_meanwhile)
    with JournalClient(used) as journal:
        assert journal.check() == ["succeeded"]


def test_a_reader_that_never_ends_stops_a_send_and_loses_nothing(used, sandbox):
    with contextlib.closing(sqlite3.connect(used, isolation_level=None)) as reader:
        reader.executescript("BEGIN; SELECT count(*) FROM keeperhub_tasks")
        assert pay_sync(sandbox, used, deadline=1).reason == "journal_unavailable"
    assert len(sends(sandbox)) == 1
    assert not pay_sync(sandbox, used).paid_earlier
