"""The migration of the tables to format 2, on a journal that 0.2.0 wrote."""

import contextlib
import io
import itertools
import json
import os
import signal
import sqlite3
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

import keeperhub_cli
from keeperhub_async import JournalClient, KeeperHub, PostgresJournal, SQLiteJournal
from keeperhub_core import JournalError, Limits
from keeperhub_core._task.codec import decode, encode
from keeperhub_core.machine import Lease
from tests.keeperhub_async.journals.freeze import OTHER_SERVICE
from tests.keeperhub_async.journals.frozen import DIALECTS, FrozenJournal
from tests.keeperhub_async.journals.postgres import PASSWORD
from tests.keeperhub_async.journals.support import (
    PATIENCE,
    forked,
    in_processes,
    invoice,
    page,
    pay_sync,
    settings,
    use,
)
from tests.keeperhub_cli.running import run
from tests.needs import need

FROZEN = FrozenJournal("release_0_2_0")
RELEASES = {"0.1.0": "e8eb035", "0.2.0": "4e6c65c"}
LIMITS = Limits(daily_budget={"USDC": 99})
USED = 20
"""The USDC that the frozen journal's paid and unresolved tasks add up to, outside any namespace."""
# These fields repeated what a task's history says, and no rule reads them.
DROPPED_FIELDS = {"format", "busy_at", "suspects"}

sqlite_only = pytest.mark.parametrize("old", ["sqlite"], indirect=True)
postgres_only = pytest.mark.parametrize("old", DIALECTS[1:], indirect=True)


class Database:
    """Reaches a journal's tables as another program would, and so without migrating them."""

    def __init__(self, setting, postgres=None):
        self.setting, self.postgres = setting, postgres

    def run(self, sql):
        if self.postgres:
            return self.postgres.run(sql, self.setting)
        with contextlib.closing(sqlite3.connect(self.setting)) as file, file:
            return file.execute(sql).fetchall()

    def rows(self, table, columns="*"):
        return sorted(self.run(f"SELECT {columns} FROM keeperhub_{table}"))

    def schema(self):
        if not self.postgres:
            return sorted(self.run("SELECT type, name FROM sqlite_master"))
        own = "::regnamespace = current_schema()::regnamespace"
        return sorted(
            self.run(f"""SELECT relname FROM pg_class WHERE relnamespace{own}
                UNION ALL SELECT proname FROM pg_proc WHERE pronamespace{own}""")
        )

    def contents(self):
        version = self.rows("version") if self.postgres else self.run("PRAGMA user_version")
        tables = ("tasks", "executions", "pins", "totals")
        return version, self.schema(), [self.rows(table) for table in tables]

    def migrate(self):
        with JournalClient(self.setting) as journal:
            journal.list()


@pytest.fixture
def sandbox(monkeypatch):
    with FROZEN.sandbox(monkeypatch) as sandbox:
        yield sandbox


@pytest.fixture(params=DIALECTS)
def old(request, sandbox):
    postgres = request.getfixturevalue("postgres") if request.param == "postgres" else None
    return Database(FROZEN.restore_setting(request, sandbox), postgres)


def assert_is_whole(old, sandbox):
    with JournalClient(old.setting, sandbox.url) as journal:
        assert journal.check() == []
        assert journal.budgets(LIMITS)[0].used == USED


def test_every_document_execution_and_pin_is_kept(old, sandbox):
    def stored():
        pins = [pin for pin in old.rows("pins") if not pin[0].startswith("reserved ")]
        return old.rows("tasks", "scope, task_id, document"), old.rows("executions"), pins

    before = stored()
    assert [len(each) > 1 for each in before] == [True] * 3
    assert_is_whole(old, sandbox)
    assert stored() == before
    assert len(old.rows("pins")) == 2


def test_pauses_and_leases_are_kept(old, sandbox):
    def note(*scope):
        with JournalClient(old.setting, *scope) as journal:
            return (pause := journal.paused()) and pause.note

    assert note(sandbox.url, "paused") == note(OTHER_SERVICE) == "Incident 12"
    assert note(sandbox.url) is note(sandbox.url, "team") is None
    with JournalClient(old.setting) as client:
        lease = Lease(name="wallet", holder="newcomer", seconds=1)
        assert use(client.journal, scope=sandbox.url, lease=lease).ahead == 1


