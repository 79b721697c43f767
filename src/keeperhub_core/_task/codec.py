"""The stored format of a record: one JSON document for each task.

Every later release must read what this one writes, so each stored name is spelled out here, and
renaming an attribute changes nothing that is stored. A field at its default value is left out.

A release refuses a document whose format is newer than its own, because it would drop the fields
that it does not know. So the first change to the fields after a release raises ``FORMAT``.
"""

import functools
import json
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import attrs
import cattrs
from attrs import evolve
from cattrs.gen import make_dict_structure_fn, make_dict_unstructure_fn, override

from .._operations.base import Operation
from .._operations.call import CallOperation
from .._operations.run_details import Arrival, RunDetails
from .._operations.transfer import TransferOperation
from .._values.amounts import format_amount
from .._values.budgets import BudgetStatus
from .._values.chains import Chain
from .._values.contracts.call import restore_call
from .._values.contracts.parameters import as_tuple
from .._values.errors import JournalError
from .._values.executions import ExecutionSnapshot, Log, Payment, Receipt
from .._values.labels import labels_in, labels_of
from .._values.reasons import Problem, Reason
from .._values.time import Stamp
from .._values.transfer import Transfer
from .._wire import error_texts
from .outside_runs import Acceptance, StoredRun
from .payment_keys import indexed_fields
from .record import (
    Approval,
    Approver,
    ChainWatch,
    DismissedSends,
    EarlierDetails,
    Ending,
    Entry,
    Execution,
    Postponement,
    Record,
    Rejection,
    Send,
    Submission,
)
from .search import search_text
from .storage import Row, RunRow, Summary
from .submissions import due_at

FORMAT = 3
_MAX_SECONDS = 6e10  # About 1,900 years.


def _same(names: str) -> dict[str, str]:
    return {name: name for name in names.split()}


# For each class, the stored name of each attribute. A class comes after those that it contains.
STORED_NAMES: Mapping[type, Mapping[str, str]] = {
    Chain: _same("id name coin usdc usdc_decimals explorer_url"),
    Stamp: _same("wall monotonic clock server"),
    Problem: _same(
        "reason message detail request_id vouched_by execution_id retry_at related_task_id is_final"
    ),
    Receipt: _same("hash status source block_number gas_used"),
    ExecutionSnapshot: _same("id status hash link receipts nonce deadline"),
    Send: _same("id at timeout began ended execution_id lasted"),
    Execution: {"snapshot": "seen", "first_seen_at": "at", **_same("failure disputed")},
    Log: _same("address topics data"),
    Payment: {
        "snapshot": "seen",
        **_same("vouched_by received remark at fee payer logs approved_by"),
    },
    DismissedSends: _same("sends candidate_ids"),
    ChainWatch: _same("since ruled_out required"),
    EarlierDetails: _same(
        "operation key body wallet key_fingerprints declared_unpaid dismissed chain_watch"
    ),
    Arrival: _same("token recipient amount"),
    RunDetails: _same(
        "kind chain_id paid contract recipient amount symbol listed_token looks_like_coin_transfer "
        "function arguments decimals target value input arrivals node_answered"
    ),
    Acceptance: _same("at note by"),
    StoredRun: _same(
        "id started_at status hash listed_by details is_read is_final is_other_programs acceptance"
    ),
    BudgetStatus: _same("token window limit used left per_recipient recipient"),
    Approver: _same("name at note amount_was_unknown"),
    Rejection: _same("key description"),
    Approval: _same(
        "needed excluded rejections "
        "request_id state reasons requested_at expires_at lifetime clock_offset paid_before "
        "budgets decided_by note approvers only_repeat duplicate_window limits has_ended"
    ),
    Submission: _same("at expires_at limits allow_repeat equal_rows may_repeat_batch reverts"),
    Postponement: _same("state until times"),
    Ending: _same("number at"),
    Entry: _same("at kind message execution_id by"),
    Record: {
        **_same("operation key body wallet sends executions payment failure history"),
        **_same("dismissed chain_watch claimed_hash earlier_details approval"),
        **_same("allow_repeat invoice repeats corrected_from attended_until"),
        **_same("submission postponement ending entries_dropped"),
        **_same("outside_runs other_runs closed_lost_sends"),
        "key_fingerprints": "fingerprints",
        "key_used_elsewhere": "shared_key",
        "resend_blocker": "blocked",
        "declared_unpaid": "disowned",
    },
}


