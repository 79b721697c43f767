"""transfer_many."""

import contextlib
import itertools
import queue
import sqlite3
import types

import anyio
import pytest

from keeperhub_async import AsyncKeeperHub, KeeperHub, MemoryJournal
from keeperhub_async.testing import Fault
from keeperhub_core import BatchStopped, ClientClosed, ConfigurationError
from tests.keeperhub_async.transports.peers import until
from tests.support import invoice, sends

pytestmark = pytest.mark.sockets

DATABASE = None
ROW_NAME = "SELECT 'row-' || ?"


@pytest.fixture
def sync_hub(sandbox):
    with KeeperHub(api_key=sandbox.api_key, base_url=sandbox.url) as hub:
        yield hub


def rows(count, **changes):
    return [invoice(f"row-{n}", **changes) for n in range(count)]


def test_a_bad_row_does_not_stop_the_rest(hub, sandbox):
    hub.transfer(invoice("taken"))
    sandbox.inject(Fault.REPLY_LOST, times=2)
    transfers = [invoice("taken", amount=9), invoice("big", amount=101), *rows(6), *rows(1)]
    outcomes = sorted((each.task_id, each.outcome) for each in hub.transfer_many(transfers))
    assert outcomes == [
        ("big", "failed"),
        *[(f"row-{n}", "succeeded") for n in (0, *range(6))],
        ("taken", "unknown"),
    ]
    assert len(sandbox.payments) == 7


def test_a_refusal_for_every_row_stops_the_run_resumably(hub, sandbox):
    transfers, outcomes = rows(20, token="native", amount="0.002"), []
    with pytest.raises(BatchStopped, match="daily spending cap"):
        outcomes.extend(hub.transfer_many(transfers))
    assert len(sandbox.payments) == 10
    assert len(outcomes) == len(sends(sandbox)) < 20
    sandbox.advance(86400)
    assert {each.outcome for each in hub.transfer_many(transfers)} == {"succeeded"}
    assert len(sandbox.payments) == 20


def test_the_input_is_read_only_as_outcomes_are_taken(hub, sandbox):
    numbers = itertools.count()
    outcomes = hub.transfer_many((invoice(f"row-{n}") for n in numbers), concurrency=2)
    assert len(list(itertools.islice(outcomes, 3))) == 3
    outcomes.close()
    assert next(numbers) <= 4


def test_a_broken_input_raises_after_the_outcomes_under_way(hub, sandbox):
    outcomes = []
    with pytest.raises(ConfigurationError, match="must be a Transfer"):
        outcomes.extend(hub.transfer_many([*rows(2), "not a transfer", invoice()]))
    assert len(outcomes) == len(sandbox.payments) == 2


@pytest.mark.parametrize("options", [{"send_time": 0.1}])
def test_closing_the_sync_client_stops_a_batch_left_part_way(sandbox):
    finished = queue.SimpleQueue()
    settings = {"api_key": sandbox.api_key, "base_url": sandbox.url, "journal": MemoryJournal()}
    with KeeperHub(
        on_step=lambda step: step.outcome is None or finished.put(step), **settings
    ) as hub:
        outcomes = hub.transfer_many(rows(4))
        next(outcomes)
    assert len([finished.get(timeout=20) for _ in range(4)]) > len(sandbox.payments)


@pytest.mark.anyio
async def test_an_async_input_and_leaving_early(sandbox):
    async def source():
        for transfer in rows(30):
            yield transfer

    settings = {"api_key": sandbox.api_key, "base_url": sandbox.url, "journal": MemoryJournal()}
    async with AsyncKeeperHub(**settings) as hub:
        outcomes = hub.transfer_many(transfers := source())
        await anext(outcomes)
    assert len(sandbox.payments) <= 4
    await outcomes.aclose()
    await transfers.aclose()
    async with AsyncKeeperHub(**settings) as hub:
        assert [each.outcome async for each in hub.transfer_many(source())] == ["succeeded"] * 30
    assert len(sandbox.payments) == 30


def test_an_input_that_blocks_holds_back_no_outcome(sync_hub):
    waiting = queue.SimpleQueue()
    outcomes = sync_hub.transfer_many(iter(lambda: waiting.get(timeout=20), None))
    waiting.put(invoice())
    assert next(outcomes).outcome == "succeeded"
    waiting.put(invoice("second"))
    waiting.put(None)
    assert [each.task_id for each in outcomes] == ["second"]


@pytest.mark.anyio
@pytest.mark.parametrize("ending", ["end of input", "close"])
async def test_an_async_input_that_blocks_holds_back_no_outcome(sandbox, ending):
    put, waiting = anyio.create_memory_object_stream(1)
    async with AsyncKeeperHub(api_key=sandbox.api_key, base_url=sandbox.url) as hub:
        with put, waiting, anyio.fail_after(20):
            outcomes = hub.transfer_many(waiting)
            put.send_nowait(invoice())
            assert (await anext(outcomes)).outcome == "succeeded"
            await (hub if ending == "close" else put).aclose()
            with pytest.raises(ClientClosed if ending == "close" else StopAsyncIteration):
                await anext(outcomes)


def test_an_item_that_arrives_after_the_batch_was_left_is_reported(sync_hub, sandbox, caplog):
    waiting = queue.SimpleQueue()
    outcomes = sync_hub.transfer_many(iter(lambda: waiting.get(timeout=20), None))
    waiting.put(invoice())
    next(outcomes)
    outcomes.close()
    waiting.put(invoice("too-late"))
    until(lambda: "too-late" in caplog.text)
    assert len(sandbox.payments) == 1


def test_an_input_may_read_a_sqlite_cursor_of_the_callers_thread(sync_hub):
    def from_database():
        for (number,) in database.execute("VALUES (1), (2), (3)"):
            yield invoice(f"row-{number}")

    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        outcomes = sync_hub.transfer_many(each for each in from_database())
        assert [each.outcome for each in outcomes] == ["succeeded"] * 3


@pytest.mark.parametrize("kept_in", ["a closure", "a global", "an attribute"])
def test_an_input_may_query_a_sqlite_connection_of_the_callers_thread(
    sync_hub, monkeypatch, kept_in
):
    def from_global(number):
        return invoice(*DATABASE.execute(ROW_NAME, [number]).fetchone())

    def from_closure(number):
        return invoice(*database.execute(ROW_NAME, [number]).fetchone())

    def from_attribute(number):
        return invoice(*store.database.execute(ROW_NAME, [number]).fetchone())

    look_up = {"a closure": from_closure, "a global": from_global, "an attribute": from_attribute}
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        store = types.SimpleNamespace(database=database)
        monkeypatch.setitem(globals(), "DATABASE", database)
        outcomes = sync_hub.transfer_many(map(look_up[kept_in], range(3)))
        assert [each.outcome for each in outcomes] == ["succeeded"] * 3


def test_an_input_that_blocks_may_hold_the_client_and_so_its_sqlite_journal(sync_hub):
    def unpaid(journal):
        for transfer in iter(lambda: waiting.get(timeout=20), None):
            if journal.show(transfer.task_id) is None:
                yield transfer

    waiting = queue.SimpleQueue()
    outcomes = sync_hub.transfer_many(unpaid(sync_hub.journal))
    waiting.put(invoice())
    assert next(outcomes).outcome == "succeeded"
    waiting.put(None)
    assert list(outcomes) == []
