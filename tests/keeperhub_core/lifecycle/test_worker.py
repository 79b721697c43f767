"""The worker's decisions, on a virtual clock."""

import pytest

from keeperhub_core import (
    ApprovalRefused,
    CancelRefused,
    ConfigurationError,
    CountLimit,
    Failed,
    Limits,
    Succeeded,
    TaskConflict,
)
from keeperhub_core._runtime.batches import CONCURRENCY, Breaker
from keeperhub_core._shared import approve_command, cancel_command, encode_pause, reject_command
from keeperhub_core.machine import Worker, read_task
from keeperhub_core.testing import Fault
from tests.harness.driver import Driver
from tests.harness.faults import ConnectFault
from tests.harness.worker import VirtualWorker, submit
from tests.support import invoice, sends


@pytest.fixture
def driver():
    return Driver(leases=True, send_time=2, latency=0.1, keep_commands=False)


def refund(number, **changes):
    return invoice(f"refund-{number}", **{"amount": number} | changes)


def submit_all(driver, numbers, **options):
    for number in numbers:
        submit(driver, refund(number), **options)
        driver.service.advance(0.01)


def paid(driver):
    return [payment.amount for payment in driver.service.payments]


def tasks(driver):
    return [read_task(row.document) for row in driver.store]


def endings(driver):
    return [(event.state, event.reason) for event in driver.store.events if event.final]


def test_tasks_are_sent_in_order_and_a_second_worker_takes_over_from_a_dead_one(driver):
    order = [9, 3, 7, 1, 8, 2, 6, 4, 5]
    submit_all(driver, order)
    first, second = VirtualWorker(driver), VirtualWorker(driver)
    driver.wait(8)
    assert 0 < len(first.outcomes) < len(order)
    assert not second.outcomes
    driver.crash(first.process)
    driver.wait(60)
    assert paid(driver) == order
    assert endings(driver) == [("paid", None)] * len(order)


def test_a_failed_task_that_nobody_submitted_is_left_alone_but_an_open_send_is_recovered(driver):
    process = driver.process()
    driver.service.inject(Fault.REVERT)
    driver.finish(driver.start(process, process.core.transfer(refund(1))))
    call = driver.start(process, process.core.transfer(refund(2)))
    driver.run_to(call, "send")
    driver.crash(process)
    VirtualWorker(driver)
    driver.wait(120)
    assert [task.state for task in tasks(driver)] == ["failed", "paid"]


def test_a_submitted_task_is_unknown_to_every_caller_and_keeps_its_details(driver):
    submit(driver, refund(5000))
    core = driver.core()
    for machine in (core.status(task_id="refund-5000"), core.transfer(refund(5000))):
        outcome = driver.run(core, machine)
        assert (outcome.outcome, outcome.reason, outcome.next_step) == ("unknown", "queued", "wait")
    with pytest.raises(TaskConflict):
        submit(driver, refund(5000, amount=1))
    with pytest.raises(TaskConflict):
        driver.run(core, core.transfer(refund(5000, amount=1)))


def test_an_empty_wallet_blocks_nobody_and_is_waited_out(driver):
    driver.service.set_balance("base-sepolia", "USDC", 5)
    submit_all(driver, [50, 2])
    VirtualWorker(driver)
    driver.wait(120)
    assert paid(driver) == [2]
    driver.service.set_balance("base-sepolia", "USDC", 100)
    driver.wait(400)
    assert paid(driver) == [2, 50]


def test_the_submitters_limits_bind_the_worker_which_waits_for_the_budget(driver):
    limits = Limits(count_limits=[CountLimit(count=1, window=60)], max_per_transfer={"USDC": 5})
    submit_all(driver, [1, 2, 6], limits=[limits])
    VirtualWorker(driver)
    driver.wait(50)
    assert paid(driver) == [1]
    driver.wait(120)
    assert paid(driver) == [1, 2]
    assert sorted(endings(driver), key=str)[0] == ("failed", "not_allowed")


def test_a_pause_is_waited_out(driver):
    driver.store.pause = encode_pause(None, None, 0)
    submit_all(driver, [2, 1])
    VirtualWorker(driver)
    driver.wait(60)
    assert not driver.service.requests
    driver.store.pause = None
    driver.wait(10)
    assert paid(driver) == [2, 1]


@pytest.mark.parametrize("fault", [Fault.SERVER_ERROR, Fault.RATE_LIMITED, None])
def test_postponed_tasks_regain_their_order_once_one_is_paid(driver, fault):
    if fault:
        driver.service.inject(fault, on="simulate", times=None)
    else:
        driver.service.set_balance("base-sepolia", "USDC", 0)
    VirtualWorker(driver)
    for number in range(1, 9):
        submit(driver, refund(number))
        driver.wait(40)
    driver.service.clear_faults()
    driver.service.set_balance("base-sepolia", "USDC", 100)
    driver.wait(200)
    under_way, rest = paid(driver)[:CONCURRENCY], paid(driver)[CONCURRENCY:]
    assert (len(under_way), len(rest), rest) == (4, 4, sorted(rest))


