"""Recovering and verifying, through both clients, over sockets."""

import attrs
import pytest

from keeperhub_async import MemoryJournal
from keeperhub_async.testing import Fault
from keeperhub_core import Failed, Succeeded, TaskConflict, Unknown
from tests.harness.client import VirtualClient
from tests.support import OTHER, QUICK, Killed, at, die, invoice, kinds, sends

MINUTE, HOUR = 60, 3600


@pytest.mark.parametrize(
    "fault",
    [
        Fault.REQUEST_LOST,
        Fault.REPLY_LOST,
        Fault.REPLY_CUT,
        Fault.HANG,
        Fault.DRIP,
        Fault.GATEWAY_TIMEOUT,
        Fault.HTML_PAGE,
        Fault.SERVER_ERROR,
        Fault.IN_PROGRESS,
        Fault.RATE_LIMITED,
        Fault.TOO_MANY_EXECUTIONS,
    ],
)
def test_recovery_repeats_the_key_and_body_and_never_simulates(connect, sandbox, fault):
    sandbox.set_balance("base-sepolia", "USDC", "1.5")  # A second simulation would fail.
    sandbox.inject(fault)
    timeout = 0.3 if fault in (Fault.HANG, Fault.DRIP) else 5
    outcome = connect(policy=attrs.evolve(QUICK, request_timeout=timeout)).transfer(invoice())
    assert isinstance(outcome, Succeeded)
    assert outcome.paid_earlier == (fault is Fault.IN_PROGRESS)
    assert len({(send.headers["idempotency-key"], send.body) for send in sends(sandbox)}) == 1
    assert len(sends(sandbox)) > 1 or "key" in kinds(sandbox)
    assert "simulate" not in kinds(sandbox)[1:]
    assert len(sandbox.payments) == 1


@pytest.mark.parametrize("kind", ["simulated", "sending", "answered", "verifying", "finished"])
def test_the_next_call_recovers_from_a_crash_at_any_step(connect, sandbox, kind):
    with pytest.raises(Killed):
        connect(on_step=at(kind, die)).transfer(invoice())
    paid_before = bool(sandbox.payments)
    assert connect().transfer(invoice()).paid_earlier == paid_before
    assert len(sandbox.payments) == 1


@pytest.mark.parametrize(
    "refusal", [Fault.UNAUTHORIZED, Fault.BLOCKED, Fault.PLAN_LIMIT, Fault.DAILY_CAP]
)
def test_the_refusal_of_a_resend_says_nothing_of_the_first_send(hub, sandbox, refusal):
    sandbox.inject(Fault.REPLY_LOST)
    sandbox.inject(refusal, times=None)
    assert isinstance(hub.transfer(invoice()), Unknown)
    sandbox.clear_faults()
    assert hub.transfer(invoice()).paid_earlier
    assert len(sandbox.payments) == 1


def test_a_definite_failure_closes_the_sends_that_had_ended(hub, sandbox):
    sandbox.inject(Fault.REQUEST_LOST, times=2)
    sandbox.inject(Fault.REVERT)
    assert isinstance(hub.transfer(invoice()), Failed)
    assert (len(sends(sandbox)), hub.show("invoice-42").state) == (3, "failed")


def test_a_definite_failure_leaves_open_a_send_that_overlapped_it(connect, sandbox):
    other, seen = connect("sync"), []
    sandbox.inject(Fault.REVERT)
    slow = connect(on_step=at("sending", lambda: seen.append(other.transfer(invoice()))))
    assert isinstance(slow.transfer(invoice()), Succeeded)
    assert isinstance(seen[0], Unknown)
    assert len(sandbox.payments) == 1


def test_a_dead_callers_send_counts_as_ended_after_its_time_out(connect, hub, sandbox):
    with pytest.raises(Killed):
        connect(on_step=at("sending", die)).transfer(invoice())
    sandbox.inject(Fault.REVERT, times=None)
    assert isinstance(hub.transfer(invoice()), Unknown)
    sandbox.advance(QUICK.request_timeout + 3)
    assert isinstance(hub.transfer(invoice()), Failed)


def test_a_conflict_is_followed_to_its_execution(hub, sandbox):
    sandbox.inject(Fault.CONFLICT_WITH_ID)
    paid = hub.transfer(invoice())
    assert (paid.execution_id, paid.paid_earlier) == (sandbox.payments[0].execution_id, True)


