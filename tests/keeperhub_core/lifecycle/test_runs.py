"""Which of KeeperHub's runs are looked at before an old send is repeated, and what they mean."""

from urllib.parse import parse_qs, urlsplit

import pytest
from attrs import evolve

from keeperhub_core._lifecycle.candidates import search_windows
from keeperhub_core._lifecycle.key_protection import Clearance, protection_left, sends_are_recent
from keeperhub_core._operations.transfer import TransferOperation
from keeperhub_core._task.record import Send, new_record
from keeperhub_core._values.time import Stamp, as_datetime
from keeperhub_core.testing import Fault
from tests.keeperhub_core.lifecycle.scenario import (
    DAY,
    HOUR,
    MINUTE,
    asks,
    is_key_question,
    reply,
    why,
)
from tests.support import OTHER, invoice

CRASHED, RUNNING = (
    ("unknown", "crash_suspected", "resolve"),
    ("unknown", "crash_suspected", "retry"),
)
CLEAR = ("unknown", "no_answer", "retry")


def iso(seconds):
    return as_datetime(seconds).isoformat()


class Runs:
    """Scripts the list and its statuses. Times count from the task's lost send."""

    def __init__(self, scenario):
        self.scenario, self.listed, self.reports, self.read = scenario, [], {}, []
        self.origin = scenario.record.sends[0].at.server
        self.key_answer = reply({"error": "Invalid amount"}, 400)
        scenario.intercept = self

    def add(self, id, listed, started=0, *, status=None, ended=None, **fields):
        self.listed.append({"id": id, "status": listed, "startedAt": iso(self.origin + started)})
        ending = {"completedAt": None if ended is None else iso(self.origin + ended)}
        self.reports[id] = {"executionId": id, "status": status or listed, **ending, **fields}

    def __call__(self, command):
        if is_key_question(command):
            self.read.append("key")
            return self.key_answer
        if asks(command, "runs"):
            return reply({"runs": self.listed})
        if asks(command, "/status"):
            self.read.append(command.path.split("/")[-2])
            return reply(self.reports[self.read[-1]])
        return None


def lost(scenario, age=20 * MINUTE):
    scenario.abandon(Fault.REQUEST_LOST)
    scenario.advance(age)
    return Runs(scenario)


def ids(outcome):
    return [candidate.execution_id for candidate in outcome.candidates]


def conflict(execution_id):
    return reply({"code": "idempotency_conflict", "originalExecutionId": execution_id}, 409)


@pytest.mark.parametrize(
    ("listed", "status", "read"),
    [
        ("success", "completed", ["key", "a"]),
        ("error", "failed", ["a"]),
        ("running", "unconfirmed", ["a"]),
    ],
)
def test_an_old_send_is_not_repeated_while_a_run_may_be_its_own(scenario, listed, status, read):
    runs = lost(scenario)
    runs.add("a", listed, status=status)
    assert (why(scenario.pay()), list(dict.fromkeys(runs.read))) == (CRASHED, read)


def test_a_run_that_paid_someone_else_is_ruled_out(scenario):
    lost(scenario).add("a", "success", status="completed", result={"recipient": OTHER})
    assert why(scenario.status()) == CLEAR


def test_a_recent_send_relies_on_the_lock(scenario):
    runs = lost(scenario, MINUTE)
    runs.add("a", "success")
    runs.add("b", "running")
    assert (why(scenario.status()), runs.read) == (CLEAR, [])


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (conflict(None), CRASHED),
        (reply({"code": "idempotency_in_progress", "originalExecutionId": "a"}, 409), CRASHED),
        (reply({"executionId": "a", "status": "failed"}, 202), RUNNING),
        (reply({"error": "insufficient_scope"}, 403), CRASHED),
        (reply({}, 503), RUNNING),
    ],
)
def test_only_a_conflict_that_names_an_execution_proves_anything(scenario, answer, expected):
    runs = lost(scenario)
    runs.add("a", "success", status="completed")
    runs.key_answer = answer
    assert (why(scenario.status()), scenario.record.executions) == (expected, ())


