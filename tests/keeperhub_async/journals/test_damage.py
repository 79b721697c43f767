"""Damaged journals: unreadable tasks, and rows that were changed."""

import json
import time

import anyio
import pytest

from keeperhub_async import AsyncKeeperHub, KeeperHub, MemoryJournal
from keeperhub_core import JournalError, Limits, Succeeded, Unknown
from keeperhub_core.testing import Fault
from tests.keeperhub_async.journals.support import (
    durable,
    invoice,
    on,
    pay_sync,
    put,
    run_sql,
    settings,
    use,
)

sqlite_only = pytest.mark.parametrize("connect", ["sqlite"], indirect=True)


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


def test_an_unreadable_task_is_reported_and_the_rest_are_served(journal, sandbox, caplog):
    for task_id in "abc":
        leave_unresolved(sandbox, journal, task_id)
    make_newer(sandbox, journal, "b", "unresolved")
    with KeeperHub(**settings(sandbox, journal)) as hub:
        assert [task.task_id for task in hub.list()] == ["a", "c"]
        assert "Task 'b' cannot be read" in caplog.text
        assert {outcome.task_id for outcome in hub.reconcile()} == {"a", "b", "c"}
        named = {outcome.task_id: outcome for outcome in hub.resume(["b", "c"])}
        rest = {outcome.task_id: type(outcome) for outcome in hub.resume()}
        with pytest.raises(JournalError, match="newer"):
            hub.transfer(invoice("b"))
        problems = hub.journal.check()
    assert (type(named["c"]), rest) == (Succeeded, {"a": Succeeded, "b": Unknown})
    assert (named["b"].reason, named["b"].next_step) == ("journal_unavailable", "review")
    assert "newer keeperhub-sdk" in named["b"].message
    assert isinstance(journal, MemoryJournal) or ["'b'" in each for each in problems] == [True]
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
        ("UPDATE keeperhub_tasks SET scope = 'other'", "which is missing"),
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
