"""What every journal must do."""

import multiprocessing
import threading
import time
from decimal import Decimal

import anyio
import pytest

from keeperhub_async import AsyncKeeperHub, KeeperHub
from keeperhub_core import Failed, JournalError, JournalTimeout, Limits, Succeeded
from keeperhub_core.machine import SpendingQuery
from tests.keeperhub_async.journals.support import (
    PATIENCE,
    SCOPE,
    count_up,
    durable,
    finish,
    forked,
    in_processes,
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

AWKWARD = [
    "'; DROP TABLE keeperhub_tasks; --",
    "?",
    "$1",
    "$$",
    "%s %",
    "{text}",
    "\\",
    '"',
    "a b",
    "A",
    "a",
    "B",
    "_",
    "1",
    "01",
    "1.0",
    "NULL",
    "\u00e9",
    "e\u0301",
    "\uffff",
    "\U0001f4b8",
    "".join(chr(0x10000 + number * 4001) for number in range(255)),
]


def pin(journal, name, value=None, scope=SCOPE):
    return journal.pin(scope, name, value, timeout=PATIENCE)


def test_a_change_sees_what_is_stored_and_its_result_is_kept(journal, connect):
    seen = []
    assert use(journal, "a").document is None
    assert put(journal, "a", "one").document == "one"
    assert use(journal, "a", lambda stored: seen.append(stored.document)).document == "one"
    assert seen == ["one"]
    put(journal, "a", "two" * 300_000)
    journal.close()
    assert use(journal, "a").document == use(connect(), "a").document == "two" * 300_000


@pytest.mark.parametrize("error", [ValueError, JournalError, KeyboardInterrupt])
def test_a_change_that_raises_stores_nothing_and_holds_no_lock(journal, connect, error):
    def change(_):
        raise error("from the change")

    put(journal, "count", "1")
    with pytest.raises(error, match="from the change"):
        use(journal, "count", change)
    count_up(connect())
    count_up(journal)
    assert use(journal, "count").document == "3"


def test_spending_is_what_is_unresolved_or_was_paid_since(journal):
    since = 1_800_000_000.1234567
    amount = "115792089237316195423570985008687907853269984665640564039457.584007913129639935"
    rows = [
        row("late", state="paid", at=since + 1e-6, amount=amount),
        row("open", state="unresolved", at=1.0, amount="0.000000000000000001"),
        row("early", state="paid", at=since),
        row("failed", state="failed", at=since + 5),
    ]
    for each in rows:
        use(journal, each.summary.task_id, lambda _, each=each: each)
    assert set(use(journal, spending_since=since).spending) == {rows[0].summary, rows[1].summary}
    assert use(journal, "late").spending == ()
    put(journal, "open", state="failed")
    put(journal, "failed", state="unresolved", amount="7")
    amounts = {each.task_id: each.amount for each in use(journal, spending_since=since).spending}
    assert amounts == {"late": Decimal(amount), "failed": 7}


def test_an_execution_belongs_for_good_to_the_first_task_that_names_it(journal):
    put(journal, "a", execution_ids=("x", "y"))
    put(journal, "b", execution_ids=("y", "z"))
    put(journal, "a")
    asked = ("x", *(f"other-{number}" for number in range(1200)), "y", "z")
    assert use(journal, execution_ids=asked).owners == {"x": "a", "y": "a", "z": "b"}
    assert use(journal, execution_ids=("z",)).owners == {"z": "b"}


def test_pages_follow_one_another_by_state(journal):
    for name, state in zip("ebdacf", ["paid", "failed", "unresolved"] * 2, strict=True):
        put(journal, name, name, state=state)
    assert page(journal, limit=4) == list("abcd")
    assert page(journal, after="d") == list("ef")
    assert page(journal, after="f") == []
    assert page(journal, state="paid") == list("ae")
    assert page(journal, state="failed", limit=1) == ["b"]
    assert page(journal, state="unresolved", after="d") == ["f"]


def test_any_text_is_an_id_of_its_own_in_the_order_of_code_points(journal):
    for text in AWKWARD:
        put(journal, text, text, execution_ids=(text,))
        assert pin(journal, text, text, scope=text) == text
    ordered = sorted(AWKWARD)
    assert [use(journal, text).document for text in AWKWARD] == AWKWARD
    assert [page(journal, after=text, limit=1)[0] for text in ["", *ordered[:-1]]] == ordered
    assert use(journal, execution_ids=tuple(AWKWARD)).owners == {text: text for text in AWKWARD}


@durable
@pytest.mark.parametrize("name", ["a\0b", "\ud800"], ids=["nul", "surrogate"])
def test_text_that_a_database_cannot_hold_is_refused(journal, name):
    pin(journal, "a", "mine")
    with pytest.raises(JournalError, match="cannot hold"):
        pin(journal, name)


@durable
def test_a_write_that_fails_half_way_stores_nothing(journal):
    with pytest.raises(JournalError):
        put(journal, "a", execution_ids=("x", "\0"))
    stored = use(journal, "a", execution_ids=("x",))
    assert (stored.document, stored.owners) == (None, {})


def test_a_pin_keeps_its_first_value(journal, connect):
    assert pin(journal, "batch") is None
    values = in_threads(4, lambda number: pin(connect(), "batch", str(number)))
    assert set(values) == {pin(journal, "batch", "late")} == {pin(journal, "batch")}
    assert values[0] in list("0123")
    assert (pin(journal, "empty", ""), pin(journal, "empty", "late")) == ("", "")


def test_a_fact_keeps_its_latest_value(journal, connect):
    def fail(_):
        raise KeyError

    assert use(journal, read_facts=("a",)).facts == {}
    assert use(journal, write_facts={"a": "1", "b": ""}, read_facts=("a",)).facts == {"a": "1"}
    use(journal, "task", lambda _: row("task"), write_facts={"a": "2"})
    with pytest.raises(KeyError):
        use(journal, "task", fail, write_facts={"a": "3"})
    assert use(connect(), read_facts=("a", "b", "c")).facts == {"a": "2", "b": ""}
    assert use(journal, scope=f"{SCOPE} team", read_facts=("a",)).facts == {}


def test_a_fact_can_be_added_to(journal):
    use(journal, append_facts={"a": "1"})
    assert use(journal, append_facts={"a": "2"}, read_facts=("a",)).facts == {"a": "12"}


def test_the_limits_of_a_service_bind_its_namespaces(journal):
    team = f"{SCOPE} team"
    use(journal, write_facts={"limits": "all"})
    use(journal, scope=team, write_facts={"limits": "own"})
    found = [use(journal, scope=each, read_limits=True).limits for each in (team, SCOPE, "other")]
    assert found == [("own", "all"), ("all",), ()]
    use(journal, write_facts={"limits": "none"})
    assert use(journal, scope=team, read_limits=True).limits == ("own",)


def test_spending_and_limits_are_seen_across_the_namespaces_of_one_service(journal, sandbox):
    def hub(namespace):
        settings = {"api_key": sandbox.api_key, "base_url": sandbox.url}
        return KeeperHub(journal=journal, namespace=namespace, **settings)

    def pay(namespace, amount):
        outcome = hub(namespace).transfer(invoice(f"pay-{amount}", amount))
        return getattr(outcome, "reason", "paid")

    hub("a").set_limits(Limits(daily_budget={"USDC": 9}), by="ops")
    assert [pay("a", "1"), pay("b", "2")] == ["paid", "not_allowed"]
    hub(None).set_limits(Limits(daily_budget={"USDC": 9}), by="ops")
    assert [pay("b", "2"), pay(None, "3"), pay("c", "4")] == ["paid", "paid", "over_budget"]


def test_an_execution_has_one_owner_in_the_whole_journal(journal):
    other = f"{SCOPE} team"
    put(journal, "a", execution_ids=("x",))
    put(journal, "b", scope=other, execution_ids=("x", "y"))
    for scope, elsewhere in {SCOPE: {"y": other}, other: {"x": SCOPE}}.items():
        stored = use(journal, scope=scope, execution_ids=("x", "y"))
        assert (stored.owners, stored.owner_scopes) == ({"x": "a", "y": "b"}, elsewhere)


def test_namesakes_are_the_tasks_of_other_scopes_with_the_same_id(journal):
    for scope, task_id in [(SCOPE, "a"), ("one", "a"), ("two", "a"), ("three", "b")]:
        put(journal, task_id, f"in {scope}", scope=scope)
    assert use(journal, "a", read_namesakes=True).namesakes == {"one": "in one", "two": "in two"}
    assert use(journal, "a").namesakes == {}
    assert journal.scopes(timeout=PATIENCE) == [SCOPE, "one", "three", "two"]


@pytest.mark.parametrize(("task_id", "asked"), [("a", {}), ("b", {"execution_ids": ("x",)})])
def test_a_change_waits_for_another_scopes_claim_to_an_id(journal, connect, task_id, asked):
    with inside_change(connect(), "a", scope="other"), pytest.raises(JournalTimeout):
        use(journal, task_id, lambda _: row(task_id), timeout=0.05, **asked)


def test_scopes_share_no_task_spending_or_pin(journal):
    put(journal, "a", "mine", state="unresolved")
    pin(journal, "batch", "mine")
    other = f"{SCOPE} team"
    stored = use(journal, "a", scope=other, spending_since=0)
    assert (stored.document, stored.spending) == (None, ())
    assert (page(journal, scope=other), pin(journal, "batch", scope=other)) == ([], None)
    put(journal, "a", "theirs", scope=other)
    assert page(journal) == ["mine"]


def test_no_change_is_lost_between_threads(journal, connect):
    in_threads(8, lambda number: count_up(journal if number < 6 else connect(), 10))
    assert use(journal, "count").document == "80"


@durable
def test_no_change_is_lost_between_processes_that_all_find_it_new(connect):
    in_processes(6, lambda _: count_up(connect(), 8))
    assert use(connect(), "count").document == "48"


@durable
def test_a_parent_and_its_children_share_a_journal_that_was_open(journal):
    count_up(journal)
    children = [forked(lambda: (count_up(journal, 10), journal.close())) for _ in range(2)]
    count_up(journal, 10)
    finish(*children)
    count_up(journal)
    assert use(journal, "count").document == "32"


def test_a_child_forked_during_a_change_can_use_the_journal(journal):
    with inside_change(journal, "count") as release:
        threading.Timer(0.05, release.set).start()
        finish(forked(count_up, journal))


@durable
def test_a_killed_writer_leaves_no_lock(journal):
    inside = multiprocessing.get_context("fork").Event()
    child = forked(use, journal, "count", lambda _: (inside.set(), time.sleep(PATIENCE)))
    assert inside.wait(PATIENCE)
    child.kill()
    count_up(journal)
    assert use(journal, "count").document == "1"


def test_a_read_sees_one_snapshot(journal, connect):
    def work(number):
        handle = connect()
        for turn in range(1, 40):
            if number == 0:
                put(handle, "a", str(turn), amount=turn, at=1.0, execution_ids=(str(turn),))
                continue
            stored = use(handle, "a", spending_since=0, execution_ids=tuple(map(str, range(40))))
            assert int(stored.document) == stored.spending[0].amount == len(stored.owners)

    put(journal, "a", "0", amount=0, at=1.0)
    in_threads(3, work)


@pytest.mark.parametrize("asked", [{"spending_since": 0}, {"execution_ids": ("x",)}])
def test_a_change_that_looks_at_other_tasks_waits_for_theirs(journal, connect, asked):
    with inside_change(connect(), "b"), pytest.raises(JournalTimeout):
        use(journal, "a", lambda _: row("a"), timeout=0.05, **asked)
    assert use(journal, "a").document is None


def test_clients_that_race_keep_a_budget_exactly(connect, sandbox):
    # Approval comes after the first budget check, so every client passes it before any spends.
    together = threading.Barrier(8)
    limits = Limits(daily_budget={"USDC": 3}, approve=lambda *_: together.wait(PATIENCE) >= 0)
    outcomes = in_threads(
        8, lambda number: pay_sync(sandbox, connect(), invoice(f"task-{number}"), limits=limits)
    )
    assert [each.reason for each in outcomes if isinstance(each, Failed)] == ["over_budget"] * 5
    assert sum(isinstance(each, Succeeded) for each in outcomes) == len(sandbox.payments) == 3


@durable
def test_a_check_of_every_namespaces_spending_waits_for_another_namespaces_write(connect):
    pooled = (SpendingQuery(since=0, counts_all_namespaces=True),)
    journal = connect()
    with inside_change(connect(), "a", scope=f"{SCOPE} a"), pytest.raises(JournalTimeout):
        use(journal, "b", lambda _: row("b"), spending_queries=pooled, timeout=0.2)


@durable
def test_processes_that_race_keep_a_budget_exactly(connect, sandbox):
    def work(number):
        limits = Limits(daily_budget={"USDC": 7})
        with KeeperHub(**settings(sandbox, connect(), limits=limits)) as hub:
            list(hub.transfer_many(invoice(f"{number}-{turn}") for turn in range(4)))

    in_processes(3, work)
    with KeeperHub(**settings(sandbox, connect())) as hub:
        assert (len(sandbox.payments), len(hub.list("paid")), len(hub.list("failed"))) == (7, 7, 5)


def test_a_paid_task_is_answered_from_the_journal_after_its_key_has_lapsed(connect, sandbox, pay):
    first = pay(sandbox, connect())
    sandbox.advance(2 * 86_400)
    requests = len(sandbox.requests)
    again = pay(sandbox, connect())
    assert (again.paid_earlier, again.execution_id) == (True, first.execution_id)
    assert (len(sandbox.requests), len(sandbox.payments)) == (requests, 1)


@durable
def test_a_locked_journal_keeps_the_deadline_and_nothing_is_sent(connect, sandbox, pay):
    with inside_change(connect(), "other", scope=sandbox.url, spending_since=0):
        started = time.monotonic()
        outcome = pay(sandbox, connect(), deadline=0.3)
        assert time.monotonic() - started < 2
    assert (outcome.reason, sends(sandbox)) == ("journal_unavailable", [])
    assert isinstance(pay(sandbox, connect()), Succeeded)


@durable
@pytest.mark.anyio
async def test_a_locked_journal_leaves_the_event_loop_free(connect, sandbox):
    simulated = anyio.Event()

    async def unlock():
        await simulated.wait()
        await anyio.sleep(0.05)
        assert sends(sandbox) == []
        release.set()

    given = settings(sandbox, connect(), on_step=on("simulated", simulated.set))
    with inside_change(connect(), "other", scope=sandbox.url, spending_since=0) as release:
        async with AsyncKeeperHub(**given) as hub, anyio.create_task_group() as group:
            group.start_soon(unlock)
            outcome = await hub.transfer(invoice(), deadline=4)
    assert isinstance(outcome, Succeeded)


@durable
@pytest.mark.parametrize(
    ("document", "words"),
    [('{"format": 99}', "newer keeperhub-sdk"), ('{"format": 1}', "corrupt"), ("", "corrupt")],
)
def test_a_task_that_cannot_be_read_is_never_paid(journal, sandbox, pay, document, words):
    put(journal, invoice().task_id, document, scope=sandbox.url)
    with pytest.raises(JournalError, match=words):
        pay(sandbox, journal)
    assert sandbox.requests == []