def test_the_execution_that_the_key_names_is_attached_before_any_candidate_is_read(scenario):
    runs = lost(scenario)
    for name in "abc":
        runs.add(name, "success", status="completed")
    runs.key_answer = conflict("b")
    assert (scenario.status().execution_id, runs.read) == ("b", ["key", "b"])


def test_a_key_that_has_expired_is_not_asked_about(scenario):
    runs = lost(scenario, 2 * DAY)
    runs.add("a", "success", status="completed")
    assert (scenario.status().reason, runs.read) == ("key_expired", ["a"])


@pytest.mark.parametrize("fault", [Fault.FALLBACK_GAS_SHORTFALL, Fault.SAFE_INNER_FAILURE_BUT_PAID])
def test_a_send_is_not_repeated_after_a_failure_that_may_have_paid(scenario, fault):
    scenario.abandon(fault, Fault.REPLY_LOST)
    scenario.advance(20 * MINUTE)
    assert (why(scenario.pay()), scenario.paid) == (("unknown", "unproven", "resolve"), 1)


def test_a_harmless_run_does_not_hide_a_later_one(scenario):
    runs = lost(scenario)
    runs.add("ended", "success")
    refusal = {"result": {"broadcastAttempted": False}, "error": "No token selected"}
    runs.add("unpaid", "running", status="failed", **refusal)
    runs.add("alive", "running")
    outcome = scenario.status()
    assert (why(outcome), ids(outcome)) == (RUNNING, ["ended", "unpaid", "alive"])


@pytest.mark.parametrize(("age", "expected"), [(2 * HOUR - 1, RUNNING), (2 * HOUR, CRASHED)])
def test_a_run_is_waited_for_for_two_hours_by_the_servers_clock(scenario, age, expected):
    runs = lost(scenario, age)
    scenario.wall_offset = 10 * MINUTE
    runs.add("a", "running", createdAt=iso(runs.origin))
    assert why(scenario.status()) == expected


def test_a_running_candidate_is_watched_until_it_ends(scenario):
    runs = lost(scenario)
    runs.add("a", "running")
    assert (why(scenario.status(wait=True, deadline=60)), len(runs.read) > 5) == (RUNNING, True)


def test_a_candidate_that_cannot_be_read_stops_the_resend(scenario):
    runs = lost(scenario)
    runs.add("a", "running", executionId="another")
    outcome = scenario.pay(deadline=5)
    assert (why(outcome), ids(outcome)) == (("unknown", "runs_unreadable", "retry"), ["a"])
    assert "cannot be read whole. KeeperHub" in outcome.message


@pytest.mark.parametrize(
    ("started", "found"), [(-61, False), (-60, True), (690, True), (691, False)]
)
def test_a_candidate_started_within_the_sends_window(scenario, started, found):
    lost(scenario, DAY).add("a", "success", started)
    outcome = scenario.status()
    assert ids(outcome) == ["a"] if found else outcome.reason == "never_arrived"


def test_runs_of_another_kind_are_no_candidates(scenario):
    runs = lost(scenario, DAY)
    for kind in ("transfer", "contract-call"):
        runs.add(kind, "success")
        runs.listed[-1]["directType"] = kind
    assert ids(scenario.status()) == ["transfer"]
    assert scenario.steps("candidates")[-1].message.startswith("1 of")


def test_the_candidates_of_every_open_send_are_listed(scenario):
    scenario.abandon(Fault.REQUEST_LOST)
    scenario.advance(HOUR)
    runs = lost(scenario, DAY)
    runs.add("first", "success")
    runs.add("between", "success", HOUR / 2)
    runs.add("second", "success", HOUR)
    assert ids(scenario.status()) == ["first", "second"]


def test_a_blocked_task_lists_its_candidates(scenario):
    scenario.inject(Fault.CONFLICT)
    scenario.inject(Fault.UNCONFIRMED)
    outcome = scenario.pay()
    assert why(outcome) == ("unknown", "key_conflict", "resolve")
    assert ids(outcome) == [scenario.service.executions[0].id]


