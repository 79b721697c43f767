"""A person's decision, or a failure to get one, must not lead to a second payment."""

import logging

import pytest

from keeperhub_async import MemoryJournal
from keeperhub_core import Failed, Limits, ResolutionRefused, Succeeded, Unknown
from keeperhub_core.testing import Fault
from tests.keeperhub_async.client.in_process import InProcess
from tests.support import Killed, at, die, invoice, sends

TASK = "invoice-42"
HOUR = 3600
COIN = invoice(token="native", amount="0.001")


@pytest.fixture
def server():
    return InProcess()


def die_after(server, step, transfer, *faults):
    for fault in faults:
        server.service.inject(fault)
    with pytest.raises(Killed):
        server.connect(on_step=at(step, die)).transfer(transfer)


def declare_unpaid_after_a_day(server, fault):
    """Return the id of an execution with a hash and no receipt, which a person called unpaid."""
    die_after(server, "unsettled", invoice(), fault)
    server.service.advance(25 * HOUR)
    declared = server.connect().resolve(TASK, declare="unpaid", note="Not in the explorer")
    assert declared.reason == "declared_unpaid"
    server.service.advance(2 * HOUR)
    return server.service.executions[0].id


READ_FAILURES = [
    Fault.SERVER_ERROR,
    Fault.REPLY_LOST,
    Fault.HTML_PAGE,
    Fault.RATE_LIMITED,
    Fault.UNAUTHORIZED,
    Fault.NOT_FOUND,
]


@pytest.mark.parametrize("failure", READ_FAILURES)
def test_one_failed_read_does_not_pay_a_late_transaction_again(server, failure):
    declare_unpaid_after_a_day(server, Fault.LANDS_AFTER_A_DAY)
    server.service.inject(failure, on="status")
    outcome = server.connect().transfer(invoice())
    assert (type(outcome), len(server.service.payments)) == (Succeeded, 1)


@pytest.mark.parametrize("failure", [Fault.SERVER_ERROR, Fault.BLOCKED, Fault.NOT_FOUND])
def test_an_execution_that_stays_unreadable_blocks_a_new_send(server, failure):
    declare_unpaid_after_a_day(server, Fault.LANDS_AFTER_A_DAY)
    server.service.inject(failure, on="status", times=None)
    outcome = server.connect().transfer(invoice(), deadline=0.15)
    assert (type(outcome), len(sends(server.service))) == (Unknown, 1)
    server.service.clear_faults()
    assert type(server.connect().transfer(invoice())) is Succeeded
    assert len(server.service.payments) == 1


def test_a_person_releases_an_execution_that_keeperhub_has_forgotten(server):
    execution_id = declare_unpaid_after_a_day(server, Fault.DROPPED)
    server.service.inject(Fault.NOT_FOUND, times=None)
    hub = server.connect()
    assert type(hub.transfer(invoice(), deadline=0.15)) is Unknown
    hub.resolve(TASK, declare="unpaid", ruled_out=[execution_id], note="Support deleted it")
    hub.transfer(invoice(), deadline=0.3)  # The new execution's status is a 404 too.
    assert len(server.service.payments) == 1


@pytest.mark.parametrize(
    ("transfer", "faults"),
    [(COIN, []), (invoice(), [Fault.UNCONFIRMED_NO_ECHO])],
    ids=["native coin", "token completed by the reconciler"],
)
def test_unpaid_is_refused_while_a_paid_candidate_may_be_the_lost_send(server, transfer, faults):
    die_after(server, "no_answer", transfer, Fault.REPLY_LOST, *faults)
    server.service.advance(48 * HOUR)
    (payment,) = server.service.payments
    hub = server.connect()
    with pytest.raises(ResolutionRefused, match=payment.execution_id):
        hub.resolve(TASK, declare="unpaid", note="I did not see it")
    assert type(hub.transfer(transfer)) is Unknown
    assert server.service.payments == [payment]


@pytest.mark.parametrize("changes", [{}, {"token": "native", "amount": "0.001"}])
def test_a_person_must_rule_out_each_paid_candidate(server, changes):
    transfer = invoice(**changes)
    die_after(server, "no_answer", transfer, Fault.REQUEST_LOST)
    outsider = server.connect(journal=MemoryJournal())
    others = [outsider.transfer(invoice(name, **changes)).execution_id for name in "ab"]
    server.service.advance(48 * HOUR)
    hub = server.connect()
    with pytest.raises(ResolutionRefused, match=others[1]):
        hub.resolve(TASK, declare="unpaid", ruled_out=others[:1], note="That was payroll")
    declared = hub.resolve(TASK, declare="unpaid", ruled_out=others, note="Both were payroll")
    assert type(declared) is Failed
    history = str(hub.show(TASK).history)
    assert [each for each in others if each not in history] == []
    assert type(hub.transfer(transfer)) is Succeeded
    assert len(server.service.payments) == 3


def test_an_approver_that_raises_has_not_said_no(server, caplog):
    def approve(*_):
        raise ConnectionError("The chat service is down")

    with caplog.at_level(logging.WARNING, logger="keeperhub"):
        outcome = server.connect(limits=Limits(approve=approve)).transfer(invoice())
    assert (outcome.reason, outcome.next_step) == ("approval_unavailable", "later")
    assert "The chat service is down" in caplog.text
    assert sends(server.service) == []
    approved = server.connect(limits=Limits(approve=lambda *_: True)).transfer(invoice())
    assert type(approved) is Succeeded