def _encode_operation(operation: Operation) -> dict[str, Any]:
    """Return the operation's fields, which are stored at the top level of the document."""
    value = operation.value
    stored = {"task_id": value.task_id, "chain": _converter.unstructure(value.chain)}
    if value.allow_burn:
        stored["allow_burn"] = True
    stored |= labels_of(value)
    if isinstance(value, Transfer):
        amount = format_amount(value.amount)
        stored |= {"recipient": value.recipient, "amount": amount, "token": value.token}
        return {"transfer": stored, "kind": operation.kind}
    assert isinstance(operation, CallOperation)
    stored |= {
        "contract": value.contract,
        "abi": value.function.abi,
        "args": as_tuple(value.function.inputs).to_json(value.args),
        "value": format_amount(value.value),
        "token_decimals": operation.token_decimals,
    }
    return {"call": stored, "kind": operation.kind}


def _decode_operation(document: dict[str, Any]) -> Operation:
    if document["kind"] == TransferOperation.kind:
        return _decode_transfer(document["transfer"])
    if document["kind"] == CallOperation.kind:
        return _decode_call(document["call"])
    raise ValueError("its kind of operation is unknown")


def _decode_call(stored: dict[str, Any]) -> Operation:
    call = restore_call(
        task_id=stored["task_id"],
        chain=_converter.structure(stored["chain"], Chain),
        contract=stored["contract"],
        abi=stored["abi"],
        args=stored["args"],
        value=Decimal(stored["value"]),
        allow_burn=stored.get("allow_burn") is True,
        **labels_in(stored),
    )
    return CallOperation(call, stored["token_decimals"])


def _decode_transfer(stored: dict[str, Any]) -> Operation:
    # The transfer is not validated again, since a rule that a later release adds could lock it out.
    transfer = Transfer.__new__(Transfer)
    transfer.__attrs_init__(
        task_id=stored["task_id"],
        chain=_converter.structure(stored["chain"], Chain),
        recipient=stored["recipient"],
        amount=Decimal(stored["amount"]),
        token=stored["token"],
        allow_burn=stored.get("allow_burn") is True,
        **labels_in(stored),
    )
    return TransferOperation(transfer)


def _decode_seconds(stored: float, _: type) -> float:
    """Every stored float is a time or a duration. A damaged one may not fit in a ``datetime``."""
    if not abs(stored) < _MAX_SECONDS:
        raise ValueError("a time is out of range")
    return float(stored)


def _make_converter() -> cattrs.Converter:
    converter = cattrs.Converter(detailed_validation=False)
    converter.register_unstructure_hook(Decimal, format_amount)
    converter.register_structure_hook(Decimal, lambda text, _: Decimal(text))
    converter.register_structure_hook(float, _decode_seconds)
    converter.register_unstructure_hook_func(lambda kind: kind is Operation, _encode_operation)
    converter.register_structure_hook_func(
        lambda kind: kind is Operation, lambda document, _: _decode_operation(document)
    )
    for cls, names in STORED_NAMES.items():
        # A chain is stored whole, so that a changed default cannot change what it means.
        fields: dict[str, Any] = {
            field.name: override(rename=names[field.name], omit_if_default=cls is not Chain)
            for field in attrs.fields(cls)
        }
        converter.register_unstructure_hook(cls, make_dict_unstructure_fn(cls, converter, **fields))
        converter.register_structure_hook(cls, make_dict_structure_fn(cls, converter, **fields))
    return converter


_converter = _make_converter()


def encode(record: Record) -> Row:
    fields = _converter.unstructure(record)
    fields = fields.pop("operation") | fields
    document = {"format": FORMAT, **fields}
    spending, failure = record.operation.spending, record.failure if record.is_unpaid else None
    summary = Summary(
        task_id=record.task_id,
        state=record.state,
        at=record.payment.at if record.payment else record.history[-1].at,
        chain_id=record.operation.value.chain.id,
        recipient=spending.recipient,
        token=spending.token,
        asset=spending.asset,
        amount=spending.amount,
        lost_send_until=max((send.run_window()[1] for send in record.lost_sends), default=0.0),
        due_at=due_at(record),
        concern=record.concern,
        final=bool(record.payment or (record.is_unpaid and record.final_failure)),
        search_text=search_text(record),
        **indexed_fields(record),
    )
    owned = (*(execution.id for execution in record.executions), record.claimed_hash)
    return Row(
        summary=summary,
        document=json.dumps(document, separators=(",", ":")),
        execution_ids=tuple(filter(None, owned)),
        reason=str(failure.reason) if failure else None,
    )


