"""A node checks an execution that a person attaches, even if the task itself was never sent."""

import pytest

from keeperhub_async import KeeperHub
from keeperhub_async.testing import Fault, Sandbox
from keeperhub_core import ResolutionRefused, Succeeded, Unknown
from tests.support import OTHER, PAYEE, QUICK, invoice

COIN = {"token": "native", "amount": "0.009"}


@pytest.fixture
def sandbox():
    with Sandbox(poll_interval=0.01, rate_limit=None) as sandbox:
        yield sandbox


def attach(sandbox, task, payment):
    """The task is refused before any send, and another program makes ``payment``."""
    settings = {"api_key": sandbox.api_key, "base_url": sandbox.url, "policy": QUICK}
    nodes = {"base-sepolia": sandbox.rpc_url("base-sepolia")}
    with KeeperHub(**settings, rpc_urls=nodes) as hub:
        sandbox.inject(Fault.PLAN_LIMIT, on="simulate")
        assert hub.transfer(task).reason == "plan_limit"
        with KeeperHub(**settings, journal=":memory:") as other:
            execution_id = other.transfer(payment).raise_for_outcome().execution_id
        return hub.resolve(task.task_id, execution_id=execution_id, note="Paid by hand.")


def test_a_payment_to_someone_else_is_refused(sandbox):
    with pytest.raises(ResolutionRefused):
        attach(sandbox, invoice(**COIN), invoice("by-hand", recipient=OTHER, **COIN))


@pytest.mark.parametrize("details", [{}, COIN], ids=["token", "coin"])
def test_the_right_payment_is_attached(sandbox, details):
    outcome = attach(sandbox, invoice(**details), invoice("by-hand", **details))
    assert (type(outcome), outcome.vouched_by) == (Succeeded, "chain")


def attach_while_running(sandbox, hub, payment):
    """Attach another program's execution before its status shows what it pays."""
    sandbox.inject(Fault.PLAN_LIMIT, on="simulate")
    hub.transfer(invoice())
    sandbox.inject(Fault.SLOW)
    settings = {"api_key": sandbox.api_key, "base_url": sandbox.url, "policy": QUICK}
    with KeeperHub(**settings, journal=":memory:") as other:
        other.transfer(payment, deadline=0.5)
    hub.resolve("invoice-42", execution_id=sandbox.executions[-1].id, note="Paid by hand.")
    sandbox.advance(3600)
    return hub.status(task_id="invoice-42")


@pytest.fixture
def hub(sandbox):
    with KeeperHub(api_key=sandbox.api_key, base_url=sandbox.url, policy=QUICK) as hub:
        yield hub


@pytest.mark.parametrize("other", [{"recipient": OTHER}, {"amount": "0.5"}])
def test_an_attachment_that_turns_out_to_be_another_payment_does_not_pay(sandbox, hub, other):
    outcome = attach_while_running(sandbox, hub, invoice("by-hand", **other))
    assert (type(outcome), outcome.next_step) == (Unknown, "resolve")
    assert "is another payment" in outcome.message

    hub.resolve("invoice-42", declare="unpaid", ruled_out=[outcome.execution_id], note="Wrong one.")
    assert not hub.transfer(invoice()).raise_for_outcome().paid_earlier
    assert [each.recipient for each in sandbox.payments][1:] == [PAYEE]


def test_an_attachment_that_turns_out_to_be_right_pays(sandbox, hub):
    assert isinstance(attach_while_running(sandbox, hub, invoice("by-hand")), Succeeded)
