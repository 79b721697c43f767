"""One call's deadline, pauses, turns and sense of the server's time."""

import pytest

from keeperhub_core._lifecycle.node_verifier import NodeVerifier
from keeperhub_core._runtime.deadline import GaveUp
from keeperhub_core._runtime.pacing import Priority
from keeperhub_core._values.time import as_datetime
from keeperhub_core.machine import CallService, Instant, NoReply, Reply, Wait
from tests.keeperhub_core.lifecycle.calls import START, new_call, tick

SERVER = 1_800_000_000


def waits(call, flow, most=float("inf")):
    """Runs a flow that makes no request. A wait is cut short after ``most`` seconds."""
    seconds = []
    for command in flow:
        if isinstance(command, Wait):
            seconds.append(command.seconds)
            tick(call, min(command.seconds, most))
        assert len(seconds) < 100
    return seconds


def hear(call, answer=None, *, takes=0.0, priority=None):
    flow = call.request("/api/user", priority)
    assert isinstance(next(flow), CallService)
    tick(call, takes)
    with pytest.raises(StopIteration):
        flow.send(answer or dated(SERVER))


def dated(seconds):
    return Reply(status=200, headers={"date": f"{as_datetime(seconds):%a, %d %b %Y %H:%M:%S} GMT"})


def limited(limit, remaining, status=200):
    headers = {"x-ratelimit-limit": str(limit), "x-ratelimit-remaining": str(remaining)}
    return Reply(status=status, headers=headers)


def turn(call):
    """Returns how long a new request would wait for a slot."""
    queues = call.client.queues
    assert not queues.rate_slots.waiting
    return queues.pacer.time_until_room(1, call.now.monotonic)


@pytest.mark.parametrize(("deadline", "left"), [(100, 99.85), (0.5, 0.4)])
def test_a_little_of_the_deadline_is_kept_back(deadline, left):
    call = new_call(deadline)
    assert (call.timeout(0.01), call.timeout(1000)) == (0.01, pytest.approx(left))
    tick(call, left - 0.0005)
    with pytest.raises(GaveUp):
        call.timeout(1)


def test_a_hurried_call_keeps_only_its_reserve_and_never_gains_time():
    call = new_call()
    call.expire()
    assert call.ends_at == START + 0.15
    tick(call, 0.1)
    call.expire()
    assert call.ends_at == START + 0.15


def test_a_pause_that_was_asked_for_adds_up_to_one_backoff():
    calls = [new_call(name=f"call-{number}", backoff=2) for number in range(200)]
    for at_least, least in [(10, 10), (0.5, 2)]:
        pauses = [sum(waits(call, call.back_off(at_least))) for call in calls]
        assert least <= min(pauses) < least + 0.1
        assert least + 1.9 < max(pauses) < least + 2


def test_a_backoff_takes_half_of_the_time_left_at_most():
    call = new_call(1.15, backoff=8)
    assert waits(call, call.back_off()) == [pytest.approx(0.5)]


@pytest.mark.parametrize(
    ("left", "backoff", "at_least", "pauses"),
    [(10, 1, 10, False), (0.14, 1, None, False), (0.16, 1, None, True), (0.1, 0.01, None, True)],
)
def test_a_pause_in_vain_ends_the_call_at_once(left, backoff, at_least, pauses):
    call = new_call(backoff=backoff)
    tick(call, call.time_left - left)
    if pauses:
        assert waits(call, call.back_off(at_least))
    else:
        with pytest.raises(GaveUp):
            next(call.back_off(at_least))


def test_no_pause_is_begun_with_only_the_reserve_left():
    call = new_call(0.625)
    tick(call, 0.375)
    with pytest.raises(GaveUp):
        next(call.back_off())


def test_a_pause_that_is_woken_early_goes_on():
    call = new_call()
    seconds = waits(call, call.back_off(3), most=1)
    assert seconds == pytest.approx([seconds[0] - number for number in range(4)])


def test_the_node_is_not_asked_with_no_time_left():
    call = new_call(0.625)
    tick(call, 0.5)
    assert list(NodeVerifier(call, 1).inspect("0x1", None, None, False)) == []


def test_a_queued_call_keeps_its_time_and_its_trouble():
    holder = new_call()
    waits(holder, holder.turns.wait_to_recover(1))
    call = new_call(1, queued=True, like=holder)
    call.last_problem = earlier = object()
    flow = call.turns.wait_to_recover(1)
    assert next(flow) == Wait(seconds=5)
    tick(call, 4)
    holder.turns.leave_queues()
    assert (list(flow), call.time_left, call.last_problem) == ([], pytest.approx(0.85), earlier)