def test_a_conflict_with_no_id_is_unknown_and_is_never_sent_again(hub, sandbox):
    sandbox.inject(Fault.CONFLICT)
    sandbox.inject(Fault.FAILED_BUT_LANDED)
    for _ in range(2):
        outcome = hub.transfer(invoice())
        assert (outcome.reason, outcome.next_step) == ("key_conflict", "resolve")
    assert [each.execution_id for each in outcome.candidates] == [sandbox.payments[0].execution_id]
    assert len(sends(sandbox)) == 1


@pytest.mark.parametrize("age", [8 * MINUTE, 9 * MINUTE + 2, 22.9 * HOUR])
@pytest.mark.parametrize("fault", [Fault.REPLY_LOST, Fault.REQUEST_LOST])
def test_a_send_is_repeated_only_after_the_runs(hub, sandbox, abandon, fault, age):
    abandon(fault)
    sandbox.advance(age)
    before = len(sandbox.requests)
    hub.transfer(invoice()).raise_for_outcome()
    may_have_lost_key = fault is Fault.REPLY_LOST and age > 9 * MINUTE
    recovery = "key" if may_have_lost_key else "send"
    assert kinds(sandbox, before) == ["user", "runs", recovery, "status"]
    assert len(sandbox.payments) == 1


def test_the_key_answers_until_it_expires(hub, sandbox, abandon):
    abandon()
    sandbox.advance(23.9 * HOUR)
    assert (hub.transfer(invoice()).paid_earlier, len(sends(sandbox))) == (True, 1)


def test_once_the_key_has_expired_a_person_must_settle_it(hub, sandbox, abandon):
    abandon(Fault.FAILED_BUT_LANDED, Fault.REPLY_LOST)
    sandbox.advance(25 * HOUR)
    outcome = hub.transfer(invoice())
    assert (outcome.reason, outcome.next_step) == ("key_expired", "resolve")
    assert [each.execution_id for each in outcome.candidates] == [sandbox.payments[0].execution_id]
    assert len(sends(sandbox)) == 1


@pytest.mark.parametrize(
    ("fault", "answers"), [(Fault.CRASH_AFTER_BROADCAST, 1), (Fault.CRASH_BEFORE_KEY_STORED, 2)]
)
def test_a_crashed_handlers_send_is_not_repeated(hub, sandbox, abandon, fault, answers):
    abandon(fault, occurrence=answers)
    sandbox.advance(2 * HOUR)
    outcome = hub.transfer(invoice())
    assert isinstance(outcome, Succeeded) == (fault is Fault.CRASH_BEFORE_KEY_STORED)
    assert isinstance(outcome, Succeeded) or outcome.reason == "crash_suspected"
    assert len(sandbox.payments) == 1


def test_a_slow_handler_is_waited_for(connect, sandbox, abandon):
    abandon(Fault.SLOW, Fault.GATEWAY_TIMEOUT, occurrence=2)
    sandbox.advance(11 * MINUTE)
    hub = connect(on_step=at("waiting", lambda: sandbox.advance(5 * MINUTE)))
    assert isinstance(hub.transfer(invoice()), Succeeded)
    assert len(sandbox.payments) == 1


def beside_other_programs(hub):
    """Lets a client send beside runs that it cannot tell apart. A virtual one sees none."""
    if not isinstance(hub, VirtualClient):
        hub.set_other_programs(True)


def test_runs_of_other_tasks_chains_and_times_are_no_candidates(hub, connect, sandbox, abandon):
    stranger = connect(journal=MemoryJournal(), on_step=lambda s: s.kind == "no_answer" and die())
    beside_other_programs(hub)
    beside_other_programs(stranger)

    def crash(transfer):
        sandbox.inject(Fault.CRASH_BEFORE_BROADCAST)
        with pytest.raises(Killed):
            stranger.transfer(transfer, allow_repeat=True)

    crash(invoice("before"))
    sandbox.advance(5 * MINUTE)
    hub.transfer(invoice("known"))
    crash(invoice("elsewhere", chain="base-mainnet"))
    abandon(Fault.REQUEST_LOST)
    sandbox.advance(15 * MINUTE)
    crash(invoice("after"))
    sandbox.advance(24 * HOUR)
    assert hub.status(task_id=invoice().task_id).reason == "never_arrived"


@pytest.mark.parametrize("fault", [Fault.NOT_FOUND, Fault.BLOCKED])
def test_without_the_runs_an_old_send_is_not_repeated(hub, sandbox, abandon, fault):
    abandon(Fault.REQUEST_LOST)
    sandbox.advance(HOUR)
    sandbox.inject(fault, on="runs", times=None)
    assert hub.transfer(invoice()).reason == "runs_unreadable"
    assert len(sends(sandbox)) == 1


