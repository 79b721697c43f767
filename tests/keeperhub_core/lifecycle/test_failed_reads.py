"""A failed read is never "nothing there".

Each story leaves a task whose payment only evidence can show. The next call is then made once for
each of its reads, with that read failing.
"""

import contextlib
import itertools
import math

import pytest

from keeperhub_core import JournalError
from keeperhub_core._lifecycle.audit import other_programs_command
from keeperhub_core.machine import CallNode, CallService, MemoryStore, UseJournal
from keeperhub_core.testing import Fault
from tests.keeperhub_core.lifecycle.scenario import DAY, HOUR, MINUTE, Scenario, is_send, reply
from tests.keeperhub_core.lifecycle.test_settle import leave, with_node
from tests.keeperhub_core.lifecycle.test_wallet_check import back_up_during_a_send, others_pay
from tests.support import OTHER, PAYEE, invoice

# Each story returns the outcome that the task should reach, and the number of payments by then.


def lose_the_journal(scenario, *faults, age=2 * DAY):
    for fault in faults:
        scenario.inject(fault)
    scenario.hub(store=MemoryStore()).transfer(invoice())
    scenario.advance(age)


def paid_by_a_lost_journal_today(scenario):
    lose_the_journal(scenario, age=HOUR)
    return "succeeded", 1


def paid_by_a_lost_journal_days_ago(scenario):
    lose_the_journal(scenario)
    return "unknown", 1


def paid_by_a_failed_run_among_other_programs(scenario):
    lose_the_journal(scenario, Fault.FAILED_BUT_LANDED)
    scenario.store.use(other_programs_command(True, timeout=1))
    with_node(scenario)
    return "unknown", 1


def paid_after_a_backup_of_another_tasks_send(scenario):
    call, backup = back_up_during_a_send(scenario, invoice("earlier", recipient=OTHER))
    scenario.inject(Fault.REVERT)
    scenario.finish(call)
    scenario.abandon(Fault.CRASH_AFTER_BROADCAST)
    scenario.store = backup
    scenario.advance(2 * DAY)
    return "unknown", 1


def paid_by_a_lost_reply(scenario):
    scenario.abandon()
    scenario.advance(2 * DAY)
    return "succeeded", 1


def paid_although_its_run_failed(scenario):
    leave(with_node(scenario), Fault.FALLBACK_GAS_SHORTFALL)
    scenario.advance(3 * HOUR)
    return "succeeded", 1


def paid_after_it_was_declared_unpaid(scenario):
    with_node(scenario).pay_with(Fault.FALLBACK_LANDS_LATE)
    scenario.resolve(declare="unpaid", skip_wait=True)
    scenario.advance(10 * MINUTE)
    return "succeeded", 1


def paid_by_a_run_that_a_person_must_judge(scenario):
    scenario.abandon(Fault.CRASH_AFTER_BROADCAST)
    scenario.advance(2 * DAY)
    return "unknown", 1


def unpaid_beside_an_equal_tasks_payment(scenario):
    leave(with_node(scenario), Fault.GAS_SHORTFALL)
    leave(scenario, Fault.FALLBACK_GAS_SHORTFALL, task_id="other")
    scenario.advance(3 * HOUR)
    return "unknown", 1


def unpaid_beside_a_program_that_pays_the_same(scenario):
    others_pay(scenario, recipient=PAYEE, amount="1.5")
    scenario.advance(2 * DAY)
    (theirs,) = scenario.pay().candidates
    scenario.resolve(declare="unpaid", ruled_out=[theirs.execution_id])
    scenario.abandon(Fault.REQUEST_LOST)
    others_pay(scenario, recipient=PAYEE, amount="1.5")
    scenario.advance(2 * DAY)
    return "unknown", 2


STORIES = [
    paid_by_a_lost_journal_today,
    paid_by_a_lost_journal_days_ago,
    paid_by_a_failed_run_among_other_programs,
    paid_after_a_backup_of_another_tasks_send,
    paid_by_a_lost_reply,
    paid_although_its_run_failed,
    paid_after_it_was_declared_unpaid,
    paid_by_a_run_that_a_person_must_judge,
    unpaid_beside_an_equal_tasks_payment,
    unpaid_beside_a_program_that_pays_the_same,
]
FAILURES = {
    "journal": (UseJournal, JournalError("the disk is full")),
    "keeperhub": (CallService, reply({"error": "Internal Server Error"}, 500)),
    "node": (CallNode, reply({"error": {"code": -32000, "message": "busy"}})),
}


def fail(scenario, source, first, times):
    """Fails these uses of the source, counting from 0. Returns a list of those that failed."""
    kind, failure = FAILURES[source]
    numbers, failed = itertools.count(), []

    def intercept(command):
        is_read = isinstance(command, kind) and not is_send(command)
        if is_read and first <= next(numbers) < first + times:
            failed.append(command)
            return failure
        return None

    scenario.intercept = intercept
    return failed


@pytest.mark.parametrize(
    ("source", "times"),
    [
        ("journal", 1),
        ("keeperhub", math.inf),
        pytest.param("journal", math.inf, marks=pytest.mark.slow),
        pytest.param("keeperhub", 1, marks=pytest.mark.slow),
        pytest.param("node", 1, marks=pytest.mark.slow),
        pytest.param("node", math.inf, marks=pytest.mark.slow),
    ],
)
@pytest.mark.parametrize("story", STORIES)
def test_no_failed_read_leads_to_a_second_payment_or_a_wrong_verdict(story, source, times):
    for first in itertools.count():
        scenario = Scenario(checks_wallet=True, lists_tokens=True)
        expected, payments = story(scenario)
        failed = fail(scenario, source, first, times)
        with contextlib.suppress(JournalError):  # A call that has sent nothing may raise this.
            assert scenario.pay(deadline=5).outcome in (expected, "unknown"), failed

        scenario.intercept = lambda command: None
        assert (scenario.pay().outcome, scenario.paid) == (expected, payments), failed
        if not failed:
            break
