"""The public values show all that the lifecycle and the journal know about a task."""

from datetime import UTC, datetime
from decimal import Decimal

import pytest
from attrs import evolve

from keeperhub_core import (
    Candidate,
    Failed,
    HistoryEntry,
    Reason,
    Receipt,
    Simulation,
    Succeeded,
    Task,
    Unknown,
)
from keeperhub_core._lifecycle import outcomes
from keeperhub_core._lifecycle.verdicts import Undecided
from keeperhub_core._operations.call import CallOperation
from keeperhub_core._operations.transfer import TransferOperation
from keeperhub_core._task.approvals import public_request
from keeperhub_core._task.codec import encode
from keeperhub_core._task.record import Approval, Entry, Execution, Send, new_record
from keeperhub_core._values.executions import ExecutionSnapshot, Log, Payment
from keeperhub_core._values.reasons import Problem
from keeperhub_core._values.time import Stamp, as_datetime
from keeperhub_core._wire.execute import DryRunPassed
from keeperhub_core.machine import read_task
from tests.support import OTHER, PAYEE, invoice
from tests.vault import VAULT, call

NOW = Stamp(1000, 0, "ours")
OPERATION = TransferOperation(invoice())
RECEIPTS = (Receipt(hash="0x1", status="success"),)
SNAPSHOT = ExecutionSnapshot("x", "completed", "0x1", "the service's link", RECEIPTS)
LINK = "https://sepolia.basescan.org/tx/0x1"
PAYMENT = Payment("chain", SNAPSHOT, Decimal("1.4"), "A fee was kept.", 1005, Decimal("0.01"))
PROBLEM = Problem(Reason.REVERTED, "Reverted.", "detail", "request", "chain", "y", 2000, "other")

TASK_FIELDS = {"task_id": "invoice-42", "operation": invoice()}
EXECUTION_FIELDS = {
    "execution_id": "x",
    "transaction_hash": "0x1",
    "explorer_link": LINK,
    "receipts": RECEIPTS,
}
PROBLEM_FIELDS = {
    "reason": "reverted",
    "message": "Reverted.",
    "detail": "detail",
    "request_id": "request",
}


@pytest.mark.parametrize(
    ("paid_earlier", "when"),
    [(True, " earlier (recorded on 1970-01-01 at 00:16 UTC)"), (False, "")],
)
def test_a_success_says_who_vouches_for_it_and_what_arrived(paid_earlier, when):
    assert outcomes.succeeded(OPERATION, PAYMENT, paid_earlier) == Succeeded(
        **TASK_FIELDS | EXECUTION_FIELDS,
        message=f"Paid {invoice()}{when}, on the word of the chain. A fee was kept.",
        vouched_by="chain",
        paid_earlier=paid_earlier,
        paid_at=datetime.fromtimestamp(PAYMENT.at, UTC),
        received=Decimal("1.4"),
    )


def test_a_success_without_a_task_has_the_services_link():
    assert outcomes.succeeded(None, Payment("keeperhub", SNAPSHOT), True) == Succeeded(
        **EXECUTION_FIELDS | {"explorer_link": "the service's link"},
        message="The execution succeeded, on the word of KeeperHub.",
        vouched_by="keeperhub",
        paid_earlier=True,
    )


def test_a_successful_call_has_its_events():
    payment = evolve(PAYMENT, logs=(Log(VAULT, ("0x" + "11" * 32,), "0x"),))
    (event,) = outcomes.succeeded(CallOperation(call()), payment, False).events
    assert event.contract == VAULT


@pytest.mark.parametrize(
    ("snapshot", "fields"), [(SNAPSHOT, EXECUTION_FIELDS), (None, {"execution_id": "y"})]
)
def test_a_failure_and_an_unknown_carry_the_problem_and_the_execution(snapshot, fields):
    fields = fields | TASK_FIELDS | PROBLEM_FIELDS
    assert outcomes.failed(OPERATION, PROBLEM, snapshot) == Failed(
        **fields, vouched_by="chain", retry_at=as_datetime(2000), related_task_id="other"
    )
    candidates = (Candidate(execution_id="z", status="running", started_at=as_datetime(1000)),)
    undecided = Undecided(PROBLEM, "resolve", snapshot=snapshot, candidates=candidates)
    assert outcomes.unknown("invoice-42", OPERATION, undecided) == Unknown(
        **fields, next_step="resolve", candidates=candidates
    )


