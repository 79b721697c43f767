"""Processes of several namespaces race to pay one task id, through faults, crashes and days."""

from hypothesis import given
from hypothesis import strategies as st

from keeperhub_core import Limits, Succeeded, TaskConflict
from keeperhub_core._shared import set_limits_command
from keeperhub_core.machine import MemoryStore, UseJournal
from keeperhub_core.testing import Fault
from tests.harness.driver import Driver
from tests.keeperhub_core.lifecycle.scenario import TASK, Scenario
from tests.support import invoice

DAY = 86_400
SCOPES = ["", " sales", " support"]
FAULTS = [Fault.REPLY_LOST, Fault.REQUEST_LOST, Fault.REVERT, Fault.DAILY_CAP]

callers = st.tuples(st.sampled_from(SCOPES), st.sampled_from([1, 1, 2]), st.booleans())
rounds = st.fixed_dictionaries(
    {
        "callers": st.lists(callers, min_size=1, max_size=3),
        "fault": st.none() | st.sampled_from(FAULTS),
        "order": st.lists(st.integers(0, 2), max_size=40),
        "crashes": st.booleans(),
        "wait": st.sampled_from([0, 600, 2 * DAY]),
    }
)


@given(st.lists(rounds, min_size=1, max_size=3))
def test_one_task_id_is_paid_once_and_in_one_namespace(plan):
    driver, outcomes = Driver(keep_commands=False), []
    keys = [driver.service.api_key, driver.service.add_key()]
    for each in plan:
        if each["fault"]:
            driver.service.inject(each["fault"])
        calls = []
        for scope, amount, is_rotated in each["callers"]:
            process = driver.process(store=driver.store.in_scope(scope), api_key=keys[is_rotated])
            calls.append(driver.start(process, process.core.transfer(invoice(amount=amount))))
        for number in each["order"]:
            call = calls[number % len(calls)]
            if call.machine in driver.running and call.due <= driver.service.now:
                driver.step(call)
        if each["crashes"]:
            driver.crash(calls[0].process)
        outcomes += [driver.finish(call) for call in calls]
        driver.service.advance(each["wait"])

    rows = [row for scope in SCOPES for row in driver.store.in_scope(scope)]
    executions = [id for row in rows for id in row.execution_ids]
    assert len(driver.service.payments) <= 1
    assert len([row for row in rows if row.summary.state in ("paid", "unresolved")]) <= 1
    assert len(executions) == len(set(executions))
    assert all(isinstance(each, TaskConflict) for each in outcomes if isinstance(each, Exception))
    if all(not each["fault"] and not each["crashes"] for each in plan):
        assert any(isinstance(each, Succeeded) for each in outcomes)


def test_an_open_send_in_a_migrated_journal_is_not_repeated_once_its_namesake_is_paid():
    scenario, separate = Scenario(), MemoryStore()
    scenario.hub(store=separate).transfer(invoice(TASK)).raise_for_outcome()
    scenario.advance(DAY - 60)
    scenario.abandon(Fault.REQUEST_LOST)
    (paid,) = separate
    scenario.store.in_scope(" sales").use(
        UseJournal(task_id=TASK, timeout=1, change=lambda _: paid)
    )
    scenario.advance(120)  # The first payment's key has now expired.
    outcome = scenario.pay()
    assert (scenario.paid, outcome.outcome, outcome.reason) == (1, "unknown", "task_conflict")


def test_a_wallet_cannot_escape_its_stored_limits_through_another_namespace(scenario):
    sales = scenario.store.in_scope(" sales")
    limits = Limits(max_per_transfer={"USDC": 2})
    sales.use(set_limits_command(limits, by="me", note=None, now=scenario.service.now, timeout=1))
    assert scenario.hub(store=sales).transfer(invoice("first")).outcome == "succeeded"
    support = scenario.hub(store=scenario.store.in_scope(" support"))
    assert (support.transfer(invoice(amount=3)).reason, scenario.paid) == ("not_allowed", 1)
