"""Which runs count as a lost send's candidates, and what happens when they cannot be listed."""

import pytest

from keeperhub_core.testing import Fault
from tests.keeperhub_core.lifecycle.scenario import DAY, HOUR, asks, refused, reply, why
from tests.keeperhub_core.lifecycle.test_runs import CLEAR, ids, lost


def test_a_candidate_has_the_tasks_kind_and_chain_and_starts_in_a_sends_window(scenario):
    scenario.abandon(Fault.REQUEST_LOST)
    scenario.advance(HOUR)
    runs = lost(scenario, DAY)
    for started in (-61, -60, 690, 691, HOUR):
        runs.add(f"at{started}", "success", started)
    for name, fields in [("call", {"directType": "contract-call"}), ("mainnet", {"network": "1"})]:
        runs.add(name, "success")
        runs.listed[-1] |= fields
    assert ids(scenario.status()) == ["at-60", "at690", "at3600"]


def test_a_send_that_had_no_server_time_is_looked_for_by_the_servers_clock(scenario):
    scenario.dates, scenario.wall_offset = False, 2 * HOUR
    scenario.abandon()
    scenario.dates = True
    scenario.advance(DAY)
    assert ids(scenario.status()) == [scenario.service.payments[0].execution_id]


def test_an_empty_list_with_no_total_is_whole(scenario):
    lost(scenario)
    assert why(scenario.status()) == CLEAR


def test_an_expired_key_is_reported_though_the_runs_cannot_be_listed(scenario):
    scenario.abandon()
    scenario.advance(DAY)
    scenario.intercept = lambda command: reply({}, 500) if asks(command, "runs") else None
    outcome = scenario.status()
    assert (why(outcome), outcome.candidates) == (("unknown", "key_expired", "resolve"), ())


def test_the_age_of_a_send_is_not_judged_without_the_servers_clock(scenario):
    scenario.abandon(Fault.REQUEST_LOST)
    scenario.advance(HOUR)
    scenario.inject(Fault.REQUEST_LOST, on="user")
    refused(scenario, "answer was lost")


@pytest.mark.parametrize("age", [0, 540])
def test_a_send_of_any_age_needs_the_runs(scenario, age):
    scenario.abandon(Fault.REQUEST_LOST)
    scenario.advance(age)
    scenario.inject(Fault.BLOCKED, on="runs", times=None)
    assert scenario.status().reason == "runs_unreadable"
