"""What a task's record derives from its fields."""

import json

import pytest
from attrs import evolve

from keeperhub_core import Reason
from keeperhub_core._operations.transfer import TransferOperation
from keeperhub_core._task.record import DismissedSends, EarlierDetails, Execution, Send, new_record
from keeperhub_core._values.executions import ExecutionSnapshot, Payment
from keeperhub_core._values.reasons import Problem
from keeperhub_core._values.time import Stamp
from tests.support import invoice

NOW = Stamp(1000, 0, "ours")
NEW = new_record(TransferOperation(invoice()))
SEND = Send("a", NOW, 30)
RUNNING = Execution(ExecutionSnapshot("x", "running"), NOW)
REVERTED = Execution(ExecutionSnapshot("y", "failed"), NOW, Problem(Reason.REVERTED, "Reverted."))


def details(amount, **fields):
    record = new_record(TransferOperation(invoice(amount=amount)))
    return EarlierDetails(record.operation, record.key, record.body, **fields)


DISMISSED = DismissedSends((SEND,), ("c", "d"))
TWO = details(2, wallet="0xw", key_fingerprints=("k",), declared_unpaid=("b",), dismissed=DISMISSED)
THREE = details(3, declared_unpaid=("e",))
CHANGED = evolve(NEW, declared_unpaid=("f",), earlier_details=(TWO, THREE))
CURRENT = details("1.5", declared_unpaid=("f",))


def test_a_new_record_holds_the_key_and_the_body_of_a_real_send():
    record = new_record(TransferOperation(invoice()))
    assert (record.task_id, record.key) == ("invoice-42", record.operation.idempotency_key)
    assert "simulate" not in json.loads(record.body)


@pytest.mark.parametrize(
    ("fields", "state"),
    [
        ({}, "failed"),
        ({"executions": (REVERTED,)}, "failed"),
        ({"sends": (SEND,)}, "unresolved"),
        ({"executions": (REVERTED, RUNNING)}, "unresolved"),
        ({"executions": (RUNNING,), "payment": Payment("keeperhub")}, "paid"),
    ],
)
def test_a_new_attempt_may_begin_only_if_nothing_is_paid_or_open(fields, state):
    record = evolve(NEW, **fields)
    assert (record.state, record.is_unpaid) == (state, state == "failed")


def test_sends_and_executions_are_found_by_their_ids():
    record = evolve(NEW, sends=(SEND,), executions=(REVERTED, RUNNING))
    assert (record.send("a"), record.send("x")) == (SEND, None)
    assert (record.execution("x"), record.execution("a")) == (RUNNING, None)


def test_details_are_unproven_while_an_execution_could_show_them_paid():
    assert (NEW.unproven_details, CHANGED.unproven_details) == ((), (TWO, THREE, CURRENT))
    assert (TWO.execution_ids, THREE.execution_ids) == (("b", "c", "d"), ("e",))
    assert [CHANGED.earlier_details_of(each) for each in "bdef"] == [TWO, TWO, THREE, None]


def test_going_back_to_earlier_details_keeps_the_other_unproven_ones():
    record = CHANGED.with_details(TWO)
    assert (record.operation, record.dismissed) == (TWO.operation, DISMISSED)
    assert record.unproven_details == (THREE, CURRENT, TWO)
