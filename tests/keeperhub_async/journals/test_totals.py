"""Spending queries: their answers are exact, and their cost does not grow with the journal."""

import contextlib
import itertools
from decimal import Decimal

import attrs
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from keeperhub_async import JournalClient, MemoryJournal, PostgresJournal, SQLiteJournal
from keeperhub_core import JournalError
from keeperhub_core._shared import find_chain
from keeperhub_core.machine import SpendingQuery, Stored, Summary, UseJournal, totals_of
from tests.keeperhub_async.journals.support import (
    PATIENCE,
    RECIPIENT,
    SCOPE,
    durable,
    in_threads,
    put,
    run_sql,
    use,
)

NOW = 6867 * 262144  # A bucket of every width starts at this time.
DAY = SpendingQuery(since=NOW - 86_400)
OTHER = "0x" + "34" * 20

BASE = find_chain("base-sepolia")
TOKENS = [
    (BASE.id, "native", "ETH"),
    (BASE.id, "USDC", "USDC"),
    (BASE.id, BASE.usdc, BASE.usdc),
    (5042002, "native", "USDC"),
    (1, OTHER, OTHER),
]
times = st.builds(
    lambda steps, width, offset: NOW + steps * width + offset,
    st.integers(-2, 2),
    st.sampled_from([1, 8, 256, 8192, 262144]),
    st.sampled_from([0.0, 0.0, 2.0**-22, -(2.0**-22), 3.5]),
)
common_amounts = st.sampled_from(["0", "1", "10", "0.1", "999999999.999999999"]).map(Decimal)
amounts = common_amounts | st.builds(
    lambda digits, places: Decimal(f"{digits}E-{places}"),
    st.integers(1, 2**256),
    st.integers(0, 36),
)
task_ids, recipients = st.sampled_from("abcdefgh"), st.sampled_from([RECIPIENT, OTHER])
tasks = st.sampled_from(TOKENS).flatmap(
    lambda token: st.builds(
        Summary,
        task_id=task_ids,
        state=st.sampled_from(["paid", "paid", "unresolved", "failed"]),
        at=times,
        chain_id=st.just(token[0]),
        recipient=recipients,
        token=st.just(token[1]),
        asset=st.just(token[2]),
        amount=amounts,
    )
)
filters = {
    "since": times | st.sampled_from([0, -1e18]),
    "token": st.sampled_from([None, "USDC", "native", OTHER]),
    "chain_id": st.sampled_from([None, None, BASE.id]),
    "paid_only": st.booleans(),
}
queries = st.builds(SpendingQuery, **filters) | st.builds(
    SpendingQuery, recipient=st.none() | recipients, amount=st.none() | common_amounts, **filters
)


def total(journal, query=DAY, task_id=None, scope=SCOPE):
    stored = use(journal, task_id, scope=scope, spending_queries=(query,), spending_since=0)
    assert stored.spending == ()
    return stored.totals[0]


def assert_totals_match_the_reference(journal, examples):
    scopes = map(str, itertools.count())

    @settings(
        max_examples=examples, deadline=None, database=None, suppress_health_check=list(HealthCheck)
    )
    @given(
        st.lists(
            st.tuples(
                st.lists(tasks, max_size=6), task_ids, st.lists(queries, min_size=1, max_size=5)
            ),
            min_size=1,
            max_size=3,
        )
    )
    def check(rounds):
        scope, latest = next(scopes), {}
        for writes, own, asked in rounds:
            for task in writes:
                latest[task.task_id] = task
                put(journal, scope=scope, **attrs.asdict(task))
            command = UseJournal(task_id=own, timeout=PATIENCE, spending_queries=tuple(asked))
            expected = totals_of(command, Stored(spending=tuple(latest.values())))
            found = journal.use(scope, command).totals
            for query, right, answer in zip(asked, expected, found, strict=True):
                assert (answer.amount, answer.count) == (right.amount, right.count)
                assert (answer.example is None) == (right.example is None)
                if example := answer.example:
                    assert example == latest[example.task_id]
                    assert query.matches(example)
                    assert example.task_id != own

    check()


def test_totals_match_the_reference(journal):
    assert_totals_match_the_reference(journal, examples=15)


@pytest.mark.slow
def test_totals_match_the_reference_on_many_examples(journal):
    assert_totals_match_the_reference(journal, examples=120)


def test_a_window_can_start_at_any_edge_of_a_bucket(journal):
    edges = sorted({NOW + sign * width for width in (0, 8, 256, 8192, 262144) for sign in (1, -1)})
    moments = [edge + offset for edge in edges for offset in (-0.5, 0)]
    for number, at in enumerate(moments):
        put(journal, str(number), at=at, amount=2**number)
    for number, since in enumerate(moments):
        later = sum(2**each for each in range(number + 1, len(moments)))
        assert total(journal, SpendingQuery(since=since)).amount == later


def test_totals_follow_a_task_through_its_changes(journal):
    put(journal, "other", at=NOW, amount="3")
    for state, at, amount, expected in [
        ("unresolved", 1.0, "0.02", "3.02"),
        ("paid", NOW, "0.1", "3.1"),
        ("paid", NOW, "0.1", "3.1"),
        ("paid", NOW - 90_000, "0.1", "3"),
        ("paid", NOW, "7", "10"),
        ("failed", NOW, "7", "3"),
    ]:
        put(journal, "a", state=state, at=at, amount=amount)
        assert total(journal).amount == Decimal(expected)