def test_a_task_that_still_cannot_go_is_not_tried_again_after_every_payment(driver):
    driver.service.set_balance("base-sepolia", "USDC", 0)
    submit_all(driver, [90, *range(1, 11)])
    worker = VirtualWorker(driver)
    driver.wait(100)
    driver.service.set_balance("base-sepolia", "USDC", 60)
    worker.outcomes.clear()
    driver.wait(200)
    assert len(paid(driver)) == 10
    assert 1 <= [each.task_id for each in worker.outcomes].count("refund-90") <= 3


def test_a_held_task_is_paid_once_approved_and_expires_if_it_is_not(driver):
    submit_all(driver, [1, 2], limits=[Limits(ask_above={"USDC": "0.5"}, approval_lifetime=60)])
    VirtualWorker(driver)
    driver.wait(10)
    request = tasks(driver)[0].approval
    decision = {"fingerprint": request.fingerprint, "by": "ada", "note": None}
    driver.store.use(approve_command("refund-1", **decision, now=driver.now.wall, timeout=1))
    driver.wait(70)
    assert endings(driver) == [("paid", None), ("failed", "expired")]
    assert submit(driver, refund(2)).state == "held"


def test_a_request_that_a_fast_clock_ended_has_ended_by_every_clock(driver):
    submit(driver, refund(1), hold=True, by="bob")
    decision = {"fingerprint": tasks(driver)[0].approval.fingerprint, "by": "ada", "note": None}
    approve = approve_command("refund-1", **decision, now=driver.now.wall, timeout=1)
    driver.store.use(cancel_command("refund-1", by=None, now=driver.now.wall + 60, timeout=1))
    with pytest.raises(ApprovalRefused, match="expired"):
        driver.store.use(approve)

    assert submit(driver, refund(1)).state == "held"
    driver.store.use(approve)
    VirtualWorker(driver)
    driver.wait(10)
    assert endings(driver) == [("failed", "cancelled"), ("paid", None)]


def test_an_earlier_request_that_allows_a_repeat_does_not_lift_a_cancellation(driver):
    core, asked_at, repeat = driver.core(), driver.now.wall, invoice("refund-001", amount=1)
    driver.run(core, core.transfer(refund(1)))
    assert driver.run(core, core.transfer(repeat)).reason == "duplicate"
    driver.store.use(cancel_command("refund-001", by=None, now=driver.now.wall, timeout=1))
    for _ in range(2):
        retry = core.transfer(repeat, allow_repeat=True, asked_at=asked_at)
        assert driver.run(core, retry).reason == "cancelled"
    assert driver.run(core, core.transfer(repeat, allow_repeat=True)).outcome == "succeeded"


def test_a_rejection_that_is_overruled_keeps_the_submitters_limits(driver):
    limits = Limits(ask_above={"USDC": "2"}, daily_budget={"USDC": "5"})
    submit(driver, refund(4), limits=[limits])
    VirtualWorker(driver)
    driver.wait(10)
    submit(driver, refund(2))
    driver.wait(10)
    decision = {"by": "ada", "note": None, "now": driver.now.wall, "timeout": 1}
    request = read_task(driver.store.use(reject_command("refund-4", **decision)).document).approval
    overrule = {"fingerprint": request.fingerprint, "lift_rejection": True, "pay": True}
    driver.store.use(approve_command("refund-4", **overrule, **decision))
    driver.wait(10)
    assert [(task.state, task.reason) for task in tasks(driver)][1] == ("queued", "over_budget")
    assert paid(driver) == [2]


@pytest.mark.parametrize(
    ("fault", "words"), [(None, "and is paid"), (Fault.DROPPED, "the money may have moved")]
)
def test_a_task_that_has_been_sent_cannot_be_cancelled(driver, fault, words):
    if fault:
        driver.service.inject(fault)
    submit(driver, refund(1))
    VirtualWorker(driver)
    driver.wait(10)
    with pytest.raises(CancelRefused, match=f"'refund-1' has already been sent.*{words}"):
        driver.store.use(cancel_command("refund-1", by=None, now=driver.now.wall, timeout=1))


def test_submitting_an_unresolved_task_ends_its_postponement(driver):
    driver.service.inject(Fault.DROPPED)
    core = driver.core()
    driver.run(core, core.transfer(refund(1), deadline=5))
    VirtualWorker(driver)
    driver.wait(200)
    (postponed,) = driver.store
    submit(driver, refund(1))
    (submitted,) = driver.store
    assert submitted.summary.due_at <= driver.now.wall < postponed.summary.due_at