def test_a_failure_has_no_time_to_retry_unless_one_is_known():
    assert outcomes.failed(OPERATION, evolve(PROBLEM, retry_at=None), None).retry_at is None


def test_an_unknown_names_a_task_that_the_journal_does_not_have():
    outcome = outcomes.unknown("typo", None, Undecided(PROBLEM, "review"))
    assert (outcome.task_id, outcome.operation) == ("typo", None)


def test_a_simulation_has_the_wallet_and_the_gas_or_else_the_problem():
    message = f"The simulation of {invoice()} passed."
    assert outcomes.simulation(OPERATION, DryRunPassed(wallet=OTHER, gas_estimate=9)) == Simulation(
        operation=invoice(), passed=True, message=message, wallet=OTHER, gas_estimate=9
    )
    assert outcomes.simulation(OPERATION, PROBLEM) == Simulation(
        operation=invoice(), passed=False, message="Reverted.", reason="reverted", detail="detail"
    )


# Tasks

HISTORY = (
    Entry(1001, "resolved", "Unpaid.", by="cto"),
    Entry(1002, "resolved", "Unpaid again.", by="ceo"),
    Entry(1003, "resolved", "Paid.", "x", "cfo"),
    Entry(1004, "paid", "Paid.", "x"),
)
RECORD = evolve(new_record(OPERATION), wallet=OTHER, history=HISTORY[-1:])


def task_of(**fields):
    return read_task(encode(evolve(RECORD, **fields)).document)


def execution(id, hash, failure=None):
    return Execution(ExecutionSnapshot(id, "running", hash), NOW, failure)


@pytest.mark.parametrize(("payer", "account"), [(PAYEE, PAYEE), (None, OTHER)])
def test_a_paid_task_shows_its_payment_and_who_decided_on_it(payer, account):
    payment = evolve(PAYMENT, payer=payer, approved_by="coo")
    executions = (execution("w", "0x9", PROBLEM), Execution(SNAPSHOT, NOW), execution("z", "0x8"))
    assert task_of(payment=payment, executions=executions, history=HISTORY) == Task(
        **TASK_FIELDS,
        state="paid",
        wallet=OTHER,
        execution_ids=("w", "x", "z"),
        updated_at=as_datetime(1004),
        history=tuple(
            HistoryEntry(
                at=as_datetime(each.at),
                kind=each.kind,
                message=each.message,
                execution_id=each.execution_id,
                by=each.by,
            )
            for each in HISTORY
        ),
        transaction_hash="0x1",
        explorer_link=LINK,
        paid_at=as_datetime(1005),
        paying_account=account,
        fee=Decimal("0.01"),
        approved_by="coo",
        resolved_by="cfo",
        reverts=1,
        spending=OPERATION.spending,
        payment=outcomes.succeeded(OPERATION, payment, paid_earlier=True),
    )


def test_an_unresolved_task_shows_its_latest_open_transaction_and_no_payment():
    open_ones = (execution("u", "0x7"), execution("v", "0x8"), execution("x", "0x1"))
    task = task_of(executions=(*open_ones, execution("w", "0x9", PROBLEM)))
    assert (task.state, task.transaction_hash, task.explorer_link) == ("unresolved", "0x1", LINK)
    assert {task.paid_at, task.paying_account, task.fee, task.payment, task.resolved_by} == {None}


@pytest.mark.parametrize(("sends", "reason"), [((), "reverted"), ((Send("a", NOW, 30),), None)])
def test_a_task_has_a_reason_only_while_nothing_is_open(sends, reason):
    task = task_of(failure=PROBLEM, sends=sends, executions=(execution("w", "0x9", PROBLEM),))
    assert (task.reason, task.transaction_hash) == (reason, None)


def test_a_held_task_shows_its_request():
    approval = Approval("id", "waiting", ("Large.",), 1000, 1100, 100)
    task = task_of(approval=approval, failure=Problem(Reason.AWAITING_APPROVAL, "Held."))
    assert task.approval == public_request(evolve(RECORD, approval=approval))
