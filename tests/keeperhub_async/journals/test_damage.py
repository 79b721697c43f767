"""Damaged journals: an unreadable task, a deleted -wal file, and rows that were changed."""

import json
import os
import signal
import time
from pathlib import Path

import anyio
import pytest

from keeperhub_async import AsyncKeeperHub, Journal, KeeperHub, MemoryJournal
from keeperhub_core import JournalError, Limits, Succeeded, Unknown
from keeperhub_core.testing import Fault
from tests.keeperhub_async.journals.support import (
    PATIENCE,
    durable,
    forked,
    invoice,
    on,
    pay_sync,
    put,
    run_sql,
    sends,
    settings,
    use,
)

sqlite_only = pytest.mark.parametrize("connect", ["sqlite"], indirect=True)


class OnlyDocuments(Journal):
    """A custom journal with only the three required methods."""

    def __init__(self, inner):
        self._inner = inner

    def use(self, scope, command):
        return self._inner.use(scope, command)

    def page(self, scope, **arguments):
        return self._inner.page(scope, **arguments)

    def pin(self, scope, name, value, *, timeout):
        return self._inner.pin(scope, name, value, timeout=timeout)


def leave_unresolved(sandbox, journal, task_id):
    """Pay a task, but lose the reply and stop the call before it finds out."""

    def interrupt():
        raise KeyboardInterrupt

    sandbox.inject(Fault.REPLY_LOST)
    with pytest.raises(KeyboardInterrupt):
        pay_sync(sandbox, journal, invoice(task_id), on_step=on("no_answer", interrupt))


def make_newer(sandbox, journal, task_id, state):
    fields = json.loads(use(journal, task_id, scope=sandbox.url).document)
    document = json.dumps({**fields, "format": 99})
    usdc = {"token": "USDC", "asset": "USDC"}
    put(journal, task_id, document, scope=sandbox.url, state=state, at=time.time(), **usdc)


@pytest.mark.parametrize("wrap", [lambda journal: journal, OnlyDocuments], ids=["own", "custom"])
def test_an_unreadable_task_is_reported_and_the_rest_are_served(journal, sandbox, caplog, wrap):
    for task_id in "abc":
        leave_unresolved(sandbox, journal, task_id)
    make_newer(sandbox, journal, "b", "unresolved")
    with KeeperHub(**settings(sandbox, wrap(journal))) as hub:
        assert [task.task_id for task in hub.list()] == ["a", "c"]
        assert "Task 'b' cannot be read" in caplog.text
        assert {outcome.task_id for outcome in hub.reconcile()} == {"a", "b", "c"}
        named = {outcome.task_id: outcome for outcome in hub.resume(["b", "c"])}
        rest = {outcome.task_id: type(outcome) for outcome in hub.resume()}
        with pytest.raises(JournalError, match="newer"):
            hub.transfer(invoice("b"))
        (problem,) = hub.journal.check()
    assert (type(named["c"]), rest) == (Succeeded, {"a": Succeeded, "b": Unknown})
    assert (named["b"].reason, named["b"].next_step) == ("journal_unavailable", "review")
    assert "newer keeperhub-sdk" in named["b"].message
    assert "'b'" in problem
    assert len(sandbox.payments) == 3


def test_the_async_client_reports_an_unreadable_task_too(sandbox):
    journal = MemoryJournal()
    leave_unresolved(sandbox, journal, "a")
    put(journal, "b", "{", scope=sandbox.url, state="unresolved")

    async def main():
        async with AsyncKeeperHub(**settings(sandbox, journal)) as hub:
            return await hub.list(), await hub.resume()

    tasks, outcomes = anyio.run(main)
    assert [task.task_id for task in tasks] == ["a"]
    assert {each.task_id: type(each) for each in outcomes} == {"a": Succeeded, "b": Unknown}


def test_whole_pages_of_nameless_documents_are_each_reported_once(sandbox):
    journal, unreadable = MemoryJournal(), []
    pay_sync(sandbox, journal, invoice("m"))
    for number in range(600):
        for prefix in "az":
            put(journal, f"{prefix}{number}", "", scope=sandbox.url)
    with KeeperHub(**settings(sandbox, OnlyDocuments(journal))) as hub:
        tasks = hub.journal.list(on_unreadable=unreadable.append)
    assert ([task.task_id for task in tasks], len(unreadable)) == (["m"], 1200)