@durable
def test_writers_of_different_tasks_lose_none_of_each_others_totals(connect):
    def work(number):
        journal = connect()
        for turn in range(5):
            put(journal, f"{number}-{turn}", at=NOW + turn * 100, amount="0.1")

    in_threads(4, work)
    assert (total(connect()).amount, total(connect()).count) == (2, 20)


@durable
@pytest.mark.parametrize("amount", ["", "1e3", "1.2.3", "-1", "1,5"])
def test_a_corrupt_amount_is_never_read_as_a_smaller_one(journal, amount):
    put(journal, "a", at=NOW)
    run_sql(journal, "UPDATE keeperhub_tasks SET amount = ?", [amount])
    journal.rebuild_totals(timeout=PATIENCE)
    for query in (DAY, SpendingQuery(since=0, recipient=RECIPIENT)):
        with pytest.raises(JournalError, match="corrupt"):
            total(journal, query)
    put(journal, "a", at=NOW, amount="2")
    assert total(journal).amount == 2


@durable
def test_wrong_totals_are_found_and_can_be_rebuilt(journal):
    put(journal, "a", at=NOW, amount="5")
    run_sql(journal, "UPDATE keeperhub_totals SET units = '4'")
    client = JournalClient(journal)
    assert any("running totals" in problem for problem in client.check())
    client.rebuild_totals()
    assert not any("running totals" in problem for problem in client.check())
    assert total(journal).amount == 5


@durable
@pytest.mark.parametrize("count", [4, 5])
def test_totals_are_rebuilt_a_page_at_a_time(journal, monkeypatch, count):
    monkeypatch.setattr("keeperhub_async._journals.sql.totals._TASKS_PER_PAGE", 2)
    for number in range(count):
        put(journal, f"task-{number}", at=NOW, amount=2**number)
    JournalClient(journal).rebuild_totals()
    assert total(journal).amount == 2**count - 1


COSTED_QUERIES = [
    SpendingQuery(since=NOW - 86_400 + 100, token="native"),
    SpendingQuery(since=NOW - 3_000),
    SpendingQuery(since=0, recipient=OTHER),
    SpendingQuery(since=0, recipient=RECIPIENT, amount=Decimal(2), chain_id=1),
]


def fill(journal, count):
    """Store this many tasks, paid to one recipient at even intervals over the last day."""
    put(journal, "first", at=NOW, amount=2, chain_id=1)
    run_sql(
        journal,
        f"""INSERT INTO keeperhub_tasks
        (scope, task_id, state, at, chain_id, recipient, token, asset, amount, document)
        WITH RECURSIVE numbers (n) AS (SELECT 1
            UNION ALL SELECT n + 1 FROM numbers WHERE n < {count})
        SELECT '{SCOPE}', 'task-' || n, 'paid', {NOW} - n * 86400.0 / {count}, 1, '{RECIPIENT}',
            'native', 'ETH', '1', '' FROM numbers""",
    )
    journal.rebuild_totals(timeout=PATIENCE)
    if isinstance(journal, PostgresJournal):
        run_sql(journal, "ANALYZE keeperhub_tasks, keeperhub_totals")  # As autovacuum would.
    assert total(journal, SpendingQuery(since=0)).count == count + 1


@pytest.mark.parametrize("count", [5_000, pytest.param(100_000, marks=pytest.mark.slow)])
def test_sqlite_reads_few_rows_however_many_tasks_are_in_the_window(tmp_path, count):
    with contextlib.closing(SQLiteJournal(tmp_path / "journal.db")) as journal:
        fill(journal, count)
        for query in COSTED_QUERIES:
            steps = itertools.count()
            journal._connection.set_progress_handler(lambda steps=steps: next(steps) < 0, 100)
            total(journal, query)
            # Visiting a row takes SQLite's virtual machine at least three instructions.
            assert next(steps) * 100 < 3 * 5_000


@pytest.mark.slow
def test_postgres_reads_few_rows_however_many_tasks_are_in_the_window(postgres):
    rows_read = """SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class
        WHERE starts_with(relname, 'keeperhub_')"""
    with contextlib.closing(PostgresJournal(postgres.new_url())) as journal:
        fill(journal, 50_000)
        for query in COSTED_QUERIES:
            command = UseJournal(task_id=None, timeout=PATIENCE, spending_queries=(query,))

            def count_rows(execute, command=command):
                before = int(execute(rows_read, ())[0][0])
                journal._use(SCOPE, command, execute)
                return int(execute(rows_read, ())[0][0]) - before

            assert journal._transact(count_rows, None, PATIENCE) < 500


def test_memory_looks_at_few_tasks_however_many_are_in_the_window(monkeypatch):
    journal, seen, matches = MemoryJournal(), [], SpendingQuery.matches
    for number in range(1_000):
        put(journal, str(number), at=NOW - 1_000 + number)
    monkeypatch.setattr(SpendingQuery, "matches", lambda *pair: seen.append(pair) or matches(*pair))
    assert [total(journal, query).count for query in COSTED_QUERIES] == [1_000, 1_000, 0, 0]
    assert len(seen) <= len(COSTED_QUERIES)
