"""A small fleet, and proof that its check can fail."""

import pytest
from attrs import evolve

from benchmarks.fleet import faults, race, report

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def evidence(postgres):
    return race(postgres, postgres.new_url(), workers=3, tasks=24, kills=4, seed=1)


def test_each_task_is_paid_once_through_kills_and_a_crash(evidence):
    assert report(evidence) == 0
    assert len(evidence.payments) == 24
    assert evidence.kills > 0
    assert evidence.crashes == 1


def test_the_key_alone_does_not_pass(postgres):
    evidence = race(postgres, ":memory:", workers=2, tasks=3, kills=0, seed=1)
    assert faults(evidence)["tasks paid more than once"] == 3
    assert report(evidence) == 1


def test_each_kind_of_fault_is_seen(evidence):
    payment, *payments = evidence.payments
    task, *tasks = evidence.tasks
    forgetful = evolve(task, history=())
    for words, change in {
        "never paid": {"payments": payments},
        "wrong amount": {"payments": [evolve(payment, amount=2), *payments]},
        "for no task": {"payments": [evolve(payment, recipient="0x"), *evidence.payments]},
        "ledger differ": {"tasks": [evolve(task, execution_ids=("another",)), *tasks]},
        "both began": {"tasks": [evolve(task, history=task.history * 2), *tasks]},
        "does not hold": {"tasks": [forgetful, *tasks]},
        "had lapsed": {"repeat": evidence.race[:1]},
    }.items():
        assert any(words in fault for fault in faults(evolve(evidence, **change))), words