@sqlite_only
@pytest.mark.parametrize(
    "document", ["CAST(x'7bff7d' AS TEXT)", "x'ff00'", "'[]'", "'null'", "printf('%.9999c', '[')"]
)
def test_no_document_breaks_the_list(journal, sandbox, document):
    for task_id in "ab":
        pay_sync(sandbox, journal, invoice(task_id))
    run_sql(journal, f"UPDATE keeperhub_tasks SET document = {document} WHERE task_id = 'a'")
    with KeeperHub(**settings(sandbox, journal)) as hub:
        assert [task.task_id for task in hub.list()] == ["b"]


@pytest.mark.parametrize("state", ["paid", "unresolved"])
def test_an_unreadable_task_still_counts_against_a_budget(journal, sandbox, state):
    pay_sync(sandbox, journal, invoice("a"))
    make_newer(sandbox, journal, "a", state)
    limits = Limits(daily_budget={"USDC": "1.5"})
    assert pay_sync(sandbox, journal, invoice("b"), limits=limits).reason == "over_budget"


@durable
@pytest.mark.parametrize(
    ("damage", "words"),
    [
        ("UPDATE keeperhub_tasks SET task_id = 'invoice-0'", "differ in task_id"),
        ("UPDATE keeperhub_tasks SET state = 'failed'", "differ in state"),
        ("UPDATE keeperhub_tasks SET at = at - 1, amount = '0'", "differ in at, amount"),
        ("UPDATE keeperhub_tasks SET scope = 'other'", "differ in executions"),
        ("UPDATE keeperhub_tasks SET document = '{'", "corrupt"),
        ("DELETE FROM keeperhub_executions", "differ in executions"),
        ("DELETE FROM keeperhub_tasks", "which is missing"),
    ],
)
def test_check_compares_each_row_with_its_document(journal, sandbox, damage, words):
    with KeeperHub(**settings(sandbox, journal)) as hub:
        hub.transfer(invoice(), limits=Limits(daily_budget={"USDC": 5}))
        assert hub.journal.check() == []
        run_sql(journal, damage)
        assert words in hub.journal.check()[0]


def test_check_finds_a_damaged_index_that_hides_a_paid_task(tmp_path, sandbox):
    path = tmp_path / "journal.db"
    pay_sync(sandbox, path)
    data = bytearray(path.read_bytes())
    data[data.index(b"invoice-1", 2 * 4096)] ^= 1  # The third page is the index of task ids.
    path.write_bytes(data)
    with KeeperHub(**settings(sandbox, path)) as hub:
        assert hub.show("invoice-1") is None
        assert "integrity check" in hub.journal.check()[0]


def killed_after(work):
    def child():
        work()
        os.kill(os.getpid(), signal.SIGKILL)

    process = forked(child)
    process.join(PATIENCE)
    assert process.exitcode == -signal.SIGKILL


@pytest.mark.parametrize("deleted", [["-wal"], ["-shm"], ["-wal", "-shm"]], ids=" ".join)
def test_a_deleted_wal_file_stops_the_next_send_and_loses_nothing(tmp_path, sandbox, deleted):
    path = tmp_path / "journal.db"
    hub = KeeperHub(**settings(sandbox, path))

    def work():
        hub.transfer(invoice("first")).raise_for_outcome()
        for suffix in deleted:
            os.unlink(f"{path}{suffix}")
        for _ in range(2):
            with pytest.raises(JournalError, match=r"-(wal|shm) was deleted"):
                hub.transfer(invoice("second"))

    killed_after(work)
    sandbox.advance(2 * 86_400)
    assert pay_sync(sandbox, path, invoice("first")).paid_earlier
    assert len(sends(sandbox)) == 1


@sqlite_only
def test_a_wal_file_deleted_during_a_write_fails_that_write(journal):
    put(journal, "a")
    with pytest.raises(JournalError, match="-wal was deleted"):
        use(journal, "b", lambda _: os.unlink(f"{journal.path}-wal"))


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda path: os.unlink(f"{path}-wal"), "lost its -wal file"),
        (lambda path: Path(path).write_bytes(b""), "too short"),
    ],
    ids=["wal deleted", "main file emptied"],
)
def test_files_damaged_after_a_crash_are_refused(tmp_path, sandbox, damage, words):
    path = tmp_path / "journal.db"
    hub = KeeperHub(**settings(sandbox, path))
    killed_after(lambda: hub.transfer(invoice()))
    damage(path)
    sandbox.advance(2 * 86_400)
    with pytest.raises(JournalError, match=words):
        pay_sync(sandbox, path)
    assert len(sends(sandbox)) == 1