@pytest.mark.parametrize("queued", [False, True])
def test_a_call_that_runs_out_in_line_says_why(queued):
    holder = new_call()
    waits(holder, holder.turns.wait_to_recover(1))
    call = new_call(1, queued=queued, like=holder)
    flow = call.turns.wait_to_recover(1)
    assert next(flow).seconds == pytest.approx(5 if queued else 0.85)
    tick(call, 0.85)
    call.expire()
    with pytest.raises(GaveUp):
        next(flow)
    assert (call.last_problem.reason, "Other sends" in call.last_problem.message) == (
        "deadline",
        True,
    )


@pytest.mark.parametrize(("closed", "told"), [(5, 0), (6, 1), (30, 1)])
def test_a_long_wait_for_the_rate_limit_is_told_once(closed, told):
    call, steps = new_call(), []
    call.client.queues.pacer.hold_off(closed, START)
    for command in call.turns.wait_for_rate_slot(Priority.SEND):
        if isinstance(command, Wait):
            tick(call, 1)
        else:
            steps.append((command.step.kind, "rate limit" in command.step.message))
        assert len(steps) < 5
    assert (steps, call.now.monotonic) == ([("waiting", True)] * told, START + closed)


def test_a_call_out_of_time_takes_no_slot():
    call = new_call(1)
    tick(call, 1)
    with pytest.raises(GaveUp):
        next(call.turns.wait_for_rate_slot(Priority.SEND))


def with_one_slot_left():
    call = new_call(1000)
    hear(call, limited(2, 1), priority=Priority.SEND)
    tick(call, 10)
    return call


@pytest.mark.parametrize(
    ("answer", "wait"),
    [
        (NoReply(sent=False, cause="refused"), 0),
        (NoReply(sent=True, cause="closed"), 50.05),
        (limited(9, 7, 429), 50.05),
        (Reply(status=429, body=b"Rate limit exceeded"), 0),
        (Reply(status=429, body=b"Rate limit exceeded", headers={"retry-after": "7"}), 7),
        (limited(9, 7), 0),
    ],
)
def test_only_a_request_that_may_have_been_counted_keeps_its_slot(answer, wait):
    call = with_one_slot_left()
    hear(call, answer, priority=Priority.SEND)
    call.turns.leave_queues()
    assert turn(call) == pytest.approx(wait)


def test_a_cancelled_request_keeps_its_slot_for_the_whole_window():
    call = with_one_slot_left()
    pacer = call.client.queues.pacer
    waits(call, call.turns.wait_for_rate_slot(Priority.SEND))
    call.turns.leave_queues()
    call.turns.leave_queues()
    assert turn(call) == pytest.approx(50.05)
    tick(call, 51)
    slot = pacer.take(call.now.monotonic)
    assert (slot.in_flight, turn(call)) == (0, pytest.approx(11))


def test_a_closed_call_leaves_the_line():
    call = new_call()
    pacer = call.client.queues.pacer
    pacer.hold_off(1, START)
    next(call.turns.wait_for_rate_slot(Priority.SETTLE))
    call.turns.leave_queues()
    tick(call, 1)
    assert turn(call) == 0


def test_the_servers_time_runs_on_by_the_monotonic_clock():
    call = new_call()
    assert (call.server_clock_synced, call.stamp().server) == (False, None)
    hear(call)
    tick(call, 7)
    assert call.stamp().server == SERVER + 7
    hear(call, Reply(status=200))
    assert call.stamp().server == SERVER + 7
    hear(call, dated(SERVER + 50))
    assert call.stamp().server == SERVER + 50


@pytest.mark.parametrize(("jump", "trusted"), [(4.5, True), (5, False), (-4.5, True), (-5, False)])
def test_the_servers_time_is_forgotten_when_the_clock_jumps(jump, trusted):
    call = new_call()
    hear(call)
    tick(call, 1, wall=jump)
    assert (call.server_clock_synced, call.stamp().server is not None) == (trusted, trusted)


@pytest.mark.parametrize(("takes", "trusted"), [(9.5, True), (10, False)])
def test_only_a_prompt_reply_tells_the_time(takes, trusted):
    call = new_call()
    hear(call, takes=takes)
    assert call.server_clock_synced == trusted


@pytest.mark.parametrize(("date", "expected"), [(0, 8), (5, 8), (20, 20), (-60, -52)])
def test_an_earlier_reply_corrects_a_slow_ones_date_by_no_more_than_it_took(date, expected):
    call = new_call()
    hear(call)
    hear(call, dated(SERVER + date), takes=8)
    assert call.stamp().server == SERVER + expected


def test_a_call_that_the_rate_limit_keeps_out_says_why():
    call = new_call(1)
    call.client.queues.pacer.hold_off(3, START)
    with pytest.raises(GaveUp):
        waits(call, call.turns.wait_for_rate_slot(Priority.SEND))
    assert (call.last_problem.reason, "rate limit" in call.last_problem.message) == (
        "rate_limited",
        True,
    )


def test_a_millisecond_is_no_time():
    call = new_call(0.00125)
    call.begin(Instant(wall=START, monotonic=0))
    assert call.time_left == 0.001
    with pytest.raises(GaveUp):
        call.timeout(1)
