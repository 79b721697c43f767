"""A node checks an execution that a person attaches, even if the task itself was never sent."""

import pytest

from keeperhub_async import KeeperHub
from keeperhub_async.testing import Fault, Sandbox
from keeperhub_core import ResolutionRefused, Succeeded
from tests.support import OTHER, QUICK, invoice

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
