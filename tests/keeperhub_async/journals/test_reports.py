"""Every journal gives the same searches, counts and sums, and keeps people in the same way."""

import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import attrs
import pytest

from keeperhub_async import JournalClient
from keeperhub_async.people import People
from keeperhub_core import ConfigurationError
from keeperhub_core._shared import read_row
from keeperhub_core.machine import UseJournal
from tests.support import OTHER, invoice

TODAY = datetime.now(UTC).date()
MIDNIGHT = datetime(TODAY.year, TODAY.month, TODAY.day, tzinfo=UTC).timestamp()
URL = "https://pay.example.com"


@pytest.fixture
def client(journal):
    return JournalClient(journal)


def store(client, transfer, **columns):
    """Submits a task, and then gives its row another time or state."""
    client.submit(transfer)

    def change(stored):
        row = read_row(stored.document)
        return attrs.evolve(row, summary=attrs.evolve(row.summary, **columns))

    client.journal.use(client.scope, UseJournal(task_id=transfer.task_id, timeout=5, change=change))


def ids(page):
    return [task.task_id for task in page.tasks]


def test_a_search_finds_words_in_any_case_and_takes_wildcards_literally(client):
    client.submit(invoice("inv-1", payee="Émile Straße", memo="100% cotton", amount="42.5"))
    client.submit(invoice("inv_2", recipient=OTHER, memo="界" * 1000))
    for text, found in {
        "éMILE  STRASSE": ["inv-1"],
        "cotton émile": ["inv-1"],
        "cotton wool": [],
        "42.50": ["inv-1"],
        "%": ["inv-1"],
        "_": ["inv_2"],
        "!": [],
        "' OR 1=1 --": [],
        "界界": ["inv_2"],
        OTHER.upper(): ["inv_2"],
        "\0": ["inv_2", "inv-1"],
    }.items():
        assert ids(client.search(text)) == found, text


def test_filters_narrow_a_search(client):
    store(client, invoice("jan:ref:1"), state="paid", at=MIDNIGHT - 1)
    store(client, invoice("jan2:ref:1"), at=MIDNIGHT)
    store(client, invoice("other", chain="base-mainnet"), at=MIDNIGHT + 1)
    assert ids(client.search(state="paid")) == ids(client.search(batch="jan")) == ["jan:ref:1"]
    assert ids(client.search(chain="base-mainnet")) == ["other"]
    assert ids(client.search(since=TODAY)) == ["other", "jan2:ref:1"]
    assert ids(client.search(until=TODAY - timedelta(days=1))) == ["jan:ref:1"]
    assert len(client.search(since=date.min, until=date.max).tasks) == 3
    assert (client.count()["queued"], client.count(batch="jan")["queued"]) == (2, 0)
    assert JournalClient(client.journal, namespace="other").search().tasks == ()


def test_pages_hold_each_task_once_even_if_times_are_equal(client):
    for number in range(6):
        store(client, invoice(f"task {number}"), at=MIDNIGHT + 0.1 * (number // 4))
    pages = [client.search(limit=3)]
    while pages[-1].next:
        pages.append(client.search(limit=3, after=pages[-1].next))
    assert list(map(ids, pages)) == [["task 5", "task 4", "task 3"], ["task 2", "task 1", "task 0"]]
    with pytest.raises(ConfigurationError, match="next of a page"):
        client.search(after="nan x")


def test_spending_is_by_day_chain_and_asset(client, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: MIDNIGHT + 100)
    for number, (amount, at) in enumerate([("1", 0), ("2.5", 50), ("4", -0.5), ("8", -86_401)]):
        store(client, invoice(f"t{number}", amount=amount), state="paid", at=MIDNIGHT + at)
    store(client, invoice("real", chain="base-mainnet"), state="paid", at=MIDNIGHT)
    client.submit(invoice("unpaid"))
    assert [(e.chain_id, e.asset, list(e.days.values())) for e in client.spending_by_day(2)] == [
        (8453, "USDC", [0, Decimal("1.5")]),
        (84532, "USDC", [4, Decimal("3.5")]),
    ]


def test_of_those_who_race_for_a_link_one_gets_in(client, connect):
    link = People(client).invite("Finance", url=URL).url.rpartition("/")[2]
    rivals = [People(JournalClient(connect())) for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        sessions = list(filter(None, pool.map(lambda people: people.sign_in(link), rivals)))
    assert [People(client).signed_in(each) for each in sessions] == ["Finance"]
    assert People(JournalClient(connect(), namespace="other")).signed_in(sessions[0]) is None