def test_the_result_has_the_tables_of_a_new_journal(old, tmp_path):
    new = Database(old.postgres.new_url() if old.postgres else tmp_path / "new.db", old.postgres)
    for database in (old, new):
        database.migrate()
    assert old.schema() == new.schema()


def test_each_row_is_summarised_again_unless_it_cannot_be_read(old, sandbox):
    old.run("UPDATE keeperhub_tasks SET document = '{' WHERE task_id = 'paid-approved'")
    old.run("UPDATE keeperhub_tasks SET state = 'failed' WHERE task_id = 'unresolved-blocked'")
    with JournalClient(old.setting, sandbox.url) as journal:
        assert "failed-held" in [task.task_id for task in journal.list("held")]
        assert "unresolved-blocked" in [task.task_id for task in journal.list("unresolved")]
        assert journal.budgets(LIMITS)[0].used == USED
        (problem,) = journal.check()
    assert "'paid-approved'" in problem


def test_an_execution_that_two_namespaces_shared_stays_with_both(old, sandbox, caplog):
    outcomes = [pay_sync(sandbox, old.setting, invoice("paid"), namespace=n) for n in ("", "twin")]
    (execution_id,) = {outcome.execution_id for outcome in outcomes}
    assert [outcome.paid_earlier for outcome in outcomes] == [True, True]
    assert caplog.text.count(f"{execution_id!r} of task 'paid' is recorded in both") == 1
    for namespace in ("", "twin"):
        with KeeperHub(**settings(sandbox, old.setting, namespace=namespace)) as hub:
            assert hub.status(execution_id=execution_id).task_id == "paid"
    assert sandbox.requests == []