def test_the_key_names_another_clients_execution_once_it_has_completed(scenario):
    assert (scenario.pay_with(Fault.CONFLICT).outcome, scenario.paid) == ("succeeded", 1)


@pytest.mark.parametrize(
    ("page", "read", "whole"),
    [
        (lambda n: {"id": n, "nextCursor": "more" if n < 50 else None}, 50, True),
        (lambda n: {"id": n, "nextCursor": "more"}, 50, False),
        (lambda n: {"id": min(n, 2), "nextCursor": "more"}, 3, False),
        (lambda n: {"id": n, "total": 3 if n == 1 else 0}, 3, True),
        (lambda n: {"id": n, "total": 2 * n}, 2, True),
    ],
)
def test_the_list_is_read_to_its_end_or_not_trusted(scenario, page, read, whole):
    origin, numbers = lost(scenario).origin, []

    def answer(command):
        if not asks(command, "runs"):
            return None
        numbers.append(int(parse_qs(urlsplit(command.path).query)["page"][0]))
        fields = page(numbers[-1])
        run = {"id": f"r{fields['id']}", "status": "success", "startedAt": iso(origin - DAY)}
        return reply({"runs": [run]} | fields)

    scenario.intercept = answer
    outcome = scenario.status()
    assert numbers == list(range(1, read + 1)) * (1 if whole else 9)
    assert why(outcome) == (CLEAR if whole else ("unknown", "runs_unreadable", "resolve"))
    assert outcome.message.endswith("The list is incomplete.") != whole


def stamp(wall, server=None):
    return Stamp(wall, wall, "ours", server)


def with_sends(*sends, **fields):
    opened = tuple(Send(f"s{n}", at, timeout) for n, (at, timeout) in enumerate(sends))
    return evolve(new_record(TransferOperation(invoice())), sends=opened, **fields)


@pytest.mark.parametrize(
    ("sends", "now", "windows"),
    [
        ([(stamp(1000), 30)], stamp(5000), [(940, 1690)]),
        ([(stamp(1000), 30)], stamp(5000, 5500), [(1440, 2190)]),
        ([(stamp(1000, 2000), 30)], stamp(5000, 5500), [(1940, 2690)]),
        ([(stamp(1750), 30), (stamp(1000), 30)], stamp(5000), [(940, 2440)]),
        ([(stamp(1000), 30), (stamp(1751), 30)], stamp(5000), [(940, 1690), (1691, 2441)]),
        ([(stamp(1000), 300), (stamp(1010), 5)], stamp(5000), [(940, 1960)]),
        (
            [(stamp(1000), 30), (stamp(3000), 30), (stamp(5000), 30), (stamp(5010), 30)],
            stamp(9000),
            [(940, 1690), (2940, 3690), (4940, 5700)],
        ),
    ],
)
def test_the_windows_of_open_sends(sends, now, windows):
    assert search_windows(with_sends(*sends), now) == windows


def test_a_strangers_run_may_be_ten_minutes_older():
    assert search_windows(with_sends((stamp(1000), 30), key_used_elsewhere=True), stamp(5000)) == [
        (340, 1690)
    ]


def test_a_listing_covers_only_the_sends_that_it_saw():
    record, now = with_sends((stamp(0), 30)), stamp(HOUR)
    listed = Clearance(stamp(HOUR - 40), frozenset({"s0"}))
    assert protection_left(record, listed, now) == 500
    assert protection_left(record, evolve(listed, send_ids=frozenset()), now) == 540 - HOUR
    assert protection_left(evolve(record, resend_blocker=object()), listed, now) == 0


def test_a_resend_needs_a_second_to_spare(scenario):
    record = with_sends((stamp(0), 30))
    assert (sends_are_recent(record, stamp(538.5)), sends_are_recent(record, stamp(539))) == (
        True,
        False,
    )
    lost(scenario, 23 * HOUR - 1.5)
    assert why(scenario.status()) == CLEAR
    scenario.advance(0.5)
    assert why(scenario.status()) == ("failed", "never_arrived", "later")