def test_a_stranger_that_crashed_under_the_key_is_not_paid_over(connect, sandbox, abandon):
    abandon(Fault.CRASH_AFTER_BROADCAST)
    sandbox.advance(9 * MINUTE)
    steps = iter([2 * MINUTE, 2 * HOUR])
    hub = connect(
        journal=MemoryJournal(),
        on_step=lambda step: step.kind == "waiting" and sandbox.advance(next(steps)),
    )
    beside_other_programs(hub)
    assert hub.transfer(invoice()).reason == "crash_suspected"
    assert len(sandbox.payments) == 1


def test_a_rotated_key_forgets_nothing_and_confirms_the_wallet_once(connect, sandbox, abandon):
    abandon()
    rotated, before = connect(api_key=sandbox.add_key()), len(sandbox.requests)
    for _ in range(2):
        assert rotated.transfer(invoice()).paid_earlier
    assert kinds(sandbox, before) == ["user", "runs", "send", "status"]


def test_another_wallet_is_a_conflict(connect, hub, sandbox, abandon):
    foreign = connect(api_key=sandbox.add_key(wallet=OTHER))
    abandon()
    for _ in ("unresolved", "paid"):
        with pytest.raises(TaskConflict, match=sandbox.wallet):
            foreign.transfer(invoice())
        hub.transfer(invoice())
    assert len(sandbox.payments) == 1


def test_a_wallet_that_cannot_be_confirmed_is_unknown(connect, sandbox, abandon):
    abandon()
    assert connect(api_key="kh_revoked").transfer(invoice()).reason == "wallet_unconfirmed"
    assert len(sends(sandbox)) == 1


@pytest.mark.sockets
def test_the_journal_is_kept_per_service_and_namespace(connect, hub, sandbox):
    hub.transfer(invoice())
    assert connect(base_url=sandbox.url.upper() + "/api/").show("invoice-42").state == "paid"
    assert connect(base_url="http://127.0.0.1:9").show("invoice-42") is None
    assert connect(namespace="staging").show("invoice-42") is None


@pytest.mark.parametrize(
    ("fault", "options"),
    [
        (Fault.FAILED_BUT_LANDED, {}),
        (Fault.FAILED_NO_HASH_BUT_LANDED, {}),
        (Fault.NO_RECEIPTS, {}),
        (Fault.UNCONFIRMED_NO_HASH, {}),
        (Fault.NOT_BROADCAST, {"legacy": True}),
    ],
)
def test_a_status_word_proves_nothing(hub, sandbox, fault):
    sandbox.inject(fault)
    outcome = hub.transfer(invoice())
    assert (type(outcome), outcome.reason, outcome.next_step) == (Unknown, "unproven", "resolve")
    assert outcome.execution_id
    assert len(sends(sandbox)) == 1


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        (Fault.UNCONFIRMED, Succeeded),
        (Fault.UNKNOWN_STATUS, Succeeded),
        (Fault.UNCONFIRMED_THEN_REVERT, Failed),
    ],
)
def test_a_late_receipt_is_waited_for(connect, sandbox, fault, kind):
    sandbox.inject(fault)
    hub = connect(on_step=at("waiting", lambda: sandbox.advance(200), occurrence=2))
    assert isinstance(hub.transfer(invoice()), kind)
    assert kinds(sandbox) == ["simulate", "send", "status", "status", "status"]


def test_a_404_proves_nothing(hub, sandbox):
    sandbox.inject(Fault.NOT_FOUND, times=None)
    assert isinstance(hub.transfer(invoice()), Unknown)
    sandbox.clear_faults()
    assert isinstance(hub.status(task_id="invoice-42"), Succeeded)


def test_status_never_sends(connect, hub, sandbox, abandon):
    abandon()
    outcome = hub.status(task_id="invoice-42", wait=True)
    assert (outcome.reason, outcome.next_step) == ("no_answer", "retry")
    execution_id = sandbox.payments[0].execution_id
    assert (
        hub.status(execution_id=execution_id).outcome,
        hub.status(execution_id="nonesuch").reason,
    ) == (
        "succeeded",
        "not_found",
    )
    assert isinstance(hub.status(task_id="a typo"), Unknown)
    assert len(sends(sandbox)) == 1


def test_the_status_of_a_failed_execution_speaks_for_its_task(connect, hub, sandbox):
    sandbox.inject(Fault.REVERT)
    execution_id = hub.transfer(invoice()).execution_id
    hub.transfer(invoice())
    assert isinstance(hub.status(execution_id=execution_id), Succeeded)
    assert isinstance(connect(journal=MemoryJournal()).status(execution_id=execution_id), Failed)
