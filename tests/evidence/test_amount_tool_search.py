"""The two steps of an amount tool, allowance and call, under faults on the virtual clock.

After every answer that is not a success, the process restarts and the model repeats its call.
"""

import json
from collections import Counter
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import keeperhub_agentkit as kit
from keeperhub_async import KeeperHub
from keeperhub_core import Limits, Policy
from keeperhub_core.testing import Fault
from tests.harness.client import VirtualClient
from tests.harness.driver import Driver
from tests.harness.faults import EXECUTION_FAULTS, JournalFault, LateRequest, Outage
from tests.harness.network import REQUEST_KINDS
from tests.keeperhub_agentkit.support import CONTEXT
from tests.keeperhub_agentkit.test_amount_tools import AMOUNT, BOTH, CALLS, add_vault, made
from tests.vault import CHAIN, DEPOSIT, VAULT

pytestmark = pytest.mark.slow

CRASH = "crash"
LIMITS = Limits(calls=CALLS, daily_budget={"USDC": "100"})
"""This has room for a second allowance and deposit, so that it cannot hide either."""
FAULTS = {
    **{kind: [CRASH, Outage(Fault.SERVER_ERROR)] for kind in REQUEST_KINDS},
    "read": [CRASH, JournalFault.REFUSED],
    "write": [CRASH, JournalFault.REFUSED, JournalFault.COMMITTED_BUT_REFUSED],
    "reply": [CRASH],
    "send": [
        *(CRASH, Fault.REQUEST_LOST, Fault.REPLY_LOST, LateRequest(59, cut=True)),
        *(Outage(Fault.REPLY_LOST), *EXECUTION_FAULTS),
    ],
}
PAUSES = [1, 11 * 60, 60, 25 * 3600, 60]
"""The seconds after each try. They pass the life of a key's lock, and then that of the key."""


class Crashed(BaseException):
    pass


class FaultyDriver(Driver):
    """Asks ``choose`` for the fault of each step, given the step's number and its kind."""

    def __init__(self, choose):
        super().__init__(keep_commands=False, checks_wallet=True)
        self.choose, self.kinds = choose, []
        add_vault(self.service)

    def step(self, call, fault=None):
        if call.next_step in FAULTS:
            fault = self.choose(len(self.kinds), call.next_step)
            self.kinds.append(call.next_step)
        if fault == CRASH:
            raise Crashed
        if fault in EXECUTION_FAULTS:
            self.service.inject(fault)
            fault = None
        super().step(call, fault)


def new_tool(driver):
    client = VirtualClient(driver)
    hub = mock.NonCallableMock(KeeperHub, policy=Policy(), journal=mock.Mock(limits=None))
    for name in ("call", "simulate", "status", "read", "balances", "show"):
        setattr(hub, name, getattr(client, name))
    target = {"chain": CHAIN, "contract": VAULT, "function": DEPOSIT, "amount": AMOUNT}
    factory = kit.contract_call_tool(name="t", description="t", client=hub, limits=LIMITS, **target)
    return factory(CONTEXT)[0]


def run(choose):
    """Judges each answer by the ledger, and returns the driver and the last answer."""
    driver, answer = FaultyDriver(choose), {}
    for pause in PAUSES:
        try:
            answer = json.loads(new_tool(driver).call({"assets": "8", "task_id": "d"}))
        except Crashed:
            answer = {"outcome": "unknown"}
        assert answer.get("reason") != "unexpected_error"
        assert answer["outcome"] != "succeeded" or made(driver.service) == BOTH
        driver.wait(pause)
        assert made(driver.service) in ([], BOTH[:1], BOTH)
        if answer["outcome"] in ("failed", "refused"):
            assert BOTH[1] not in made(driver.service), answer
        if answer["outcome"] == "succeeded":
            break
    driver.wait(2 * 86_400)
    assert made(driver.service) in ([], BOTH[:1], BOTH)
    return driver, answer


def test_any_one_fault_at_any_step():
    kinds = run(lambda *_: None)[0].kinds
    assert kinds.count("send") == 2
    for index, kind in enumerate(kinds):
        for fault in FAULTS[kind]:
            _, answer = run(lambda number, _, plan={index: fault}: plan.get(number))
            # Only an execution whose fate KeeperHub hides can leave the work to a person.
            is_hidden = fault in EXECUTION_FAULTS and "a person must" in answer["conclusion"]
            assert answer["outcome"] == "succeeded" or is_hidden, (index, kind, fault, answer)


# Each choice is a kind of step, which step of that kind, and which of its faults.
CHOICES = st.tuples(
    st.sampled_from(["send", "send", "write", "reply"]), st.integers(0, 3), st.integers(0, 99)
)


@settings(max_examples=40, deadline=None)
@given(st.lists(CHOICES, min_size=2, max_size=4))
def test_several_faults(choices):
    plan = {(kind, nth): FAULTS[kind][pick % len(FAULTS[kind])] for kind, nth, pick in choices}
    seen = Counter()

    def choose(_, kind):
        seen[kind] += 1
        return plan.get((kind, seen[kind] - 1))

    run(choose)
