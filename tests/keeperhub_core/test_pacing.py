"""How the pacer corrects its log from a reply's rate limit headers."""

import pytest

from keeperhub_core._runtime.pacing import Pacer
from keeperhub_core._wire.replies import Allowance


def test_a_late_header_about_an_expired_request_frees_no_other():
    pacer = Pacer()
    pacer.used(pacer.take(0), Allowance(3, 2, 60), 0)
    pacer.used(pacer.take(30), Allowance(3, 1, 30), 30)
    slow_send = pacer.take(59)
    assert pacer.time_until_room(1, 61) == 0  # The first request has expired.
    pacer.used(slow_send, Allowance(3, 0, 0), 62)
    assert pacer.time_until_room(2, 62) == pytest.approx(28, abs=0.1)


def test_other_processes_requests_are_spread_over_the_window():
    pacer = Pacer()
    pacer.used(pacer.take(100), Allowance(60, 0, 1), 100)
    waits = [pacer.time_until_room(requests, 100) for requests in (1, 2, 30, 60)]
    assert waits == pytest.approx([1, 2, 30, 60], abs=0.1)


def test_requests_since_the_last_header_cannot_expire_before_a_window_has_passed_since_it():
    pacer = Pacer()
    pacer.used(pacer.take(0), Allowance(6, 5, 60), 0)
    pacer.used(pacer.take(20), Allowance(6, 4, 40), 20)
    pacer.used(pacer.take(30), Allowance(6, 0, 30), 30)
    waits = [pacer.time_until_room(requests, 30) for requests in range(1, 7)]
    assert waits == pytest.approx([30, 50, 50, 53.3, 56.7, 60], abs=0.1)
