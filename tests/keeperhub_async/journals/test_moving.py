"""Moving a journal: everything arrives, and the two copies are never both in use."""

import contextlib
import os
import signal
from functools import partialmethod

import pytest

import keeperhub_cli
from keeperhub_async import JournalClient, KeeperHub, PostgresJournal, SQLiteJournal, copy_journal
from keeperhub_async._journals.location import open_journal
from keeperhub_async._journals.sql import moving
from keeperhub_core import JournalError, Succeeded
from tests.keeperhub_async.journals.support import (
    forked,
    invoice,
    pay_sync,
    run_sql,
    sends,
    settings,
)
from tests.keeperhub_cli.running import run

ROUTES = [
    ("sqlite", "sqlite"),
    pytest.param(("sqlite", "postgres"), marks=pytest.mark.slow),
    pytest.param(("postgres", "sqlite"), marks=pytest.mark.slow),
    pytest.param(("postgres", "pgbouncer"), marks=pytest.mark.slow),
]


@pytest.fixture(params=ROUTES, ids="-to-".join)
def route(request, tmp_path, sandbox):
    """A journal with one paid task, and an unused one."""
    old, new = (
        str(tmp_path / name) if kind == "sqlite" else request.getfixturevalue(kind).new_url()
        for kind, name in zip(request.param, ("old.db", "new.db"), strict=True)
    )
    assert isinstance(pay_sync(sandbox, old), Succeeded)
    return old, new


def contents(setting):
    """Every row of every table, by the database's own list of its tables."""
    sql = "SELECT name FROM sqlite_master WHERE type = 'table'"
    if "://" in setting:
        sql = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
    with contextlib.closing(open_journal(setting)) as journal:
        names = {name for (name,) in run_sql(journal, sql)}
        names -= {"keeperhub_version", "keeperhub_move"}
        return {name: set(run_sql(journal, f"SELECT * FROM {name}")) for name in names}


def is_in_use(setting, sandbox):
    with JournalClient(setting, sandbox.url) as journal:
        try:
            return journal.show("invoice-1") is not None
        except JournalError:
            return False


def test_every_table_and_namespace_arrives(route, sandbox, monkeypatch):
    old, new = route
    monkeypatch.setattr(moving, "_PAGE_SIZE", 2)
    with JournalClient(old, sandbox.url, "shop") as shop:
        for number in range(5):
            shop.submit(invoice(f"refund-{number}", f"0.{number}1"))
        shop.pin("batch", "caf\u00e9 ?")
        shop.pause(note="moving")
        cursor = list(shop.events())[-1].id
    before = contents(old)
    assert {table.name for table in moving.list_tables()} == before.keys()

    assert copy_journal(old, new) == 6
    assert contents(new) == before
    with JournalClient(new, sandbox.url, "shop") as shop:
        shop.cancel("refund-0")
        assert [(each.task_id, each.state) for each in shop.events(cursor)] == [
            ("refund-0", "failed")
        ]
        assert shop.check() == []
    assert (pay_sync(sandbox, new).paid_earlier, len(sends(sandbox))) == (True, 1)


def test_a_client_that_has_the_source_open_cannot_pay_from_it(route, sandbox):
    old, new = route
    with KeeperHub(**settings(sandbox, old)) as hub:
        assert hub.show("invoice-1")
        copy_journal(old, new)
        with pytest.raises(JournalError, match="is retired"):
            hub.transfer(invoice("invoice-2", "2"))
    assert len(sends(sandbox)) == 1
    assert isinstance(pay_sync(sandbox, new, invoice("invoice-2", "2")), Succeeded)


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("commit", [2, 3, 4])
def test_a_killed_move_leaves_one_journal_at_most_and_can_be_finished(route, sandbox, commit, when):
    old, new = route

    def move_until_killed():
        commits = []

        def kill_if(moment):
            if (len(commits), moment) == (commit, when):
                os.kill(os.getpid(), signal.SIGKILL)

        def watched(self, work, timeout, exclusively):
            def until_commit(execute):
                result = work(execute)
                commits.append(self)
                kill_if("before")
                return result

            result = exclusively(self, until_commit, timeout)
            kill_if("after")
            return result

        for kind in (SQLiteJournal, PostgresJournal):
            kind.exclusively = partialmethod(watched, exclusively=kind.exclusively)
        copy_journal(old, new)

    process = forked(move_until_killed)
    process.join()
    assert process.exitcode == -signal.SIGKILL
    assert not (is_in_use(old, sandbox) and is_in_use(new, sandbox))
    if is_in_use(old, sandbox):
        pay_sync(sandbox, old, invoice("meanwhile", "2"))
    assert copy_journal(old, new) == len(sandbox.payments)
    assert (is_in_use(old, sandbox), is_in_use(new, sandbox)) == (False, True)


def test_a_copy_that_differs_leaves_the_source_in_use(route, sandbox, monkeypatch):
    old, new = route
    copy = moving._copy

    def garbling(table, read, write):
        def garbled(sql, values):
            return write(sql, ["failed" if each == "paid" else each for each in values])

        copy(table, read, garbled)

    with monkeypatch.context() as patch:
        patch.setattr(moving, "_copy", garbling)
        with pytest.raises(JournalError, match="keeperhub_tasks differs"):
            copy_journal(old, new)
    assert is_in_use(old, sandbox)
    with pytest.raises(JournalError, match="unfinished copy"):
        pay_sync(sandbox, new)
    assert copy_journal(old, new) == 1


def test_a_journal_moves_once_and_its_copy_can_move_on(route, sandbox, tmp_path):
    old, new = route
    copy_journal(old, new)
    with pytest.raises(JournalError, match="is retired"):
        copy_journal(old, tmp_path / "third.db")
    pay_sync(sandbox, new, invoice("invoice-2", "2"))
    assert copy_journal(old, new) == copy_journal(new, tmp_path / "third.db") == 2
    with pytest.raises(JournalError, match="is retired"):
        copy_journal(old, new)


def test_a_used_destination_and_a_mistyped_source_are_refused(route, sandbox, tmp_path):
    old, new = route
    with pytest.raises(JournalError, match="There is no journal"):
        copy_journal(tmp_path / "typo.db", new)
    with pytest.raises(JournalError, match="has no tasks" if "://" in new else "no journal"):
        copy_journal(new, old)
    with JournalClient(new, sandbox.url) as journal:
        journal.submit(invoice("other"))
    for destination in (new, old):
        with pytest.raises(JournalError, match="has been used"):
            copy_journal(old, destination)
    assert is_in_use(old, sandbox)


def test_the_command(route):
    result = run(keeperhub_cli.main, "copy-journal --json", *route)
    assert (result.code, result.json["tasks"]) == (0, 1)
    assert "is retired" in run(keeperhub_cli.main, "list --json --journal", route[0]).out
