"""transfer_many."""

import contextlib
import itertools
import queue
import sqlite3
import threading

import anyio
import pytest

from keeperhub_async import AsyncKeeperHub, KeeperHub, MemoryJournal
from keeperhub_async.testing import Fault
from keeperhub_core import BatchStopped, ClientClosed, ConfigurationError
from tests.keeperhub_async.transports.peers import until
from tests.support import invoice, sends

pytestmark = [pytest.mark.sockets, pytest.mark.slow]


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


def test_an_input_may_read_a_sqlite_cursor_of_the_callers_thread(sync_hub):
    def from_database():
        for (number,) in database.execute("VALUES (1), (2), (3)"):
            yield invoice(f"row-{number}")

    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        outcomes = sync_hub.transfer_many(each for each in from_database())
        assert [each.outcome for each in outcomes] == ["succeeded"] * 3


def test_transfers_go_on_while_the_input_blocks_on_the_callers_thread(sync_hub, sandbox):
    def source():
        for transfer in rows(3):
            threads.add(threading.current_thread())
            yield transfer
        until(lambda: len(sandbox.payments) == 3)

    threads = set()
    assert [each.outcome for each in sync_hub.transfer_many(source())] == ["succeeded"] * 3
    assert threads == {threading.current_thread()}