def holds(new, old):
    """Return whether a JSON value holds everything that an older one did."""
    if isinstance(old, dict):
        return all(name in new and holds(new[name], value) for name, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


@pytest.mark.parametrize("name", ["format_1", "format_2", "release_0_2_0", "release_0_3_0"])
def test_rewriting_a_document_loses_no_field(name):
    for document in FrozenJournal(name).documents:
        rewritten = json.loads(encode(decode(document)).document)
        kept = {
            key: value for key, value in json.loads(document).items() if key not in DROPPED_FIELDS
        }
        assert (rewritten["format"], holds(rewritten, kept)) == (3, True)


def is_killed(work):
    process = forked(work)
    process.join(PATIENCE)
    assert process.exitcode in (0, -signal.SIGKILL)
    return process.exitcode != 0


def die_at_statement(number):
    """Make this process die just before its statement of this number, in either database."""
    count, connect = itertools.count(), sqlite3.connect

    def note_statement(*_):
        if next(count) == number:
            os.kill(os.getpid(), signal.SIGKILL)

    def traced(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_trace_callback(note_statement)
        connection.execute("PRAGMA cache_size = 1")  # Changes then reach the file before a commit.
        return connection

    sqlite3.connect = traced
    with contextlib.suppress(ImportError):
        from keeperhub_async._journals.postgres.connection import Connection

        exchange = Connection._exchange
        Connection._exchange = lambda *arguments: note_statement() or exchange(*arguments)


@pytest.mark.slow
def test_a_process_that_is_killed_at_any_statement_leaves_the_old_journal(old, sandbox):
    before = old.contents()
    for number in itertools.count():
        assert is_killed(lambda number=number: (die_at_statement(number), old.migrate()))
        if (after := old.contents()) != before:
            break
    assert (number > 30, after[0]) == (True, [(2,)])
    assert_is_whole(old, sandbox)


def test_processes_that_start_together_migrate_it_once(old, sandbox):
    in_processes(4, lambda _: old.migrate())
    assert_is_whole(old, sandbox)


@sqlite_only
@pytest.mark.parametrize("keeps_shm", [True, False])
def test_commits_in_a_left_over_wal_file_are_kept(old, sandbox, keeps_shm):
    def commit_and_die():
        connection = sqlite3.connect(old.setting, isolation_level=None)
        connection.execute("INSERT INTO keeperhub_pins VALUES (?, 'last', 'kept')", [sandbox.url])
        os.kill(os.getpid(), signal.SIGKILL)

    assert is_killed(commit_and_die)
    assert b"lastkept" in Path(f"{old.setting}-wal").read_bytes()
    if not keeps_shm:
        os.unlink(f"{old.setting}-shm")
    with JournalClient(old.setting, sandbox.url) as journal:
        assert (journal.pin("last"), journal.check()) == ("kept", [])
        assert os.listdir(old.setting.parent) == ["journal.db"]


@sqlite_only
def test_a_file_that_another_program_has_open_is_left_to_it(old, sandbox, monkeypatch):
    monkeypatch.setattr("keeperhub_async._journals.sqlite._WAL_PATIENCE", 0.05)
    with contextlib.closing(sqlite3.connect(old.setting)) as other:
        assert other.execute("PRAGMA journal_mode").fetchone() == ("wal",)
        with pytest.raises(JournalError, match=r"older keeperhub-sdk\. Stop that program"):
            pay_sync(sandbox, old.setting)
        assert other.execute("PRAGMA user_version").fetchone() == (1,)
    assert pay_sync(sandbox, old.setting, invoice(amount="9")).outcome == "succeeded"


@postgres_only
def test_a_role_that_cannot_migrate_is_told_what_the_owner_must_run(old, sandbox):
    old.run(f"CREATE ROLE clerk LOGIN PASSWORD '{PASSWORD}'")
    ((schema,),) = old.run("SELECT current_schema()")
    old.run(f"GRANT USAGE ON SCHEMA {schema} TO clerk")
    old.run(f"GRANT SELECT, INSERT, UPDATE ON ALL TABLES IN SCHEMA {schema} TO clerk")
    clerk = old.setting.replace("keeper:", "clerk:")
    with pytest.raises(JournalError, match=r'"keeperhub migrate --journal URL".* role keeper'):
        pay_sync(sandbox, clerk)
    assert sandbox.requests == []
    assert run(keeperhub_cli.main, "migrate --journal", old.setting).code == 0
    with KeeperHub(**settings(sandbox, clerk, limits=LIMITS)) as hub:
        hub.pause()
        hub.unpause()
        assert hub.transfer(invoice(amount="9")).outcome == "succeeded"
        assert (hub.budgets()[0].used, hub.journal.check()) == (USED + 9, [])


@postgres_only
def test_it_waits_for_a_transaction_of_an_older_release(old):
    with contextlib.closing(PostgresJournal(old.setting)) as journal:
        with old.postgres.connect(old.setting) as older, older.transaction():
            older.execute("SELECT max(version) FROM keeperhub_version")
            with pytest.raises(JournalError, match="stayed locked"):
                use(journal, "a", timeout=0.3)
        assert page(journal) == []


@pytest.mark.slow
@pytest.mark.parametrize("release", RELEASES)
def test_an_older_release_refuses_the_result(old, sandbox, tmp_path, release):
    command = ["git", "archive", RELEASES[release], "src"]
    source = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True)
    need(source.returncode == 0, "the project's git history")
    with tarfile.open(fileobj=io.BytesIO(source.stdout)) as archive:
        archive.extractall(tmp_path, filter="data")

    def show_with_release():
        program = "import keeperhub_async as k; print(k.KeeperHub().show('paid').state)"
        where = {"KEEPERHUB_JOURNAL": str(old.setting), "KEEPERHUB_BASE_URL": sandbox.url}
        where |= {"KEEPERHUB_API_KEY": sandbox.api_key, "PYTHONPATH": str(tmp_path / "src")}
        words = [sys.executable, "-c", program]
        return subprocess.run(words, env=os.environ | where, capture_output=True, text=True)

    assert show_with_release().stdout == "paid\n"
    old.migrate()
    assert "in format 2, from a newer keeperhub-sdk" in show_with_release().stderr


def test_the_command_creates_no_journal_at_a_wrong_path(tmp_path):
    assert run(keeperhub_cli.main, "migrate --journal", str(tmp_path / "wrong.db")).code == 2
    assert SQLiteJournal(tmp_path / "wrong.db").scopes(timeout=1) == os.listdir(tmp_path) == []