def test_limits_with_a_function_cannot_be_submitted(driver):
    with pytest.raises(ConfigurationError, match="limits that have approve"):
        submit(driver, refund(1), limits=[Limits(approve=lambda transfer, simulation: True)])
    assert tasks(driver) == []


def test_it_gives_up_after_three_reverts(driver):
    driver.service.inject(Fault.REVERT, times=None)
    submit(driver, refund(1))
    worker = VirtualWorker(driver)
    driver.wait(300)
    assert (len(sends(driver.service)), endings(driver)) == (3, [("failed", "reverted")])
    assert isinstance(worker.outcomes[-1], Failed)


def test_a_task_expires_and_is_not_paid_when_funds_arrive(driver):
    driver.service.set_balance("base-sepolia", "USDC", 0)
    submit(driver, refund(5), expires_after=60)
    VirtualWorker(driver)
    driver.wait(65)
    assert endings(driver) == [("failed", "expired")]
    driver.service.set_balance("base-sepolia", "USDC", 10_000)
    driver.wait(200)
    assert not paid(driver)


def test_a_worker_with_a_bad_key_fails_no_task_and_makes_way_for_another(driver):
    submit_all(driver, [3, 2, 1])
    VirtualWorker(driver, api_key="kh_revoked")
    VirtualWorker(driver)
    driver.wait(30)
    assert paid(driver) == [3, 2, 1]


def test_an_outage_leaves_only_three_tasks_in_doubt_and_is_waited_out(driver):
    driver.service.inject(Fault.SERVER_ERROR, on="send", times=None)
    submit_all(driver, range(1, 11))
    worker = VirtualWorker(driver)
    driver.wait(450)
    driver.crash(worker.process)
    VirtualWorker(driver)
    driver.wait(100)
    assert [task.state for task in tasks(driver)].count("unresolved") == 3
    driver.service.clear_faults()
    driver.wait(1000)
    assert sorted(paid(driver)) == list(range(1, 11))


def test_a_batch_stops_after_three_lost_sends_in_a_row_but_not_after_three_apart(driver):
    def run(numbers):
        core, breaker = driver.core(), Breaker()
        machines = (core.transfer(refund(n), queued=True, breaker=breaker) for n in numbers)
        return driver.run_many(core, machines, 4)

    seen = set()

    def lose_each_first_send(command):
        key = dict(getattr(command, "headers", ())).get("Idempotency-Key")
        if key and key not in seen:
            seen.add(key)
            driver.service.inject(Fault.SERVER_ERROR, on="send")

    driver.intercept = lose_each_first_send
    assert all(isinstance(outcome, Succeeded) for outcome in run(range(1, 6)))
    driver.service.inject(Fault.SERVER_ERROR, on="send", times=None)
    outcomes = run(range(6, 14))
    assert [outcome.outcome for outcome in outcomes].count("unknown") == 3
    assert [outcome.reason for outcome in outcomes].count("outage") == 5


@pytest.mark.parametrize("fault", [Fault.SERVER_ERROR, ConnectFault.CONNECT_REFUSED])
def test_retries_do_not_grow_a_document_without_bound(driver, fault):
    process, sizes = driver.process(), []
    for _ in range(8):
        call = driver.start(process, process.core.transfer(refund(1), deadline=60))
        call.outages["send"] = fault
        driver.finish(call)
        sizes += [len(row.document) for row in driver.store]
    assert sizes[-1] < 1.05 * sizes[3] < 20_000
    outcome = driver.finish(driver.start(process, process.core.transfer(refund(1))))
    assert (outcome.outcome, paid(driver)) == ("succeeded", [1])


def lose_the_sends(driver):
    driver.service.inject(Fault.REQUEST_LOST, on="send", times=None)
    process = driver.process()
    driver.finish(driver.start(process, process.core.transfer(refund(1), deadline=20)))
    driver.service.clear_faults()
    driver.wait(2 * 86_400)
    outcome = driver.finish(driver.start(process, process.core.status(task_id="refund-1")))
    assert isinstance(outcome, Failed)


def die_before_the_send(driver):
    process = driver.process()
    driver.run_to(driver.start(process, process.core.transfer(refund(1))), "send")
    driver.crash(process)
    driver.wait(40)


def submit_and_expire(driver):
    submit(driver, refund(1), expires_after=1)
    driver.wait(2)
    core = driver.core()
    assert driver.run(core, core.work_on(Worker(), "refund-1")).reason == "expired"


@pytest.mark.slow
@pytest.mark.parametrize("retry", [lose_the_sends, die_before_the_send, submit_and_expire])
def test_new_attempts_do_not_grow_a_document_without_bound(driver, retry):
    sizes = []
    for _ in range(80):
        retry(driver)
        sizes += [len(row.document) for row in driver.store]
    assert sizes[-1] < 1.02 * sizes[64] < 20_000
    core = driver.core()
    assert (driver.run(core, core.transfer(refund(1))).outcome, paid(driver)) == ("succeeded", [1])
