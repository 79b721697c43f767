"""How a call begins and ends: its place in the queue, and its first and last steps."""

from keeperhub_core._values.errors import ClientBusy
from tests.keeperhub_core.lifecycle.scenario import why
from tests.load import start_burst


def test_the_first_step_is_started_and_the_last_carries_the_outcome(scenario):
    outcome = scenario.pay()
    first, *_, last = scenario.steps()
    assert (first.kind, last.kind) == ("started", "finished")
    assert (last.outcome, last.execution_id) == (outcome, outcome.execution_id)


def test_a_client_that_is_too_busy_to_read_the_journal_says_so(scenario):
    scenario.intercept = lambda command: ClientBusy("Busy.") if hasattr(command, "change") else None
    assert why(scenario.pay()) == ("unknown", "client_busy", "retry")


def test_a_call_whose_first_read_is_slow_is_still_sent_first(scenario):
    older, _ = start_burst(scenario, scenario.process(), 2)
    scenario.run_to(older, "read")
    older.waits_until = older.issued.monotonic + 0.5
    scenario.finish_all()
    assert [step.task_id for step in scenario.steps("simulating")] == ["t-0", "t-1"]