def encode_run(run: StoredRun) -> RunRow:
    chain_id, spending = run.details.chain_id or 0, run.budget_spending
    summary = None
    if spending:
        summary = Summary(
            task_id=run.id,
            state="paid",
            at=run.started_at,
            chain_id=chain_id,
            recipient=spending.recipient,
            token=spending.token,
            asset=spending.asset,
            amount=spending.amount,
        )
    return RunRow(
        execution_id=run.id,
        hash=run.hash or "",
        at=run.started_at,
        chain_id=chain_id,
        kind=run.details.kind or "",
        party=run.party,
        is_closed=run.is_closed,
        spending=summary,
        document=json.dumps(_converter.unstructure(run), separators=(",", ":")),
    )


def decode_runs(documents: Mapping[str, str] | None) -> dict[str, StoredRun]:
    """Return the runs in ``Stored.outside_runs``. Of a damaged one, only the id is known."""
    runs = {}
    for id, document in (documents or {}).items():
        try:
            runs[id] = _converter.structure(json.loads(document) | {"id": id}, StoredRun)
        except Exception:  # Damaged bytes can make the decoder raise almost anything.
            runs[id] = StoredRun(id=id)
    return runs


@functools.lru_cache(maxsize=256)  # A call reads each document that it writes, several times.
def decode(document: str) -> Record:
    """Return the stored record, or raise ``JournalError`` if it is corrupt or too new."""
    try:
        fields = json.loads(document)
        if fields["format"] <= FORMAT:
            record = _converter.structure(fields | {"operation": fields}, Record)
            # A damaged record that had lost its sends would otherwise read as safe to send.
            if not record.history or (record.is_unpaid and not record.failure):
                raise ValueError("it holds no state")
            return _upgraded(record)
    except Exception as error:  # Damaged bytes can make the decoder raise almost anything.
        raise JournalError(
            f"A task in the journal is corrupt ({error!r}); restore the journal from a backup."
        ) from error
    raise JournalError("A newer keeperhub-sdk wrote this task; upgrade to read it.")


def read_row(document: str) -> Row:
    """Return the row for a stored document. Raises ``JournalError`` if it cannot be read."""
    return encode(decode(document))


def _upgraded(record: Record) -> Record:
    """Bring a record that an earlier release stored up to today's rules, each time it is read."""
    return _with_first_approver(_reopen_unproven_failures(record))


def _reopen_unproven_failures(record: Record) -> Record:
    """Make each execution that was failed without proof unsettled, so that it is judged again."""
    unproven = [each for each in record.executions if _failed_without_proof(each)]
    if record.payment or not unproven:
        return record
    executions = tuple(
        evolve(each, failure=None) if each in unproven else each for each in record.executions
    )
    message = "It was recorded as failed without proof, so it may have been paid."
    entry = Entry(record.history[-1].at, "reopened", message, unproven[-1].id)
    return evolve(record, executions=executions, history=(*record.history, entry))


def _failed_without_proof(execution: Execution) -> bool:
    """Release 0.1.0 believed every "not broadcast", and every log of a Safe's inner failure."""
    failure = execution.failure
    if not failure or failure.vouched_by != "keeperhub":
        return False
    if failure.reason in (Reason.NOT_BROADCAST, Reason.TRANSFER_CAP):
        text = failure.detail
        return not (
            error_texts.is_refused_before_sponsor(text) or error_texts.is_billing_refusal(text)
        )
    return execution.snapshot.has_inner_failure


def _with_first_approver(record: Record) -> Record:
    """Release 0.2.0 stored one approval, as the request's decision."""
    approval = record.approval
    if not approval or approval.state != "approved" or approval.approvers:
        return record
    approved_at = approval.expires_at - approval.lifetime
    approver = Approver(approval.decided_by or "", approved_at, approval.note)
    return evolve(record, approval=evolve(approval, approvers=(approver,)))
